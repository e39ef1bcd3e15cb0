"""Layers and losses. The functions behind them are in `safefft.nn.functional`."""

from . import functional
from ._fft import FFT, IFFT, IRFFT, RFFT
from ._fourier import FourierUnit, PolarBlock, SpectralConv
from ._griffin_lim import GriffinLim
from ._losses.image import FocalFrequencyLoss
from ._losses.multi_resolution import MultiResolutionSTFTLoss
from ._losses.speech import CompressedSpectralLoss, PhaseLoss
from ._pointwise import Abs, Angle, Compress, Polar, ToPolar
from ._spectrogram import MelSpectrogram, Spectrogram
from ._stft import ISTFT, STFT

__all__ = [
    "FFT",
    "IFFT",
    "IRFFT",
    "ISTFT",
    "RFFT",
    "STFT",
    "Abs",
    "Angle",
    "Compress",
    "CompressedSpectralLoss",
    "FocalFrequencyLoss",
    "FourierUnit",
    "GriffinLim",
    "MelSpectrogram",
    "MultiResolutionSTFTLoss",
    "PhaseLoss",
    "Polar",
    "PolarBlock",
    "SpectralConv",
    "Spectrogram",
    "ToPolar",
    "functional",
]
