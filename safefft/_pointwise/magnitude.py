"""Magnitudes, and their powers and logarithms."""

import math

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import ArgumentError, deliver
from .._core.autograd import Args
from .._core.catalog import always, copy_to_keep, if_complex, public
from .._core.eps import Eps, resolve_eps
from .._core.small_data import notice
from .base import Pointwise
from .building_blocks import abs_pow_gradient, direction, magnitude, sign, times
from .operands import real_operands, rounded
from .pair import Pair, Value, conj
from .split import Split, abs_power, parts


class _RealAbs(Pointwise):
    gives = ("real",)
    native = ("backward",)

    @staticmethod
    def value(x: Tensor) -> Tensor:
        return stock.abs(x)

    @staticmethod
    def pullback(grad: Tensor, x: Tensor) -> Tensor:
        return grad * sign(x)


_real_abs = _RealAbs("real_abs")


@public(
    *("abs", "absolute", "__abs__"),
    when=if_complex,
    has_kink=if_complex,
    advice="write safefft.abs(z): the same value, and a finite gradient.",
)
def abs(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.abs`. Its gradient is exact down to the smallest subnormal, and 0 at 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: Only the second derivative tapers under this.

    >>> x = torch.tensor([0, 3e-40 + 4e-40j], requires_grad=True)
    >>> torch.autograd.grad(safefft.abs(x).sum(), x)[0]
    tensor([0.0000+0.0000j, 0.6000+0.8000j])
    """
    if arguments.is_integral(input):
        return stock.abs(input, out=out)
    z = arguments.operand("abs", "input", input)
    limit = resolve_eps("abs", eps, z)
    return deliver("abs", magnitude(z, eps=limit) if z.is_complex() else _real_abs(z), out)


class _Hypot(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(x: Tensor, y: Tensor) -> Tensor:
        return stock.hypot(x, y)

    @staticmethod
    def pullback(grad: Tensor, x: Tensor, y: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        u = Pair.of(direction(Pair(x, y), eps))
        return u.re * grad, u.im * grad


_hypot = _Hypot("hypot")


def _patched_hypot(input: Tensor, other: Tensor, *, eps: Eps) -> Tensor:
    """torch saves only the inputs that need a gradient."""
    pair = input, other
    return hypot(
        *[x if getattr(x, "requires_grad", False) else copy_to_keep(x, *pair) for x in pair],
        eps=eps,
    )


@public(
    "hypot",
    patched=_patched_hypot,
    has_kink=always,
    advice="write safefft.hypot(x, y): the same value, and a finite gradient.",
)
def hypot(input: Tensor, other: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.hypot`. Its gradient is exact at every size, and 0 at (0, 0).

    Args:
        input, other: Real tensors that broadcast.
        eps: Only the second derivative tapers under this.

    >>> x = torch.tensor([0.0, 1e-30], requires_grad=True)
    >>> torch.autograd.grad(safefft.hypot(x, torch.zeros(2)).sum(), x)[0]
    tensor([0., 1.])
    """
    (x, y), precision = real_operands("hypot", input=input, other=other)
    limit = resolve_eps("hypot", eps, x, y, like=precision)
    return deliver("hypot", rounded(_hypot(x, y, eps=limit), precision), out)


class _AbsPow(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(z: Tensor, p: float) -> Tensor:
        return abs_power(parts(z), p)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Value:
        return abs_pow_gradient(grad, z, eps, p)


abs_pow_op = _AbsPow("abs_pow")


@public(has_kink=lambda z, p, **_: p <= 1)
def abs_pow(z: Tensor, p: float, *, eps: Eps = None) -> Tensor:
    """`abs(z) ** p`, with a finite gradient at 0.

    Args:
        z: Real or complex, of any shape, which the result keeps.
        p: A positive number.
        eps: With p < 1, the gradient tapers where |z| is under this.

    >>> x = torch.tensor([0.0, 4.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.abs_pow(x, 0.5).sum(), x)[0]
    tensor([0.0000, 0.2500])
    """
    z = arguments.operand("abs_pow", "z", z)
    p, eps = _power_and_eps("abs_pow", z, p, eps, has_phase=False)
    return abs_pow_op(z, eps=eps, p=p)


class _Compress(Pointwise):
    gives = ("same",)

    @staticmethod
    def value(z: Tensor, p: float) -> Value:
        s = Split(z)
        return times(s.direction, abs_power(s.z, p))

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Value:
        # Across z the slope is |z|^(p−1); along it, p times that.
        turned = Pair.of(abs_pow_gradient(conj(grad), z, eps, p))
        return times(direction(z), Pair(turned.re, turned.im / -p))


compress_op = _Compress("compress")


@public(has_kink=lambda z, p, **_: p < 1)
def compress(z: Tensor, p: float, *, eps: Eps = None) -> Tensor:
    """`abs(z) ** p * sgn(z)`: a power on the magnitude, with the phase kept.

    Args:
        z: Real or complex, of any shape, which the result keeps.
        p: A positive number. The power 1/p undoes it.
        eps: With p < 1, the gradient tapers where |z| is under this.

    >>> safefft.compress(torch.tensor([-4.0, 0.0]), 0.5)
    tensor([-2.,  0.])
    """
    z = arguments.tensor("compress", "z", z)
    p, eps = _power_and_eps("compress", z, p, eps, has_phase=z.is_complex())
    if p == 1:  # the one power whose slope at 0 is not 0
        return (arguments.widened(z) if z.is_complex() else z).clone()
    return compress_op(z, eps=eps, p=p)


def _power_and_eps(
    op: str, z: Tensor, p: float, eps: Eps, has_phase: bool
) -> tuple[float, float | Tensor]:
    p = arguments.number(op, "p", p)
    if not 0 < p < math.inf:
        raise ArgumentError(f"{op}: p must be positive and finite, got {p}")
    if p >= 1:  # the derivative is bounded near 0
        resolve_eps(op, eps, z)
        return p, 0.0
    limit = resolve_eps(op, eps, z, power=p, factor=1.0 if has_phase else p)
    notice(op, limit, z)
    return p, limit


class _LogAbs(Pointwise):
    gives = ("real",)

    @staticmethod
    def value(z: Tensor, eps: Tensor) -> Tensor:
        s = Split(z)
        logarithm = stock.log(s.length) + stock.log(s.scale)
        return torch.maximum(logarithm, stock.log(eps)).masked_fill(z.isinf(), math.inf)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor) -> Value:
        return abs_pow_gradient(grad, z, eps)


class _Float16LogAbs(_LogAbs):
    """Floored at the least float16, 2^−24, where the derivative would not fit. So eps is larger."""

    @staticmethod
    def value(z: Tensor, eps: Tensor) -> Tensor:
        return _LogAbs.value(z, torch.full_like(eps, 2.0**-24))

    def kernel_for(self, direction: str, args: Args) -> str:
        return "float16_log_abs_forward" if direction == "forward" else "log_abs_backward"


_log_abs, _float16_log_abs = _LogAbs("log_abs"), _Float16LogAbs("float16_log_abs")


@public(has_kink=always)
def log_abs(z: Tensor, floor: Eps = None) -> Tensor:
    """`log(max(abs(z), floor))`. Under the floor the gradient tapers, rather than vanishing.

    Args:
        z: Real or complex, of any shape, which the result keeps.
        floor: By default, the dtype's default eps. In float16 it is the least positive number,
            2^−24, and the gradient tapers under 2^−14.

    >>> x = torch.tensor([0.5, 4.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.log_abs(x, floor=1).sum(), x)[0]
    tensor([0.5000, 0.2500])
    """
    z = arguments.operand("log_abs", "z", z)
    limit = resolve_eps("log_abs", floor, z, name="floor")
    smallest = torch.finfo(arguments.working_dtype(z.dtype, complex=False)).tiny
    if not isinstance(limit, Tensor) and 0 < limit < smallest:
        raise ArgumentError(
            f"log_abs: floor={floor} is too small for {z.dtype}; use 0, or at least {smallest:.3g}"
        )
    notice("log_abs", limit, z, keyword="floor")
    is_float16_default = floor is None and arguments.REAL[z.dtype] == torch.float16
    return (_float16_log_abs if is_float16_default else _log_abs)(z, eps=limit)
