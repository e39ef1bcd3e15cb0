"""The checks before the CPU kernel that sets an FFT's round-off to 0."""

import struct

import torch
from torch import Tensor

from .work import Work


def chop(x: Tensor, out: Tensor, of_peak: float, of_rms: float) -> Work:
    """Both tensors have one transform in each row."""
    dtype = x.dtype.to_real()
    valid = (
        x.ndim == 2
        and x.numel() > 0
        and dtype in (torch.float32, torch.float64)
        and (out.shape, out.dtype) == (x.shape, x.dtype)
        and all(y.is_cpu and y.is_contiguous() for y in (x, out))
        and not any(y.is_conj() or y.is_neg() for y in (x, out))
    )
    if not valid:
        raise ValueError(f"there is no chop kernel for {x.dtype} {tuple(x.shape)}")
    numbers = struct.pack("3q2d", *x.shape, 1 + x.is_complex(), of_peak, of_rms)
    return Work("Chop", dtype, 0, numbers, (x, out))
