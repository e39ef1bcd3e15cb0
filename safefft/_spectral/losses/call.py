"""A loss's declaration, and one call of it on two signals."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ..._pointwise.split import nan_of
from ..frames import Block, Window, blocks, spectra
from ..framing import Framing
from ..operators import analysis
from ..sweep import can_sweep


class Spectra(NamedTuple):
    x: Tensor  # the input's spectrum, (rows, frames, bins)
    y: Tensor  # the target's
    floor: Tensor  # (rows, 1, 1), like the next three
    target_floor: Tensor  # the same, unless each signal has its own
    unit: Tensor  # what a clip's signals and floor have been divided by
    batch_unit: Tensor  # the largest of those, in which squares are summed over the batch
    filters: Tensor | None  # (bins, bands)


class Loss:
    """What `spectral_loss` makes."""

    named: ClassVar[dict[str, "Loss"]] = {}

    def __init__(
        self,
        name: str,
        function: Callable[..., list[Tensor]],
        terms: Callable[[Any], tuple[int, int]],
        context: int,
        has_twin: Callable[[Any], bool],
    ) -> None:
        self.name, self.function, self.context = name, function, context
        self.terms, self.has_twin, self.named[name] = terms, has_twin, self
        self._names = list(inspect.signature(function).parameters)[1:]
        # The twin of `<name>Options` in csrc/formulas/losses.h.
        self.Options: Any = NamedTuple("Options", [(n, float) for n in self._names])  # type: ignore[misc]

    def options(self, **named: float) -> tuple[float, ...]:
        """Its options, as an op takes them."""
        return tuple([named[name] * 1.0 for name in self._names])

    def sums(self, spectra: Spectra, options: Sequence[float], weight: Tensor) -> Tensor:
        """Each row's terms, summed over its frames by their weights."""
        by_frame = torch.stack([term.sum(-1) for term in self.function(spectra, *options)], 1)
        # A NaN must reach the gradients too, and that of torch's abs would drop it.
        return (by_frame * (weight[:, None] + nan_of(by_frame.detach()))).sum(-1)


def spectral_loss(
    name: str,
    *,
    terms: Callable[[Any], tuple[int, int]] = lambda options: (1, 1),
    context: int = 0,
    has_twin: Callable[[Any], bool] = lambda options: False,
) -> Callable[[Callable[..., list[Tensor]]], Loss]:
    """Make a loss of a function of `Spectra` and some floats, its options, in plain torch.

    The function returns terms, each `(rows, frames, any)`, which the engine sums.

    Args:
        name: Exported programs store it, with the options.
        terms: For the options, how many terms there are, and how many of the first the input moves.
        context: How many earlier frames a frame's terms depend on.
        has_twin: For the options, whether csrc/cpu/sweep_losses.h has a task of this name.
    """
    return lambda function: Loss(name, function, terms, context, has_twin)


class Call(NamedTuple):
    """The arguments of the op."""

    x: Tensor  # (rows, samples)
    y: Tensor
    floor: Tensor  # (rows,), like the next three; `Spectra` says what they are
    target_floor: Tensor | None
    unit: Tensor | None
    batch_unit: Tensor | None
    weight: Tensor  # (rows, frames): 1 for a frame that counts, and 0 for one that does not
    window: Tensor
    filters: Tensor | None
    geometry: Sequence[int]  # a `Framing`
    name: str  # of the loss
    options: Sequence[float]
    wants_gradient: bool  # of x alone, which a twin can then give at once

    def counts(self) -> tuple[int, int]:
        """Of its terms, and of the gradients that a twin gives."""
        loss = Loss.named[self.name]
        terms, moved = loss.terms(loss.Options(*self.options))
        return terms, moved if self.wants_gradient else 0

    def is_for_the_sweep(self) -> bool:
        loss, size = Loss.named[self.name], Framing(*self.geometry).size
        return loss.has_twin(loss.Options(*self.options)) and can_sweep(self.x, int(size))

    def spectra(self, x: Tensor, y: Tensor, rows: slice) -> Spectra:
        target_floor = self.floor if self.target_floor is None else self.target_floor
        unit = torch.ones_like(self.floor) if self.unit is None else self.unit
        batch_unit = unit if self.batch_unit is None else self.batch_unit
        floor, target_floor, unit, batch_unit = (
            t[rows, None, None] for t in (self.floor, target_floor, unit, batch_unit)
        )
        return Spectra(x, y, floor, target_floor, unit, batch_unit, self.filters)

    def whole_spectra(self) -> Spectra:
        x, y = (analysis(signal, self.window, self.geometry) for signal in (self.x, self.y))
        return self.spectra(x, y, slice(None))

    def sums(self, x: Tensor, y: Tensor, rows: slice, weight: Tensor) -> Tensor:
        """The terms of some rows' spectra, summed over their frames."""
        return Loss.named[self.name].sums(self.spectra(x, y, rows), self.options, weight)

    def pair(self, block: Block) -> Tensor:
        """A block's spectra: those of x, and then those of y."""
        signals = self.x[block.rows], self.y[block.rows]
        return spectra(signals, Window(self.window), Framing(*self.geometry), block.frames)

    def blocks(self) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """Each block, with the earlier frames that it depends on; its spectra; and its weights."""
        for rows, own in blocks(self.x, Framing(*self.geometry)):
            first = max(own.start - Loss.named[self.name].context, 0)
            block = Block(rows, slice(first, own.stop))
            weight = self.weight[rows, own]
            if first < own.start:
                weight = torch.constant_pad_nd(weight, (own.start - first, 0))
            yield block, self.pair(block).unflatten(0, (2, -1)), weight
