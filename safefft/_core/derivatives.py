"""The derivatives of a function in plain torch, taken from inside an op's own rules."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .torch_internals import is_transforming

Gradients = Sequence[Tensor | None]


def several(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def one_or_several(results: Sequence[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def pull_back(
    function: Callable[..., Any], grads: Gradients, args: Sequence[Any], needed: Sequence[bool]
) -> Gradients:
    """The gradients of the `needed` arguments. A result may lack dimensions of its gradient."""
    wanted = [i for i, want in enumerate(needed) if want]
    given = {k: grad for k, grad in enumerate(grads) if grad is not None}

    def used(*inputs: Tensor) -> list[Tensor]:
        replaced = dict(zip(wanted, inputs, strict=True))
        results = several(function(*[replaced.get(i, x) for i, x in enumerate(args)]))
        return [results[k].expand(grad.shape) for k, grad in given.items()]

    if is_transforming():
        found = torch.func.vjp(used, *[args[i] for i in wanted])[1](list(given.values()))
    else:  # torch.func refuses to run under checkpointing
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Views tell the arguments apart where they are one tensor, or one comes from another.
            inputs = [args[i].view_as(args[i]).requires_grad_() for i in wanted]
            pairs = [
                p for p in zip(used(*inputs), given.values(), strict=True) if p[0].requires_grad
            ]
        if not pairs:
            return []
        results, seeds = zip(*pairs, strict=True)
        found = torch.autograd.grad(results, inputs, seeds, None, create_graph, allow_unused=True)
    by_position = dict(zip(wanted, found, strict=True))
    return [by_position.get(i) for i in range(len(args))]


def push_forward(
    function: Callable[..., Any], tangents: Gradients, args: Sequence[Any], like: Any
) -> Any:
    """The tangents of the results, which have the shapes of `like`."""
    duals = [
        x if t is None else forward_ad.make_dual(x.clone(), t, level=0)  # x may overlap itself
        for x, t in zip(args, tangents, strict=True)
    ]
    found = [forward_ad.unpack_dual(y, level=0).tangent for y in several(function(*duals))]
    pushed = [
        torch.zeros_like(y) if t is None else t.expand(y.shape)
        for t, y in zip(found, several(like), strict=True)
    ]
    return tuple(pushed) if isinstance(like, tuple) else pushed[0]
