"""Framing and its adjoint, overlap-add, one cache-sized block of frames at a time.

Signals are `(rows, samples)`. Windows are a table `(2·H + 1, size)`: the first and last H frames
have a row each, and all others share the middle one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._native.frames import PAD_MODES, Framing

# Bytes of frames in a block. On a CPU: for each thread, about a second-level cache.
_CPU_BLOCK, _DEVICE_BLOCK = 2**20, 2**26


class Block(NamedTuple):
    rows: slice
    frames: slice


def blocks(signal: Tensor, framing: Framing) -> Iterator[Block]:
    """Blocks that tile all frames: several whole rows, or an even share of one."""
    budget = _CPU_BLOCK * torch.get_num_threads() if signal.is_cpu else _DEVICE_BLOCK
    fitting = max(budget // (framing.size * signal.element_size()), 1)
    rows = max(fitting // framing.frames, 1)
    count = -(-framing.frames // -(-framing.frames // fitting))
    for row in range(0, len(signal), rows):
        for first in range(0, framing.frames, count):
            yield Block(slice(row, row + rows), slice(first, min(first + count, framing.frames)))


def frame(signal: Tensor, windows: Tensor, framing: Framing, frames: slice) -> Tensor:
    """Padded and windowed frames, `(rows, count, size)`. `windows` is contiguous."""
    buffer = signal.new_empty(len(signal), frames.stop - frames.start, framing.size)
    _run("frame", signal, buffer, windows, framing, frames)
    return buffer


def overlap_add(
    signal: Tensor, buffer: Tensor, windows: Tensor, framing: Framing, frames: slice
) -> None:
    """Add the windowed frames in `buffer` to a contiguous `signal`, folding the padding back."""
    _run("overlap_add", signal, buffer.contiguous(), windows, framing, frames)


def _run(
    name: str, signal: Tensor, buffer: Tensor, windows: Tensor, framing: Framing, frames: slice
) -> None:
    def launch(kernels: _native.Kernels) -> bool:
        kernels.frames(name, framing, frames.start, signal, windows, buffer)
        return True

    key = name, signal.dtype
    if not _native.attempt(signal.device, key, launch, lambda k: _trial(k, name, signal)):
        _run_in_torch(name, signal, buffer, windows, framing, frames)


def _run_in_torch(
    name: str, signal: Tensor, buffer: Tensor, windows: Tensor, framing: Framing, frames: slice
) -> None:
    own_windows = windows[window_rows(windows, framing, frames)]
    if name == "frame":
        torch.mul(bare_frames(signal, framing, frames), own_windows, out=buffer)
        return
    index, inside = _sources(framing, frames, signal.device)
    shape = (len(signal), len(index))
    summed = torch.ops.aten.unfold_backward(
        buffer * own_windows, shape, 1, framing.size, framing.hop
    )
    signal.index_add_(1, index, torch.where(inside, summed, 0))


def _trial(kernels: _native.Kernels, name: str, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """What a kernel and plain torch make of a short signal."""
    framing = Framing(8, 3, 7, 4, 20, 20, PAD_MODES.index("reflect"))
    data = _native.sample(like, 0)
    windows = data[:24].view(3, 8)
    got, expected = (
        [data[24:64].view(2, 20) * 1, data[64:176].view(2, 7, 8) * 1] for _ in range(2)
    )
    kernels.frames(name, framing, 0, got[0], windows, got[1])
    _run_in_torch(name, expected[0], expected[1], windows, framing, slice(0, 7))
    return got, expected


def bare_frames(signal: Tensor, framing: Framing, frames: slice) -> Tensor:
    """Padded frames with no window, in plain torch, which can be differentiated."""
    index, inside = _sources(framing, frames, signal.device)
    padded = torch.where(inside, signal.index_select(1, index), 0)
    return padded.unfold(1, framing.size, framing.hop)


def window_rows(windows: Tensor, framing: Framing, frames: slice) -> Tensor:
    """The row of the table that each frame uses."""
    edge = windows.shape[0] // 2
    index = torch.arange(frames.start, frames.stop, device=windows.device)
    return torch.where(index < edge, index, edge + (index + edge + 1 - framing.frames).clamp(min=0))


def _sources(framing: Framing, frames: slice, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each position under the frames: the sample that shows there, and whether one does."""
    low = frames.start * framing.hop - framing.left
    high = (frames.stop - 1) * framing.hop - framing.left + framing.size
    index = torch.arange(low, high, device=device)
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
