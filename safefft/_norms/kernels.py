"""The kernels of norms and of normalisation: csrc/cpu/norms.cpp and csrc/cuda/norms.cuh."""

import enum
import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import stock
from .._core.arguments import HALF, REAL, contiguous, widened, working_dtype
from .._core.plans import planned
from .._native.cuda.kernels import sample
from .._native.interface import THREADS, WARP, Array, KernelCall, Run
from .scaling import Dims

Task = enum.IntEnum(
    "Task", "vector_norm vector_norm_backward normalize normalize_backward", start=0
)
_WHOLE, _SUMS, _RESULTS = range(3)  # the stages on a GPU
_SECTOR = 32  # the bytes that a GPU reads at once
_PLENTY = 2**17  # threads, to fill a GPU


class _Vectors(NamedTuple):
    task: int
    outer: int
    length: int
    inner: int
    parts: int
    taper: float
    eps: float
    ord: float


class _Squads(NamedTuple):
    columns: int
    team: int
    stage: int
    pieces: int
    summands: int


def fill(
    result: Tensor,
    task: int,
    grad: Tensor | None,
    x: Tensor,
    eps: float | Tensor,
    ord: float,
    dims: Dims,
    taper: float,
) -> bool:
    """Compute `result` by a kernel. Returns whether there is one."""
    kernels, is_cpu = _native.kernels[x.device], x.is_cpu
    if not kernels.are_native:
        return False
    if not isinstance(eps, Tensor):
        number: float | None = eps
    elif eps.ndim == 0 and (is_cpu or (eps.dtype == torch.float32 and eps.device == x.device)):
        number = eps.item() if is_cpu else None  # a GPU's kernel reads it
    else:
        return False
    order, calls = _plan(task, x.shape, x.stride(), x.dtype, is_cpu, number, ord, dims, taper)
    if not (calls and kernels.has(calls[0])):
        return False

    whole = out = result
    if order is not None:
        if result.dtype in HALF or not result.permute(order).is_contiguous():
            dtype = working_dtype(result.dtype, complex=result.is_complex())
            whole = torch.empty_permuted(result.shape, order, dtype=dtype, device=x.device)
        x, out = contiguous(widened(x).permute(order)), whole.permute(order)
        grad = grad if grad is None else widened(grad).permute(order)
    grad = grad if grad is None else contiguous(grad)
    if is_cpu:
        kernels.launch(calls[0], x=_as_reals(x), grad=_as_reals(grad), out=_as_reals(out))
    else:
        _launch_on_gpu(kernels.launch, calls, x, grad, out, eps if number is None else None)
    if whole is not result:
        result.copy_(whole)
    return True


def _as_reals(x: Tensor | None) -> Tensor | None:
    return torch.view_as_real(x) if x is not None and x.is_complex() else x


@planned
def _plan(
    task: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: torch.dtype,
    is_cpu: bool,
    eps: float | None,
    ord: float,
    dims: Dims,
    taper: float,
) -> tuple[list[int] | None, list[KernelCall]]:
    """An order of dimensions in which `dims` are together, if possible that of memory, or None if
    the kernel takes x as it is; and the launches, if any. An `eps` of None is a tensor's."""
    order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
    first = max([order.index(d) for d in dims if shape[d] > 1], default=0)
    before = [d for d in order[:first] if d not in dims]
    along, after = [d for d in order if d in dims], [d for d in order[first:] if d not in dims]
    outer, length, inner = (math.prod([shape[d] for d in own]) for own in (before, along, after))
    order, real = before + along + after, working_dtype(dtype, complex=False)
    v = _Vectors(task, outer, length, inner, 1 + dtype.is_complex, taper, eps or 0.0, ord)
    if 0 in shape or not (is_cpu or (ord in (1, 2) and real == torch.float32)):
        return None, []
    calls = [_cpu_call(v, real)] if is_cpu else _gpu_calls(v, eps is None)
    is_dense = all(step == math.prod(shape[d + 1 :]) for d, step in enumerate(strides))
    return None if is_dense and order == sorted(order) and dtype not in HALF else order, calls


