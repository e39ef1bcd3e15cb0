"""How a loss is declared, and how its sums become its value.

A loss is a sum of `Term`s, each a formula with its options. A *part* is one term at one resolution,
and a *row* is one clip, or one channel of it. Each row has `Sums` for each part.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ..._core import stock
from ..._native.interface import Real
from ..._pointwise.arithmetic import square_root
from ..._pointwise.split import nan_of

SUMMANDS, SUMS = 4, 7  # the fields of `Sums` that a formula may give; and all of them


class Spectra(NamedTuple):
    """What a formula is given."""

    x: Tensor  # the input's spectrum, (rows, frames, bins)
    y: Tensor  # the target's
    valid: Tensor  # (rows, frames, 1): 1 for a frame that counts, or else 0
    floor: Tensor  # the input's; (rows, 1, 1), like the next three
    target_floor: Tensor
    # What a loud clip's signals and floors have been divided by, so that sums of squares stay
    # finite; and the divisor that its target alone would need. None if no clip is that loud.
    scale: Tensor | None
    target_scale: Tensor | None
    filters: Tensor | None  # (bins, bands)


class Sums(NamedTuple):
    """A row's sums over one part. csrc/formulas/sweep.h has the same order."""

    distance: Tensor  # for a mean, divided by the bins of a whole row
    gap: Tensor  # in units of `scale`². Spectral convergence is √(gap/energy)
    energy: Tensor  # the target's, in units of `target_scale`²
    heard: Tensor  # 0 if the target is never over the floor; the convergence is then 0
    frames: Tensor  # the valid ones, as a share of a whole row's
    scale: Tensor
    target_scale: Tensor


class Term(NamedTuple):
    """A formula with its options, which is taken at each resolution."""

    loss: str  # a key of `Loss.named`
    options: tuple[float, ...]
    weight: float
    w_sc: float  # of spectral convergence, beside the distance
    is_mean: bool
    is_filtered: bool


Terms = tuple[Term, ...]


class Loss:
    """Decorates a formula: a function of `Spectra` and some floats, its options, in plain torch.

    That returns a list of summands, each `(rows, frames, any)`, which the engine adds up: the
    distance, and if it has an option `w_sc` that is not 0, the next three of `Sums`. A mean divides
    the distance by the valid frames and by all the bins or bands. Resolutions and terms are added.

    The formula applies the floors itself. It must be finite where both spectra are 0, even in
    frames that are not valid. No option may be called `weight` or `is_mean`, which `term` takes.

    Args:
        name: Unique, since exported programs store it, with the options.
        context: How many earlier frames a frame's summands depend on. None is for a loss that first
            fits the target to the whole input; its energy is then in the input's scale.
        has_task: Whether csrc/formulas/losses.h has a task of that name. Its members are the
            options, as `alignas(8) T`; but `power` is a double, since log|z| multiplies its error.
        is_filtered: Whether it takes the filters, if there are any.
    """

    named: ClassVar[dict[str, "Loss"]] = {}

    def __init__(
        self, name: str, context: int | None = 0, has_task: bool = False, is_filtered: bool = False
    ) -> None:
        self.name, self.context = name, context
        self.has_task, self.is_filtered = has_task, is_filtered

    def __call__(self, function: Callable[..., list[Tensor]]) -> "Loss":
        self.function, self._names = function, list(inspect.signature(function).parameters)[1:]
        fields = [(name, float if name == "power" else Real) for name in self._names]
        self.Options: Any = NamedTuple("Options", fields)  # type: ignore[misc]
        self.named[self.name] = self
        return self

    def term(self, weight: float = 1.0, is_mean: bool = True, **options: float) -> Term:
        values, w_sc = tuple([options[name] * 1.0 for name in self._names]), options.get("w_sc", 0)
        return Term(self.name, values, weight, w_sc * 1.0, is_mean, self.is_filtered)

    def sums(self, s: Spectra, options: Sequence[float], divisor: int) -> Tensor:
        """`(rows, summands)`, over the valid frames. The first is divided by `divisor`."""
        first, *others = [summand.sum(-1) for summand in self.function(s, *options)]
        by_frame = torch.stack([first / divisor, *others], -1)
        # A NaN must reach the gradients too, and that of torch's abs would drop it.
        return (by_frame * (s.valid + nan_of(by_frame.detach()))).sum(1)


def convergence(gap: Tensor, energy: Tensor, heard: Tensor, gain: Tensor | float = 1.0) -> Tensor:
    """gain·√(gap/energy), or 0 for a silent target: as a product, so that a NaN shows."""
    heard = heard.detach().clamp(max=1)
    return heard * gain / stock.sqrt(energy + (1 - heard)) * square_root(gap)


def terms_of(sums: Tensor, terms: Terms, groups: int) -> list[tuple[Tensor, Any]]:
    """From `(rows, parts, SUMS)` to each term's distance, and its convergence or None. The rows
    form equal groups, so both are `(groups, resolutions)`."""
    rows, count = sums.shape[0] // torch.sym_max(groups, 1), sums.shape[1] // len(terms)
    found, by_term = [], sums.reshape(groups, rows, len(terms), count, SUMS).unbind(2)
    for term, own in zip(terms, by_term, strict=True):
        s, ratio, distance = Sums(*own.detach().unbind(-1)), None, own[..., 0]
        if term.is_mean:
            frames = s.frames.sum(1, keepdim=True)
            distance = distance / (frames + (frames == 0))
        if term.w_sc:
            scales = own.detach()[..., -2:]
            largest = torch.constant_pad_nd(scales, (0, 0, 0, 0, 0, 1), 1).amax(1)
            shares = scales / largest[:, None]  # whose squares may underflow
            gap, energy = (own[..., 1:3] * shares * shares).sum(1).unbind(-1)
            ratio = convergence(gap, energy, s.heard.sum(1), largest[..., 0] / largest[..., 1])
        found.append((distance.sum(1), ratio))
    return found


def losses_of(sums: Tensor, terms: Terms, groups: int | None) -> Tensor:
    """The loss of each group of rows; or with no `groups`, the sums as they are."""
    if groups is None:
        return sums
    values = [
        (distance if ratio is None else torch.add(distance, ratio, alpha=term.w_sc)) * term.weight
        for term, (distance, ratio) in zip(terms, terms_of(sums, terms, groups), strict=True)
    ]
    return sum(values[1:], values[0]).sum(1)
