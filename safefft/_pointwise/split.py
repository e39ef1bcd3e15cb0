"""Sizes and directions in plain torch, with no overflow or underflow on the way.

`Split` and `abs_power` are never differentiated. They avoid masks and `where`, which take
several times as long as arithmetic on a CPU.
"""

import math
from fractions import Fraction
from functools import cached_property

import torch
from torch import Tensor

from .._core import stock
from .._core.context import is_readable
from .._core.torch_internals import is_fusing
from .pair import Pair, Value

# Exact, because the rounding error of p − 1 would be multiplied by log(x), up to 745.
Power = Fraction | float

MODERATE = 2.0**-24


def nan_of(x: Tensor) -> Tensor:
    """NaN where x is, and 0 elsewhere."""
    return x.clamp(0, 0)


def nan_as(x: Tensor, value: float) -> Tensor:
    if is_fusing():  # inductor does not vectorise `isnan`, of which `nan_to_num` is made
        return torch.where(x != x, value, x)
    return x.nan_to_num(value, math.inf, -math.inf)


def power(x: Tensor, p: Power) -> Tensor:
    """x^p. torch rounds p to the dtype; x^rest ≈ 1 + rest·log|x| puts the rest back."""
    info = torch.finfo(x.dtype)
    p = max(min(p, info.max / 2), -info.max / 2)
    mantissa, exponent = math.frexp(p)
    unit = info.eps / 2
    rounded = math.ldexp(round(mantissa / unit) * unit, exponent)
    result, rest = stock.pow(x, rounded), float(Fraction(p) - Fraction(rounded))
    return result * (stock.log(x.abs()) * rest + 1).clamp(0.5, 2.0) if rest else result


def parts(z: Value) -> Pair:
    """z with each part dense: torch's loops over strided data are not vectorised."""
    z = Pair.of(z)
    return Pair(*[part * 1 for part in torch.broadcast_tensors(z.re, z.im)])


def moderate_square(z: Pair, eps: Tensor | None = None) -> Tensor | None:
    """|z|², if every z is 0 or so ordinary that neither the range nor eps matters. It is None
    otherwise, and wherever reading the values would stall a device or a tracer."""
    if not (is_readable(z.re) and z.re.numel()) or (eps is not None and eps.max() > MODERATE):
        return None
    larger = z.larger_part()
    least, most = (larger + (1 - larger.sign())).aminmax()
    is_moderate = least >= MODERATE and most <= 1 / MODERATE
    return (z.re * z.re).addcmul_(z.im, z.im) if is_moderate else None


def abs_power(z: Pair, p: Power, eps: Tensor | None = None) -> Tensor:
    """max(|z|, eps)^p"""
    if not -2 <= p <= 2:
        radius = stock.hypot(z.re, z.im)
        return power(radius if eps is None else torch.maximum(radius, eps), p)
    if eps is None and (square := moderate_square(z)) is not None:
        return power(square, Fraction(p) / 2)
    # |z| may overflow, or lose its digits as a subnormal. So halve a large z and lift a small one.
    larger = z.larger_part() if eps is None else torch.maximum(z.larger_part(), eps)
    is_large = larger.clamp_(max=1).floor_().nan_to_num_(1)
    is_small, digits = 1 - is_large, 53 if larger.dtype == torch.float64 else 24
    factor = (is_small * 2.0**digits).clamp_(min=0.5)
    radius = stock.hypot(z.re * factor, z.im * factor)
    radius = radius if eps is None else torch.maximum(radius, factor.mul_(eps))
    whole, rest = divmod(-digits * Fraction(p), 1)
    undo = is_small.mul_(math.ldexp(2 ** float(rest), whole)).add_(is_large, alpha=2 ** float(p))
    return power(radius, p).mul_(undo)


class Split:
    """z = point·scale, where the scale is the larger part's size and `length` is |point|.

    An infinite z has a finite point in its direction. At 0 the point is 0, but the length is 1.
    """

    def __init__(self, z: Value) -> None:
        self.z = z = parts(z)
        sizes = z.map(Tensor.abs)
        self.scale = torch.maximum(sizes.re, sizes.im)
        divisor = torch.threshold(self.scale, 0, 1)
        x, y = (nan_as(size.div_(divisor), 1) for size in (sizes.re, sizes.im))
        # The clamp gives 1, or NaN where z has one.
        self.square = torch.maximum((x * x).addcmul_(y, y), self.scale.clamp(1, 1))
        self.point = Pair(x.copysign(z.re), y.copysign(z.im))
        self.length = stock.sqrt(self.square)

    @cached_property
    def direction(self) -> Pair:
        """z/|z|, and 0 at 0."""
        return self.point / self.length
