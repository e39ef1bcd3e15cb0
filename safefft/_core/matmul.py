"""A matrix product that autocast does not round, in its value or in any derivative.

Turning autocast off around `@` is not enough: its backward runs under the autocast of the call to
`backward()`, or in a compiled graph under that of the forward pass.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .autograd import Args, Gradients, Operator, broadcast_batches, may_need_derivative
from .context import is_autocast


class _Matmul(Operator):
    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b`, for real tensors of one dtype with at least two dimensions."""
        return self.apply(a, b)

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        if not is_autocast(a):
            return (a @ b).contiguous()
        with torch.autocast(a.device.type, enabled=False):
            return (a @ b).contiguous()

    def fake(self, a: Tensor, b: Tensor) -> Tensor:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return a.new_empty(*batch, a.shape[-2], b.shape[-1])

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        a, b = args
        return (a if may_need_derivative(b) else None, b if may_need_derivative(a) else None), ()

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        (grad,), (a, b) = grads, kept  # autograd sums over the dimensions that were broadcast
        return [self(grad, b.mT) if needed[0] else None, self(a.mT, grad) if needed[1] else None]

    def jvp(self, tangents: Gradients, kept: Args) -> Tensor:
        pairs = (tangents[0], kept[1]), (kept[0], tangents[1])
        terms = [self(a, b) for a, b in pairs if a is not None and b is not None]
        return functools.reduce(operator.add, terms)

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Tensor:
        return self(*broadcast_batches(dims, args))


matmul = _Matmul("matmul", "(Tensor a, Tensor b) -> Tensor")
