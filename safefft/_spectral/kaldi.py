"""Kaldi's filter banks: their frames, their filters, and the steps around the sweep."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.autograd import is_exporting
from .._core.errors import ArgumentError
from .._core.options import non_negative, positive
from .framing import PAD_MODES, SYMMETRIC, Framing, check_time_is_last
from .lengths import Lengths, fewest_for, for_kernels, of_clips, over_clips, without_later_frames
from .mel import band_count, triangles
from .powers import Kaldi, band_powers

OP = "KaldiFbank"
FLOOR = torch.finfo(torch.float32).eps  # in any precision


class Steps(NamedTuple):
    """All that follows from the layer's arguments, but for its window and filters."""

    kaldi: Kaldi
    size: int  # of the FFT
    hop: int
    snip_edges: bool
    dither: float
    energy: tuple[float, bool, bool] | None  # its floor, and whether it is raw, and last
    subtract_mean: bool


def framing_at(steps: Steps, samples: int) -> tuple[Framing, int]:
    """The frames of a signal; and the samples that come before the first, which it leaves out.
    Without `snip_edges`, frame t is centred on sample (t + ½)·hop."""
    width, hop = steps.kaldi.length, steps.hop
    left, reach = (0, -width) if steps.snip_edges else (width // 2 - hop // 2, hop // 2 - hop)
    mode, skipped = PAD_MODES.index("constant") if steps.snip_edges else SYMMETRIC, max(-left, 0)
    frames, samples = (samples + reach) // hop + 1, samples - skipped
    left, reach = left + skipped, reach + skipped
    return Framing(steps.size, hop, frames, left, samples, samples, mode, reach), skipped


def fbank(
    signal: Tensor, lengths: Lengths, window: Tensor, filters: Tensor, steps: Steps
) -> Tensor:
    """From `(..., samples)` to `(..., frames, features)`."""
    if not signal.ndim:
        raise ArgumentError(f"{OP}: waveform must have samples, got shape ()")
    framing, skipped = framing_at(steps, signal.shape[-1])
    fewest = fewest_for(framing) + skipped
    check_time_is_last(OP, signal.shape, steps.kaldi.length)
    if signal.shape[-1] < max(fewest, 1):
        raise ArgumentError(
            f"{OP}: waveform has {signal.shape[-1]} samples, too few for one frame, which needs "
            f"{max(fewest, 1)}"
        )
    if lengths is not None:
        lengths = for_kernels(OP, lengths, signal.shape[:-1], signal, "samples", fewest)

    def run(signal: Tensor, window: Tensor, filters: Tensor, lengths: Tensor | None) -> Tensor:
        *batch, samples = signal.shape
        rows = signal if len(batch) == 1 else signal.reshape(math.prod(batch), samples)
        rows = arguments.widened(rows) if rows.is_cpu else rows  # a GPU reads half precision
        if skipped:
            rows = rows[:, skipped:]
            lengths = None if lengths is None else lengths - skipped * (lengths > 0)
        found = _features(rows, window, filters, lengths, framing, steps)
        return found if len(batch) == 1 else found.reshape(*batch, *found.shape[1:])

    return over_clips(run, 1, signal, window, filters, lengths)


def _features(
    x: Tensor, window: Tensor, filters: Tensor, lengths: Any, framing: Framing, steps: Steps
) -> Tensor:
    kaldi, counts = steps.kaldi, None
    if lengths is not None and (steps.dither or steps.energy or steps.subtract_mean):
        counts = of_clips(framing, lengths, x.shape[0]).frames
    if steps.dither or steps.energy:
        frames = kaldi.frames(x, framing, lengths)
    if steps.dither:  # each frame has its own noise, so they are laid end to end
        noise = torch.randn_like(frames, memory_format=torch.contiguous_format)
        frames = torch.add(frames, noise, alpha=steps.dither)
        x, lengths = frames.flatten(1), None if counts is None else counts * kaldi.length
        framing = Framing(
            steps.size, kaldi.length, framing.frames, 0, x.shape[1], x.shape[1], 0, -kaldi.length
        )
    args = x, window, filters, None, lengths, (*framing,), 1.0 + kaldi.is_power, 0.0
    run = band_powers.portable if is_exporting() else band_powers.apply
    found = run(*args, tuple([float(n) for n in kaldi])).mT

    if steps.energy:
        (floor, is_raw, is_last), frames = steps.energy, kaldi.centred(frames)
        frames = frames if is_raw else kaldi.emphasised(frames) * window[: kaldi.length]
        energy = stock.log(frames.square().sum(-1, keepdim=True).clamp(min=max(floor, FLOOR)))
        energy = energy if counts is None else without_later_frames(energy, counts)
        found = torch.cat([found, energy] if is_last else [energy, found], -1)
    if not steps.subtract_mean:
        return found
    if counts is None:
        return found - found.mean(1, keepdim=True)
    mean = found.sum(1, keepdim=True) / counts.clamp(min=1)[..., None]
    return without_later_frames(found - mean, counts)


def kaldi_filters(
    bands: int, size: int, rate: float, low: float, high: float, *vtln: float
) -> Tensor:
    """`(bins, bands)` in float64. Unlike others, these are triangles in mels. `vtln` holds the low
    and the high cut-off, and the warp."""
    low, high = non_negative(OP, "low_freq", low), arguments.number(OP, "high_freq", high)
    high = high if high > 0 else high + rate / 2
    if not low < high <= rate / 2:
        raise ArgumentError(
            f"{OP}: low_freq={low} must be under high_freq, here {high}, and that at most half of "
            f"sample_frequency={rate}"
        )
    exact: Any = {"dtype": torch.float64, "device": "cpu"}
    first, last = (math.log1p(hertz / 700) for hertz in (low, high))  # mels, but for a factor
    corners = torch.linspace(first, last, band_count(OP, "num_mel_bins", bands) + 2, **exact)
    if positive(OP, "vtln_warp", vtln[2]) != 1:
        corners = torch.log1p(_warped(700 * corners.expm1(), low, high, rate, *vtln) / 700)
    mels = torch.log1p(torch.arange(size // 2, **exact) * (rate / size / 700))
    return torch.constant_pad_nd(triangles(mels, corners), (0, 0, 0, 1))  # none has Nyquist


def _warped(hertz: Tensor, low: float, high: float, rate: float, *vtln: float) -> Tensor:
    """Divided by the warp between two knees, and joined by lines to the ends, which stay."""
    start, end, warp = vtln
    start = arguments.number(OP, "vtln_low", start) * max(warp, 1)
    end = (end if arguments.number(OP, "vtln_high", end) >= 0 else end + rate / 2) * min(warp, 1)
    if not (low < vtln[0] and start < end < high * min(warp, 1)):
        raise ArgumentError(
            f"{OP}: vtln_low={vtln[0]} and vtln_high={vtln[1]} must lie in that order between "
            f"{low} and {high} Hz, also after vtln_warp={warp}"
        )
    below = low + (hertz - low) * (start / warp - low) / (start - low)
    above = high + (hertz - high) * (high - end / warp) / (high - end)
    return torch.where(hertz < start, below, torch.where(hertz < end, hertz / warp, above))
