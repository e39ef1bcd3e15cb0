"""The multi-resolution STFT loss, with auraloss's arguments."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import stock
from ..._core.arguments import ArgumentError, ArgumentTypeError
from ..._core.context import is_readable
from ..._core.options import choice, non_negative
from ..._pointwise.arithmetic import square_root
from ..._pointwise.base import Pointwise
from ..._pointwise.building_blocks import slope
from ..._pointwise.pair import Value
from ..mel import empty_filters
from .clips import Clips, Lengths
from .formulas import magnitudes

_POWERS = {"L1": 1.0, "L2": 2.0}
FLOOR = 1e-4


def multi_resolution_stft_loss(
    input: Tensor,
    target: Tensor,
    fft_sizes: Sequence[int] = (1024, 2048, 512),
    hop_sizes: Sequence[int] = (120, 240, 50),
    windows: Sequence[Tensor | int] = (600, 1200, 240),
    *,
    lengths: Lengths = None,
    w_sc: float = 1.0,
    w_log_mag: float = 1.0,
    w_lin_mag: float = 0.0,
    filters: Sequence[Tensor] | None = None,
    mag_distance: str = "L1",
    reduction: str = "mean",
    output: str = "loss",
    floor: float = FLOOR,
    rel_floor: float | None = None,
) -> Any:
    """`MultiResolutionSTFTLoss`, as a function.

    Each of `windows` is a tensor, or the width of a Hann window. Each of `filters`, if given, is
    `(bins, bands)` and takes that resolution's magnitudes to another scale; no band may be empty.
    """
    op = "multi_resolution_stft_loss"
    clips = Clips(op, input, target, lengths, floor, rel_floor)
    w_sc, w_log, w_lin = magnitude_weights(op, w_sc, w_log_mag, w_lin_mag)
    check_modes(op, mag_distance, reduction, output)
    banks = [None] * len(fft_sizes) if filters is None else filters
    check_counts(op, fft_sizes=fft_sizes, hop_sizes=hop_sizes, windows=windows, filters=banks)
    resolutions = list(zip(fft_sizes, hop_sizes, windows, banks, strict=True))
    for n_fft, _, _, bank in resolutions:
        if isinstance(bank, Tensor) and bank.ndim == 2 and bank.numel() and is_readable(bank):
            check_bands(op, n_fft, bank)
    clips.bring_into_range()

    def totals_of(w_log: float, w_lin: float, convergence: bool) -> Iterator[tuple[Any, float]]:
        """For each resolution its terms, and a factor for the distance among them."""
        options = w_log, w_lin, _POWERS[mag_distance], 1.0 if convergence else 0.0
        for resolution in resolutions:
            totals, bins = clips.totals(magnitudes, options, *resolution)
            terms, bins = (
                [term.view(()) for term in totals.split(1)],
                bins if reduction == "mean" else 1,
            )
            yield (
                ([terms[0] / bins, *terms[1:]], 1.0)
                if isinstance(bins, Tensor)
                else (terms, 1 / bins)
            )

    def measured(w_log: float, w_lin: float, convergence: bool) -> tuple[list[Any], list[Any]]:
        found = list(totals_of(w_log, w_lin, convergence))
        ratios = [_resolution_loss(t[1], *t[1:], eps=1.0) if convergence else 0.0 for t, _ in found]
        return ratios, [terms[0] * factor for terms, factor in found]

    if output == "loss":
        share = 1 / len(resolutions)
        losses = [
            _resolution_loss(*terms, eps=w_sc * share, p=factor * share)
            if w_sc
            else terms[0] * (factor * share)
            for terms, factor in totals_of(w_log, w_lin, w_sc > 0)
        ]
        return sum(losses[1:], losses[0])

    absent = [0.0] * len(resolutions)
    ratios, logs = measured(1.0, 0.0, w_sc > 0)
    logs = logs if w_log else list(absent)
    linears = measured(0.0, 1.0, False)[1] if w_lin else list(absent)
    loss = (w_sc * sum(ratios) + w_log * sum(logs) + w_lin * sum(linears)) / len(resolutions)
    return loss, ratios, logs, linears, absent


class _ResolutionLoss(Pointwise):
    """p·distance + eps·‖|X| − |Y|‖/‖Y‖, as one op, since on a GPU each scalar step is a launch.

    The ratio is 0 for a silent target: as a product, so that a NaN shows.
    """

    gives = ("real",)

    @staticmethod
    def value(
        distance: Tensor, gap: Tensor, energy: Tensor, audible: Tensor, eps: Tensor, p: float
    ) -> Tensor:
        heard = audible.clamp(max=1)
        return p * distance + stock.sqrt(gap) / stock.sqrt(energy + (1 - heard)) * (heard * eps)

    @staticmethod
    def pullback(
        grad: Tensor,
        distance: Tensor,
        gap: Tensor,
        energy: Tensor,
        audible: Tensor,
        eps: Tensor,
        p: float,
    ) -> tuple[Value, ...]:
        heard = audible.detach().clamp(max=1)
        total, root = energy + (1 - heard), square_root(gap)
        half = grad * (heard * eps) / (2 * stock.sqrt(total))
        by_gap = slope(half, root, torch.zeros_like(eps))
        return grad * p, by_gap, -half * root / total, torch.zeros_like(grad)


_resolution_loss = _ResolutionLoss("resolution_loss")


def magnitude_weights(op: str, w_sc: float, w_log_mag: float, w_lin_mag: float) -> list[float]:
    given = {"w_sc": w_sc, "w_log_mag": w_log_mag, "w_lin_mag": w_lin_mag}
    weights = [non_negative(op, name, value) for name, value in given.items()]
    if not sum(weights) > 0:
        raise ArgumentError(f"{op}: one of w_sc, w_log_mag and w_lin_mag must be positive")
    return weights


def check_modes(op: str, mag_distance: str, reduction: str, output: str) -> None:
    choice(op, "mag_distance", mag_distance, _POWERS)
    choice(op, "reduction", reduction, ("mean", "sum"))
    choice(op, "output", output, ("loss", "full"))


def check_counts(op: str, **lists: Sequence[Any]) -> None:
    for name, values in lists.items():
        if not isinstance(values, Sequence):
            raise ArgumentTypeError(f"{op}: {name} must be a list, got {type(values).__name__}")
    counts = {name: len(values) for name, values in lists.items()}
    if len(set(counts.values())) != 1 or not counts["fft_sizes"]:
        raise ArgumentError(f"{op}: each resolution needs one entry in each list, got {counts}")


def check_bands(op: str, n_fft: int, filters: Tensor) -> None:
    if empty := empty_filters(filters):
        raise ArgumentError(
            f"{op}: {empty} of the {filters.shape[1]} filters cover no bin of an FFT of {n_fft}, "
            "so their logarithm is undefined; use fewer bands (n_bins) or larger fft_sizes"
        )
