"""Spectrograms and their inversion, with torchaudio's arguments."""

import functools
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from .. import _arguments
from .._arguments import ArgumentError, widened, working_dtype
from .._native.frames import PAD_MODES
from .._norms import vector_norm
from .._pointwise import magnitude
from .._pointwise.polar import with_magnitude
from .._shards import all_but, is_sharded, on_shards
from .._stft.functions import frame_sizes, istft, stft
from ._common import (
    LayerWithConstants,
    choice,
    count,
    like_input,
    make_window,
    non_negative,
    positive,
    without_autocast,
)
from ._mel import empty_filters, melscale_fbanks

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
    eps: float | None = None,
) -> Tensor:
    """`abs(stft(waveform)) ** power`, as `(..., bins, frames)` in at least float32.

    `power=None` gives the complex spectrum. `normalized` divides it by the window's norm (True or
    "window") or by √n_fft ("frame_length"). With `power` < 1 the gradient tapers under `eps`.
    """
    op = "spectrogram"
    signal = _arguments.tensor(op, "waveform", waveform)
    if count(op, "pad", pad, least=0):
        signal = torch.constant_pad_nd(signal, (pad, pad))
    if choice(op, "normalized", normalized, _NORMALIZED) in (True, "window"):
        window = _arguments.tensor(op, "window", window)
        window = window.to(working_dtype(_arguments.precision(signal, window), complex=False))
        window = window / vector_norm(window)
    by_length = normalized == "frame_length"
    spectrum = stft(
        signal, n_fft, hop_length, win_length, window, center, pad_mode, by_length, onesided
    )
    if power is None:
        return spectrum
    if positive(op, "power", power) == 1:
        return magnitude.abs(spectrum)
    return magnitude.abs_pow(spectrum, power, eps=eps)


def apply_filters(specgram: Tensor, filters: Tensor) -> Tensor:
    """From `(..., bins, frames)` to `(..., bands, frames)`, through filters `(bins, bands)`."""
    x = _arguments.tensor("apply_filters", "specgram", specgram, real=True)
    filters = _arguments.tensor("apply_filters", "filters", filters, real=True)
    if x.ndim < 2 or filters.ndim != 2 or x.shape[-2] != filters.shape[0]:
        raise ArgumentError(
            "apply_filters: specgram must be (..., bins, frames) and filters (bins, bands), got "
            f"shapes {tuple(x.shape)} and {tuple(filters.shape)}"
        )

    def run(x: Tensor, filters: Tensor) -> Tensor:
        x = widened(x)
        with without_autocast(x):
            return (x.mT @ filters.to(x.dtype)).mT

    if is_sharded(x, filters):
        return on_shards(run, (x, filters), (all_but(x, [x.ndim - 2]), {}))
    return run(x, filters)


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
    """A waveform whose `spectrogram` is near `specgram`, by the fast Griffin-Lim algorithm."""
    op = "griffinlim"
    specgram = widened(_arguments.tensor(op, "specgram", specgram, real=True))
    n_fft, hop, width = frame_sizes(op, n_fft, hop_length, win_length)
    if specgram.ndim < 2 or specgram.shape[-2] != n_fft // 2 + 1:
        raise ArgumentError(
            f"{op}: specgram must be (..., {n_fft // 2 + 1} bins, frames) for n_fft={n_fft}, "
            f"got shape {tuple(specgram.shape)}"
        )
    frames = specgram.shape[-1]
    shortest = (frames - 1) * hop + n_fft % 2
    if length is not None and not shortest <= count(op, "length", length) < shortest + hop:
        raise ArgumentError(
            f"{op}: {frames} frames at hop_length={hop} come from {shortest} to "
            f"{shortest + hop - 1} samples, got length={length}"
        )
    samples = torch.sym_max(shortest, 1) if length is None else length
    inertia = _momentum(op, momentum) / (1 + momentum)

    def signal_of(spectrum: Tensor) -> Tensor:
        return istft(spectrum, n_fft, hop, width, window, onesided=True, length=samples)

    size = magnitude.abs_pow(specgram, 1 / positive(op, "power", power))
    start = torch.rand_like if rand_init else torch.ones_like
    spectrum = size * start(size, dtype=working_dtype(size.dtype, complex=True))
    previous = None
    for _ in range(count(op, "n_iter", n_iter, least=0)):
        rebuilt = stft(signal_of(spectrum), n_fft, hop, width, window)
        ahead = rebuilt if previous is None else torch.sub(rebuilt, previous, alpha=inertia)
        spectrum, previous = with_magnitude(ahead, size), rebuilt
    return signal_of(spectrum)


def _momentum(op: str, momentum: float) -> float:
    if non_negative(op, "momentum", momentum) >= 1:
        raise ArgumentError(f"{op}: momentum must be under 1, got {momentum}")
    return momentum


class _Windowed(LayerWithConstants):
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


class Spectrogram(_Windowed):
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
        return like_input(self._spectrogram(waveform), waveform)

    def _spectrogram(self, waveform: Tensor) -> Tensor:
        return spectrogram(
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
            eps=self.eps,
        )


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
        filters = self._constant("filters", waveform)
        return like_input(apply_filters(self._spectrogram(waveform), filters), waveform)

    def _foreign_keys(self) -> Collection[str]:
        return ("spectrogram.window", "mel_scale.fb")


class GriffinLim(_Windowed):
    """torchaudio's `GriffinLim`: a waveform from a `Spectrogram` with the same arguments."""

    _shown = (
        *("n_fft", "n_iter", "win_length", "hop_length", "power", "momentum", "length"),
        "rand_init",
    )

    def __init__(
        self,
        n_fft: int = 400,
        n_iter: int = 32,
        win_length: int | None = None,
        hop_length: int | None = None,
        window_fn: Callable[..., Tensor] = torch.hann_window,
        power: float = 2.0,
        wkwargs: Mapping[str, Any] | None = None,
        momentum: float = 0.99,
        length: int | None = None,
        rand_init: bool = True,
    ) -> None:
        super().__init__(n_fft, win_length, hop_length, window_fn, wkwargs)
        op = "GriffinLim"
        self.n_iter = count(op, "n_iter", n_iter, least=0)
        self.power = positive(op, "power", power)
        self.momentum = _momentum(op, momentum)
        self.length = None if length is None else count(op, "length", length)
        self.rand_init = rand_init

    def forward(self, specgram: Tensor) -> Tensor:
        waveform = griffinlim(
            specgram,
            self._constant("window", specgram),
            self.n_fft,
            self.hop_length,
            self.win_length,
            self.power,
            self.n_iter,
            self.momentum,
            self.length,
            self.rand_init,
        )
        return like_input(waveform, specgram)
