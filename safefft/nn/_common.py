"""What the layers share: exact constants, windows, precision, checks and reprs."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import torch
from torch import Tensor

from .. import _arguments
from .._arguments import REAL, ArgumentError, ArgumentTypeError, working_dtype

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


class LayerWithConstants(Layer):
    """A module with windows or filters, which follow from its arguments.

    They are buffers, but stay out of `state_dict`, and are restored from an original after each
    cast or move. So `.half()` does not round them, and `to_empty()` does not lose them.
    """

    def __init__(self) -> None:
        super().__init__()
        self._originals: dict[str, Tensor] = {}

    def _register_constant(self, name: str, value: Tensor) -> None:
        if isinstance(value, torch.nn.Parameter):
            self.register_parameter(name, value)
            return
        self._originals[name] = value.detach().clone()
        self.register_buffer(
            name, self._restored(name, value.detach(), torch.empty(0)), persistent=False
        )

    def _constant(self, name: str, input: Tensor) -> Tensor:
        """A constant on the input's device and in its precision: nobody calls `.to()` on a loss."""
        value: Tensor = getattr(self, name)
        if (
            name not in self._constants()
            or not isinstance(input, Tensor)
            or input.dtype not in REAL
        ):
            return value
        dtype = working_dtype(input.dtype, complex=False)
        if value.device == input.device and value.dtype == dtype:
            return value
        if value.device == input.device or torch.compiler.is_compiling() or not holds_data(input):
            return self._restored(name, value, input)
        with torch.inference_mode(False):  # a later call may save it for backward
            value = self._buffers[name] = self._restored(name, value, input)  # to a GPU only once
        return value

    def _constants(self) -> list[str]:
        """Those that the user has not replaced by a parameter."""
        return [name for name in self._originals if name in self._buffers]

    def _restored(self, name: str, current: Tensor, like: Tensor) -> Tensor:
        """The original for `like`, but for whatever the user has changed in `current`."""
        target = (like.device, working_dtype(like.dtype, complex=False))
        original = self._originals[name].to(*target, copy=True)
        if current.is_meta:
            return original
        if current.shape != original.shape:
            return current.to(*target)
        current = current.to(like.device)
        kept = current == self._originals[name].to(current)
        return torch.where(kept, original, current.to(*target))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = {name: getattr(self, name) for name in self._constants()}
        super()._apply(fn, recurse)
        for name, old in before.items():
            if getattr(self, name) is not old:
                self._buffers[name] = self._restored(name, old, getattr(self, name))
        return self

    def _foreign_keys(self) -> Collection[str]:
        """Where the torchaudio or auraloss module of the same name saves these constants."""
        return ()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for key in self._foreign_keys():
            state_dict.pop(prefix + key, None)  # torch hands each module its own copy
        super()._load_from_state_dict(state_dict, prefix, *args)


def holds_data(x: Tensor) -> bool:
    """Whether x is an ordinary tensor, not one that a tracer or a transform made."""
    plain = type(x) in (Tensor, torch.nn.Parameter) and not x.is_meta
    return plain and not torch._C._are_functorch_transforms_active()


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
    return _arguments.tensor(op, name, window, real=True)


def without_autocast(x: Tensor) -> contextlib.AbstractContextManager[Any]:
    """A context in which matrix products keep their precision."""
    kind = x.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return contextlib.nullcontext()


def like_input(result: Tensor, input: Tensor) -> Tensor:
    """A real result in the dtype of a real input, so that half-precision models work."""
    keeps = input.is_floating_point() and not result.is_complex()
    return result.to(input.dtype) if keeps else result


def choice(op: str, name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in choices:
        raise ArgumentError(f"{op}: {name} must be one of {tuple(choices)}, got {value!r}")
    return value


def count(op: str, name: str, value: Any, least: int = 1) -> int:
    value = _arguments.integer(op, name, value)
    if value < least:
        raise ArgumentError(f"{op}: {name} must be at least {least}, got {value}")
    return value


def positive(op: str, name: str, value: Any) -> float:
    value = _arguments.number(op, name, value)
    if not 0 < value < math.inf:
        raise ArgumentError(f"{op}: {name} must be positive and finite, got {value}")
    return value


def non_negative(op: str, name: str, value: Any) -> float:
    value = _arguments.number(op, name, value)
    if not 0 <= value < math.inf:
        raise ArgumentError(f"{op}: {name} must be at least 0 and finite, got {value}")
    return value
