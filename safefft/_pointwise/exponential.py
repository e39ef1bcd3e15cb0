"""The complex exponential, and its quotients: the sigmoid, and (eᶻ − 1)/z."""

import math

import torch
from torch import Tensor

from .._core import onnx, stock
from .._core.autograd import Args
from .._core.public import public
from .base import Pointwise
from .building_blocks import polynomial, times
from .pair import Pair, Value, conj, mapped, tensor_of

# Beside e to this power, 1 is lost even in float64.
_LARGE = 40


class _Exp(Pointwise):
    def value(self, z: Tensor) -> Value:
        return Pair.phasor(z.imag) * z.real.exp() if onnx.is_exporting() else stock.exp(z)

    def pullback(self, grad: Tensor, result: Tensor) -> Value:
        return times(grad, conj(result))

    def saved(self, result: Tensor, *inputs: Tensor) -> Args:
        return (result,)


_exp = _Exp("exp")


@public
def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.exp`, with a quick kernel for complex input. For `exp(1j * x)`, `polar` is quicker.

    Args:
        input: Complex, of any shape, which the result keeps. Real input goes to torch's own.

    >>> safefft.exp(torch.tensor([1j]))
    tensor([0.5403+0.8415j])
    """
    if isinstance(input, Tensor) and not input.is_complex():
        return stock.exp(input, out=out)
    return _exp.call("exp", {"input": input}, out=out)


class _Sigmoid(Pointwise):
    def value(self, z: Tensor) -> Tensor:
        return torch.where(z.real < -_LARGE, stock.exp(z), stock.sigmoid(z))

    def pullback(self, grad: Tensor, z: Tensor) -> Value:
        # The slope is even, so take the side on which the exponential is small.
        small = stock.exp(torch.where(z.real < 0, z, -z))
        return times(grad, conj(stock.div(small, (1 + small).square())))


_sigmoid = _Sigmoid("sigmoid")


@public
def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.sigmoid`, which in torch is NaN for a complex input with a real part under −88.

    Args:
        input: Complex, of any shape, which the result keeps. Real input goes to torch's own.

    >>> safefft.sigmoid(torch.tensor([-200 + 0j, 0j]))
    tensor([0.0000+0.j, 0.5000+0.j])
    """
    if isinstance(input, Tensor) and not input.is_complex():
        return stock.sigmoid(input, out=out)
    return _sigmoid.call("sigmoid", {"input": input}, out=out)


# The slope of exprel is Σ cₖ·zᵏ. Under |z| = 1, twenty terms reach float64's precision.
_SLOPE_SERIES = [(k + 1) / math.factorial(k + 2) for k in range(20)]


def _exp_over(z: Tensor) -> Tensor:
    """eᶻ/z, which is finite a little further than eᶻ is."""
    most = torch.finfo(z.dtype).max
    z = tensor_of(mapped(z, lambda part: part.clamp(-most, most)))
    excess = (z.real - 1.4 * math.log(most)).clamp(min=0)  # past that, it only overflows
    root = stock.exp((z - excess) * 0.25)
    return tensor_of(times(times(stock.div(root, z) * root, root * root), excess.exp()))


class _Exprel(Pointwise):
    def value(self, z: Tensor) -> Tensor:
        value = torch.where(z.real > _LARGE, _exp_over(z), stock.div(z.expm1(), z))
        return torch.where(stock.abs(z) < 1e-9, 1 + z / 2, value)

    def pullback(self, grad: Tensor, z: Tensor) -> Value:
        is_near = stock.abs(z) < 1
        small, large = torch.where(is_near, z, 0), torch.where(is_near, 1, z)
        inverse = stock.div(torch.ones_like(z), large)
        far = tensor_of(times(_exp_over(large), 1 - inverse)) + inverse * inverse
        return times(grad, conj(torch.where(is_near, polynomial(_SLOPE_SERIES, small), far)))


_exprel = _Exprel("exprel")


@public
def exprel(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """(eᶻ − 1)/z, as in `scipy.special`. Its derivatives are accurate near 0, and at 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.

    >>> x = torch.tensor([-1e-5, 0.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.special.exprel(x).sum(), x)[0]
    tensor([0.5000, 0.5000])
    """
    return _exprel.call("exprel", {"input": input}, out=out)
