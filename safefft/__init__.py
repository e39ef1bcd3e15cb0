"""PyTorch's FFT, magnitude and phase calls with right values and finite gradients.

Replace `torch` with `safefft`: `safefft.angle`, `safefft.fft.rfft`, `safefft.stft`.
"""

import importlib as _importlib
from typing import TYPE_CHECKING

from . import _stored, fft, legacy, linalg, nn, signal, special  # noqa: F401 (the first registers old ops)
from ._core import missing as _missing
from ._native import backend
from ._norms.angles import vector_angle
from ._norms.functions import norm
from ._pointwise.arcs import acos, asin
from ._pointwise.arithmetic import div, sqrt
from ._pointwise.exponential import exp, sigmoid
from ._pointwise.logarithm import log, log2, log10
from ._pointwise.magnitude import abs, abs_pow, compress, hypot, log_abs
from ._pointwise.phase import angle, atan2, sgn, wrap_phase
from ._pointwise.polar import modulate, polar, to_polar, with_magnitude
from ._pointwise.power import pow, reciprocal, rsqrt
from ._pointwise.radial import map_magnitude
from ._pointwise.sinc import sinc
from ._spectral.istft import istft
from ._spectral.stft import stft

_missing.explain_missing_names()

# These load on first use: they lean on torch's internals, and must not break the import.
_LAZY = {
    "NonFiniteError": "._trace.faults",
    "trace": "._trace.tracer",
    "why_no_grad": "._trace.missing_grad",
    "patch": "._patch.patcher",
}

if TYPE_CHECKING:
    from . import testing
    from ._patch.patcher import patch
    from ._trace.faults import NonFiniteError
    from ._trace.missing_grad import why_no_grad
    from ._trace.tracer import trace
else:

    def __getattr__(name):
        if name == "testing":
            return _importlib.import_module(".testing", __name__)
        if name not in _LAZY:
            _missing.refuse(__name__, name)
        value = globals()[name] = getattr(_importlib.import_module(_LAZY[name], __name__), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


absolute, arctan2, divide, true_divide = abs, atan2, div, div
arccos, arcsin = acos, asin

__version__ = "0.3.0"

__all__ = [
    "NonFiniteError",
    "abs",
    "abs_pow",
    "absolute",
    "acos",
    "angle",
    "arccos",
    "arcsin",
    "arctan2",
    "asin",
    "atan2",
    "backend",
    "compress",
    "div",
    "divide",
    "exp",
    "fft",
    "hypot",
    "istft",
    "legacy",
    "linalg",
    "log",
    "log2",
    "log10",
    "log_abs",
    "map_magnitude",
    "modulate",
    "nn",
    "norm",
    "patch",
    "polar",
    "pow",
    "reciprocal",
    "rsqrt",
    "sgn",
    "sigmoid",
    "signal",
    "sinc",
    "special",
    "sqrt",
    "stft",
    "testing",
    "to_polar",
    "trace",
    "true_divide",
    "vector_angle",
    "why_no_grad",
    "with_magnitude",
    "wrap_phase",
]
