"""The inverse sine and cosine, whose derivatives are infinite at ±1."""

import torch
from torch import Tensor

from .._core import stock
from .._core.public import public
from .base import Pointwise


class _Asin(Pointwise):
    takes = ("real tensor",)
    native = ("backward",)
    value_is_torchs = follows_autocast = True

    def value(self, x: Tensor) -> Tensor:
        return stock.asin(x)

    def pullback(self, grad: Tensor, x: Tensor) -> Tensor:
        square = (1 - x) * (1 + x)  # which, unlike 1 − x², keeps its digits near ±1
        is_flat = (square == 0) | ((square < 0) & (grad == 0))
        return grad * ~is_flat / stock.sqrt(torch.where(is_flat, 1, square))


class _Acos(_Asin):
    def value(self, x: Tensor) -> Tensor:
        return stock.acos(x)

    def pullback(self, grad: Tensor, x: Tensor) -> Tensor:
        return -super().pullback(grad, x)


_asin, _acos = _Asin("asin"), _Acos("acos")


@public
def asin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.asin`, with a gradient of 0 at ±1. Masking a NaN afterwards gives a gradient of 0.

    Args:
        input: Real, of any shape, which the result keeps. Complex input goes to torch's own.

    >>> x = torch.tensor([0.6, 1.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.asin(x).sum(), x)[0]
    tensor([1.2500, 0.0000])
    """
    if isinstance(input, Tensor) and input.is_complex():
        return stock.asin(input, out=out)
    return _asin.call("asin", {"input": input}, out=out)


@public
def acos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.acos`. The guard and the arguments are those of `asin`. For the angle between two
    vectors, use `vector_angle`.

    >>> safefft.acos(torch.tensor([-1.0, 1.0]))
    tensor([3.1416, 0.0000])
    """
    if isinstance(input, Tensor) and input.is_complex():
        return stock.acos(input, out=out)
    return _acos.call("acos", {"input": input}, out=out)
