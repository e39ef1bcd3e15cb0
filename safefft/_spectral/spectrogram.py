"""The functions of `Spectrogram` and its inverse, with torchaudio's arguments."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import HALF, REAL, converted, working_dtype
from .._core.autograd import is_exporting
from .._core.eps import checked_eps, default_eps
from .._core.errors import ArgumentError
from .._core.options import choice, count, non_negative, positive
from .._core.plans import planned
from .._core.public import public
from .._norms.functions import vector_norm
from .framing import (
    Framing,
    centred,
    check_length,
    check_padding,
    check_time_is_last,
    fewest_samples,
    frame_sizes,
    framing_of,
    margin,
)
from .istft import inverse_stft
from .lengths import (
    Lengths,
    as_lengths,
    fewest_for,
    for_kernels,
    in_range,
    over_clips,
    without_padding,
)
from .powers import band_powers, powers_of
from .stft import Frames, forward_stft

NORMALIZED = (False, True, "window", "frame_length")


@public
def spectrogram(
    waveform: Tensor,
    pad: int,
    window: Tensor | None,
    n_fft: int,
    hop_length: int,
    win_length: int,
    power: float | None,
    normalized: bool | str,
    center: bool = True,
    pad_mode: str = "reflect",
    onesided: bool = True,
    return_complex: bool | None = None,
    *,
    filters: Tensor | None = None,
    eps: float | None = None,
    padding: str | None = None,
    chop: bool = False,
    lengths: Lengths = None,
) -> Tensor:
    """`Spectrogram` as a function, from `waveform`, `(..., samples)`, to `(..., bins, frames)` in
    at least float32. The other arguments are those of `Spectrogram` and its call.

    Args:
        window: A tensor; or None for a rectangle.
        filters: A matrix `(bins, bands)` that sums the bins into bands. It may be learned.

    >>> spectrogram(torch.randn(2, 128), 0, torch.hann_window(64), 64, 16, 64, 2, False).shape
    torch.Size([2, 33, 9])
    """
    op = "spectrogram"
    signal = arguments.tensor(op, "waveform", waveform)
    options = center, pad_mode, padding, pad, power, eps, normalized
    framing, width, pad, p, eps = _plan(signal.shape, n_fft, hop_length, win_length, *options)
    n_fft, hop = framing[:2]
    if window is None:
        window = torch.ones(width, dtype=REAL[signal.dtype], device=signal.device)
    window = arguments.tensor(op, "window", window)
    if lengths is not None:
        fewest = fewest_for(Framing(*framing)) - 2 * pad
        lengths = for_kernels(op, lengths, signal.shape[:-1], signal, "samples", fewest)
    if pad and lengths is not None:
        lengths = in_range(op, lengths, signal, "samples")
        signal, lengths = without_padding(signal, lengths), with_pad(lengths, pad)
    if pad:
        signal = torch.constant_pad_nd(signal, (pad, pad))
    if normalized in (True, "window"):
        precision = arguments.precision(signal, window)
        window = window.to(working_dtype(precision, complex=window.is_complex()))
        window = window / vector_norm(window)
    by_length = normalized == "frame_length"
    if filters is not None:
        bins = n_fft // 2 + 1 if onesided else n_fft
        filters = arguments.tensor(op, "filters", filters, real=True)
        if power is None or filters.ndim != 2 or filters.shape[0] != bins or not filters.shape[1]:
            raise ArgumentError(
                f"{op}: filters need a power and the shape ({bins} bins, bands), got "
                f"power={power} and shape {tuple(filters.shape)}"
            )
        filters = arguments.on_device(op, "filters", filters, signal.device)

    def run(signal: Tensor, window: Tensor, filters: Any, lengths: Tensor | None) -> Tensor:
        if p is None or chop or not onesided or not _is_for_one_op(signal, window, width):
            frames = Frames(n_fft, hop, width, center, pad_mode, padding)
            z = forward_stft(signal, window, by_length, onesided, chop, lengths, frames)
            return z if p is None else powers_of(z, filters, p, eps)
        dtype = working_dtype(arguments.precision(signal, window), complex=False)
        batch, window = signal.shape[:-1], converted(window, dtype)
        rows = signal if len(batch) == 1 else signal.reshape(math.prod(batch), signal.shape[-1])
        if rows.is_cpu or rows.dtype not in HALF or dtype == torch.float64:
            rows = converted(rows, dtype)  # a GPU reads half precision as it is
        window = centred(window * n_fft**-0.5 if by_length else window, n_fft)
        filters = None if filters is None else converted(filters, dtype)
        limit = default_eps(dtype) if eps is None else checked_eps(op, eps, rows)
        result = band_powers.apply(rows, window, filters, None, lengths, framing, p, limit, ())
        return result if len(batch) == 1 else result.reshape(*batch, *result.shape[1:])

    return over_clips(run, 1, signal, window, filters, lengths)


@planned
def _plan(
    shape: Sequence[int], n_fft: int, hop_length: int, win_length: int, *options: Any
) -> tuple[tuple[int, ...], int, int, float | None, float | None]:
    """The framing and the window's width; and `pad`, `power` and `eps`, checked."""
    op, (center, pad_mode, padding, pad, power, eps, normalized) = "spectrogram", options
    n_fft, hop, width = frame_sizes(op, n_fft, hop_length, win_length)
    check_padding(op, padding, n_fft, hop)
    choice(op, "normalized", normalized, NORMALIZED)
    pad = count(op, "pad", pad, least=0)
    if not shape or shape[-1] + pad == 0:
        raise ArgumentError(f"{op}: waveform must have samples, got shape {tuple(shape)}")
    samples, left = shape[-1] + 2 * pad, margin(n_fft, hop, center, padding)
    check_length(op, n_fft, samples)
    check_time_is_last(op, shape, fewest_samples(n_fft, left, pad_mode) - 2 * pad)
    framing = framing_of(op, samples, n_fft, hop, center, pad_mode, padding)
    p = None if power is None else positive(op, "power", power)
    return (*framing,), width, pad, p, None if eps is None else non_negative(op, "eps", eps)


