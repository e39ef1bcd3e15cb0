"""Analysis and synthesis as ONNX gets them: convolutions with the Fourier basis.

More runtimes have those than have a DFT, and onnxruntime runs them many times quicker than its own.
Long frames still take the DFT, since the weights grow with the square of their size; and so does
float64, which onnxruntime's `Conv` lacks.

A strided convolution of one channel is slow. So each run of gcd(size, hop) samples becomes the
channels of one position, which usually leaves a stride of 1.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv1d, conv_transpose1d

from .._core import onnx
from .._fft.edges import mirrored
from .._fft.fourier import transform_1d
from .frames import overlap_add, samples_at
from .framing import PAD_MODES, Framing

_LONGEST = 1024  # of the frames that are convolved


def analyse(x: Tensor, window: Tensor, framing: Framing, *, by_dft: bool = False) -> Tensor:
    """From `(..., samples)` to `(..., frames, bins)`."""
    size, hop, frames = framing.size, framing.hop, framing.frames
    run = math.gcd(size, hop)
    padded = _padded(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), framing)
    runs = torch.unflatten(padded, 1, ((frames - 1) * (hop // run) + size // run, run))
    if by_dft or not _is_convolved(window):  # `unfold` would store its indices
        starts, steps = (onnx.arange(count, x.device) for count in (frames, size // run))
        framed = runs.index_select(1, (starts[:, None] * (hop // run) + steps).flatten())
        windowed = framed.reshape(*x.shape[:-1], frames, size) * window
        return transform_1d("rfft", windowed, None, -1, None, None)
    parts = conv1d(runs.mT, _weights(window, run, of_mirrored=1), stride=hop // run)
    pairs = parts.reshape(*x.shape[:-1], 2, framing.bins, frames).transpose(-3, -1)
    return torch.view_as_complex(pairs.contiguous())


def synthesise(
    z: Tensor, window: Tensor, gains: Tensor | None, framing: Framing, *, by_dft: bool = False
) -> Tensor:
    """From `(..., frames, bins)` to `(..., samples)`."""
    size, hop, frames, left, samples, *_ = framing
    rows = math.prod(z.shape[:-2])
    if by_dft or not _is_convolved(window):
        waves = transform_1d("irfft", z, size, -1, "forward", None) * window
        signal = overlap_add(waves.reshape(rows, frames, size), hop)
    else:
        run = math.gcd(size, hop)
        parts = torch.view_as_real(z).transpose(-3, -1).reshape(rows, 2 * framing.bins, frames)
        weights = _weights(window, run, of_mirrored=2)
        signal = conv_transpose1d(parts, weights, stride=hop // run).mT.flatten(1)
    if gains is not None:
        signal = signal * _unrolled(gains, framing).narrow(0, 0, signal.shape[1])
    return onnx.cut(signal, 1, left, samples).reshape(*z.shape[:-2], samples)


def _is_convolved(window: Tensor) -> bool:
    return window.shape[0] <= _LONGEST and window.dtype != torch.float64


def _weights(window: Tensor, run: int, of_mirrored: int) -> Tensor:
    """`(2·bins, run, size/run)`: the real parts of the windowed basis, and then the imaginary."""
    size, bins = window.shape[0], window.shape[0] // 2 + 1
    # The file holds one turn, rounded once, and the graph looks the basis up in it.
    cosines = [math.cos(math.tau * n / size) for n in range(size)]
    sines = [-math.sin(math.tau * n / size) if 2 * n % size else 0.0 for n in range(size)]
    n = onnx.arange(size, window.device)
    index = (n[:bins, None] * n % size).flatten()
    parts = [window.new_tensor(wave).index_select(0, index) for wave in (cosines, sines)]
    basis = torch.cat(parts).view(2, bins, size) * window
    if of_mirrored != 1:
        counts = [of_mirrored if k in range(size)[mirrored(size)] else 1 for k in range(bins)]
        basis = basis * window.new_tensor(counts)[:, None]
    return basis.view(2 * bins, size // run, run).mT


def _padded(rows: Tensor, framing: Framing) -> Tensor:
    """All the samples under the frames. Only the margins are gathered, since that is slow."""
    size, hop, frames, left, _, period, padding, *_ = framing
    length = (frames - 1) * hop + size
    if PAD_MODES[padding] == "constant" or not left:
        return onnx.cut(rows, 1, -left, length)
    signal, steps = onnx.cut(rows, 1, 0, period), onnx.arange(size, rows.device)[:left]
    margins = samples_at(rows, framing, torch.cat([steps - left, steps + period]))
    return torch.cat([margins[:, :left], signal, margins[:, left:]], 1).narrow(1, 0, length)


def _unrolled(gains: Tensor, framing: Framing) -> Tensor:
    """The table of envelope.py as one row, with its middle repeated."""
    middle, hop = gains.shape[0] // 2, framing.hop
    row = onnx.cut(gains, 1, 0, hop).flatten()
    repeated = row.narrow(0, middle * hop, hop).repeat(torch.sym_max(framing.frames - middle, 1))
    return torch.cat([row[: middle * hop], repeated, row[(middle + 1) * hop :]])
