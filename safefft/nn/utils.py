"""Gradient clipping whose norm cannot overflow."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._core import stock
from .._core.arguments import REAL, working_dtype
from .._core.context import is_readable
from .._core.errors import warn
from .._core.missing import hook_for
from .._core.torch_internals import multiply_each, multiply_each_

__all__ = ["clip_grad_norm_", "get_total_norm"]

_MOST_COPIED = 2**28  # bytes at a time


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """`torch.nn.utils.clip_grad_norm_`: scale the gradients in place, and return their norm.

    Above a norm of 1.8e19, torch's overflows float32 and sets every gradient to 0. This one clips
    any finite gradients, and does not wait for a GPU.

    Args:
        parameters: The tensors whose `.grad` is clipped.
        max_norm: The largest norm that the gradients may have together.
        norm_type: The norm's order.
        error_if_nonfinite: Whether a NaN or an infinity in a gradient is an error. That does wait.
        foreach: Whether to take the norms in few launches; by default, where torch can.

    >>> weight = torch.zeros(2, requires_grad=True)
    >>> weight.grad = torch.tensor([3e22, 4e22])
    >>> clip_grad_norm_(weight, 1.0), weight.grad
    (tensor(5.0000e+22), tensor([0.6000, 0.8000]))
    """
    given = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not given and isinstance(parameters, Iterator):
        warn("clip_grad_norm_: parameters is an empty generator, so nothing is clipped")
    grads = [x.grad for x in given if x.grad is not None]
    norm, scale = _scaled_norm(grads, float(norm_type), error_if_nonfinite, foreach)
    factor = (float(max_norm) / (norm + 1e-6 * scale) * scale).clamp(max=1)
    for group in _groups(grads):
        local = factor.to(group[0].device)
        if group[0].dtype == torch.float16:  # in which the factor may underflow
            for grad in group:
                grad.copy_(grad.float() * local)
        else:
            multiply_each_(group, local)
    return norm / scale


@torch.no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """`torch.nn.utils.get_total_norm`: the norm of all `tensors` as one vector, finite wherever it
    fits. That of float16 is float32. The other arguments are those of `clip_grad_norm_`.

    >>> get_total_norm([torch.tensor([3e22]), torch.tensor([4e22])])
    tensor(5.0000e+22)
    """
    given = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    norm, scale = _scaled_norm(given, float(norm_type), error_if_nonfinite, foreach)
    return norm / scale


def _scaled_norm(
    tensors: list[Tensor], order: float, must_be_finite: bool, foreach: bool | None
) -> tuple[Tensor, Tensor | float]:
    """The norm times a scale, and that scale: 1, unless torch's norm overflows."""
    is_double = any(REAL.get(x.dtype) == torch.float64 for x in tensors)
    widest = torch.float64 if is_double else torch.float32
    tensors = [  # so that all have one range
        x.to(working_dtype(widest, complex=x.is_complex()))
        if is_double or x.dtype == torch.float16
        else x
        for x in tensors
    ]
    norm = stock.get_total_norm(tensors, order, False, foreach)
    if math.isinf(order) or (is_readable(norm) and not norm.isinf()):
        scale: Tensor | float = 1.0
    else:
        # One scale serves up to order 2. That spares the peak, which an empty shard lacks.
        shrink = torch.full_like(norm, 2.0 ** (-768 if is_double else -96))
        if order > 2:
            shrink = 1 / stock.get_total_norm(tensors, math.inf, False, foreach).clamp(min=1)
        copies = (multiply_each(g, shrink.to(g[0].device)) for g in _groups(tensors))
        norms = [stock.get_total_norm(group, order, False, foreach) for group in copies]
        shrunk, is_over = stock.get_total_norm(norms, order, False, foreach), norm.isinf()
        is_over = is_over & shrunk.isfinite()  # else a gradient is infinite, and so is the norm
        norm, scale = torch.where(is_over, shrunk, norm), torch.where(is_over, shrink, 1)
    if must_be_finite and not norm.isfinite():
        raise RuntimeError(
            f"The total norm of order {order} is non-finite, because a gradient is NaN or "
            "infinite, so it cannot be clipped. To go on, pass error_if_nonfinite=False"
        )
    return norm, scale


def _groups(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Tensors of one device and dtype, few enough to be copied at once."""
    groups: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
    sizes: dict[tuple[torch.device, torch.dtype], int] = {}
    for x in tensors:
        key = x.device, x.dtype
        groups.setdefault(key, []).append(x)
        sizes[key] = sizes.get(key, 0) + x.numel() * x.itemsize
        if sizes[key] >= _MOST_COPIED:
            del sizes[key]
            yield groups.pop(key)
    yield from groups.values()


if not TYPE_CHECKING:  # which would then accept any name
    __getattr__ = hook_for(__name__)
