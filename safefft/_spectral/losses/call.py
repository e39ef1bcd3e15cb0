"""A loss's declaration, and one call of it on two signals."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ..._pointwise.split import nan_of
from ..frames import Block, Window, blocks, spectra
from ..framing import Framing, centred
from ..operators import analysis
from ..sweep import can_sweep, is_sweep_size


class Spectra(NamedTuple):
    x: Tensor  # the input's spectrum, (rows, frames, bins)
    y: Tensor  # the target's
    floor: Tensor  # (rows, 1, 1), like the next three
    target_floor: Tensor  # the same, unless each signal has its own
    unit: Tensor  # what a clip's signals and floor have been divided by
    batch_unit: Tensor  # the largest of those, in which squares are summed over the batch
    filters: Tensor | None  # (bins, bands)


class Twin(NamedTuple):
    """That the sweep has a task of a loss's name, on a CPU and on a GPU."""

    weights: tuple[str, ...]  # the options in which the first term is linear
    band_slopes: int = 0  # how many it keeps for each band of the filters
    takes: Callable[[Any], bool] = lambda options: True


class Loss:
    """What `spectral_loss` makes."""

    named: ClassVar[dict[str, "Loss"]] = {}

    def __init__(
        self,
        name: str,
        function: Callable[..., list[Tensor]],
        terms: Callable[[Any], tuple[int, int]],
        context: int,
        twin: Twin | None,
    ) -> None:
        self.name, self.function, self.context = name, function, context
        self.terms, self.twin, self.named[name] = terms, twin, self
        self._names = list(inspect.signature(function).parameters)[1:]
        # The twin of `<name>Options` in csrc/formulas/losses.h.
        self.Options: Any = NamedTuple("Options", [(n, float) for n in self._names])  # type: ignore[misc]

    def options(self, **named: float) -> tuple[float, ...]:
        """Its options, as an op takes them."""
        return tuple([named[name] * 1.0 for name in self._names])

    def sums(
        self, spectra: Spectra, options: Sequence[float], weight: Tensor, divisor: int | None = None
    ) -> Tensor:
        """Each row's terms, summed over its frames by their weights; the first over `divisor`."""
        first, *others = [term.sum(-1) for term in self.function(spectra, *options)]
        by_frame = torch.stack([first if divisor is None else first / divisor, *others], 1)
        # A NaN must reach the gradients too, and that of torch's abs would drop it.
        return (by_frame * (weight[:, None] + nan_of(by_frame.detach()))).sum(-1)


def spectral_loss(
    name: str,
    *,
    terms: Callable[[Any], tuple[int, int]] = lambda options: (1, 1),
    context: int = 0,
    twin: Twin | None = None,
) -> Callable[[Callable[..., list[Tensor]]], Loss]:
    """Make a loss of a function of `Spectra` and some floats, its options, in plain torch.

    The function returns terms, each `(rows, frames, any)`, which the engine sums.

    Args:
        name: Exported programs store it, with the options.
        terms: For the options, how many terms there are, and how many of the first the input moves.
        context: How many earlier frames a frame's terms depend on.
        twin: If there is one.
    """
    return lambda function: Loss(name, function, terms, context, twin)


class Sizes(NamedTuple):
    """Of one resolution."""

    framing: Framing
    width: int  # of the window
    bands: int  # of the filters, or 0
    divisor: int  # of the first term

    @staticmethod
    def flat(each: Sequence["Sizes"]) -> tuple[int, ...]:
        """As an op takes them."""
        return tuple([n for s in each for n in (*s.framing, s.width, s.bands, s.divisor)])

    @staticmethod
    def each(flat: Sequence[int]) -> list["Sizes"]:
        count = len(Framing._fields)
        groups = [flat[i : i + count + 3] for i in range(0, len(flat), count + 3)]
        return [Sizes(Framing(*group[:count]), *group[count:]) for group in groups]

    def is_for(self, loss: Loss, x: Tensor, test: Callable[..., bool] = is_sweep_size) -> bool:
        """Whether a sweep takes these sizes, for the loss's twin."""
        twin, size = loss.twin, int(self.framing.size)
        return twin is not None and test(x, size, self.bands * twin.band_slopes)


class Resolution(NamedTuple):
    framing: Framing
    window: Tensor  # (size,)
    filters: Tensor | None  # (bins, bands)
    weight: Tensor  # (rows, frames)
    divisor: int


