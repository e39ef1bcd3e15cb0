"""The checks before the CPU kernel of the 2-norm and of normalisation."""

import math
import struct

import torch
from torch import Tensor

from .._core.arguments import REAL
from .memory import address

TASKS = ("vector_norm", "vector_norm_backward", "normalize", "normalize_backward")


def pack_vectors(
    task: str, sizes: tuple[int, int, int], eps: float, x: Tensor, grad: Tensor | None, out: Tensor
) -> bytes:
    """The C++ `Vectors`, with sizes (outer, length, inner); csrc/cpu/norms.h explains them."""
    norms, vectors = (REAL[x.dtype], sizes[0] * sizes[2]), (x.dtype, math.prod(sizes))
    tensors = [x, out] if grad is None else [x, out, grad]
    expected = {
        "vector_norm": [vectors, norms],
        "vector_norm_backward": [vectors, vectors, norms],
        "normalize": [vectors] * 2,
        "normalize_backward": [vectors] * 3,
    }
    valid = (
        min(sizes) > 0
        and REAL[x.dtype] in (torch.float32, torch.float64)
        and [(y.dtype, y.numel()) for y in tensors] == expected[task]
        and all(y.is_cpu and y.is_contiguous() and not (y.is_conj() or y.is_neg()) for y in tensors)
    )
    if not valid:
        given = [(y.dtype, tuple(y.shape)) for y in tensors]
        raise ValueError(f"{task} over the sizes {sizes} does not fit the tensors {given}")
    addresses = [0 if y is None else address(y) for y in (x, grad, out)]
    return struct.pack("5qd3P", TASKS.index(task), *sizes, 1 + x.is_complex(), eps, *addresses)
