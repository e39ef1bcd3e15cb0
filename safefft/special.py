"""Special functions, as in `scipy.special`."""

from typing import TYPE_CHECKING

from ._core.missing import hook_for
from ._pointwise.exponential import exprel

__all__ = ["exprel"]

if not TYPE_CHECKING:  # which would then accept any name
    __getattr__ = hook_for(__name__)
