"""Analysis and synthesis: two ops that are each other's adjoint, and so each other's backward.

Both take (x, window, gains, geometry, edge, scale), where `geometry` holds a `Framing`. `scale`
multiplies the window, and `edge` the DC and Nyquist bins. An inverse real FFT counts those once and
the others twice, so

    analysis(e, s)ᵀ = synthesis(2e, s/2)      synthesis(e, s)ᵀ = analysis(e/2, 2s).

`gains` is None, or a constant factor for each sample, laid out as envelope.py says.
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
from .frames import Window, add_waves, bare_frames, blocks, is_one_block, spectra
from .framing import Framing
from .portable import analyse, synthesise
from .sweep import Task
from .swept import Swept, for_strided, swept


class _EdgeOptions(NamedTuple):
    edge: Real


class _Plan(NamedTuple):
    framing: Framing
    rows: int
    shape: tuple[int, ...]  # of the result
    sweep: Swept | None


@planned
def _plan(
    name: str,
    batch: tuple[int, ...],
    dtype: torch.dtype,
    gpu: Gpu | None,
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
    sweep = swept(gpu, task, dtype, framing, rows, has_gains) if gpu or not is_wasteful else None
    return _Plan(framing, rows, shape, sweep)


class _Bilinear(Operator):
    def __init__(self, name: str) -> None:
        tensors = "Tensor x, Tensor window, Tensor? gains"
        super().__init__(name, f"({tensors}, SymInt[] framing, float edge, float scale) -> Tensor")

    def __call__(
        self,
        x: Tensor,
        window: Tensor,
        geometry: Sequence[int],
        edge: float = 1.0,
        scale: float = 1.0,
        gains: Tensor | None = None,
    ) -> Tensor:
        return self.apply(x, window, gains, tuple(geometry), edge, scale)

    def keep(
        self, result: Tensor, x: Tensor, window: Tensor, gains: Tensor | None, *options: Any
    ) -> tuple[Args, Args]:
        return (x if may_need_derivative(window) else None, window, gains), options

    def jvp(self, tangents: Gradients, x: Tensor, window: Tensor, *rest: Any) -> Tensor:
        pairs = [(tangents[0], window), (x, tangents[1])]
        terms = [self.apply(a, b, *rest) for a, b in pairs if a is not None and b is not None]
        return functools.reduce(operator.add, terms)

    def vmap(self, size: int, batch_dims: Any, x: Tensor, window: Tensor, *rest: Any) -> Tensor:
        x = batch_first(x, batch_dims[0], size)
        if batch_dims[1] is None:
            return self.apply(x, window, *rest)
        pairs = zip(x, window.movedim(batch_dims[1], 0), strict=True)
        return torch.stack([self.apply(*pair, *rest) for pair in pairs])


class _Analysis(_Bilinear):
    """Real signals `(..., samples)` to one-sided spectra `(..., frames, bins)`."""

    def fake(self, x: Tensor, window: Tensor, gains: Any, geometry: Args, *_: float) -> Tensor:
        framing, dtype = Framing(*geometry), working_dtype(x.dtype, complex=True)
        return x.new_empty(*x.shape[:-1], framing.frames, framing.bins, dtype=dtype)

    def compute(
        self, x: Tensor, window: Tensor, gains: Any, geometry: Args, edge: float, scale: float
    ) -> Tensor:
        kernels, options = _native.kernels[x.device], (gains is not None, geometry, edge, scale)
        x = x if kernels.gpu else widened(x)
        framing, rows, shape, sweep = _plan(
            "Analysis", x.shape[:-1], x.dtype, kernels.gpu, *options
        )
        if sweep and kernels.has(*sweep.calls):
            out = x.new_empty(*shape, dtype=window.dtype.to_complex())
            return sweep.launch(kernels.launch, out, window, x=contiguous(x), gains=gains)
        x = widened(x)

        def part(signal: Tensor, frames: slice) -> Tensor:
            spectrum = spectra([signal], Window(window, scale, gains), framing, frames)
            return spectrum if edge == 1 else weighed(spectrum, framing.size, 1.0, edge)

        signal = x if x.ndim == 2 else contiguous(x).view(rows, framing.samples)
        # Blocks are for a CPU's cache. On a GPU they would add a copy of the whole result.
        if is_one_block(signal, framing) or (rows and not x.is_cpu):
            out = part(signal, slice(0, framing.frames))
        else:
            out = self.fake(signal, window, gains, geometry)
            for block in blocks(signal, framing):
                out[block] = part(signal[block.rows], block.frames)
        return out if x.ndim == 2 else out.resize_(shape)  # which, unlike `view`, makes no view

    def portable(
        self, x: Tensor, window: Tensor, gains: None, geometry: Args, edge: float, scale: float
    ) -> Tensor:
        """For a forward pass, in which `edge` is 1."""
        return analyse(widened(x), window * scale, Framing(*geometry))

    def backward(self, grads: Any, needed: Sequence[bool], *kept: Any) -> Gradients:
        x, window, gains, geometry, edge, scale = kept
        adjoint = window, gains, geometry, 2 * edge, scale / 2
        return [
            synthesis.apply(grads[0], *adjoint) if needed[0] else None,
            _by_window(x, grads[0], *adjoint) if needed[1] else None,
        ]


class _Synthesis(_Bilinear):
    """One-sided spectra `(..., frames, bins)` to real signals `(..., samples)`."""

    def fake(self, x: Tensor, window: Tensor, gains: Any, geometry: Args, *_: float) -> Tensor:
        return window.new_empty((*x.shape[:-2], Framing(*geometry).samples))

    def compute(
        self, x: Tensor, window: Tensor, gains: Any, geometry: Args, edge: float, scale: float
    ) -> Tensor:
        kernels, options = _native.kernels[x.device], (gains is not None, geometry, edge, scale)
        spectrum = x if x.ndim == 3 else _as_rows(x, 2)
        gpu = kernels.gpu if spectrum.stride(2) <= 1 else for_strided(kernels.gpu)
        framing, rows, shape, sweep = _plan("Synthesis", x.shape[:-2], window.dtype, gpu, *options)
        if sweep and kernels.has(*sweep.calls):
            out = window.new_empty(shape)
            return sweep.launch(kernels.launch, out, window, spectrum=spectrum, gains=gains)

        def add(signal: Tensor, part: Tensor, frames: slice) -> None:
            part = part if edge == 1 and x.is_cpu else weighed(part, framing.size, 1.0, edge)
            add_waves(
                signal, part, Window(window, scale, gains), framing, frames, frames.start == 0
            )

        check_storages((x,))
        out = window.new_empty(shape)
        signal = out if x.ndim == 3 else out.view(rows, framing.samples)
        if is_one_block(signal, framing):
            add(signal, spectrum, slice(0, framing.frames))
        else:
            for block in blocks(signal, framing):
                add(signal[block.rows], spectrum[block], block.frames)
        return out

    def portable(
        self, x: Tensor, window: Tensor, gains: Any, geometry: Args, edge: float, scale: float
    ) -> Tensor:
        """For a forward pass, in which `edge` is 1 and the padding constant."""
        return synthesise(x, window * scale, gains, Framing(*geometry))

    def backward(self, grads: Any, needed: Sequence[bool], x: Tensor, *rest: Any) -> Gradients:
        window, gains, geometry, edge, scale = rest
        adjoint = window, gains, geometry, edge / 2, 2 * scale
        return [
            analysis.apply(grads[0], *adjoint) if needed[0] else None,
            _by_window(grads[0], x, *rest) if needed[1] else None,
        ]


analysis, synthesis = _Analysis("stft_analysis"), _Synthesis("stft_synthesis")


def _as_rows(x: Tensor, kept: int) -> Tensor:
    """With one dimension before the last `kept`."""
    check_storages((x,))
    return x.reshape(math.prod(x.shape[:-kept]), *x.shape[-kept:])


def _by_window(signal: Tensor, spectrum: Tensor, window: Tensor, *rest: Any) -> Tensor:
    """The gradient of ⟨signal, synthesis(spectrum, window, *rest)⟩ by the window."""
    gains, geometry, edge, scale = rest
    framing, signal, spectrum = Framing(*geometry), _as_rows(signal, 1), _as_rows(spectrum, 2)
    signal = signal if gains is None else signal * for_each_sample(gains, framing)
    weights = torch.full((framing.bins,), scale, dtype=spectrum.dtype, device=window.device)
    spectrum = spectrum * weigh_edges(weights, framing.size, edge)
    waves = transform_1d("irfft", spectrum, framing.size, -1, "forward", None)
    return (bare_frames(signal, framing, slice(0, framing.frames)) * waves).sum((0, 1))
