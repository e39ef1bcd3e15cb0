"""Parts of the first derivatives of real ops, in a few passes that the compiler can fuse.

They are never differentiated. Where they can, they avoid masks, which are slow outside a compiler,
and `isnan`, which is slow inside one.
"""

import math
from fractions import Fraction

import torch
from torch import Tensor

from .._core import stock
from .split import nan_of, power


def sign(x: Tensor) -> Tensor:
    return x.sign().add_(nan_of(x))  # torch's sign of NaN is 0


def unless_zero(grad: Tensor, gradient: Tensor) -> Tensor:
    """`gradient`, but 0 wherever `grad` is."""
    return torch.ops.aten.threshold_backward(gradient, grad.abs(), 0)


def tapered(size: Tensor, eps: float | Tensor, order: int | Fraction) -> Tensor:
    """What to divide by in place of `size`: eps·(eps/size)^order under eps, and ∞ at 0."""
    tiny = torch.finfo(size.dtype).tiny
    if isinstance(eps, Tensor) or eps < tiny:  # else eps/0 is that ∞
        size = torch.threshold(size, 0, math.inf)
    if not isinstance(eps, Tensor) and eps == 0:
        return size
    # The bound keeps ordinary sizes from making subnormal numbers, which are slow.
    ratio = stock.div(eps, size.clamp(max=eps + tiny))
    if order == 2:  # eps comes first, to stay in range
        return (ratio * eps).mul_(ratio).clamp_(min=size)
    return (ratio if order == 1 else power(ratio, order)).mul_(eps).clamp_(min=size)


def times_quotient(grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """grad·a/b, though grad·a or a/b may leave the range."""
    product, info = grad * a, torch.finfo(a.dtype)
    fits = (product.abs() >= info.tiny) & (product.abs() <= info.max)
    return unless_zero(grad, torch.where(fits, product, a) / b * torch.where(fits, 1, grad))
