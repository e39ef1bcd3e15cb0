"""Runs a loss's formula over two signals' spectra, and differentiates it, in bounded memory.

Long signals go one block of frames at a time, and backward computes each block again. On a CPU, a
fused twin of the formula also turns its gradients back into signals as it goes, so that backward
only scales those and adds them up.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ..._core.autograd import (
    Args,
    Gradients,
    Operator,
    batch_first,
    check_storages,
    define,
    is_differentiating,
    is_ordinary,
)
from ..._core.catalog import never
from ..._core.derivatives import pull_back, push_forward
from ..._native.frames import Framing
from ..._native.sweep import Job
from ..._pointwise import magnitude
from ..._pointwise.split import nan_of
from ..frames import Block, add_waves, blocks, can_sweep, is_small, spectra, sweep
from ..operators import analysis


class Spectra(NamedTuple):
    x: Tensor  # the input's spectrum, (rows, frames, bins)
    y: Tensor  # the target's
    floor: Tensor  # (rows, 1, 1)
    unit: Tensor  # (rows, 1, 1): what the signals and the floor have been divided by
    filters: Tensor | None  # (bins, bands)


@dataclass(frozen=True)
class Loss:
    name: str
    function: Callable[..., list[Tensor]]
    terms: Callable[..., tuple[int, int]]
    context: int
    has_twin: Callable[..., bool]

    named: ClassVar[dict[str, "Loss"]] = {}


def formula(
    name: str,
    *,
    terms: Callable[..., tuple[int, int]] = lambda *_: (1, 1),
    context: int = 0,
    has_twin: Callable[..., bool] = never,
) -> Callable[[Callable[..., list[Tensor]]], Loss]:
    """Make a loss of a function of `Spectra` and some floats, its options, in plain torch.

    The function returns terms, each `(rows, frames, any)`, which the engine sums.

    Args:
        name: Exported programs store it, with the options.
        terms: For the options, how many terms there are, and how many of the first the input moves.
        context: How many earlier frames a frame's terms depend on.
        has_twin: For the options, whether csrc/cpu/sweep_losses.h has a task of this name.
    """

    def declare(function: Callable[..., list[Tensor]]) -> Loss:
        Loss.named[name] = Loss(name, function, terms, context, has_twin)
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
    side: int = 0  # 1 if the input's gradient is wanted
    unit: Tensor | None = None  # (rows,)

    def units(self) -> Tensor:
        return torch.ones_like(self.floor) if self.unit is None else self.unit

    def is_fused(self) -> bool:
        has_twin = Loss.named[self.name].has_twin(*self.options)
        return has_twin and can_sweep(self.x, int(self.geometry[0]))

    def sums(self, x: Tensor, y: Tensor, rows: slice, weight: Tensor) -> Tensor:
        """The terms of some rows' spectra, summed over their frames."""
        constants = self.floor[rows, None, None], self.units()[rows, None, None], self.filters
        terms = Loss.named[self.name].function(Spectra(x, y, *constants), *self.options)
        by_frame = torch.stack([term.sum(-1) for term in terms], 1)
        # A NaN must reach the gradients too, and that of torch's abs would drop it.
        return (by_frame * (weight[:, None] + nan_of(by_frame.detach()))).sum(-1)

    def blocks(self) -> Iterator[tuple[Block, list[Tensor], Tensor]]:
        """Each block, with the earlier frames that it depends on; its spectra; and its weights."""
        framing = Framing(*self.geometry)
        for rows, own in blocks(self.x, framing):
            first = max(own.start - Loss.named[self.name].context, 0)
            block = Block(rows, slice(first, own.stop))
            pair = [spectra(s, self.window[None], framing, block) for s in (self.x, self.y)]
            yield block, pair, torch.constant_pad_nd(self.weight[rows, own], (own.start - first, 0))


