"""Magnitudes, and their powers and logarithms."""

import math

import torch
from torch import Tensor

from .. import _arguments, _stock
from .._arguments import ArgumentError, deliver
from .._catalog import always, copy_to_keep, if_complex, public
from .._guard import Eps, resolve_eps
from .._small_data import notice
from .base import Pointwise
from .guard import Split, Taper, lifted, log_slope, power_slope
from .operands import real_operands, rounded
from .pair import Pair
from .wide import wide


class _Abs(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(z: Tensor) -> Tensor:
        return _stock.hypot(z.real, z.imag)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor) -> Pair:
        return Split(z).direction * grad


class _RealAbs(Pointwise):
    gives = ("real",)
    native = ("backward",)

    @staticmethod
    def value(x: Tensor) -> Tensor:
        return _stock.abs(x)

    @staticmethod
    def pullback(grad: Tensor, x: Tensor) -> Tensor:
        return grad * torch.where(x.isnan(), x, x.sign())  # torch's sign of NaN is 0


_abs, _real_abs = _Abs("abs"), _RealAbs("real_abs")


@public(
    *("abs", "absolute", "__abs__"),
    when=if_complex,
    has_kink=if_complex,
    advice="write safefft.abs(z): the same value, and a finite gradient.",
)
def abs(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.abs`. Its gradient is exact down to the smallest subnormal, and 0 at 0."""
    if _arguments.is_integral(input):
        return _stock.abs(input, out=out)
    z = _arguments.tensor("abs", "input", input)
    return deliver("abs", _abs(z) if z.is_complex() else _real_abs(z), out)


class _Hypot(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(x: Tensor, y: Tensor) -> Tensor:
        return _stock.hypot(x, y)

    @staticmethod
    def pullback(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        z, _ = lifted(x, y)
        slope = wide(grad) / Taper(Split(z), x.new_zeros(())).edge
        return (slope * z.re).narrow(), (slope * z.im).narrow()


_hypot = _Hypot("hypot")


def _patched_hypot(input: Tensor, other: Tensor) -> Tensor:
    """torch saves only the inputs that need a gradient."""
    pair = input, other
    return hypot(
        *[x if getattr(x, "requires_grad", False) else copy_to_keep(x, *pair) for x in pair]
    )


@public(
    "hypot",
    patched=_patched_hypot,
    has_kink=always,
    advice="write safefft.hypot(x, y): the same value, and a finite gradient.",
)
def hypot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.hypot`. Its gradient is exact at every size, and 0 at (0, 0)."""
    (x, y), precision = real_operands("hypot", input=input, other=other)
    return deliver("hypot", rounded(_hypot(x, y), precision), out)


class _AbsPow(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(z: Tensor, p: float) -> Tensor:
        return Split(z).power(p).narrow().masked_fill(z.isinf(), math.inf)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Pair:
        return (power_slope(Split(z), eps, p) * grad * p).narrow()


_abs_pow = _AbsPow("abs_pow")


@public(has_kink=lambda z, p, **_: p <= 1)
def abs_pow(z: Tensor, p: float, *, eps: Eps = None) -> Tensor:
    """`abs(z) ** p`, for p > 0. With p < 1 the gradient tapers under `eps`."""
    z = _arguments.tensor("abs_pow", "z", z)
    p, eps = _power_and_eps("abs_pow", z, p, eps)
    return _abs_pow(z, eps=eps, p=p)


class _Compress(Pointwise):
    gives = ("same",)

    @staticmethod
    def value(z: Tensor, p: float) -> Pair:
        s = Split(z)
        return (s.power(p) * s.direction).narrow()

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Pair:
        # Across z the slope is |z|^(p−1); along it, p times that.
        s, g = Split(z), wide(Pair.of(grad))
        assert g.lead is not None
        local = Pair(s.direction.dot(g.lead) * p, s.direction.cross(g.lead))
        return (power_slope(s, eps, p) * g.with_lead(local)).narrow()


_compress = _Compress("compress")


@public(has_kink=lambda z, p, **_: p < 1)
def compress(z: Tensor, p: float, *, eps: Eps = None) -> Tensor:
    """`abs(z) ** p * sgn(z)`, for p > 0: a power on the magnitude, with the phase kept.

    `compress(·, 1 / p)` undoes it. With p < 1 the gradient tapers under `eps`.
    """
    z = _arguments.tensor("compress", "z", z)
    p, eps = _power_and_eps("compress", z, p, eps)
    if p == 1:  # the one power whose slope at 0 is not 0
        return (_arguments.widened(z) if z.is_complex() else z).clone()
    return _compress(z, eps=eps, p=p)


def _power_and_eps(op: str, z: Tensor, p: float, eps: Eps) -> tuple[float, float | Tensor]:
    p = _arguments.number(op, "p", p)
    if not 0 < p < math.inf:
        raise ArgumentError(f"{op}: p must be positive and finite, got {p}")
    limit = resolve_eps(op, eps, z)
    if p >= 1:  # the derivative is bounded near 0
        return p, 0.0
    notice(op, eps, limit, z)
    return p, limit


class _LogAbs(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(z: Tensor, eps: Tensor) -> Tensor:
        s = Split(z)
        logarithm = _stock.log(s.length) + _stock.log(s.scale)
        return torch.maximum(logarithm, _stock.log(eps)).masked_fill(z.isinf(), math.inf)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor) -> Pair:
        return (log_slope(Split(z), eps) * grad).narrow()


_log_abs = _LogAbs("log_abs")


@public(has_kink=always)
def log_abs(z: Tensor, floor: Eps = None) -> Tensor:
    """`log(max(abs(z), floor))`. Under the floor the gradient tapers, rather than vanishing.

    `floor` defaults to the dtype's default eps.
    """
    z = _arguments.tensor("log_abs", "z", z)
    limit = resolve_eps("log_abs", floor, z, name="floor")
    smallest = torch.finfo(_arguments.working_dtype(z.dtype, complex=False)).tiny
    if not isinstance(limit, Tensor) and 0 < limit < smallest:
        raise ArgumentError(
            f"log_abs: floor={floor} is too small for {z.dtype}; use 0, or at least {smallest:.3g}"
        )
    notice("log_abs", floor, limit, z, keyword="floor")
    return _log_abs(z, eps=limit)
