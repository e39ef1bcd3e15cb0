"""The public norms: their arguments, and the cases that are left to torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import REAL, ArgumentError, ArgumentTypeError, deliver
from .._core.catalog import Advice, always, public
from .._core.eps import Eps, float16_eps, resolve_eps
from .._core.small_data import notice
from .operators import float16_normalize_op, norm_op, normalize_op
from .scaling import over


@public(
    "linalg.vector_norm",
    advice="write safefft.linalg.vector_norm(x), whose squares stay in range.",
    has_kink=always,
    pointwise=False,
)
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
    limit = resolve_eps("vector_norm", eps, x)
    if 0 < ord < 1:
        if eps is None and REAL[x.dtype] == torch.float16:  # the derivative is (|x|/‖x‖)^(ord−1)
            norms = vector_norm(arguments.widened(x.detach()), ord, dim, keepdim=True)
            limit = norms.nan_to_num(0, 0) * float16_eps(ord)
        notice("vector_norm", limit, x)
    x = arguments.autocast_to_float32(x)
    if ord == 0 or x.numel() == 0:
        return stock.vector_norm(x, ord, dim, keepdim, out=out)
    vectors, dims = _vectors("vector_norm", x, dim)
    norm = norm_op(vectors, limit if 0 < ord < 1 or ord == 2 else 0.0, ord, dims)
    if not (keepdim and x.ndim):
        for d in sorted(dims, reverse=True):  # one at a time, for the DTensor of older torch
            norm = norm.squeeze(d)
    return deliver("vector_norm", norm, out)


NORM_ADVICE = Advice(
    "write safefft.norm for torch.norm, or safefft.linalg.norm: their squares stay in range."
)


# torch's own is written in Python, and so reaches a patched `vector_norm` by itself.
@public(advice=NORM_ADVICE, has_kink=always, pointwise=False)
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


@public(
    "nn.functional.normalize",
    advice="write safefft.nn.functional.normalize(x), whose squares stay in range.",
    pointwise=False,
)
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
    floor = resolve_eps("normalize", arguments.number("normalize", "eps", eps), x)
    tapers = REAL[x.dtype] == torch.float16 and eps < float16_normalize_op.taper
    x = arguments.autocast_to_float32(x)
    vectors, dims = _vectors("normalize", x, dim)
    if p == 0 or x.numel() == 0:
        result = over(x, stock.vector_norm(x, p, dim, keepdim=True).clamp_min(floor))
    else:
        result = (float16_normalize_op if tapers else normalize_op)(vectors, floor, p, dims)
    return deliver("normalize", result if x.ndim else result.reshape(()), out)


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
