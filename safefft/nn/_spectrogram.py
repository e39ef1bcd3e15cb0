"""Spectrograms, with torchaudio's arguments."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._core.errors import warn
from .._core.options import choice, count, non_negative, positive
from .._spectral.framing import ENDLESS, PAD_MODES, Framing, check_padding, frame_sizes, framing_of
from .._spectral.lengths import Lengths, frame_counts
from .._spectral.mel import band_count, highest_frequency, melscale_fbanks
from .._spectral.spectrogram import NORMALIZED, inverse_spectrogram, spectrogram
from ._common import make_window
from ._constants import LayerWithConstants


class Windowed(LayerWithConstants):
    _given: ClassVar[tuple[str, ...]] = ("n_fft", "hop_length", "win_length")
    _renamed = {"window_fn": "window", "wkwargs": "window"}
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
    """torchaudio's `Spectrogram`: `abs(stft(x)) ** power`, from `(..., samples)` to `(..., bins,
    frames)`.

    For a padded batch, call it with the clips' `lengths` in samples. Each is then framed as it
    would be alone, its later frames are 0, and the padding may hold anything.

    Args:
        n_fft, win_length: The length of a frame, and the window's width, which by default is the
            same.
        hop_length: By default win_length//2.
        pad: Zeros to add at each end first.
        window_fn, wkwargs: A function of the width that makes the window, and its other arguments.
        power: Any positive number: the gradient is finite on silence too. None gives the complex
            spectrum.
        normalized: True or "window" divides the spectrum by the window's norm; "frame_length", by
            √n_fft.
        center, pad_mode, onesided: As in `safefft.stft`.
        return_complex: No effect.
        eps: With power < 1, the gradient tapers at magnitudes under this.
        padding: "same" overrides `center`, and pads by (n_fft − hop_length)//2, as HiFi-GAN and
            Vocos do.
        chop: As in `safefft.stft`.

    >>> Spectrogram(512, hop_length=128, power=0.3)(torch.zeros(2, 16000)).shape
    torch.Size([2, 257, 126])
    """

    _given = (
        *Windowed._given,
        *("pad", "power", "normalized", "center", "pad_mode", "onesided", "eps", "padding", "chop"),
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
        padding: str | None = None,
        chop: bool = False,
    ) -> None:
        super().__init__(n_fft, win_length, hop_length, window_fn, wkwargs)
        op = type(self).__name__
        self.pad = count(op, "pad", pad, least=0)
        self.power = None if power is None else positive(op, "power", power)
        self.normalized = choice(op, "normalized", normalized, NORMALIZED)
        check_padding(op, padding, self.n_fft, self.hop_length)
        is_padded = center or padding
        self.pad_mode = choice(op, "pad_mode", pad_mode, PAD_MODES) if is_padded else pad_mode
        self.center, self.onesided, self.padding = center, onesided, padding
        self.chop = chop
        self.eps = None if eps is None else non_negative(op, "eps", eps)

    def forward(self, waveform: Tensor, lengths: Lengths = None) -> Tensor:
        return self._spectrogram(waveform, lengths, None)

    def frame_counts(self, lengths: Lengths) -> Tensor:
        """The frames of clips that have these `lengths`."""
        return frame_counts(self._framing(ENDLESS), lengths)

    def _framing(self, samples: int) -> Framing:
        """To count frames by: `pad` only adds to their reach."""
        options = self.n_fft, self.hop_length, self.center, self.pad_mode, self.padding
        framing = framing_of(type(self).__name__, samples + 2 * self.pad, *options)
        return Framing(*framing[:7], framing.reach + 2 * self.pad)

    def _spectrogram(self, waveform: Tensor, lengths: Lengths, filters: Tensor | None) -> Tensor:
        window, options = self._constant("window", waveform), self._keywords()
        result = spectrogram(waveform, window=window, filters=filters, lengths=lengths, **options)
        return self._as_feature(result, waveform)


class InverseSpectrogram(Windowed):
    """torchaudio's `InverseSpectrogram`: from complex `(..., bins, frames)` to `(..., samples)`.

    The arguments are those of `Spectrogram`, which it undoes for `power=None`. Call it with the
    signal's `length`, which need not be a whole number of hops. With the `lengths` of a padded
    batch too, each clip comes back as it would alone, with zeros after it. `length` is then by
    default that of the longest clip that has so many frames.

    >>> spectrum = Spectrogram(power=None)(torch.randn(2, 1001))
    >>> InverseSpectrogram()(spectrum, 1001).shape
    torch.Size([2, 1001])
    """

    _given = (*Windowed._given, "pad", "normalized", "center", "onesided")

    def __init__(
        self,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window_fn: Callable[..., Tensor] = torch.hann_window,
        normalized: bool | str = False,
        wkwargs: Mapping[str, Any] | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        onesided: bool = True,
    ) -> None:
        super().__init__(n_fft, win_length, hop_length, window_fn, wkwargs)
        self.pad = count("InverseSpectrogram", "pad", pad, least=0)
        self.normalized = choice("InverseSpectrogram", "normalized", normalized, NORMALIZED)
        self.center, self.pad_mode, self.onesided = center, pad_mode, onesided

    def forward(
        self, spectrogram: Tensor, length: int | None = None, *, lengths: Lengths = None
    ) -> Tensor:
        window = self._constant("window", spectrogram)
        return inverse_spectrogram(
            spectrogram, length, window=window, lengths=lengths, **self._keywords()
        )


class MelSpectrogram(Spectrogram):
    """torchaudio's `MelSpectrogram`: from `(..., samples)` to `(..., n_mels, frames)`.

    The arguments are those of `Spectrogram` and `melscale_fbanks`. `f_max` defaults to half the
    sample rate.

    >>> MelSpectrogram(16000, n_mels=40)(torch.zeros(2, 16000)).shape
    torch.Size([2, 40, 81])
    """

    _fixed = ("sample_rate", "n_mels", "f_min", "f_max", "norm", "mel_scale")
    _renamed = {**Windowed._renamed, "spectrogram": "window", "fb": "filters"}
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
        padding: str | None = None,
        chop: bool = False,
    ) -> None:
        op = "MelSpectrogram"
        n_mels = band_count(op, "n_mels", n_mels)
        if onesided is False:
            warn(f"{op}: as in torchaudio, onesided has no effect")
        power = positive(op, "power", power)
        super().__init__(
            *(n_fft, win_length, hop_length, pad, window_fn, power, normalized, wkwargs),
            center=center,
            pad_mode=pad_mode,
            eps=eps,
            padding=padding,
            chop=chop,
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

    def forward(self, waveform: Tensor, lengths: Lengths = None) -> Tensor:
        return self._spectrogram(waveform, lengths, self._constant("filters", waveform))

    def _foreign_keys(self) -> Mapping[str, str]:
        return {"spectrogram.window": "window", "mel_scale.fb": "filters"}
