"""A long signal convolved with a short filter: an STFT, a product and a synthesis.

Each frame's circular convolution is right after its first taps − 1 samples. So the frames overlap
by that many, and the synthesis window drops them.
"""

import torch
from torch import Tensor

from .. import fft
from .._core.autograd import is_exporting
from .._core.context import is_static
from .._core.shards import is_sharded
from .framing import Framing
from .operators import analysis, synthesis

_MOST_TAPS, _FEWEST_FRAMES = 1025, 8


def _frame_size(taps: int) -> int:
    return max(128, 1 << (4 * (taps - 1) - 1).bit_length())


def has_blocks(signal: Tensor, taps: Tensor, dim: int) -> bool:
    """Whether blocks can serve, and are quicker than one transform of the whole."""
    if signal.is_complex() or taps.is_complex() or is_sharded(signal, taps):
        return False
    if is_exporting() or not is_static(count := taps.shape[dim]):
        return False
    return count <= _MOST_TAPS and signal.shape[dim] >= _FEWEST_FRAMES * _frame_size(count)


def convolve_in_blocks(signal: Tensor, taps: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` samples of the full convolution along `dim`, from `start` on."""
    size, overlap, samples = _frame_size(taps.shape[dim]), taps.shape[dim] - 1, signal.shape[dim]
    hop = size - overlap
    frames = (start + length + hop - 1) // hop
    source = Framing(size, hop, frames, overlap, samples, samples, padding=0)
    target = Framing(size, hop, frames, overlap + start, length, length, padding=0)
    ones = signal.new_ones(size)
    spectra = analysis(signal.movedim(dim, -1), ones, source)
    spectra = spectra * fft.rfft(taps.movedim(dim, -1), size).unsqueeze(-2)
    window = torch.constant_pad_nd(ones[overlap:], (overlap, 0))
    return synthesis(spectra, window, target, scale=1 / size).movedim(-1, dim)
