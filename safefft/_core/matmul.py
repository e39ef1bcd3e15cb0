"""A matrix product that neither autocast nor TF32 rounds, in its value or in any derivative.

Turning autocast off around `@` is not enough: its backward runs under the autocast of the call to
`backward()`, or in a compiled graph under that of the forward pass.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .autograd import Args, Gradients, Operator, broadcast_batches
from .context import check_storages, is_autocast, may_need_derivative


def _rounds_float32(x: Tensor) -> bool:
    backend = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
    return (x.is_cuda or x.is_cpu) and backend.matmul.fp32_precision in ("tf32", "bf16")


class _Matmul(Operator):
    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b`, for real tensors of one dtype with at least two dimensions."""
        return self.apply(a, b)

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        check_storages((a, b))
        if a.dtype == torch.float32 and _rounds_float32(a):  # a setting that all threads share
            return self.compute(a.double(), b.double()).float()
        if not is_autocast(a):
            return (a @ b).contiguous()
        with torch.autocast(a.device.type, enabled=False):
            return (a @ b).contiguous()

    def fake(self, a: Tensor, b: Tensor) -> Tensor:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return a.new_empty(*batch, a.shape[-2], b.shape[-1])

    def keep(self, result: Tensor, a: Tensor, b: Tensor) -> tuple[Args, Args]:
        return (a if may_need_derivative(b) else None, b if may_need_derivative(a) else None), ()

    def backward(self, grads: Any, needed: Sequence[bool], a: Tensor, b: Tensor) -> Gradients:
        (grad,) = grads  # autograd sums over the dimensions that were broadcast
        return [self(grad, b.mT) if needed[0] else None, self(a.mT, grad) if needed[1] else None]

    def jvp(self, tangents: Gradients, a: Tensor, b: Tensor) -> Tensor:
        pairs = (tangents[0], b), (a, tangents[1])
        terms = [self(x, y) for x, y in pairs if x is not None and y is not None]
        return functools.reduce(operator.add, terms)

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Tensor:
        return self(*broadcast_batches(batch_dims, args))


matmul = _Matmul("matmul", "(Tensor a, Tensor b) -> Tensor")
