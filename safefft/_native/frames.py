"""Where frames lie on a signal, and the checks before a kernel reads or writes them."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from .memory import address

PAD_MODES = ("constant", "reflect", "replicate", "circular")


class Framing(NamedTuple):
    """The twin of `Framing` in csrc/formulas/frames.h."""

    size: int  # of a frame
    hop: int
    frames: int  # in a whole row
    left: int  # the first frame starts this far before the signal
    samples: int  # in a row of the signal
    period: int  # samples, plus the zeros that are appended before padding
    padding: int  # an index into PAD_MODES


def is_valid(framing: Framing, rows: int) -> bool:
    size, hop, frames, left, samples, period, padding = framing
    return (
        min(rows, size, hop, frames, samples) > 0
        and left >= 0
        and samples <= period
        and (frames * hop + left + period + size) * rows < 2**58
        and 0 <= padding < len(PAD_MODES)
    )


def pack_block(
    name: str, framing: Framing, first: int, signal: Tensor, window: Tensor, buffer: Tensor
) -> bytes:
    """The C++ `FrameBlock` for frames `first` onwards, which `buffer` holds or receives."""
    rows, count, size = buffer.shape
    valid = (
        signal.dtype in (torch.float32, torch.float64)
        and signal.dtype == window.dtype == buffer.dtype
        and signal.device == window.device == buffer.device
        and signal.shape == (rows, framing.samples)
        and window.shape == (size,)
        and window.is_contiguous()
        and buffer.is_contiguous()
        and (signal.is_contiguous() or name == "frame")
        and size == framing.size
        and is_valid(framing, rows)
        and count > 0
        and 0 <= first <= framing.frames - count
    )
    if not valid:
        raise ValueError(
            f"{framing} does not fit a {signal.dtype} signal {tuple(signal.shape)}, "
            f"{window.dtype} window {tuple(window.shape)} and frames {tuple(buffer.shape)}"
        )
    return struct.pack(
        "10qP2q2P",
        *framing,
        rows,
        first,
        count,
        address(signal),
        *signal.stride(),
        address(window),
        address(buffer),
    )
