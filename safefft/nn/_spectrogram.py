"""Spectrograms, with torchaudio's arguments."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import REAL, ArgumentError, working_dtype
from .._core.eps import resolve_eps
from .._core.shards import all_but, is_sharded, on_shards
from .._core.small_data import notice, radius
from .._native.frames import PAD_MODES, Framing
from .._norms.functions import vector_norm
from .._stft.functions import (
    centred,
    check_length,
    frame_sizes,
    framing_of,
    stft,
    warn_of_channels_last,
)
from .._stft.operators import analysis
from ._common import (
    choice,
    count,
    is_autocast,
    like_input,
    make_window,
    non_negative,
    positive,
)
from ._constants import LayerWithConstants
from ._mel import band_count, highest_frequency, melscale_fbanks
from ._power import power_spectrogram, powers

_NORMALIZED = (False, True, "window", "frame_length")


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
) -> Tensor:
    """`abs(stft(waveform)) ** power`, as `(..., bins, frames)` in at least float32.

    `power=None` gives the complex spectrum. `normalized` divides it by the window's norm (True or
    "window") or by √n_fft ("frame_length"). With `power` < 1 the gradient tapers under `eps`.
    `filters`, `(bins, bands)`, then sum the bins into bands. As in torchaudio, `return_complex`
    has no effect.
    """
    op = "spectrogram"
    signal = arguments.tensor(op, "waveform", waveform)
    n_fft, hop, width = frame_sizes(op, n_fft, hop_length, win_length)
    if signal.ndim:
        check_length(op, n_fft, signal.shape[-1] + 2 * count(op, "pad", pad, least=0))
    if window is None:
        window = torch.ones(width, dtype=REAL[signal.dtype], device=signal.device)
    window = arguments.tensor(op, "window", window)
    eps = None if eps is None else non_negative(op, "eps", eps)
    if count(op, "pad", pad, least=0):
        warn_of_channels_last(op, signal.shape)
        signal = torch.constant_pad_nd(signal, (pad, pad))
    if choice(op, "normalized", normalized, _NORMALIZED) in (True, "window"):
        window = window.to(working_dtype(arguments.precision(signal, window), complex=False))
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
    p = None if power is None else positive(op, "power", power)

    def run(signal: Tensor, window: Tensor, filters: Tensor | None) -> Tensor:
        if p is None or not onesided or not _is_ordinary(signal, window, width):
            z = stft(signal, n_fft, hop, width, window, center, pad_mode, by_length, onesided)
            return z if p is None else powers(z, filters, p, eps)
        warn_of_channels_last(op, signal.shape)
        dtype = working_dtype(arguments.precision(signal, window), complex=False)
        rows = signal.reshape(math.prod(signal.shape[:-1]), signal.shape[-1]).to(dtype)
        window = centred(window.to(dtype) * (n_fft**-0.5 if by_length else 1), n_fft)
        filters = None if filters is None else filters.to(dtype)
        framing = tuple(framing_of(op, signal.shape[-1], n_fft, hop, center, pad_mode))
        limit = resolve_eps(op, eps, rows)
        if p < 1:
            sizes = functools.partial(_small_magnitudes, window, framing, limit)
            notice("nn.Spectrogram", eps, limit, rows, sizes=sizes)
        result = power_spectrogram.apply(rows, window, filters, framing, p, limit)
        return result.reshape(*signal.shape[:-1], *result.shape[1:])

    if is_sharded(signal, window, filters):
        free = all_but(signal, [signal.ndim - 1])
        return on_shards(run, (signal, window, filters), (free, {}, {}))
    return run(signal, window, filters)


def _small_magnitudes(window: Tensor, framing: Any, eps: Any, rows: Tensor) -> Tensor:
    """|stft(rows)|; but just the loudest sample, if that is far above eps."""
    peak = rows.abs().amax()
    if peak > 1e3 * eps or rows.ndim != 2:
        return peak
    return radius(analysis(rows, window.detach()[None], Framing(*framing)))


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
        return_complex: bool | None = None,
        *,
        eps: float | None = None,
    ) -> None:
        super().__init__(n_fft, win_length, hop_length, window_fn, wkwargs)
        op = type(self).__name__
        self.pad = count(op, "pad", pad, least=0)
        self.power = None if power is None else positive(op, "power", power)
        self.normalized = choice(op, "normalized", normalized, _NORMALIZED)
        self.pad_mode = choice(op, "pad_mode", pad_mode, PAD_MODES) if center else pad_mode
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
        # Under autocast the next layer casts for itself, and float16 may not hold a loud bin.
        return result if is_autocast(waveform) else like_input(result, waveform)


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
        n_mels = band_count(op, "n_mels", n_mels)
        if onesided is False:
            arguments.warn(f"{op}: as in torchaudio, onesided has no effect")
        power = positive(op, "power", power)
        super().__init__(
            *(n_fft, win_length, hop_length, pad, window_fn, power, normalized, wkwargs),
            center=center,
            pad_mode=pad_mode,
            eps=eps,
        )
        nyquist = highest_frequency(op, sample_rate)
        self.sample_rate, self.n_mels = sample_rate, n_mels
        self.f_min, self.f_max = f_min, nyquist if f_max is None else f_max
        self.norm, self.mel_scale = norm, mel_scale
        filters = melscale_fbanks(
            *(self.n_fft // 2 + 1, f_min, self.f_max, n_mels, sample_rate, norm, mel_scale),
            dtype=torch.float64,
            device="cpu",
        )
        self._register_constant("filters", filters)

    def forward(self, waveform: Tensor) -> Tensor:
        return self._spectrogram(waveform, self._constant("filters", waveform))

    def _foreign_keys(self) -> Mapping[str, str]:
        return {"spectrogram.window": "window", "mel_scale.fb": "filters"}