class _Terms(Operator):
    """The sums `(rows, terms)`; and from a twin, their gradients by x, `(rows, count, samples)`."""

    def fake(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = Call(*args)
        (terms, moved), (rows, samples) = Loss.named[call.name].terms(*call.options), call.x.shape
        signals = call.x.new_empty(
            moved if call.side == 1 and call.is_fused() else 0, rows, samples
        )
        return call.x.new_empty(rows, terms), signals.transpose(0, 1)

    def portable(self, *args: Any) -> Tensor:
        """Just the sums, from whole spectra."""
        call = Call(*args)
        x, y = (analysis(s, call.window[None], Framing(*call.geometry)) for s in call[:2])
        return call.sums(x, y, slice(None), call.weight)

    def compute(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = Call(*args)
        sums, signals = (result.zero_() for result in self.fake(*args))
        if not call.is_fused():
            with torch.no_grad():
                for block, (x, y), weight in call.blocks():
                    sums[block.rows] += call.sums(x, y, block.rows, weight)
            return sums, signals

        framing = Framing(*call.geometry)
        terms = call.x.new_empty(*sums.shape, framing.frames)
        given = torch.stack(torch.broadcast_tensors(call.weight, call.units()[:, None]), 1)
        job = Job(call.name, call.options, framing, call.window, call[:2], signals.unbind(1))
        floors = call.floor.contiguous()
        sweep(job._replace(filters=call.filters, floors=floors, given=given, output=terms))
        return terms.sum(-1), signals

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        call = Call(*args)
        return (result[1], call.unit, *call[:6]), call[6:10]

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        check_storages((*grads, *kept))
        signals, call, grad = kept[0], Call(*kept[2:])._replace(unit=kept[1]), grads[0]
        if signals.shape[1] and not (needed[1] or is_differentiating()):
            return [(signals * grad[:, : signals.shape[1], None]).sum(1)]
        if is_differentiating() or not is_ordinary(grad):
            return pull_back(self.portable, [grad], call, needed[:2])[:2]

        framing, halves = Framing(*call.geometry), call.window[None] / 2
        totals = [
            torch.zeros_like(call.x, memory_format=torch.contiguous_format) if want else None
            for want in needed[:2]
        ]
        for block, pair, weight in call.blocks():
            sums = functools.partial(call.sums, rows=block.rows, weight=weight)
            for total, part in zip(
                totals, pull_back(sums, [grad[block.rows]], pair, needed[:2]), strict=False
            ):
                if total is not None and part is not None:  # the adjoint of `spectra`
                    add_waves(total, part, halves, framing, block, edge=2.0)
        return totals

    def jvp(self, tangents: Gradients, kept: Args) -> tuple[Tensor, Tensor]:
        call = Call(*kept[2:])._replace(unit=kept[1])
        given = [*tangents[:2], *[None] * (len(call) - 2)]
        return push_forward(self.portable, given, call, self.fake(*call)[0]), torch.zeros_like(
            kept[0]
        )

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Any:
        return _over_rows(self.apply, size, dims, args, by_row=(0, 1, 2, 3, 10))


_TERMS = _Terms(
    "spectral_terms",
    "(Tensor x, Tensor y, Tensor floor, Tensor weight, Tensor window, Tensor? filters,"
    " SymInt[] framing, str measure, float[] options, int side, Tensor? unit=None)"
    " -> (Tensor, Tensor)",
)


def spectral_terms(call: Call) -> Tensor:
    """The loss's terms, summed over each row's frames. Only x and y get gradients."""
    is_composed = not torch.compiler.is_compiling() and is_ordinary(call.x) and not call.is_fused()
    if is_composed and is_small(call.x, Framing(*call.geometry)):
        return _TERMS.portable(*call)  # its spectra may as well be kept for backward
    side = int(torch.is_grad_enabled() and call.x.requires_grad and not call.y.requires_grad)
    return _TERMS.apply(*call[:9], side, call.unit)[0]


def _peak(signal: Tensor, weight: Tensor, window: Tensor, geometry: Args) -> Tensor:
    framing, peak = Framing(*geometry), signal.new_zeros(len(signal))
    for block in blocks(signal, framing):
        sizes = magnitude.abs(spectra(signal, window[None], framing, block)).amax(-1)
        peak[block.rows] = torch.maximum(peak[block.rows], (sizes * weight[block]).amax(-1))
    return peak


def _over_rows(op: Any, size: int, dims: Sequence[Any], args: Args, by_row: Sequence[int]) -> Any:
    """The vmap rule of an op that works row by row on the arguments at the positions `by_row`."""
    pairs = list(zip(args, dims, strict=True))
    if any(isinstance(d, int) for i, d in enumerate(dims) if i not in by_row):
        results = [  # each call has its own window or filters
            op(*[a.select(d, i) if isinstance(d, int) else a for a, d in pairs])
            for i in range(size)
        ]
        return tuple([torch.stack(parts) for parts in zip(*results, strict=True)])
    folded = [
        batch_first(a, d, size).flatten(0, 1) if i in by_row and a is not None else a
        for i, (a, d) in enumerate(pairs)
    ]
    rows = batch_first(args[0], dims[0], size).shape[:2]
    return tuple([result.unflatten(0, rows) for result in op(*folded)])


def _peak_of_each(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    (peaks,) = _over_rows(lambda *a: (spectral_peak(*a),), info.batch_size, dims, args, (0, 1))
    return peaks, 0


# Each row's largest magnitude in the frames that count. It has no derivative.
spectral_peak = define(
    "spectral_peak",
    "(Tensor signal, Tensor weight, Tensor window, SymInt[] framing) -> Tensor",
    _peak,
    lambda signal, *_: signal.new_empty(signal.shape[0]),
    _peak_of_each,
)
