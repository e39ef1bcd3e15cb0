"""The compressed spectral loss and the phase loss of speech enhancement."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.arguments import REAL
from ..._core.context import is_static
from ..._core.eps import default_eps
from ..._core.errors import ArgumentError
from ..._core.options import positive
from ..._core.plans import planned
from ..lengths import Lengths
from ..sweep import Levels
from .checks import checked_rel_floor, checked_weights, is_by_clip
from .clips import spectrum_clips, waveform_clips
from .engine import evaluate
from .formulas import compressed, phases
from .terms import Term

# The default floors. In frames of 512, the largest bin of speech is about 50 times its peak sample.
_OF_PEAK_SAMPLE, _OF_PEAK_BIN = 1e-4, 2e-6


def compressed_spectral_loss(
    input: Tensor,
    target: Tensor,
    p: float = 0.3,
    n_fft: int = 512,
    hop_length: int = 128,
    window: Tensor | int | None = None,
    *,
    lengths: Lengths = None,
    w_mag: float = 0.7,
    w_complex: float = 0.3,
    floor: float | None = None,
    rel_floor: float | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`CompressedSpectralLoss` as a function of two waveforms `(..., time)` or spectra. The
    arguments are those of `CompressedSpectralLoss` and its call. `window` is a tensor, or a Hann
    window's width.

    >>> compressed_spectral_loss(torch.ones(2, 900), torch.ones(2, 900))
    tensor(0.)
    """
    op = "compressed_spectral_loss"
    term, lists = compressed_term(op, p, w_mag, w_complex), ([n_fft], [hop_length], [window])
    return _of_either(op, term, input, target, lists, lengths, floor, rel_floor, reduction)


@planned
def compressed_term(op: str, p: float, w_mag: float, w_complex: float) -> Term:
    if positive(op, "p", p) >= 16:
        raise ArgumentError(
            f"{op}: p must be under 16, got {p}. It is the power of the magnitudes, such as 0.3, "
            "and comes before n_fft"
        )
    w_mag, w_complex = checked_weights(op, w_mag=w_mag, w_complex=w_complex)
    return compressed.term(power=float(p), w_mag=w_mag, w_complex=w_complex)


def phase_loss(
    input: Tensor,
    target: Tensor,
    n_fft: int = 512,
    hop_length: int = 128,
    window: Tensor | int | None = None,
    *,
    lengths: Lengths = None,
    w_phase: float = 1.0,
    w_group_delay: float = 1.0,
    w_frequency: float = 1.0,
    floor: float | None = None,
    rel_floor: float | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`PhaseLoss` as a function of two waveforms `(..., time)` or spectra. The arguments are those
    of `PhaseLoss` and its call. `window` is a tensor, or a Hann window's width.

    >>> phase_loss(torch.ones(2, 900), torch.ones(2, 900))
    tensor(0.)
    """
    op = "phase_loss"
    term = phase_term(op, w_phase, w_group_delay, w_frequency)
    lists = [n_fft], [hop_length], [window]
    return _of_either(op, term, input, target, lists, lengths, floor, rel_floor, reduction)


@planned
def phase_term(op: str, w_phase: float, w_group_delay: float, w_frequency: float) -> Term:
    given = {"w_phase": w_phase, "w_group_delay": w_group_delay, "w_frequency": w_frequency}
    a, b, c = checked_weights(op, **given)
    return phases.term(w_phase=a, w_group_delay=b, w_frequency=c)


def _of_either(
    op: str, term: Term, input: Tensor, target: Tensor, lists: tuple[Any, Any, Any], *options: Any
) -> Tensor:
    """Of two spectra; or of two waveforms, with the `lists` of `waveform_clips`."""
    lengths, floor, rel_floor, reduction = options
    dtypes = getattr(input, "dtype", None), getattr(target, "dtype", None)
    levels, are_spectra, rel_floor, by_clip = _plan(op, *dtypes, floor, rel_floor, reduction)
    if are_spectra:
        clips = spectrum_clips(op, input, target, lengths, levels, rel_floor)
    else:
        if isinstance(input, Tensor):
            _refuse_real_pairs(op, input.shape)
        clips = waveform_clips(op, input, target, lengths, *lists, levels, rel_floor=rel_floor)
    return evaluate(clips, (term,), by_clip)


@planned
def _plan(
    op: str, x: Any, y: Any, floor: float | None, rel_floor: float | None, reduction: str
) -> tuple[Levels, bool, float | None, bool]:
    """For signals of the dtypes x and y. An argument that is no tensor is reported later."""
    x, y = (t if isinstance(t, torch.dtype) and t in REAL else torch.float32 for t in (x, y))
    are_spectra = x.is_complex or y.is_complex
    if floor is None:
        share = _OF_PEAK_BIN if are_spectra else _OF_PEAK_SAMPLE
        levels = Levels(default_eps(x), default_eps(y), share)
    else:
        levels = Levels(floor := positive(op, "floor", floor), floor)
    return levels, are_spectra, checked_rel_floor(op, rel_floor), is_by_clip(op, reduction)


def _refuse_real_pairs(op: str, shape: Sequence[int]) -> None:
    """A spectrum from `view_as_real` would pass for many clips of two samples."""
    if len(shape) < 2 or (torch.compiler.is_exporting() and not is_static(shape[-1])):
        return
    if shape[-1] == 2 and (len(shape) > 3 or shape[-2] != 1):
        raise ArgumentError(
            f"{op}: a real input of shape {tuple(shape)} would be clips of 2 samples. If it is a "
            "spectrum's real and imaginary parts, pass torch.view_as_complex(input); if it is "
            "(samples, channels), pass input.transpose(-1, -2). If clips this short are meant, "
            "give them the shape (batch, 1, time)"
        )
