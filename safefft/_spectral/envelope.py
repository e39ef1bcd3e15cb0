"""What `istft` divides by: the overlap-added square of the window. A `window` here may also be a
pair, `(2, size)`, for analysis and for synthesis; their product then takes the square's place.

It is periodic but for its ends. So it is held as a table with a row for each hop of the signal, in
which the middle row stands for all that repeat: `(2·later_hops + 1, hop)`. A frame covers
its own hop and `later_hops` more.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import onnx, plans, torch_internals
from .._core.arguments import contiguous
from .._core.context import is_eager, is_plain, is_static
from .._core.errors import ArgumentError, warn
from .._core.registry import define
from .._native.interface import THREADS, Array, KernelCall, Run
from .._native.trials import sample
from .framing import Framing

# As shares of the envelope's peak: under the first a sample is lost, under the second fragile.
UNCOVERED, _FRAGILE = 1e-11, 1e-3
_CANCELLED = 1e-5  # a sum of products under this share of their sizes is only round-off
_FRAGILE_ENDS = (
    "istft: with center=False, some samples lie only under the foot of the window, and masking the "
    "spectrum will amplify them. Use center=True, or safefft.nn.STFT."
)


def both(window: Tensor) -> tuple[Tensor, Tensor]:
    """The windows for analysis and for synthesis."""
    return (window, window) if window.ndim == 1 else (window[0], window[1])


def _envelope(window: Tensor, hop: int, frames: int) -> Tensor:
    """The table for a window whose peak is 1, in time linear in the window's size."""
    size, squares = window.shape[-1], torch.mul(*both(window))
    width, pieces = min(hop, size), (size - 1) // hop + 1
    squares = torch.constant_pad_nd(squares, (0, pieces * width - size)).view(pieces, width)
    if onnx.is_exporting() and window.dtype == torch.float32:  # in far fewer nodes
        is_there = (torch.arange(pieces, device=window.device)[None, None] < frames).float()
        return torch.conv_transpose1d(is_there, squares.T[None]).view(width, -1).T
    may_cancel = not torch.compiler.is_compiling() and frames < pieces  # in the differences below
    if may_cancel and _native.backend(window.device) == "native":
        squares = squares.to(torch.promote_types(squares.dtype, torch.float64))
    before = torch.constant_pad_nd(squares.cumsum(0), (0, 0, 1, 0))
    after = torch.constant_pad_nd(squares.flip(0).cumsum(0).flip(0), (0, 0, 0, 1))

    # A row sums the pieces from `low` up to `high`. Mostly that is all before or all after one.
    row = torch.arange(2 * pieces - 1, device=window.device)
    high = (row + 1).clamp(max=pieces)
    low = torch.maximum(row + 1 - frames, row + 1 - pieces).clamp(0, pieces)
    early, late = before.index_select(0, low), after.index_select(0, high)
    sums = before.index_select(0, high) - early, after.index_select(0, low) - late
    return torch.where(early.abs() <= late.abs(), *sums).to(window.dtype)


def _gains(window: Tensor, hop: int, frames: int) -> tuple[Tensor, Tensor]:
    """The synthesis window over the peak, so that squares stay in range; and the table of
    1/envelope for it, which is 0 where a sample is lost."""
    peak = window.detach().abs().max()
    window = window / peak
    envelope = _envelope(window, hop, frames)
    level = envelope.detach().abs()
    lost = level < UNCOVERED * level.max()
    return both(window)[1], (1 / envelope.masked_fill(lost, 1) / peak).masked_fill(lost, 0)


class _Gains(NamedTuple):
    size: int
    hop: int
    uncovered: float


