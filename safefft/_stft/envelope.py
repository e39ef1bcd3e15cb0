"""What `istft` divides by: the overlap-added square of the window."""

from typing import Any

import torch
from torch import Tensor

from .._core.arguments import ArgumentError, warn
from .._core.autograd import define

# As shares of the envelope's peak: under the first a sample is lost, under the second fragile.
_UNCOVERED, _FRAGILE = 1e-11, 1e-3


def synthesis_windows(window: Tensor, hop: int, frames: int) -> Tensor:
    """The table of window/envelope, and 0 where a sample is lost.

    The envelope is periodic but for its ends, so the table does not grow with the signal.
    """
    size = window.shape[0]
    reach = (size - 1) // hop  # the neighbours that overlap a frame on each side
    if _is_surely_less(frames, reach):
        reach = frames - 1
    peak = window.detach().abs().max()
    window = window / peak  # so that the square stays in range
    square = torch.constant_pad_nd(window * window, (reach * hop, reach * hop))
    shifted = square.unfold(0, size, hop)
    earlier = shifted[reach:].cumsum(0)  # from a frame itself and its first 0, 1, … predecessors
    later = torch.constant_pad_nd(shifted[:reach].flip(0), (0, 0, 1, 0)).cumsum(0)

    row = torch.arange(2 * reach + 1, device=window.device)
    frame = torch.where(row > reach, row + (frames - 2 * reach - 1), row).clamp(0, frames - 1)
    envelope = earlier.index_select(0, frame.clamp(max=reach))
    envelope = envelope + later.index_select(0, (frames - 1 - frame).clamp(max=reach))
    level = envelope.detach().abs()
    lost = level < _UNCOVERED * level.max()
    return (window / envelope.masked_fill(lost, 1) / peak).masked_fill(lost, 0)


def _is_surely_less(size: int, limit: int) -> bool:
    """size < limit, but False rather than a constraint on a dynamic size."""
    if not torch.compiler.is_compiling():
        return size < limit
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # imports sympy

    return statically_known_true(size < limit)


def _check_coverage(
    window: Tensor, width: int, hop: int, frames: int, start: int, length: int
) -> Tensor:
    """Raise if a sample in [start, start + length) is lost between two that are not.

    Returns 1: a compiled graph would drop a check whose result nothing uses.
    """
    one = window.new_ones(())
    if window.is_cuda and torch.cuda.is_current_stream_capturing():  # reading would break it
        return one
    window = window.cpu().to(torch.complex128 if window.is_complex() else torch.float64)
    if not window.any():
        raise ArgumentError("istft: window is zero everywhere")
    # Any gap between frames is a hole, so a wider one need not be laid out.
    level, returned = _levels(window, min(hop, len(window) + 1), frames, start, length)
    if (_holes(level) & returned).any():
        working = next(
            h
            for h in range(min(hop, width + 1) - 1, -1, -1)
            if h <= 1 or not _holes(_levels(window, h, frames, 0, 0)[0]).any()
        )
        usual = f" ({width // 2} or less is usual)" if working > width // 2 else ""
        raise ArgumentError(
            f"istft: this window of {width} with hop_length={hop} leaves samples uncovered; "
            f"use hop_length <= {max(working, 1)}{usual}"
        )
    if start == 0 and (returned & (level < _FRAGILE)).any():
        warn(
            "istft: with center=False, some samples lie only under the foot of the window, and "
            "masking the spectrum will amplify them. Use center=True, or safefft.nn.STFT.",
        )
    return one


def _levels(
    window: Tensor, hop: int, frames: int, start: int, length: int
) -> tuple[Tensor, Tensor]:
    """The envelope over its peak, less the repeats in its middle; and which of it is returned."""
    size = len(window)
    reach = (size - 1) // hop
    kept = min(frames, 2 * reach + 3)
    square = (window / window.abs().amax()).square()
    total = (kept - 1) * hop + size
    level = torch.ops.aten.unfold_backward(square.expand(kept, size), (total,), 0, size, hop).abs()
    end, middle = start + length, (reach + 2) * hop
    returned = torch.zeros_like(level, dtype=torch.bool)
    returned[start : min(end, max(middle, end - (frames - kept) * hop))] = True
    return level / level.amax(), returned


def _holes(level: Tensor) -> Tensor:
    lost = level < _UNCOVERED
    before = (~lost).cumsum(0)
    return lost & (before > 0) & (before < before[-1])


def _check_each(info: Any, dims: Any, windows: Tensor, *rest: int) -> tuple[Tensor, int]:
    return torch.stack([check_coverage(w, *rest) for w in windows.movedim(dims[0], 0)]), 0


check_coverage = define(
    "check_coverage",
    "(Tensor window, SymInt width, SymInt hop, SymInt frames, SymInt start, SymInt length)"
    " -> Tensor",
    _check_coverage,
    lambda window, *_: window.new_empty(()),
    _check_each,
)
