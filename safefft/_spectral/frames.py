"""Between signals `(rows, samples)` and spectra `(rows, frames, bins)`, block by block: framing,
torch's FFT and overlap-add. This is the way of all that the sweep lacks. It has no derivatives."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import onnx
from .._core.arguments import contiguous
from .._core.context import check_storages
from .._core.plans import planned
from .._fft.fourier import in_torch
from .._native.interface import WARP, Array, KernelCall, Run
from .._native.trials import sample
from .envelope import for_each_position
from .framing import PAD_MODES, Framing

# Bytes of frames in a block. It is the same for any number of threads, and so are the sums.
_CPU_BLOCK, _DEVICE_BLOCK = 2**21, 2**26


class Block(NamedTuple):
    rows: slice
    frames: slice


def blocks(signal: Tensor, framing: Framing) -> Iterator[Block]:
    """Blocks that tile all frames: several whole rows, or an even share of one."""
    budget = _CPU_BLOCK if signal.is_cpu else _DEVICE_BLOCK
    fitting = max(budget // (framing.size * signal.itemsize), 1)
    rows = max(fitting // framing.frames, 1)
    count = -(-framing.frames // -(-framing.frames // fitting))
    for row in range(0, signal.shape[0], rows):
        for first in range(0, framing.frames, count):
            yield Block(slice(row, row + rows), slice(first, min(first + count, framing.frames)))


def is_one_block(signal: Tensor, framing: Framing) -> bool:
    budget = _CPU_BLOCK if signal.is_cpu else _DEVICE_BLOCK
    return 0 < signal.shape[0] * framing.frames * framing.size * signal.itemsize <= budget


class Window(NamedTuple):
    """All that multiplies the frames."""

    values: Tensor
    scale: float = 1.0
    gains: Tensor | None = None


def spectra(signals: Sequence[Tensor], window: Window, framing: Framing, frames: slice) -> Tensor:
    """The spectra of some frames, with the signals' rows in turn."""
    count, rows = len(signals), signals[0].shape[0]
    buffer = signals[0].new_empty(count * rows, frames.stop - frames.start, framing.size)
    for signal, part in zip(signals, [buffer] if count == 1 else buffer.chunk(count), strict=True):
        _run("Frame", signal, part, window, framing, frames.start, False)
    return in_torch("rfft", buffer, (2,), framing.size, "backward").contiguous()


def add_waves(
    rows: Tensor, part: Tensor, window: Window, framing: Framing, frames: slice, clears: bool
) -> None:
    """Add the inverse of those frames' spectra to contiguous `rows`, folding the padding back; or
    if it `clears`, to zeros. On a GPU, DC and Nyquist must be real."""
    if not rows.is_contiguous():
        raise ValueError("overlap-add needs a contiguous signal")
    buffer = in_torch("irfft", part, (2,), framing.size, "forward").contiguous()
    _run("OverlapAdd", rows, buffer, window, framing, frames.start, clears)


class _FrameBlock(NamedTuple):
    rows: int
    first: int
    length: int  # in frames
    scale: float
    clears: bool


@planned
def _plan(
    name: str, dtype: torch.dtype, framing: Framing, block: _FrameBlock, has_gains: bool
) -> KernelCall:
    rows, first, length, _, clears = block
    framing.check(rows)
    if not (rows > 0 and length > 0 and 0 <= first <= framing.frames - length):
        raise ValueError(f"{block} does not fit {framing}")
    arrays = {
        "signal": Array(dtype, (rows, framing.samples), is_strided=True),
        "window": Array(dtype, (framing.size,)),
        "buffer": Array(dtype, (rows, length, framing.size)),
        "gains": Array(dtype, framing.gains_shape, is_used=has_gains),
    }
    covered = framing.samples if clears else (length - 1) * framing.hop + framing.size
    threads, trial = length * WARP if name == "Frame" else covered, functools.partial(_trial, name)
    return KernelCall(name, dtype, (framing, block), arrays, threads=rows * threads, trial=trial)


def _run(
    name: str,
    signal: Tensor,
    buffer: Tensor,
    window: Window,
    framing: Framing,
    first: int,
    clears: bool,
) -> None:
    """The kernel "Frame", which fills the buffer, or its adjoint "OverlapAdd"."""
    block = _FrameBlock(buffer.shape[0], first, buffer.shape[1], window.scale, clears)
    call = _plan(name, signal.dtype, framing, block, window.gains is not None)
    kernels = _native.kernels[signal.device]
    if (signal.is_cpu or framing.fits_32_bits()) and kernels.has(call):
        values = contiguous(window.values)
        kernels.launch(call, signal=signal, window=values, buffer=buffer, gains=window.gains)
    elif signal.shape[1] != framing.samples:  # a GPU's own check of the index would be fatal
        raise ValueError(f"{name} needs signal={call.arrays['signal']}, got {tuple(signal.shape)}")
    else:
        check_storages((signal, *window))
        _run_in_torch(name, signal, buffer, window, framing, first, clears)