class Call(NamedTuple):
    """The arguments of the op. It takes all resolutions at once, which saves a GPU's launches."""

    x: Tensor  # (rows, samples)
    y: Tensor
    floor: Tensor  # (rows,), like the next three; `Spectra` says what they are
    target_floor: Tensor | None
    unit: Tensor | None
    batch_unit: Tensor | None
    weight: Tensor | None  # (rows, frames) of one resolution: 1 for a frame that counts, or else 0
    windows: Tensor  # end to end
    filters: Tensor | None  # likewise, each flattened
    sizes: Sequence[int]  # see `Sizes`
    name: str  # of the loss
    options: Sequence[float]
    wants_gradient: bool  # of x alone, which a twin can then give at once

    def counts(self) -> tuple[int, int]:
        """Of its terms, and of the slopes that a twin gives."""
        loss = Loss.named[self.name]
        terms, moved = loss.terms(loss.Options(*self.options))
        return terms, moved if self.wants_gradient else 0

    def is_for_the_sweep(self) -> bool:
        loss = Loss.named[self.name]
        if loss.twin is None or not loss.twin.takes(loss.Options(*self.options)):
            return False
        return all(sizes.is_for(loss, self.x, can_sweep) for sizes in Sizes.each(self.sizes))

    def constants(self, each: Sequence[Sizes]) -> list[tuple[Tensor, Tensor | None]]:
        """Each resolution's window and filters."""
        windows = _split(self.windows, [sizes.width for sizes in each])
        if self.filters is None:
            return [(window, None) for window in windows]
        banks = _split(self.filters, [sizes.framing.bins * sizes.bands for sizes in each])
        return [
            (window, bank.view(sizes.framing.bins, sizes.bands) if sizes.bands else None)
            for sizes, window, bank in zip(each, windows, banks, strict=True)
        ]

    def weight_of(self, framing: Framing) -> Tensor:
        if self.weight is not None:
            return self.weight
        return self.floor.new_ones(()).expand(self.x.shape[0], framing.frames)

    def resolutions(self) -> list[Resolution]:
        each = Sizes.each(self.sizes)
        return [
            Resolution(f, centred(window, f.size), filters, self.weight_of(f), divisor)
            for (f, _, _, divisor), (window, filters) in zip(
                each, self.constants(each), strict=True
            )
        ]

    def spectra(self, r: Resolution, x: Tensor, y: Tensor, rows: slice) -> Spectra:
        target_floor = self.floor if self.target_floor is None else self.target_floor
        unit = torch.ones_like(self.floor) if self.unit is None else self.unit
        batch_unit = unit if self.batch_unit is None else self.batch_unit
        floor, target_floor, unit, batch_unit = (
            t[rows, None, None] for t in (self.floor, target_floor, unit, batch_unit)
        )
        return Spectra(x, y, floor, target_floor, unit, batch_unit, r.filters)

    def whole_spectra(self, r: Resolution) -> Spectra:
        x, y = (analysis(signal, r.window, r.framing) for signal in (self.x, self.y))
        return self.spectra(r, x, y, slice(None))

    def sums(self, r: Resolution, x: Tensor, y: Tensor, rows: slice, weight: Tensor) -> Tensor:
        """The terms of some rows' spectra, summed over their frames."""
        spectra = self.spectra(r, x, y, rows)
        return Loss.named[self.name].sums(spectra, self.options, weight, r.divisor)

    def blocks(self, r: Resolution) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """Each block, with the earlier frames that it depends on; the spectra of x and y there; and
        its weights."""
        for rows, own in blocks(self.x, r.framing):
            first = max(own.start - Loss.named[self.name].context, 0)
            block, weight = Block(rows, slice(first, own.stop)), r.weight[rows, own]
            if first < own.start:
                weight = torch.constant_pad_nd(weight, (own.start - first, 0))
            pair = spectra((self.x[rows], self.y[rows]), Window(r.window), r.framing, block.frames)
            yield block, pair.unflatten(0, (2, -1)), weight


def joined(parts: Sequence[Tensor]) -> Tensor:
    """End to end, as a `Call` holds its windows and filters."""
    flat = [part.reshape(-1) for part in parts] if parts[0].ndim > 1 else list(parts)
    return flat[0] if len(flat) == 1 else torch.cat(flat)


def _split(whole: Tensor, counts: list[int]) -> Sequence[Tensor]:
    return [whole] if len(counts) == 1 else whole.split_with_sizes(counts)
