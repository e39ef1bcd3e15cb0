"""The functions behind the layers and losses."""

from .._norms import normalize

__all__ = ["normalize"]
