"""Layers and losses. The functions behind them are in `safefft.nn.functional`."""

from . import functional, utils
from ._features import MFCC, AmplitudeToDB, MelScale
from ._fft import FFT, IFFT, IRFFT, RFFT
from ._fourier import FourierUnit, PolarBlock, SpectralConv
from ._griffin_lim import GriffinLim
from ._kaldi import KaldiFbank
from ._losses.image import FocalFrequencyLoss
from ._losses.multi_resolution import MultiResolutionSTFTLoss, STFTLoss, SumAndDifferenceSTFTLoss
from ._losses.multi_scale_mel import MultiScaleMelLoss
from ._losses.snr import SISDRLoss, SNRLoss
from ._losses.speech import CompressedSpectralLoss, PhaseLoss
from ._pointwise import Abs, Angle, Compress, ModReLU, Polar, ToPolar
from ._spectrogram import InverseSpectrogram, MelSpectrogram, Spectrogram
from ._stft import ISTFT, STFT

__all__ = [
    "FFT",
    "IFFT",
    "IRFFT",
    "ISTFT",
    "MFCC",
    "RFFT",
    "STFT",
    "Abs",
    "AmplitudeToDB",
    "Angle",
    "Compress",
    "CompressedSpectralLoss",
    "FocalFrequencyLoss",
    "FourierUnit",
    "GriffinLim",
    "InverseSpectrogram",
    "KaldiFbank",
    "MelScale",
    "MelSpectrogram",
    "ModReLU",
    "MultiResolutionSTFTLoss",
    "MultiScaleMelLoss",
    "PhaseLoss",
    "Polar",
    "PolarBlock",
    "SISDRLoss",
    "SNRLoss",
    "STFTLoss",
    "SpectralConv",
    "Spectrogram",
    "SumAndDifferenceSTFTLoss",
    "ToPolar",
    "functional",
    "utils",
]
