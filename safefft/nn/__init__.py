"""Layers and losses."""

from . import functional

__all__ = ["functional"]
