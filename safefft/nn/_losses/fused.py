"""A loss over two signals' spectra, one cache-sized block of frames at a time.

No spectrogram is ever whole. The forward pass also turns each term's slopes back into a signal,
while the block is in cache; backward only scales those signals and adds them up. That takes fewer
FFTs than framing again in backward would. On a CPU, a sweep does the same in one kernel.
"""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import stock
from ..._core.autograd import (
    Args,
    Gradients,
    Operator,
    batch_first,
    check_storages,
    define,
    is_differentiating,
)
from ..._native.frames import Framing
from ..._pointwise import magnitude
from ..._stft.frames import blocks, frame, overlap_add
from ..._stft.operators import analysis, synthesis
from ..._transform import unmirrored_bins
from .._sweep import can_sweep, sweep
from .measures import Bins, Measure

# By which signal the slopes are taken.
_NEITHER, _INPUT, _TARGET = range(3)


class _Call(NamedTuple):
    x: Tensor  # (rows, samples)
    y: Tensor
    floor: Tensor  # (rows,)
    weight: Tensor  # (rows, frames)
    window: Tensor
    filters: Tensor | None
    geometry: Sequence[int]
    name: str
    options: Sequence[float]
    side: int
    unit: Tensor | None = None  # (rows,): what the signals and the floor have been divided by

    def units(self) -> Tensor:
        return torch.ones_like(self.floor) if self.unit is None else self.unit

    def measure(self) -> Measure:
        return Measure.named[self.name](*self.options)


