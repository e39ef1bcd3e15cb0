"""The ops of `map_magnitude`, which are given f's values. csrc/formulas/radial.h has their twins.

With r = |z|, the derivative of f(r)·sgn(z) is f′(r) along z, and f(r)/r across it. Near 0 those
numbers may be round-off or NaN, so they are judged beside f and its slope at a probe: r = eps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.context import is_differentiating
from .._core.derivatives import Gradients
from .._core.eps import default_eps
from .base import Pointwise
from .building_blocks import direction, heading, radius_of, times
from .formula import Formula, cast
from .pair import Pair, Value, tensor_of

SMALL = 2.0**-6  # from this size on, f's numbers are taken as they are

# The regions of an element, by what gives its derivative.
FAR = 0  # the chain rule, through f's own backward
LINE = 1  # f's slopes, since f is a line from 0, or its value is lost to cancellation
HELD = 2  # the taper; or the quotient f(r)/r, where the probe has no slope
BROKEN = 3  # that quotient, since f's own backward is not finite


class _Gains(NamedTuple):
    region: Tensor
    constant: Tensor  # a gain in every direction
    along: Tensor  # these two are added to it, and grow in proportion to r
    across: Tensor


def _gains(
    start: Tensor, start_slope: Tensor, slope: Tensor, y: Tensor, size: Tensor, taper: Tensor
) -> _Gains:
    ulp, probe = torch.finfo(size.dtype).eps, default_eps(size.dtype)
    quiet = 2.0**-26 if size.dtype == torch.float64 else 2.0**-11  # about the root of an ulp
    is_tiny, is_small, has_start = size < probe, size < SMALL, start_slope.isfinite()
    is_broken = is_small & ~slope.isfinite()

    # Under eps, the probe stands in. So does f(r)/r for a slope that is not finite.
    start = start.masked_fill(start.isnan(), 0)
    start_gain, r = start * (1 / probe), size.clamp(min=probe)
    start_slope = torch.where(has_start, start_slope, start_gain)
    y = torch.where(is_tiny, start, y)
    gain = torch.where(y.isinf(), y, y / r)
    slope = torch.where(is_tiny, start_slope, torch.where(is_broken, gain, slope))

    # If f(0) = 0, then f(r)/r is f's mean slope, which near 0 is the mean of those at both ends.
    unit, bend = start_slope.abs(), slope - start_slope
    bend = bend.masked_fill(bend.abs() <= 4 * ulp * unit, 0)
    miss = y - r * (slope - bend / 2)
    # f cancels, like 1 − exp(−r), if the probe gives 0 or round-off in place of eps·slope.
    noise = 16 * ulp * unit.clamp(1, 1024)
    cancels = (start == 0) | (start_gain.abs() > 2.0**20 * unit)
    cancels = cancels & (unit != 0) & (start.abs() <= noise)
    # A small f(0) is real if f rises from it with all its digits, like r + 1e-6.
    is_offset = (start != 0) & (y != start) & ((miss - start).abs() <= 4 * ulp * y.abs())
    is_lost = (
        cancels & ~is_offset & (miss.abs() <= noise) & ((bend.abs() <= unit / 8) | (y == start))
    )
    # Here the quotient is right, but the chain rule's second derivative would be round-off over r.
    is_straight = (r < quiet) & (bend.abs() <= 64 * ulp * unit) & (miss.abs() <= 64 * ulp * y.abs())
    # f(r)/r grows without bound.
    is_steep = ~cancels & (start != 0) & (start_gain.abs() > 1.001 * start_slope * start.sign())
    is_tapered = is_steep & (size < taper)
    is_mean = is_small & ~is_tapered & ((is_lost | is_straight) & ~is_broken | is_tiny)

    region = torch.full_like(size, FAR).masked_fill(is_mean | is_tapered, HELD)
    region = region.masked_fill(is_mean & has_start, LINE).masked_fill(is_broken, BROKEN)
    ratio = (r / taper).square() * (size / r)
    along, across = (tensor_of(times(ratio, x)) for x in (slope, gain))
    bend = torch.where(is_mean, bend, 0)
    return _Gains(
        region,
        torch.where(is_tapered, 0, slope - bend),
        torch.where(is_tapered, along, bend),
        torch.where(is_tapered, across, bend / 2),
    )


def _region(
    start: Tensor, start_slope: Tensor, slope: Tensor, y: Tensor, z: Tensor, eps: Tensor
) -> Tensor:
    return _gains(start, start_slope, slope, y, radius_of(z), eps).region


class _Radius(Pointwise):
    """|z|, but eps at 0, where f's own backward may give NaN. Near 0 such a NaN is dropped."""

    gives = ("real",)

    def value(self, z: Tensor) -> Tensor:
        size = radius_of(z)
        return size.masked_fill(size == 0, default_eps(size.dtype))

    def pullback(self, grad: Tensor, z: Tensor) -> Value:
        return direction(z) * grad.masked_fill(grad.isnan() & (radius_of(z) < SMALL), 0)


