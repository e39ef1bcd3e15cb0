"""All of `torch.fft`, with the same arguments and the same numbers; and scipy's cosine transforms.

Unlike torch's, these transforms save nothing for backward, take half precision at every length
and empty batches, and use real-input FFTs in the backward of real-input FFTs.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from ._core.missing import hook_for
from ._core.shortcuts import entry
from ._core.stock import fftfreq, fftshift, ifftshift, rfftfreq
from ._fft.cosine import cosine_transform
from ._fft.fourier import one_dimension, transform, transform_1d

__all__ = [
    "dct",
    "dctn",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "idct",
    "idctn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_Sizes = Sequence[int] | None
_Dims = int | Sequence[int] | None
_Norm = str | None
_Out = Tensor | None


@entry
def fft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
) -> Tensor:
    """The discrete Fourier transform, along one dimension."""
    return transform_1d("fft", input, n, dim, norm, out, centered)


@entry
def fft2(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
) -> Tensor:
    """The discrete Fourier transform, over two dimensions."""
    return transform("fft", "2", input, s, dim, norm, out, centered)


@entry
def fftn(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
) -> Tensor:
    """The discrete Fourier transform, by default over all dimensions."""
    return transform("fft", "n", input, s, dim, norm, out, centered)


@entry
def ifft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
) -> Tensor:
    """The inverse of `fft`, along one dimension."""
    return transform_1d("ifft", input, n, dim, norm, out, centered)


@entry
def ifft2(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
) -> Tensor:
    """The inverse of `fft2`, over two dimensions."""
    return transform("ifft", "2", input, s, dim, norm, out, centered)


@entry
def ifftn(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
) -> Tensor:
    """The inverse of `fftn`, by default over all dimensions."""
    return transform("ifft", "n", input, s, dim, norm, out, centered)


@entry
def rfft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The one-sided transform of a real signal, along one dimension."""
    return transform_1d("rfft", input, n, dim, norm, out)


@entry
def rfft2(
    input: Tensor, s: _Sizes = None, dim: _Dims = (-2, -1), norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The one-sided transform of a real signal, over two dimensions."""
    return transform("rfft", "2", input, s, dim, norm, out)


@entry
def rfftn(
    input: Tensor, s: _Sizes = None, dim: _Dims = None, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The one-sided transform of a real signal, by default over all dimensions."""
    return transform("rfft", "n", input, s, dim, norm, out)


@entry
def irfft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `rfft`, along one dimension."""
    return transform_1d("irfft", input, n, dim, norm, out)


@entry
def irfft2(
    input: Tensor, s: _Sizes = None, dim: _Dims = (-2, -1), norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `rfft2`, over two dimensions."""
    return transform("irfft", "2", input, s, dim, norm, out)


@entry
def irfftn(
    input: Tensor, s: _Sizes = None, dim: _Dims = None, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `rfftn`, by default over all dimensions."""
    return transform("irfft", "n", input, s, dim, norm, out)


@entry
def hfft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The real transform of a one-sided Hermitian signal, along one dimension."""
    return transform_1d("hfft", input, n, dim, norm, out)


@entry
def hfft2(
    input: Tensor, s: _Sizes = None, dim: _Dims = (-2, -1), norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The real transform of a one-sided Hermitian signal, over two dimensions."""
    return transform("hfft", "2", input, s, dim, norm, out)


@entry
def hfftn(
    input: Tensor, s: _Sizes = None, dim: _Dims = None, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The real transform of a one-sided Hermitian signal, by default over all dimensions."""
    return transform("hfft", "n", input, s, dim, norm, out)


@entry
def ihfft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `hfft`, along one dimension."""
    return transform_1d("ihfft", input, n, dim, norm, out)


@entry
def ihfft2(
    input: Tensor, s: _Sizes = None, dim: _Dims = (-2, -1), norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `hfft2`, over two dimensions."""
    return transform("ihfft", "2", input, s, dim, norm, out)


@entry
def ihfftn(
    input: Tensor, s: _Sizes = None, dim: _Dims = None, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `hfftn`, by default over all dimensions."""
    return transform("ihfft", "n", input, s, dim, norm, out)


@entry
def dct(
    x: Tensor,
    type: int = 2,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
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


@entry
def idct(
    x: Tensor,
    type: int = 2,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dct` with the same arguments.

    >>> idct(dct(torch.tensor([1.0, 2.0, 3.0]))).round()
    tensor([1., 2., 3.])
    """
    return cosine_transform("idct", x, type, *one_dimension("idct", n, dim), norm, orthogonalize)


@entry
def dctn(
    x: Tensor,
    type: int = 2,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`dct` over several dimensions, by default all. `s` has a length for each.

    >>> dctn(torch.rand(3, 8, 8), dim=(-2, -1)).shape
    torch.Size([3, 8, 8])
    """
    return cosine_transform("dctn", x, type, s, dim, norm, orthogonalize)


@entry
def idctn(
    x: Tensor,
    type: int = 2,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dctn` with the same arguments.

    >>> idctn(dctn(torch.ones(2, 2))).sum().round()
    tensor(4.)
    """
    return cosine_transform("idctn", x, type, s, dim, norm, orthogonalize)


if not TYPE_CHECKING:  # which would then accept any name
    __getattr__ = hook_for(__name__)