@plans.planned
def _plan_gains(dtype: torch.dtype, size: int, hop: int) -> KernelCall:
    """The table as one launch on a GPU, for a whole envelope and a window that is not scaled."""
    shape = Framing(size, hop, 0, 0, 0, 0, 0).gains_shape
    window = Array(dtype, (size,))
    arrays = {"analysis": window, "synthesis": window, "gains": Array(dtype, shape)}
    numbers = [_Gains(size, hop, UNCOVERED)]
    return KernelCall("Gains", dtype, numbers, arrays, threads=THREADS, trial=_trial)


def _launch_gains(run: Run, call: KernelCall, window: Tensor) -> Tensor:
    gains = window.new_empty(*call.arrays["gains"].shape)
    analysis, synthesis = both(contiguous(window))
    run(call, analysis=analysis, synthesis=synthesis, gains=gains)
    return gains


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    window, _ = _gains(sample(like, 0)[:8], 3, 9)
    return [_launch_gains(run, _plan_gains(like.dtype, 8, 3), window)], [_gains(window, 3, 9)[1]]


def for_each_sample(table: Tensor, framing: Framing) -> Tensor:
    gains = for_each_position(table, framing, 0, framing.samples)
    # `as_strided` makes inductor store them. It would look them up again for each row of a batch.
    return gains if onnx.is_exporting() else gains.as_strided(gains.shape, (1,))


