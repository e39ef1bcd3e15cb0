"""PyTorch's FFT, magnitude and phase calls with right values and finite gradients.

Replace `torch` with `safefft`: `safefft.angle`, `safefft.fft.rfft`, `safefft.stft`.
"""

from . import fft, legacy, linalg, nn, signal
from ._debug import NonFiniteError, patch, trace, why_no_grad
from ._native import backend
from ._norms.functions import norm
from ._pointwise.arithmetic import div, sqrt
from ._pointwise.logarithm import log, log2, log10
from ._pointwise.magnitude import abs, abs_pow, compress, hypot, log_abs
from ._pointwise.phase import angle, atan2, sgn, wrap_phase
from ._pointwise.polar import modulate, polar, to_polar, with_magnitude
from ._pointwise.power import pow, reciprocal, rsqrt
from ._pointwise.sinc import sinc
from ._spectral.stft import istft, stft

absolute, arctan2, divide, true_divide = abs, atan2, div, div

__version__ = "0.1.0"

__all__ = [
    "NonFiniteError",
    "abs",
    "abs_pow",
    "absolute",
    "angle",
    "arctan2",
    "atan2",
    "backend",
    "compress",
    "div",
    "divide",
    "fft",
    "hypot",
    "istft",
    "legacy",
    "linalg",
    "log",
    "log2",
    "log10",
    "log_abs",
    "modulate",
    "nn",
    "norm",
    "patch",
    "polar",
    "pow",
    "reciprocal",
    "rsqrt",
    "sgn",
    "signal",
    "sinc",
    "sqrt",
    "stft",
    "to_polar",
    "trace",
    "true_divide",
    "why_no_grad",
    "with_magnitude",
    "wrap_phase",
]
