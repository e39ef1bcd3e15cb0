"""`pow`, with a number or a tensor for the exponent."""

import math
from fractions import Fraction
from numbers import Integral

import torch
from torch import Tensor

from .. import _arguments, _stock
from .._arguments import deliver, overridable
from .._guard import Eps, resolve_eps
from .arithmetic import log, sqrt
from .base import Pointwise
from .guard import Split, Taper
from .monomial import has_float64
from .operands import operands, rounded
from .pair import Pair
from .wide import wide


class _Pow(Pointwise):
    """A real base, and a number other than 0 and 1."""

    gives = ("real",)
    native = ("backward",)

    @staticmethod
    def value(x: Tensor, p: float) -> Tensor:
        if p == -2:  # torch squares first, which overflows where the result is subnormal
            return x.reciprocal().square()
        # torch rounds p to float32, and log(x) multiplies that error by up to 100.
        rounded = p * 2**16 != round(p * 2**16)
        return _stock.pow(x.double() if rounded and has_float64(x.device) else x, p)

    @staticmethod
    def pullback(grad: Tensor, x: Tensor, eps: Tensor, p: float) -> Tensor:
        if p != round(p):  # a negative base gives NaN, which may be masked afterwards
            x = x.masked_fill((x < 0) & (grad == 0), 1)
        if p > 1:
            return (wide(grad) * wide(x) ** (Fraction(p) - 1) * p).narrow()
        below = x.abs() < eps
        edge = torch.where(below, torch.where(x < 0, -eps, eps), x.masked_fill(x == 0, math.inf))
        ratio = wide(torch.where(below, x, 1)) / wide(torch.where(below, edge, 1))
        return (wide(grad) * wide(edge) ** (Fraction(p) - 1) * ratio * p).narrow()


class _ComplexPow(Pointwise):
    """A complex base, and a real number other than 0 and 1."""

    gives = ("complex",)
    native = ()

    @staticmethod
    def value(z: Tensor, p: float) -> Tensor:
        return _stock.pow(z, p)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Pair:
        if p < 1:
            return _base_gradient(grad, z, eps.new_full((), p), eps)
        slope = _masked(pow(z, p - 1, eps=0), grad, z)
        return (wide(grad) * slope.conj() * p).narrow()


class _TensorPow(Pointwise):
    """Any base and exponent. `eps` is in the units of the base."""

    gives = ("same",)
    native = ()

    @staticmethod
    def value(x: Tensor, y: Tensor) -> Tensor:
        return _stock.pow(x, y)

    @staticmethod
    def pullback(grad: Tensor, x: Tensor, y: Tensor, eps: Tensor) -> tuple[Pair, Pair | Tensor]:
        x = x.to(grad.dtype)
        base = x.masked_fill(x == 0, 1)  # 0^y is flat in y
        power, logarithm = _masked(_tensor_pow(base, y), grad, x, y), log(base, eps=0)
        grad_y = wide(grad) * power.conj() * _masked(logarithm, grad, x).conj()
        return _base_gradient(grad, x, y, eps), grad_y.narrow()


def _base_gradient(grad: Tensor, x: Tensor, y: Tensor, eps: Tensor) -> Pair:
    """grad·conj(y·x^(y−1)), tapered."""
    s = Split(x)
    taper = Taper(s, eps)
    heading = s.heading.tensor() if x.is_complex() else torch.ones_like(x).masked_fill(x < 0, -1)
    edge = torch.where(taper.below, heading * eps, x)
    # y − 1 is exact from 1/2 on; before that, take x^y and divide. At a pole, x^y is not used.
    steep, shifted = y.real < 1, y.real >= 0.5
    edge = edge.masked_fill((edge == 0) & steep, 1)
    exponent = y - shifted.to(y.dtype)
    power = torch.where((edge == 0) & (exponent == 0), 1, _tensor_pow(edge, exponent))
    slope = wide(grad) * y.conj() * _masked(power, grad, x, y).conj()
    for factor, used in ((taper.ratio, steep), (wide(s.heading) / taper.edge, ~shifted)):
        slope = slope * factor.where(used)
    return slope.narrow()


def _masked(factor: Tensor, grad: Tensor, *inputs: Tensor) -> Tensor:
    """`factor`, but 0 where it would turn a zero gradient into NaN at finite inputs."""
    unused = (grad == 0) & ~factor.isfinite()
    for x in inputs:
        unused = unused & x.isfinite()
    return torch.where(unused, 0, factor)


_pow, _complex_pow, _tensor_pow = _Pow("pow"), _ComplexPow("complex_pow"), _TensorPow("tensor_pow")


@overridable
def pow(
    input: Tensor | complex,
    exponent: Tensor | complex,
    *,
    out: Tensor | None = None,
    eps: Eps = None,
) -> Tensor:
    """`torch.pow`. With an exponent between 0 and 1 the gradient tapers under eps², like `sqrt`'s.

    With a negative exponent it tapers under `eps`, which then defaults to 0.
    """
    if all(isinstance(x, Integral) or _arguments.is_integral(x) for x in (input, exponent)):
        return _stock.pow(input, exponent, out=out)  # type: ignore[arg-type]
    (x, y), precision = operands("pow", input=input, exponent=exponent)
    size = resolve_eps("pow", eps, x, y, like=precision)
    largest = torch.finfo(_arguments.working_dtype(precision, complex=False)).max
    under_root = (
        (size * size).clamp(max=largest) if isinstance(size, Tensor) else min(size * size, largest)
    )
    under_pole = 0.0 if eps is None else size
    if _arguments.is_autocast_to_float32(x):
        precision = _arguments.working_dtype(precision, complex=False)
        x = _arguments.widened(x)

    p = (
        math.nan
        if isinstance(exponent, Tensor | complex | torch.SymInt | torch.SymFloat)
        else float(exponent)
    )
    if p == 0.5:
        result = sqrt(x, eps=size)
    elif p in (0, 1):
        result = _stock.pow(_arguments.widened(x), p)
    elif abs(p) <= largest:
        limit = under_pole if p < 0 else under_root if p < 1 else 0.0
        result = (_complex_pow if x.is_complex() else _pow)(x, eps=limit, p=p)
    else:
        real = _arguments.widened(y.detach()).real
        zero = real.new_zeros((), dtype=_arguments.widened(x).real.dtype)
        limits = torch.where(real < 0, zero + under_pole, zero + under_root)
        result = _tensor_pow(x, y, eps=limits.masked_fill((real >= 1) | (real == 0), 0))
    return deliver("pow", rounded(result, precision), out)
