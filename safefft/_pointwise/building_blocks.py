"""The ops that pullbacks are made of. Their own pullbacks are made of them again, so that
derivatives of every order stay in range."""

import math
from collections.abc import Sequence
from fractions import Fraction

import torch
from torch import Tensor

from .._core import stock
from .base import Pointwise
from .pair import Pair, Value, conj, parts_of, tensor_of
from .split import MODERATE, Split, abs_power, moderate_square, nan_as, nan_of, parts, power


def times(a: Value, b: Value) -> Value:
    """a·b, where 0·∞ is 0, and ∞ − ∞ is ∞. It is NaN only where a factor is."""
    return times_op.inline(a, b)


def abs_pow_gradient(c: Value, z: Value, eps: Tensor, p: float = 0.0) -> Value:
    """c times the tapered gradient of |z|^p, which is p·z·max(|z|, eps)^(p−2).

    With p = 0 it is that of log|z|: z/max(|z|, eps)².
    """
    return _slope.inline(c, z, eps=eps, p=p)


def direction(z: Value, eps: Tensor | float = 0.0) -> Value:
    """z/|z|, and 0 at 0. Its derivative tapers under eps."""
    return complex_sgn.inline(z, eps=eps) if z.is_complex() else sign(tensor_of(z))


def heading(z: Tensor, eps: Tensor | float = 0.0) -> Pair:
    """exp(i·angle(z)): the direction, but ±1 at 0."""
    u = Pair.of(direction(z, eps))
    at_zero = 1 - (u.re.abs() + u.im.abs()).sign()
    return Pair(u.re + at_zero.copysign(z.real), u.im)


def sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign())  # torch's sign of NaN is 0


def radius_of(z: Tensor) -> Tensor:
    return tensor_of(magnitude.inline(z)) if z.is_complex() else z.abs()


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """Σ cₖ·xᵏ"""
    total = torch.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def taper_ratio(radius: Tensor, eps: Tensor) -> Tensor:
    """min(radius/eps, 1), with a finite derivative where eps is 0 too."""
    is_off = 1 - eps.sign()
    return (radius.clamp(max=eps) + is_off) / (eps + is_off)


def across(u: Value, turned: Value) -> Value:
    """The part of a gradient g that lies across the direction u, given `turned` = conj(g)·u."""
    return times(Pair.of(u).times_i(), -Pair.of(turned).im)


class _Times(Pointwise):
    native = ()

    def value(self, a: Value, b: Value) -> Value:
        xs, ys = parts_of(a), parts_of(b)
        nan = sum(map(nan_of, (*xs[1:], *ys)), nan_of(xs[0]))
        terms = [nan_as(x * y, 0) for x in xs for y in ys]
        if len(terms) == 4:
            terms = [nan_as(terms[0] - terms[3], math.inf), nan_as(terms[1] + terms[2], math.inf)]
        return terms[0] + nan if len(terms) == 1 else Pair(terms[0] + nan, terms[1] + nan)

    def pullback(self, grad: Tensor, a: Tensor, b: Tensor) -> tuple[Value, Value]:
        return times(grad, conj(b)), times(grad, conj(a))


class _Slope(Pointwise):
    def value(self, c: Value, z: Value, eps: Tensor, p: float) -> Value:
        if p == 0 and not (c.is_complex() or z.is_complex()):  # one division, as in torch
            x = tensor_of(z)
            boost = (eps / x.abs()).clamp_(min=1)
            divisor = (x * boost).mul_(boost).nan_to_num_(math.inf, math.inf, -math.inf)
            return tensor_of(c) / divisor.add_(nan_of(x))

        if 0 < p <= 2 and z.is_complex() and not c.is_complex():
            z = parts(z)
            if (square := moderate_square(z, eps)) is not None:
                gain = power(square.clamp_(min=MODERATE**2), Fraction(p) / 2 - 1).mul_(p)
                return z * gain * c

        s = Split(z)
        info = torch.finfo(s.scale.dtype)
        clamped = torch.maximum(s.scale, eps / s.length)  # max(|z|, eps)/length
        ratio = (s.scale / clamped).nan_to_num(1)
        # The gradient's size is first·rest. `rest` is 1 unless that leaves the range, and then
        # comes after c, which may bring it back.
        if p == 0:
            first = ratio / clamped.clamp(min=info.tiny) / s.length
            rest = (clamped.new_full((), info.tiny) / clamped).clamp(1, info.max)
        else:
            root = abs_power(s.z, (Fraction(p) - 1) / 2, eps).clamp(max=info.max)
            half = (root * ratio * abs(p)).clamp(max=info.max)
            first = (half * root).clamp(info.tiny, info.max)
            rest = (half / first * root).clamp(max=info.max) * math.copysign(1, p)
        gradient = s.direction * first
        product = Pair.of(times_op.value(c, gradient)) if c.is_complex() else gradient * c
        return product * rest if c.is_complex() or z.is_complex() else product.re * rest

    def pullback(
        self, grad: Tensor, c: Tensor, z: Tensor, eps: Tensor, p: float
    ) -> tuple[Value, Value]:
        # The slope is c·z·gain. Across z and under eps the gain is constant; along z it is p − 1
        # times as steep.
        radius = radius_of(z)
        is_flat = (radius < eps) | (radius == 0)
        clamped = torch.where(is_flat, eps, radius)
        root = power(
            clamped.masked_fill(clamped == 0, math.inf if p < 2 else 0), Fraction(p) / 2 - 1
        )
        u = torch.where(is_flat, 1, tensor_of(direction(z)))
        local = Pair.of(times(times(grad, conj(c)), conj(u)))
        steepness = torch.full_like(radius, p - 1).masked_fill(is_flat, 1)
        local = Pair(tensor_of(times(local.re, steepness)), local.im)
        by_z = times(times(times(local, u), root), root * (p or 1))
        return conj(abs_pow_gradient(conj(grad), z, eps, p)), by_z


class _Magnitude(Pointwise):
    gives = ("real",)

    def value(self, z: Tensor) -> Tensor:
        point = parts(z)
        return stock.hypot(point.re, point.im)

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor) -> Value:
        return direction(z, eps) * grad


class _ComplexSgn(Pointwise):
    def value(self, z: Value) -> Pair:
        z = parts(z)
        if (square := moderate_square(z)) is None:
            return Split(z).direction
        return z / stock.sqrt(square.clamp_(min=MODERATE**2))

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor) -> Value:
        # sgn(z) = exp(i·angle(z)), so only the part of the gradient across z counts.
        return across(direction(z), abs_pow_gradient(conj(grad), z, eps))


times_op, _slope, magnitude, complex_sgn = (
    _Times("times"),
    _Slope("slope"),
    _Magnitude("abs"),
    _ComplexSgn("sgn"),
)
