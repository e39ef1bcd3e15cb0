"""The `eps` argument: its checks, and its defaults, which docs/guard.md explains."""

from typing import Any

import torch
from torch import Tensor

from . import arguments, stock
from .arguments import REAL
from .errors import ArgumentError

Eps = float | Tensor | None

# Under these, squares underflow and torch's own gradients fail.
_DEFAULTS = {torch.bfloat16: 1e-18, torch.float32: 1e-18, torch.float64: 1e-150}
_STEEPEST_IN_FLOAT16 = 2.0**14  # a quarter of its largest number


def default_eps(dtype: torch.dtype, power: Any = 0.0, factor: Any = 1.0) -> Any:
    """For a derivative of size |factor|·|z|^(power − 1), with a power under 1.

    In float16 it is the |z| at which that reaches 2^14: a tensor, if the power or the factor is.
    """
    if REAL[dtype] != torch.float16:
        return _DEFAULTS[REAL[dtype]]
    if isinstance(factor, Tensor):
        factor = stock.abs(arguments.widened(factor.detach())).nan_to_num(0, 0)
    return (factor / _STEEPEST_IN_FLOAT16) ** (1 / (1 - power))


def checked_eps(op: str, eps: float | Tensor, *inputs: Tensor, name: str = "eps") -> float | Tensor:
    """A given `eps` for an op on `inputs`. A tensor's values go unread: that would stall a GPU."""
    working = arguments.working_dtype(arguments.precision(*inputs), complex=False)
    if not isinstance(eps, Tensor):
        value = arguments.number(op, name, eps)
        if not 0 <= value <= torch.finfo(working).max:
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
