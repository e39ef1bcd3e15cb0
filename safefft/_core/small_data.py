"""Notices when the taper, meant for a few elements near a pole, covers all of an op's input."""

import collections
import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from . import shortcuts, stock
from .arguments import PLAIN_TYPES, check_storage, has_memory, warn, widened
from .torch_internals import dispatch_modes, is_jit_tracing, without_transforms

Sizes = Callable[..., Tensor]

# While `trace()` runs, it looks at every call instead: (op, keyword, eps, measure).
observer: Callable[[str, str, float | Tensor, Callable[[], Tensor | None]], None] | None = None

# For each op, and whether it ran on a CPU: how many calls it has had, and which to look at next.
_schedules: dict[tuple[str, bool], list[float]] = collections.defaultdict(lambda: [0, 1])


def radius(*parts: Tensor) -> Tensor:
    return functools.reduce(stock.hypot, [stock.abs(widened(x)) for x in parts])


def root(x: Tensor) -> Tensor:
    """The size whose square is `x`."""
    return stock.sqrt(radius(x))


def notice(
    op: str,
    given: object,
    eps: float | Tensor,
    *inputs: Tensor,
    sizes: Sizes = radius,
    keyword: str = "eps",
) -> None:
    """Warn once if a gradient is wanted, no eps was `given`, and all `sizes(*inputs)` are under it.

    Calls are looked at ever more rarely, and on a GPU, which must wait for the answer, only once.
    """
    if torch.compiler.is_compiling():
        return
    look = functools.partial(_look, op, given, eps, sizes, keyword)
    shortcuts.log(look, inputs)
    look(*inputs)


def _look(
    op: str, given: object, eps: float | Tensor, sizes: Sizes, keyword: str, *inputs: Tensor
) -> None:
    is_wanted = inputs[0].requires_grad or inputs[-1].requires_grad  # there are two at most
    if not is_wanted or not torch.is_grad_enabled():
        return
    if observer is not None:
        observer(op, keyword, eps, lambda: _measured(inputs, sizes))
    elif given is None and isinstance(eps, float) and eps > 0:
        on_cpu = inputs[0].is_cpu
        schedule = _schedules[op, on_cpu]
        schedule[0] += 1
        if schedule[0] >= schedule[1] and (found := _measured(inputs, sizes)) is not None:
            # Not doubling, which would never reach one of three calls that take turns.
            schedule[1] = schedule[0] * 3 // 2 + 1 if on_cpu else math.inf
            if 0 < (largest := found.max().item()) < eps:
                _schedules[op, True] = _schedules[op, False] = [0, math.inf]
                warn(
                    f"safefft.{op}: all of the input lies under the default {keyword} of {eps:g} "
                    f"(its largest size is {largest:.3g}), so every gradient is tapered. If data "
                    f"this small is meant, pass {keyword}={smaller_eps(largest)}, or scale it up."
                )


def smaller_eps(size: float) -> str:
    """An eps that leaves data of this size alone."""
    return f"{10.0 ** (math.floor(math.log10(size)) - 3):.0e}"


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
