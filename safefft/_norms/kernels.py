"""The kernels of norms and of normalisation: csrc/cpu/norms.cpp and csrc/cuda/norms.cuh."""

import enum
import math
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import stock
from .._core.arguments import REAL, contiguous, widened, working_dtype
from .._native.cuda.kernels import sample
from .._native.interface import Array, KernelCall, Run
from .scaling import Dims

Task = enum.IntEnum(
    "Task", "vector_norm vector_norm_backward normalize normalize_backward", start=0
)
_Stage = enum.IntEnum("_Stage", "whole sums results", start=0)

# A GPU thread takes about this many elements, unless there are vectors enough to fill the GPU.
_PIECE, _PLENTY = 32, 2**16


class _Vectors(NamedTuple):
    task: int
    outer: int
    length: int
    inner: int
    parts: int
    taper: float


class _OnCpu(NamedTuple):
    eps: float
    ord: float


class _OnGpu(NamedTuple):
    stage: int
    pieces: int
    summands: int


def fill(
    result: Tensor,
    task: Task,
    grad: Tensor | None,
    x: Tensor,
    eps: Tensor,
    ord: float,
    dims: Dims,
    taper: float,
) -> bool:
    """Compute `result` by a kernel. Returns whether there is one."""
    kernels, real = _native.kernels[x.device], working_dtype(x.dtype, complex=False)
    is_fit = x.is_cpu or (
        ord == 2 and real == eps.dtype == torch.float32 and eps.device == x.device
    )
    if not (kernels.are_native and is_fit and eps.ndim == 0 and x.numel()):
        return False
    order, (outer, length, inner) = _arrangement(x, dims)
    out, dtype = result, working_dtype(result.dtype, complex=result.is_complex())
    if result.dtype != dtype or not _in_order(result, order).is_contiguous():
        out = torch.empty_permuted(result.shape, order, dtype=dtype, device=x.device)
    tensors = {
        "x": contiguous(_in_order(widened(x), order)),
        "grad": None if grad is None else contiguous(_in_order(widened(grad), order)),
        "out": _in_order(out, order),
    }
    vectors = _Vectors(task, outer, length, inner, 1 + x.is_complex(), taper)
    if x.is_cpu:
        numbers = vectors, _OnCpu(eps.item(), ord)
        call = KernelCall("Vectors", real, numbers, _arrays(vectors, real))
        kernels.launch(call, **_as_reals(tensors))
    elif kernels.has(_gpu_call(vectors, _Stage.whole, 1, 0)):
        _launch_on_gpu(kernels.launch, vectors, eps, tensors)
    else:
        return False
    if out is not result:
        result.copy_(out)
    return True


def _arrangement(x: Tensor, dims: Dims) -> tuple[list[int], list[int]]:
    """An order of dimensions in which `dims` are together, if possible that of memory; and the
    counts of elements before, along and after them."""
    shape = x.shape
    order = sorted(range(x.ndim), key=x.stride().__getitem__, reverse=True)
    first = max([order.index(d) for d in dims if shape[d] > 1], default=0)
    before = [d for d in order[:first] if d not in dims]
    along, after = [d for d in order if d in dims], [d for d in order[first:] if d not in dims]
    sizes = [math.prod([shape[d] for d in group]) for group in (before, along, after)]
    return before + along + after, sizes


def _in_order(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else x.permute(order)


def _as_reals(tensors: dict[str, Tensor | None]) -> dict[str, Tensor | None]:
    return {
        name: torch.view_as_real(x) if x is not None and x.dtype is not REAL[x.dtype] else x
        for name, x in tensors.items()
    }


def _arrays(v: _Vectors, real: torch.dtype) -> dict[str, Array]:
    like_x, like_norms = (v.outer, v.length, v.inner, v.parts), (v.outer, v.inner)
    is_backward = v.task in (Task.vector_norm_backward, Task.normalize_backward)
    grad = like_norms if v.task == Task.vector_norm_backward else like_x
    return {
        "x": Array(real, like_x),
        "grad": Array(real, grad, is_used=is_backward),
        "out": Array(real, like_norms if v.task == Task.vector_norm else like_x),
    }


def _gpu_call(v: _Vectors, stage: _Stage, pieces: int, summands: int) -> KernelCall:
    sums = Array(torch.float64, (v.outer, summands, v.inner, 2), is_used=stage != _Stage.whole)
    arrays = {"eps": Array(torch.float32, ()), **_arrays(v, torch.float32), "sums": sums}
    numbers, threads = (v, _OnGpu(stage, pieces, summands)), v.outer * pieces * v.inner
    return KernelCall("Norms", torch.float32, numbers, arrays, threads=threads, trial=_trial)


def _launch_on_gpu(run: Run, v: _Vectors, eps: Tensor, given: dict[str, Tensor | None]) -> None:
    tensors = _as_reals(given) | {"eps": eps}
    if v.length <= _PIECE or (v.inner >= _PIECE and v.outer * v.inner >= _PLENTY):
        return run(_gpu_call(v, _Stage.whole, 1, 0), **tensors)
    pieces = -(-v.length // _PIECE)
    sums = eps.new_empty(v.outer, pieces, v.inner, 2, dtype=torch.float64)
    run(_gpu_call(v, _Stage.sums, pieces, pieces), **tensors, sums=sums)
    sums = sums if pieces <= _PIECE else sums.sum(1, keepdim=True).contiguous()
    return run(_gpu_call(v, _Stage.results, pieces, sums.shape[1]), **tensors, sums=sums)


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    got, expected = [], []
    for sizes in (50, 9, 10), (2, 750, 3):  # short vectors, and long ones
        x = sample(like, 0).view(sizes)
        got.append(torch.empty_like(x))
        vectors = _Vectors(Task.normalize, *sizes, parts=1, taper=0.0)
        _launch_on_gpu(run, vectors, like.new_zeros(()), {"x": x, "out": got[-1]})
        expected.append(stock.div(x, stock.vector_norm(x, 2, 1, True)))
    return got, expected
