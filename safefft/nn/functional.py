"""The functions behind the layers and losses."""

from .._norms.functions import normalize
from .._spectral.features import amplitude_to_DB, create_dct
from .._spectral.fourier_layers import fourier_unit, polar_block, spectral_conv
from .._spectral.griffin_lim import griffinlim
from .._spectral.losses.image import focal_frequency_loss
from .._spectral.losses.multi_resolution import multi_resolution_stft_loss
from .._spectral.losses.multi_scale_mel import multi_scale_mel_loss
from .._spectral.losses.snr import si_sdr_loss, snr_loss
from .._spectral.losses.speech import compressed_spectral_loss, phase_loss
from .._spectral.mel import melscale_fbanks
from .._spectral.padded import padded_istft, padded_stft
from .._spectral.spectrogram import inverse_spectrogram, spectrogram
from ._pointwise import mod_relu

__all__ = [
    "amplitude_to_DB",
    "compressed_spectral_loss",
    "create_dct",
    "focal_frequency_loss",
    "fourier_unit",
    "griffinlim",
    "inverse_spectrogram",
    "melscale_fbanks",
    "mod_relu",
    "multi_resolution_stft_loss",
    "multi_scale_mel_loss",
    "normalize",
    "padded_istft",
    "padded_stft",
    "phase_loss",
    "polar_block",
    "si_sdr_loss",
    "snr_loss",
    "spectral_conv",
    "spectrogram",
]
