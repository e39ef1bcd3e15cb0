"""The compressed spectral loss and the phase loss of speech enhancement."""

from torch import Tensor

from ..._core.arguments import ArgumentError
from ..._core.options import non_negative, positive
from .clips import Clips, Lengths
from .formulas import compressed, phases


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
    floor: float = 1e-4,
    rel_floor: float | None = None,
) -> Tensor:
    """`CompressedSpectralLoss`, as a function. `window` is a tensor, or a Hann window's width."""
    op = "compressed_spectral_loss"
    clips = Clips(op, input, target, lengths, floor, rel_floor)
    weights = checked_weights(op, w_mag=w_mag, w_complex=w_complex)
    totals, bins = clips.totals(
        compressed, (checked_power(op, p), *weights), n_fft, hop_length, window
    )
    return totals[0] / bins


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
    floor: float = 1e-4,
    rel_floor: float | None = None,
) -> Tensor:
    """`PhaseLoss`, as a function. `window` is a tensor, or a Hann window's width."""
    op = "phase_loss"
    clips = Clips(op, input, target, lengths, floor, rel_floor)
    weights = checked_weights(
        op, w_phase=w_phase, w_group_delay=w_group_delay, w_frequency=w_frequency
    )
    totals, bins = clips.totals(phases, weights, n_fft, hop_length, window)
    return totals[0] / bins


def checked_power(op: str, p: float) -> float:
    if positive(op, "p", p) >= 16:
        raise ArgumentError(
            f"{op}: p must be under 16, got {p}. It is the power of the magnitudes, such as 0.3, "
            "and comes before n_fft"
        )
    return float(p)


def checked_weights(op: str, **weights: float) -> list[float]:
    return [non_negative(op, name, value) for name, value in weights.items()]
