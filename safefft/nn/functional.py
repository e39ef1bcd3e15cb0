"""The functions behind the layers and losses."""

from .._norms import normalize
from ._fourier import fourier_unit, polar_block, spectral_conv
from ._mel import melscale_fbanks
from ._spectrogram import apply_filters, griffinlim, spectrogram
from ._stft import padded_istft, padded_stft

__all__ = [
    "apply_filters",
    "fourier_unit",
    "griffinlim",
    "melscale_fbanks",
    "normalize",
    "padded_istft",
    "padded_stft",
    "polar_block",
    "spectral_conv",
    "spectrogram",
]
