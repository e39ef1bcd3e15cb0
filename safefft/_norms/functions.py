"""The public norms: their arguments, and the cases that are left to torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._core import arguments, stock
from .._core.arguments import HALF, REAL, is_autocast_to_float32
from .._core.context import is_eager, is_plain
from .._core.eps import Eps, checked_eps, default_eps
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.plans import planned
from .._core.public import public
from .._core.recorder import recorder
from .kernels import Job, plan_for
from .operators import float16_normalize_op, norm_op, normalize_op
from .scaling import Dims, over


@public
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    eps: Eps = None,
) -> Tensor:
    """`torch.linalg.vector_norm`, whose squares neither overflow nor underflow. The gradient at a
    zero vector is 0.

    Args:
        x: Real or complex.
        ord: Any real number, or an infinity.
        dim: The dimensions to reduce; by default all.
        keepdim: Whether they stay, with a size of 1.
        dtype: The dtype to compute in.
        eps: For 0 < ord < 1, the gradient tapers at elements under this. For ord = 2, the second
            derivative tapers at norms under it.

    >>> safefft.linalg.vector_norm(torch.tensor([3e-30, 4e-30]))
    tensor(5.0000e-30)
    """
    is_usual = dtype is None and out is None and eps is None
    if is_usual and (plan := _plan_for(x, "vector_norm", ord, dim, keepdim, None)):
        return _record_norm(plan, x) if x.requires_grad else plan.forward(x)[0]
    x = floating("vector_norm", "x", x)
    ord = _order("vector_norm", "ord", ord)
    if dtype is not None:
        if dtype.is_complex != x.is_complex() or torch.promote_types(x.dtype, dtype) != dtype:
            raise ArgumentTypeError(f"vector_norm: dtype={dtype} cannot hold x, which is {x.dtype}")
        x = x.to(dtype)
    limit = default_eps(x.dtype) if eps is None else checked_eps("vector_norm", eps, x)
    if 0 < ord < 1 and eps is None and REAL[x.dtype] == torch.float16:
        norms = vector_norm(arguments.widened(x.detach()), ord, dim, keepdim=True)
        limit = norms.nan_to_num(0, 0) * default_eps(x.dtype, ord)  # the slope is (|x|/‖x‖)^(ord−1)
    x = arguments.autocast_to_float32(x)
    if ord == 0 or x.numel() == 0:
        return stock.vector_norm(x, ord, dim, keepdim, out=out)
    vectors, dims = x if x.ndim else x[None], _dimensions("vector_norm", dim, x.ndim or 1)
    norm = norm_op(vectors, limit if 0 < ord < 1 or ord == 2 else 0.0, ord, dims)
    if not (keepdim and x.ndim):
        for d in sorted(dims, reverse=True):  # one at a time, for the DTensor of older torch
            norm = norm.squeeze(d)
    return arguments.into_out("vector_norm", norm, out)


@public
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
    *,
    eps: Eps = None,
) -> Tensor:
    """`torch.norm`, guarded for vector and Frobenius norms. The arguments are those of
    `linalg.vector_norm`, with `p` for `ord`. Other norms are torch's own.

    >>> x = torch.tensor([0.0, 0.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.norm(x).sum(), x)[0]
    tensor([0., 0.])
    """
    if isinstance(p, str) and (p != "fro" or (isinstance(dim, Sequence) and len(dim) > 2)):
        return stock.norm(floating("norm", "input", input), p, dim, keepdim, out, dtype)
    order = 2 if p is None or isinstance(p, str) else p
    return vector_norm(input, order, dim, keepdim, dtype=dtype, out=out, eps=eps)


@public
def normalize(
    input: Tensor,
    p: float = 2.0,
    dim: int | Sequence[int] = 1,
    eps: float = 1e-12,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.normalize`: `input / max(norm, eps)`, right at every size.

    Args:
        input: Real or complex, of any shape, which the result keeps.
        p, dim: The norm's order, and the dimension of the vectors.
        eps: The least divisor. In float16, the gradient tapers at divisors under 2^−14.

    >>> safefft.nn.functional.normalize(torch.tensor([[3e30, 4e30]]))
    tensor([[0.6000, 0.8000]])
    """
    if out is None and (plan := _plan_for(input, "normalize", p, dim, True, eps)):
        return _record_normalize(plan, input) if input.requires_grad else plan.forward(input)[0]
    x = floating("normalize", "input", input)
    p = _order("normalize", "p", p)
    floor = checked_eps("normalize", arguments.number("normalize", "eps", eps), x)
    tapers = REAL[x.dtype] == torch.float16 and eps < float16_normalize_op.taper
    x = arguments.autocast_to_float32(x)
    vectors, dims = x if x.ndim else x[None], _dimensions("normalize", dim, x.ndim or 1)
    if p == 0 or x.numel() == 0:
        result = over(x, stock.vector_norm(x, p, dim, keepdim=True).clamp_min(floor))
    else:
        result = (float16_normalize_op if tapers else normalize_op)(vectors, floor, p, dims)
    return arguments.into_out("normalize", result if x.ndim else result.reshape(()), out)


def _plan_for(x: Any, name: str, ord: Any, dim: Any, *options: Any) -> Any:
    """For the usual call, of a dense tensor, whose arguments are then checked only once."""
    is_dense = is_eager() and is_plain(x) and not x.is_nested
    if not is_dense or (x.dtype in HALF and is_autocast_to_float32(x)):
        return None
    dim = tuple(dim) if type(dim) is list else dim
    plan = _plan(x.shape, x.stride(), x.dtype, x.is_cpu, name, ord, dim, *options)
    return plan if plan and _native.kernels[x.device].has(plan.calls[0]) else None


@planned
def _plan(shape: Dims, strides: Dims, dtype: torch.dtype, is_cpu: bool, *options: Any) -> Any:
    name, ord, dim, keepdim, eps = options
    is_fit = name == "vector_norm" or (type(eps) in (int, float) and 0 <= eps <= 1)
    if not (is_fit and shape and dtype in REAL and type(ord) in (int, float) and abs(ord) > 0):
        return ()
    dims, is_float16 = _dimensions(name, dim, len(shape)), dtype == torch.float16
    op: Any
    if name == "normalize":
        tapers = is_float16 and eps < float16_normalize_op.taper
        op, kept = float16_normalize_op if tapers else normalize_op, shape
    elif is_float16 and 0 < ord < 1:  # its eps is a tensor
        return ()
    else:
        op, eps = norm_op, default_eps(dtype) if 0 < ord < 1 or ord == 2 else 0.0
        kept = tuple(
            [1 if d in dims else n for d, n in enumerate(shape) if keepdim or d not in dims]
        )

    def formula(x: Tensor) -> Tensor:
        return op(x, float(eps), float(ord), dims).view(kept)

    job = Job(op.task, ord, eps, op.taper)
    return plan_for(job, (shape, strides, dtype, is_cpu), dims, kept, formula)


_record_norm, _record_normalize = recorder("vector_norm"), recorder("normalize")


def is_of_vectors(input: Any, ord: Any = None, dim: Any = None, *_: Any, **__: Any) -> bool:
    """Whether this call of `linalg.norm` is a vector norm, as a Frobenius norm is too."""
    if not isinstance(input, Tensor):
        return False
    count = input.ndim if dim is None else len(dim) if isinstance(dim, Sequence) else 1
    if isinstance(ord, str):
        return ord == "fro" and count == 2
    return count == 1 or (ord is None and (dim is None or count == 2))


def floating(op: str, name: str, x: Tensor) -> Tensor:
    if arguments.is_integral(x):
        raise ArgumentTypeError(f"{op}: {name} must be floating point or complex, got {x.dtype}")
    return arguments.tensor(op, name, x)


def _order(op: str, name: str, ord: float) -> float:
    ord = arguments.number(op, name, ord.item() if isinstance(ord, Tensor) else ord)
    if ord != ord:
        raise ArgumentError(f"{op}: {name} must not be NaN")
    return ord


def _dimensions(op: str, dim: int | Sequence[int] | None, ndim: int) -> Dims:
    return (dim is not None and arguments.dimensions(op, dim, ndim)) or tuple(range(ndim))
