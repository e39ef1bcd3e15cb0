"""The `eps` argument: its checks, and its defaults, which docs/guard.md explains."""

from typing import Any

import torch
from torch import Tensor

from . import arguments, stock
from .arguments import REAL, ArgumentError, precision

Eps = float | Tensor | None

# Under these, squares underflow and torch's own gradients fail.
_DEFAULTS = {torch.bfloat16: 1e-18, torch.float32: 1e-18, torch.float64: 1e-150}
_STEEPEST_IN_FLOAT16 = 2.0**14  # a quarter of its largest number
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in (torch.float32, torch.float64)}


def float16_eps(power: Any = 0.0, factor: Any = 1.0) -> Any:
    """The |z| at which a derivative of size |factor|·|z|^(power − 1) reaches 2^14.

    The power is under 1. Either may be a tensor, and then the result is one.
    """
    if isinstance(factor, Tensor):
        factor = stock.abs(arguments.widened(factor.detach())).nan_to_num(0, 0)
    return (factor / _STEEPEST_IN_FLOAT16) ** (1 / (1 - power))


def resolve_eps(
    op: str,
    eps: Eps,
    *inputs: Tensor,
    name: str = "eps",
    like: torch.dtype | None = None,
    power: float = 0.0,
    factor: float | Tensor = 1.0,
) -> float | Tensor:
    """The checked `eps` for an op on `inputs`. Its default is theirs, or that of the dtype `like`.

    `power` and `factor` describe the op's derivative for `float16_eps`. A tensor's values go
    unread, since that would stall a GPU.
    """
    if eps is None:
        return _DEFAULTS.get(REAL[like or precision(*inputs)]) or float16_eps(power, factor)
    working = arguments.working_dtype(precision(*inputs), complex=False)
    if not isinstance(eps, Tensor):
        value = arguments.number(op, name, eps)
        if not 0 <= value <= _LARGEST[working]:
            raise ArgumentError(
                f"{op}: {name} must be at least 0 and finite in {working}, got {eps}"
            )
        return value

    eps = arguments.tensor(op, name, eps, real=True)
    shape = arguments.broadcast_shape([x.shape for x in inputs])
    if shape is None or arguments.broadcast_shape([shape, eps.shape]) != shape:
        raise ArgumentError(
            f"{op}: {name} of shape {tuple(eps.shape)} does not broadcast to the input's {shape}"
        )
    return arguments.on_device(op, name, eps.detach(), inputs[0].device).to(working)
