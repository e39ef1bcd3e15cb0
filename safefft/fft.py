"""All of `torch.fft`, with the same arguments and the same numbers; and scipy's cosine transforms.

Unlike torch's, these transforms save nothing for backward, take half precision at every length
and empty batches, and use real-input FFTs in the backward of real-input FFTs.
"""

from collections.abc import Sequence

from torch import Tensor

from ._core.public import public
from ._core.stock import fftfreq, fftshift, ifftshift, rfftfreq
from ._fft.dct import dct, dctn, idct, idctn
from ._fft.fourier import transform, transform_1d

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


@public
def fft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    """The discrete Fourier transform, along one dimension. The result is complex.

    Args:
        input: Real or complex.
        n: If given, the input is first cropped or padded with zeros to this length.
        dim: The dimension to transform.
        norm: "backward", the default, scales only the inverse, by 1/n; "forward" scales only this
            transform; "ortho" scales both by 1/√n.
        centered: Whether the origin is at index n//2 in both domains, as in
            `fftshift(fft(ifftshift(input)))`. `n` then crops or pads about it. Only `fft`,
            `ifft` and their forms for several dimensions have it.
        chop: Whether to set round-off to exactly 0: each bin under max(4u·peak, 128u·rms) of its
            own transform, where u is half of `finfo.eps`. The gradient passes through unchanged.

    >>> safefft.fft.fft(torch.randn(3, 8)).shape
    torch.Size([3, 8])
    """
    return transform_1d("fft", input, n, dim, norm, out, centered=centered, chop=chop)


@public
def fft2(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    """`fftn`, by default over the last two dimensions. The arguments are those of `fftn`.

    >>> safefft.fft.fft2(torch.randn(3, 4, 8)).shape
    torch.Size([3, 4, 8])
    """
    return transform("fft", "2", input, s, dim, norm, out, centered=centered, chop=chop)


@public
def fftn(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    """`fft` over several dimensions. The other arguments are those of `fft`.

    Args:
        s: The signal's length along each of `dim`.
        dim: By default all dimensions, or the last `len(s)`.

    >>> safefft.fft.fftn(torch.randn(3, 4, 8)).shape
    torch.Size([3, 4, 8])
    """
    return transform("fft", "n", input, s, dim, norm, out, centered=centered, chop=chop)


@public
def ifft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    """The inverse of `fft`. The arguments are those of `fft`.

    >>> safefft.fft.ifft(torch.randn(3, 8)).shape
    torch.Size([3, 8])
    """
    return transform_1d("ifft", input, n, dim, norm, out, centered=centered, chop=chop)


@public
def ifft2(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    """The inverse of `fft2`. The arguments are those of `fftn`.

    >>> safefft.fft.ifft2(torch.randn(3, 4, 8)).shape
    torch.Size([3, 4, 8])
    """
    return transform("ifft", "2", input, s, dim, norm, out, centered=centered, chop=chop)


@public
def ifftn(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    *,
    out: _Out = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    """The inverse of `fftn`. The arguments are those of `fftn`.

    >>> safefft.fft.ifftn(torch.randn(3, 4, 8)).shape
    torch.Size([3, 4, 8])
    """
    return transform("ifft", "n", input, s, dim, norm, out, centered=centered, chop=chop)


@public
def rfft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """From n real samples to the n//2 + 1 bins that are not mirror images. The arguments are those
    of `fft`.

    >>> safefft.fft.rfft(torch.randn(3, 8)).shape
    torch.Size([3, 5])
    """
    return transform_1d("rfft", input, n, dim, norm, out, chop=chop)


@public
def rfft2(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """`fft2` of a real input, with half of the last dimension. The arguments are those of `fftn`.

    >>> safefft.fft.rfft2(torch.randn(3, 4, 8)).shape
    torch.Size([3, 4, 5])
    """
    return transform("rfft", "2", input, s, dim, norm, out, chop=chop)


@public
def rfftn(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """`fftn` of a real input, with half of the last dimension. The arguments are those of `fftn`.

    >>> safefft.fft.rfftn(torch.randn(3, 4, 8)).shape
    torch.Size([3, 4, 5])
    """
    return transform("rfft", "n", input, s, dim, norm, out, chop=chop)


@public
def irfft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """The inverse of `rfft`: `n` real samples, by default 2·(bins − 1). The arguments are those of
    `fft`.

    >>> safefft.fft.irfft(torch.randn(3, 5)).shape
    torch.Size([3, 8])
    """
    return transform_1d("irfft", input, n, dim, norm, out, chop=chop)


@public
def irfft2(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """The inverse of `rfft2`. An odd size needs `s`. The arguments are those of `fftn`.

    >>> safefft.fft.irfft2(torch.randn(3, 4, 5)).shape
    torch.Size([3, 4, 8])
    """
    return transform("irfft", "2", input, s, dim, norm, out, chop=chop)


@public
def irfftn(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """The inverse of `rfftn`. An odd size needs `s`. The arguments are those of `fftn`.

    >>> safefft.fft.irfftn(torch.randn(3, 4, 5)).shape
    torch.Size([3, 4, 8])
    """
    return transform("irfft", "n", input, s, dim, norm, out, chop=chop)


@public
def hfft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """From half of a Hermitian signal to its real spectrum, of length `n`. The arguments are those
    of `fft`.

    >>> safefft.fft.hfft(torch.randn(3, 5)).shape
    torch.Size([3, 8])
    """
    return transform_1d("hfft", input, n, dim, norm, out, chop=chop)


@public
def hfft2(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """`hfft`, by default over the last two dimensions. The arguments are those of `fftn`.

    >>> safefft.fft.hfft2(torch.randn(3, 4, 5)).shape
    torch.Size([3, 4, 8])
    """
    return transform("hfft", "2", input, s, dim, norm, out, chop=chop)


@public
def hfftn(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """`hfft` over several dimensions, of which the last is halved. The arguments are those of
    `fftn`.

    >>> safefft.fft.hfftn(torch.randn(3, 4, 5)).shape
    torch.Size([3, 4, 8])
    """
    return transform("hfft", "n", input, s, dim, norm, out, chop=chop)


@public
def ihfft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """The inverse of `hfft`. The arguments are those of `fft`.

    >>> safefft.fft.ihfft(torch.randn(3, 8)).shape
    torch.Size([3, 5])
    """
    return transform_1d("ihfft", input, n, dim, norm, out, chop=chop)


@public
def ihfft2(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """The inverse of `hfft2`. The arguments are those of `fftn`.

    >>> safefft.fft.ihfft2(torch.randn(3, 4, 8)).shape
    torch.Size([3, 4, 5])
    """
    return transform("ihfft", "2", input, s, dim, norm, out, chop=chop)


@public
def ihfftn(
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: _Norm = None,
    *,
    out: _Out = None,
    chop: bool = False,
) -> Tensor:
    """The inverse of `hfftn`. The arguments are those of `fftn`.

    >>> safefft.fft.ihfftn(torch.randn(3, 4, 8)).shape
    torch.Size([3, 4, 5])
    """
    return transform("ihfft", "n", input, s, dim, norm, out, chop=chop)
