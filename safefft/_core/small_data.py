"""Lets `trace()` see how much of an op's input lies under its eps."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from . import shortcuts, stock
from .arguments import PLAIN_TYPES, check_storage, has_memory, widened
from .torch_internals import dispatch_modes, is_jit_tracing, without_transforms

Sizes = Callable[..., Tensor]

# Set while `trace()` runs. It takes (op, keyword, eps, measure).
observer: Callable[[str, str, float | Tensor, Callable[[], Tensor | None]], None] | None = None


def radius(*parts: Tensor) -> Tensor:
    return functools.reduce(stock.hypot, [stock.abs(widened(x)) for x in parts])


def root(x: Tensor) -> Tensor:
    """The size whose square is `x`."""
    return stock.sqrt(radius(x))


def notice(
    op: str, eps: float | Tensor, *inputs: Tensor, sizes: Sizes = radius, keyword: str = "eps"
) -> None:
    """Tell the observer that `op` compares `sizes(*inputs)` with eps, if a gradient is wanted."""

    def tell(*inputs: Tensor) -> None:
        if observer and torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
            observer(op, keyword, eps, lambda: _measured(inputs, sizes))

    if not torch.compiler.is_compiling():
        shortcuts.log(tell, inputs)
        tell(*inputs)


def _measured(inputs: tuple[Tensor, ...], sizes: Sizes) -> Tensor | None:
    """The sizes, or None if there are no numbers to read, or a tracer would record the reading."""
    if dispatch_modes() or is_jit_tracing() or without_transforms is None:
        return None
    values = [torch.func.debug_unwrap(x) for x in inputs]
    for x in values:
        if type(x) not in PLAIN_TYPES or x.is_meta or not x.numel():
            return None
        if x.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        if has_memory(x):
            check_storage(x)
    if len(values) > 1 and any(x.ndim != y.ndim for x, y in zip(inputs, values, strict=True)):
        return None  # vmap's dimensions may not line up
    with without_transforms(), torch.no_grad():
        return sizes(*[x.detach() for x in values])
