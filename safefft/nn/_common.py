"""What the layers share: their attributes and reprs, and windows."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from .._core import arguments
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.options import choice

Window = str | Tensor | Callable[[int], Tensor]  # a NumPy array may stand for either tensor


def _sine_window(width: int, dtype: torch.dtype) -> Tensor:
    return torch.sin((torch.arange(width, dtype=torch.float64) + 0.5) * (math.pi / width)).to(dtype)


def _vorbis_window(width: int, dtype: torch.dtype) -> Tensor:
    return torch.sin(math.pi / 2 * _sine_window(width, torch.float64).square()).to(dtype)


def _povey_window(width: int, dtype: torch.dtype) -> Tensor:
    return torch.hann_window(width, periodic=False, dtype=dtype) ** 0.85


_WINDOWS: dict[str, Callable[..., Tensor]] = {
    "bartlett": torch.bartlett_window,
    "blackman": torch.blackman_window,
    "hamming": torch.hamming_window,
    "hann": torch.hann_window,
    "kaiser": torch.kaiser_window,
    "povey": _povey_window,
    "rectangular": torch.ones,
    "sine": _sine_window,
    "vorbis": _vorbis_window,
}


class InEachPrecision(NamedTuple):
    float32: Tensor
    float64: Tensor


Constant = Tensor | InEachPrecision


class Layer(torch.nn.Module):
    """A module that keeps its arguments as attributes of the same names."""

    _given: ClassVar[tuple[str, ...]] = ()  # those that each call gives to its function, by name
    # Setting one of these would have no effect, and so is an error.
    _fixed: ClassVar[tuple[str, ...]] = ()  # from which its constants or weights were built
    _renamed: ClassVar[Mapping[str, str]] = {}  # a peer's attributes, each with ours

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_settable(name)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._check_settable(name)
        super().register_buffer(name, tensor, persistent)

    def _check_settable(self, name: str) -> None:
        layer = type(self).__name__
        ours = self._renamed.get(name, name)
        if ours != name and ours not in self._fixed:
            raise AttributeError(f"{layer} does not use {name}; set {ours} instead")
        if ours in self._fixed and ours in vars(self):
            raise AttributeError(
                f"{layer}.{ours} cannot be changed, since the layer was built from it; "
                f"make a new {layer}"
            )

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._given}

    def extra_repr(self) -> str:
        """The arguments that are plain values, less those that are None."""
        ours = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("safefft."))
        values = {name: vars(self).get(name) for name in inspect.signature(ours).parameters}
        return ", ".join(f"{k}={v!r}" for k, v in values.items() if not (v is None or callable(v)))


def _is_torchs_window(function: Callable[..., Tensor]) -> bool:
    """Whether it is a named window or one of torch's, with the dtype left open."""
    if isinstance(function, functools.partial):
        return "dtype" not in function.keywords and _is_torchs_window(function.func)
    module = getattr(function, "__module__", None) or ""
    return function in _WINDOWS.values() or module.startswith("torch.signal.windows")


def width_of(window: Window, win_length: int | None) -> int | None:
    """`win_length`, which by default is the size of a window that is given by its values."""
    shape = getattr(window, "shape", None)
    return math.prod(shape) if win_length is None and shape is not None else win_length


def make_window(op: str, window: Window, width: int, name: str = "window") -> Constant:
    """A window from its name, a function of its width, or its values. One of torch's is made in
    each precision: in float32 it is then torchaudio's, and in float64 it has all its digits."""
    if isinstance(window, str):
        window = _WINDOWS[choice(op, name, window.removesuffix("_window"), _WINDOWS)]
    if callable(window) and _is_torchs_window(window):
        make: Callable[..., Tensor] = window
        return InEachPrecision(
            *[
                _checked(op, functools.partial(make, dtype=dtype), width, name)
                for dtype in (torch.float32, torch.float64)
            ]
        )
    return _checked(op, window, width, name)


def _checked(op: str, window: Tensor | Callable[[int], Tensor], width: int, name: str) -> Tensor:
    if callable(window):
        with torch.device("cpu"):  # the same values under any default device, meta too
            made = window(width)
        is_misplaced = isinstance(made, torch.nn.Parameter) and not torch.empty(0).is_cpu
        window = window(width) if is_misplaced else made  # a weight belongs on the default device
    if hasattr(window, "__array_interface__"):  # copied, since torch has no negative strides
        window = torch.tensor(window.copy(), device="cpu")  # type: ignore[attr-defined]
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
