"""What the layers share: exact constants, windows, precision, checks and reprs."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import ArgumentError, ArgumentTypeError, working_dtype
from .._core.torch_internals import is_transforming

Window = str | Tensor | Callable[[int], Tensor]

_WINDOWS = {
    name: getattr(torch, f"{name}_window")
    for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")
}


class Layer(torch.nn.Module):
    """A module whose repr lists the attributes in `_shown`, less those that are None."""

    _shown: ClassVar[tuple[str, ...]] = ()

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self._shown}
        return ", ".join(f"{name}={v!r}" for name, v in values.items() if v is not None)


def holds_data(x: Tensor) -> bool:
    """Whether x is an ordinary tensor, not one that a tracer or a transform made."""
    plain = type(x) in (Tensor, torch.nn.Parameter) and not x.is_meta
    return plain and not is_transforming()


def is_readable(x: Tensor) -> bool:
    """Whether Python may look at the values of x: no tracer records it, and no GPU must wait."""
    return not torch.compiler.is_compiling() and x.is_cpu and holds_data(x)


def make_window(op: str, window: Window, width: int, name: str = "window") -> Tensor:
    """A window from its name, a function of its width, or its values."""
    if isinstance(window, str):
        window = _WINDOWS[choice(op, name, window.removesuffix("_window"), _WINDOWS)]
    if callable(window):
        if window in _WINDOWS.values():  # models are sometimes built under a half default dtype
            dtype = working_dtype(torch.get_default_dtype(), complex=False)
            window = functools.partial(window, dtype=dtype)  # type: ignore[call-arg]
        with torch.device("cpu"):  # its values are needed even if the model is built on meta
            window = window(width)
    if not isinstance(window, Tensor):
        raise ArgumentTypeError(
            f"{op}: {name} must be a name, a function or a tensor, got {type(window).__name__}"
        )
    if window.shape != (width,):
        raise ArgumentError(
            f"{op}: {name} must be 1-D of size win_length={width}, got shape {tuple(window.shape)}"
        )
    if window.is_meta and not isinstance(window, torch.nn.Parameter):
        raise ArgumentError(f"{op}: a {name} on meta has no values; pass a name or a function")
    return arguments.tensor(op, name, window, real=True)


def is_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def without_autocast(x: Tensor) -> contextlib.AbstractContextManager[Any]:
    """A context in which matrix products keep their precision."""
    return (
        torch.autocast(x.device.type, enabled=False) if is_autocast(x) else contextlib.nullcontext()
    )


def like_input(result: Tensor, input: Tensor) -> Tensor:
    """A real result in the dtype of a real input, so that half-precision models work."""
    keeps = input.is_floating_point() and not result.is_complex()
    return result.to(input.dtype) if keeps else result


def choice(op: str, name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in choices:
        raise ArgumentError(f"{op}: {name} must be one of {tuple(choices)}, got {value!r}")
    return value


def count(op: str, name: str, value: Any, least: int = 1) -> int:
    value = arguments.integer(op, name, value)
    if value < least:
        raise ArgumentError(f"{op}: {name} must be at least {least}, got {value}")
    return value


def positive(op: str, name: str, value: Any) -> float:
    value = arguments.number(op, name, value)
    if not 0 < value < math.inf:
        raise ArgumentError(f"{op}: {name} must be positive and finite, got {value}")
    return value


def non_negative(op: str, name: str, value: Any) -> float:
    value = arguments.number(op, name, value)
    if not 0 <= value < math.inf:
        raise ArgumentError(f"{op}: {name} must be at least 0 and finite, got {value}")
    return value
