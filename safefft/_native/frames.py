"""Where frames lie on a signal, and the checks before a kernel reads or writes them."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from .work import Work

PAD_MODES = ("constant", "reflect", "replicate", "circular")
_WARP = 32  # the GPU threads that share a frame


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


class FrameBlock(NamedTuple):
    """The twin of `FrameBlock` in csrc/formulas/frames.h."""

    framing: Framing
    first: int  # the first frame that `buffer` holds or receives
    signal: Tensor
    window: Tensor
    buffer: Tensor
    gains: Tensor | None = None
    scale: float = 1.0
    clears: bool = False

    def work(self, name: str) -> Work:
        """The kernel "Frame" or "OverlapAdd"."""
        framing, first, signal, window, buffer, gains = self[:6]
        rows, count, size = buffer.shape
        dense = [window, buffer] if gains is None else [window, buffer, gains]
        valid = (
            signal.dtype in (torch.float32, torch.float64)
            and all(
                x.dtype == signal.dtype and x.device == signal.device and x.is_contiguous()
                for x in dense
            )
            and signal.shape == (rows, framing.samples)
            and (signal.is_contiguous() or name == "Frame")
            and window.shape == (1, size) == (1, framing.size)
            and is_valid(framing, rows)
            and (gains is None or gains.shape == gains_shape(framing))
            and count > 0
            and 0 <= first <= framing.frames - count
        )
        if not valid:
            raise ValueError(
                f"{framing} does not fit a {signal.dtype} signal {tuple(signal.shape)}, "
                f"a {window.dtype} window {tuple(window.shape)} and frames {tuple(buffer.shape)}"
            )
        counts = *framing, rows, first, count, *signal.stride()
        covered = framing.samples if self.clears else (count - 1) * framing.hop + size
        items = rows * (count * _WARP if name == "Frame" else covered)
        numbers = struct.pack("12qdq", *counts, self.scale, self.clears)
        return Work(name, signal.dtype, items, numbers, self[2:6])


def gains_shape(framing: Framing) -> tuple[int, int]:
    return 2 * ((framing.size - 1) // max(framing.hop, 1)) + 1, min(framing.hop, framing.size)
