"""The functions that take the places of torch's while a patch is on."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._core import torch_internals
from .._core.errors import ArgumentError, ArgumentTypeError, LimitError
from .routes import Function, Route, Settings, routes

# torch's argument parser takes numpy's names too.
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x2": "other"}
_TOOLS = ("safefft._trace", "safefft._patch", "safefft._probe")  # which call users' functions
_FIRST = ("input", "x", "a", "x1", "A")


@functools.cache
def replacements(
    open_blocks: Callable[[], Sequence[Settings]],
) -> list[tuple[Any, str, Function, Function]]:
    """Each attribute to replace: its owner, its name, torch's function and the stand-in."""
    return [
        (owner, name, getattr(owner, name), _stand_in(owner, name, route, open_blocks))
        for owner, name, route in routes()
    ]


def _stand_in(
    owner: Any, name: str, route: Route, open_blocks: Callable[[], Sequence[Settings]]
) -> Function:
    stock, (parameters, when, run, can_take) = getattr(owner, name), route
    names = tuple(p.name for p in parameters)
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    least, most = sum(p.default is p.empty for p in positional), len(positional)

    def bound(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The arguments, with the required ones by position; None if torch is to run or refuse."""
        if kwargs.get("out") is not None:
            return None
        kwargs = {
            names[0] if key in _FIRST else _KEYWORDS.get(key, key): x
            for key, x in kwargs.items()
            if key != "out"
        }
        if len(args) > most or any(key not in names[len(args) :] for key in kwargs):
            return None
        if any(key not in kwargs for key in names[len(args) : least]):
            return None
        return (*args, *[kwargs.pop(key) for key in names[len(args) : least]]), kwargs

    def ours(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
        if kwargs or not least <= len(args) <= most:
            if (found := bound(args, kwargs)) is None:
                return None
            args, kwargs = found
        # The quickest test comes first: an optimizer makes several calls for every weight.
        if not (when(*args, **kwargs) and can_take(*args, *kwargs.values())):
            return None
        newest = open_blocks()[-1:]  # a copy, since another thread may end the block
        if not newest or (not is_dynamo_compiling() and _caller_is_exempt()):
            return None
        try:
            return run(newest[0], stock, *args, **kwargs)
        except LimitError:
            raise
        except (ArgumentError, ArgumentTypeError):  # torch may take what we refuse
            return None

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        result = ours(args, kwargs)
        # One line calls torch, because `torch.jit.trace` checks that its runs took the same lines.
        return stock(*args, **kwargs) if result is None else result

    # These let pickle find it, and TorchScript compile torch's function in its place.
    stand_in.__name__, stand_in.__doc__ = name, stock.__doc__
    stand_in.__module__ = owner.__module__ if owner is Tensor else owner.__name__
    stand_in.__qualname__ = f"Tensor.{name}" if owner is Tensor else name
    if builtin := torch_internals.find_builtin(stock):
        torch_internals.register_builtin(stand_in, builtin)
    vars(stand_in)["__prepare_scriptable__"] = lambda: stock
    return stand_in


def _caller_is_exempt() -> bool:
    if _is_exempt(sys._getframe(3).f_globals.get("__name__") or ""):
        return True
    if torch_internals.is_eager():
        return False
    # `torch.func.functionalize` refuses every `autograd.Function`, and so our ops.
    levels = [level.key() for level in torch_internals.transform_stack() or ()]
    return torch_internals.is_jit_tracing() or torch_internals.TransformType.Functionalize in levels


@functools.cache
def _is_exempt(module: str) -> bool:
    is_ours = module.startswith("safefft.") and not module.startswith(_TOOLS)
    return is_ours or module.startswith(torch_internals.COMPILER_MODULES)
