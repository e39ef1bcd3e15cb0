"""A real transform of one dimension or several, as passes of a GPU's own kernels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.plans import planned
from .lines import Layout, Pass, Weights, pass_of

# The opposite transform has the same scale under this norm.
SAME_SCALE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
POWERS = {"backward": 0, "ortho": 0.5, "forward": 1}  # of the length, by which a norm divides
_OPPOSITE = {"fft": "ifft", "rfft": "irfft", "hfft": "ihfft"}
_OPPOSITE |= {inverse: kind for kind, inverse in _OPPOSITE.items()}
_ADJOINT_WEIGHT = {"rfft": 0.5, "ihfft": 0.5, "irfft": 2.0, "hfft": 2.0}


class Spec(NamedTuple):
    """All that is asked of a transform. An input that is too short is padded with zeros."""

    kind: str
    dims: tuple[int, ...]
    sizes: tuple[int, ...]  # of the signal along those
    norm: str
    # Of the bins of a one-sided spectrum that have a mirror image. irfft counts those twice, so the
    # adjoint of rfft is an irfft at half the weight: half the work of torch's two-sided backward.
    weight: float = 1.0
    chop: bool = False
    kept: tuple[int, ...] | None = None  # how much of the result to keep, along `dims`
    dtype: torch.dtype | None = None  # the result's

    def adjoint(self, shape: Sequence[int], dtype: torch.dtype) -> "Spec":
        """For an input of this shape and dtype."""
        kind, norm, weight = adjoint_of(self.kind, self.norm, self.weight)
        kept = tuple([shape[d] for d in self.dims])
        return Spec(kind, self.dims, self.sizes, norm, weight, False, kept, dtype)


def adjoint_of(kind: str, norm: str, weight: float) -> tuple[str, str, float]:
    return _OPPOSITE[kind], SAME_SCALE[norm], weight * _ADJOINT_WEIGHT.get(kind, 1.0)


def result_order(kind: str, dims: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The dimensions from the outermost in, as torch's FFT leaves them: each pass moves its own
    inwards."""
    last, order = dims[-1:], sorted(range(len(strides)), key=lambda d: strides[d], reverse=True)
    passes = {"rfft": [dims, last], "ihfft": [last, dims[:-1]], "fft": [dims], "ifft": [dims]}
    for moved in passes.get(kind, [dims[:-1], last]):
        order.sort(key=moved.__contains__)
    return order


class Passes(NamedTuple):
    passes: tuple[Pass, ...]
    adjoint: Spec

    def launch(self, x: Tensor) -> Tensor:
        run = _native.kernels[x.device].launch
        for i, each in enumerate(self.passes):
            x = each.launch(run, x, i > 0)
        return x


def passes_for(x: Tensor, spec: Spec) -> Passes | None:
    """None if the kernels of x's device do not take it."""
    kernels = _native.kernels[x.device]
    found = kernels.gpu and _plan(x.shape, x.stride(), x.dtype, *spec)
    for each in found.passes if found else ():
        if not kernels.has(each.call):
            return None
    return found


@planned
def _plan(shape: Sequence[int], strides: Any, dtype: torch.dtype, *fields: Any) -> Passes | None:
    kind, dims, sizes, norm, weight, chop, kept, result = spec = Spec(*fields)
    if kind in ("fft", "ifft") or dtype in (torch.float64, torch.complex128):
        return None
    is_inverse, gives_bins = kind.startswith("i"), kind in ("rfft", "ihfft")
    scale = math.prod(sizes) ** -POWERS[SAME_SCALE[norm] if is_inverse else norm]
    weights = Weights(scale * weight, scale, -1 if "h" in kind else 1)
    kept = kept or (*sizes[:-1], sizes[-1] // 2 + 1 if gives_bins else sizes[-1])
    kinds = ["ifft" if is_inverse else "fft"] * (len(dims) - 1)
    kinds.append("chopped " * chop + "rfft" if gives_bins else "irfft")
    steps = list(zip(kinds, dims, sizes, kept, strict=True))

    x, passes = Layout(tuple(shape), strides, dtype), []
    guide = [0] * len(shape) if 0 in strides else strides  # an expanded tensor has no order
    for i, (name, dim, size, length) in enumerate(steps[::-1] if gives_bins else steps, 1):
        # Until its last pass, an inverse keeps the order of its input.
        order = result_order(kind, dims if gives_bins or name == "irfft" else (), guide)
        own = torch.float32 if name == "irfft" else torch.complex64
        resized = *x.shape[:dim], length, *x.shape[dim + 1 :]
        out = Layout.dense(resized, order, (result or own) if i == len(steps) else own)
        if (found := pass_of(name, size, dim, x, out, weights)) is None:
            return None
        passes.append(found)
        x = out
    return Passes(tuple(passes), spec.adjoint(shape, dtype))