def _run_in_torch(
    name: str,
    signal: Tensor,
    buffer: Tensor,
    window: Window,
    framing: Framing,
    first: int,
    clears: bool,
) -> None:
    frames = slice(first, first + buffer.shape[1])
    (low, high), values = _span(framing, frames), window.values * window.scale
    factors = None if window.gains is None else for_each_position(window.gains, framing, low, high)
    if name == "Frame":
        torch.mul(bare_frames(signal, framing, frames, factors), values, out=buffer)
        return
    summed = overlap_add(buffer * values, framing.hop)[:, : high - low]
    summed = summed if factors is None else summed.mul_(factors)
    index, inside = _sources(framing, _positions(framing, frames, signal.device))
    (signal.zero_() if clears else signal).index_add_(1, index, summed.masked_fill_(~inside, 0))


def _trial(name: str, run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """On a short signal, with padding and then with gains."""
    data, got, expected = sample(like, 0), [], []
    for padding, gains in ("reflect", None), ("constant", data[200:215].view(5, 3)):
        framing, clears = Framing(8, 3, 7, 4, 20, 20, PAD_MODES.index(padding)), gains is not None
        ours, plain = (
            [data[24:64].view(2, 20) * 1, data[64:176].view(2, 7, 8) * 1] for _ in range(2)
        )
        call = _plan(name, like.dtype, framing, _FrameBlock(2, 0, 7, 0.5, clears), clears)
        run(call, signal=ours[0], window=data[:8], buffer=ours[1], gains=gains)
        _run_in_torch(name, plain[0], plain[1], Window(data[:8], 0.5, gains), framing, 0, clears)
        got.append(ours[name == "Frame"])
        expected.append(plain[name == "Frame"])
    return got, expected


# In plain torch, which can be differentiated and exported.


def bare_frames(
    signal: Tensor, framing: Framing, frames: slice, factors: Tensor | None = None
) -> Tensor:
    """Padded frames with no window."""
    padded = samples_at(signal, framing, _positions(framing, frames, signal.device))
    return (padded if factors is None else padded * factors).unfold(1, framing.size, framing.hop)


def samples_at(signal: Tensor, framing: Framing, positions: Tensor) -> Tensor:
    """What shows at these positions, which may lie in the padding. The framing may be each row's
    own."""
    index, inside = _sources(framing, positions)
    found = signal.index_select(1, index) if index.ndim == 1 else signal.gather(1, index)
    return torch.where(inside, found, 0)


def unpadded(framing: Framing) -> Framing:
    """For all that `padded` gives."""
    low, high = _span(framing, slice(0, framing.frames))
    return Framing(*framing[:3], 0, high - low, high - low, PAD_MODES.index("constant"))


def padded(signal: Tensor, framing: Framing, own: Framing) -> Tensor:
    """The samples under all frames, with each row padded by its `own` framing."""
    return samples_at(signal, own, _positions(framing, slice(0, framing.frames), signal.device))


def folded(waves: Tensor, framing: Framing, own: Framing) -> Tensor:
    """The adjoint of `padded`."""
    index, inside = _sources(own, _positions(framing, slice(0, framing.frames), waves.device))
    signal = waves.new_zeros(waves.shape[0], framing.samples)
    return signal.scatter_add(1, index, torch.where(inside, waves, 0))


def overlap_add(frames: Tensor, hop: int) -> Tensor:
    """From `(rows, count, size)` to `(rows, positions)`, perhaps with some zeros at the end.

    Piece k of frame f, one hop long, lands at hop f + k: so the sums are along the diagonals of a
    table. With zeros after each line, and read with lines that are one shorter, those are columns.
    """
    count, size = frames.shape[1:]
    is_static = isinstance(count, int)
    if is_static and count == 1:
        return frames.flatten(1)
    pieces = -(-size // hop)
    table = torch.constant_pad_nd(frames, (0, pieces * hop - size))
    table = torch.unflatten(table, 2, (pieces, hop))
    table = table if is_static and count < pieces else table.transpose(1, 2)
    lines, hops = table.shape[1], count + pieces - 1
    flat = torch.constant_pad_nd(table, (0, 0, 0, lines)).flatten(1, 2)
    return torch.unflatten(flat.narrow(1, 0, lines * hops), 1, (lines, hops)).sum(1).flatten(1)


def _span(framing: Framing, frames: slice) -> tuple[int, int]:
    low = frames.start * framing.hop - framing.left
    return low, low + (frames.stop - 1 - frames.start) * framing.hop + framing.size


def _positions(framing: Framing, frames: slice, device: torch.device) -> Tensor:
    low, high = _span(framing, frames)
    return onnx.arange(high - low, device) + low


def _sources(framing: Framing, index: Tensor) -> tuple[Tensor, Tensor]:
    """For each position in `index`: the sample that shows there, and whether one does."""
    period, samples = (
        n if isinstance(n, Tensor) else index.new_full((), n)
        for n in (framing.period, framing.samples)
    )
    mode = (*PAD_MODES, "symmetric")[framing.padding]
    if mode in ("reflect", "symmetric"):
        repeated = int(mode == "symmetric")
        cycle = (2 * (period - 1 + repeated)).clamp(min=1)
        index = index % cycle
        index = torch.minimum(index, cycle - repeated - index)
    elif mode == "replicate":
        index = torch.minimum(index.clamp(min=0), period - 1)
    elif mode == "circular":
        index = index % period
    return torch.minimum(index, samples - 1).clamp(min=0), (index >= 0) & (index < samples)
