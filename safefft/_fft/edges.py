"""The one rule for DC and Nyquist, in spectra that are one-sided: they have no mirror images, are
real, and have a weight of their own. csrc/formulas/frames.h has its twin."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.plans import planned
from .._native.cuda.kernels import sample
from .._native.interface import Array, KernelCall, Run


def mirrored(length: int) -> slice:
    """The other bins, for a signal of this length."""
    return slice(1, (length + 1) // 2)


def weigh_edges(spectrum: Tensor, length: int, edge: float) -> Tensor:
    """In place, with the bins last. cuFFT does not always ignore the imaginary parts."""
    edges = spectrum[..., :: mirrored(length).stop]
    edges.copy_(edges.real * edge)
    return spectrum


def weighed(spectrum: Tensor, length: int, weight: float, edge: float) -> Tensor:
    """A contiguous copy, with the mirrored bins times `weight`. On a GPU it is one launch."""
    out, kernels = spectrum.new_empty(*spectrum.shape), _native.kernels[spectrum.device]
    call = _plan(spectrum.shape, spectrum.dtype, length, weight, edge)
    if not (call.blocks and kernels.has(call)):
        return weigh_edges(torch.mul(spectrum, weight, out=out), length, edge / weight)
    shape = call.arrays["spectrum"].shape
    kernels.launch(
        call, spectrum=spectrum if spectrum.ndim == 3 else spectrum.reshape(shape), out=out
    )
    return out


class _Weigh(NamedTuple):
    rows: int
    frames: int
    length: int
    weight: float
    edge: float


@planned
def _plan(
    shape: tuple[int, ...], dtype: torch.dtype, length: int, weight: float, edge: float
) -> KernelCall:
    numbers = _Weigh(math.prod(shape[:-2]), math.prod(shape[-2:-1]), length, weight, edge)
    shape = numbers.rows, numbers.frames, length // 2 + 1
    arrays = {"spectrum": Array(dtype, shape, is_strided=True), "out": Array(dtype, shape)}
    threads = math.prod(shape)
    return KernelCall("Weigh", dtype.to_real(), [numbers], arrays, threads=threads, trial=_trial)


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    spectrum = sample(like.to(like.dtype.to_complex()), 0)[:30].view(2, 5, 3).mT
    out = spectrum.new_empty(spectrum.shape)
    run(_plan(out.shape, out.dtype, 8, 0.5, 2.0), spectrum=spectrum, out=out)
    return [out], [weigh_edges(spectrum * 0.5, 8, 4.0)]
