"""Analysis and synthesis as ONNX gets them: convolutions with the Fourier basis.

Every runtime has those, and onnxruntime runs them many times quicker than its DFT. Long frames
still take the DFT, since the weights grow with the square of their size.

A strided convolution of one channel is slow. So each run of gcd(size, hop) samples becomes the
channels of one position, which usually leaves a stride of 1.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv1d, conv_transpose1d

from .._fft.edges import mirrored
from .._fft.fourier import transform_1d
from .frames import overlap_add, samples_at
from .framing import Framing

_LONGEST = 1024  # of the frames that are convolved


def analyse(x: Tensor, window: Tensor, framing: Framing, *, by_dft: bool = False) -> Tensor:
    """From `(..., samples)` to `(..., frames, bins)`."""
    size, hop, frames = framing.size, framing.hop, framing.frames
    padded = _padded(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), framing)
    if by_dft or size > _LONGEST:
        windowed = padded.unfold(1, size, hop).reshape(*x.shape[:-1], frames, size) * window
        return transform_1d("rfft", windowed, None, -1, None, None)
    run = math.gcd(size, hop)
    channels = torch.unflatten(padded, 1, ((frames - 1) * (hop // run) + size // run, run)).mT
    parts = conv1d(channels, _weights(window, run, of_mirrored=1), stride=hop // run)
    pairs = parts.reshape(*x.shape[:-1], 2, framing.bins, frames).transpose(-3, -1)
    return torch.view_as_complex(pairs.contiguous())


def synthesise(
    z: Tensor, window: Tensor, gains: Tensor | None, framing: Framing, *, by_dft: bool = False
) -> Tensor:
    """From `(..., frames, bins)` to `(..., samples)`."""
    size, hop, frames, left, samples, *_ = framing
    rows = math.prod(z.shape[:-2])
    if by_dft or size > _LONGEST:
        waves = transform_1d("irfft", z, size, -1, "forward", None) * window
        signal = overlap_add(waves.reshape(rows, frames, size), hop)
    else:
        run = math.gcd(size, hop)
        parts = torch.view_as_real(z).transpose(-3, -1).reshape(rows, 2 * framing.bins, frames)
        weights = _weights(window, run, of_mirrored=2)
        signal = conv_transpose1d(parts, weights, stride=hop // run).mT.flatten(1)
    signal = _cut(signal, left, samples)
    if gains is not None:
        signal = signal * _cut(_unrolled(gains, framing), left, samples)
    return signal.reshape(*z.shape[:-2], samples)


def _weights(window: Tensor, run: int, of_mirrored: int) -> Tensor:
    """`(2·bins, run, size/run)`: the real parts of the windowed basis, and then the imaginary."""
    size = window.shape[0]
    angles = [-2 * math.pi * n / size for n in range(size)]
    cosines, sines = ([f(angle) for angle in angles] for f in (math.cos, math.sin))
    inner, bins, zeros = range(size)[mirrored(size)], range(size // 2 + 1), [0.0] * size

    def row(wave: list[float], k: int) -> list[float]:
        weight = of_mirrored if k in inner else 1
        return [weight * wave[k * n % size] for n in range(size)]

    # From a list, so that the graph holds a constant, rounded once, and not a recipe for it.
    basis = [row(cosines, k) for k in bins] + [row(sines, k) if k in inner else zeros for k in bins]
    weights = torch.tensor(basis, dtype=window.dtype, device=window.device) * window
    return torch.unflatten(weights, 1, (size // run, run)).mT


def _padded(rows: Tensor, framing: Framing) -> Tensor:
    """All the samples under the frames. Only the margins are gathered, since that is slow."""
    size, hop, frames, left, samples, *_ = framing
    length = (frames - 1) * hop + size
    if _are_equal(0, left) and _are_equal(length, samples):
        return rows
    before = samples_at(rows, framing, -left, 0)
    after = samples_at(rows, framing, samples, torch.sym_max(length - left, samples + 1))
    return torch.cat([before, rows, after], 1).narrow(1, 0, length)


def _cut(signal: Tensor, start: int, length: int) -> Tensor:
    """With zeros past the signal's end."""
    missing = torch.sym_max(start + length - signal.shape[-1], 0)
    signal = signal if _are_equal(0, missing) else torch.constant_pad_nd(signal, (0, missing))
    return signal.narrow(-1, start, length)


def _unrolled(gains: Tensor, framing: Framing) -> Tensor:
    """The table of envelope.py as one row, with its middle repeated."""
    middle = gains.shape[0] // 2
    table = torch.constant_pad_nd(gains, (0, framing.hop - gains.shape[1]))
    repeated = table[middle].repeat(torch.sym_max(framing.frames - middle, 1))
    return torch.cat([table[:middle].flatten(), repeated, table[middle + 1 :].flatten()])


def _are_equal(a: int, b: int) -> bool:
    """Whether two sizes are equal for every input. `==` would limit a dynamic one."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # imports sympy

    return statically_known_true(a == b)
