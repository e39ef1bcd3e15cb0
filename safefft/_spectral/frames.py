"""Between signals `(rows, samples)` and spectra `(rows, frames, bins)`, with no derivatives.

On a CPU one kernel does it all, with an FFT of its own: the sweep. Other devices, and sizes that it
lacks, go block by block through framing, torch's FFT and overlap-add.

Windows are a table `(1, size)`. Programs exported by release 1 hand in `(2·H + 1, size)`: the first
and last H frames then have a row each.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import stock
from .._native.frames import PAD_MODES, FrameBlock, Framing
from .._native.sweep import Job, is_sweepable
from .._native.work import Prepared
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


def is_one_block(signal: Tensor, framing: Framing) -> bool:
    return len(list(itertools.islice(blocks(signal, framing), 2))) == 1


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


# What does not depend on the tensors' data is done once, by a function that returns the rest.


def analyser(
    signals: Sequence[Tensor], windows: Windows, framing: Framing, frames: slice
) -> Callable[[Sequence[Tensor], Tensor, Tensor | None], Tensor]:
    """From (signals, table, gains) to those frames' spectra, with the signals' rows in turn."""
    count, rows = len(signals), signals[0].shape[0]
    shape = count * rows, frames.stop - frames.start, framing.size
    like = signals[0].new_empty(rows, *shape[1:])
    framers = [_framer("Frame", x, like, windows, framing, frames.start, False) for x in signals]

    def run(signals: Sequence[Tensor], table: Tensor, gains: Tensor | None) -> Tensor:
        buffer, table = signals[0].new_empty(shape), table.contiguous()
        parts = (buffer,) if count == 1 else buffer.chunk(count)
        for frame, signal, part in zip(framers, signals, parts, strict=True):
            frame(signal, table, part, gains)
        return stock.rfft(buffer).contiguous()

    return run


def synthesiser(
    rows: Tensor, windows: Windows, framing: Framing, frames: slice, clears: bool
) -> Callable[[Tensor, Tensor, Tensor, Tensor | None], None]:
    """Takes (rows, spectra, table, gains). Adds the inverse of those frames to contiguous `rows`,
    folding the padding back; or if it `clears`, to zeros. On a GPU, DC and Nyquist must be real."""
    like = rows.new_empty(rows.shape[0], frames.stop - frames.start, framing.size)
    add = _framer("OverlapAdd", rows, like, windows, framing, frames.start, clears)

    def run(rows: Tensor, part: Tensor, table: Tensor, gains: Tensor | None) -> None:
        buffer = stock.irfft(part, framing.size, -1, "forward").contiguous()
        add(rows, table.contiguous(), buffer, gains)

    return run


def spectra(signals: Sequence[Tensor], windows: Windows, framing: Framing, block: Block) -> Tensor:
    """A block's part of each signal's spectrum, as from `analyser`."""
    parts = [signal[block.rows] for signal in signals]
    return analyser(parts, windows, framing, block.frames)(parts, windows.table, windows.gains)


def add_waves(
    rows: Tensor, part: Tensor, windows: Windows, framing: Framing, frames: slice, clears: bool
) -> None:
    synthesiser(rows, windows, framing, frames, clears)(rows, part, windows.table, windows.gains)


def _framer(
    name: str,
    signal: Tensor,
    buffer: Tensor,
    windows: Windows,
    framing: Framing,
    first: int,
    clears: bool,
) -> Prepared:
    table, scale, gains = windows
    if table.shape[0] == 1 and _native.backend(signal.device) == "native":
        block = FrameBlock(framing, first, signal, table.contiguous(), buffer, gains, scale, clears)
        if launch := _native.prepare(block.work(name), functools.partial(_trial, name, signal)):
            return launch

    def run(signal: Tensor, table: Tensor, buffer: Tensor, gains: Tensor | None) -> None:
        _run_in_torch(name, FrameBlock(framing, first, signal, table, buffer, gains, scale, clears))

    return run


def _run_in_torch(name: str, block: FrameBlock) -> None:
    framing, first, signal, table, buffer, gains, scale, clears = block
    frames = slice(first, first + buffer.shape[1])
    low, high = _span(framing, frames)
    windows = windows_of(table * scale, framing, frames)
    factors = None if gains is None else for_each_position(gains, framing, low, high)
    if name == "Frame":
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

    def on_kernel(name: str, block: FrameBlock) -> None:
        kernels.prepare(block.work(name))(*block[2:6])

    def results(run: Callable[[str, FrameBlock], None]) -> Iterator[Tensor]:
        for padding, gains in ("reflect", None), ("constant", data[200:215].view(5, 3)):
            framing = Framing(8, 3, 7, 4, 20, 20, PAD_MODES.index(padding))
            signal, buffer = data[24:64].view(2, 20) * 1, data[64:176].view(2, 7, 8) * 1
            run(
                name,
                FrameBlock(
                    framing, 0, signal, data[None, :8], buffer, gains, 0.5, gains is not None
                ),
            )
            yield buffer if name == "Frame" else signal

    return [*results(on_kernel)], [*results(_run_in_torch)]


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
