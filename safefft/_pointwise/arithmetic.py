"""Square roots and quotients. They serve far beyond spectra, so they guard less."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import deliver
from .._core.autograd import Args, Gradients, is_differentiating, may_need_derivative
from .._core.catalog import (
    Advice,
    Failure,
    always,
    copy_to_keep,
    if_complex,
    if_differentiated,
    public,
)
from .._core.eps import Eps, resolve_eps
from .._core.small_data import notice, root
from .base import Pointwise
from .building_blocks import abs_pow_gradient, direction, radius_of, taper_ratio, times
from .formula import Formula
from .operands import operands, rounded
from .pair import Pair, Value, conj, mapped, tensor_of
from .split import Split, nan_as, nan_of


class _Sqrt(Pointwise):
    gives = ("same",)
    native = ("real forward", "real backward", "complex backward")

    @staticmethod
    def value(x: Tensor) -> Tensor:
        return stock.sqrt(x)

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        return (result, args[1]), args[2:]

    @staticmethod
    def pullback(grad: Tensor, root: Tensor, eps: Tensor) -> Value:
        # 1/(2·root), tapered by |x|/eps² = ratio²: one ratio here, and one in the slope.
        # The root of a negative number is NaN, and may be masked afterwards.
        root = torch.where(grad.bool(), root, tensor_of(mapped(root, lambda x: x.nan_to_num(1))))
        return abs_pow_gradient(grad, root * (2 * taper_ratio(radius_of(root), eps)), 2 * eps)


square_root = _Sqrt("sqrt")

_OF_NEGATIVE = Advice(
    "the input is negative, where its root is not real. Clamp it before the op, as in "
    "safefft.{name}(x.clamp(min=0){exponent}); or, if a complex root is meant, as for evanescent "
    "waves, write safefft.{name}(x + 0j{exponent})."
)
_OF_ABS = Advice("write safefft.abs_pow(z, {p}) for abs(z) ** {p}; its gradient is 0 at 0.")
_OF_ZERO = Advice("write safefft.sqrt(x), or safefft.hypot(a, b) for sqrt(a**2 + b**2).")


def root_advice(failure: Failure) -> str | None:
    """For `sqrt`, and `pow` with a fraction for its exponent."""
    p = failure.second or 0.5
    if isinstance(failure.value, float) and failure.value < 0:
        return _OF_NEGATIVE.format(name=failure.name, exponent=f", {p}" if failure.second else "")
    if failure.makers[0] == "abs" and 0 < p < 1 and failure.backward:
        return _OF_ABS.format(p=p)
    return _OF_ZERO if failure.name == "sqrt" and failure.backward else None


@public("sqrt", when=if_differentiated, advice=root_advice, has_kink=always)
def sqrt(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.sqrt`, with a gradient of 0 at 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The input is usually a squared magnitude, so the gradient tapers under eps².

    >>> x = torch.tensor([0.0, 4.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.sqrt(x).sum(), x)[0]
    tensor([0.0000, 0.2500])
    """
    x = arguments.operand("sqrt", "input", input)
    limit = resolve_eps("sqrt", eps, x, factor=0.5)
    notice("sqrt", limit, x, sizes=root)
    return deliver("sqrt", square_root(x, eps=limit), out)


