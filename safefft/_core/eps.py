"""The `eps` argument: its checks, and its defaults, which docs/guard.md explains."""

import torch
from torch import Tensor

from . import arguments
from .arguments import REAL, ArgumentError, precision

Eps = float | Tensor | None

_DEFAULTS = {
    torch.float16: 1e-4,
    torch.bfloat16: 1e-12,
    torch.float32: 1e-12,
    torch.float64: 1e-100,
}
# `patch()` runs code that its user cannot inspect, so it tapers only where squares underflow.
_PATCH_DEFAULTS = {
    torch.float16: 1e-4,
    torch.bfloat16: 1e-18,
    torch.float32: 1e-18,
    torch.float64: 1e-150,
}
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in (torch.float32, torch.float64)}


def default_eps(dtype: torch.dtype) -> float:
    return _DEFAULTS[REAL[dtype]]


def patch_eps(dtype: torch.dtype) -> float:
    return _PATCH_DEFAULTS[REAL[dtype]]


def resolve_eps(
    op: str, eps: Eps, *inputs: Tensor, name: str = "eps", like: torch.dtype | None = None
) -> float | Tensor:
    """The checked `eps` for an op on `inputs`. Its default is theirs, or that of the dtype `like`.

    A tensor's values go unread, since that would stall a GPU.
    """
    if eps is None:
        return _DEFAULTS[REAL[like or precision(*inputs)]]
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