class _Terms(Operator):
    """The sums `(rows, terms)`, and the leading ones' gradients `(rows, count, samples)`."""

    def fake(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = _Call(*args)
        counts, (rows, samples) = call.measure().counts(), call.x.shape
        signals = call.x.new_empty(counts[call.side] if call.side else 0, rows, samples)
        return call.x.new_empty(rows, counts[0]), signals.transpose(0, 1)

    def compute(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = _Call(*args)
        measure, framing = call.measure(), Framing(*call.geometry)
        sums, signals = (result.zero_() for result in self.fake(*args))
        units = call.units()
        if call.side != _TARGET and measure.has_kernel() and can_sweep(call.x, framing.size):
            terms = call.x.new_empty(*sums.shape, framing.frames)
            given = torch.stack(torch.broadcast_tensors(call.weight, units[:, None]), 1)
            constants = call.window, call.filters, call.floor, given
            sweep(call.name, call.options, call[:2], framing, *constants, terms, signals.unbind(1))
            return terms.sum(-1), signals

        windows = call.window.contiguous()[None]
        halves = windows / 2
        for rows, own in blocks(call.x, framing):
            frames = slice(max(own.start - measure.context, 0), own.stop)
            weight = call.weight[rows, own, None]
            if frames != own:  # the block before has counted these
                weight = torch.constant_pad_nd(weight, (0, 0, own.start - frames.start, 0))
            x, y = (_spectra(s[rows], windows, framing, frames) for s in (call.x, call.y))
            floor, unit = call.floor[rows, None, None], units[rows, None, None]
            bins = Bins(x, y, floor, weight, call.filters, unit, fused=True)
            by_frame, slopes = measure(bins)
            sums[rows] += torch.stack(by_frame, 1).sum(-1)
            if call.side == _TARGET:
                slopes = measure.slopes_by_target(bins)
            for signal, slope in zip(signals[rows].unbind(1), slopes, strict=False):
                overlap_add(signal, _waves(slope, framing.size), halves, framing, frames)
        return sums, signals

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        call = _Call(*args)
        return (result[1], call.unit, *call[:6]), call[6:10]

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        check_storages((*grads, *kept))

        def pulled(side: int) -> Tensor:
            signals = self._signals(kept, side)
            return (signals * grads[0][:, : signals.shape[1], None]).sum(1)

        return [pulled(_INPUT) if needed[0] else None, pulled(_TARGET) if needed[1] else None]

    def jvp(self, tangents: Gradients, kept: Args) -> tuple[Tensor, Tensor]:
        signals, terms = kept[0], _call_of(kept).measure().counts()[0]
        parts = [signals.new_zeros(signals.shape[0], terms)]
        for side, tangent in zip((_INPUT, _TARGET), tangents, strict=False):
            if tangent is not None:
                part = (self._signals(kept, side) * tangent[:, None]).sum(-1)
                parts.append(torch.constant_pad_nd(part, (0, terms - part.shape[1])))
        return functools.reduce(operator.add, parts), torch.zeros_like(signals)

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Any:
        return _over_rows(self.apply, size, dims, args, by_row=(0, 1, 2, 3, 10))

    def _signals(self, kept: Args, side: int) -> Tensor:
        signals, call = kept[0], _call_of(kept)
        if not is_differentiating():
            return signals if side == call.side else self.apply(*call._replace(side=side))[1]
        measure, framing, windows = call.measure(), Framing(*call.geometry), call.window[None]
        x, y = (analysis(signal, windows, framing) for signal in (call.x, call.y))
        floor, weight = call.floor[:, None, None], call.weight[..., None]
        bins = Bins(x, y, floor, weight, call.filters, call.units()[:, None, None], fused=False)
        slopes = measure(bins)[1] if side == _INPUT else measure.slopes_by_target(bins)
        return torch.stack([synthesis(s, windows / 2, framing, 2.0) for s in slopes], 1)


def _call_of(kept: Args) -> _Call:
    return _Call(*kept[2:])._replace(unit=kept[1])


_TERMS = _Terms(
    "spectral_terms",
    "(Tensor x, Tensor y, Tensor floor, Tensor weight, Tensor window, Tensor? filters,"
    " SymInt[] framing, str measure, float[] options, int side, Tensor? unit=None)"
    " -> (Tensor, Tensor)",
)


def spectral_terms(
    measure: Measure,
    x: Tensor,
    y: Tensor,
    floor: Tensor,
    weight: Tensor,
    window: Tensor,
    filters: Tensor | None,
    framing: Framing,
    unit: Tensor | None,
) -> Tensor:
    """The measure's terms, summed over each row's frames. Only x and y get gradients."""
    side = _NEITHER
    if torch.is_grad_enabled():
        side = _INPUT if x.requires_grad else _TARGET if y.requires_grad else _NEITHER
    options = tuple([getattr(measure, field.name) for field in dataclasses.fields(measure)])  # type: ignore[arg-type]
    call = (x, y, floor, weight, window, filters, tuple(framing), type(measure).__name__, options)
    return _TERMS.apply(*call, side, unit)[0]


def _spectra(signal: Tensor, windows: Tensor, framing: Framing, frames: slice) -> Tensor:
    return stock.rfftn(frame(signal, windows, framing, frames), dim=(-1,))


def _waves(slope: Tensor, size: int) -> Tensor:
    """Twice the adjoint of `rfft`. It overwrites `slope`."""
    edges = torch.view_as_real(unmirrored_bins(slope, -1, size))
    edges[..., 0].mul_(2)
    if not slope.is_cpu:  # cuFFT may not ignore these
        edges[..., 1].zero_()
    return stock.irfftn(slope, (size,), (-1,), "forward")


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


def _peak(signal: Tensor, weight: Tensor, window: Tensor, geometry: Args) -> Tensor:
    framing, windows = Framing(*geometry), window.contiguous()[None]
    peak = signal.new_zeros(len(signal))
    for rows, frames in blocks(signal, framing):
        sizes = magnitude.abs(_spectra(signal[rows], windows, framing, frames)).amax(-1)
        peak[rows] = torch.maximum(peak[rows], (sizes * weight[rows, frames]).amax(-1))
    return peak


def _peak_of_each(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    return _over_rows(lambda *a: (spectral_peak(*a),), info.batch_size, dims, args, by_row=(0, 1))[
        0
    ], 0


# Each row's largest magnitude in the frames that count. It has no derivative.
spectral_peak = define(
    "spectral_peak",
    "(Tensor signal, Tensor weight, Tensor window, SymInt[] framing) -> Tensor",
    _peak,
    lambda signal, *_: signal.new_empty(signal.shape[0]),
    _peak_of_each,
)
