"""`pow`, with a number or a tensor for the exponent, and its special cases."""

import math
from fractions import Fraction
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.eps import Eps, checked_eps, default_eps
from .._core.public import public
from .._native.interface import Twins
from .arithmetic import quotient, square_root
from .base import Pointwise
from .building_blocks import (
    abs_pow_gradient,
    direction,
    heading,
    radius_of,
    taper_ratio,
    times,
    times_op,
)
from .logarithm import log
from .operands import operands, rounded
from .pair import Value, conj, scaled, tensor_of
from .real import tapered, times_quotient, unless_zero
from .split import power


class _Pow(Pointwise):
    """A real base, and a number other than 0 and 1."""

    tapers_real_input, follows_autocast = False, True
    value_is_torchs = True

    def value(self, x: Tensor, p: float) -> Tensor:
        if p == -0.5:  # as torch's own power is, but not the compiler's, at −0 and −∞
            return stock.rsqrt(x)
        # For p = −2 torch squares first, which overflows where the result is subnormal.
        return x.reciprocal().square() if p == -2 else power(x, p)

    def pullback(self, grad: Tensor, x: Tensor, eps: Tensor, p: float) -> Value:
        if p != round(p):  # a negative base gives NaN, which may be masked afterwards
            x = x.masked_fill((x < 0) & (grad == 0), 1)
        if p > 1:
            return times(grad, (x if p == 2 else tensor_of(_pow.inline(x, p=p - 1))) * p)
        left = (-1.0) ** p if p == round(p) else math.nan  # x^p/|x|^p for a negative x
        return abs_pow_gradient(grad, x, eps, p) * torch.ones_like(x).masked_fill(x < 0, left)

    def real_pullback(self, grad: Tensor, x: Tensor, eps: float | Tensor, p: float) -> Value:
        """For a whole p, or −1/2."""
        if p > 1:
            return times_op.value(grad, (x if p == 2 else power(x, p - 1)) * p)
        if p == -0.5 and not isinstance(eps, Tensor) and eps == 0:
            return _rsqrt_pullback(grad, stock.rsqrt(x))
        size = tapered(x.abs(), eps, 1 / (1 - Fraction(p)))
        base = torch.where(x < 0, -size, size)
        return times_quotient(grad, self.value(base, p), base) * p

    def choose_forward(self, twins: Twins, is_tapered: bool, p: float) -> Twins:
        is_torchs_as_quick = p == round(p) or p == -0.5
        return twins._replace(real=self.by_torch) if is_torchs_as_quick else twins

    def choose_backward(self, twins: Twins, is_tapered: bool, p: float) -> Twins:
        special = "whole_" if p in (2, 3) else "inverse_" if p in (-1, -0.5) else ""
        return twins._replace(real=f"{special}pow_backward")


def _rsqrt_pullback(grad: Tensor, root: Tensor) -> Tensor:
    """With no division, which a compiled RMS norm would repeat for each element of a row."""
    root = root.masked_fill(root.abs() == math.inf, 0)
    is_far = (root > 2.0**40) | (root < 2.0**-40)  # so that its cube may leave the range
    half = root * -0.5
    near, far = grad * (half * root * root), grad * half * root * root
    return unless_zero(grad, torch.where(is_far, far, near))


class _ComplexPow(Pointwise):
    """A complex base, and a real number other than 0 and 1."""

    native = ("backward",)
    value_is_torchs = True

    def value(self, z: Tensor, p: float) -> Value:
        if p in (2, 3):  # as on a CPU; a GPU may take the logarithm
            return z * z if p == 2 else z * z * z
        if p in (-1, -0.5):  # torch's own overflow on the way
            divisor = z if p == -1 else tensor_of(square_root.value(z))
            return quotient.value(torch.ones_like(z), divisor)
        result = stock.pow(z, p)
        return torch.where(z == 0, 0, result) if p > 0 else result  # NaN on an Apple GPU

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Value:
        if p in (-1, -0.5):  # the gradient of |z|^p, turned back by p·angle(z)
            turn = direction(z if p == -1 else square_root.inline(z))
            return times(turn, abs_pow_gradient(grad, z, eps, p))
        if p < 1:
            return _base_gradient(grad, z, eps.new_full((), p), eps)
        return times(grad, scaled(conj(_masked(pow(z, p - 1, eps=0), grad, z)), p))

    def choose_forward(self, twins: Twins, is_tapered: bool, p: float) -> Twins:
        return twins._replace(complex="inverse_complex_pow_forward") if p in (-1, -0.5) else twins

    def choose_backward(self, twins: Twins, is_tapered: bool, p: float) -> Twins:
        return twins._replace(complex="whole_complex_pow_backward") if p in (2, 3) else twins

    def default_eps(self, precision: torch.dtype, z: Tensor, *, p: float) -> float:
        return default_eps(precision, power=p, factor=abs(p))


