"""The mel loss of neural codecs and vocoders."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..._core.errors import ArgumentError
from ..._core.options import positive
from ..._core.plans import planned
from ..lengths import Lengths
from ..sweep import Levels
from .checks import check_counts, is_by_clip, some_weights
from .clips import waveform_clips
from .engine import evaluate
from .formulas import mels
from .terms import Terms


def multi_scale_mel_loss(
    input: Tensor,
    target: Tensor,
    filters: Sequence[Tensor],
    windows: Sequence[Tensor | int],
    hop_lengths: Sequence[int] | None = None,
    *,
    lengths: Lengths = None,
    floor: float = 1e-5,
    power: float = 1.0,
    w_log: float = 1.0,
    w_mag: float = 0.0,
    log_base: float = 10,
    padding: str | None = None,
    taper: bool = True,
    reduction: str = "mean",
) -> Tensor:
    """`MultiScaleMelLoss` as a function of two waveforms `(..., time)`. The other arguments are
    those of `MultiScaleMelLoss` and its call.

    Args:
        filters: For each scale, a matrix `(bins, bands)`.
        windows: For each a tensor, or a Hann window's width. It sets the FFT's size.

    >>> bank = safefft.nn.functional.melscale_fbanks(129, 0, 8000, 20, 16000)
    >>> multi_scale_mel_loss(torch.zeros(2, 800), torch.zeros(2, 800), [bank], [256])
    tensor(0.)
    """
    op = "multi_scale_mel_loss"
    levels, terms, by_clip = mel_terms(op, floor, power, w_log, w_mag, log_base, taper, reduction)
    check_counts(op, "scale", filters=filters, windows=windows)
    sizes = [w.numel() if isinstance(w, Tensor) else w for w in windows]
    hops = [size // 4 for size in sizes] if hop_lengths is None else hop_lengths
    check_counts(op, "scale", windows=windows, hop_lengths=hops)
    clips = waveform_clips(
        op, input, target, lengths, sizes, hops, windows, levels, filters, padding
    )
    return evaluate(clips, terms, by_clip)


@planned
def mel_terms(op: str, floor: float, *options: Any) -> tuple[Levels, Terms, bool]:
    """Checks the options, and returns the levels, the terms and whether each clip has a loss."""
    power, w_log, w_mag, log_base, taper, reduction = options
    w_log, w_mag = some_weights(op, w_log=w_log, w_mag=w_mag)
    if positive(op, "log_base", log_base) <= 1:
        raise ArgumentError(f"{op}: log_base must be over 1, got {log_base}")
    w_log = w_log * positive(op, "power", power) / math.log(log_base)  # for natural logarithms
    term = mels.term(w_log=w_log, w_lin=w_mag, untapered=0 if taper else 1)
    floor = positive(op, "floor", floor)
    return Levels(floor, floor), (term,), is_by_clip(op, reduction)
