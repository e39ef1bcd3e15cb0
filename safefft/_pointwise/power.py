"""`pow`, with a number or a tensor for the exponent, and its special cases."""

import math
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import deliver
from .._core.autograd import Args, check_storages
from .._core.catalog import Advice, Failure, copy_to_keep, if_complex, if_differentiated, public
from .._core.eps import Eps, float16_eps, resolve_eps
from .._core.small_data import notice, root
from .arithmetic import quotient, root_advice, square_root
from .base import Pointwise
from .building_blocks import abs_pow_gradient, heading, radius_of, taper_ratio, times
from .logarithm import log
from .operands import operands, rounded
from .pair import Value, conj, scaled, tensor_of
from .split import power


class _Pow(Pointwise):
    """A real base, and a number other than 0 and 1."""

    gives = ("real",)

    @staticmethod
    def value(x: Tensor, p: float) -> Tensor:
        # For p = −2 torch squares first, which overflows where the result is subnormal.
        return x.reciprocal().square() if p == -2 else power(x, p)

    @staticmethod
    def pullback(grad: Tensor, x: Tensor, eps: Tensor, p: float) -> Value:
        if p != round(p):  # a negative base gives NaN, which may be masked afterwards
            x = x.masked_fill((x < 0) & (grad == 0), 1)
        if p > 1:
            return times(grad, (x if p == 2 else tensor_of(_pow.inline(x, p=p - 1))) * p)
        left = (-1.0) ** p if p == round(p) else math.nan  # x^p/|x|^p for a negative x
        return abs_pow_gradient(grad, x, eps, p) * torch.ones_like(x).masked_fill(x < 0, left)

    def kernel_for(self, direction: str, args: Args) -> str | None:
        p = args[-1]
        if direction == "backward":
            special = "whole_" if p in (2, 3) else "inverse_" if p in (-1, -0.5) else ""
            return f"{special}pow_backward"
        return None if p == round(p) or p == -0.5 else "pow_forward"  # else torch's is as quick


class _ComplexPow(Pointwise):
    """A complex base, and a real number other than 0 and 1."""

    gives = ("complex",)

    @staticmethod
    def value(z: Tensor, p: float) -> Tensor:
        return stock.pow(z, p)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Value:
        if p < 1:
            return _base_gradient(grad, z, eps.new_full((), p), eps)
        return times(grad, scaled(conj(_masked(pow(z, p - 1, eps=0), grad, z)), p))

    def kernel_for(self, direction: str, args: Args) -> str | None:
        kernel = "whole_complex_pow_backward" if args[-1] in (2, 3) else "complex_pow_backward"
        return kernel if direction == "backward" else None


class _TensorPow(Pointwise):
    """Any base and exponent. `eps` is in the units of the base."""

    gives = ("same",)
    native = ()

    @staticmethod
    def value(x: Tensor, y: Tensor) -> Tensor:
        return stock.pow(x, y)

    @staticmethod
    def pullback(grad: Tensor, x: Tensor, y: Tensor, eps: Tensor) -> tuple[Value, Value]:
        x = x.to(grad.dtype)
        base = x.masked_fill(x == 0, 1)  # 0^y is flat in y
        result, logarithm = _masked(_tensor_pow(base, y), grad, x, y), log(base, eps=0)
        by_y = times(result, _masked(logarithm, grad, x))
        return _base_gradient(grad, x, y, eps), times(grad, conj(by_y))


def _base_gradient(grad: Tensor, x: Tensor, y: Tensor, eps: Tensor) -> Value:
    """grad·conj(y·x^(y−1)), tapered."""
    radius = radius_of(x)
    u = heading(x).tensor() if x.is_complex() else torch.ones_like(x).masked_fill(x < 0, -1)
    clamped = torch.where(radius < eps, u * eps, x)
    # y − 1 is exact from 1/2 on; before that, take x^y and divide. At a pole, x^y is not used.
    steep, shifted = y.real < 1, y.real >= 0.5
    clamped = clamped.masked_fill((clamped == 0) & steep, 1)
    exponent = y - shifted.to(y.dtype)
    raised = torch.where((clamped == 0) & (exponent == 0), 1, _tensor_pow(clamped, exponent))
    factor = conj(times(y, _masked(raised, grad, x, y)))
    ratio = taper_ratio(radius, eps).masked_fill((radius == 0) & steep & (eps == 0), 0)
    tapered, divided = tensor_of(times(factor, ratio)), tensor_of(abs_pow_gradient(factor, x, eps))
    return times(grad, torch.where(shifted, tapered, divided))