def for_each_position(table: Tensor, framing: Framing, low: int, high: int) -> Tensor:
    (rows, width), hop = table.shape, framing.hop
    position = onnx.arange(high - low, table.device) + (low + framing.left)
    block = position // hop
    repeats = framing.frames - rows // 2 - 1
    later = (block - repeats).clamp(min=rows // 2)
    # Not `minimum`: inductor would turn the index into algebra that it cannot bound.
    row = torch.where(block < later, block, later).clamp(max=rows - 1)
    return table.flatten().index_select(
        0, row * width + (position - block * hop).clamp(max=width - 1)
    )


class _Kept(NamedTuple):
    """The last window of a geometry, on the CPU, and what follows from it."""

    window: Tensor
    is_fragile: bool
    is_tame: bool  # real, and with a peak near enough to 1 to do without scaling
    scaled: Tensor
    gains: Tensor


def inverse_window(
    window: Tensor, given: Sequence[Tensor], width: int, framing: Framing, length: int, needed: int
) -> tuple[Tensor, Tensor]:
    """`_gains` for a centred window, after a check that it covers the `length` samples returned.
    All of the first `needed` must be covered; of the others, those at the ends may be lost.

    The result always follows the window's contents. The check stalls a GPU, so there the `given`
    tensors have it once, and again after a recorded edit; a learned one has an assertion instead.
    """
    size, hop, frames, left = framing[:4]
    geometry = width, hop, frames, left, length, needed
    if not (is_eager() and is_plain(window)):
        if onnx.is_exporting():
            torch_internals.on_examples(_check, window, *geometry)
            scaled, gains = _gains(window + onnx.zeros(1, window.device), hop, frames)
            return scaled, _failing_if_end_is_lost(gains, framing, needed)
        scaled, gains = _gains(window, hop, frames)
        return scaled * check_coverage(window.detach(), *geometry), gains

    if needed > _covered(size, hop, frames, left):  # the sizes tell, so no cache may hide it
        _check(window.detach(), *geometry)
    extra = max(frames - 2 * ((size - 1) // hop) - 3, 0)  # frames that only repeat the middle
    returned = max(length - extra * hop, min(length, size + 2 * hop))
    key = window.dtype, size, hop, frames - extra, left, returned, needed > 0, needed == length
    is_constant = not window.requires_grad
    if window.is_cpu:
        kept = _checked(window, key, *geometry)
        return (kept.scaled, kept.gains) if is_constant else _gains(window, hop, frames)

    seen = key, *[(id(x), torch_internals.edits_of(x) if is_constant else None) for x in given]
    checked, is_tame = plans.find(seen) or ((), False)
    if not checked or any(reference() is None for reference in checked):  # an id may be reused
        is_captured = window.is_cuda and torch.cuda.is_current_stream_capturing()
        is_tame = not is_captured and _checked(window.cpu(), key, *geometry).is_tame
        if given and not is_captured:
            plans.keep(seen, ([weakref.ref(x) for x in given], is_tame))
    if is_constant and is_tame and frames > (size - 1) // hop and size <= 2**13:
        call, kernels = _plan_gains(window.dtype, size, hop), _native.kernels[window.device]
        if kernels.has(call):
            return both(window)[1], _launch_gains(kernels.launch, call, window)
    scaled, gains = _gains(window, hop, frames)
    if not is_constant:
        _assert_coverage(gains.detach(), framing, length, needed)
    return scaled, gains


def _checked(window: Tensor, key: Any, width: int, hop: int, frames: int, *rest: int) -> _Kept:
    """`_check`, unless this geometry's last window had the same contents."""
    if (kept := plans.find(key)) is None or not torch.equal(kept.window, window):
        is_fragile, copy = _check(window.detach(), width, hop, frames, *rest), window.detach()
        is_tame = not copy.is_complex() and 1e-5 < copy.abs().max().item() < 1e3
        with torch.inference_mode(False):  # a later call may save them for backward
            kept = _Kept(copy.clone(), is_fragile, is_tame, *_gains(copy, hop, frames))
        plans.keep(key, kept)
    if kept.is_fragile:
        warn(_FRAGILE_ENDS)
    return kept


def _assert_coverage(gains: Tensor, framing: Framing, length: int, needed: int) -> None:
    """The check, from a table of gains, as an assertion that does not wait for a GPU."""
    lost = for_each_position(gains, framing, 0, min(length, _covered(*framing[:4]))) == 0
    is_whole = ~(_holes(lost).any() | lost[:needed].any())
    torch_internals.assert_async(is_whole, "istft: the window leaves samples uncovered")


def _failing_if_end_is_lost(gains: Tensor, framing: Framing, needed: int) -> Tensor:
    """ONNX has no assertions, but an index out of range is an error. Of all that `_check` looks
    at, only the last sample can be covered at the example's sizes and lost at others."""
    if onnx.are_equal(needed, 0) or (is_static(needed) and is_static(framing.frames)):
        return gains
    hop, middle, last = framing.hop, gains.shape[0] // 2, framing.left + needed - 1
    repeats = torch.sym_max(framing.frames - middle - 1, 0)
    at = torch.sym_max(last - repeats * hop, torch.sym_min(last, middle * hop))
    gain = gains.flatten().index_select(0, torch.full((1,), at, device=gains.device))
    rows = torch.arange(len(gains), device=gains.device)
    return gains.index_select(0, torch.where(gain == 0, len(gains), rows))


def _covered(size: int, hop: int, frames: int, start: int) -> int:
    """The number of samples up to the end of the last frame."""
    return (frames - 1) * hop + size - start


def _check_coverage(window: Tensor, *geometry: int) -> Tensor:
    """Returns 1: a compiled graph would drop a check whose result nothing uses."""
    is_captured = window.is_cuda and torch.cuda.is_current_stream_capturing()  # so unreadable
    if not is_captured and _check(window, *geometry):
        warn(_FRAGILE_ENDS)
    return window.new_ones(())


def _check(
    window: Tensor, width: int, hop: int, frames: int, start: int, length: int, needed: int = 0
) -> bool:
    """Raise if a sample in [start, start + length) is lost between two that are not, or is among
    the first `needed`. Returns whether one of an uncentred signal is fragile."""
    window = window.cpu().to(torch.complex128 if window.is_complex() else torch.float64)
    if not window.any():
        raise ArgumentError("istft: window is zero everywhere")
    if window.ndim == 2:
        check_pair("istft", window, hop)
    level, returned = _levels(window, hop, frames, start, length)
    lost = level < UNCOVERED
    if (_holes(lost) & returned).any():
        working = next(
            h
            for h in range(min(hop, width + 1) - 1, -1, -1)
            if h <= 1 or not _holes(_levels(window, h, frames, 0, 0)[0] < UNCOVERED).any()
        )
        usual = f" ({width // 2} or less is usual)" if working > width // 2 else ""
        raise ArgumentError(
            f"istft: this window of {width} with hop_length={hop} leaves samples uncovered; "
            f"use hop_length <= {max(working, 1)}{usual}"
        )
    is_too_long = needed > _covered(window.shape[-1], hop, frames, start)
    if window.ndim == 2 and (lost & returned).any() and not is_too_long:
        raise ArgumentError(
            "istft: synthesis_window leaves samples at an end of the signal uncovered, so they "
            "cannot be restored; a low-delay pair needs center=False and no padding"
        )
    if needed and (is_too_long or (lost & returned).any()):
        raise ArgumentError(
            f"istft: {frames} frames at hop_length={hop} leave samples at an end of the "
            f"length={length} uncovered by the window, so they cannot be restored. Make the "
            "spectrum with stft(..., pad_end=True) or safefft.nn.STFT, centred and with no "
            "padding='same'; or ask for fewer samples"
        )
    return start == 0 and bool((returned & (level < _FRAGILE)).any())


def check_pair(op: str, pair: Tensor, hop: int) -> None:
    """Raise unless the second window can invert the first, far from the signal's ends."""
    size = pair.shape[-1]
    hop = min(hop, size + 1)  # any gap is a hole, so one sample of it will do
    products = torch.constant_pad_nd(pair[0] * pair[1], (0, -size % hop)).view(-1, hop)
    sums, sizes = products.sum(0).abs(), products.abs().sum(0)
    if not (sums > (_CANCELLED * sizes).clamp(min=UNCOVERED * sizes.max())).all():
        raise ArgumentError(
            f"{op}: synthesis_window cannot invert window, since at some samples their products "
            "sum to 0 over the frames; use a shorter hop_length, or windows that overlap more"
        )


def _levels(
    window: Tensor, hop: int, frames: int, start: int, length: int
) -> tuple[Tensor, Tensor]:
    """The envelope over its peak, less the repeats in its middle; and which of it is returned."""
    window = torch.constant_pad_nd(window / window.abs().amax(), (0, int(hop > window.shape[-1])))
    size = window.shape[-1]
    hop = min(hop, size)  # any gap is a hole, so one sample of it will do
    later_hops = (size - 1) // hop
    kept = min(frames, 2 * later_hops + 3)
    total = (kept - 1) * hop + size
    table = _envelope(window, hop, kept).abs()
    level = for_each_sample(table, Framing(size, hop, kept, 0, total, total, 0))
    end, middle = start + length, (later_hops + 2) * hop
    returned = torch.zeros_like(level, dtype=torch.bool)
    returned[start : min(end, max(middle, end - (frames - kept) * hop))] = True
    return level / level.amax(), returned


def _holes(lost: Tensor) -> Tensor:
    """The lost samples that lie between two that are not."""
    before = (~lost).cumsum(0)
    return lost & (before > 0) & (before < before[-1:])


def _fake_check(window: Tensor, *_: int) -> Tensor:
    if onnx.is_in_exporter():  # its second try, by Dynamo, which would hide the error of its first
        raise RuntimeError("istft: ONNX needs a module that torch.export takes with strict=False")
    return window.new_empty(())


def _check_each(info: Any, dims: Any, windows: Tensor, *rest: int) -> tuple[Tensor, int]:
    return torch.stack([check_coverage(w, *rest) for w in windows.movedim(dims[0], 0)]), 0


check_coverage = define(
    "check_coverage",
    "(Tensor window, SymInt width, SymInt hop, SymInt frames, SymInt start, SymInt length,"
    " SymInt needed=0) -> Tensor",
    _check_coverage,
    _fake_check,
    _check_each,
)
