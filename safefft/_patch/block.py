"""What `patch()` and `trace()` return."""

import functools
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Block(AbstractContextManager[None]):
    """A context manager or a decorator, which warns if it is dropped without being either."""

    def __init__(self, name: str, make: Callable[[], AbstractContextManager[None]]) -> None:
        self._name, self._make, self._used = name, make, False
        self._open: list[AbstractContextManager[None]] = []
        caller = sys._getframe(2)
        self._line = caller.f_code.co_filename, caller.f_lineno

    def __enter__(self) -> None:
        self._used, context = True, self._make()
        context.__enter__()
        self._open.append(context)
        _entered.append(self)

    def __exit__(self, *exception: Any) -> bool | None:
        _entered.remove(self)
        return self._open.pop().__exit__(*exception)

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        self._used = True

        @functools.wraps(function)
        def inside(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with self._make():
                return function(*args, **kwargs)

        return inside

    def __del__(self) -> None:
        if not self._used:
            call = f"safefft.{self._name}()"
            message = f"{call} alone does nothing: write `with {call}:`, or decorate with @{call}"
            warnings.warn_explicit(message, UserWarning, *self._line)


# Otherwise a block that was entered by hand would end as soon as nothing else held it.
_entered: list[Block] = []
