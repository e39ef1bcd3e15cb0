"""Angles and directions."""

import math

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import deliver
from .._core.catalog import always, if_complex, public
from .._core.eps import Eps, resolve_eps
from .._core.small_data import notice
from .base import Pointwise
from .building_blocks import abs_pow_gradient, sign, unit
from .operands import real_operands, rounded
from .pair import Pair
from .split import parts


class _Angle(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(z: Tensor) -> Tensor:
        point = parts(z)
        return stock.atan2(point.im, point.re)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor) -> Pair:
        return Pair.of(abs_pow_gradient(grad, z, eps)).times_i()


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
        return stock.angle(x)


_angle, _real_angle = _Angle("angle"), _RealAngle("real_angle")


def _patched_angle(input: Tensor, *, eps: Eps) -> Tensor:
    result = angle(input, eps=eps)
    return result.contiguous() if input.is_complex() else result  # as torch's is, so .view works


@public(
    "angle",
    patched=_patched_angle,
    has_kink=if_complex,
    advice="write safefft.angle(z): the same value, and a finite gradient.",
)
def angle(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.angle`. Its gradient is i·z/max(|z|, eps)².

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The gradient tapers where |input| is under this.

    >>> x = torch.tensor([0, 3 + 4j], requires_grad=True)
    >>> torch.autograd.grad(safefft.angle(x).sum(), x)[0] + 0
    tensor([ 0.0000+0.0000j, -0.1600+0.1200j])
    """
    z = arguments.operand("angle", "input", input)
    limit = resolve_eps("angle", eps, z)
    if not z.is_complex():
        return deliver("angle", _real_angle(z), out)
    notice("angle", limit, z)
    return deliver("angle", _angle(z, eps=limit), out)


class _Atan2(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(y: Tensor, x: Tensor) -> Tensor:
        return stock.atan2(y, x)

    @staticmethod
    def pullback(grad: Tensor, y: Tensor, x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        radial = Pair.of(abs_pow_gradient(grad, Pair(x, y), eps))
        return radial.re, -radial.im


_atan2 = _Atan2("atan2")


@public(
    "atan2",
    "arctan2",
    has_kink=always,
    advice="write safefft.atan2(y, x): the same value, and a finite gradient.",
)
def atan2(input: Tensor, other: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.atan2`: the angle of `other + i·input`, with the gradient of `angle`.

    Args:
        input, other: Real tensors that broadcast.
        eps: The gradient tapers where their `hypot` is under this.

    >>> x = torch.tensor([0.0, 1.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.atan2(x, 1 - x).sum(), x)[0]
    tensor([1., 1.])
    """
    (y, x), precision = real_operands("atan2", input=input, other=other)
    limit = resolve_eps("atan2", eps, y, x, like=precision)
    notice("atan2", limit, y, x)
    return deliver("atan2", rounded(_atan2(y, x, eps=limit), precision), out)


class _RealSgn(_Step):
    @staticmethod
    def value(x: Tensor) -> Tensor:
        return sign(x)


_real_sgn = _RealSgn("real_sgn")


@public(
    "sgn",
    has_kink=if_complex,
    advice="write safefft.sgn(z): the same value, and a finite gradient.",
)
def sgn(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.sgn`: z/|z|, and 0 at 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The gradient tapers where |input| is under this.

    >>> safefft.sgn(torch.tensor([0, 3e-40 + 4e-40j]))
    tensor([0.0000+0.0000j, 0.6000+0.8000j])
    """
    if arguments.is_integral(input):
        return stock.sgn(input, out=out)
    z = arguments.operand("sgn", "input", input)
    limit = resolve_eps("sgn", eps, z)
    if not z.is_complex():
        return deliver("sgn", _real_sgn(z), out)
    notice("sgn", limit, z)
    return deliver("sgn", unit(z, eps=limit), out)


class _WrapPhase(Pointwise):
    gives = ("real",)
    native = ("forward",)

    @staticmethod
    def value(angle: Tensor) -> Tensor:
        # Subtracting turns of a rounded 2π would lose every digit of a large angle.
        return torch.where(angle.abs() <= math.pi, angle, stock.atan2(angle.sin(), angle.cos()))

    @staticmethod
    def pullback(grad: Tensor, angle: Tensor) -> Tensor:
        return torch.where(angle.isnan(), angle, grad)


_wrap_phase = _WrapPhase("wrap_phase")


@public()
def wrap_phase(angle: Tensor) -> Tensor:
    """The same angle in [−π, π], accurate however large it was. Its gradient is 1.

    Args:
        angle: Real, of any shape, which the result keeps.

    >>> safefft.wrap_phase(torch.tensor([1.0, 7.0]))
    tensor([1.0000, 0.7168])
    """
    return _wrap_phase(arguments.operand("wrap_phase", "angle", angle, real=True))