def _masked(factor: Tensor, grad: Tensor, *inputs: Tensor) -> Tensor:
    """`factor`, but 0 where it would turn a zero gradient into NaN at finite inputs."""
    unused = (grad == 0) & ~factor.isfinite()
    for x in inputs:
        unused = unused & x.isfinite()
    return torch.where(unused, 0, factor)


_pow, _complex_pow, _tensor_pow = _Pow("pow"), _ComplexPow("complex_pow"), _TensorPow("tensor_pow")


_AT_ZERO = Advice(
    "write safefft.pow(x, {p}); its gradient is 0 at 0, and where the result is masked."
)
_AT_A_POLE = Advice(
    "the input is 0, where this is infinite. Clamp the input, or mask the result: "
    "torch.where(x != 0, safefft.{call}, 0)."
)
_MASKED = Advice("write safefft.{call}: its gradient is 0 where the result is masked.")


def _pow_advice(failure: Failure) -> str | None:
    p = failure.second
    if isinstance(p, float) and p != round(p) and (advice := root_advice(failure)):
        return advice
    if isinstance(p, int | float) and p < 0 and not failure.backward and failure.value == 0:
        return _AT_A_POLE.format(call=f"pow(x, {p})")
    if failure.backward and (isinstance(p, Tensor) or _is_steep(p)):
        return _AT_ZERO.format(p="p" if isinstance(p, Tensor) else p)
    return None


def _inverse_advice(failure: Failure) -> str | None:
    text = _MASKED if failure.backward else _AT_A_POLE if failure.value == 0 else None
    return text and text.format(call=f"{failure.name}(x)")


def _is_steep(p: Any) -> bool:
    """Whether this number, as an exponent, makes the derivative unbounded at 0."""
    return isinstance(p, int | float) and p < 1 and p != 0


def _is_guarded(input: Any, exponent: Any) -> bool:
    is_steep = isinstance(exponent, Tensor) or _is_steep(exponent)
    return is_steep and isinstance(input, Tensor) and if_differentiated(input, exponent)


def _patched_pow(input: Any, exponent: Any, *, eps: Eps) -> Tensor:
    """Only roots get the patch's eps."""
    if isinstance(exponent, Tensor):
        if eps is None:
            return pow(input, exponent)
        (_, y), precision = operands("pow", input=input, exponent=exponent)
        check_storages((y,))
        is_root = (y.real > 0).to(arguments.working_dtype(precision, complex=False))
        return pow(input, exponent, eps=is_root * eps)
    result = pow(input, exponent, eps=eps if exponent > 0 else 0.0)
    return result.clone() if exponent == 0.5 else result  # sqrt saves its result; pow does not


