"""Angles and directions."""

import math

import torch
from torch import Tensor

from .. import _arguments, _stock
from .._arguments import deliver
from .._catalog import always, if_complex, public
from .._guard import Eps, resolve_eps
from .._small_data import notice
from .base import Pointwise
from .guard import Split, Taper, lifted, log_slope
from .operands import real_operands, rounded
from .pair import Pair
from .wide import Wide, wide


def phase_slope(z: Split, eps: Tensor, grad: Wide) -> Pair:
    """grad·i·z/max(|z|, eps)²: the tapered gradient of angle(z)."""
    return (log_slope(z, eps) * grad).narrow().times_i()


class _Angle(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(z: Tensor) -> Tensor:
        return _stock.atan2(z.imag, z.real)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor) -> Pair:
        return phase_slope(Split(z), eps, wide(grad))


class _Step(Pointwise):
    """A real function that is constant on either side of 0."""

    gives = ("real",)
    native = ()

    @staticmethod
    def pullback(grad: Tensor, x: Tensor) -> Tensor:
        return grad * torch.where(x.isnan(), x, 0)


class _RealAngle(_Step):
    @staticmethod
    def value(x: Tensor) -> Tensor:
        return _stock.angle(x)


_angle, _real_angle = _Angle("angle"), _RealAngle("real_angle")


def _patched_angle(input: Tensor, *, eps: float) -> Tensor:
    result = angle(input, eps=eps)
    return result.contiguous() if input.is_complex() else result  # as torch's is, so .view works


@public(
    "angle",
    patched=_patched_angle,
    has_kink=if_complex,
    advice="write safefft.angle(z): the same value, and a finite gradient.",
)
def angle(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.angle`. Its gradient is i·z/max(|z|, eps)²."""
    z = _arguments.tensor("angle", "input", input)
    limit = resolve_eps("angle", eps, z)
    if not z.is_complex():
        return deliver("angle", _real_angle(z), out)
    notice("angle", eps, limit, z)
    return deliver("angle", _angle(z, eps=limit), out)


class _Atan2(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(y: Tensor, x: Tensor) -> Tensor:
        return _stock.atan2(y, x)

    @staticmethod
    def pullback(grad: Tensor, y: Tensor, x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        z, scale = lifted(x, y)
        slope = wide(grad) * scale / Taper(Split(z, scale), eps).edge ** 2
        return (slope * z.re).narrow(), -(slope * z.im).narrow()


_atan2 = _Atan2("atan2")


@public(
    "atan2",
    "arctan2",
    has_kink=always,
    advice="write safefft.atan2(y, x): the same value, and a finite gradient.",
)
def atan2(input: Tensor, other: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.atan2`: the angle of `other + i·input`, with the gradient of `angle`."""
    (y, x), precision = real_operands("atan2", input=input, other=other)
    limit = resolve_eps("atan2", eps, y, x, like=precision)
    notice("atan2", eps, limit, y, x)
    return deliver("atan2", rounded(_atan2(y, x, eps=limit), precision), out)


class _Sgn(Pointwise):
    gives = ("complex",)

    @staticmethod
    def value(z: Tensor) -> Pair:
        return Split(z).direction

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor) -> Pair:
        # sgn(z) = exp(i·angle(z)), so only the part of the gradient across z counts.
        s = Split(z)
        return phase_slope(s, eps, wide(grad).across(s.direction))


class _RealSgn(_Step):
    @staticmethod
    def value(x: Tensor) -> Tensor:
        return torch.where(x.isnan(), x, x.sign())


_sgn, _real_sgn = _Sgn("sgn"), _RealSgn("real_sgn")


@public(
    "sgn",
    has_kink=if_complex,
    advice="write safefft.sgn(z): the same value, and a finite gradient.",
)
def sgn(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.sgn`: z/|z|, and 0 at 0. Its gradient tapers under `eps`."""
    if _arguments.is_integral(input):
        return _stock.sgn(input, out=out)
    z = _arguments.tensor("sgn", "input", input)
    limit = resolve_eps("sgn", eps, z)
    if not z.is_complex():
        return deliver("sgn", _real_sgn(z), out)
    notice("sgn", eps, limit, z)
    return deliver("sgn", _sgn(z, eps=limit), out)


class _WrapPhase(Pointwise):
    gives = ("real",)
    native = ("forward",)

    @staticmethod
    def value(angle: Tensor) -> Tensor:
        # Subtracting turns of a rounded 2π would lose every digit of a large angle.
        return torch.where(angle.abs() <= math.pi, angle, _stock.atan2(angle.sin(), angle.cos()))

    @staticmethod
    def pullback(grad: Tensor, angle: Tensor) -> Tensor:
        return torch.where(angle.isnan(), angle, grad)


_wrap_phase = _WrapPhase("wrap_phase")


@public()
def wrap_phase(angle: Tensor) -> Tensor:
    """The same angle in [−π, π], accurate however large it was. Its gradient is 1."""
    return _wrap_phase(_arguments.tensor("wrap_phase", "angle", angle, real=True))
