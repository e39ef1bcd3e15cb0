"""The errors for bad input, and warnings at the user's own line."""

import inspect
import warnings

import torch


# Both are RuntimeErrors too, since that is what code written for torch catches.
class ArgumentError(ValueError, RuntimeError):
    """An argument has a wrong value, shape or device."""


class ArgumentTypeError(TypeError, RuntimeError):
    """An argument has a wrong type or dtype."""


class LimitError(ArgumentError):
    """A size is far beyond any real use, and would exhaust the machine."""


class DimensionError(ArgumentError, IndexError):
    """An argument names a dimension that the tensor lacks."""


def warn(message: str) -> None:
    """However deep in safefft and torch this is."""
    if torch.compiler.is_compiling():
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("safefft", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
