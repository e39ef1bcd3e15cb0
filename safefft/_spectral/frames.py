"""Between signals `(rows, samples)` and spectra `(rows, frames, bins)`, with no derivatives.

On a CPU one kernel does it all, with an FFT of its own: the sweep. Other devices, and sizes that it
lacks, go block by block through framing, torch's FFT and overlap-add.

Windows are a table `(1, size)`. Programs exported by release 1 hand in `(2·H + 1, size)`: the first
and last H frames then have a row each.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import stock
from .._native.frames import PAD_MODES, FrameBlock, Framing
from .._native.sweep import Job, is_sweepable
from .envelope import for_each_position

# Bytes of frames in a block. It is the same for any number of threads, and so are the sums.
_CPU_BLOCK, _DEVICE_BLOCK = 2**21, 2**26


def can_sweep(signal: Tensor, size: int) -> bool:
    return signal.is_cpu and _native.cpu_kernels() is not None and is_sweepable(size)


def prepare(job: Job) -> Callable[[Sequence[Tensor | None]], None]:
    kernels = _native.cpu_kernels()
    assert kernels is not None
    return kernels.sweep(job)


def sweep(job: Job) -> None:
    if len(job.signals[0]):
        filters = None if job.filters is None else job.filters.contiguous()
        signals = [x.contiguous() for x in job.signals]
        job = job._replace(window=job.window.contiguous(), signals=signals, filters=filters)
        prepare(job)(job.tensors())


def is_small(signal: Tensor, framing: Framing) -> bool:
    """Whether all its frames would fit one block on a CPU."""
    return 0 < len(signal) * framing.frames * framing.size * signal.itemsize <= _CPU_BLOCK


class Block(NamedTuple):
    rows: slice
    frames: slice


def blocks(signal: Tensor, framing: Framing) -> Iterator[Block]:
    """Blocks that tile all frames: several whole rows, or an even share of one."""
    budget = _CPU_BLOCK if signal.is_cpu else _DEVICE_BLOCK
    fitting = max(budget // (framing.size * signal.element_size()), 1)
    rows = max(fitting // framing.frames, 1)
    count = -(-framing.frames // -(-framing.frames // fitting))
    for row in range(0, len(signal), rows):
        for first in range(0, framing.frames, count):
            yield Block(slice(row, row + rows), slice(first, min(first + count, framing.frames)))


class Windows(NamedTuple):
    """All that multiplies the frames."""

    table: Tensor
    scale: float = 1.0
    gains: Tensor | None = None


def spectra(signals: Sequence[Tensor], windows: Windows, framing: Framing, block: Block) -> Tensor:
    """A block's part of each signal's spectrum, `(signals, rows, frames, bins)`."""
    parts, frames = [signal[block.rows] for signal in signals], block.frames
    buffer = parts[0].new_empty(len(parts), len(parts[0]), frames.stop - frames.start, framing.size)
    for index, part in enumerate(parts):
        _run("frame", part, buffer[index], windows, framing, frames.start, False)
    return stock.rfft(buffer)


def add_waves(
    rows: Tensor, part: Tensor, windows: Windows, framing: Framing, first: int, clears: bool
) -> None:
    """Add the inverse of a spectrum's frames from `first` on to contiguous `rows`, folding the
    padding back; or if it `clears`, to zeros. On a GPU, DC and Nyquist must be real."""
    buffer = stock.irfft(part, framing.size, -1, "forward").contiguous()
    _run("overlap_add", rows, buffer, windows, framing, first, clears)


def _run(
    name: str,
    signal: Tensor,
    buffer: Tensor,
    windows: Windows,
    framing: Framing,
    first: int,
    clears: bool,
) -> None:
    table, scale, gains = windows
    block = FrameBlock(framing, first, signal, table, buffer, gains, scale, clears)

    def launch(kernels: _native.Kernels) -> bool:
        kernels.frames(name, block._replace(window=table[0].contiguous()))
        return True

    trial = functools.partial(_trial, name, signal)
    if len(table) > 1 or not _native.attempt(signal.device, (name, signal.dtype), launch, trial):
        _run_in_torch(name, block)


def _run_in_torch(name: str, block: FrameBlock) -> None:
    framing, first, signal, table, buffer, gains, scale, clears = block
    frames = slice(first, first + buffer.shape[1])
    low, high = _span(framing, frames)
    windows = windows_of(table * scale, framing, frames)
    factors = None if gains is None else for_each_position(gains, framing, low, high)
    if name == "frame":
        torch.mul(bare_frames(signal, framing, frames, factors), windows, out=buffer)
        return
    shape = len(signal), high - low
    summed = torch.ops.aten.unfold_backward(buffer * windows, shape, 1, framing.size, framing.hop)
    summed = summed if factors is None else summed.mul_(factors)
    index, inside = _sources(framing, frames, signal.device)
    (signal.zero_() if clears else signal).index_add_(1, index, summed.masked_fill_(~inside, 0))


def _trial(name: str, like: Tensor, kernels: _native.Kernels) -> tuple[list[Tensor], list[Tensor]]:
    """What a kernel and plain torch make of a short signal, with padding and then with gains."""
    data = _native.sample(like, 0)

    def results(run: Callable[[str, FrameBlock], None], window: Tensor) -> Iterator[Tensor]:
        for padding, gains in ("reflect", None), ("constant", data[200:215].view(5, 3)):
            framing = Framing(8, 3, 7, 4, 20, 20, PAD_MODES.index(padding))
            signal, buffer = data[24:64].view(2, 20) * 1, data[64:176].view(2, 7, 8) * 1
            run(name, FrameBlock(framing, 0, signal, window, buffer, gains, 0.5, gains is not None))
            yield buffer if name == "frame" else signal

    return [*results(kernels.frames, data[:8])], [*results(_run_in_torch, data[None, :8])]


def bare_frames(
    signal: Tensor, framing: Framing, frames: slice, factors: Tensor | None = None
) -> Tensor:
    """Padded frames with no window, in plain torch, which can be differentiated."""
    index, inside = _sources(framing, frames, signal.device)
    padded = torch.where(inside, signal.index_select(1, index), 0)
    return (padded if factors is None else padded * factors).unfold(1, framing.size, framing.hop)


def windows_of(windows: Tensor, framing: Framing, frames: slice) -> Tensor:
    """Each frame's window, or one for all."""
    return windows if windows.shape[0] == 1 else windows[window_rows(windows, framing, frames)]


def window_rows(windows: Tensor, framing: Framing, frames: slice) -> Tensor:
    """The row of the table that each frame uses."""
    edge = windows.shape[0] // 2
    index = torch.arange(frames.start, frames.stop, device=windows.device)
    return torch.where(index < edge, index, edge + (index + edge + 1 - framing.frames).clamp(min=0))


def _span(framing: Framing, frames: slice) -> tuple[int, int]:
    low = frames.start * framing.hop - framing.left
    return low, low + (frames.stop - 1 - frames.start) * framing.hop + framing.size


def _sources(framing: Framing, frames: slice, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each position under the frames: the sample that shows there, and whether one does."""
    index = torch.arange(*_span(framing, frames), device=device)
    mode, period = PAD_MODES[framing.padding], framing.period
    if mode == "reflect":
        cycle = torch.sym_max(2 * period - 2, 1)
        index = index - index // cycle * cycle
        index = torch.minimum(index, cycle - index)
    elif mode == "replicate":
        index = index.clamp(0, period - 1)
    elif mode == "circular":
        index = index - index // period * period
    return index.clamp(0, framing.samples - 1), (index >= 0) & (index < framing.samples)
