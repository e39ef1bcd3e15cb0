"""The 2-norm of real vectors and its first derivatives, in a few passes that the compiler can fuse.

They are never differentiated. Each takes the arguments of its op in operators.py, less the order.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .._core import stock
from .scaling import Dims, inner


def _lifted_norm(x: Tensor, dims: Dims) -> tuple[Tensor, Tensor]:
    """lift·‖x‖, which is neither subnormal nor near to overflow, and the power of two `lift`."""
    unit = 2.0 ** (math.frexp(torch.finfo(x.dtype).max)[1] // 32)  # 2^4 in float32
    # The compiler makes these one pass. The shift is too small to count, and spares an underflow.
    up, plain, down = (inner(y, y, dims) for y in (x * unit**25, x, x * unit**-20 + unit**-15))

    def by_size(if_small: Any, otherwise: Tensor, if_large: Any) -> Tensor:
        return torch.where(
            plain > unit**30, if_large, torch.where(plain < unit**-25, if_small, otherwise)
        )

    size, ones = stock.sqrt(by_size(up, plain, down)), torch.ones_like(plain)
    size, lift = size * by_size(unit**-17, ones, unit**12), by_size(unit**8, ones, unit**-8)
    # Inductor stores what `as_strided` is given, and else would work it out for each element.
    return size.as_strided(size.shape, size.stride()), lift.as_strided(lift.shape, lift.stride())


def norm(x: Tensor, eps: float | Tensor, dims: Dims) -> Tensor:
    size, lift = _lifted_norm(x, dims)
    return size / lift


def norm_backward(grad: Tensor, x: Tensor, eps: float | Tensor, dims: Dims) -> Tensor:
    size, lift = _lifted_norm(x, dims)
    return (x * lift).div_(size.masked_fill(size == 0, math.inf)) * grad


def _divisor(x: Tensor, eps: float | Tensor, dims: Dims) -> tuple[Tensor, Tensor, Tensor]:
    """lift·max(‖x‖, eps), the lift, and ‖x‖."""
    size, lift = _lifted_norm(x, dims)
    length = size / lift
    return torch.where(length < eps, eps, size), lift.masked_fill(length < eps, 1), length


def normalize(x: Tensor, eps: float | Tensor, dims: Dims) -> Tensor:
    divisor, lift, _ = _divisor(x, eps, dims)
    return (x * lift).div_(divisor)


def normalize_backward(
    grad: Tensor, x: Tensor, eps: float | Tensor, dims: Dims, taper: float
) -> Tensor:
    divisor, lift, length = _divisor(x, eps, dims)
    y = (x * lift).div_(divisor)
    along = inner(grad, y, dims).masked_fill(length < eps, 0)
    factor = lift * (length.clamp(max=taper) / taper).square() if taper else lift
    return (grad - y * along).div_(divisor).mul_(factor)
