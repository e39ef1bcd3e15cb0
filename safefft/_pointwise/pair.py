"""Complex numbers as two real tensors.

torch's complex arithmetic turns a real factor into a complex one, so that 0·∞ leaks between the
parts; and compilers, exporters and some devices know only real tensors.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Pair:
    re: Tensor
    im: Tensor

    @staticmethod
    def of(z: "Tensor | Pair") -> "Pair":
        if isinstance(z, Pair):
            return z
        if not z.is_complex():
            return Pair(z, torch.zeros_like(z))
        z = z.resolve_conj()  # vmap cannot take the imaginary part of a conjugate view
        return Pair(z.real, z.imag)

    @staticmethod
    def phasor(angle: Tensor) -> "Pair":
        """exp(i·angle)"""
        return Pair(angle.cos(), angle.sin())

    def tensor(self) -> Tensor:
        return torch.complex(self.re, self.im)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Pair":
        return Pair(function(self.re), function(self.im))

    def is_complex(self) -> bool:
        return True

    def larger_part(self) -> Tensor:
        return torch.maximum(self.re.abs(), self.im.abs())

    def conj(self) -> "Pair":
        return Pair(self.re, -self.im)

    def times_i(self) -> "Pair":
        return Pair(-self.im, self.re)

    def dot(self, other: "Pair") -> Tensor:
        """The part of `other` along this number."""
        return self.re * other.re + self.im * other.im

    def cross(self, other: "Pair") -> Tensor:
        """The part of `other` across this number."""
        return self.re * other.im - self.im * other.re

    def __add__(self, other: "Pair") -> "Pair":
        return Pair(self.re + other.re, self.im + other.im)

    def __mul__(self, other: "Pair | Tensor") -> "Pair":
        if isinstance(other, Pair):
            return Pair(
                self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
            )
        return Pair(self.re * other, self.im * other)

    def __truediv__(self, other: Tensor) -> "Pair":
        return Pair(self.re / other, self.im / other)


Value = Tensor | Pair  # real or complex


def tensor_of(x: Value) -> Tensor:
    return x.tensor() if isinstance(x, Pair) else x


def mapped(x: Value, function: Callable[[Tensor], Tensor]) -> Value:
    """A function of each part."""
    return Pair.of(x).map(function) if x.is_complex() else function(tensor_of(x))


def scaled(x: Value, factor: float) -> Value:
    return mapped(x, lambda part: part * factor)


def conj(x: Value) -> Value:
    return Pair.of(x).conj() if x.is_complex() else x


def parts_of(x: Value) -> tuple[Tensor, ...]:
    """The real and imaginary parts, or just a real x."""
    if not x.is_complex():
        return (tensor_of(x),)
    z = Pair.of(x)
    return z.re, z.im