def _cpu_call(v: _Vectors, real: torch.dtype) -> KernelCall:
    like_x, like_norms = (v.outer, v.length, v.inner, v.parts), (v.outer, v.inner)
    is_backward = v.task in (Task.vector_norm_backward, Task.normalize_backward)
    grad = like_norms if v.task == Task.vector_norm_backward else like_x
    arrays = {
        "x": Array(real, like_x),
        "grad": Array(real, grad, is_used=is_backward),
        "out": Array(real, like_norms if v.task == Task.vector_norm else like_x),
    }
    return KernelCall("Vectors", real, [v], arrays)


def _gpu_calls(v: _Vectors, has_local_eps: bool) -> list[KernelCall]:
    """One launch; or two, if there are too few vectors to fill the GPU."""
    columns = min(_next_power_of_two(v.inner), WARP)
    fewest = min(_SECTOR // (4 * v.parts * columns), _next_power_of_two(v.length))
    team = min(max(_next_power_of_two(v.length // 8), fewest), THREADS // columns)
    threads = v.outer * -(-v.inner // columns) * columns * team
    # A thread has 16 elements at least, and each group reads more elements than partial sums.
    pieces = min(v.length // (16 * team), math.isqrt(v.length // 12))
    pieces = 1 if pieces < 4 or threads >= _PLENTY else pieces

    if v.task == Task.vector_norm_backward and v.ord == 1:  # its slopes need no sum
        stages, summands = [(_RESULTS, pieces)], 0
    elif pieces == 1:
        stages, summands = [(_WHOLE, 1)], 0
    else:
        last = 1 if v.task == Task.vector_norm else pieces  # which reads only the sums
        stages, summands = [(_SUMS, pieces), (_RESULTS, last)], pieces

    real, dtype = torch.float32, torch.complex64 if v.parts == 2 else torch.float32
    like_x, like_norms = (v.outer, v.length, v.inner), (v.outer, v.inner)
    arrays = {
        "x": Array(dtype, like_x),
        "grad": Array(dtype, like_x, is_used=v.task == Task.normalize_backward),
        "out": Array(dtype, like_x, is_used=v.task != Task.vector_norm),
        "norm_grad": Array(real, like_norms, is_used=v.task == Task.vector_norm_backward),
        "norm": Array(real, like_norms, is_used=v.task == Task.vector_norm),
        "eps_at": Array(real, (), is_used=has_local_eps),
        "sums": Array(real, (2, 3, v.outer, summands, v.inner), is_used=summands > 0),
    }
    return [
        KernelCall(
            "Norms",
            real,
            (v, _Squads(columns, team, stage, own, summands)),
            arrays,
            cpp_type=f"Norms<{'Aligned<float>' if v.parts == 2 else 'float'}, {v.ord:g}>",
            threads=threads * own,
            trial=functools.partial(_trial, dtype, v.ord),
        )
        for stage, own in stages
    ]


def _next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def _launch_on_gpu(
    run: Run, calls: list[KernelCall], x: Tensor, grad: Any, out: Any, eps: Any = None
) -> None:
    arrays = calls[0].arrays
    grad, norm_grad = (None, grad) if arrays["norm_grad"].is_used else (grad, None)
    out, norm = (None, out) if arrays["norm"].is_used else (out, None)
    sums = x.new_empty(*arrays["sums"].shape, dtype=REAL[x.dtype]) if len(calls) > 1 else None
    for call in calls:
        run(call, x=x, grad=grad, out=out, norm_grad=norm_grad, norm=norm, eps_at=eps, sums=sums)


def _trial(
    dtype: torch.dtype, ord: float, run: Run, like: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    got, expected = [], []
    for sizes in (500, 9, 1), (3, 1500, 1), (1, 750, 18):  # the last is in pieces
        x = sample(like.to(dtype), 0).repeat(math.prod(sizes) // 4500).view(sizes)
        got.append(torch.empty_like(x))
        v = _Vectors(Task.normalize, *sizes, 1 + dtype.is_complex, 0.0, 0.0, ord)
        _launch_on_gpu(run, _gpu_calls(v, False), x, None, got[-1])
        expected.append(stock.div(x, stock.vector_norm(x, ord, 1, True)))
    return got, expected
