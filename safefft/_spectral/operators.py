"""Analysis and synthesis: two ops that are each other's adjoint, and so each other's backward.

Both take (x, window, gains, lengths, geometry, edge, scale). `geometry` holds a `Framing`. `scale`
multiplies the window, and `edge` the DC and Nyquist bins. An inverse real FFT counts those once and
the others twice, so

    analysis(e, s)ᵀ = synthesis(2e, s/2)      synthesis(e, s)ᵀ = analysis(e/2, 2s).

`gains` is None, or a constant factor for each sample, laid out as envelope.py says. In its place
there may be `lengths`, which equal runs of rows share: each clip is then framed alone.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.arguments import contiguous, widened, working_dtype
from .._core.autograd import Args, Gradients, Operator, batch_first
from .._core.context import check_storages, may_need_derivative
from .._core.plans import planned
from .._fft.edges import weigh_edges, weighed
from .._fft.fourier import transform_1d
from .._native.interface import Gpu, Real
from .envelope import for_each_sample
from .frames import (
    Window,
    add_waves,
    bare_frames,
    blocks,
    folded,
    is_one_block,
    padded,
    spectra,
    unpadded,
)
from .framing import Framing
from .lengths import of_clips, without_later_frames
from .portable import analyse, synthesise
from .sweep import Task
from .sweep_plan import SweepPlan, for_strided, plan_sweep


class _EdgeOptions(NamedTuple):
    edge: Real


class _Plan(NamedTuple):
    framing: Framing
    rows: int
    shape: tuple[int, ...]  # of the result
    sweep: SweepPlan | None


@planned
def _plan(
    name: str,
    batch: tuple[int, ...],
    dtype: torch.dtype,
    gpu: Gpu | None,
    lengths: int | None,
    has_gains: bool,
    geometry: Args,
    edge: float,
    scale: float,
) -> _Plan:
    framing, rows = Framing(*geometry), math.prod(batch)
    if name == "Analysis":
        shape = *batch, framing.frames, framing.bins
        task = Task(name, _EdgeOptions(edge), scale=scale)
    else:  # the sweep's inverse is an adjoint, which counts each bin once
        shape = *batch, framing.samples
        task = Task(name, _EdgeOptions(edge / 2), slopes=1, scale=2 * scale)
    # On a CPU, torch's FFT is quicker where frames outgrow the cache, or leave many lanes empty.
    is_wasteful = framing.size > 2**13 or (framing.frames < 4 and rows * framing.size > 2**14)
    if is_wasteful and not gpu:
        return _Plan(framing, rows, shape, None)
    sweep = plan_sweep(gpu, task, dtype, framing, rows, lengths, has_gains)
    return _Plan(framing, rows, shape, sweep)


class _Bilinear(Operator):
    def __init__(self, name: str) -> None:
        tensors = "Tensor x, Tensor window, Tensor? gains, Tensor? lengths"
        super().__init__(name, f"({tensors}, SymInt[] framing, float edge, float scale) -> Tensor")

    def __call__(
        self,
        x: Tensor,
        window: Tensor,
        geometry: Sequence[int],
        edge: float = 1.0,
        scale: float = 1.0,
        gains: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> Tensor:
        return self.apply(x, window, gains, lengths, tuple(geometry), edge, scale)

    def keep(self, result: Tensor, x: Tensor, window: Tensor, *rest: Any) -> tuple[Args, Args]:
        return (x if may_need_derivative(window) else None, window, *rest[:2]), rest[2:]

    def jvp(self, tangents: Gradients, x: Tensor, window: Tensor, *rest: Any) -> Tensor:
        pairs = [(tangents[0], window), (x, tangents[1])]
        terms = [self.apply(a, b, *rest) for a, b in pairs if a is not None and b is not None]
        return functools.reduce(operator.add, terms)

    def vmap(self, size: int, dims: Any, x: Tensor, window: Tensor, *args: Any) -> Tensor:
        (gains, lengths, *rest), x = args, batch_first(x, dims[0], size)
        lengths = None if lengths is None else batch_first(lengths, dims[3], size)
        if dims[1] is None:
            return self.apply(x, window, gains, lengths, *rest)
        lengths = [None] * size if lengths is None else lengths
        each = zip(x, window.movedim(dims[1], 0), lengths, strict=True)
        return torch.stack([self.apply(a, b, gains, n, *rest) for a, b, n in each])


class _Analysis(_Bilinear):
    """Real signals `(..., samples)` to one-sided spectra `(..., frames, bins)`."""

    def fake(self, x: Tensor, *args: Any) -> Tensor:
        framing, dtype = Framing(*args[3]), working_dtype(x.dtype, complex=True)
        return x.new_empty(*x.shape[:-1], framing.frames, framing.bins, dtype=dtype)

    def compute(self, x: Tensor, window: Tensor, gains: Any, lengths: Any, *options: Any) -> Tensor:
        kernels, count = _native.kernels[x.device], None if lengths is None else lengths.numel()
        x, (_, edge, scale) = x if kernels.gpu else widened(x), options
        framing, rows, shape, sweep = _plan(
            "Analysis", x.shape[:-1], x.dtype, kernels.gpu, count, gains is not None, *options
        )
        if sweep and kernels.has(*sweep.calls):
            out = x.new_empty(*shape, dtype=window.dtype.to_complex())
            return sweep.launch(kernels.launch, out, window, lengths, x=contiguous(x), gains=gains)
        x = widened(x)
        if lengths is not None:
            return self._of_clips(self.compute, x, window, lengths, *options).detach()

        def part(signal: Tensor, frames: slice) -> Tensor:
            spectrum = spectra([signal], Window(window, scale, gains), framing, frames)
            return spectrum if edge == 1 else weighed(spectrum, framing.size, 1.0, edge)

        signal = x if x.ndim == 2 else contiguous(x).view(rows, framing.samples)
        # Blocks are for a CPU's cache. On a GPU they would add a copy of the whole result.
        if is_one_block(signal, framing) or (rows and not x.is_cpu):
            out = part(signal, slice(0, framing.frames))
        else:
            out = self.fake(signal, window, gains, None, framing)
            for block in blocks(signal, framing):
                out[block] = part(signal[block.rows], block.frames)
        return out if x.ndim == 2 else out.resize_(shape)  # which, unlike `view`, makes no view

    def portable(
        self, x: Tensor, window: Tensor, gains: Any, lengths: Any, *options: Any
    ) -> Tensor:
        """For a forward pass, in which `edge` is 1."""
        if lengths is not None:
            return self._of_clips(self.portable, x, window, lengths, *options)
        return analyse(widened(x), window * options[2], Framing(*options[0]))

    def _of_clips(self, run: Any, x: Tensor, window: Tensor, lengths: Tensor, *rest: Any) -> Tensor:
        framing, signal = Framing(*rest[0]), _as_rows(x, 1)
        own = of_clips(framing, lengths, signal.shape[0])
        z = run(padded(signal, framing, own), window, None, None, (*unpadded(framing),), *rest[1:])
        return without_later_frames(z, own.frames).reshape(*x.shape[:-1], *z.shape[1:])

    def backward(self, grads: Any, needed: Sequence[bool], x: Tensor, *rest: Any) -> Gradients:
        adjoint = *rest[:-2], 2 * rest[-2], rest[-1] / 2
        return [
            synthesis.apply(grads[0], *adjoint) if needed[0] else None,
            _by_window(x, grads[0], *adjoint) if needed[1] else None,
        ]


class _Synthesis(_Bilinear):
    """One-sided spectra `(..., frames, bins)` to real signals `(..., samples)`."""

    def fake(self, x: Tensor, window: Tensor, *args: Any) -> Tensor:
        return window.new_empty((*x.shape[:-2], Framing(*args[2]).samples))

    def compute(self, x: Tensor, window: Tensor, gains: Any, lengths: Any, *options: Any) -> Tensor:
        kernels, count = _native.kernels[x.device], None if lengths is None else lengths.numel()
        spectrum, (_, edge, scale) = x if x.ndim == 3 else _as_rows(x, 2), options
        gpu = kernels.gpu if spectrum.stride(2) <= 1 else for_strided(kernels.gpu)
        framing, rows, shape, sweep = _plan(
            "Synthesis", x.shape[:-2], window.dtype, gpu, count, gains is not None, *options
        )
        if sweep and kernels.has(*sweep.calls):
            out = window.new_empty(shape)
            return sweep.launch(
                kernels.launch, out, window, lengths, spectrum=spectrum, gains=gains
            )
        if lengths is not None:
            return self._of_clips(self.compute, x, window, lengths, *options).detach()
        check_storages((x,))
        out, factors = window.new_empty(shape), Window(window, scale, gains)
        signal = out if x.ndim == 3 else out.view(rows, framing.samples)

        def add(signal: Tensor, part: Tensor, frames: slice) -> None:
            part = part if edge == 1 and x.is_cpu else weighed(part, framing.size, 1.0, edge)
            add_waves(signal, part, factors, framing, frames, frames.start == 0)

        if is_one_block(signal, framing):
            add(signal, spectrum, slice(0, framing.frames))
        else:
            for block in blocks(signal, framing):
                add(signal[block.rows], spectrum[block], block.frames)
        return out

    def portable(
        self, x: Tensor, window: Tensor, gains: Any, lengths: Any, *options: Any
    ) -> Tensor:
        """For a forward pass, in which `edge` is 1 and the padding constant."""
        if lengths is not None:
            return self._of_clips(self.portable, x, window, lengths, *options)
        return synthesise(x, window * options[2], gains, Framing(*options[0]))

    def _of_clips(self, run: Any, x: Tensor, window: Tensor, lengths: Tensor, *rest: Any) -> Tensor:
        framing, z = Framing(*rest[0]), _as_rows(x, 2)
        own = of_clips(framing, lengths, z.shape[0])
        z = without_later_frames(z, own.frames)
        waves = run(z, window, None, None, (*unpadded(framing),), *rest[1:])
        return folded(waves, framing, own).reshape(*x.shape[:-2], framing.samples)

    def backward(self, grads: Any, needed: Sequence[bool], x: Tensor, *rest: Any) -> Gradients:
        adjoint = *rest[:-2], rest[-2] / 2, 2 * rest[-1]
        return [
            analysis.apply(grads[0], *adjoint) if needed[0] else None,
            _by_window(grads[0], x, *rest) if needed[1] else None,
        ]


analysis, synthesis = _Analysis("analyse_clips"), _Synthesis("synthesise_clips")


def _as_rows(x: Tensor, kept: int) -> Tensor:
    """With one dimension before the last `kept`."""
    if x.ndim == kept:
        return x.unsqueeze(0)
    check_storages((x,))
    return x.reshape(math.prod(x.shape[:-kept]), *x.shape[-kept:])


def _by_window(signal: Tensor, spectrum: Tensor, window: Tensor, *rest: Any) -> Tensor:
    """The gradient of ⟨signal, synthesis(spectrum, window, *rest)⟩ by the window."""
    gains, lengths, geometry, edge, scale = rest
    framing, signal, spectrum = Framing(*geometry), _as_rows(signal, 1), _as_rows(spectrum, 2)
    if lengths is not None:
        own = of_clips(framing, lengths, signal.shape[0])
        signal, framing = padded(signal, framing, own), unpadded(framing)
        spectrum = without_later_frames(spectrum, own.frames)
    signal = signal if gains is None else signal * for_each_sample(gains, framing)
    weights = torch.full((framing.bins,), scale, dtype=spectrum.dtype, device=window.device)
    spectrum = spectrum * weigh_edges(weights, framing.size, edge)
    waves = transform_1d("irfft", spectrum, framing.size, -1, "forward", None)
    return (bare_frames(signal, framing, slice(0, framing.frames)) * waves).sum((0, 1))
