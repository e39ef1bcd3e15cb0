"""Registers `torch.ops.safefft.*`. Exported programs name these ops, so none is ever removed."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import torch_internals

LIBRARY = torch.library.Library("safefft", "FRAGMENT")

operators: dict[str, Any] = {}  # each `Operator` by its name, as a compiled graph holds it


def define(
    name: str,
    schema: str,
    compute: Callable[..., Any],
    fake: Callable[..., Any],
    vmap: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register `safefft::name`. The dispatcher resolves conjugate and negative views for it."""
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, lambda *args: compute(*with_tuples(args)), "CompositeExplicitAutograd")
    op = getattr(torch.ops.safefft, name).default

    def traced(*args: Any) -> Any:
        # The class takes a second to import, so the rule waits until a compiler may need it.
        if (split := torch_internals.split_complex_class()) is not None:
            _accept_split_complex(op, split)
        return fake(*args)

    torch.library.register_fake(op, traced, lib=LIBRARY)
    if vmap is not None:
        torch.library.register_vmap(op, vmap, lib=LIBRARY)
    return op


@functools.cache
def _accept_split_complex(op: Any, split: Any) -> None:
    """The op joins the parts again, and so keeps its kernel. The compiler splits the results."""

    def joined(cls: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return func(*[torch.complex(x.re, x.im) if isinstance(x, split) else x for x in args])

    torch.library.register_torch_dispatch(op, split, joined, lib=LIBRARY)


def with_tuples(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dispatcher hands over lists, which cannot be a plan's key."""
    return tuple([tuple(x) if type(x) is list else x for x in args])
