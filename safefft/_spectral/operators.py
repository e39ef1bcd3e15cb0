"""Analysis and synthesis: two ops that are each other's adjoint, and so each other's backward.

Both take (data, windows, framing, edge, scale, gains). `scale` multiplies the windows, and `edge`
the DC and Nyquist bins. An inverse real FFT counts those once and the others twice, so

    analysis(e, s)ᵀ = synthesis(2e, s/2)      synthesis(e, s)ᵀ = analysis(e/2, 2s).

`gains` is None, or a constant factor for each sample, laid out as envelope.py says.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.arguments import working_dtype
from .._core.autograd import (
    Args,
    Gradients,
    Operator,
    batch_first,
    check_storages,
    may_need_derivative,
)
from .._core.plans import Plan
from .._fft.edges import weigh_edges, weigher
from .._fft.fourier import transform_1d
from .._native.frames import Framing
from .._native.sweep import Job
from .envelope import for_each_sample
from .frames import (
    Windows,
    analyser,
    bare_frames,
    blocks,
    can_sweep,
    is_one_block,
    prepare,
    synthesiser,
    window_rows,
    windows_of,
)


def _complete(
    x: Tensor, windows: Tensor, geometry: Args, edge: float, scale: float = 1.0, gains: Any = None
) -> Args:
    return x, windows, Framing(*geometry), edge, scale, gains


def _is_for_the_sweep(x: Tensor, windows: Tensor, framing: Framing) -> bool:
    """torch's FFT is quicker where frames outgrow the cache, or many rows leave lanes empty."""
    is_wasteful = framing.frames < 4 and len(x) * framing.size > 2**14
    return (
        len(windows) == 1
        and len(x) > 0
        and framing.size <= 2**13
        and not is_wasteful
        and can_sweep(x, framing.size)
    )


class _Bilinear(Operator):
    def __init__(self, name: str) -> None:
        super().__init__(
            name,
            "(Tensor x, Tensor windows, SymInt[] framing, float edge, float scale=1.0,"
            " Tensor? gains=None) -> Tensor",
        )

    def __call__(
        self,
        x: Tensor,
        windows: Tensor,
        framing: Framing,
        edge: float = 1.0,
        scale: float = 1.0,
        gains: Tensor | None = None,
    ) -> Tensor:
        return self.apply(x, windows, tuple(framing), edge, scale, gains)

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        x, windows, framing, edge, scale, gains = _complete(*args)
        return (x if may_need_derivative(windows) else None, windows, gains), (framing, edge, scale)

    def jvp(self, tangents: Gradients, kept: Args) -> Tensor:
        x, windows, gains, framing, edge, scale = kept
        pairs = [(tangents[0], windows), (x, tangents[1])]
        terms = [
            self(a, b, framing, edge, scale, gains)
            for a, b in pairs
            if a is not None and b is not None
        ]
        return functools.reduce(operator.add, terms)

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Tensor:
        x, windows, *rest = args
        x = batch_first(x, dims[0], size)
        if dims[1] is None:
            return self.apply(x.flatten(0, 1), windows, *rest).unflatten(0, x.shape[:2])
        pairs = zip(x, windows.movedim(dims[1], 0), strict=True)
        return torch.stack([self.apply(*pair, *rest) for pair in pairs])


