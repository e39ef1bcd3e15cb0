"""Magnitudes, and their powers and logarithms."""

import math
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, onnx, stock
from .._core.eps import Eps, checked_eps, default_eps
from .._core.errors import ArgumentError
from .._core.options import positive
from .._core.public import public
from .._native.interface import Twins
from . import real
from .base import Pointwise
from .building_blocks import abs_pow_gradient, complex_sgn, direction, magnitude, sign, times
from .pair import Pair, Value, conj, parts_of
from .split import Split, abs_power, parts


class _RealAbs(Pointwise):
    native = ("backward",)
    value_is_torchs = True

    def value(self, x: Tensor) -> Tensor:
        return stock.abs(x)

    def pullback(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * sign(x)

    def real_pullback(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * real.sign(x)


_real_abs = _RealAbs("real_abs")


@public
def abs(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.abs`. Its gradient is exact down to the smallest subnormal, and 0 at 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: Only the second derivative tapers under this.

    >>> x = torch.tensor([0, 3e-40 + 4e-40j], requires_grad=True)
    >>> torch.autograd.grad(safefft.abs(x).sum(), x)[0]
    tensor([0.0000+0.0000j, 0.6000+0.8000j])
    """
    if isinstance(input, Tensor) and input.is_complex():
        return magnitude.call("abs", {"input": input}, eps, out)
    if arguments.is_integral(input):
        return stock.abs(input, out=out)
    return _real_abs.call("abs", {"input": input}, eps, out)


class _Hypot(Pointwise):
    takes = ("real tensor", "real tensor")

    def value(self, x: Tensor, y: Tensor) -> Tensor:
        return stock.hypot(x, y)

    def pullback(self, grad: Tensor, x: Tensor, y: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        u = Pair.of(direction(Pair(x, y), eps))
        return u.re * grad, u.im * grad

    def real_pullback(
        self, grad: Tensor, x: Tensor, y: Tensor, eps: float | Tensor
    ) -> tuple[Tensor, ...]:
        return parts_of(complex_sgn.value(Pair(x, y)) * grad)


_hypot = _Hypot("hypot")


@public
def hypot(input: Tensor, other: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.hypot`. Its gradient is exact at every size, and 0 at (0, 0).

    Args:
        input, other: Real tensors that broadcast.
        eps: Only the second derivative tapers under this.

    >>> x = torch.tensor([0.0, 1e-30], requires_grad=True)
    >>> torch.autograd.grad(safefft.hypot(x, torch.zeros(2)).sum(), x)[0]
    tensor([0., 1.])
    """
    return _hypot.call("hypot", {"input": input, "other": other}, eps, out)


class _AbsPow(Pointwise):
    gives = ("real",)

    def value(self, z: Tensor, p: float) -> Tensor:
        if p == 2 and onnx.is_exporting():  # a power spectrogram, in three nodes and not forty
            return Pair.of(z).dot(Pair.of(z))
        return abs_power(parts(z), p)

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Value:
        return abs_pow_gradient(grad, z, eps, p)

    def default_eps(self, precision: torch.dtype, z: Tensor, *, p: float) -> float:
        return default_eps(precision, power=p, factor=p)


abs_pow_op = _AbsPow("abs_pow")


@public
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
    p, eps = _power_and_eps("abs_pow", z, p, eps)
    return abs_pow_op.call("abs_pow", {"z": z}, eps, p=p)


class _Compress(Pointwise):
    def value(self, z: Tensor, p: float) -> Value:
        s = Split(z)
        return times(s.direction, abs_power(s.z, p))

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Value:
        # Across z the slope is |z|^(p−1); along it, p times that.
        turned = Pair.of(abs_pow_gradient(conj(grad), z, eps, p))
        return times(direction(z), Pair(turned.re, turned.im / -p))

    def default_eps(self, precision: torch.dtype, z: Tensor, *, p: float) -> float:
        return default_eps(precision, power=p, factor=1.0 if z.is_complex() else p)


compress_op = _Compress("compress")


@public
def compress(z: Tensor, p: float, *, eps: Eps = None) -> Tensor:
    """`abs(z) ** p * sgn(z)`: a power on the magnitude, with the phase kept.

    Args:
        z: Real or complex, of any shape, which the result keeps.
        p: A positive number. The power 1/p undoes it.
        eps: With p < 1, the gradient tapers where |z| is under this.

    >>> safefft.compress(torch.tensor([-4.0, 0.0]), 0.5)
    tensor([-2.,  0.])
    """
    p, eps = _power_and_eps("compress", z, p, eps)
    if p == 1:  # the one power whose slope at 0 is not 0
        z = arguments.tensor("compress", "z", z)
        return (arguments.widened(z) if z.is_complex() else z).clone()
    return compress_op.call("compress", {"z": z}, eps, p=p)


def _power_and_eps(op: str, z: Tensor, p: float, eps: Eps) -> tuple[float, Eps]:
    p = positive(op, "p", p)
    if p >= 1 and eps is not None:
        checked_eps(op, eps, arguments.tensor(op, "z", z))
    return p, eps if p < 1 else 0.0  # from 1 on, the derivative is bounded near 0


class _LogAbs(Pointwise):
    gives = ("real",)
    eps_name = "floor"

    def value(self, z: Tensor, eps: Tensor) -> Tensor:
        s = Split(z)
        logarithm = stock.log(s.length) + stock.log(s.scale)
        return torch.maximum(logarithm, stock.log(eps)).masked_fill(z.isinf(), math.inf)

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor) -> Value:
        return abs_pow_gradient(grad, z, eps)


class _Float16LogAbs(_LogAbs):
    """Floored at the least float16, 2^−24, where the derivative would not fit. So eps is larger."""

    def value(self, z: Tensor, eps: Tensor) -> Tensor:
        return super().value(z, torch.full_like(eps, 2.0**-24))

    def choose_backward(self, twins: Twins, *_: Any) -> Twins:
        return twins._replace(real="log_abs_backward", complex="log_abs_backward")


_log_abs, _float16_log_abs = _LogAbs("log_abs"), _Float16LogAbs("float16_log_abs")


@public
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
    real = arguments.REAL.get(getattr(z, "dtype", None), torch.float32)  # type: ignore[arg-type]
    if floor is None:
        return (_float16_log_abs if real == torch.float16 else _log_abs).call("log_abs", {"z": z})
    smallest = torch.finfo(arguments.working_dtype(real, complex=False)).tiny
    z = arguments.tensor("log_abs", "z", z)
    if not isinstance(floor, Tensor) and 0 < arguments.number("log_abs", "floor", floor) < smallest:
        raise ArgumentError(
            f"log_abs: floor={floor} is too small for {z.dtype}; use 0, or at least {smallest:.3g}"
        )
    return _log_abs.call("log_abs", {"z": z}, floor)
