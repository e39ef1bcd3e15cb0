"""Transforms that keep only the lowest frequencies of a dimension, for `spectral_conv`.

They work on real tensors of the shape (parts, frequencies, *others), with one part or two. Analysis
takes the last dimension, and puts its frequencies in front of those that are there. Synthesis does
the reverse. A matrix product moves a dimension for nothing, so the signal is never copied.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import fft
from .._core import onnx
from .._core.context import check_storage, is_eager, is_plain, is_static
from .._core.matmul import is_exact, matmul
from .._core.plans import tables
from .._core.torch_internals import apply_without_transforms

Product = Callable[[Tensor, Tensor], Tensor]

_MOST_BY_MATRIX = 32  # frequencies; for more, an FFT is quicker
_LONGEST_BY_MATRIX = 2**13  # samples; for more, an FFT is more exact


class Band(NamedTuple):
    size: int  # of the signal
    low: int  # the frequencies 0 … low − 1 are kept
    high: int  # and −high … −1
    one_sided: bool  # the signal is real, and its negative frequencies are implied
    by_matrix: bool

    @staticmethod
    def of(size: int, most: int, one_sided: bool) -> "Band":
        """As many of the `most` lowest frequencies as a signal of this size has."""
        if onnx.is_exporting() and not is_static(size):  # all, and `_waves` masks those it lacks
            high = 0 if one_sided else most // 2
            return Band(size, most - high, high, one_sided, True)
        if one_sided:
            low, high = min(most, size // 2 + 1), 0
        else:
            low, high = min(most // 2, (size + 1) // 2), min(most // 2, size // 2)
        is_long = is_static(size) and size > _LONGEST_BY_MATRIX
        return Band(size, low, high, one_sided, most <= _MOST_BY_MATRIX and not is_long)

    def kept(self, x: Tensor, dim: int) -> Tensor:
        """The band's frequencies, from both ends of a dimension."""
        spare = x.shape[dim] - self.low - self.high
        if spare == 0:
            return x
        front, _, back = x.split([self.low, spare, self.high], dim)
        return torch.cat([front, back], dim)

    def analyse(self, x: Tensor, inverse: bool, product: Product) -> Tensor:
        (_, before, *others, _), count = x.shape, self.low + self.high
        if self.by_matrix:
            y = product(self._waves(x, inverse), x.flatten(1, -2).mT)
            y = y if self.one_sided else y.sum(0)
        else:
            z = fft.rfft(x.squeeze(0)) if self.one_sided else fft.fft(torch.complex(*x.unbind()))
            y = self.kept(parts_first(z), -1).movedim(-1, 1)
        return y.reshape(2, count * before, *others)

    def synthesise(self, x: Tensor, inverse: bool, product: Product) -> Tensor:
        (_, total, *others), count = x.shape, self.low + self.high
        before, parts = total // count, 1 if self.one_sided else 2
        x = x.reshape(2, count, before * math.prod(others))
        if self.by_matrix:
            y = product(x.flatten(0, 1).unsqueeze(0).mT, self._waves(x, inverse))
        else:
            front, back = x.permute(2, 1, 0).split([self.low, self.high], 1)
            spare = (self.size // 2 + 1 if self.one_sided else self.size) - count
            z = torch.cat([torch.constant_pad_nd(front, (0, 0, 0, spare)), back], 1)
            z = torch.view_as_complex(z.contiguous())
            y = fft.irfft(z, self.size) if self.one_sided else parts_first(fft.ifft(z))
        return y.reshape(parts, before, *others, self.size)

    def _waves(self, like: Tensor, inverse: bool) -> Tensor:
        if is_eager():
            return tables(_waves, like, self, inverse)
        return _waves(self, inverse, like.dtype, like.device)


def transform(x: Tensor, bands: Sequence[Band], analyses: bool, inverse: bool) -> Tensor:
    """Over all bands. By matrices, either way is the other's adjoint with the same `inverse`."""
    if is_eager() and is_plain(x) and is_exact(x) and all(band.by_matrix for band in bands):
        return _as_one_node(x, bands, analyses, inverse)
    return _transform(x, bands, analyses, inverse, matmul)


def _transform(x: Tensor, bands: Sequence[Band], analyses: bool, *options: Any) -> Tensor:
    for band in reversed(bands) if analyses else bands:
        x = band.analyse(x, *options) if analyses else band.synthesise(x, *options)
    return x


class SafeBands(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *options: Any) -> Tensor:
        ctx.options = bands, analyses, inverse = options
        check_storage(x)
        # Autograd forbids the edit of a view that is made in here.
        return _transform(x.detach(), bands, analyses, inverse, torch.matmul).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        bands, analyses, inverse = ctx.options
        return transform(grad, bands, not analyses, inverse), None, None, None


_as_one_node = apply_without_transforms(SafeBands)


def parts_first(z: Tensor) -> Tensor:
    if z.numel() < 2:  # before torch 2.13, the view's backward refuses such a gradient's strides
        return torch.stack([z.real, z.imag])
    return torch.view_as_real(z).movedim(-1, 0)


def _waves(band: Band, inverse: bool, dtype: torch.dtype, device: torch.device) -> Tensor:
    """For each part of the signal, a matrix from its samples to the spectrum's two parts. The
    inverse is its transpose, with a weight for each frequency."""
    size, k = band.size, torch.arange(band.low + band.high, device=device)
    k = torch.where(k < band.low, k, k - (band.low + band.high))[:, None]
    steps = (k * onnx.arange(size, device) + size // 2) % k.new_full((), size) - size // 2
    angle = steps.to(dtype) / size * math.tau  # within ±π, where it has the most digits
    cos, sin = angle.cos(), angle.sin().masked_fill(2 * steps == -size, 0)
    waves = torch.stack([cos, -sin] if band.one_sided else [cos, -sin, sin, cos])
    if inverse:
        mirrors = (k > 0) & (2 * k < size) if band.one_sided else 0
        is_there = 2 * k <= size if band.one_sided else (2 * k >= -size) & (2 * k < size)
        waves = waves * ((1 + mirrors) * is_there) / size
    return waves.view(-1, 2 * len(k), size)
