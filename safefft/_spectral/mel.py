"""Mel filters."""

import math

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.errors import ArgumentError, LimitError, warn
from .._core.options import choice, count, non_negative, positive

# Slaney's scale is linear up to 1 kHz, which is 15 mels, then gains 27 mels for each factor of 6.4.
_KNEE_HZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27
_MOST_BANDS = 2**16


def melscale_fbanks(
    n_freqs: int,
    f_min: float,
    f_max: float,
    n_mels: int,
    sample_rate: float,
    norm: str | None = None,
    mel_scale: str = "htk",
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """Triangular filters `(n_freqs, n_mels)`. One that covers no bin gives zeros, and a warning.

    Args:
        n_freqs: The number of bins from 0 Hz to half of `sample_rate`.
        f_min, f_max: Where the first filter starts and the last ends, in Hz.
        n_mels: The number of filters.
        norm: "slaney" gives each filter an area of 1, in Hz.
        mel_scale: "htk" or "slaney". With "slaney" for both, these are librosa's filters.

    >>> melscale_fbanks(201, 0, 8000, 40, 16000).shape
    torch.Size([201, 40])
    """
    op = "melscale_fbanks"
    n_mels = band_count(op, "n_mels", n_mels)
    highest, bins = highest_frequency(op, sample_rate), count(op, "n_freqs", n_freqs)
    hertz = torch.linspace(0, highest, bins, dtype=torch.float64, device="cpu")
    filters = mel_filters(op, hertz, f_min, f_max, n_mels, norm, mel_scale)
    if not torch.compiler.is_compiling() and (empty := empty_filters(filters)):
        warn(
            f"{op}: {empty} of the n_mels={n_mels} filters cover no bin of the {n_freqs}, and give "
            "zeros; use fewer mels or a larger n_fft"
        )
    like = torch.empty(0, dtype=dtype, device=device)
    return filters.to(like.dtype).to(like.device)  # in this order: MPS has no float64


def band_count(op: str, name: str, value: int) -> int:
    if count(op, name, value) > _MOST_BANDS:
        raise LimitError(f"{op}: {name}={value} is over the limit of {_MOST_BANDS} bands")
    return int(value)


def highest_frequency(op: str, sample_rate: float) -> float:
    """Half the sample rate, rounded down as in torchaudio."""
    return positive(op, "sample_rate", sample_rate) // 2 or sample_rate / 2


def mel_filters(
    op: str, hertz: Tensor, f_min: float, f_max: float, n_mels: int, norm: str | None, scale: str
) -> Tensor:
    """The filters at the frequencies `hertz`."""
    choice(op, "norm", norm, (None, "slaney"))
    htk = choice(op, "mel_scale", scale, ("htk", "slaney")) == "htk"
    if not non_negative(op, "f_min", f_min) < arguments.number(op, "f_max", f_max) < math.inf:
        raise ArgumentError(f"{op}: f_max must be finite and above f_min={f_min}, got {f_max}")
    low, high = _to_mels(f_min, htk), _to_mels(f_max, htk)
    inner = [_to_hertz(low + (high - low) * i / (n_mels + 1), htk) for i in range(1, n_mels + 1)]
    corners = torch.tensor([f_min, *inner, f_max], dtype=hertz.dtype, device=hertz.device)
    filters = triangles(hertz, corners)
    return filters * (2 / (corners[2:] - corners[:-2])) if norm == "slaney" else filters


def triangles(at: Tensor, corners: Tensor) -> Tensor:
    """`(points, filters)`. Each rises from a corner to 1 at the next, and falls to the third."""
    start, peak, end, at = corners[:-2], corners[1:-1], corners[2:], at[:, None]
    return torch.minimum((at - start) / (peak - start), (end - at) / (end - peak)).clamp(min=0)


def bin_frequencies(n_fft: int, sample_rate: float) -> Tensor:
    return stock.rfftfreq(n_fft, 1 / sample_rate, dtype=torch.float64, device="cpu")


def empty_filters(filters: Tensor) -> int:
    """How many filters fall between two bins."""
    return int((filters.amax(0) == 0).sum())


def _to_mels(hertz: float, htk: bool) -> float:
    if htk:
        return 2595 * math.log10(1 + hertz / 700)
    if hertz < _KNEE_HZ:
        return hertz * _KNEE_MELS / _KNEE_HZ
    return _KNEE_MELS + math.log(hertz / _KNEE_HZ) / _LOG_STEP


def _to_hertz(mels: float, htk: bool) -> float:
    if htk:
        return 700 * (10 ** (mels / 2595) - 1)
    if mels < _KNEE_MELS:
        return mels * _KNEE_HZ / _KNEE_MELS
    return _KNEE_HZ * math.exp((mels - _KNEE_MELS) * _LOG_STEP)
