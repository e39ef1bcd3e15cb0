"""Square roots, logarithms and quotients. They serve far beyond spectra, so they guard less."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _arguments, _stock
from .._arguments import deliver, overridable
from .._autograd import Args, may_need_derivative
from .._guard import Eps, resolve_eps
from .base import Pointwise
from .guard import Split, Taper, log_slope
from .operands import operands, rounded
from .pair import Pair
from .wide import wide


class _Sqrt(Pointwise):
    gives = ("same",)
    native = ("backward",)

    @staticmethod
    def value(x: Tensor) -> Tensor:
        return _stock.sqrt(x)

    def keep(self, args: Args, result: Any) -> Args:
        return (result, *args[1:])

    @staticmethod
    def pullback(grad: Tensor, root: Tensor, eps: Tensor) -> Pair:
        # 1/(2·root), tapered by |x|/eps² = ratio². The root of a negative number is NaN, and may
        # be masked afterwards.
        taper = Taper(Split(root.masked_fill(root.isnan() & (grad == 0), 1)), eps)
        return (wide(grad) * taper.reach * taper.ratio / taper.edge * 0.5).narrow()


_sqrt = _Sqrt("sqrt")


@overridable
def sqrt(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.sqrt`. The input is usually a squared size, so the gradient tapers under eps²."""
    x = _arguments.tensor("sqrt", "input", input)
    return deliver("sqrt", _sqrt(x, eps=resolve_eps("sqrt", eps, x)), out)


class _Log(Pointwise):
    gives = ("same",)
    native = ("backward",)

    @staticmethod
    def value(z: Tensor) -> Tensor | Pair:
        if not z.is_complex():
            return _stock.log(z)
        # torch's is right while |z| is moderate, and near 1 keeps more digits than log(hypot).
        s = Split(z)
        size = _stock.log(s.point.tensor()).real + _stock.log(s.scale)
        return Pair(size.masked_fill(z.isinf(), math.inf), _stock.atan2(z.imag, z.real))

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor) -> Pair:
        return (log_slope(Split(z), eps) * grad).narrow()


_log = _Log("log")


@overridable
def log(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.log`. For real input `eps` defaults to 0: a taper would stop cross-entropy from
    learning its worst samples."""
    x = _arguments.tensor("log", "input", input)
    eps = resolve_eps("log", 0.0 if eps is None and not x.is_complex() else eps, x)
    return deliver("log", _log(_arguments.autocast_to_float32(x), eps=eps), out)


class _Div(Pointwise):
    gives = ("same",)
    native = ("backward",)

    @staticmethod
    def value(a: Tensor, b: Tensor) -> Tensor | Pair:
        if not b.is_complex():
            return Pair.of(a) / b if a.is_complex() else _stock.div(a, b)
        # a·conj(b)/|b|², since torch's own quotient overflows near both ends of the range.
        s = Split(b)
        square = wide(s.point.dot(s.point)) * s.scale
        quotient = (wide(Pair.of(a)) * s.point.conj() / square).narrow().tensor()
        return torch.where(s.zero | a.isinf(), _stock.div(a, b), quotient)

    def keep(self, args: Args, result: Any) -> Args:
        # As in torch, the numerator may be edited afterwards unless the divisor needs it.
        a, b, *options = args
        return (a if may_need_derivative(b) else a.new_zeros(()), b, *options)

    @staticmethod
    def pullback(grad: Tensor, a: Tensor, b: Tensor, eps: Tensor) -> tuple[Pair, Pair]:
        s = Split(b)
        taper, g = Taper(s, eps), wide(grad) * s.heading
        grad_b = g * a.conj() * taper.reach / taper.edge**2 * -1
        return (g / s.radius).narrow(), grad_b.narrow()


_div = _Div("div")


@overridable
def div(
    input: Tensor | complex,
    other: Tensor | complex,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
    eps: Eps = None,
) -> Tensor:
    """`torch.div`. The divisor's gradient tapers under `eps`; 0/0 is still NaN."""
    if rounding_mode is not None or not (isinstance(input, Tensor) or isinstance(other, Tensor)):
        return _stock.div(input, other, rounding_mode=rounding_mode, out=out)  # type: ignore[arg-type]
    (a, b), precision = operands("div", input=input, other=other)
    eps = resolve_eps("div", eps, a, b, like=b.dtype)  # the pole is the divisor's
    return deliver("div", rounded(_div(a, b, eps=eps), precision), out)
