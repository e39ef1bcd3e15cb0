"""A loss's declaration, and one call of it on two signals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..._core.catalog import never
from ..._native.frames import Framing
from ..._native.work import Work
from ..._pointwise.split import nan_of
from ..frames import Block, Windows, blocks, can_sweep, spectra

GpuTwin = Callable[..., Work]
ON_GPU = 4


class Spectra(NamedTuple):
    x: Tensor  # the input's spectrum, (rows, frames, bins)
    y: Tensor  # the target's
    floor: Tensor  # (rows, 1, 1), like the next three
    target_floor: Tensor  # the same, unless each signal has its own
    unit: Tensor  # what a clip's signals and floor have been divided by
    batch_unit: Tensor  # the largest of those, in which squares are summed over the batch
    filters: Tensor | None  # (bins, bands)


@dataclass(frozen=True)
class Loss:
    name: str
    function: Callable[..., list[Tensor]]
    terms: Callable[..., tuple[int, int]]
    context: int
    has_twin: Callable[..., bool]
    gpu_twin: GpuTwin | None

    named: ClassVar[dict[str, "Loss"]] = {}

    def sums(self, spectra: Spectra, options: Sequence[float], weight: Tensor) -> Tensor:
        """Each row's terms, summed over its frames by their weights."""
        by_frame = torch.stack([term.sum(-1) for term in self.function(spectra, *options)], 1)
        # A NaN must reach the gradients too, and that of torch's abs would drop it.
        return (by_frame * (weight[:, None] + nan_of(by_frame.detach()))).sum(-1)


def formula(
    name: str,
    *,
    terms: Callable[..., tuple[int, int]] = lambda *_: (1, 1),
    context: int = 0,
    has_twin: Callable[..., bool] = never,
    gpu_twin: GpuTwin | None = None,
) -> Callable[[Callable[..., list[Tensor]]], Loss]:
    """Make a loss of a function of `Spectra` and some floats, its options, in plain torch.

    The function returns terms, each `(rows, frames, any)`, which the engine sums.

    Args:
        name: Exported programs store it, with the options.
        terms: For the options, how many terms there are, and how many of the first the input moves.
        context: How many earlier frames a frame's terms depend on.
        has_twin: For the options, whether csrc/cpu/sweep_losses.h has a task of this name.
        gpu_twin: Makes the launch of its kernel in csrc/cuda/spectra.cuh, which takes no filters.
    """

    def declare(function: Callable[..., list[Tensor]]) -> Loss:
        Loss.named[name] = Loss(name, function, terms, context, has_twin, gpu_twin)
        return Loss.named[name]

    return declare


class Call(NamedTuple):
    """The arguments of the op."""

    x: Tensor  # (rows, samples)
    y: Tensor
    floor: Tensor  # (rows,)
    weight: Tensor  # (rows, frames): 1 for a frame that counts, and 0 for one that does not
    window: Tensor
    filters: Tensor | None
    geometry: Sequence[int]
    name: str
    options: Sequence[float]
    side: int = 0  # 1 if the input's gradient is wanted; and `ON_GPU` more for a GPU's twin
    unit: Tensor | None = None  # (rows,), like the next two; `Spectra` says what they are
    batch_unit: Tensor | None = None
    target_floor: Tensor | None = None

    def units(self) -> tuple[Tensor, Tensor]:
        """Each row's own, and the batch's."""
        unit = torch.ones_like(self.floor) if self.unit is None else self.unit
        return unit, unit if self.batch_unit is None else self.batch_unit

    def spectra(self, x: Tensor, y: Tensor, rows: slice) -> Spectra:
        target_floor = self.floor if self.target_floor is None else self.target_floor
        floor, target_floor, unit, batch_unit = (
            t[rows, None, None] for t in (self.floor, target_floor, *self.units())
        )
        return Spectra(x, y, floor, target_floor, unit, batch_unit, self.filters)

    def is_fused(self) -> bool:
        has_twin = Loss.named[self.name].has_twin(*self.options)
        return has_twin and can_sweep(self.x, int(self.geometry[0]))

    def sums(self, x: Tensor, y: Tensor, rows: slice, weight: Tensor) -> Tensor:
        """The terms of some rows' spectra, summed over their frames."""
        return Loss.named[self.name].sums(self.spectra(x, y, rows), self.options, weight)

    def blocks(self) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """Each block, with the earlier frames that it depends on; its spectra; and its weights."""
        framing = Framing(*self.geometry)
        for rows, own in blocks(self.x, framing):
            first = max(own.start - Loss.named[self.name].context, 0)
            block = Block(rows, slice(first, own.stop))
            weight = self.weight[rows, own]
            if first < own.start:
                weight = torch.constant_pad_nd(weight, (own.start - first, 0))
            pair = spectra(self[:2], Windows(self.window[None]), framing, block)
            yield block, pair.unflatten(0, (2, -1)), weight
