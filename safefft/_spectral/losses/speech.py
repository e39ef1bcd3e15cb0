"""The compressed spectral loss and the phase loss of speech enhancement."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.arguments import REAL
from ..._core.eps import default_eps
from ..._core.errors import ArgumentError
from ..._core.options import positive
from ..._core.plans import planned
from ..lengths import Lengths
from ..sweep import Levels
from .checks import checked_rel_floor, checked_weights, is_by_clip
from .clips import spectrum_clips, waveform_clips
from .engine import Terms, total
from .formulas import compressed, phases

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
    terms, resolution = _compressed(op, p, w_mag, w_complex), (n_fft, hop_length, window)
    return _mean(op, terms, resolution, input, target, lengths, floor, rel_floor, reduction)


@planned
def _compressed(op: str, p: float, w_mag: float, w_complex: float) -> Terms:
    w_mag, w_complex = checked_weights(op, w_mag=w_mag, w_complex=w_complex)
    return (compressed.term(power=checked_power(op, p), w_mag=w_mag, w_complex=w_complex),)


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
    terms = _phases(op, w_phase, w_group_delay, w_frequency)
    resolution = n_fft, hop_length, window
    return _mean(op, terms, resolution, input, target, lengths, floor, rel_floor, reduction)


@planned
def _phases(op: str, *given: float) -> Terms:
    named = dict(zip(("w_phase", "w_group_delay", "w_frequency"), given, strict=True))
    return (phases.term(1.0, True, **dict(zip(named, checked_weights(op, **named), strict=True))),)


def checked_power(op: str, p: float) -> float:
    if positive(op, "p", p) >= 16:
        raise ArgumentError(
            f"{op}: p must be under 16, got {p}. It is the power of the magnitudes, such as 0.3, "
            "and comes before n_fft"
        )
    return float(p)


def _mean(
    op: str, terms: Terms, resolution: Any, input: Tensor, target: Tensor, *options: Any
) -> Tensor:
    """Of waveforms or spectra."""
    lengths, *rest = options
    dtypes = getattr(input, "dtype", None), getattr(target, "dtype", None)
    levels, are_spectra, rel_floor, by_clip = _plan(op, *dtypes, *rest)
    if are_spectra:
        return total(spectrum_clips(op, input, target, lengths, levels), terms, by_clip, rel_floor)
    if isinstance(input, Tensor):
        _refuse_real_pairs(op, input.shape)
    n_fft, hop, window = resolution
    clips = waveform_clips(op, input, target, lengths, [n_fft], [hop], [window], levels)
    return total(clips, terms, by_clip, rel_floor)


@planned
def _plan(
    op: str, x: Any, y: Any, floor: float | None, rel_floor: float | None, reduction: str
) -> tuple[Levels, bool, float | None, bool]:
    """For signals of the dtypes x and y. What is no tensor is reported later."""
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
    if len(shape) < 2:
        return
    if torch.compiler.is_exporting():
        from torch.fx.experimental.symbolic_shapes import has_static_value  # imports sympy

        if not has_static_value(shape[-1]):
            return  # a comparison would limit the size
    if shape[-1] == 2 and (len(shape) > 3 or shape[-2] != 1):
        raise ArgumentError(
            f"{op}: a real input of shape {tuple(shape)} would be clips of 2 samples. If it is a "
            "spectrum's real and imaginary parts, pass torch.view_as_complex(input); if it is "
            "(samples, channels), pass input.transpose(-1, -2). If clips this short are meant, "
            "give them the shape (batch, 1, time)"
        )
