"""PyTorch's FFT, magnitude and phase calls with right values and finite gradients.

Replace `torch` with `safefft`: `safefft.angle`, `safefft.fft.rfft`, `safefft.stft`.
"""

from . import fft, legacy, linalg, nn
from ._debug import NonFiniteError, patch, trace, why_no_grad
from ._native import backend
from ._pointwise.arithmetic import div, log, sqrt
from ._pointwise.magnitude import abs, abs_pow, compress, hypot, log_abs
from ._pointwise.phase import angle, atan2, sgn, wrap_phase
from ._pointwise.polar import modulate, polar, to_polar, with_magnitude
from ._pointwise.power import pow
from ._stft.functions import istft, stft

__version__ = "0.1.0"

__all__ = [
    "NonFiniteError",
    "abs",
    "abs_pow",
    "angle",
    "atan2",
    "backend",
    "compress",
    "div",
    "fft",
    "hypot",
    "istft",
    "legacy",
    "linalg",
    "log",
    "log_abs",
    "modulate",
    "nn",
    "patch",
    "polar",
    "pow",
    "sgn",
    "sqrt",
    "stft",
    "to_polar",
    "trace",
    "why_no_grad",
    "with_magnitude",
    "wrap_phase",
]