class _TensorPow(Pointwise):
    """Any base and exponent. `eps` is in the units of the base."""

    takes = ("tensor or number", "tensor or number")
    native = ("real backward",)
    value_is_torchs = True

    def value(self, x: Tensor, y: Tensor) -> Tensor:
        result = stock.pow(x, y)
        if not result.is_complex():
            return result
        # torch's 0^0 is NaN, and on an Apple GPU so is every power of 0.
        return torch.where((x == 0) & ((y == 0) | (y.real > 0)), y == 0, result)

    def pullback(self, grad: Tensor, x: Tensor, y: Tensor, eps: Tensor) -> tuple[Value, Value]:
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
    # y − 1 is exact from 1/2 on; before that, take x^y and divide, unless that could be ∞/∞.
    steep, shifted = y.real < 1, (y.real >= 0.5) | y.real.isinf() | x.isinf()
    clamped = clamped.masked_fill((clamped == 0) & steep, 1)  # at a pole, x^y is not used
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


@public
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
    if _is_whole(input) and _is_whole(exponent):
        return stock.pow(input, exponent, out=out)  # type: ignore[arg-type]
    is_tensor = isinstance(exponent, Tensor | complex | torch.SymInt | torch.SymFloat)
    if isinstance(input, Tensor) and not is_tensor:
        x = arguments.tensor("pow", "input", input)
        p, precision = arguments.number("pow", "exponent", exponent), arguments.REAL[x.dtype]
        if abs(p) <= _largest(precision):
            return _to_a_number(x, p, eps, out)

    (x, y), precision = operands("pow", {"input": input, "exponent": exponent}, _TensorPow.takes)
    given = None if eps is None else checked_eps("pow", eps, x, y)
    real = y.detach().real.to(arguments.working_dtype(precision, complex=False))
    is_root = (real * (1 - real)).sign().relu()  # masks take ten times as long
    limits = (is_root * _under_root(precision, given, real, y)).nan_to_num(0)
    limits = limits if given is None else limits + (-real).sign().relu() * given
    if arguments.is_autocast_to_float32(x):
        x, precision = arguments.widened(x), arguments.working_dtype(precision, complex=False)
    result = _tensor_pow(x, y, eps=limits)
    return arguments.into_out("pow", rounded(result, precision), out)


def _is_whole(x: Any) -> bool:
    return arguments.is_integral(x) if isinstance(x, Tensor) else isinstance(x, Integral)


def _to_a_number(x: Tensor, p: float, eps: Eps, out: Tensor | None) -> Tensor:
    given, precision = None if eps is None else checked_eps("pow", eps, x), arguments.REAL[x.dtype]
    x = arguments.autocast_to_float32(x)
    if p in (0, 1):
        base = arguments.widened(x)  # an Apple GPU has no complex powers of 0
        result = base.clone() if p else stock.pow(torch.where(base == 0, 1, base), 0)
        return arguments.into_out("pow", rounded(result, arguments.REAL[x.dtype]), out)
    if p == 0.5:
        given = square_root.default_eps(precision, x) if given is None else given
        return square_root.call("pow", {"input": x}, given, out)
    limit = _under_root(precision, given, p, p) if 0 < p < 1 else given if p < 0 else None
    op = _complex_pow if x.is_complex() else _pow
    return op.call("pow", {"input": x}, 0.0 if limit is None else limit, out, p=p)


def _under_root(precision: torch.dtype, eps: Eps, power: Any, factor: Any) -> float | Tensor:
    """The base under which a root tapers: eps², or in float16 where it gets too steep."""
    if eps is None:
        return default_eps(precision, power, factor) ** (1 if precision == torch.float16 else 2)
    largest = _largest(precision)
    return (eps * eps).clamp(max=largest) if isinstance(eps, Tensor) else min(eps * eps, largest)


def _largest(precision: torch.dtype) -> float:
    return torch.finfo(arguments.working_dtype(precision, complex=False)).max


@public
def rsqrt(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.rsqrt`. The arguments are those of `reciprocal`.

    >>> safefft.rsqrt(torch.tensor([4.0]))
    tensor([0.5000])
    """
    op = _complex_pow if isinstance(input, Tensor) and input.is_complex() else _pow
    return op.call("rsqrt", {"input": input}, eps, out, p=-0.5)


@public
def reciprocal(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.reciprocal`. Masking an infinity afterwards gives a gradient of 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The gradient tapers where |input| is under this. For real input it defaults to 0.

    >>> x = torch.tensor([0.0, 2.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.reciprocal(x).clamp(max=1).sum(), x)[0] + 0
    tensor([ 0.0000, -0.2500])
    """
    if isinstance(input, Tensor) and input.is_complex():
        return quotient.call("reciprocal", {"1": 1, "input": input}, eps, out)
    return _pow.call("reciprocal", {"input": input}, eps, out, p=-1.0)
