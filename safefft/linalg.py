"""The norms of `torch.linalg`, and functions of a matrix that keep their gradient at ties."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._core import stock
from ._core.eps import Eps
from ._core.public import public
from ._matrices.functions import map_eigenvalues, map_singular_values, principal_eigh
from ._norms.functions import floating, is_of_vectors, vector_norm

__all__ = ["map_eigenvalues", "map_singular_values", "norm", "principal_eigh", "vector_norm"]


@public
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
    if not is_of_vectors(input, ord, dim):
        x = floating("linalg.norm", "input", input)
        return stock.linalg_norm(x, ord, dim, keepdim, out=out, dtype=dtype)
    order = 2 if ord is None or isinstance(ord, str) else ord
    return vector_norm(input, order, dim, keepdim, dtype=dtype, out=out, eps=eps)
