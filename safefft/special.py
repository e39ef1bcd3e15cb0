"""Special functions, as in `scipy.special`."""

from ._pointwise.exponential import exprel

__all__ = ["exprel"]
