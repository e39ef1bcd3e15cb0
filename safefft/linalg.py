"""The norms of `torch.linalg`."""

from ._norms import vector_norm

__all__ = ["vector_norm"]
