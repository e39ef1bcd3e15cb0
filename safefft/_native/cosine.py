"""The checks before the CPU kernel of the cosine transforms."""

import math
import struct

import torch
from torch import Tensor

from .sweep import is_sweepable
from .work import Work


def cosines(x: Tensor, out: Tensor, dim: int, transposed: bool, scale: float, edge: float) -> Work:
    sizes = math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :])
    valid = (
        dim >= 0
        and min(sizes) > 0
        and is_sweepable(sizes[1])
        and x.dtype in (torch.float32, torch.float64)
        and (out.shape, out.dtype) == (x.shape, x.dtype)
        and all(y.is_cpu and y.is_contiguous() and not y.is_neg() for y in (x, out))
    )
    if not valid:
        raise ValueError(f"there is no cosine kernel for {x.dtype} {tuple(x.shape)} along {dim}")
    return Work(
        "Cosines", x.dtype, 0, struct.pack("4q2d", transposed, *sizes, scale, edge), (x, out)
    )
