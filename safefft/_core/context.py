"""Questions about what is going on around a tensor; and the check of its storage.

`is_eager()` asks about the thread, `is_plain(x)` about a tensor, and `is_readable(x)` whether
Python may look at its values.
"""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .errors import ArgumentError
from .torch_internals import in_forward_mode, is_eager, is_jit_tracing, is_wrapper

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_plain(x: Tensor) -> bool:
    """Whether x is just its memory: no subclass, conjugate or negative view, or stand-in."""
    try:
        return type(x) in _PLAIN_TYPES and not (x.is_conj() or x.is_neg()) and x.data_ptr() != 0
    except RuntimeError:  # a transform's wrapper has no address
        return False


def is_readable(x: Tensor) -> bool:
    """Whether no tracer would record a look at the values, and no GPU must wait for it."""
    return is_eager() and x.is_cpu and is_plain(x)


def is_differentiating() -> bool:
    """Whether what runs now may itself be differentiated, in either mode."""
    return torch.is_grad_enabled() or in_forward_mode()


def may_need_derivative(x: Tensor) -> bool:
    # A compiled graph enters forward mode without telling `forward_ad`.
    return x.requires_grad or not (is_eager() and is_plain(x))


def may_be_differentiated(x: Tensor) -> bool:
    """Whether derivatives by x may be taken, now or from a recorded graph."""
    is_traced = torch.compiler.is_compiling() or is_jit_tracing()
    return is_traced or (is_differentiating() and may_need_derivative(x))


def is_exporting_without_dynamo() -> bool:
    """Under Dynamo, older torch says that it is exporting whenever it compiles."""
    return torch.compiler.is_exporting() and not is_dynamo_compiling()


def is_static(size: int) -> bool:
    """Whether a choice by this size is free. If it is being traced, that would limit its range."""
    if not torch.compiler.is_compiling():
        return True
    from torch.fx.experimental.symbolic_shapes import has_static_value  # imports sympy

    return has_static_value(size)


def is_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def check_storage(x: Tensor) -> None:
    """Raise unless all of x is in memory. Sharded training frees tensors that stay in use, and
    torch's own calls then crash."""
    if is_dynamo_compiling() or type(x) not in _PLAIN_TYPES or is_wrapper(x):
        return
    try:
        held = x.untyped_storage().nbytes()
    except RuntimeError:  # it has none
        return
    span = x.numel()
    if span and not x.is_contiguous():
        steps = x.stride()
        span = 1 + sum(map(operator.mul, x.shape, steps)) - sum(steps)
    needed = (x.storage_offset() + span) * x.itemsize
    if needed > held and span and x.device.type in ("cpu", "cuda"):
        raise ArgumentError(
            f"a tensor of shape {tuple(x.shape)} needs {needed} bytes, but its storage has {held}: "
            "it was freed or resized while still in use"
        )


def check_storages(values: Iterable[Any]) -> None:
    for x in values:
        if isinstance(x, Tensor):
            check_storage(x)
