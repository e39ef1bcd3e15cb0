"""The one rule for DC and Nyquist, in spectra that are one-sided: they have no mirror images, are
real, and have a weight of their own. csrc/formulas/frames.h has it for C++."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.plans import planned
from .._native.interface import Array, KernelCall, Run
from .._native.trials import sample


def mirrored(length: int) -> slice:
    """The other bins, for a signal of this length."""
    return slice(1, (length + 1) // 2)


def weigh_edges(spectrum: Tensor, length: int, edge: float) -> Tensor:
    """In place, with the bins last. cuFFT does not always ignore the imaginary parts."""
    edges = spectrum[..., :: mirrored(length).stop]
    edges.copy_(edges.real * edge)
    return spectrum


def weighed(spectrum: Tensor, length: int, weight: float, edge: float, others: int = 0) -> Tensor:
    """A contiguous copy, with the mirrored bins times `weight`. On a GPU it is one launch.

    Up to two `others` of the last dimensions may have been transformed too. Along those, DC and
    Nyquist are then made their own mirror images."""
    out, kernels = spectrum.new_empty(*spectrum.shape), _native.kernels[spectrum.device]
    call = _plan(spectrum.shape, spectrum.dtype, length, weight, edge, others)
    if not (call.blocks and kernels.has(call)):
        return _in_torch(torch.mul(spectrum, weight, out=out), length, edge / weight, others)
    kernels.launch(call, spectrum=spectrum.reshape(call.arrays["spectrum"].shape), out=out)
    return out


def _in_torch(spectrum: Tensor, length: int, edge: float, others: int) -> Tensor:
    if not others:
        return weigh_edges(spectrum, length, edge)
    edges, dims = spectrum[..., :: mirrored(length).stop], list(range(-1 - others, -1))
    images = edges.flip(dims).roll([1] * others, dims).conj_physical()
    edges.mul_(edge / 2).add_(images, alpha=edge / 2)
    return spectrum


class _Weigh(NamedTuple):
    outer: int
    depth: int
    height: int
    length: int
    others: int
    weight: float
    edge: float


@planned
def _plan(
    shape: tuple[int, ...], dtype: torch.dtype, length: int, weight: float, edge: float, others: int
) -> KernelCall:
    *outer, depth, height, _ = 1, 1, *shape
    numbers = _Weigh(math.prod(outer), depth, height, length, others, weight, edge)
    shape = *numbers[:3], length // 2 + 1
    arrays = {"spectrum": Array(dtype, shape, is_strided=True), "out": Array(dtype, shape)}
    threads = math.prod(shape)
    return KernelCall("Weigh", dtype.to_real(), [numbers], arrays, threads=threads, trial=_trial)


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    spectrum = sample(like.to(like.dtype.to_complex()), 0)[:120].view(2, 4, 5, 3).mT
    outs = [spectrum.new_empty(spectrum.shape) for _ in range(3)]
    for others, out in enumerate(outs):
        run(_plan(out.shape, out.dtype, 8, 0.5, 2.0, others), spectrum=spectrum, out=out)
    return outs, [_in_torch(spectrum * 0.5, 8, 4.0, others) for others in range(3)]