def with_pad(lengths: Tensor, pad: int) -> Tensor:
    """An empty clip stays empty."""
    return lengths + 2 * pad * (lengths > 0) if pad else lengths


@public
def inverse_spectrogram(
    spectrogram: Tensor,
    length: int | None,
    pad: int,
    window: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    normalized: bool | str,
    center: bool = True,
    pad_mode: str = "reflect",
    onesided: bool = True,
    *,
    lengths: Lengths = None,
) -> Tensor:
    """`InverseSpectrogram` as a function, from complex `(..., bins, frames)` to `(..., length)`.
    The arguments are those of `spectrogram`. As in torchaudio, `pad` is cut off only if `length`
    or `lengths` is given, and `pad_mode` has no effect.

    >>> inverse_spectrogram(torch.ones(33, 9) + 0j, 130, 0, torch.ones(64), 64, 16, 64, False).shape
    torch.Size([130])
    """
    op = "inverse_spectrogram"
    spectrum = arguments.tensor(op, "spectrogram", spectrogram)
    window = arguments.tensor(op, "window", window)
    if not spectrum.is_complex():
        raise ArgumentError(
            f"{op}: spectrogram must be complex, got {spectrum.dtype}; see also GriffinLim"
        )
    pad, by_length = count(op, "pad", pad, least=0), normalized == "frame_length"
    padded = None if length is None else count(op, "length", length, least=0) + 2 * pad
    own = None if lengths is None else as_lengths(op, lengths, spectrum.shape[:-2], "samples")
    options = n_fft, hop_length, win_length, window, center, by_length, onesided, padded
    signal = inverse_stft(
        spectrum, *options, False, None, lengths=own if own is None else with_pad(own, pad)
    )
    if choice(op, "normalized", normalized, NORMALIZED) in (True, "window"):
        signal = signal * vector_norm(window.to(signal.dtype))
    if not pad or (length is None and own is None):
        return signal
    signal = signal[..., pad:-pad]
    return signal if own is None else without_padding(signal, in_range(op, own, signal, "samples"))


def _is_for_one_op(signal: Tensor, window: Tensor, width: int) -> bool:
    """Whether `band_powers` takes this call. If not, `stft` runs it or raises the error."""
    return (
        window.shape == (width,)
        and window.device == signal.device
        and not (signal.is_complex() or window.is_complex())
        and not is_exporting()
    )
