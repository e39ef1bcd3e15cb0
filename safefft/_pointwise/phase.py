"""Angles and directions."""

import math

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.eps import Eps
from .._core.public import public
from .base import Pointwise
from .building_blocks import abs_pow_gradient, complex_sgn
from .pair import Pair
from .real import sign
from .split import nan_of, parts


class _Angle(Pointwise):
    gives = ("real",)

    def value(self, z: Tensor) -> Tensor:
        point = parts(z)
        return stock.atan2(point.im, point.re)

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor) -> Pair:
        return Pair.of(abs_pow_gradient(grad, z, eps)).times_i()


class _PiecewiseConstant(Pointwise):
    """A real function that is constant on either side of 0."""

    native = ()

    def pullback(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * torch.where(x.isnan(), x, 0)

    def real_pullback(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * nan_of(x)


class _RealAngle(_PiecewiseConstant):
    def value(self, x: Tensor) -> Tensor:
        return stock.angle(x)


_angle, _real_angle = _Angle("angle"), _RealAngle("real_angle")


@public
def angle(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.angle`. Its gradient is i·z/max(|z|, eps)².

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The gradient tapers where |input| is under this.

    >>> x = torch.tensor([0, 3 + 4j], requires_grad=True)
    >>> torch.autograd.grad(safefft.angle(x).sum(), x)[0] + 0
    tensor([ 0.0000+0.0000j, -0.1600+0.1200j])
    """
    op = _angle if isinstance(input, Tensor) and input.is_complex() else _real_angle
    return op.call("angle", {"input": input}, eps, out)


class _Atan2(Pointwise):
    takes = ("real tensor", "real tensor")

    def value(self, y: Tensor, x: Tensor) -> Tensor:
        return stock.atan2(y, x)

    def pullback(self, grad: Tensor, y: Tensor, x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        radial = Pair.of(abs_pow_gradient(grad, Pair(x, y), eps))
        return radial.re, -radial.im


_atan2 = _Atan2("atan2")


@public
def atan2(input: Tensor, other: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.atan2`: the angle of `other + i·input`, with the gradient of `angle`.

    Args:
        input, other: Real tensors that broadcast.
        eps: The gradient tapers where their `hypot` is under this.

    >>> x = torch.tensor([0.0, 1.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.atan2(x, 1 - x).sum(), x)[0]
    tensor([1., 1.])
    """
    return _atan2.call("atan2", {"input": input, "other": other}, eps, out)


class _RealSgn(_PiecewiseConstant):
    def value(self, x: Tensor) -> Tensor:
        return sign(x)


_real_sgn = _RealSgn("real_sgn")


@public
def sgn(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.sgn`: z/|z|, and 0 at 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The gradient tapers where |input| is under this.

    >>> safefft.sgn(torch.tensor([0, 3e-40 + 4e-40j]))
    tensor([0.0000+0.0000j, 0.6000+0.8000j])
    """
    if isinstance(input, Tensor) and input.is_complex():
        return complex_sgn.call("sgn", {"input": input}, eps, out)
    if arguments.is_integral(input):
        return stock.sgn(input, out=out)
    return _real_sgn.call("sgn", {"input": input}, eps, out)


class _WrapPhase(Pointwise):
    takes = ("real tensor",)
    native = ("forward",)

    def value(self, angle: Tensor) -> Tensor:
        # Subtracting turns of a rounded 2π would lose every digit of a large angle.
        return torch.where(angle.abs() <= math.pi, angle, stock.atan2(angle.sin(), angle.cos()))

    def pullback(self, grad: Tensor, angle: Tensor) -> Tensor:
        return torch.where(angle.isnan(), angle, grad)


_wrap_phase = _WrapPhase("wrap_phase")


@public
def wrap_phase(angle: Tensor) -> Tensor:
    """The same angle in [−π, π], accurate however large it was. Its gradient is 1.

    Args:
        angle: Real, of any shape, which the result keeps.

    >>> safefft.wrap_phase(torch.tensor([1.0, 7.0]))
    tensor([1.0000, 0.7168])
    """
    return _wrap_phase.call("wrap_phase", {"angle": angle})
