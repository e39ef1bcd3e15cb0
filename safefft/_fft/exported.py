"""The Fourier and cosine transforms as ONNX gets them, all by its complex `DFT`.

Where the length is no power of two, onnxruntime's `DFT` rounds the angle π·n²/length: in float32 it
is 1% off at 48,000 samples. So those lengths, and any that is dynamic, take it in float64.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._core import onnx, stock
from .._core.context import is_static

_LONGEST_BY_MATRIX = 1024  # of the cosine transforms; a product is quicker than `DFT`


def _dft(pairs: Tensor, dim: int, inverse: bool, norm: str) -> Tensor:
    """Of complex numbers as real pairs."""
    size = pairs.shape[dim]
    is_exact = is_static(size) and int(size).bit_count() == 1
    z = torch.view_as_complex((pairs if is_exact else pairs.double()).contiguous())
    z = (stock.ifftn if inverse else stock.fftn)(z, dim=(dim,), norm=norm)
    return torch.view_as_real(z).to(pairs.dtype)


def _sides(bins: Tensor, length: int, later_dims: int) -> Tensor:
    """A factor for each part of each bin. The real part's is 1. The imaginary part's is 1 at
    positive frequencies, −1 at negative ones, and 0 at DC and Nyquist."""
    signs = (bins * (length - 2 * bins)).clamp(-1, 1).reshape(-1, *[1] * later_dims, 1)
    return torch.constant_pad_nd(signs, (1, 0), 1)


def fourier(x: Tensor, kind: str, dims: Sequence[int], length: int, norm: str) -> Tensor:
    """`kind` is "fft", "ifft", "rfft" or "irfft". Runtimes infer a wrong shape for a one-sided
    inverse, so that is made two-sided first."""
    pairs = torch.view_as_real(x) if x.is_complex() else torch.constant_pad_nd(x[..., None], (0, 1))
    last, later_dims = dims[-1], x.ndim - 1 - dims[-1]
    if kind == "rfft":
        bins = onnx.arange(length // 2 + 1, x.device)
        pairs = _dft(pairs, last, False, norm).index_select(last, bins)
        # Noise in the imaginary parts of real bins would flip their phases from π to −π.
        pairs = pairs.masked_fill(_sides(bins, length, later_dims) == 0, 0)
    for d in dims[:-1] if kind in ("rfft", "irfft") else dims:
        pairs = _dft(pairs, d, kind.startswith("i"), norm)
    if kind != "irfft":
        return torch.view_as_complex(pairs.contiguous())
    bins = onnx.arange(length, x.device)
    pairs = pairs.index_select(last, torch.minimum(bins, length - bins))
    return _dft(pairs * _sides(bins, length, later_dims), last, True, norm)[..., 0]


def cosine(x: Tensor, type: int, power: float, before: float, after: float) -> Tensor:
    """y[k] = Σₙ 2·cos(2π·k′·n′/period)·x[n] / period^power along the last dimension, with the
    edges, k′ and n′ of cosine.py."""
    size, one = x.shape[-1], x.new_ones(())
    index, period = onnx.arange(size, x.device), 2 * (size - int(type == 1))
    is_edge = (index == 0) | (index == (size - 1 if type == 1 else 0))
    inward, outward = (torch.where(is_edge, one * w, one) for w in (before, after))
    outward = outward * (2 * (one / period) ** power)
    n_odd, k_odd = int(type in (2, 4)), int(type in (3, 4))

    def angle(quarters: Tensor) -> Tensor:
        """2π·quarters/(4·period), reduced as an integer so that it stays exact."""
        return quarters.fmod(index.new_full((), 4 * period)) * (one / period * (math.pi / 2))

    if is_static(size) and size <= _LONGEST_BY_MATRIX:
        waves = angle((2 * index[:, None] + n_odd) * (2 * index + k_odd)).cos()
        return x @ (inward[:, None] * waves * outward)

    def turn(angles: Tensor, sizes: Tensor) -> Tensor:
        return torch.stack([angles.cos(), angles.sin()], -1) * sizes[:, None]

    # 4·k′·n′ = 4·k·n + 2·n·k_odd + (2·k + k_odd)·n_odd: a DFT, with a turn before it and after.
    pairs = x[..., None] * turn(-angle(2 * index * k_odd), inward)
    pairs = _dft(onnx.cut(pairs, x.ndim - 1, 0, period), x.ndim - 1, False, "backward")
    pairs = pairs.index_select(x.ndim - 1, index)
    return (pairs * turn(angle((2 * index + k_odd) * n_odd), outward)).sum(-1)
