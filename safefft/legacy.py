"""The FFT calls that torch had until 1.7, where a complex number is a last dimension of 2.

Renaming `torch.rfft(x, 2)` to `torch.fft.rfft(x, 2)` silently computes something else. Rename it
to `safefft.legacy.rfft(x, 2)`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._core import arguments
from ._core.errors import ArgumentError
from ._core.public import public
from ._fft.fourier import TransformName, transform
from ._spectral import stft as functions
from ._spectral.istft import istft  # which takes real pairs too

__all__ = ["fft", "ifft", "irfft", "istft", "rfft", "stft"]


@public
def fft(input: Tensor, signal_ndim: int, normalized: bool = False, *, chop: bool = False) -> Tensor:
    """torch 1.7's `fft`: the transform of real pairs, in their shape.

    Args:
        input: `(..., *signal, 2)`.
        signal_ndim: 1, 2 or 3.
        normalized: Whether to divide by the root of the signal's size.
        chop: As in `safefft.fft.fft`.

    >>> safefft.legacy.fft(torch.randn(3, 8, 2), 1).shape
    torch.Size([3, 8, 2])
    """
    z = arguments.from_real_pairs("legacy.fft", input)
    return torch.view_as_real(_transform("legacy.fft", "fft", z, signal_ndim, normalized, chop))


@public
def ifft(
    input: Tensor, signal_ndim: int, normalized: bool = False, *, chop: bool = False
) -> Tensor:
    """The inverse of `fft`. The arguments are those of `fft`.

    >>> safefft.legacy.ifft(torch.randn(3, 8, 2), 1).shape
    torch.Size([3, 8, 2])
    """
    z = arguments.from_real_pairs("legacy.ifft", input)
    return torch.view_as_real(_transform("legacy.ifft", "ifft", z, signal_ndim, normalized, chop))


@public
def rfft(
    input: Tensor,
    signal_ndim: int,
    normalized: bool = False,
    onesided: bool = True,
    *,
    chop: bool = False,
) -> Tensor:
    """torch 1.7's `rfft`, which gives real pairs `(..., *bins, 2)`.

    Args:
        input: Real, `(..., *signal)`.
        signal_ndim: 1, 2 or 3.
        normalized: Whether to divide by the root of the signal's size.
        onesided: Whether to keep only half of the last dimension.
        chop: As in `safefft.fft.fft`.

    >>> safefft.legacy.rfft(torch.randn(8, 8), 2).shape
    torch.Size([8, 5, 2])
    """
    x = arguments.tensor("legacy.rfft", "input", input, real=True)
    kind: TransformName = "rfft" if onesided else "fft"
    return torch.view_as_real(_transform("legacy.rfft", kind, x, signal_ndim, normalized, chop))


@public
def irfft(
    input: Tensor,
    signal_ndim: int,
    normalized: bool = False,
    onesided: bool = True,
    signal_sizes: Sequence[int] | None = None,
    *,
    chop: bool = False,
) -> Tensor:
    """The inverse of `rfft`. With no `signal_sizes`, one-sided input gives 2·bins − 1 samples.

    The other arguments are those of `rfft`.

    >>> safefft.legacy.irfft(torch.randn(8, 5, 2), 2, signal_sizes=(8, 8)).shape
    torch.Size([8, 8])
    """
    op = "legacy.irfft"
    z = arguments.from_real_pairs(op, input)
    *leading, bins = [z.shape[d] for d in _dimensions(op, z, signal_ndim)]
    lengths = (2 * bins - 1, 2 * bins - 2) if onesided else (bins,)
    sizes = list(signal_sizes or (*leading, lengths[0]))
    if sizes[:-1] != leading or sizes[-1] not in lengths:
        expected = " or ".join(str((*leading, length)) for length in lengths)
        raise ArgumentError(f"{op}: signal_sizes must be {expected} here, got {tuple(sizes)}")
    return _transform(op, "irfft", z, signal_ndim, normalized, chop, sizes)


@public
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    *,
    chop: bool = False,
) -> Tensor:
    """`safefft.stft`, giving `(..., bins, frames, 2)` unless the input or the window is complex.

    The arguments are those of `safefft.stft`.

    >>> safefft.legacy.stft(torch.randn(1000), 256, window=torch.hann_window(256)).shape
    torch.Size([129, 16, 2])
    """
    if return_complex is None:
        return_complex = any(isinstance(x, Tensor) and x.is_complex() for x in (input, window))
    options = center, pad_mode, normalized, onesided, return_complex
    return functions.stft(input, n_fft, hop_length, win_length, window, *options, chop=chop)


def _transform(
    op: str,
    kind: TransformName,
    x: Tensor,
    ndim: int,
    normalized: bool,
    chop: bool,
    sizes: list[int] | None = None,
) -> Tensor:
    norm = "ortho" if normalized else None
    result = transform(kind, "n", x, sizes, _dimensions(op, x, ndim), norm, chop=chop)
    return result.contiguous()  # old code calls .view() on it


def _dimensions(op: str, x: Tensor, signal_ndim: int) -> tuple[int, ...]:
    if signal_ndim not in (1, 2, 3):
        raise ArgumentError(f"{op}: signal_ndim must be 1, 2 or 3, got {signal_ndim!r}")
    if x.ndim < signal_ndim:
        raise ArgumentError(
            f"{op}: signal_ndim={signal_ndim}, but the signal has {x.ndim} dimensions"
        )
    return tuple(range(-signal_ndim, 0))
