"""What `patch()` and `trace()` return."""

import functools
import inspect
import sys
import types
import warnings
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])

# Puts the block in force. One use of a block calls it again whenever its generator is resumed.
Switch = Callable[[], AbstractContextManager[None]]


class Block(AbstractContextManager[None]):
    """A context manager or a decorator, which warns if it is dropped without being either."""

    def __init__(self, name: str, use: Callable[[], AbstractContextManager[Switch]]) -> None:
        self._name, self._use, self._used = name, use, False
        self._open: list[ExitStack] = []
        caller = sys._getframe(2)
        self._line = caller.f_code.co_filename, caller.f_lineno

    def __enter__(self) -> None:
        self._used = True
        with ExitStack() as stack:
            stack.enter_context(stack.enter_context(self._use())())
            self._open.append(stack.pop_all())
        _entered.append(self)

    def __exit__(self, *exception: Any) -> bool | None:
        _entered.remove(self)
        return self._open.pop().__exit__(*exception)

    def __call__(self, function: _F) -> _F:
        """As with `torch.no_grad`, a suspended function leaves the block until it is resumed."""
        self._used = True

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._use() as on, on():
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with self._use() as on:
                return (yield from _in_steps(function(*args, **kwargs), on))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._use() as on:
                return await _in_steps(function(*args, **kwargs), on)

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            with self._use() as on, suppress(StopAsyncIteration):
                items = function(*args, **kwargs)
                step = items.asend(None)
                while True:
                    item = await _in_steps(step, on)
                    try:
                        step = items.asend((yield item))
                    except BaseException as error:
                        step = items.athrow(error)

        kinds: dict[Callable[[Any], bool], Callable[..., Any]] = {
            inspect.isgeneratorfunction: generator,
            inspect.iscoroutinefunction: coroutine,
            inspect.isasyncgenfunction: async_generator,
        }
        wrapper = next((kinds[is_kind] for is_kind in kinds if is_kind(function)), plain)
        return cast(_F, functools.wraps(function)(wrapper))

    def __del__(self) -> None:
        if not self._used:
            call = f"safefft.{self._name}()"
            message = f"{call} alone does nothing: write `with {call}:`, or decorate with @{call}"
            warnings.warn_explicit(message, UserWarning, *self._line)


@types.coroutine
def _in_steps(steps: Any, on: Switch) -> Generator[Any, Any, Any]:
    """`yield from` a generator or a coroutine, in the block only while that runs."""
    resume, given = steps.send, None
    while True:
        with on():
            try:
                item = resume(given)
            except StopIteration as stop:
                return stop.value
        try:
            resume, given = steps.send, (yield item)
        except BaseException as error:
            resume, given = steps.throw, error


# Otherwise a block that was entered by hand would end as soon as nothing else held it.
_entered: list[Block] = []
