"""The calls of the kernels in csrc/formulas/norms.h and projections.h."""

import enum
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.arguments import HALF, REAL, contiguous, converted, widened, working_dtype
from .._core.plans import planned
from .._native.cpu import run_as_reference
from .._native.interface import DTYPES, Array, KernelCall, Real, Run
from .._native.trials import sample
from .scaling import Dims
from .tiles import Layout

# As in csrc/formulas/vectors.h. A backward follows its task. Then the arrays that each is given.
Task = enum.IntEnum(
    "Task", "Norm NormBackward Normalize NormalizeBackward Angle AngleBackward Focus", start=0
)
_ARRAYS = "x value", "x grad out", "x out", "x y out", "x y value", "x y grad out y_out", "x out"
_MOST_DIMS = 8  # that the extension reads
_LONGEST_SHORT, _MOST_SHORT_BYTES = 32, 128  # of a vector that one thread holds


class Job(NamedTuple):
    task: int
    ord: float
    eps: Real
    taper: Real
    eps_step: int = -1  # between the vectors' eps, if that is a tensor


def calls_for(
    job: Job, layout: Layout, dtype: torch.dtype, is_cpu: bool, unused: str = ""
) -> list[KernelCall]:
    """The launches. A CPU has none for half precision."""
    if 0 in layout[:3] or (dtype in HALF and (is_cpu or dtype.is_complex)):
        return []
    order, real = _order(job.ord), working_dtype(dtype, complex=False)
    if order == "AnyOrder" and not (is_cpu or 0.5 <= abs(job.ord) <= 1024):
        real = torch.float64  # such an order multiplies round-off
    is_angle = job.task in (Task.Angle, Task.AngleBackward)
    sums = 2 if is_angle else int((job.task, job.ord) != (Task.NormBackward, 1))
    length, used = layout.length, {*_ARRAYS[job.task].split()} - {unused}
    short = length if length <= min(_LONGEST_SHORT, _MOST_SHORT_BYTES // dtype.itemsize) else 0
    layouts = [layout]
    if not (is_cpu or short):
        layouts = layout.launches(dtype.itemsize, sums, "value" not in used)

    elements, vectors = (dtype, layout[:3]), (REAL[dtype], (layout.outer, layout.inner))
    kinds = dict.fromkeys(("x", "y"), elements) | dict.fromkeys(("grad", "value"), vectors)
    kinds |= dict.fromkeys(("out", "y_out"), elements)
    arrays = {name: Array(t, shape, is_used=name in used) for name, (t, shape) in kinds.items()}
    arrays["eps_at"] = Array(real, vectors[1] if job.eps_step else (), is_used=job.eps_step >= 0)
    arrays["sums"] = Array(real, (layouts[0].partial_sums(sums),), is_used=len(layouts) > 1)

    numbers = f"vectors::Numbers<{DTYPES[dtype]}, {DTYPES[real]}>"
    task = f"Angle<{numbers}" if is_angle else f"Norm<vectors::{order}<{numbers}>"
    return [
        KernelCall(
            "ComplexVectors" if dtype.is_complex else "Vectors",
            real,
            (each, job),
            arrays,
            cpp_type=f"Tiled<vectors::{task}, vectors::k{Task(job.task).name}>, {short}>",
            threads=each.threads(),
            trial=functools.partial(_trial, job, dtype, short),
        )
        for each in layouts
    ]


def _order(ord: float) -> str:
    """Its C++ type."""
    whole = {1.0: "One", 2.0: "Two", 3.0: "Three"}
    return "Infinite" if abs(ord) > 1e12 else whole.get(ord, "AnyOrder")


def _launch(run: Run, calls: list[KernelCall], **arrays: Any) -> None:
    if len(calls) > 1:
        arrays["sums"] = arrays["x"].new_empty(calls[0].arrays["sums"].shape, dtype=calls[0].dtype)
    for call in calls:
        run(call, **arrays)


def _trial(job: Job, dtype: torch.dtype, length: int, run: Run, like: Tensor) -> Any:
    """Against the CPU's kernel."""
    eps = 0 if job[:2] == (Task.NormBackward, 3) else 0.7123  # that order has no taper
    job, wide = Job(job.task, job.ord, eps, 0.8), widened(like.to(dtype)).dtype
    if _order(job.ord) == "AnyOrder":  # a mild order with the same kernel
        job = job._replace(ord=1.5 if 0.5 <= abs(job.ord) <= 1024 else 0.49)
    long = (100, 45, 1), (3, 1500, 1), (1, 750, 18)  # the last is in pieces
    got: list[Tensor] = []
    expected: list[Tensor] = []
    for sizes in ((281, length, 1), (7, length, 40)) if length else long:
        calls, ours = calls_for(job, Layout(*sizes), dtype, False), {}
        for seed, name in enumerate(_ARRAYS[job.task].split()):
            kind, shape = calls[0].arrays[name][:2]
            ours[name] = sample(like.to(kind), seed).repeat(3)[: math.prod(shape)]
        theirs = {name: widened(x).to("cpu", copy=True) for name, x in ours.items()}
        _launch(run, calls, **ours)
        _launch(run_as_reference, calls_for(job, Layout(*sizes), wide, True), **theirs)
        got += [x.cpu() for x in ours.values()]
        expected += theirs.values()
    return got, expected


@planned
def layout_of(shape: Dims, strides: Dims, dims: Dims) -> tuple[list[int] | None, Layout]:
    """An order of dimensions in which `dims` are together, if possible that of memory, or None if
    the tensor is dense as it is; and the sizes in that order."""
    if len(shape) > _MOST_DIMS:
        return None, Layout(0, 0, 0)
    order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
    first = max([order.index(d) for d in dims if shape[d] > 1], default=0)
    before = [d for d in order[:first] if d not in dims]
    along, after = [d for d in order if d in dims], [d for d in order[first:] if d not in dims]
    layout = Layout(*[math.prod([shape[d] for d in own]) for own in (before, along, after)])
    order = before + along + after
    moved = [d for d in order if shape[d] > 1]
    is_dense = all(strides[d] == math.prod(shape[d + 1 :]) for d in moved)
    return None if is_dense and moved == sorted(moved) else order, layout


_planned_calls = planned(calls_for)


def fill(result: Tensor, job: Job, grad: Any, x: Tensor, eps: Tensor | None, dims: Dims) -> bool:
    """Compute an op's `result` by a kernel, in any layout. Returns whether there is one."""
    kernels, (order, layout) = _native.kernels[x.device], layout_of(x.shape, x.stride(), dims)
    dtype = x.dtype
    if dtype in HALF and (x.is_cpu or x.is_complex()):
        dtype = working_dtype(dtype, complex=x.is_complex())
    if eps is not None and job.task != Task.Norm:
        is_each = eps.shape == tuple([1 if d in dims else n for d, n in enumerate(x.shape)])
        if eps.device != x.device or (eps.ndim and not is_each):
            return False
        job = job._replace(eps_step=int(is_each))
    calls = kernels.are_native and _planned_calls(job, layout, dtype, x.is_cpu)
    if not (calls and kernels.has(calls[0])):
        return False

    names, arrays = _ARRAYS[job.task].split(), calls[0].arrays
    given = {"x": x} if grad is None else {"x": x, names[1]: grad}
    given |= {"eps_at": eps} if eps is not None and job.eps_step >= 0 else {}
    whole, dtype = result, arrays[names[-1]].dtype
    if result.dtype != dtype or not (result.permute(order) if order else result).is_contiguous():
        whole = torch.empty_permuted(
            result.shape, order or [*range(x.ndim)], dtype=dtype, device=x.device
        )
    for name, t in (given | {names[-1]: whole}).items():
        t = converted(t, arrays[name].dtype)
        given[name] = contiguous(t.permute(order) if order and t.ndim else t)
    _launch(kernels.launch, calls, **given)
    if whole is not result:
        result.copy_(whole)
    return True


class Plan(NamedTuple):
    """A task and its backward on dense tensors, for a `recorder`."""

    calls: list[KernelCall]
    backward_calls: list[KernelCall]
    reduces: bool
    shape: Dims  # of the result
    formula: Callable[..., Tensor]

    def forward(self, x: Tensor, y: Tensor | None = None) -> Any:
        run = _native.kernels[x.device].launch
        if self.reduces:
            result = x.new_empty(self.shape, dtype=REAL[x.dtype])
            _launch(run, self.calls, x=x, y=y, value=result)
        else:
            _launch(run, self.calls, x=x, out=(result := torch.empty_like(x)))
        return result, (x,) if y is None else (x, y)

    def backward(self, grad: Tensor, x: Tensor, y: Tensor | None = None) -> Any:
        kernels, calls, grad = _native.kernels[x.device], self.backward_calls, contiguous(grad)
        if not kernels.has(calls[0]):
            return None
        out = torch.empty_like(x) if calls[0].arrays["out"].is_used else None
        y_out = torch.empty_like(x) if calls[0].arrays["y_out"].is_used else None
        own, y = (grad, y) if self.reduces else (None, grad)
        _launch(kernels.launch, calls, x=x, y=y, grad=own, out=out, y_out=y_out)
        return out, y_out


def plan_for(job: Job, x: Any, dims: Dims, shape: Dims, formula: Any, unused: str = "") -> Any:
    """A `Plan`, or nothing. x is a tensor's shape, strides, dtype and `is_cpu`."""
    order, layout = layout_of(x[0], x[1], dims)
    if order is not None or not (calls := calls_for(job, layout, x[2], x[3])):
        return ()
    backward = calls_for(job._replace(task=job.task + 1), layout, x[2], x[3], unused)
    return Plan(calls, backward, job.task != Task.Normalize, shape, formula)
