"""Square roots and quotients. They serve far beyond spectra, so they guard less."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from .._core import stock
from .._core.autograd import Args, Gradients
from .._core.context import may_need_derivative
from .._core.eps import Eps, default_eps
from .._core.public import public
from .base import Pointwise
from .building_blocks import abs_pow_gradient, direction, radius_of, taper_ratio, times
from .formula import Formula
from .pair import Pair, Value, conj, mapped, tensor_of
from .real import tapered, unless_zero
from .split import MODERATE, Split, parts


class _Sqrt(Pointwise):
    native = ("real forward", "complex forward", "real backward", "complex backward")

    def value(self, x: Tensor) -> Value:
        if not x.is_complex():
            return stock.sqrt(x)
        # On a GPU, torch's own overflows with |x|, and loses the digits of a subnormal one.
        z, lift = parts(x), 2.0**27
        size = z.map(Tensor.abs)
        is_large = (size.larger_part() > 1).to(size.re.dtype)
        root = (lift - is_large * lift).clamp_(min=0.5)
        scaled = size * root.square()
        # The larger part is √((|z| + |re|)/2), and twice the product of the two is im.
        large = stock.sqrt((stock.hypot(scaled.re, scaled.im) + scaled.re) / 2) / root
        large = large.masked_fill(z.im.isinf(), math.inf)
        small = size.im / (2 * large).masked_fill((large == 0) | z.im.isinf(), 1)
        is_left = z.re < 0
        return Pair(
            torch.where(is_left, small, large), torch.where(is_left, large, small).copysign(z.im)
        )

    def pullback(self, grad: Tensor, root: Tensor, eps: Tensor) -> Value:
        # 1/(2·root), tapered by |x|/eps² = ratio²: one ratio here, and one in the slope.
        # The root of a negative number is NaN, and may be masked afterwards.
        root = torch.where(grad.bool(), root, tensor_of(mapped(root, lambda x: x.nan_to_num(1))))
        return abs_pow_gradient(grad, root * (2 * taper_ratio(radius_of(root), eps)), 2 * eps)

    def real_pullback(self, grad: Tensor, root: Tensor, eps: float | Tensor) -> Tensor:
        return unless_zero(grad, grad / tapered(root, eps, 2).mul_(2))

    def default_eps(self, precision: torch.dtype, x: Tensor) -> float:
        return default_eps(precision, factor=0.5)

    def saved(self, result: Tensor, *inputs: Tensor) -> Args:
        return (result,)


square_root = _Sqrt("sqrt")


@public
def sqrt(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.sqrt`, with a gradient of 0 at 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The input is usually a squared magnitude, so the gradient tapers under eps².

    >>> x = torch.tensor([0.0, 4.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.sqrt(x).sum(), x)[0]
    tensor([0.0000, 0.2500])
    """
    return square_root.call("sqrt", {"input": input}, eps, out)


class _Div(Pointwise):
    takes = ("tensor or number", "tensor or number")
    native = ("complex forward", "real backward", "complex backward")
    tapers_real_input = False
    value_is_torchs = True

    def value(self, a: Tensor, b: Tensor) -> Value:
        if not b.is_complex():
            return _over_real(a, b) if a.is_complex() else stock.div(a, b)
        # a·conj(b)/|b|², since torch's own quotient overflows near both ends of the range.
        x, y = Split(a), Split(b)
        scaled = tensor_of(times(x.point * y.point.conj() / y.square, x.scale / y.scale))
        return torch.where(b.imag == 0, _over_real(a, b.real).tensor(), scaled)

    def pullback(self, grad: Tensor, a: Tensor, b: Tensor, eps: Tensor) -> tuple[Value, Value]:
        # conj(−a/b²) is conj(a)·sgn(b) times the gradient of 1/|b|. A subnormal b is lifted.
        info, clamped = torch.finfo(eps.dtype), torch.maximum(radius_of(b), eps)
        lift = torch.ones_like(clamped).masked_fill(
            (clamped > 0) & (clamped < info.tiny), 1 / info.eps
        )
        top, bottom = mapped(conj(a), (lift * lift).mul), mapped(b, lift.mul)
        by_b = times(abs_pow_gradient(top, bottom, eps * lift, -1.0), direction(b))
        return _by_numerator(grad, b), times(grad, by_b)

    def real_pullback(
        self, grad: Tensor, a: Tensor, b: Tensor, eps: float | Tensor
    ) -> tuple[Tensor, Tensor]:
        size = tapered(b.abs(), eps, Fraction(1, 2))
        # Where the square fits, divide once: a subnormal a/b would lose digits.
        twin = torch.threshold(size.clamp(max=1), MODERATE, 1)  # `size` there, and else 1
        slope = a / (size * twin).neg_() / (size / twin)
        return _real_by_numerator(grad, b), unless_zero(grad, grad * slope)

    def default_eps(self, precision: torch.dtype, a: Tensor, b: Tensor) -> float | Tensor:
        return default_eps(b.dtype, power=-1, factor=a)

    def saved(self, result: Tensor, *inputs: Tensor) -> Args:
        a, b = inputs
        # As in torch, the numerator may be edited afterwards unless the divisor needs it.
        return a if may_need_derivative(b) else a.new_zeros(()), b

    def backward(
        self, grads: Any, needed: Sequence[bool], a: Tensor, b: Tensor, *rest: Any
    ) -> Gradients:
        if needed[1]:
            return super().backward(grads, needed, a, b, *rest)
        by_a = _numerator_backward.apply(grads[0], b, None, 0.0, 0.0)
        return [by_a if a.is_complex() else by_a.real]


def _over_real(a: Value, b: Tensor) -> Pair:
    """Zeros get torch's signs, which choose the side of a later logarithm's cut."""
    z = Pair.of(a)
    zero = z.map(lambda part: torch.zeros_like(part).copysign(part))
    return Pair(z.re + zero.im, z.im - zero.re) / b


def _by_numerator(grad: Tensor, b: Tensor) -> Value:
    b = torch.where(grad.bool() | b.bool(), b, 1)
    return quotient.inline(grad, tensor_of(conj(b)))


def _real_by_numerator(grad: Tensor, b: Tensor) -> Tensor:
    return unless_zero(grad.abs() + b.abs(), grad / b)


quotient = _Div("div")
_numerator_backward = Formula(
    "div_numerator_backward",
    _by_numerator,
    gives=("same",),
    real="real_div_numerator_backward",
    complex="div_numerator_backward",
    on_reals=_real_by_numerator,
)


@public
def div(
    input: Tensor | complex,
    other: Tensor | complex,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
    eps: Eps = None,
) -> Tensor:
    """`torch.div`. 0/0 is still NaN, but masking it afterwards gives a gradient of 0.

    Args:
        input, other: Tensors that broadcast, or a tensor and a number.
        rounding_mode: If given, the call is torch's own.
        eps: The divisor's gradient tapers where |other| is under this. For real input it
            defaults to 0, because a taper would spoil a softmax of very negative scores.

    >>> x = torch.tensor([0.0, 2.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.div(x * x, x).nan_to_num().sum(), x)[0]
    tensor([0., 1.])
    """
    if rounding_mode is not None or not (isinstance(input, Tensor) or isinstance(other, Tensor)):
        return stock.div(input, other, rounding_mode=rounding_mode, out=out)  # type: ignore[arg-type]
    return quotient.call("div", {"input": input, "other": other}, eps, out)
