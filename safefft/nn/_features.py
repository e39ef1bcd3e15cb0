"""Mel bands, decibels and cepstra, with torchaudio's arguments."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.errors import ArgumentError
from .._core.options import choice, count, non_negative
from .._spectral.decibels import Logarithm, Padded, logarithms, masked
from .._spectral.features import amplitude_to_DB, create_dct, decibels, mix_bins
from .._spectral.lengths import Lengths, for_kernels
from .._spectral.mel import highest_frequency, melscale_fbanks
from ._common import Layer
from ._constants import LayerWithConstants
from ._spectrogram import MelSpectrogram

_EXACT: dict[str, Any] = {"dtype": torch.float64, "device": "cpu"}


class AmplitudeToDB(Layer):
    """torchaudio's `AmplitudeToDB`: decibels, in the input's shape.

    Values under 1e-10 count as that, and get no gradient.

    Args:
        stype: What the input holds: "power" or "magnitude".
        top_db: If given, results are raised to this far under the peak of their own clip. With four
            dimensions or more a clip is `(channels, bins, frames)`, and otherwise `(bins, frames)`.
        shared_peak: Whether an input of three dimensions is one clip, as in torchaudio.

    >>> AmplitudeToDB("magnitude")(torch.tensor([0.0, 10.0]))
    tensor([-200.,   20.])
    """

    _fixed = ("stype",)
    _renamed = {"ref_value": "db_multiplier"}

    def __init__(
        self, stype: str = "power", top_db: float | None = None, *, shared_peak: bool = False
    ) -> None:
        super().__init__()
        op = "AmplitudeToDB"
        # "amplitude" is common in the wild, where anything but "power" means a magnitude.
        self.stype = choice(op, "stype", stype, ("power", "magnitude", "amplitude"))
        self.top_db = None if top_db is None else non_negative(op, "top_db", top_db)
        self.multiplier = 10.0 if stype == "power" else 20.0
        self.amin, self.db_multiplier = 1e-10, 0.0
        self.shared_peak = shared_peak

    def forward(self, x: Tensor, *, _padded: Padded = None) -> Tensor:
        options = self.multiplier, self.amin, self.db_multiplier, self.top_db
        if _padded:  # for `MFCC`, whose later frames become zeros in the same pass
            return decibels(x, *options, self.shared_peak, _padded)
        return amplitude_to_DB(x, *options, shared_peak=self.shared_peak)


class MelScale(LayerWithConstants):
    """torchaudio's `MelScale`: from `(..., n_stft, frames)` to `(..., n_mels, frames)`.

    `n_stft` is the number of bins, n_fft//2 + 1. The other arguments are those of
    `melscale_fbanks`.

    >>> MelScale(40)(torch.rand(2, 201, 50)).shape
    torch.Size([2, 40, 50])
    """

    _fixed = ("n_mels", "sample_rate", "f_min", "f_max", "n_stft", "norm", "mel_scale")
    _renamed = {"fb": "filters"}
    filters: Tensor

    def __init__(
        self,
        n_mels: int = 128,
        sample_rate: int = 16000,
        f_min: float = 0.0,
        f_max: float | None = None,
        n_stft: int = 201,
        norm: str | None = None,
        mel_scale: str = "htk",
    ) -> None:
        super().__init__()
        self.f_max = highest_frequency("MelScale", sample_rate) if f_max is None else f_max
        self.n_mels, self.sample_rate, self.f_min = n_mels, sample_rate, f_min
        self.n_stft = count("MelScale", "n_stft", n_stft)
        self.norm, self.mel_scale = norm, mel_scale
        bank = melscale_fbanks(
            n_stft, f_min, self.f_max, n_mels, sample_rate, norm, mel_scale, **_EXACT
        )
        self._register_constant("filters", bank)

    def forward(self, specgram: Tensor) -> Tensor:
        filters = self._constant("filters", specgram)
        return self._as_feature(mix_bins("MelScale", "specgram", specgram, filters), specgram)

    def _foreign_keys(self) -> Mapping[str, str]:
        return {"fb": "filters"}


class MFCC(LayerWithConstants):
    """torchaudio's `MFCC`: mel cepstra, from `(..., samples)` to `(..., n_mfcc, frames)`. It takes
    `lengths` as `Spectrogram` does.

    Args:
        sample_rate: In Hz.
        n_mfcc: How many coefficients to keep.
        dct_type: Only 2, as in torchaudio.
        norm: The DCT's: "ortho" or None.
        log_mels: Whether to take log(mel + 1e-6), rather than decibels within 80 of the peak.
        melkwargs: Further arguments of `MelSpectrogram`.
        shared_peak: Each row of `(batch, time)` has its own peak, and the channels of `(batch,
            channels, time)` share one. True makes rows share one too, as in torchaudio.

    >>> MFCC(n_mfcc=13, melkwargs={"n_mels": 40})(torch.randn(2, 1, 16000)).shape
    torch.Size([2, 1, 13, 81])
    """

    _fixed = ("sample_rate", "n_mfcc", "dct_type", "norm")
    _renamed = {name: f"amplitude_to_DB.{name}" for name in ("top_db", "shared_peak")}
    dct_mat: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mfcc: int = 40,
        dct_type: int = 2,
        norm: str | None = "ortho",
        log_mels: bool = False,
        melkwargs: Mapping[str, Any] | None = None,
        *,
        shared_peak: bool = False,
    ) -> None:
        super().__init__()
        self.sample_rate, self.n_mfcc = sample_rate, count("MFCC", "n_mfcc", n_mfcc)
        self.dct_type = choice("MFCC", "dct_type", dct_type, (2,))
        self.norm, self.log_mels = choice("MFCC", "norm", norm, (None, "ortho")), log_mels
        self.amplitude_to_DB = AmplitudeToDB("power", 80.0, shared_peak=shared_peak)
        self.MelSpectrogram = MelSpectrogram(sample_rate, **(melkwargs or {}))
        n_mels = self.MelSpectrogram.n_mels
        if n_mfcc > n_mels:
            raise ArgumentError(f"MFCC: n_mfcc={n_mfcc} must not exceed n_mels={n_mels}")
        self._register_constant("dct_mat", create_dct(n_mfcc, n_mels, norm, **_EXACT))

    def frame_counts(self, lengths: Lengths) -> Tensor:
        """The frames of clips that have these `lengths`."""
        return self.MelSpectrogram.frame_counts(lengths)

    def forward(self, waveform: Tensor, lengths: Lengths = None) -> Tensor:
        signal = arguments.widened(arguments.tensor("MFCC", "waveform", waveform, real=True))
        to_mels, to_decibels, padded = self.MelSpectrogram, self.amplitude_to_DB, None
        if lengths is None:
            mels = to_mels(signal)
        else:
            mels = to_mels(signal, lengths)
            lengths = for_kernels("MFCC", lengths, signal.shape[:-1], signal, "samples")
            padded = to_mels._framing(signal.shape[-1]), lengths
        if self.log_mels:
            logs = logarithms(
                mels, 2, Logarithm(offset=1e-6), padded, lambda x: stock.log(x + 1e-6)
            )
        elif padded and type(to_decibels) is AmplitudeToDB:
            logs = to_decibels(mels, _padded=padded)
        else:
            logs = masked(to_decibels(mels), padded)
        cepstra = mix_bins("MFCC", "mels", logs, self._constant("dct_mat", signal))
        return self._as_feature(cepstra, waveform)
