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


def pack_block(
    name: str, framing: Framing, first: int, signal: Tensor, windows: Tensor, buffer: Tensor
) -> bytes:
    """The C++ `FrameBlock` for frames `first` onwards, which `buffer` holds or receives."""
    rows, count, size = buffer.shape
    valid = (
        signal.dtype in (torch.float32, torch.float64)
        and signal.dtype == windows.dtype == buffer.dtype
        and signal.device == windows.device == buffer.device
        and signal.shape == (rows, framing.samples)
        and windows.shape[1:] == (size,)
        and len(windows) % 2 == 1
        and windows.is_contiguous()
        and buffer.is_contiguous()
        and (signal.is_contiguous() or name == "frame")
        and size == framing.size
        and min(rows, count, size, framing.hop, framing.samples) > 0
        and 0 <= first <= framing.frames - count
        and framing.left >= 0
        and framing.samples <= framing.period
        and framing.frames * framing.hop + framing.left + framing.period < 2**60
        and 0 <= framing.padding < len(PAD_MODES)
    )
    if not valid:
        raise ValueError(
            f"{framing} does not fit a {signal.dtype} signal {tuple(signal.shape)}, "
            f"{windows.dtype} windows {tuple(windows.shape)} and frames {tuple(buffer.shape)}"
        )
    return struct.pack(
        "11qP2q2P",
        *framing,
        len(windows) // 2,
        rows,
        first,
        count,
        address(signal),
        *signal.stride(),
        address(windows),
        address(buffer),
    )
