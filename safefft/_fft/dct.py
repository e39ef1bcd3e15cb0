"""The public cosine transforms, with scipy's arguments."""

from collections.abc import Sequence

from torch import Tensor

from .._core.public import public
from .cosine import cosine_transform
from .fourier import one_dimension


@public
def dct(
    x: Tensor,
    type: int = 2,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`scipy.fft.dct`: the discrete cosine transform along one dimension, in the input's shape.

    Args:
        x: Real or complex.
        type: 1, 2, 3 or 4.
        n: If given, `x` is first cropped or padded with zeros to this length.
        dim: scipy's `axis`.
        norm: "backward", which is the default, "ortho" or "forward".
        overwrite_x, workers: No effect.
        orthogonalize: Whether to weigh the ends so that the matrix is orthogonal. By default
            that is done for "ortho".

    >>> dct(torch.ones(4), norm="ortho")[0]
    tensor(2.)
    """
    return cosine_transform("dct", x, type, *one_dimension("dct", n, dim), norm, orthogonalize)


@public
def idct(
    x: Tensor,
    type: int = 2,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dct`. The arguments are those of `dct`.

    >>> idct(dct(torch.tensor([1.0, 2.0, 3.0]))).round()
    tensor([1., 2., 3.])
    """
    return cosine_transform("idct", x, type, *one_dimension("idct", n, dim), norm, orthogonalize)


@public
def dctn(
    x: Tensor,
    type: int = 2,
    s: Sequence[int] | None = None,
    dim: int | Sequence[int] | None = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`dct` over several dimensions, by default all, with a length in `s` for each. The other
    arguments are those of `dct`.

    >>> dctn(torch.rand(3, 8, 8), dim=(-2, -1)).shape
    torch.Size([3, 8, 8])
    """
    return cosine_transform("dctn", x, type, s, dim, norm, orthogonalize)


@public
def idctn(
    x: Tensor,
    type: int = 2,
    s: Sequence[int] | None = None,
    dim: int | Sequence[int] | None = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dctn`. The arguments are those of `dctn`.

    >>> idctn(dctn(torch.ones(2, 2))).sum().round()
    tensor(4.)
    """
    return cosine_transform("idctn", x, type, s, dim, norm, orthogonalize)
