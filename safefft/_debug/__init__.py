"""Tools that find a bad gradient, and that fix code which cannot be edited."""

from .faults import NonFiniteError
from .missing_grad import why_no_grad
from .patcher import patch
from .tracer import trace

__all__ = ["NonFiniteError", "patch", "trace", "why_no_grad"]