class _Div(Pointwise):
    gives = ("same",)
    native = ("complex forward", "real backward", "complex backward")

    @staticmethod
    def value(a: Tensor, b: Tensor) -> Value:
        if not b.is_complex():
            return _over_real(a, b) if a.is_complex() else stock.div(a, b)
        # a·conj(b)/|b|², since torch's own quotient overflows near both ends of the range.
        x, y = Split(a), Split(b)
        scaled = tensor_of(times(x.point * y.point.conj() / y.square, x.scale / y.scale))
        return torch.where(b.imag == 0, _over_real(a, b.real).tensor(), scaled)

    @staticmethod
    def pullback(grad: Tensor, a: Tensor, b: Tensor, eps: Tensor) -> tuple[Value, Value]:
        if not (is_differentiating() or grad.is_complex()):  # the same, in a third of the time
            boost = (eps / b.abs()).clamp_(min=1)
            root = nan_as(b.abs() * boost * stock.sqrt(boost), math.inf) + nan_of(b)
            return _by_numerator(grad, b), times(grad, -a / root / root)
        # conj(−a/b²) is conj(a)·sgn(b) times the gradient of 1/|b|. A subnormal b is lifted.
        info, clamped = torch.finfo(eps.dtype), torch.maximum(radius_of(b), eps)
        lift = torch.ones_like(clamped).masked_fill(
            (clamped > 0) & (clamped < info.tiny), 1 / info.eps
        )
        top, bottom = mapped(conj(a), (lift * lift).mul), mapped(b, lift.mul)
        by_b = times(abs_pow_gradient(top, bottom, eps * lift, -1.0), direction(b))
        return _by_numerator(grad, b), times(grad, by_b)

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        # As in torch, the numerator may be edited afterwards unless the divisor needs it.
        a, b, local_eps = args[:3]
        return (a if may_need_derivative(b) else a.new_zeros(()), b, local_eps), args[3:]

    def backward(self, grads: Gradients, kept: Args, needed: Sequence[bool]) -> Gradients:
        if needed[1]:
            return super().backward(grads, kept, needed)
        by_a = _numerator_backward.apply(grads[0], kept[1], None, 0.0, 0.0)
        return [by_a if kept[0].is_complex() else by_a.real]


def _over_real(a: Value, b: Tensor) -> Pair:
    """Zeros get torch's signs, which choose the side of a later logarithm's cut."""
    z = Pair.of(a)
    zero = z.map(lambda part: torch.zeros_like(part).copysign(part))
    return Pair(z.re + zero.im, z.im - zero.re) / b


def _by_numerator(grad: Tensor, b: Tensor) -> Value:
    b = torch.where(grad.bool() | b.bool(), b, 1)
    return quotient.inline(grad, tensor_of(conj(b)))


quotient = _Div("div")
_numerator_backward = Formula(
    "div_numerator_backward",
    _by_numerator,
    lambda args: [args[0].dtype],
    lambda args: f"{'' if args[0].is_complex() else 'real_'}div_numerator_backward",
    1,
)

_BY_NORM = Advice(
    "write safefft.nn.functional.normalize(v, dim=...), which is 0 at 0. That loses the limit if "
    "the direction is then scaled by a function of t = v.norm(), as in a rotation. There, write "
    "v * safefft.sinc(t / pi) for sin(t) * v / t, and safefft.sinc(t / (2 * pi)) ** 2 / 2 for "
    "(1 - cos(t)) / t ** 2."
)
_BY_ABS = Advice("write safefft.sgn(z) for z / abs(z); it is 0 at 0.")
_BY_ZERO = Advice(
    "the divisor is 0. Write safefft.compress(z, p) for z / abs(z) ** (1 - p); otherwise clamp "
    "the divisor, or write torch.where(b != 0, safefft.div(a, b), 0)."
)
_MASKED = Advice("write safefft.div(a, b): its gradient is 0 where the result is masked.")


def _div_advice(failure: Failure) -> str | None:
    if failure.backward:
        return _MASKED
    if failure.value != 0:
        return None
    by_maker = {"norm": _BY_NORM, "vector_norm": _BY_NORM, "abs": _BY_ABS}
    return by_maker.get(failure.makers[-1] or "", _BY_ZERO)


def _is_guarded(input: Any, other: Any, *, rounding_mode: str | None = None) -> bool:
    by_tensor = isinstance(other, Tensor) and if_differentiated(input, other)
    return rounding_mode is None and (by_tensor or if_complex(input, other))


def _patched_div(input: Any, other: Any, *, rounding_mode: None = None, eps: Eps) -> Tensor:
    if isinstance(other, Tensor) and not other.requires_grad:
        is_kept = torch.compiler.is_compiling() or may_need_derivative(other)
        input = copy_to_keep(input) if is_kept else input
    return div(input, other, eps=eps)


@public(
    *("div", "divide", "true_divide", "__truediv__"),
    when=_is_guarded,
    tapers=if_complex,
    patched=_patched_div,
    advice=_div_advice,
)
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
    (a, b), precision = operands("div", input=input, other=other)
    if eps is None and not (a.is_complex() or b.is_complex()):
        eps = 0.0
    limit = resolve_eps("div", eps, a, b, like=b.dtype, power=-1, factor=a)  # b has the pole
    notice("div", limit, b)
    return deliver("div", rounded(quotient(a, b, eps=limit), precision), out)
