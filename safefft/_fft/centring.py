"""For transforms with their origin at index n//2, in both domains."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import onnx
from .._core.autograd import Args, Gradients, Operator
from .._core.context import check_storage, is_static


class _Shift(Operator):
    """`fftshift`, or its `inverse`, in one pass: torch's takes one for each dimension.

    A `signed` shift also negates every other sample along each dimension of even size: in the
    result of the inverse, and so in the input of its adjoint.
    """

    def __init__(self, name: str, signed: bool) -> None:
        super().__init__(name, "(Tensor x, int[] dims, bool inverse) -> Tensor")
        self.signed = signed

    def compute(self, x: Tensor, dims: Sequence[int], inverse: bool) -> Tensor:
        check_storage(x)
        result = self.fake(x)
        # torch copies real rows twice as fast as complex ones.
        pair = [torch.view_as_real(t) if t.is_complex() else t for t in (x, result)]
        signed = [d for d in dims if self.signed and x.shape[d] % 2 == 0]
        sizes = tuple([n // 2 if d in signed else 1 for d, n in enumerate(x.shape)])
        signs = _checkerboard(sizes, x.is_complex(), pair[0].dtype, x.device) if signed else None
        for halves in itertools.product((0, 1), repeat=len(dims)):
            (source, target), sign = pair, 1
            for d, half in zip(dims, halves, strict=True):
                cut = (x.shape[d] + (not inverse)) // 2
                source = source.tensor_split([cut], d)[half]
                target = target.tensor_split([x.shape[d] - cut], d)[1 - half]
                sign *= (-1) ** cut if d in signed and half != inverse else 1
            if signs is None:
                target.copy_(source)
            else:  # added to 0, since the phase of −0 is π
                torch.addcmul(signs.new_zeros(()), source, signs, value=sign, out=target)
        return result

    def fake(self, x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    def portable(self, x: Tensor, dims: Sequence[int], inverse: bool) -> Tensor:
        """For a shift that is not signed."""
        if x.is_complex():
            return torch.view_as_complex(self.portable(torch.view_as_real(x), dims, inverse))
        for d in dims:
            size = x.shape[d]
            source = onnx.arange(size, x.device) - (size + int(inverse)) // 2
            x = x.index_select(d, torch.where(source < 0, source + size, source))
        return x

    def keep(self, result: Tensor, x: Tensor, *options: Any) -> tuple[Args, Args]:
        return (), options

    def backward(self, grads: Any, needed: Sequence[bool], dims: Args, inverse: bool) -> Gradients:
        return [self.apply(grads[0], dims, not inverse)]

    def jvp(self, tangents: Gradients, *options: Any) -> Tensor:
        return self.apply(tangents[0], *options)

    def vmap(self, size: int, batch_dims: Any, x: Tensor, dims: Args, inverse: bool) -> Tensor:
        return self.apply(x.movedim(batch_dims[0], 0), tuple(d + 1 for d in dims), inverse)


_shift, _signed_shift = _Shift("shift", signed=False), _Shift("signed_shift", signed=True)


def _checkerboard(
    sizes: tuple[int, ...], has_parts: bool, dtype: torch.dtype, device: torch.device
) -> Tensor:
    signs = torch.ones(*sizes, *[2] * has_parts, dtype=dtype, device=device)
    for d in [d for d, size in enumerate(sizes) if size > 1]:
        signs.movedim(d, 0)[1::2].neg_()
    return signs


def centred(transform: Callable[[Tensor], Tensor], x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """`fftshift(transform(ifftshift(x)))`. To negate every other sample of a signal shifts its
    spectrum by half, so along a dimension of even size the second pass is saved."""
    if onnx.is_exporting() or not all(is_static(x.shape[d]) for d in dims):
        return _shift.apply(transform(_shift.apply(x, dims, True)), dims, False)
    y = transform(_signed_shift.apply(x, dims, True))
    odd = tuple([d for d in dims if x.shape[d] % 2])
    return _shift.apply(y, odd, False) if odd else y
