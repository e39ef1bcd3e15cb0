"""Between signals `(rows, samples)` and spectra `(rows, frames, bins)`, with no derivatives.

On a CPU one kernel does it all, with an FFT of its own: the sweep. Other devices, and sizes that it
lacks, go block by block through framing, torch's FFT and overlap-add.

Windows are a table `(1, size)`. Programs exported by release 1 hand in `(2·H + 1, size)`: the first
and last H frames then have a row each.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import stock
from .._fft import weigh_edges
from .._native.frames import PAD_MODES, Framing
from .._native.sweep import Job, is_sweepable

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


def spectra(signal: Tensor, windows: Tensor, framing: Framing, block: Block) -> Tensor:
    """A block's part of the spectrum."""
    rows, frames = signal[block.rows], block.frames
    buffer = rows.new_empty(len(rows), frames.stop - frames.start, framing.size)
    _run("frame", rows, buffer, windows, framing, frames)
    return stock.rfftn(buffer, dim=(-1,))


def add_waves(
    signal: Tensor, part: Tensor, windows: Tensor, framing: Framing, block: Block, edge: float
) -> None:
    """Add the inverse of a block's part of a spectrum to a contiguous `signal`, folding the padding
    back. DC and Nyquist count `edge` times, and the other bins twice."""
    if edge != 1 or not part.is_cpu:
        part = weigh_edges(
            part.clone(memory_format=torch.contiguous_format), -1, framing.size, edge
        )
    buffer = stock.irfftn(part, (framing.size,), (-1,), "forward").contiguous()
    _run("overlap_add", signal[block.rows], buffer, windows, framing, block.frames)


def _run(
    name: str, signal: Tensor, buffer: Tensor, windows: Tensor, framing: Framing, frames: slice
) -> None:
    def launch(kernels: _native.Kernels) -> bool:
        kernels.frames(name, framing, frames.start, signal, windows[0].contiguous(), buffer)
        return True

    key = name, signal.dtype
    if len(windows) > 1 or not _native.attempt(
        signal.device, key, launch, lambda k: _trial(k, name, signal)
    ):
        _run_in_torch(name, signal, buffer, windows, framing, frames)


def _run_in_torch(
    name: str, signal: Tensor, buffer: Tensor, windows: Tensor, framing: Framing, frames: slice
) -> None:
    own_windows = windows_of(windows, framing, frames)
    if name == "frame":
        torch.mul(bare_frames(signal, framing, frames), own_windows, out=buffer)
        return
    low, high = _span(framing, frames)
    summed = torch.ops.aten.unfold_backward(
        buffer * own_windows, (len(signal), high - low), 1, framing.size, framing.hop
    )
    index, inside = _sources(framing, frames, signal.device)
    signal.index_add_(1, index, summed.masked_fill_(~inside, 0))


def _trial(kernels: _native.Kernels, name: str, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """What a kernel and plain torch make of a short signal."""
    framing = Framing(8, 3, 7, 4, 20, 20, PAD_MODES.index("reflect"))
    data = _native.sample(like, 0)
    windows = data[None, :8]
    got, expected = (
        [data[24:64].view(2, 20) * 1, data[64:176].view(2, 7, 8) * 1] for _ in range(2)
    )
    kernels.frames(name, framing, 0, got[0], windows[0], got[1])
    _run_in_torch(name, expected[0], expected[1], windows, framing, slice(0, 7))
    return got, expected


def bare_frames(signal: Tensor, framing: Framing, frames: slice) -> Tensor:
    """Padded frames with no window, in plain torch, which can be differentiated."""
    index, inside = _sources(framing, frames, signal.device)
    padded = torch.where(inside, signal.index_select(1, index), 0)
    return padded.unfold(1, framing.size, framing.hop)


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
