"""The compressed spectral loss and the phase loss of speech enhancement."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import arguments
from ..._core.arguments import REAL
from ..._core.eps import default_eps
from ..._core.errors import ArgumentError, ArgumentTypeError
from ..._core.options import positive
from ..._core.shards import is_sharded, on_shards
from ..._pointwise import magnitude
from .call import Loss, Spectra
from .checks import (
    Lengths,
    checked_floor,
    checked_lengths,
    checked_rel_floor,
    checked_weights,
    is_by_clip,
    matching,
    without_padding,
)
from .clips import Clips
from .floors import OwnFloors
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
    w_mag, w_complex = checked_weights(op, w_mag=w_mag, w_complex=w_complex)
    options = compressed.options(p=checked_power(op, p), w_mag=w_mag, w_complex=w_complex)
    resolution, floors = (n_fft, hop_length, window), (floor, rel_floor)
    return _mean(op, compressed, options, resolution, input, target, lengths, *floors, reduction)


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
    weights = checked_weights(
        op, w_phase=w_phase, w_group_delay=w_group_delay, w_frequency=w_frequency
    )
    resolution, floors = (n_fft, hop_length, window), (floor, rel_floor)
    return _mean(op, phases, weights, resolution, input, target, lengths, *floors, reduction)


def checked_power(op: str, p: float) -> float:
    if positive(op, "p", p) >= 16:
        raise ArgumentError(
            f"{op}: p must be under 16, got {p}. It is the power of the magnitudes, such as 0.3, "
            "and comes before n_fft"
        )
    return float(p)


def _mean(
    op: str,
    loss: Loss,
    options: Sequence[float],
    resolution: Any,
    input: Tensor,
    target: Tensor,
    lengths: Lengths,
    floor: float | None,
    rel_floor: float | None,
    reduction: str,
) -> Tensor:
    """Of waveforms or spectra."""
    x, y = arguments.tensor(op, "input", input), arguments.tensor(op, "target", target)
    are_spectra = x.is_complex() or y.is_complex()
    share = _OF_PEAK_BIN if are_spectra else _OF_PEAK_SAMPLE
    own = OwnFloors(share, default_eps(x.dtype), default_eps(y.dtype))
    args = x, y, lengths, own if floor is None else floor, rel_floor, is_by_clip(op, reduction)
    if are_spectra:
        return _mean_of_spectra(op, loss, options, *args)
    _refuse_real_pairs(op, x.shape)
    return Clips(op, *args).total(loss, options, [(*resolution, None)])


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


def _mean_of_spectra(
    op: str,
    loss: Loss,
    options: Sequence[float],
    input: Tensor,
    target: Tensor,
    lengths: Lengths,
    floor: float | OwnFloors,
    rel_floor: float | None,
    apart: bool,
) -> Tensor:
    x, y = matching(op, input, target, real=False)
    if not (input.is_complex() and target.is_complex()):
        raise ArgumentTypeError(
            f"{op}: input and target must be two waveforms or two complex spectra, "
            f"got {input.dtype} and {target.dtype}"
        )
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise ArgumentError(
            f"{op}: a complex input must be (..., bins, frames), got shape {tuple(x.shape)}"
        )
    floor = floor if isinstance(floor, OwnFloors) else checked_floor(op, floor, REAL[x.dtype])
    rel_floor = checked_rel_floor(op, rel_floor)

    def run(x: Tensor, y: Tensor, lengths: Tensor | None) -> Tensor:
        batch, (bins, frames) = x.shape[:-2], x.shape[-2:]
        rows = math.prod(batch)
        ones = torch.ones(*batch, frames, dtype=REAL[x.dtype], device=x.device)
        weight = without_padding(ones, lengths).reshape(rows, frames)
        x, y = (without_padding(z, lengths).reshape(rows, bins, frames).mT for z in (x, y))
        unit = weight.new_ones(rows, 1, 1)
        own, other = floor.of(x, y, _peak) if isinstance(floor, OwnFloors) else (unit * floor, None)
        floors = own, own if other is None else other
        if rel_floor:
            least = _peak(y.detach()) * rel_floor
            floors = torch.maximum(floors[0], least), torch.maximum(floors[1], least)
        sums = loss.sums(Spectra(x, y, *floors, unit, unit, None), options, weight)
        if apart:
            return (sums.sum(1) / (weight.sum(1) * bins).clamp(min=1)).reshape(batch)
        return sums.sum() / (weight.sum() * bins).clamp(min=1)

    args = x, y, checked_lengths(op, lengths, x.shape[:-2], x, "frames")
    return on_shards(run, args, [{}] * 3) if is_sharded(*args) else run(*args)


def _peak(spectra: Tensor) -> Tensor:
    return magnitude.abs(spectra).amax((1, 2), keepdim=True)
