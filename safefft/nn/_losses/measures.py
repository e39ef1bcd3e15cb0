"""How each audio loss compares a block of two spectra."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ..._pointwise.formula import LARGEST_NATIVE_POWER
from .._common import without_autocast
from . import formulas


class Bins(NamedTuple):
    x: Tensor  # the input's spectrum, (rows, frames, bins)
    y: Tensor  # the target's
    floor: Tensor  # (rows, 1, 1)
    weight: Tensor  # (rows, frames, 1): 1 for a frame that counts, and 0 for one that does not
    filters: Tensor | None  # (bins, bands)
    unit: Tensor  # (rows, 1, 1): what the signals and the floor have been divided by
    fused: bool  # whether kernels may run, whose results have no derivatives

    def swapped(self) -> "Bins":
        return self._replace(x=self.y, y=self.x)

    def number(self, value: float) -> Tensor:
        return self.weight.new_full((), value)


class Measure:
    """Terms to be summed over frames, and their slopes.

    A subclass is a dataclass of floats. Its name and fields are stored in exported graphs.
    """

    named: ClassVar[dict[str, Any]] = {}
    context: ClassVar[int] = 0  # how many earlier frames a frame's terms depend on

    def __init_subclass__(cls) -> None:
        Measure.named[cls.__name__] = cls

    def counts(self) -> tuple[int, int, int]:
        """How many terms there are; how many of them the input moves; and the target."""
        return 1, 1, 1

    def has_kernel(self) -> bool:
        """Whether the task of this name in csrc/cpu/sweep_tasks.h takes these options."""
        return True

    def __call__(self, bins: Bins) -> tuple[list[Tensor], list[Tensor]]:
        """The terms, each `(rows, frames)`, and the slopes of the leading ones by x."""
        raise NotImplementedError

    def slopes_by_target(self, bins: Bins) -> list[Tensor]:
        return self(bins.swapped())[1]  # distances are symmetric


@dataclass(frozen=True)
class Magnitudes(Measure):
    """The distance between floored magnitudes. For spectral convergence there follow their squared
    gap, the target's energy, and the number of frames in which the target is above the floor."""

    w_log: float
    w_lin: float
    p: float  # of the distance: 1 or 2
    convergence: float  # 1 or 0

    def counts(self) -> tuple[int, int, int]:
        return (4, 2, 3) if self.convergence else (1, 1, 1)

    def __call__(self, bins: Bins) -> tuple[list[Tensor], list[Tensor]]:
        x, y, floor, weight, filters, unit, fused = bins
        w_lin = self.w_lin * unit * (unit if self.p == 2 else 1)
        weights = weight, bins.number(self.w_log), w_lin
        if filters is None:
            distance, gap, energy, *slopes = formulas.magnitude_terms(
                fused, x, y, *weights, eps=floor, p=self.p
            )
            loudness, least = energy, floor * floor
        else:
            *sizes, reach = formulas.floored_sizes(fused, x, y, eps=floor)
            distance, gap, energy, *slopes = formulas.size_terms(
                fused, *[_product(size, filters) for size in sizes], *weights, p=self.p
            )
            slopes = [reach * _product(s, filters.T) for s in slopes[: self.counts()[1]]]
            loudness, least = sizes[1], floor

        if not self.convergence:
            return [distance.sum(-1)], slopes[:1]
        audible = weight.masked_fill(loudness.detach().amax(-1, keepdim=True) <= least, 0)
        return [term.sum(-1) for term in (distance, gap, energy, audible)], slopes

    def slopes_by_target(self, bins: Bins) -> list[Tensor]:
        slopes = super().slopes_by_target(bins)
        if not self.convergence:
            return slopes
        size, _, _, reach = formulas.floored_sizes(bins.fused, bins.y, bins.y, eps=bins.floor)
        if bins.filters is not None:
            size = _product(_product(size, bins.filters), bins.filters.T)
        return [*slopes, reach * (2 * bins.weight * size)]


def _product(a: Tensor, b: Tensor) -> Tensor:
    with without_autocast(a):
        return a @ b


@dataclass(frozen=True)
class Compressed(Measure):
    """The squared errors of compressed magnitudes and of compressed complex bins."""

    p: float
    w_mag: float
    w_complex: float

    def has_kernel(self) -> bool:
        return self.p <= LARGEST_NATIVE_POWER

    def __call__(self, bins: Bins) -> tuple[list[Tensor], list[Tensor]]:
        x, y, floor, weight, _, _, fused = bins
        error, slope = formulas.compressed_terms(
            fused, x, y, weight * self.w_mag, weight * self.w_complex, eps=floor, p=self.p
        )
        return [error.sum(-1)], [slope]


@dataclass(frozen=True)
class Phases(Measure):
    """The arcs between phases, and between their steps from bin to bin and from frame to frame."""

    w_phase: float
    w_group_delay: float
    w_frequency: float

    context = 1

    def __call__(self, bins: Bins) -> tuple[list[Tensor], list[Tensor]]:
        x, y, floor, weight, _, _, fused = bins
        gap = formulas.phase_gap(fused, x, y)
        arcs, slope = formulas.arc_terms(fused, gap, bins.number(0), weight * self.w_phase)
        term = arcs.sum(-1)

        # A step's error is the step of the phase error.
        for dim, step_weight in (
            (2, weight * self.w_group_delay),
            (1, weight[:, 1:] * self.w_frequency),
        ):
            steps = gap.shape[dim] - 1
            later, earlier = gap.narrow(dim, 1, steps), gap.narrow(dim, 0, steps)
            arcs, step_slope = formulas.arc_terms(fused, later, earlier, step_weight)
            term = term + torch.constant_pad_nd(arcs.sum(-1), (int(dim == 1), 0))
            slope.narrow(dim, 1, steps).add_(step_slope)
            slope.narrow(dim, 0, steps).sub_(step_slope)
        return [term], [formulas.phase_slope(fused, slope, x, eps=floor)]
