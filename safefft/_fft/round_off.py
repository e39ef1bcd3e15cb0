"""`chop=True`: where a spectrum is mathematically 0, an FFT leaves round-off. This sets it to 0."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.autograd import Args, Gradients, Operator, broadcast_batches, laid_out_like
from .._core.context import check_storage, may_be_differentiated
from .._core.eps import Eps
from .._core.plans import planned
from .._native.interface import DTYPES, THREADS, WARP, Array, KernelCall, Real, Run
from .._native.trials import sample
from .._pointwise import magnitude
from .._pointwise.pair import mapped, parts_of, tensor_of


def shares(dtype: torch.dtype) -> tuple[float, float]:
    """Of a transform's peak and of its rms. The most seen is 1u for tones, and 69u for flat
    spectra."""
    u = torch.finfo(dtype).eps / 2
    return 4 * u, 128 * u


def is_round_off(z: Tensor, dims: Sequence[int], times: float = 1) -> Tensor:
    """Which bins of the transforms over `dims` are under so many `times` their round-off. None is,
    beside a NaN or infinity."""
    parts, (of_peak, of_rms), dims = parts_of(z), shares(z.dtype), tuple(dims)
    largest = functools.reduce(torch.maximum, [part.abs().amax(dims, True) for part in parts])
    squares = functools.reduce(operator.add, [(part / largest).square() for part in parts])
    peak, mean = squares.amax(dims, True), squares.mean(dims, True)
    return squares < torch.maximum(peak * (times * of_peak) ** 2, mean * (times * of_rms) ** 2)


class _Rows(NamedTuple):
    rows: int
    length: int
    parts: int
    of_peak: Real
    of_rms: Real


@planned
def _plan(dtype: torch.dtype, rows: int, length: int) -> KernelCall:
    numbers = _Rows(rows, length, 1 + dtype.is_complex, *shares(dtype))
    array = Array(dtype.to_real(), (rows, length, numbers.parts))
    team, trial = WARP if length <= 2**10 else THREADS, functools.partial(_trial, length)
    on_a_gpu: Any = {"cpp_type": f"Chop<{DTYPES[array.dtype]}, {team}>", "threads": rows * team}
    arrays = {"x": array, "out": array}
    return KernelCall("Chop", array.dtype, [numbers], arrays, trial=trial, **on_a_gpu)


def _trial(length: int, run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    x = sample(like, 0).view(2, -1)[:, : min(length, 2250)].contiguous()
    x[:, 1::3] *= torch.finfo(x.dtype).eps / 8
    run(_plan(x.dtype, *x.shape), x=x, out=(out := torch.empty_like(x)))
    kept = ~is_round_off(x, [1])
    return [out, out.sign()], [x * kept, kept.to(x.dtype)]


class _Chop(Operator):
    """(z, dims). Its derivatives are the identity's."""

    def compute(self, z: Tensor, dims: Sequence[int]) -> Tensor:
        check_storage(z)
        result, length = self.fake(z), math.prod([z.shape[d] for d in dims])
        if z.numel() == 0:
            return result
        call, kernels = _plan(z.dtype, z.numel() // length, length), _native.kernels[z.device]
        # On a GPU one block walks a row, so a few long ones are left to torch.
        if not ((z.is_cpu or length**2 <= 2**16 * z.numel() < 2**50) and kernels.has(call)):
            return laid_out_like(result, self.portable(z, dims))
        # torch's FFT leaves its own dimensions innermost, so that this copies nothing.
        order = sorted(range(z.ndim), key=lambda d: (d in dims, -z.stride()[d]))
        source, target = z.permute(order).contiguous(), result.permute(order)
        out = target if target.is_contiguous() else torch.empty_like(source)
        x, y = (torch.view_as_real(t) if z.is_complex() else t for t in (source, out))
        kernels.launch(call, x=x, out=y)
        if out is not target:
            target.copy_(out)
        return result

    def fake(self, z: Tensor, *_: Any) -> Tensor:
        return torch.empty_like(z)

    def portable(self, z: Tensor, dims: Sequence[int]) -> Tensor:
        is_empty = is_round_off(z, dims)
        return tensor_of(mapped(z, lambda part: part.masked_fill(is_empty, 0)))

    def keep(self, result: Tensor, *args: Any) -> tuple[Args, Args]:
        return (), ()

    def backward(self, grads: Gradients, needed: Sequence[bool]) -> Gradients:
        return grads

    def jvp(self, tangents: Any) -> Tensor:
        return tangents[0].clone()  # the result may be edited in place

    def vmap(self, size: int, batch_dims: Sequence[Any], z: Tensor, dims: Sequence[int]) -> Tensor:
        return self.apply(z.movedim(batch_dims[0], 0), tuple(d + 1 for d in dims))


_CHOP = _Chop("chop", "(Tensor z, int[] dims) -> Tensor")


def chopped(z: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Transforms over `dims`, counted from the front, with their round-off set to 0."""
    return _CHOP.apply(z, dims)


class _LeavesZero(Operator):
    """A magnitude, given with its number's real part. Where it is 0, a loss that wants it larger
    moves that part. One that wants it smaller, such as an L1 penalty, leaves it alone."""

    def compute(self, size: Tensor, real: Tensor) -> Tensor:
        check_storage(size)
        return self.fake(size).copy_(size)

    def fake(self, size: Tensor, *_: Any) -> Tensor:
        return torch.empty_like(size)

    def keep(self, result: Tensor, size: Tensor, real: Tensor) -> tuple[Args, Args]:
        return (size,), ()

    def backward(self, grads: Any, needed: Sequence[bool], size: Tensor) -> Gradients:
        return grads[0], torch.where(size == 0, grads[0].clamp(max=0), 0)

    def jvp(self, tangents: Any, size: Tensor) -> Tensor:
        return tangents[0].clone()

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Tensor:
        return self.apply(*broadcast_batches(batch_dims, args))


_LEAVES_ZERO = _LeavesZero("leaves_zero", "(Tensor size, Tensor real) -> Tensor")


def abs_of_chopped(z: Tensor, *, eps: Eps = None) -> Tensor:
    """|z|, through which a chopped bin can learn, as it would have from its round-off."""
    size = magnitude.abs(z, eps=eps)
    return _LEAVES_ZERO.apply(size, z.real) if may_be_differentiated(z) else size
