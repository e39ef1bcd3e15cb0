"""From torch's arguments to a `Framing`: the one description of where frames lie on a signal."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import ArgumentError, LimitError
from .._core.options import choice
from .._native.frames import PAD_MODES, Framing

_LONGEST_PADDED_FRAME = 2**22
_MOST_CHANNELS = 32

# Inside the package, `center` may also be this: (n_fft − hop)//2 samples of padding at each end.
SAME: Any = "padding='same'"


def centering(op: str, center: bool, padding: str | None, n_fft: int, hop: int) -> Any:
    """The `center` for a layer's `center` and `padding`."""
    if choice(op, "padding", padding, (None, "same")) is None:
        return center
    if hop > n_fft:
        raise ArgumentError(f"{op}: padding='same' needs hop_length <= n_fft={n_fft}, got {hop}")
    return SAME


def margin(n_fft: int, hop: int, center: bool) -> int:
    """The padding at each end of a signal."""
    return (n_fft - hop) // 2 if center == SAME else n_fft // 2 if center else 0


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


def fewest_samples(n_fft: int, hop: int, center: bool, pad_mode: str = "reflect") -> int:
    """The length of the shortest clip that `torch.stft` takes."""
    left = margin(n_fft, hop, center)
    return max(n_fft - 2 * left, {"reflect": left + 1, "circular": left}.get(pad_mode, 1))


def check_time_is_last(op: str, shape: Sequence[int], fewest: int) -> None:
    """Audio files are read as (samples, channels). torch refuses that as clips of under `fewest`
    samples; we take short clips, and so must tell the two apart."""
    if len(shape) < 2:
        return
    if torch.compiler.is_exporting():
        from torch.fx.experimental.symbolic_shapes import has_static_value  # imports sympy

        if not (has_static_value(shape[-1]) and has_static_value(shape[-2])):
            return  # a comparison would limit the size
    if 0 < shape[-1] < min(fewest, _MOST_CHANNELS + 1) and shape[-1] < shape[-2]:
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
    pad_end: bool = False,
    span: int | None = None,
) -> Framing:
    """The frames of `stft`. Only the middle `span` of each, by default all, must fit the signal."""
    if center and pad_mode not in PAD_MODES:
        raise ArgumentError(f"{op}: pad_mode must be one of {PAD_MODES}, got {pad_mode!r}")
    if hop > n_fft:  # a longer hop than this gives the same frames
        hop = min(hop, samples + 2 * n_fft)
    span = n_fft if span is None else span
    left = margin(n_fft, hop, center) if center else (n_fft - span) // 2
    room = samples + (2 * left if center else 0) - span
    if pad_end:
        hops = (max(room, 0) + hop - 1) // hop
    elif room < 0 and center:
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
    padding = PAD_MODES.index(pad_mode if center else "constant")
    return Framing(n_fft, hop, hops + 1, left, samples, period, padding)


def centred(window: Tensor, n_fft: int) -> Tensor:
    """A window in the middle of n_fft zeros."""
    spare = n_fft - window.shape[0]
    return torch.constant_pad_nd(window, (spare // 2, spare - spare // 2)) if spare else window
