"""For transforms with their origin at index n//2, in both domains."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.autograd import Args, Gradients, Operator
from .._core.context import check_storage


class _Shift(Operator):
    """`fftshift`, or its `inverse`, in one pass: torch's takes one for each dimension."""

    def compute(self, x: Tensor, dims: Sequence[int], inverse: bool) -> Tensor:
        check_storage(x)
        result = self.fake(x)
        # torch copies real rows twice as fast as complex ones.
        pair = [torch.view_as_real(t) if t.is_complex() else t for t in (x, result)]
        for halves in itertools.product((0, 1), repeat=len(dims)):
            source, target = pair
            for d, half in zip(dims, halves, strict=True):
                cut = (x.shape[d] + (not inverse)) // 2
                source = source.tensor_split([cut], d)[half]
                target = target.tensor_split([x.shape[d] - cut], d)[1 - half]
            target.copy_(source)
        return result

    def fake(self, x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    def portable(self, x: Tensor, dims: Sequence[int], inverse: bool) -> Tensor:
        if x.is_complex():
            return torch.view_as_complex(self.portable(torch.view_as_real(x), dims, inverse))
        for d in dims:
            index = torch.arange(x.shape[d], device=x.device) + (x.shape[d] + (not inverse)) // 2
            x = x.index_select(d, torch.where(index < x.shape[d], index, index - x.shape[d]))
        return x

    def keep(self, result: Tensor, x: Tensor, *options: Any) -> tuple[Args, Args]:
        return (), options

    def backward(self, grads: Any, needed: Sequence[bool], dims: Args, inverse: bool) -> Gradients:
        return [self.apply(grads[0], dims, not inverse)]

    def jvp(self, tangents: Gradients, *options: Any) -> Tensor:
        return self.apply(tangents[0], *options)

    def vmap(self, size: int, batch_dims: Any, x: Tensor, dims: Args, inverse: bool) -> Tensor:
        return self.apply(x.movedim(batch_dims[0], 0), tuple(d + 1 for d in dims), inverse)


shift = _Shift("shift", "(Tensor x, int[] dims, bool inverse) -> Tensor")


def about_centre(x: Tensor, dim: int, size: int) -> Tensor:
    """x cropped, or padded with zeros, so that its centre stays the centre."""
    if size == x.shape[dim]:
        return x
    before = size // 2 - x.shape[dim] // 2
    padding = [0, 0] * (x.ndim - 1 - dim) + [before, size - x.shape[dim] - before]
    return torch.constant_pad_nd(x, padding)
