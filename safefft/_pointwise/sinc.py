"""sin(πx)/(πx), whose derivatives cancel near 0."""

import math

import torch
from torch import Tensor

from .._core import stock
from .._core.public import public
from .base import Pointwise
from .building_blocks import polynomial

# sinc(x) = Σ cₖ·x^(2k). Under |x| = 1/2, twelve terms reach float64's precision.
_SERIES = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(12)]
_SLOPE_SERIES = [2 * k * c for k, c in enumerate(_SERIES)][1:]


def _split(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where x is near 0; x there; and x elsewhere. Each is harmless where it goes unused."""
    near = stock.abs(x) < 0.5
    return near, torch.where(near, x, 0), torch.where(near, 1, x)


def _half_turns(x: Tensor) -> tuple[Tensor, Tensor]:
    """An angle and a sign that have the sine and cosine of πx. Rounding πx would lose digits."""
    whole = x.real.round()
    return (x - whole) * math.pi, 1 - 2 * (whole % 2)


class _Sinc(Pointwise):
    native = ("real forward", "real backward")

    def value(self, x: Tensor) -> Tensor:
        angle, sign = _half_turns(x)
        value = stock.div(angle.sin() * (sign / math.pi), x)
        return torch.where(stock.abs(x) < 1e-9, 1, value)

    def pullback(self, grad: Tensor, x: Tensor) -> Tensor:
        near, small, large = _split(x)
        angle, sign = _half_turns(large)
        far = (angle.cos() - angle.sin() / math.pi / large) * sign / large
        slope = torch.where(near, small * polynomial(_SLOPE_SERIES, small * small), far)
        if slope.is_complex():  # which overflows far from the real axis, and may be masked
            slope = torch.where((grad == 0) & x.isfinite() & ~slope.isfinite(), 0, slope)
        return grad * slope.conj_physical()


_sinc = _Sinc("sinc")


@public
def sinc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.sinc`: sin(πx)/(πx). Its derivatives are accurate near 0, and at 0.

    Args:
        input: Real or complex, of any shape, which the result keeps.

    >>> x = torch.tensor([1e-6], requires_grad=True)
    >>> torch.autograd.grad(safefft.sinc(x).sum(), x)[0]
    tensor([-3.2899e-06])
    """
    return _sinc.call("sinc", {"input": input}, out=out)
