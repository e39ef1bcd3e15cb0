"""All of `torch.fft`, with the same arguments and the same numbers.

Unlike torch's, these transforms save nothing for backward, take half precision at every length
and empty batches, and use real-input FFTs in the backward of real-input FFTs.
"""

from collections.abc import Sequence

from torch import Tensor

from ._core.shortcuts import entry
from ._core.stock import fftfreq, fftshift, ifftshift, rfftfreq
from ._fft import transform, transform_1d

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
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
    input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The discrete Fourier transform, along one dimension."""
    return transform_1d("fft", input, n, dim, norm, out)


@entry
def fft2(
    input: Tensor, s: _Sizes = None, dim: _Dims = (-2, -1), norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The discrete Fourier transform, over two dimensions."""
    return transform("fft", "2", input, s, dim, norm, out)


@entry
def fftn(
    input: Tensor, s: _Sizes = None, dim: _Dims = None, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The discrete Fourier transform, by default over all dimensions."""
    return transform("fft", "n", input, s, dim, norm, out)


@entry
def ifft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `fft`, along one dimension."""
    return transform_1d("ifft", input, n, dim, norm, out)


@entry
def ifft2(
    input: Tensor, s: _Sizes = None, dim: _Dims = (-2, -1), norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `fft2`, over two dimensions."""
    return transform("ifft", "2", input, s, dim, norm, out)


@entry
def ifftn(
    input: Tensor, s: _Sizes = None, dim: _Dims = None, norm: _Norm = None, *, out: _Out = None
) -> Tensor:
    """The inverse of `fftn`, by default over all dimensions."""
    return transform("ifft", "n", input, s, dim, norm, out)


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
