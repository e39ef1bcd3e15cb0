"""What is going on around a tensor: tracers, transforms and autocast."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from .torch_internals import is_transforming


def holds_data(x: Tensor) -> bool:
    """Whether x is an ordinary tensor, not one that a tracer or a transform made."""
    plain = type(x) in (Tensor, torch.nn.Parameter) and not x.is_meta
    return plain and not is_transforming()


def is_readable(x: Tensor) -> bool:
    """Whether Python may look at the values of x: no tracer records it, and no GPU must wait."""
    return not torch.compiler.is_compiling() and x.is_cpu and holds_data(x)


def is_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def without_autocast(x: Tensor) -> contextlib.AbstractContextManager[Any]:
    """A context in which matrix products keep their precision."""
    return (
        torch.autocast(x.device.type, enabled=False) if is_autocast(x) else contextlib.nullcontext()
    )
