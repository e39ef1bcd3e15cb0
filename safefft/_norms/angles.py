"""The angle between two vectors."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._core import arguments, onnx
from .._core.context import is_eager, is_plain
from .._core.eps import Eps, checked_eps, default_eps
from .._core.errors import ArgumentError
from .._core.plans import planned
from .._core.public import public
from .._core.recorder import recorder
from .._pointwise.building_blocks import taper_ratio
from .._pointwise.operands import operands, rounded
from .._pointwise.pair import Pair, parts_of
from .._pointwise.phase import atan2
from .kernels import Job, Task, plan_for
from .operators import has_float64, norm_op, unit_vectors


@public
def vector_angle(a: Tensor, b: Tensor, dim: int = -1, *, eps: Eps = None) -> Tensor:
    """The angle between vectors, from 0 to π. Unlike `acos` of their cosine, it keeps the digits of
    its value and its gradient near both ends. At the ends themselves the gradient is 0.

    Args:
        a, b: They broadcast. A complex vector counts as a real one of twice the length. A vector
            of zeros is at π/2 to any other.
        dim: The dimension of the vectors, which the result lacks.
        eps: The length under which a vector's gradient tapers.

    >>> safefft.vector_angle(torch.tensor([1, 1e-4]), torch.tensor([1.0, 0]))
    tensor(1.0000e-04)
    """
    op = "vector_angle"
    (a, b), precision = operands(op, {"a": a, "b": b}, ("tensor", "tensor"))
    limit = default_eps(precision) if eps is None else checked_eps(op, eps, a, b)
    (d,) = arguments.dimensions(op, arguments.integer(op, "dim", dim), max(a.ndim, b.ndim))
    if onnx.is_exporting() and (a.is_complex() or b.is_complex()):  # as real vectors
        parts = torch.broadcast_tensors(*parts_of(Pair.of(a)), *parts_of(Pair.of(b)))
        return vector_angle(torch.cat(parts[:2], d), torch.cat(parts[2:], d), d, eps=eps)
    a, b = (a, b) if is_eager() and a.shape == b.shape else torch.broadcast_tensors(a, b)
    if a.shape[d] == 0:
        raise ArgumentError(f"{op}: the vectors along dim={dim} are empty")
    if is_eager() and is_plain(a) and is_plain(b) and not isinstance(limit, Tensor):
        dtype = arguments.working_dtype(precision, complex=a.is_complex() or b.is_complex())
        # A tensor from inference mode cannot be kept for backward.
        a, b = (t.to(dtype, copy=t.is_inference()).contiguous() for t in (a, b))
        unused = "out" if not a.requires_grad else "" if b.requires_grad else "y_out"
        plan = _plan(a.shape, a.stride(), dtype, a.is_cpu, limit, d, unused)
        if plan and _native.kernels[a.device].has(plan.calls[0]):
            return rounded(_record(plan, a, b), precision)
    return rounded(_angle(a, b, eps=limit, dim=d), precision)


@planned
def _plan(*options: Any) -> Any:
    *x, eps, dim, unused = options
    shape, formula = x[0][:dim] + x[0][dim + 1 :], functools.partial(_angle, eps=eps, dim=dim)
    return plan_for(Job(Task.Angle, 2, eps, 0), x, (dim,), shape, formula, unused)


def _angle(a: Tensor, b: Tensor, *, eps: float | Tensor, dim: int) -> Tensor:
    def length(x: Tensor) -> Tensor:
        return norm_op(x, 0.0, 2.0, (dim,))

    def direction(x: Tensor) -> Tensor:
        fixed = x.detach()
        ratio = taper_ratio(size := length(fixed), eps + size.new_zeros(()))
        return unit_vectors(fixed + (x - fixed) * ratio.square(), (dim,))

    # The gap between two directions has the error of each, which in float64 is too small to show.
    real = torch.float64 if has_float64(a) else arguments.precision(a, b)
    dtype = arguments.working_dtype(real, complex=a.is_complex() or b.is_complex())
    u, v = direction(a.to(dtype)), direction(b.to(dtype))
    gap, total = length(u - v), length(u + v)
    angle = torch.where(gap + total == 0, math.pi / 2, 2 * atan2(gap, total))  # Kahan's formula
    return angle.squeeze(dim).to(arguments.working_dtype(arguments.precision(a, b), complex=False))


_record = recorder("vector_angle")
