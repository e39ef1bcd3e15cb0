"""The DC and Nyquist bins of one-sided spectra, which have no mirror images."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .. import _native
from .._native import spectra


def weigh_edges(spectrum: Tensor, dim: int, length: int, weight: float) -> Tensor:
    """The one rule for DC and Nyquist, applied in place: they are real, and get this weight.

    cuFFT does not always ignore their imaginary parts, as scipy does.
    """
    edges = spectrum[(*[slice(None)] * (dim % spectrum.ndim), slice(None, None, (length + 1) // 2))]
    edges.copy_(edges.real * weight)
    return spectrum


def weigher(
    like: Tensor, length: int, weight: float, edge: float, in_place: bool = False
) -> Callable[[Tensor], Tensor]:
    """For spectra `like` this, with their bins last: what gives them times `weight`, but with
    `weigh_edges` by `edge`, and contiguous. On a GPU that is one launch."""
    shape, launch = like.shape, None
    in_place = in_place and like.is_contiguous()
    flat = (math.prod(shape[:-2]), *shape[-2:]) if like.ndim > 3 else None
    if not like.is_cpu and _native.backend(like.device) == "native":
        source = like if flat is None else like.reshape(flat)
        work = spectra.weigh(source, source.new_empty(source.shape), length, weight, edge)
        launch = _native.prepare(work, functools.partial(_weigh_trial, like))

    def run(spectrum: Tensor) -> Tensor:
        out = spectrum if in_place else spectrum.new_empty(shape)
        if launch:
            launch(spectrum if flat is None else spectrum.reshape(flat), out)
            return out
        out = out if in_place and weight == 1 else torch.mul(spectrum, weight, out=out)
        return weigh_edges(out, -1, length, edge / weight)

    return run


def _weigh_trial(like: Tensor, kernels: _native.Kernels) -> tuple[list[Tensor], list[Tensor]]:
    spectrum = _native.sample(like, 0)[:30].view(2, 5, 3).mT
    got = spectrum.new_empty(spectrum.shape)
    kernels.prepare(spectra.weigh(spectrum, got, 8, 0.5, 2.0))(spectrum, got)
    return [got], [weigh_edges(spectrum * 0.5, -1, 8, 4.0)]
