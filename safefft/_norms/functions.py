"""The public norms: their arguments, and the cases that are left to torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import REAL
from .._core.eps import Eps, checked_eps, default_eps
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.public import public
from .operators import float16_normalize_op, norm_op, normalize_op
from .scaling import over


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
    vectors, dims = _vectors("vector_norm", x, dim)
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
    x = floating("norm", "input", input)
    if isinstance(p, str) and (p != "fro" or (isinstance(dim, Sequence) and len(dim) > 2)):
        return stock.norm(x, p, dim, keepdim, out, dtype)
    order = 2 if p is None or isinstance(p, str) else p
    return vector_norm(x, order, dim, keepdim, dtype=dtype, out=out, eps=eps)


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
    x = floating("normalize", "input", input)
    p = _order("normalize", "p", p)
    floor = checked_eps("normalize", arguments.number("normalize", "eps", eps), x)
    tapers = REAL[x.dtype] == torch.float16 and eps < float16_normalize_op.taper
    x = arguments.autocast_to_float32(x)
    vectors, dims = _vectors("normalize", x, dim)
    if p == 0 or x.numel() == 0:
        result = over(x, stock.vector_norm(x, p, dim, keepdim=True).clamp_min(floor))
    else:
        result = (float16_normalize_op if tapers else normalize_op)(vectors, floor, p, dims)
    return arguments.into_out("normalize", result if x.ndim else result.reshape(()), out)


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


def _vectors(op: str, x: Tensor, dim: int | Sequence[int] | None) -> tuple[Tensor, tuple[int, ...]]:
    """x with at least one dimension, and the dimensions of its vectors: by default, all."""
    x = x if x.ndim else x[None]
    dims = () if dim is None else arguments.dimensions(op, dim, x.ndim)
    return x, dims or tuple(range(x.ndim))