class _Mapped(Pointwise):
    """y·sgn(z), for y = f(|z|). Autograd may follow y back to z only in the region `FAR`.

    If `is_alone`, y comes from nothing but z, and `backward` sees to that. Otherwise the caller
    does, and in the region `LINE` makes `slope` a function of f's parameters alone.
    """

    constants = 3

    def value(
        self,
        start: Tensor,
        start_slope: Tensor,
        slope: Tensor,
        y: Tensor,
        z: Tensor,
        is_alone: float,
    ) -> Value:
        size = radius_of(z)
        is_zero = (size == 0) | ((size < default_eps(size.dtype)) & y.isnan())
        return direction(z) * y.masked_fill(is_zero, 0)

    def pullback(
        self,
        grad: Tensor,
        start: Tensor,
        start_slope: Tensor,
        slope: Tensor,
        y: Tensor,
        z: Tensor,
        eps: Tensor,
        share: float,
    ) -> tuple[Tensor, Value]:
        """In the region `FAR`, z gets `share` of its gradient along z, and y has the rest."""
        radius, fixed = radius_of(z), slope.detach()
        size = radius.detach()
        gains = _gains(start, start_slope, fixed, y.detach(), size, eps)
        is_far, is_zero, g, u = gains.region == FAR, size == 0, Pair.of(grad), heading(z)

        # `growth` is 1 and `drift` is 0, but they carry the derivatives by r and by f's parameters.
        is_fixed = is_far | is_zero
        growth = radius.masked_fill(is_fixed, 1) / size.masked_fill(is_fixed, 1)
        drift = torch.where(gains.region == LINE, slope - fixed, 0)
        quotient = y.where(is_far, 0) / radius.where(is_far, 1).clamp(max=torch.finfo(y.dtype).max)
        along = torch.where(is_far, fixed * share if share else 0, gains.along * growth)
        across = torch.where(is_far, quotient, gains.across * growth)

        outward = u.dot(g)
        local = Pair(tensor_of(times(outward, along)), tensor_of(times(u.cross(g), across)))
        by_z = g * (gains.constant.masked_fill(is_far, 0) + drift) + u * local
        # Elsewhere it is `slope` that tells how y's gradient changes with z.
        by_y = torch.where(is_far, outward, u.map(Tensor.detach).dot(g))
        return by_y.masked_fill(is_zero, 0), by_z

    def backward(self, grads: Gradients, needed: Sequence[bool], *kept: Any) -> Gradients:
        *inputs, _, taper, is_alone = kept
        if is_alone and not is_differentiating():  # f's backward would only multiply by the slope
            return *[None] * 4, self.backward_op.apply(*grads, *inputs, None, taper, 1.0)[1]
        by_y, by_z = self.backward_op.apply(*grads, *inputs, None, taper, 0.0)
        if is_alone:
            by_y = torch.where(regions(*inputs, taper=taper) == FAR, by_y, 0)
        by_slope = None
        if needed[2] and is_differentiating():
            by_slope = _step(inputs[-1]).dot(Pair.of(grads[0]))  # type: ignore[arg-type]
        return None, None, by_slope, by_y, by_z

    def jvp(self, tangents: Gradients, *kept: Any) -> Tensor:
        *inputs, _, taper, _ = kept
        z, (of_slope, of_y, of_z) = inputs[-1], tangents[2:5]
        total = torch.zeros_like(z)
        if of_z is not None:  # the derivative by z is its own transpose
            total = total + self.backward_op.apply(of_z, *inputs, None, taper, 0.0)[1]
        if of_y is not None:
            frame = torch.where(regions(*inputs, taper=taper) == FAR, z, z.detach())
            total = total + cast(direction(frame) * of_y, z.dtype)
        return total if of_slope is None else total + cast(_step(z) * of_slope, z.dtype)


def _step(z: Tensor) -> Pair:
    """A zero with z's derivative. Times a line's slope, it has the mixed second derivatives."""
    return Pair.of(z - z.detach()).map(lambda part: part.nan_to_num(0))


radius_op, mapped_op = _Radius("map_radius"), _Mapped("map_magnitude")
_region_op = Formula("map_region", _region, ("real",), "map_region", "map_region")


def regions(*inputs: Tensor, taper: float) -> Tensor:
    """For the inputs of `mapped_op`."""
    return _region_op(*[x.detach() for x in inputs], eps=taper)
