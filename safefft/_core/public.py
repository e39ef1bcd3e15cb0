"""The decorator of every public function."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

_P = ParamSpec("_P")
_R = TypeVar("_R")

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def public(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make it like torch's own: one op to `__torch_function__`, which takes NumPy's names."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> _R:
        given = (*args, *kwargs.values()) if kwargs else args
        if kwargs and ("axis" in kwargs or "keepdims" in kwargs):
            kwargs = {_NUMPY_NAMES.get(name, name): x for name, x in kwargs.items()}
        if has_torch_function(given) and not is_dynamo_compiling():
            return handle_torch_function(call, given, *args, **kwargs)
        return function(*args, **kwargs)

    # torch.compile counts recompilations by code object, so each function needs its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return call
