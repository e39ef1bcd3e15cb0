"""What is going on around a tensor: tracers, transforms and autocast."""

import torch
from torch import Tensor

from .torch_internals import is_jit_tracing, is_transforming


def holds_data(x: Tensor) -> bool:
    """Whether x is an ordinary tensor, not one that a tracer or a transform made."""
    plain = type(x) in (Tensor, torch.nn.Parameter) and not x.is_meta
    return plain and not is_transforming()


def is_readable(x: Tensor) -> bool:
    """Whether Python may look at the values of x: no tracer records it, and no GPU must wait."""
    is_traced = torch.compiler.is_compiling() or is_jit_tracing()
    return not is_traced and x.is_cpu and holds_data(x)


def is_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)
