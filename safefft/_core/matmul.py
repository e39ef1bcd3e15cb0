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


def is_exact(x: Tensor) -> bool:
    """Whether torch's own product would now keep all the digits of x."""
    return not (is_autocast(x) or (x.dtype == torch.float32 and _rounds_float32(x)))


class _Matmul(Operator):
    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b`, for real tensors of one dtype with at least two dimensions."""
        return self.apply(a, b)

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        check_storages((a, b))
        if a.dtype == torch.float32 and _rounds_float32(a):  # a setting that all threads share
            return self.compute(a.double(), b.double()).float()
        a, b = a.detach(), b.detach()  # or torch copies one, for the sake of its own backward
        if not is_autocast(a):
            return (a @ b).contiguous()
        with torch.autocast(a.device.type, enabled=False):
            return (a @ b).contiguous()

    def fake(self, a: Tensor, b: Tensor) -> Tensor:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return a.new_empty(*batch, a.shape[-2], b.shape[-1])

    def keep(self, result: Tensor, a: Tensor, b: Tensor) -> tuple[Args, Args]:
        tensors = a if may_need_derivative(b) else None, b if may_need_derivative(a) else None
        return tensors, tuple([(x.shape, x.stride(-2) == 1) for x in (a, b)])

    def backward(self, grads: Any, needed: Sequence[bool], *kept: Any) -> Gradients:
        (grad,), (a, b, like_a, like_b) = grads, kept
        return [
            self._gradient(grad, b.mT, *like_a) if needed[0] else None,
            self._gradient(a.mT, grad, *like_b) if needed[1] else None,
        ]

    def _gradient(self, a: Tensor, b: Tensor, shape: torch.Size, is_transposed: bool) -> Tensor:
        """a @ b, laid out like the factor that it is for, so that its backward copies nothing."""
        if is_transposed:
            return self(b.mT, a.mT).sum_to_size(*shape[:-2], shape[-1], shape[-2]).mT
        return self(a, b).sum_to_size(shape)

    def jvp(self, tangents: Gradients, a: Tensor, b: Tensor, *_: Any) -> Tensor:
        pairs = (tangents[0], b), (a, tangents[1])
        terms = [self(x, y) for x, y in pairs if x is not None and y is not None]
        return functools.reduce(operator.add, terms)

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Tensor:
        return self(*broadcast_batches(batch_dims, args))


matmul = _Matmul("matmul", "(Tensor a, Tensor b) -> Tensor")
