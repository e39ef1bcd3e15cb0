"""From a spectrogram back to a waveform, with torchaudio's arguments."""

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import widened
from .._core.errors import ArgumentError
from .._core.options import count, non_negative, positive
from .._pointwise import magnitude
from .._pointwise.polar import with_magnitude
from .framing import frame_sizes
from .istft import istft
from .stft import stft


def griffinlim(
    specgram: Tensor,
    window: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    power: float,
    n_iter: int,
    momentum: float,
    length: int | None,
    rand_init: bool,
) -> Tensor:
    """`GriffinLim` as a function, from `specgram`, `(..., bins, frames)`, to `(..., samples)`.
    `window` is a tensor. The other arguments are those of `GriffinLim`.

    >>> griffinlim(torch.rand(33, 9), torch.hann_window(64), 64, 16, 64, 2, 4, 0, None, False).shape
    torch.Size([128])
    """
    op = "griffinlim"
    specgram = widened(arguments.tensor(op, "specgram", specgram, real=True))
    n_fft, hop, width = frame_sizes(op, n_fft, hop_length, win_length)
    if specgram.ndim < 2 or specgram.shape[-2] != n_fft // 2 + 1:
        raise ArgumentError(
            f"{op}: specgram must be (..., {n_fft // 2 + 1} bins, frames) for n_fft={n_fft}, "
            f"got shape {tuple(specgram.shape)}"
        )
    frames = specgram.shape[-1]
    shortest = (frames - 1) * hop + n_fft % 2
    samples = max(shortest, 1) if length is None else count(op, "length", length)
    n_iter = count(op, "n_iter", n_iter, least=0)
    if n_iter and length is not None and not shortest <= samples < shortest + hop:
        raise ArgumentError(
            f"{op}: {frames} frames at hop_length={hop} come from {shortest} to "
            f"{shortest + hop - 1} samples, got length={length}"
        )
    inertia = checked_momentum(op, momentum) / (1 + momentum)

    def signal_of(spectrum: Tensor) -> Tensor:
        return istft(spectrum, n_fft, hop, width, window, onesided=True, length=samples)

    size = magnitude.abs_pow(specgram, 1 / positive(op, "power", power))
    if rand_init:  # contiguous, so that a seed gives each bin the start that it has in torchaudio
        pairs = size[..., None].expand(*size.shape, 2)
        start = torch.rand_like(pairs, memory_format=torch.contiguous_format)
        spectrum = torch.view_as_complex(start * pairs)
    else:
        spectrum = torch.complex(size, torch.zeros_like(size))
    previous = None
    for _ in range(n_iter):
        clips = signal_of(spectrum).unsqueeze(-2)  # so that short ones do not pass for channels
        rebuilt = stft(clips, n_fft, hop, width, window).squeeze(-3)
        ahead = rebuilt if previous is None else torch.sub(rebuilt, previous, alpha=inertia)
        spectrum, previous = with_magnitude(ahead, size), rebuilt
    return signal_of(spectrum)


def checked_momentum(op: str, momentum: float) -> float:
    if non_negative(op, "momentum", momentum) >= 1:
        raise ArgumentError(f"{op}: momentum must be under 1, got {momentum}")
    return momentum
