"""Products that are rounded once, at the end: the twin of csrc/formulas/wide.h."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .monomial import Power, exponent_of, monomial
from .pair import Pair

# Sizes within 2^±this are left alone, so that ordinary second derivatives meet no scaling.
# The product of four such sizes still fits.
_MODERATE = {torch.float32: 24, torch.float64: 200}


@dataclass(frozen=True)
class Wide:
    """coefficient · lead · Π xᵢ^pᵢ, where `lead` is complex and moderate, or absent."""

    factors: tuple[tuple[Tensor, Power], ...]
    lead: Pair | None = None
    coefficient: float = 1.0

    def __mul__(self, other: "Wide | Pair | Tensor | float") -> "Wide":
        if isinstance(other, int | float):
            return replace(self, coefficient=self.coefficient * other)
        if not isinstance(other, Wide):
            other = Wide((), other) if isinstance(other, Pair) else wide(other)
        lead = self.lead * other.lead if self.lead and other.lead else self.lead or other.lead
        return Wide(self.factors + other.factors, lead, self.coefficient * other.coefficient)

    def __truediv__(self, other: "Wide") -> "Wide":
        return self * other**-1

    def __pow__(self, power: Power) -> "Wide":
        assert self.lead is None, "only real products have powers"
        factors = tuple((x, p * power) for x, p in self.factors)
        return Wide(factors, None, self.coefficient ** float(power))

    def along(self, direction: Pair) -> "Wide":
        return self._real(direction.dot(self._complex()))

    def across(self, direction: Pair) -> "Wide":
        return self._real(direction.cross(self._complex()))

    @property
    def real(self) -> "Wide":
        return self._real(self._complex().re)

    @property
    def imag(self) -> "Wide":
        return self._real(self._complex().im)

    def with_lead(self, lead: Pair) -> "Wide":
        return replace(self, lead=lead)

    def where(self, condition: Tensor) -> "Wide":
        """This product where the condition holds, and 1 elsewhere. It has no coefficient."""
        factors = tuple((torch.where(condition, x, 1), p) for x, p in self.factors)
        if self.lead is None:
            return Wide(factors)
        re, im = self.lead.re, self.lead.im
        return Wide(factors, Pair(torch.where(condition, re, 1), torch.where(condition, im, 0)))

    def narrow(self) -> Any:
        """The product, as a Pair if it is complex and a tensor if not."""
        if self.lead is None:
            return monomial(self.factors, self.coefficient)
        return Pair(self.real.narrow(), self.imag.narrow())

    def _complex(self) -> Pair:
        assert self.lead is not None, "a real product has no parts"
        return self.lead

    def _real(self, lead: Tensor) -> "Wide":
        return Wide(((lead, 1), *self.factors), None, self.coefficient)


def wide(x: Tensor | Pair) -> Wide:
    if isinstance(x, Tensor) and not x.is_complex():
        return Wide(((x, 1),))
    z = Pair.of(x)
    scale = scale_of(z)
    return Wide(((scale, 1),), z / scale)


def scale_of(z: Pair) -> Tensor:
    """A constant power of two that leaves z/scale moderate. It is 1 at zero and at infinity."""
    exponent = exponent_of(z.larger_part())
    limit = _MODERATE[exponent.dtype]
    return (exponent - exponent.clamp(-limit, limit)).exp2()
