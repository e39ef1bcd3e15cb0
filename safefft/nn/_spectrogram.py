"""Spectrograms, with torchaudio's arguments."""

import functools
import math
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from .. import _arguments
from .._arguments import ArgumentError, working_dtype
from .._guard import resolve_eps
from .._native.frames import PAD_MODES
from .._norms import vector_norm
from .._shards import all_but, is_sharded, on_shards
from .._stft.functions import centred, frame_sizes, framing_of, stft
from ._common import (
    LayerWithConstants,
    choice,
    count,
    like_input,
    make_window,
    non_negative,
    positive,
)
from ._mel import empty_filters, melscale_fbanks
from ._power import power_spectrogram, powers

_NORMALIZED = (False, True, "window", "frame_length")


def spectrogram(
    waveform: Tensor,
    pad: int,
    window: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    power: float | None,
    normalized: bool | str,
    center: bool = True,
    pad_mode: str = "reflect",
    onesided: bool = True,
    *,
    filters: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`abs(stft(waveform)) ** power`, as `(..., bins, frames)` in at least float32.

    `power=None` gives the complex spectrum. `normalized` divides it by the window's norm (True or
    "window") or by √n_fft ("frame_length"). With `power` < 1 the gradient tapers under `eps`.
    `filters`, `(bins, bands)`, then sum the bins into bands.
    """
    op = "spectrogram"
    signal = _arguments.tensor(op, "waveform", waveform)
    window = _arguments.tensor(op, "window", window)
    eps = None if eps is None else non_negative(op, "eps", eps)
    if count(op, "pad", pad, least=0):
        signal = torch.constant_pad_nd(signal, (pad, pad))
    if choice(op, "normalized", normalized, _NORMALIZED) in (True, "window"):
        window = window.to(working_dtype(_arguments.precision(signal, window), complex=False))
        window = window / vector_norm(window)
    by_length = normalized == "frame_length"
    n_fft, hop, width = frame_sizes(op, n_fft, hop_length, win_length)
    if filters is not None:
        bins = n_fft // 2 + 1 if onesided else n_fft
        filters = _arguments.tensor(op, "filters", filters, real=True)
        if power is None or filters.ndim != 2 or filters.shape[0] != bins or not filters.shape[1]:
            raise ArgumentError(
                f"{op}: filters need a power and the shape ({bins} bins, bands), got "
                f"power={power} and shape {tuple(filters.shape)}"
            )
        filters = _arguments.on_device(op, "filters", filters, signal.device)
    p = None if power is None else positive(op, "power", power)

    def run(signal: Tensor, window: Tensor, filters: Tensor | None) -> Tensor:
        if p is None or not onesided or not _is_ordinary(signal, window, width):
            z = stft(signal, n_fft, hop, width, window, center, pad_mode, by_length, onesided)
            return z if p is None else powers(z, filters, p, eps)
        dtype = working_dtype(_arguments.precision(signal, window), complex=False)
        rows = signal.reshape(math.prod(signal.shape[:-1]), signal.shape[-1]).to(dtype)
        window = centred(window.to(dtype) * (n_fft**-0.5 if by_length else 1), n_fft)
        filters = None if filters is None else filters.to(dtype)
        framing = tuple(framing_of(op, signal.shape[-1], n_fft, hop, center, pad_mode))
        result = power_spectrogram.apply(
            rows, window, filters, framing, p, resolve_eps(op, eps, rows)
        )
        return result.reshape(*signal.shape[:-1], *result.shape[1:])

    if is_sharded(signal, window, filters):
        free = all_but(signal, [signal.ndim - 1])
        return on_shards(run, (signal, window, filters), (free, {}, {}))
    return run(signal, window, filters)


def _is_ordinary(signal: Tensor, window: Tensor, width: int) -> bool:
    """Whether one op may do it all. `stft` takes or reports the rest, and exporters know it."""
    return (
        signal.ndim > 0
        and signal.shape[-1] > 0
        and window.shape == (width,)
        and window.device == signal.device
        and not (signal.is_complex() or window.is_complex())
        and not torch.compiler.is_exporting()
    )


class Windowed(LayerWithConstants):
    window: Tensor

    def __init__(
        self,
        n_fft: int,
        win_length: int | None,
        hop_length: int | None,
        window_fn: Callable[..., Tensor],
        wkwargs: Mapping[str, Any] | None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        self.n_fft, _, self.win_length = frame_sizes(op, n_fft, 1, win_length)
        hop = self.win_length // 2 if hop_length is None else hop_length
        self.hop_length = count(op, "hop_length", hop)
        window_fn = functools.partial(window_fn, **wkwargs) if wkwargs else window_fn
        self._register_constant("window", make_window(op, window_fn, self.win_length, "window_fn"))

    def _foreign_keys(self) -> Collection[str]:
        return ("window",)


class Spectrogram(Windowed):
    """torchaudio's `Spectrogram`: from `(..., samples)` to `(..., bins, frames)`.

    Its gradient is finite at any `power` > 0, on silence too.

    >>> Spectrogram(512, hop_length=128, power=0.3)(torch.zeros(2, 16000)).shape
    torch.Size([2, 257, 126])
    """

    _shown: ClassVar[tuple[str, ...]] = (
        *("n_fft", "win_length", "hop_length", "pad", "power", "normalized", "center", "eps"),
    )

    def __init__(
        self,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window_fn: Callable[..., Tensor] = torch.hann_window,
        power: float | None = 2.0,
        normalized: bool | str = False,
        wkwargs: Mapping[str, Any] | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        onesided: bool = True,
        *,
        eps: float | None = None,
    ) -> None:
        super().__init__(n_fft, win_length, hop_length, window_fn, wkwargs)
        op = type(self).__name__
        self.pad = count(op, "pad", pad, least=0)
        self.power = None if power is None else positive(op, "power", power)
        self.normalized = choice(op, "normalized", normalized, _NORMALIZED)
        self.pad_mode = choice(op, "pad_mode", pad_mode, PAD_MODES)
        self.center, self.onesided = center, onesided
        self.eps = None if eps is None else non_negative(op, "eps", eps)

    def forward(self, waveform: Tensor) -> Tensor:
        return self._spectrogram(waveform, None)

    def _spectrogram(self, waveform: Tensor, filters: Tensor | None) -> Tensor:
        result = spectrogram(
            waveform,
            self.pad,
            self._constant("window", waveform),
            self.n_fft,
            self.hop_length,
            self.win_length,
            self.power,
            self.normalized,
            self.center,
            self.pad_mode,
            self.onesided,
            filters=filters,
            eps=self.eps,
        )
        return like_input(result, waveform)


class MelSpectrogram(Spectrogram):
    """torchaudio's `MelSpectrogram`: from `(..., samples)` to `(..., n_mels, frames)`.

    `norm="slaney", mel_scale="slaney"` gives librosa's filters.
    """

    _shown = ("sample_rate", "n_mels", "f_min", "f_max", "norm", "mel_scale", *Spectrogram._shown)
    filters: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        f_min: float = 0.0,
        f_max: float | None = None,
        pad: int = 0,
        n_mels: int = 128,
        window_fn: Callable[..., Tensor] = torch.hann_window,
        power: float = 2.0,
        normalized: bool | str = False,
        wkwargs: Mapping[str, Any] | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        onesided: bool | None = None,
        norm: str | None = None,
        mel_scale: str = "htk",
        *,
        eps: float | None = None,
    ) -> None:
        op = "MelSpectrogram"
        choice(op, "onesided", onesided, (None, True))
        power = positive(op, "power", power)
        super().__init__(
            *(n_fft, win_length, hop_length, pad, window_fn, power, normalized, wkwargs),
            center=center,
            pad_mode=pad_mode,
            eps=eps,
        )
        nyquist = positive(op, "sample_rate", sample_rate) // 2  # torchaudio rounds it down
        self.sample_rate, self.n_mels = sample_rate, n_mels
        self.f_min, self.f_max = f_min, nyquist if f_max is None else f_max
        self.norm, self.mel_scale = norm, mel_scale
        filters = melscale_fbanks(
            *(self.n_fft // 2 + 1, f_min, self.f_max, n_mels, 2 * nyquist, norm, mel_scale),
            dtype=torch.float64,
            device="cpu",
        )
        if empty := empty_filters(filters):
            warnings.warn(
                f"{op}: {empty} of the n_mels={n_mels} filters cover no bin of n_fft={n_fft}, and "
                "give zeros; use fewer mels or a larger n_fft",
                stacklevel=2,
            )
        self._register_constant("filters", filters)

    def forward(self, waveform: Tensor) -> Tensor:
        return self._spectrogram(waveform, self._constant("filters", waveform))

    def _foreign_keys(self) -> Collection[str]:
        return ("spectrogram.window", "mel_scale.fb")
