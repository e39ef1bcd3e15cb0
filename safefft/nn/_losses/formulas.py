"""What the audio losses compute at each bin: the twin of csrc/formulas/losses.h.

x is the input's bin and y the target's. A formula gives the loss's terms together with their
slopes by x, since the two share most of their work. Under the floor `eps`, slopes taper. Where x
is exactly 0 they are taken at y, the `anchor`: so silence moves towards the target, at the pace it
will have on arrival. The slope at the floor would swamp Adam's second moment.

Second derivatives differentiate the slopes, so each `where` comes before the step it protects.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core import stock
from ..._core.arguments import working_dtype
from ..._core.autograd import Args
from ..._pointwise import magnitude, phase
from ..._pointwise.base import Kind
from ..._pointwise.formula import Formula
from ..._pointwise.pair import Pair


class BinFormula(Formula):
    def __init__(self, function: Callable[..., Any], gives: tuple[Kind, ...]) -> None:
        def dtypes(args: Args) -> list[torch.dtype]:
            return [working_dtype(args[0].dtype, complex=kind == "complex") for kind in gives]

        name = function.__name__
        super().__init__(name, function, dtypes, lambda _: f"{name}_forward", None)

    def __call__(
        self, fused: bool, *tensors: Tensor, eps: Tensor | None = None, p: float = 0.0
    ) -> Any:
        """The results: in one pass if `fused`, and otherwise in a form with derivatives."""
        return (self.compute if fused else self.portable)(*tensors, eps, 0.0, p)


def _giving(*kinds: Kind) -> Callable[[Callable[..., Any]], BinFormula]:
    return lambda function: BinFormula(function, kinds)


def _edge(z: Tensor, floor: Tensor) -> Tensor:
    """max(|z|, floor)"""
    size = magnitude.abs(z)
    return torch.where(size < floor, floor, size)


def _anchor(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(x == 0, y, x)


def _distance(gap: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """|gap|^p for p of 1 or 2, and its slope."""
    factor = gap if p == 2 else _sign(gap)
    return factor * gap, factor * p


def _sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign()).detach()  # torch's sign of NaN is 0


@_giving("real", "real", "real", "complex")
def floored_sizes(x: Tensor, y: Tensor, eps: Tensor) -> tuple[Tensor, Tensor, Tensor, Pair]:
    """max(|z|, floor) at x, y and the anchor, and the slope of the first."""
    anchor = _anchor(x, y)
    size = _edge(anchor, eps)
    return _edge(x, eps), _edge(y, eps), size, Pair.of(anchor) / size


@_giving("real", "real", "real", "real", "real")
def size_terms(
    x: Tensor, y: Tensor, anchor: Tensor, weight: Tensor, w_log: Tensor, w_lin: Tensor, p: float
) -> tuple[Tensor, ...]:
    """For two sizes: their distance, their squared gap and y²; then the slopes of the first two."""
    gap = x - y
    logarithmic, log_slope = _distance(stock.log(x / y), p)
    linear, linear_slope = _distance(gap, p)
    terms = (w_log * logarithmic + w_lin * linear, gap * gap, y * y)
    slopes = (w_log * log_slope / anchor + w_lin * linear_slope, 2 * gap)
    return tuple([weight * value for value in (*terms, *slopes)])


@_giving("real", "real", "real", "complex", "complex")
def magnitude_terms(
    x: Tensor, y: Tensor, weight: Tensor, w_log: Tensor, w_lin: Tensor, eps: Tensor, p: float
) -> tuple[Tensor | Pair, ...]:
    """`size_terms` of `floored_sizes`."""
    *sizes, reach = floored_sizes.function(x, y, eps)
    *terms, distance_slope, gap_slope = size_terms.function(*sizes, weight, w_log, w_lin, p)
    return *terms, reach * distance_slope, reach * gap_slope


@_giving("real", "complex")
def compressed_terms(
    x: Tensor, y: Tensor, w_mag: Tensor, w_complex: Tensor, eps: Tensor, p: float
) -> tuple[Tensor, Pair]:
    """The squared errors of |z|^p and of |z|^p·sgn(z), and the slope of their weighted sum."""
    small_x, small_y = magnitude.compress(x, p, eps=eps), magnitude.compress(y, p, eps=eps)
    size_gap, gap = magnitude.abs(small_x) - magnitude.abs(small_y), Pair.of(small_x - small_y)
    error = w_mag * size_gap * size_gap + w_complex * gap.dot(gap)

    # Across the anchor the slope of compression is |z|^(p−1); along it, p times that.
    anchor = _anchor(x, y)
    direction = Pair.of(phase.sgn(anchor, eps=eps))
    along = p * (w_mag * size_gap + w_complex * direction.dot(gap))
    local = Pair(along, w_complex * direction.cross(gap))
    edge = _edge(anchor, eps)
    return error, Pair.of(anchor) / edge * local * (2 * stock.pow(edge, p - 1))


@_giving("real")
def phase_gap(x: Tensor, y: Tensor) -> Tensor:
    """angle(x) − angle(y). Adding 0 clears the signs of zeros, which differ between FFTs."""
    x, y = x.detach(), y.detach()  # what follows from the gap is piecewise constant in it
    return stock.atan2(x.imag + 0, x.real + 0) - stock.atan2(y.imag + 0, y.real + 0)


@_giving("real", "real")
def arc_terms(a: Tensor, b: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The shorter arc between two angles of a few turns at most, and its slope by the first."""
    gap = a - b
    gap = gap - math.tau * (gap / math.tau).round()
    return weight * stock.abs(gap), weight * _sign(gap)


@_giving("complex")
def phase_slope(slope: Tensor, x: Tensor, eps: Tensor) -> Pair:
    """A slope by angle(x), as one by x."""
    edge = _edge(x, eps)
    return (Pair.of(x) / edge).times_i() * (slope / edge)
