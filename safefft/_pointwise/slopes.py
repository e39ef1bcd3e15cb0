"""The slope of a user's elementwise function of real numbers, which may work in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from .._core.context import is_static
from .._core.torch_internals import is_transforming, unwatched

Function = Callable[[Tensor], Tensor]


def with_slope(
    f: Function, at: Tensor, like: Tensor, create_graph: bool = False
) -> tuple[Tensor, Tensor]:
    """f and f′ at `at`, in the shape of `like`.

    By reverse mode, so that the slope is NaN wherever f's backward would be.
    """
    if torch.compiler.is_compiling() or is_transforming():
        y, pull_back, *_ = torch.func.vjp(lambda x: f(x.clone()), torch.zeros_like(like) + at)
        return y, _by_parts(y, lambda seeds: pull_back(seeds)[0])
    with torch.enable_grad():  # torch.func refuses to run under checkpointing
        x = torch.empty_like(like).copy_(at.detach().requires_grad_())
        edge = get_gradient_edge(x)
        y = f(x)
        return y, slope_of(y, edge, create_graph)


def slope_of(y: Tensor, x: GradientEdge, create_graph: bool = False) -> Tensor:
    """From y's graph, which it keeps. The edge stands for x as it was before f ran."""

    def pulled(seeds: Tensor) -> Tensor:
        slope = None
        if y.requires_grad:
            with unwatched(), torch.autograd.set_detect_anomaly(False):  # the caller mends a NaN
                (slope,) = torch.autograd.grad(y, x, seeds, True, create_graph, allow_unused=True)
        return torch.zeros_like(y.real) if slope is None else slope

    return _by_parts(y, pulled)


def _by_parts(y: Tensor, pulled: Function) -> Tensor:
    """A gradient of 1 gives the slope of y's real part, and one of i that of its imaginary part."""
    one = y.new_ones(())
    slope = pulled(one.expand_as(y))
    if not y.is_complex():
        return slope
    # Not by `torch.complex`, which the DTensor of torch 2.10 lacks.
    return torch.view_as_complex(torch.stack([slope, pulled((one * 1j).expand_as(y))], -1))


def has_parameters(y: Tensor, x: GradientEdge) -> bool:
    """Whether y's graph leads to a leaf by any way but through x."""
    waiting: list[Any] = [get_gradient_edge(y).node] if y.requires_grad else []
    seen = {None, x.node}
    while waiting:
        if (node := waiting.pop()) not in seen:
            if not node.next_functions:
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False


def exported_slope(f: Function, at: float, like: Tensor) -> Tensor:
    """f′(at), which broadcasts to `like`. `torch.export` has only forward mode, and that would fix
    a dynamic size at its present value."""
    x = like.new_ones([n if is_static(n) else 1 for n in like.shape])
    return torch.func.jvp(lambda x: f(x.clone()), (x * at,), (x,))[1]
