"""What each public op tells `patch()` and `trace()` about itself, by its `@public` decorator."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from .shortcuts import entry
from .torch_internals import in_forward_mode, is_transforming

_P = ParamSpec("_P")
_R = TypeVar("_R")

Condition = Callable[..., bool]  # of a call's arguments


class Advice(str):
    """Something that `trace()` tells a user to do. A test follows each, and checks the result."""

    ALL: ClassVar[list["Advice"]] = []

    def __init__(self, text: str) -> None:
        self.ALL.append(self)


class Failure(NamedTuple):
    """A call that made a NaN or an infinity."""

    name: str  # of the op
    backward: bool
    value: complex | None  # the input there; for a division, the divisor
    makers: list[str | None]  # the op that each tensor argument came from
    second: Any  # the second argument, if there is one


def always(*args: Any, **kwargs: Any) -> bool:
    return True


def never(*args: Any, **kwargs: Any) -> bool:
    return False


def if_complex(*args: Any, **kwargs: Any) -> bool:
    for x in (*args, *kwargs.values()):
        if x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex):
            return True
    return False


def if_differentiated(*args: Any, **kwargs: Any) -> bool:
    if torch.is_grad_enabled():
        for x in (*args, *kwargs.values()):
            if isinstance(x, Tensor) and x.requires_grad:
                return True
    # Under vmap or forward mode, requires_grad does not tell.
    return in_forward_mode() or is_transforming()


def copy_to_keep(x: Any, *others: Any) -> Any:
    """A copy of `x` for our op to save, where torch's saves none and so lets the caller edit it."""
    return x.clone() if isinstance(x, Tensor) and if_differentiated(x, *others) else x


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    replaces: tuple[str, ...]
    when: Condition
    tapers: Condition
    patched: Callable[..., Any]
    advice: Advice | Callable[[Failure], str | None] | None
    has_kink: Condition
    pointwise: bool

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def takes_eps(self) -> bool:
        """Whether it has safefft's `eps`, which is keyword-only, rather than none or torch's."""
        eps = inspect.signature(self.function).parameters.get("eps")
        return eps is not None and eps.kind is eps.KEYWORD_ONLY


ENTRIES: list[Entry] = []


def public(
    *replaces: str,
    when: Condition = always,
    tapers: Condition = always,
    patched: Callable[..., Any] | None = None,
    advice: str | Callable[[Failure], str | None] | None = None,
    has_kink: Condition = never,
    pointwise: bool = True,
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Declare a public op.

    Args:
        replaces: Its names in torch, as function, method or operator: "abs", "linalg.norm".
        when: Which calls of those `patch()` takes.
        tapers: Which of them get the patch's `eps`. The others get 0.
        patched: What `patch()` calls, if it must do more than call the op to behave like torch.
        advice: What `trace()` says where torch's op fails; or a function that chooses what to say,
            which is asked about the values of our op too.
        has_kink: Which calls have a gradient of 0 at 0 for want of a direction.
        pointwise: Whether each result depends only on the inputs at its own position.
    """
    if isinstance(advice, str) and not isinstance(advice, Advice):
        advice = Advice(advice)

    def declare(function: Callable[_P, _R]) -> Callable[_P, _R]:
        op = entry(function)
        ENTRIES.append(
            Entry(op, replaces, when, tapers, patched or op, advice, has_kink, pointwise)
        )
        return op

    return declare
