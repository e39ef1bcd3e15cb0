"""The norms of `torch.linalg`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._core import stock
from ._core.catalog import public
from ._core.eps import Eps
from ._core.missing import hook_for
from ._norms.functions import NORM_ADVICE, floating, vector_norm

__all__ = ["norm", "vector_norm"]


def _is_of_vectors(input: Any, ord: Any = None, dim: Any = None, *_: Any, **__: Any) -> bool:
    """Whether this call of `linalg.norm` is a vector norm, as a Frobenius norm is too."""
    if not isinstance(input, Tensor):
        return False
    count = input.ndim if dim is None else len(dim) if isinstance(dim, Sequence) else 1
    if isinstance(ord, str):
        return ord == "fro" and count == 2
    return count == 1 or (ord is None and (dim is None or count == 2))


@public(
    "linalg.norm", when=_is_of_vectors, advice=NORM_ADVICE, has_kink=_is_of_vectors, pointwise=False
)
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
    eps: Eps = None,
) -> Tensor:
    """`torch.linalg.norm`, guarded for vector and Frobenius norms. The arguments are those of
    `vector_norm`. Other norms are torch's own.

    >>> safefft.linalg.norm(torch.ones(2, 2))
    tensor(2.)
    """
    x = floating("linalg.norm", "input", input)
    if not _is_of_vectors(x, ord, dim):
        return stock.linalg_norm(x, ord, dim, keepdim, out=out, dtype=dtype)
    order = 2 if ord is None or isinstance(ord, str) else ord
    return vector_norm(x, order, dim, keepdim, dtype=dtype, out=out, eps=eps)


if not TYPE_CHECKING:  # which would then accept any name
    __getattr__ = hook_for(__name__)
