"""Gradient clipping whose norm neither overflows nor underflows."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from .._core.arguments import REAL
from .._core.errors import ArgumentTypeError, warn
from .._norms.total import Group, Norm, clip_, grouped, total_norm

__all__ = ["clip_grad_norm_", "get_total_norm"]


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """`torch.nn.utils.clip_grad_norm_`: scale the gradients in place, and return their norm.

    Above a norm of 1.8e19, torch's overflows float32 and sets every gradient to 0. This one does
    not, and does not wait for a GPU. There float32 gradients are multiplied by one float32 factor,
    which loses digits if the norm is over 1e41 times `max_norm`.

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
    if not (groups := grouped(grad for x in given if (grad := x.grad) is not None)):
        return torch.tensor(0.0)
    norm = _checked_norm("clip_grad_norm_", groups, norm_type, error_if_nonfinite, foreach)
    clip_(groups, norm, float(max_norm))
    return norm.rounded(groups)


@torch.no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """`torch.nn.utils.get_total_norm`: the norm of all `tensors` as one vector, right wherever it
    fits. That of float16 is float32. The other arguments are those of `clip_grad_norm_`.

    >>> get_total_norm([torch.tensor([3e22]), torch.tensor([4e22])])
    tensor(5.0000e+22)
    """
    if not (groups := grouped([tensors] if isinstance(tensors, Tensor) else tensors)):
        return torch.tensor(0.0)
    norm = _checked_norm("get_total_norm", groups, norm_type, error_if_nonfinite, foreach)
    return norm.rounded(groups)


def _checked_norm(
    op: str, groups: list[Group], order: float, must_be_finite: bool, foreach: bool | None
) -> Norm:
    for x, *_ in groups:
        if x.dtype not in REAL:
            raise ArgumentTypeError(
                f"{op}: tensors must be floating point or complex, got {x.dtype}"
            )
    norm = total_norm(groups, float(order), foreach)
    if must_be_finite and not norm.size.isfinite():
        raise RuntimeError(
            f"The total norm of order {float(order)} is non-finite, because a gradient is NaN or "
            "infinite, so it cannot be clipped. To go on, pass error_if_nonfinite=False"
        )
    return norm