@public(
    "pow",
    "__pow__",
    when=_is_guarded,
    patched=_patched_pow,
    advice=_pow_advice,
    has_kink=lambda input, exponent, **_: _is_steep(exponent),
)
def pow(
    input: Tensor | complex,
    exponent: Tensor | complex,
    *,
    out: Tensor | None = None,
    eps: Eps = None,
) -> Tensor:
    """`torch.pow`, with a finite gradient at 0.

    Args:
        input, exponent: Tensors that broadcast, or a tensor and a number.
        eps: For an exponent between 0 and 1 the gradient tapers under eps², like `sqrt`'s. For a
            negative one it tapers under eps, which then defaults to 0.

    >>> x = torch.tensor([0.0, 4.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.pow(x, 0.5).sum(), x)[0]
    tensor([0.0000, 0.2500])
    """
    if all(isinstance(x, Integral) or arguments.is_integral(x) for x in (input, exponent)):
        return stock.pow(input, exponent, out=out)  # type: ignore[arg-type]
    (x, y), precision = operands("pow", input=input, exponent=exponent)
    root_eps = resolve_eps("pow", eps, x, y, like=precision, factor=0.5)
    largest = torch.finfo(arguments.working_dtype(precision, complex=False)).max
    under_root = (
        (root_eps * root_eps).clamp(max=largest)
        if isinstance(root_eps, Tensor)
        else min(root_eps * root_eps, largest)
    )
    is_float16_default = eps is None and precision == torch.float16
    under_pole = 0.0 if eps is None else root_eps
    if arguments.is_autocast_to_float32(x):
        precision = arguments.working_dtype(precision, complex=False)
        x = arguments.widened(x)

    p = (
        math.nan
        if isinstance(exponent, Tensor | complex | torch.SymInt | torch.SymFloat)
        else float(exponent)
    )
    if 0 < p < 1:
        notice("pow", root_eps, x, sizes=root)
        under_root = float16_eps(p, p) if is_float16_default else under_root
    elif p < 0:
        notice("pow", under_pole, x)
    elif isinstance(exponent, Tensor):
        notice("pow", root_eps, x, y, sizes=_root_of_base)

    if p == 0.5:
        result = square_root(x, eps=root_eps)
    elif p in (0, 1):
        result = stock.pow(arguments.widened(arguments.tensor("pow", "input", x)), p)
    elif abs(p) <= largest:
        limit = under_pole if p < 0 else under_root if p < 1 else 0.0
        result = (_complex_pow if x.is_complex() else _pow)(x, eps=limit, p=p)
    else:
        check_storages((y,))
        real = arguments.widened(y.detach()).real
        zero = real.new_zeros((), dtype=arguments.widened(x).real.dtype)
        under_root = float16_eps(real, y) if is_float16_default else under_root
        limits = torch.where(real < 0, zero + under_pole, zero + under_root)
        result = _tensor_pow(x, y, eps=limits.masked_fill((real >= 1) | (real == 0), 0))
    return deliver("pow", rounded(result, precision), out)


def _root_of_base(x: Tensor, y: Tensor) -> Tensor:
    """What a tensor exponent compares with eps: nothing, unless it is between 0 and 1."""
    return torch.where((y.real > 0) & (y.real < 1), root(x), 0)


def _inverse_input(op: str, input: Tensor, eps: Eps, p: float) -> tuple[Tensor, float | Tensor]:
    x = arguments.operand(op, "input", input)
    eps = 0.0 if eps is None and not x.is_complex() else eps
    limit = resolve_eps(op, eps, x, power=p, factor=-p)
    notice(op, limit, x)
    return arguments.autocast_to_float32(x), limit


# torch saves the results of these two, and so lets the caller edit the input.
def _patched_rsqrt(input: Tensor, *, eps: Eps) -> Tensor:
    return rsqrt(copy_to_keep(input), eps=eps)


def _patched_reciprocal(input: Tensor, *, eps: Eps) -> Tensor:
    return reciprocal(copy_to_keep(input), eps=eps)


@public(
    "rsqrt",
    when=if_differentiated,
    tapers=if_complex,
    patched=_patched_rsqrt,
    advice=_inverse_advice,
)
def rsqrt(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.rsqrt`. The arguments are those of `reciprocal`.

    >>> safefft.rsqrt(torch.tensor([4.0]))
    tensor([0.5000])
    """
    x, limit = _inverse_input("rsqrt", input, eps, -0.5)
    return deliver("rsqrt", (_complex_pow if x.is_complex() else _pow)(x, eps=limit, p=-0.5), out)


@public(
    "reciprocal",  # which is how torch divides a number by a tensor
    when=lambda input: if_differentiated(input) or if_complex(input),
    tapers=if_complex,
    patched=_patched_reciprocal,
    advice=_inverse_advice,
)
def reciprocal(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.reciprocal`. Masking an infinity afterwards gives a gradient of 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The gradient tapers where |input| is under this. For real input it defaults to 0.

    >>> x = torch.tensor([0.0, 2.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.reciprocal(x).clamp(max=1).sum(), x)[0] + 0
    tensor([ 0.0000, -0.2500])
    """
    x, limit = _inverse_input("reciprocal", input, eps, -1)
    result = (
        quotient(x.new_ones(()), x, eps=limit) if x.is_complex() else _pow(x, eps=limit, p=-1.0)
    )
    return deliver("reciprocal", result, out)
