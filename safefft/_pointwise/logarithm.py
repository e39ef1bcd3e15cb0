"""Logarithms. They serve far beyond spectra, so for real input they taper only on request."""

import math

import torch
from torch import Tensor

from .._core import stock
from .._core.eps import Eps, default_eps
from .._core.public import public
from .._native.interface import Twins
from .base import Pointwise
from .building_blocks import abs_pow_gradient
from .pair import Pair, Value, scaled
from .real import tapered
from .split import Split


def _square_less_one(z: Pair) -> Tensor:
    """|z|² − 1, for parts under 2. Their leading digits have exact squares."""
    unit = 2.0 ** (24 if z.re.dtype == torch.float64 else 10)
    high = z.map(lambda part: (part * unit).round() / unit)
    return (high.dot(high) - 1) + Pair(z.re - high.re, z.im - high.im).dot(z + high)


class _Log(Pointwise):
    native = ("complex forward", "real backward", "complex backward")
    tapers_real_input, follows_autocast = False, True
    value_is_torchs = True

    def value(self, z: Tensor) -> Value:
        if not z.is_complex():
            return stock.log(z)
        s = Split(z)
        size = (stock.log(s.length) + stock.log(s.scale)).masked_fill(z.isinf(), math.inf)
        is_near = (s.scale > 0.5) & (s.scale < 2)  # where those logarithms would cancel
        size = torch.where(is_near, _square_less_one(s.z).log1p() / 2, size)
        return Pair(size, stock.atan2(s.z.im, s.z.re))

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor) -> Value:
        return abs_pow_gradient(grad, z, eps)

    def real_pullback(self, grad: Tensor, x: Tensor, eps: float | Tensor) -> Tensor:
        return grad / tapered(x.abs(), eps, 1).copysign_(x)

    def choose_backward(self, twins: Twins, is_tapered: bool, _: float) -> Twins:
        return twins._replace(real="tapered_log_backward") if is_tapered else twins


class _LogToBase(Pointwise):
    """scale·log(z), where the scale is 1/log(2) or 1/log(10)."""

    native = ("complex forward", "real backward", "complex backward")
    tapers_real_input, follows_autocast = False, True
    value_is_torchs = True

    def value(self, z: Tensor, scale: float) -> Value:
        if z.is_complex():
            return scaled(_log.value(z), scale)
        return stock.log2(z) if scale > 1 else stock.log10(z)  # exact at powers of the base

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor, scale: float) -> Value:
        return scaled(abs_pow_gradient(grad, z, eps), scale)

    def real_pullback(self, grad: Tensor, x: Tensor, eps: float | Tensor, scale: float) -> Tensor:
        return _log.real_pullback(grad, x, eps).mul_(scale)

    def default_eps(self, precision: torch.dtype, z: Tensor, *, scale: float) -> float:
        return default_eps(precision, factor=scale)


_log, log_to_base = _Log("log"), _LogToBase("log_to_base")


@public
def log(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.log`. Masking a −∞ afterwards gives a gradient of 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        eps: The gradient tapers where |input| is under this. For real input it defaults to 0,
            because a taper would stop cross-entropy from learning its worst samples.

    >>> x = torch.tensor([0.0, 2.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.log(x).clamp(min=0).sum(), x)[0]
    tensor([0.0000, 0.5000])
    """
    return _log.call("log", {"input": input}, eps, out)


@public
def log2(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.log2`. The arguments are those of `log`.

    >>> safefft.log2(torch.tensor([8.0]))
    tensor([3.])
    """
    return log_to_base.call("log2", {"input": input}, eps, out, scale=1 / math.log(2))


@public
def log10(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.log10`. The arguments are those of `log`.

    >>> safefft.log10(torch.tensor([100.0]))
    tensor([2.])
    """
    return log_to_base.call("log10", {"input": input}, eps, out, scale=1 / math.log(10))
