"""The functions behind the layers and losses."""

from .._norms.functions import normalize
from .._spectral.griffin_lim import griffinlim
from .._spectral.losses.image import focal_frequency_loss
from .._spectral.losses.multi_resolution import multi_resolution_stft_loss
from .._spectral.losses.speech import compressed_spectral_loss, phase_loss
from .._spectral.mel import melscale_fbanks
from .._spectral.padded import padded_istft, padded_stft
from .._spectral.spectrogram import spectrogram
from ._fourier import fourier_unit, polar_block, spectral_conv

__all__ = [
    "compressed_spectral_loss",
    "focal_frequency_loss",
    "fourier_unit",
    "griffinlim",
    "melscale_fbanks",
    "multi_resolution_stft_loss",
    "normalize",
    "padded_istft",
    "padded_stft",
    "phase_loss",
    "polar_block",
    "spectral_conv",
    "spectrogram",
]
