"""Logarithms. They serve far beyond spectra, so for real input they taper only on request."""

import math

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import deliver
from .._core.autograd import Args
from .._core.catalog import Advice, Failure, if_complex, if_differentiated, public
from .._core.eps import Eps, resolve_eps
from .._core.small_data import notice
from .base import Pointwise
from .building_blocks import abs_pow_gradient
from .pair import Pair, Value, scaled
from .split import parts


class _Log(Pointwise):
    gives = ("same",)
    native = ("complex forward", "real backward", "complex backward")

    @staticmethod
    def value(z: Tensor) -> Value:
        if not z.is_complex():
            return stock.log(z)
        # torch's is right while |z| is moderate, and near 1 keeps more digits than log(hypot).
        point, info = parts(z), torch.finfo(z.dtype)
        larger = point.larger_part()
        scale = (larger / larger.clamp(2.0**-24, 2.0**24)).nan_to_num(1).clamp(min=info.tiny)
        size = stock.log((point / scale).tensor()).real + stock.log(scale)
        return Pair(size, stock.atan2(point.im, point.re))

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor) -> Value:
        return abs_pow_gradient(grad, z, eps)

    def kernel_for(self, direction: str, args: Args) -> str | None:
        kernel = super().kernel_for(direction, args)
        is_untapered = kernel == "real_log_backward" and args[-3] is None and args[-2] == 0
        return "untapered_log_backward" if is_untapered else kernel


class _ScaledLog(Pointwise):
    """p·log(z), where p is 1/log(2) or 1/log(10)."""

    gives = ("same",)
    native = ("complex forward", "real backward", "complex backward")

    @staticmethod
    def value(z: Tensor, p: float) -> Value:
        if z.is_complex():
            return scaled(_Log.value(z), p)
        return stock.log2(z) if p > 1 else stock.log10(z)  # exact at powers of the base

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor, p: float) -> Value:
        return scaled(abs_pow_gradient(grad, z, eps), p)


_log, _scaled_log = _Log("log"), _ScaledLog("scaled_log")

_NEGATIVE = Advice(
    "the input is negative, where {name} is not real. Clamp it before the op, as in "
    "x.clamp(min=floor).{name}(); or, if a complex result is meant, write safefft.{name}(x + 0j)."
)
_OF_SOFTMAX = Advice("write log_softmax(x){scale} for {name}(softmax(x)).")
_OF_ZERO = Advice("write safefft.log_abs(x, floor=...){scale}: it is {name}(max(abs(x), floor)).")
_OF_MASKED = Advice(
    "write safefft.{name}(x): its gradient is 0 where the result is masked, and eps= tapers it."
)


def _advice(failure: Failure) -> str:
    name = failure.name
    if isinstance(failure.value, float) and failure.value < 0:
        text = _NEGATIVE
    elif failure.backward:
        text = _OF_MASKED
    else:
        text = _OF_SOFTMAX if failure.makers[0] == "softmax" else _OF_ZERO
    return text.format(name=name, scale=f" / math.log({name[3:]})" if name[3:] else "")


def _logarithm(op: str, input: Tensor, out: Tensor | None, eps: Eps, base: int = 0) -> Tensor:
    x = arguments.operand(op, "input", input)
    scale = 1 / math.log(base) if base else 1.0
    limit = resolve_eps(op, 0.0 if eps is None and not x.is_complex() else eps, x, factor=scale)
    notice(op, limit, x)
    x = arguments.autocast_to_float32(x)
    result = _scaled_log(x, eps=limit, p=scale) if base else _log(x, eps=limit)
    return deliver(op, result, out)


@public("log", when=if_differentiated, tapers=if_complex, advice=_advice)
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
    return _logarithm("log", input, out, eps)


@public("log2", when=if_differentiated, tapers=if_complex, advice=_advice)
def log2(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.log2`. The arguments are those of `log`.

    >>> safefft.log2(torch.tensor([8.0]))
    tensor([3.])
    """
    return _logarithm("log2", input, out, eps, base=2)


@public("log10", when=if_differentiated, tapers=if_complex, advice=_advice)
def log10(input: Tensor, *, out: Tensor | None = None, eps: Eps = None) -> Tensor:
    """`torch.log10`. The arguments are those of `log`.

    >>> safefft.log10(torch.tensor([100.0]))
    tensor([2.])
    """
    return _logarithm("log10", input, out, eps, base=10)
