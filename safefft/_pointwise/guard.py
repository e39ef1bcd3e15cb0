"""Radius, direction and the taper under eps: the twin of csrc/formulas/guard.h.

These formulas are differentiated again for second derivatives. So each `where` comes before the
step that it protects: one after it would still send 0·∞ backwards.
"""

import math
from fractions import Fraction
from functools import cached_property

import torch
from torch import Tensor

from .. import _stock
from .pair import Pair
from .wide import Wide, scale_of, wide


def bounded(z: Pair) -> tuple[Pair, Tensor]:
    """z with each infinity replaced by a finite number in its direction; and where those were."""
    far = z.re.isinf() | z.im.isinf()

    def part(x: Tensor) -> Tensor:
        return torch.where(far, torch.where(x.isinf(), x.sign(), x * 0), x)

    return z.map(part), far


class Split:
    """z = point·scale, where the point has a moderate `length`."""

    def __init__(self, z: Tensor | Pair, unit: Tensor | float = 1.0) -> None:
        """Split z·unit, where `unit` is a power of two or infinite."""
        finite, far = bounded(Pair.of(z))
        scale = scale_of(finite)
        self.point = finite / scale
        self.scale = scale.masked_fill(far, math.inf) * unit
        self.zero = (finite.re == 0) & (finite.im == 0)
        self._divisor = _stock.hypot(self.point.re.masked_fill(self.zero, 1), self.point.im)
        self.length = self._divisor.masked_fill(self.zero, 0)
        self.radius = wide(self.length) * self.scale

    @cached_property
    def direction(self) -> Pair:
        """z/|z|, and 0 at 0."""
        return self.point / self._divisor.masked_fill(self.zero, math.inf)

    @cached_property
    def heading(self) -> Pair:
        """exp(i·angle(z)): the direction, but ±1 at 0."""
        re, im = self.direction.re, self.direction.im
        return Pair(torch.where(self.zero, torch.ones_like(re).copysign(re), re), im)

    def power(self, p: float) -> Wide:
        """radius^p"""
        return self.radius ** Fraction(p) * self.correction(p)

    def correction(self, p: float) -> Tensor | float:
        """(|point|/length)^p, since a large p multiplies the rounding error of the length."""
        if p <= 1:
            return 1.0
        x, y, length = self.point.re.detach().abs(), self.point.im.detach().abs(), self._divisor
        (a, a_tail), (b, b_tail), (c, c_tail) = map(
            _exact_square, (torch.maximum(x, y), torch.minimum(x, y), length.detach())
        )
        excess = (((a - c) + b) + ((a_tail - c_tail) + b_tail)) / c
        return (excess.masked_fill(self.zero, 0) * (p / 2)).exp()


def _exact_square(x: Tensor) -> tuple[Tensor, Tensor]:
    """x² as a sum, by Dekker's split of x into two halves."""
    spread = x * (2.0**27 + 1 if x.dtype == torch.float64 else 2.0**12 + 1)
    high = spread - (spread - x)
    return high * high, (x - high) * (x + high)


class Taper:
    """Under eps, a derivative is the one at radius `edge` = max(|z|, eps), times `ratio`.

    `reach` is direction·ratio = z/edge, which unlike its two factors is smooth at 0.
    At the pole, where z and eps are both 0, the edge is infinite, and negative powers vanish.
    """

    def __init__(self, z: Split, eps: Tensor, pole: float = math.inf) -> None:
        self.below = z.length * z.scale < eps
        length = torch.where(self.below, eps, z.length.masked_fill(z.zero, pole))
        self.edge = wide(length) * z.scale.masked_fill(self.below, 1)
        shrink = wide(torch.where(self.below, z.scale, 1)) / wide(length)
        self.ratio = shrink * z.length
        self.reach = shrink * z.point


def log_slope(z: Split, eps: Tensor) -> Wide:
    """z/max(|z|, eps)²: the tapered gradient of log|z|."""
    taper = Taper(z, eps)
    return taper.reach / taper.edge


def power_slope(z: Split, eps: Tensor, p: float) -> Wide:
    """z·max(|z|, eps)^(p−2): the tapered gradient of |z|^p/p."""
    taper = Taper(z, eps, pole=math.inf if p < 2 else 0.0)
    return taper.reach * taper.edge ** (Fraction(p) - 1) * z.correction(p - 1)


def lifted(x: Tensor, y: Tensor) -> tuple[Pair, Tensor]:
    """(x, y)/scale and the scale, which lifts tiny points and shrinks none: x and y keep all their
    digits, however far apart their sizes are."""
    finite, far = bounded(Pair(x, y))
    scale = scale_of(finite).clamp(max=1)
    return finite / scale, scale.masked_fill(far, math.inf)
