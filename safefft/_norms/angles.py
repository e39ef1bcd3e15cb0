"""The angle between two vectors."""

import math

import torch
from torch import Tensor

from .. import _native
from .._core import arguments, onnx
from .._core.eps import Eps, checked_eps, default_eps
from .._core.errors import ArgumentError
from .._core.public import public
from .._pointwise.building_blocks import taper_ratio
from .._pointwise.operands import operands, rounded
from .._pointwise.pair import Pair, parts_of
from .._pointwise.phase import atan2
from .operators import norm_op, unit_vectors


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
    inputs, precision = operands(op, {"a": a, "b": b}, ("tensor", "tensor"))
    limit = default_eps(precision) if eps is None else checked_eps(op, eps, *inputs)
    a, b = inputs
    if onnx.is_exporting() and (a.is_complex() or b.is_complex()):  # as real vectors
        (d,) = arguments.dimensions(op, arguments.integer(op, "dim", dim), max(a.ndim, b.ndim))
        parts = torch.broadcast_tensors(*parts_of(Pair.of(a)), *parts_of(Pair.of(b)))
        return vector_angle(torch.cat(parts[:2], d), torch.cat(parts[2:], d), d, eps=eps)
    a, b = torch.broadcast_tensors(a, b)
    dims = arguments.dimensions(op, arguments.integer(op, "dim", dim), a.ndim)
    if a.shape[dims[0]] == 0:
        raise ArgumentError(f"{op}: the vectors along dim={dim} are empty")
    # The gap between two directions has the error of each. The native backend's devices all have
    # float64, in which that is far too small to show.
    has_float64 = _native.backend(a.device) == "native" and not onnx.is_exporting()
    real = torch.float64 if has_float64 else precision
    dtype = arguments.working_dtype(real, complex=a.is_complex() or b.is_complex())

    def length(x: Tensor) -> Tensor:
        return norm_op(x, 0.0, 2.0, dims)

    def direction(x: Tensor) -> Tensor:
        fixed = x.detach()
        size = length(fixed)
        ratio = taper_ratio(size, limit + size.new_zeros(()))
        return unit_vectors(fixed + (x - fixed) * ratio.square(), dims)

    u, v = direction(a.to(dtype)), direction(b.to(dtype))
    gap, total = length(u - v), length(u + v)
    angle = torch.where(gap + total == 0, math.pi / 2, 2 * atan2(gap, total))  # Kahan's formula
    return rounded(angle.squeeze(dims[0]), precision)
