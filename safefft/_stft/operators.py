"""Analysis and synthesis: two ops that are each other's adjoint, and so each other's backward.

Both take (data, windows, framing, edge), and neither normalises: scales are folded into the
windows. `edge` multiplies the DC and Nyquist bins. An inverse real FFT counts those once and the
others twice, so

    analysis(w, e)ᵀ = synthesis(w/2, 2e)      synthesis(w, e)ᵀ = analysis(2w, e/2).
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import stock
from .._core.arguments import working_dtype
from .._core.autograd import (
    Args,
    Gradients,
    Operator,
    batch_first,
    check_storages,
    may_need_derivative,
)
from .._native.frames import Framing
from .._transform import transform_1d, unmirrored_bins
from .frames import bare_frames, blocks, frame, overlap_add, window_rows


class _Bilinear(Operator):
    def __init__(self, name: str) -> None:
        super().__init__(name, "(Tensor x, Tensor windows, SymInt[] framing, float edge) -> Tensor")

    def __call__(self, x: Tensor, windows: Tensor, framing: Framing, edge: float = 1.0) -> Tensor:
        return self.apply(x, windows, tuple(framing), edge)

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        x, windows, framing, edge = args
        return (x if may_need_derivative(windows) else None, windows), (Framing(*framing), edge)

    def jvp(self, tangents: Gradients, kept: Args) -> Tensor:
        x, windows, framing, edge = kept
        pairs = ((tangents[0], windows), (x, tangents[1]))
        terms = [self(a, b, framing, edge) for a, b in pairs if a is not None and b is not None]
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

    def fake(self, signal: Tensor, windows: Tensor, geometry: Args, edge: float) -> Tensor:
        framing = Framing(*geometry)
        shape = (signal.shape[0], framing.frames, framing.size // 2 + 1)
        return signal.new_empty(shape, dtype=working_dtype(signal.dtype, complex=True))

    def compute(self, signal: Tensor, windows: Tensor, geometry: Args, edge: float) -> Tensor:
        framing, windows = Framing(*geometry), windows.contiguous()
        spectrum = self.fake(signal, windows, geometry, edge)
        for block in blocks(signal, framing):
            frames = frame(signal[block.rows], windows, framing, block.frames)
            part = stock.rfftn(frames, dim=(-1,))
            if edge != 1:
                unmirrored_bins(part, -1, framing.size).mul_(edge)
            if part.shape == spectrum.shape:
                return part.contiguous()
            spectrum[block] = part
        return spectrum

    def portable(self, signal: Tensor, windows: Tensor, geometry: Args, edge: float) -> Tensor:
        framing = Framing(*geometry)
        frames = bare_frames(signal, framing, slice(0, framing.frames)) * windows
        return transform_1d("rfft", frames, None, -1, None, None)

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        check_storages((*grads, *kept))
        signal, windows, framing, edge = kept
        return [
            synthesis(grads[0], windows / 2, framing, 2 * edge) if needed[0] else None,
            _correlate(signal, grads[0], windows, framing, 2 * edge) / 2 if needed[1] else None,
        ]


class _Synthesis(_Bilinear):
    """One-sided spectra `(rows, frames, bins)` to real signals `(rows, samples)`."""

    def fake(self, spectrum: Tensor, windows: Tensor, geometry: Args, edge: float) -> Tensor:
        return windows.new_empty(spectrum.shape[0], Framing(*geometry).samples)

    def compute(self, spectrum: Tensor, windows: Tensor, geometry: Args, edge: float) -> Tensor:
        framing, windows = Framing(*geometry), windows.contiguous()
        signal = self.fake(spectrum, windows, geometry, edge).zero_()
        for block in blocks(signal, framing):
            part = spectrum[block]
            if edge != 1 or not part.is_cpu:  # cuFFT may not ignore these bins' imaginary parts
                part = part.clone(memory_format=torch.contiguous_format)
                edges = unmirrored_bins(part, -1, framing.size)
                edges.copy_(edges.real * edge)
            frames = stock.irfftn(part, (framing.size,), (-1,), "forward")
            overlap_add(signal[block.rows], frames, windows, framing, block.frames)
        return signal

    def portable(self, spectrum: Tensor, windows: Tensor, geometry: Args, edge: float) -> Tensor:
        framing = Framing(*geometry)
        frames = transform_1d("irfft", spectrum, framing.size, -1, "forward", None)
        frames = frames * windows[window_rows(windows, framing, slice(0, framing.frames))]
        # Cut each frame into pieces of one hop; piece k lands k hops after the frame's start.
        pieces = -(-framing.size // framing.hop)
        frames = torch.constant_pad_nd(frames, (0, pieces * framing.hop - framing.size))
        shifted = [
            torch.constant_pad_nd(piece, (0, 0, k, pieces - 1 - k))
            for k, piece in enumerate(frames.split(framing.hop, -1))
        ]
        signal = functools.reduce(operator.add, shifted).flatten(1)
        index = torch.arange(framing.samples, device=signal.device) + framing.left
        return torch.constant_pad_nd(signal, (0, 1))[:, index.clamp(max=signal.shape[1])]

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        check_storages((*grads, *kept))
        spectrum, windows, framing, edge = kept
        return [
            analysis(grads[0], windows * 2, framing, edge / 2) if needed[0] else None,
            _correlate(grads[0], spectrum, windows, framing, edge) if needed[1] else None,
        ]


analysis, synthesis = _Analysis("analysis"), _Synthesis("synthesis")


def _correlate(
    signal: Tensor, spectrum: Tensor, windows: Tensor, framing: Framing, edge: float
) -> Tensor:
    """The gradient of ⟨signal, synthesis(spectrum, windows, edge)⟩ by the windows."""
    weights = torch.ones(spectrum.shape[-1], dtype=windows.dtype, device=windows.device)
    unmirrored_bins(weights, 0, framing.size).fill_(edge)
    frames = slice(0, framing.frames)
    waves = transform_1d("irfft", spectrum * weights, framing.size, -1, "forward", None)
    products = (bare_frames(signal, framing, frames) * waves).sum(0)
    return torch.zeros_like(windows).index_add(0, window_rows(windows, framing, frames), products)