class _Analysis(_Bilinear):
    """Real signals `(rows, samples)` to one-sided spectra `(rows, frames, bins)`."""

    def fake(self, *args: Any) -> Tensor:
        signal, _, framing, *_ = _complete(*args)
        shape = (signal.shape[0], framing.frames, framing.size // 2 + 1)
        return signal.new_empty(shape, dtype=working_dtype(signal.dtype, complex=True))

    def plan(self, *args: Any) -> Plan:
        signal, windows, framing, edge, scale, gains = _complete(*args)
        if not _is_for_the_sweep(signal, windows, framing):
            if is_one_block(signal, framing):
                return self._plan_block(slice(0, framing.frames), *args)
            return self._by_blocks
        like, window = self.fake(*args), windows[0].contiguous()
        job = Job("Analysis", [edge], framing, window, [signal.new_empty(signal.shape)], (), scale)
        launch, shape, dtype = (
            prepare(job._replace(gains=gains, output=like)),
            like.shape,
            like.dtype,
        )

        def run(signal: Tensor, windows: Tensor, *rest: Any) -> Tensor:
            spectrum, gains = signal.new_empty(shape, dtype=dtype), rest[3] if rest[3:] else None
            launch(
                Job.slots(signal.contiguous(), None, windows.contiguous(), gains, None, spectrum)
            )
            return spectrum

        return run

    def _plan_block(self, frames: slice, *args: Any) -> Plan:
        signal, windows, framing, edge, scale, gains = _complete(*args)
        analyse, weigh = analyser([signal], Windows(windows, scale, gains), framing, frames), None
        if edge != 1:
            like = self.fake(
                signal, windows, framing._replace(frames=frames.stop - frames.start), edge
            )
            weigh = weigher(like, framing.size, 1.0, edge, in_place=True)

        def run(signal: Tensor, windows: Tensor, *rest: Any) -> Tensor:
            spectrum = analyse((signal,), windows, rest[3] if rest[3:] else None)
            return weigh(spectrum) if weigh else spectrum

        return run

    def _by_blocks(self, signal: Tensor, *rest: Any) -> Tensor:
        spectrum = self.fake(signal, *rest)
        for block in blocks(signal, Framing(*rest[1])):
            args = signal[block.rows], *rest
            spectrum[block] = self._plan_block(block.frames, *args)(*args)
        return spectrum

    def portable(self, *args: Any) -> Tensor:
        signal, windows, framing, _, scale, _ = _complete(*args)
        frames = bare_frames(signal, framing, slice(0, framing.frames)) * (windows * scale)
        return transform_1d("rfft", frames, None, -1, None, None)

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        signal, windows, gains, framing, edge, scale = kept
        adjoint = framing, 2 * edge, scale / 2, gains
        return [
            synthesis(grads[0], windows, *adjoint) if needed[0] else None,
            _correlate(signal, grads[0], windows, *adjoint) if needed[1] else None,
        ]


class _Synthesis(_Bilinear):
    """One-sided spectra `(rows, frames, bins)` to real signals `(rows, samples)`."""

    def fake(self, spectrum: Tensor, windows: Tensor, geometry: Args, *_: Any) -> Tensor:
        return windows.new_empty(spectrum.shape[0], Framing(*geometry).samples)

    def plan(self, *args: Any) -> Plan:
        spectrum, windows, framing, edge, scale, gains = _complete(*args)
        like, window = self.fake(*args), windows[0].contiguous()
        if not _is_for_the_sweep(spectrum, windows, framing):
            if not is_one_block(like, framing):
                return self._by_blocks
            add, size = self._plan_block(like, slice(0, framing.frames), *args), like.shape
            return lambda *args: add(args[1].new_empty(size), *args)
        # The sweep's inverse is an adjoint, which counts each bin once.
        job = Job("Synthesis", [edge / 2], framing, window, (), [like], 2 * scale, gains)
        launch, shape = prepare(job._replace(given=spectrum)), like.shape

        def run(spectrum: Tensor, windows: Tensor, *rest: Any) -> Tensor:
            signal, gains = windows.new_zeros(shape), rest[3] if rest[3:] else None
            launch(Job.slots(None, signal, windows.contiguous(), gains, spectrum, None))
            return signal

        return run

    def _plan_block(self, rows: Tensor, frames: slice, *args: Any) -> Plan:
        """It takes the rows to fill, and then the op's arguments."""
        part, windows, framing, edge, scale, gains = _complete(*args)
        add = synthesiser(rows, Windows(windows, scale, gains), framing, frames, frames.start == 0)
        weigh = None if edge == 1 and part.is_cpu else weigher(part, framing.size, 1.0, edge)

        def run(rows: Tensor, part: Tensor, windows: Tensor, *rest: Any) -> Tensor:
            add(rows, weigh(part) if weigh else part, windows, rest[3] if rest[3:] else None)
            return rows

        return run

    def _by_blocks(self, spectrum: Tensor, *rest: Any) -> Tensor:
        signal = self.fake(spectrum, *rest)
        for block in blocks(signal, Framing(*rest[1])):
            rows, args = signal[block.rows], (spectrum[block], *rest)
            self._plan_block(rows, block.frames, *args)(rows, *args)
        return signal

    def portable(self, *args: Any) -> Tensor:
        spectrum, windows, framing, _, scale, _ = _complete(*args)
        frames = transform_1d("irfft", spectrum, framing.size, -1, "forward", None)
        frames = frames * windows_of(windows * scale, framing, slice(0, framing.frames))
        # Cut each frame into pieces of one hop; piece k lands k hops after the frame's start.
        pieces = -(-framing.size // framing.hop)
        frames = torch.constant_pad_nd(frames, (0, pieces * framing.hop - framing.size))
        shifted = [
            torch.constant_pad_nd(
                frames.narrow(-1, k * framing.hop, framing.hop), (0, 0, k, pieces - 1 - k)
            )
            for k in range(pieces)  # not by `split`, which torch exports wrongly under opset 18
        ]
        signal = functools.reduce(operator.add, shifted).flatten(1)
        index = torch.arange(framing.samples, device=signal.device) + framing.left
        return torch.constant_pad_nd(signal, (0, 1))[:, index.clamp(max=signal.shape[1])]

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        spectrum, windows, gains, framing, edge, scale = kept
        return [
            analysis(grads[0], windows, framing, edge / 2, 2 * scale, gains) if needed[0] else None,
            _correlate(grads[0], spectrum, windows, *kept[3:], gains) if needed[1] else None,
        ]


analysis, synthesis = _Analysis("analysis"), _Synthesis("synthesis")


def _correlate(signal: Tensor, spectrum: Tensor, windows: Tensor, *options: Any) -> Tensor:
    """The gradient of ⟨signal, synthesis(spectrum, windows, *options)⟩ by the windows."""
    check_storages((signal, spectrum))
    framing, edge, scale, gains = options
    signal = signal if gains is None else signal * for_each_sample(gains, framing)
    weights = torch.full(spectrum.shape[-1:], scale, dtype=spectrum.dtype, device=windows.device)
    spectrum = spectrum * weigh_edges(weights, 0, framing.size, edge)
    frames = slice(0, framing.frames)
    waves = transform_1d("irfft", spectrum, framing.size, -1, "forward", None)
    products = (bare_frames(signal, framing, frames) * waves).sum(0)
    return torch.zeros_like(windows).index_add(0, window_rows(windows, framing, frames), products)
