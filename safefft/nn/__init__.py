"""Layers and losses. The functions behind them are in `safefft.nn.functional`."""

from . import functional
from ._fft import FFT, IFFT, IRFFT, RFFT
from ._fourier import FourierUnit, PolarBlock, SpectralConv
from ._pointwise import Abs, Angle, Compress, Polar, ToPolar
from ._spectrogram import GriffinLim, MelSpectrogram, Spectrogram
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
    "FourierUnit",
    "GriffinLim",
    "MelSpectrogram",
    "Polar",
    "PolarBlock",
    "SpectralConv",
    "Spectrogram",
    "ToPolar",
    "functional",
]
