"""The thin way into a public function: its checks run once, and like calls skip them.

A function is watched the first time that it gets plain tensors of some form. If its result came
straight from one op on its tensors, later calls go straight to that op. So the checks of
such a function must depend only on forms and options; anything else it does, it must `log`.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from . import arguments, plans
from .arguments import REAL
from .torch_internals import is_plain_call

_P = ParamSpec("_P")
_R = TypeVar("_R")

# torch's builtins take these too.
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    result: Any  # None for a call that is made for its effect, on tensors alone


_calls: ContextVar[list[_Call] | None] = ContextVar("calls", default=None)
is_watched = _calls.get


def log(function: Callable[..., Any], args: tuple[Any, ...], result: Any = None) -> None:
    if (calls := _calls.get()) is not None:
        calls.append(_Call(function, args, result))


def call(function: Callable[..., _R], *args: Any) -> _R:
    """Make and log a call that stands for all the rest of a public function."""
    if is_dynamo_compiling() or _calls.get() is None:
        return function(*args)
    token = _calls.set(None)
    try:
        result = function(*args)
    finally:
        _calls.reset(token)
    log(function, args, result)
    return result


def warn(message: str) -> None:
    """A warning that later calls give too."""
    if not is_dynamo_compiling():
        log(functools.partial(arguments.warn, message), ())
        arguments.warn(message)


def entry(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a function public: one op to `__torch_function__`, like torch's own, and quick."""

    def make(*_: Any) -> _Shortcut:
        return _Shortcut()

    @functools.wraps(function)
    def public(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        given: tuple[Any, ...] = args
        if kwargs:
            kwargs = {_NUMPY_NAMES.get(k, k): v for k, v in kwargs.items()}  # type: ignore[assignment]
            given = (*args, *kwargs.values(), tuple(kwargs))
        if is_dynamo_compiling():
            return function(*args, **kwargs)
        if has_torch_function(given):
            return handle_torch_function(public, given, *args, **kwargs)
        shortcut = plans.find(make, given) if is_plain_call() else None
        if shortcut is None or not shortcut.is_possible or is_watched() is not None:
            return function(*args, **kwargs)
        if shortcut.run is None:
            return shortcut.learn(lambda: function(*args, **kwargs), given)
        return shortcut.run(given)

    # torch.compile counts recompilations by code object, so each function needs its own.
    public.__code__ = public.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return public


class _Shortcut:
    is_possible = True
    run: Callable[[tuple[Any, ...]], Any] | None = None

    def learn(self, call: Callable[[], _R], given: tuple[Any, ...]) -> _R:
        if not plans.may_be_kept(given):
            return call()
        calls: list[_Call] = []
        token = _calls.set(calls)
        try:
            result = call()
        finally:
            _calls.reset(token)
        self.run = _replay(calls, given, result)
        self.is_possible = self.run is not None
        return result


def _replay(calls: list[_Call], given: tuple[Any, ...], result: Any) -> Callable[..., Any] | None:
    """What repeats the calls on other arguments like `given`, if that is all it takes."""
    tensors = [x for x in given if isinstance(x, Tensor)]
    places = {id(x): i for i, x in enumerate(given) if isinstance(x, Tensor)}
    if not calls or calls[-1].result is not result or len(places) != len(tensors):
        return None
    if any(x.is_cuda and REAL[x.dtype].itemsize == 2 for x in tensors if x.dtype in REAL):
        return None  # autocast has a say
    run, args, _ = calls[-1]  # the ops that it is made of have ended before it
    count = sum(isinstance(x, Tensor) for x in args)
    options, effects = args[count:], [call for call in calls if call.result is None]
    used = [*args[:count], *[x for effect in effects for x in effect.args]]
    if not all(id(x) in places for x in used) or {*map(id, args[:count])} != places.keys():
        return None
    steps = [(effect.function, [places[id(x)] for x in effect.args]) for effect in effects]
    positions = [places[id(x)] for x in args[:count]]

    def replay(given: tuple[Any, ...]) -> Any:
        for effect, needed in steps:
            effect(*map(given.__getitem__, needed))
        return run(*map(given.__getitem__, positions), *options)

    return replay
