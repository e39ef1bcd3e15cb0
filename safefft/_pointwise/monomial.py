"""c·x₁^p₁·x₂^p₂···, with no overflow or underflow on the way.

Its derivatives are monomials again, so a formula built on it is as safe at every order.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from .. import _stock
from .._autograd import Args, Gradients, Operator, broadcast_batches

# Powers are exact: the rounding error of p − 1 would be multiplied by log(x), up to 745.
Power = Fraction | int
Factors = Sequence[tuple[Tensor, Power]]


def monomial(factors: Factors, coefficient: float = 1.0) -> Tensor:
    """The product. A zero factor beats an infinite one, but NaN beats both."""
    merged: dict[int, tuple[Tensor, Power]] = {}
    for x, p in factors:
        merged[id(x)] = (x, p + merged.get(id(x), (x, 0))[1])
    bases, powers = zip(*[(x, p) for x, p in merged.values() if p], strict=True)
    return _MONOMIAL.apply(*bases, _Form(powers, coefficient))


def exponent_of(x: Tensor) -> Tensor:
    """log2|x|, rounded towards zero; 0 where that is not finite."""
    # The integer also cuts the graph, where `detach` would fail on batched gradients.
    return x.abs().log2().nan_to_num(0.0, 0.0, 0.0).to(torch.int32).to(x.dtype)


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """x·2^exponent. Two factors reach from the subnormals to infinity; one would not."""
    limit = -2 * math.log2(torch.finfo(x.dtype).tiny)
    exponent = exponent.clamp(-limit, limit)
    half = (exponent / 2).round()
    return x * half.exp2() * (exponent - half).exp2()


def has_float64(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda", "meta")


@dataclass(frozen=True)
class _Form:
    powers: tuple[Power, ...]
    coefficient: float


class _Monomial(Operator):
    def compute(self, *args: Any) -> Tensor:
        *bases, form = args
        dtype = bases[0].dtype
        if dtype == torch.float32 and has_float64(bases[0].device):  # range enough, and quicker
            terms = [_power(x.double(), p) for x, p in zip(bases, form.powers, strict=True)]
            return _product(terms, form.coefficient).to(dtype)
        terms, exponents = zip(*map(_scaled_power, bases, form.powers), strict=True)  # type: ignore[assignment]
        return ldexp(_product(terms, form.coefficient), functools.reduce(operator.add, exponents))

    def backward(self, grads: Gradients, kept: Args, needed: Sequence[bool]) -> Gradients:
        return [_partial(kept, i, grads[0]) if needed[i] else None for i in range(len(kept) - 1)]

    def jvp(self, tangents: Gradients, kept: Args) -> Tensor:
        terms = [_partial(kept, i, t) for i, t in enumerate(tangents) if t is not None]
        return functools.reduce(operator.add, terms)

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Tensor:
        return self.apply(*broadcast_batches(dims, args))


_MONOMIAL = _Monomial("monomial")


def _partial(args: Args, index: int, weight: Any) -> Tensor:
    """weight · ∂monomial/∂x_index"""
    *bases, form = args
    factors = [*zip(bases, form.powers, strict=True), (bases[index], -1), (weight, 1)]
    return monomial(factors, form.coefficient * float(form.powers[index]))


def _product(terms: Sequence[Tensor], coefficient: float) -> Tensor:
    product = functools.reduce(operator.mul, terms) * coefficient
    tainted = functools.reduce(operator.or_, [term.isnan() for term in terms])
    return product.masked_fill(product.isnan() & ~tainted, 0)


def _power(x: Tensor, p: Power) -> Tensor:
    return x if p == 1 else _stock.pow(x, float(p))


def _scaled_power(x: Tensor, p: Power) -> tuple[Tensor, Tensor]:
    """x^p as a mantissa and a whole exponent."""
    exponent = exponent_of(x)
    mantissa = _power(ldexp(x, -exponent), p)
    if p.denominator == 1:
        return mantissa, exponent * float(p)
    # `high` has few enough digits that its product with the exponent is exact.
    high = Fraction(round(p * 1024), 1024)
    coarse, fine = exponent * float(high), exponent * float(p - high)
    whole = (coarse + fine).round()
    return mantissa * ((coarse - whole) + fine).clamp(-1, 1).exp2(), whole
