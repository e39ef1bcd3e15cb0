"""`Framing`, the one description of where frames lie on a signal; and torch's arguments for it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._core import arguments
from .._core.context import is_static
from .._core.errors import ArgumentError, LimitError
from .._core.options import choice

PAD_MODES = ("constant", "reflect", "replicate", "circular")
SYMMETRIC = len(PAD_MODES)  # Kaldi's: like "reflect", but it repeats the samples at the ends
ENDLESS = 2**48  # samples, for a framing that is only to count the frames of clips
_LONGEST_PADDED_FRAME = 2**22
_MOST_CHANNELS = 32


class Framing(NamedTuple):
    """The same as `Framing` in csrc/formulas/frames.h. An op takes it as a plain tuple."""

    size: int  # of a frame
    hop: int
    frames: int  # in a whole row
    left: int  # the first frame starts this far before the signal
    samples: int  # in a row of the signal
    period: int  # samples, plus the zeros that are appended before padding
    padding: int  # an index into PAD_MODES, or SYMMETRIC
    # For a clip with a length of its own: its last frame starts at most `reach − left` past that,
    # unless zeros are appended up to a whole number of hops.
    reach: int = 0
    pads_end: int = 0

    @property
    def bins(self) -> int:
        return self.size // 2 + 1

    @property
    def gains_shape(self) -> tuple[int, int]:
        """That of the table that envelope.py describes."""
        return 2 * ((self.size - 1) // self.hop) + 1, min(self.hop, self.size)

    def fits_32_bits(self) -> bool:
        """Whether a GPU's kernels can count a row's positions, and twice as many."""
        return self.frames * self.hop + self.left + self.period + self.size < 2**29

    def check(self, rows: int) -> None:
        """Raise unless a kernel can walk these frames."""
        size, hop, frames, left, samples, period, padding, reach, _ = self
        if not (
            min(size, hop, frames, samples) > 0
            and left >= 0
            and samples <= period
            and (frames * hop + left + period + size) * max(rows, 1) < 2**58
            and 0 <= padding <= SYMMETRIC
            and abs(reach) <= 2 * left + size + hop
        ):
            raise ValueError(f"{self} does not fit any signal")


def check_padding(op: str, padding: str | None, n_fft: int, hop: int) -> None:
    if choice(op, "padding", padding, (None, "same")) and hop > n_fft:
        raise ArgumentError(f"{op}: padding='same' needs hop_length <= n_fft={n_fft}, got {hop}")


def margin(n_fft: int, hop: int, center: bool, padding: str | None) -> int:
    """The padding at each end of a signal. `padding` overrides `center`."""
    return (n_fft - hop) // 2 if padding else n_fft // 2 if center else 0


def frame_sizes(
    op: str, n_fft: int, hop_length: int | None, win_length: int | None
) -> tuple[int, int, int]:
    """n_fft, the hop and the window's width: checked, with torch's defaults."""
    n_fft = arguments.integer(op, "n_fft", n_fft)
    hop = n_fft // 4 if hop_length is None else arguments.integer(op, "hop_length", hop_length)
    width = n_fft if win_length is None else arguments.integer(op, "win_length", win_length)
    for name, value in (("n_fft", n_fft), ("hop_length", hop), ("win_length", width)):
        if value < 1:
            raise ArgumentError(f"{op}: {name} must be positive, got {value}")
    if width > n_fft:
        raise ArgumentError(f"{op}: win_length={width} must not exceed n_fft={n_fft}")
    return n_fft, hop, width


def check_length(op: str, n_fft: int, samples: int) -> None:
    if n_fft > _LONGEST_PADDED_FRAME and n_fft > samples:
        raise LimitError(
            f"{op}: n_fft={n_fft} exceeds the input's {samples} samples, and the limit of "
            f"{_LONGEST_PADDED_FRAME} for a frame that does"
        )


def fewest_samples(n_fft: int, left: int, pad_mode: str = "reflect") -> int:
    """The length of the shortest clip that `torch.stft` takes, with a `margin` of `left`."""
    return max(n_fft - 2 * left, {"reflect": left + 1, "circular": left}.get(pad_mode, 1))


def check_time_is_last(
    op: str, shape: Sequence[int], fewest: int, enough: float = math.inf
) -> None:
    """Audio files are read as (samples, channels), which must be told from a batch of short clips.

    Under `fewest` samples, which torch refuses, more clips than samples are taken for such a file.
    From there up to `enough`, only far more clips are.
    """
    if len(shape) < 2:
        return
    if torch.compiler.is_exporting() and not (is_static(shape[-1]) and is_static(shape[-2])):
        return
    rows, width = shape[-2], shape[-1]
    if not 0 < width <= _MOST_CHANNELS:
        return
    far_more = max(32 * width, 256)
    if (width < fewest and rows > width) or (width < enough and rows > far_more):
        raise ArgumentError(
            f"{op}: time must be the last dimension, but an input of shape {tuple(shape)} looks "
            "like (samples, channels); pass input.transpose(-1, -2). If clips this short are "
            "meant, give them the shape (batch, 1, time)"
        )


def framing_of(
    op: str,
    samples: int,
    n_fft: int,
    hop: int,
    center: bool = True,
    pad_mode: str = "reflect",
    padding: str | None = None,
    pad_end: bool = False,
    span: int | None = None,
    left: int | None = None,
) -> Framing:
    """The frames of `stft`. Only the middle `span` of each, by default all, must fit the signal.
    `left` overrides the padding at each end."""
    is_padded = center or padding is not None
    if is_padded and pad_mode not in PAD_MODES:
        raise ArgumentError(f"{op}: pad_mode must be one of {PAD_MODES}, got {pad_mode!r}")
    if hop > n_fft:  # a longer hop than this gives the same frames
        hop = min(hop, samples + 2 * n_fft)
    span = n_fft if span is None else span
    if left is None:
        left = margin(n_fft, hop, center, padding) if is_padded else (n_fft - span) // 2
    reach = (2 * left if is_padded else 0) - span
    room = samples + reach
    if pad_end:
        hops = (max(room, 0) + hop - 1) // hop
    elif room < 0 and is_padded:
        raise ArgumentError(
            f"{op}: input has {samples} samples, but padding='same' needs {samples - room}"
        )
    elif room < 0:
        raise ArgumentError(
            f"{op}: input has {samples} samples, too few for one frame of {span} with "
            "center=False; pass pad_end=True to pad it"
        )
    else:
        hops = room // hop
    period = samples + hops * hop - room if pad_end else samples
    mode = PAD_MODES.index(pad_mode if is_padded else "constant")
    return Framing(n_fft, hop, hops + 1, left, samples, period, mode, reach, int(pad_end))


def centred(window: Tensor, n_fft: int) -> Tensor:
    """A window in the middle of n_fft zeros."""
    spare = n_fft - window.shape[-1]
    return torch.constant_pad_nd(window, (spare // 2, spare - spare // 2)) if spare else window
