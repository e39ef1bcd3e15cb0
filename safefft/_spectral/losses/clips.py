"""The waveforms that an audio loss compares, and their way into the engine."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import arguments, stock
from ..._core.arguments import working_dtype
from ..._core.context import is_readable
from ..._core.errors import ArgumentError
from ..._core.shards import all_but, is_sharded, on_shards
from ..._pointwise.formula import Formula
from ..framing import (
    Framing,
    centred,
    check_length,
    check_padding,
    check_time_is_last,
    fewest_samples,
    frame_sizes,
    framing_of,
    margin,
)
from .call import Call, Loss, Sizes, Spectra, joined
from .checks import (
    Lengths,
    checked_floor,
    checked_lengths,
    checked_rel_floor,
    waveforms,
    without_padding,
)
from .engine import loss_terms, spectral_peak
from .floors import OwnFloors
from .weighting import correlated

# Under twice this, the squares of a whole batch's spectra have a finite sum.
_LOUDEST = {torch.float32: 2.0**35, torch.float64: 2.0**449}


def _unit_of(a: Tensor, b: Tensor, loudest: float) -> Tensor:
    """The largest power of two up to max(a/loudest, b/loudest, 1), less what is not finite."""
    peak = torch.maximum(a.nan_to_num(0, 0), b.nan_to_num(0, 0))
    return stock.log2((peak / loudest).clamp(min=1)).floor().exp2()


# One op, since on a GPU each step is a launch.
_CLIP_UNIT = Formula("clip_unit", _unit_of, gives=("real",), real="clip_unit")


class _Resolution(NamedTuple):
    n_fft: int
    hop: int
    padding: str | None
    window: Tensor
    filters: Tensor | None

    def bins(self) -> int:  # torch 2.10's Dynamo fails on it as a property
        """Or bands, if there are filters."""
        return self.n_fft // 2 + 1 if self.filters is None else self.filters.shape[1]

    def sizes(self, framing: Framing, divisor: int) -> Sizes:
        bands = 0 if self.filters is None else self.bins()
        return Sizes(framing, self.window.shape[0], bands, divisor)


class _Rows(NamedTuple):
    x: Tensor  # (rows, samples)
    y: Tensor
    lengths: Tensor | None  # (rows, 1)
    floor: Tensor  # (rows,), like the next three
    unit: Tensor | None
    batch_unit: Tensor | None
    target_floor: Tensor | None


class Clips:
    """An input and its target, `(..., time)`, of which each clip may end early.

    If they are kept `apart`, nothing is summed over the batch, and results have its shape.
    """

    def __init__(
        self,
        op: str,
        input: Tensor,
        target: Tensor,
        lengths: Lengths,
        floor: float | OwnFloors,
        rel_floor: float | None,
        apart: bool = False,
    ) -> None:
        x, y = waveforms(op, input, target)
        self.op, self.x, self.y, self.apart = op, x, y, apart
        self.unit: Tensor | None = None  # (..., 1)
        self.batch_unit: Tensor | None = None
        self._rows: _Rows | None = None  # which all resolutions share
        self.lengths = checked_lengths(op, lengths, x.shape[:-1], x, "samples")
        self.floor = floor if isinstance(floor, OwnFloors) else checked_floor(op, floor, x.dtype)
        self.rel_floor = checked_rel_floor(op, rel_floor)

    def apply_filter(self, taps: Tensor) -> None:
        """Correlate both signals with an odd number of taps, keeping their length."""
        taps = self._constant("taps", taps, 1)
        if taps.shape[0] % 2 == 0:
            raise ArgumentError(f"{self.op}: taps must have an odd length, got {len(taps)}")

        def run(x: Tensor, lengths: Tensor | None) -> Tensor:
            return correlated(without_padding(x, lengths), taps)

        def filtered(x: Tensor) -> Tensor:
            if is_sharded(x, self.lengths):
                return on_shards(run, (x, self.lengths), self._free_dimensions()[1:3])
            return run(x, self.lengths)

        self.x, self.y = filtered(self.x), filtered(self.y)

    def bring_into_range(self) -> None:
        """Divide each clip by a power of two, its unit, if its squares could overflow."""
        x, y = self.x, self.y
        if x.numel() == 0:
            return

        def unit(x: Tensor, y: Tensor, lengths: Tensor | None) -> Tensor:
            peaks = [_peak(without_padding(signal, lengths))[..., None] for signal in (x, y)]
            return _CLIP_UNIT.apply(*peaks, None, 0.0, _LOUDEST[x.dtype])

        args = x.detach(), y.detach(), self.lengths
        if is_sharded(*args):
            found = on_shards(unit, args, self._free_dimensions()[:3])
            largest = on_shards(torch.max, [found], [{}])
        else:
            found = unit(*args)
            largest = found.max()
        if not (is_readable(largest) and largest == 1):
            self.x, self.y, self.unit = x / found, y / found, found
            self.batch_unit = None if self.apart else largest

    def terms(
        self,
        loss: Loss,
        options: Sequence[float],
        resolutions: Sequence[Sequence[Any]],
        padding: str | None = None,
        mean: bool = True,
    ) -> Tensor:
        """The sums `(..., resolutions, terms)`, of which the first may be a `mean` over the bins.

        A resolution is (n_fft, hop, window, filters). The window may be the width of a Hann window.
        """
        sums = self._parts(loss, options, resolutions, padding, mean)
        return sums if self.apart else sums.sum(0)

    def total(
        self,
        loss: Loss,
        options: Sequence[float],
        resolutions: Sequence[Sequence[Any]],
        padding: str | None = None,
    ) -> Tensor:
        """The sum of those means, for a loss of one term."""
        sums = self._parts(loss, options, resolutions, padding, True)
        return sums.sum((-2, -1)) if self.apart else sums.sum()

    def _parts(
        self,
        loss: Loss,
        options: Sequence[float],
        resolutions: Sequence[Sequence[Any]],
        padding: str | None,
        mean: bool,
    ) -> Tensor:
        """`terms`; but unless the clips are apart, with a first dimension that is yet to sum."""
        each = [self._resolution(*resolution, padding=padding) for resolution in resolutions]
        args = (self.x, self.y, self.lengths, self.unit, self.batch_unit)
        if self.lengths is not None or self.rel_floor or is_sharded(*args):
            sums = torch.cat([self._weighed(loss, options, r, mean, args) for r in each], -2)
            return sums if self.apart else sums[None]

        rows = self._rows = self._rows or _rows_of(self.floor, *args)
        count, samples = rows.x.shape
        sizes = []
        for r in each:
            framing = framing_of(self.op, samples, r.n_fft, r.hop, padding=padding)
            bins = framing.frames * r.bins() * (1 if self.apart else count)
            sizes.append(r.sizes(framing, bins if mean else 1))
        if all(s.is_for(loss, rows.x) for s in sizes):
            sums = loss_terms(_call(rows, loss.name, options, each, sizes))
        else:  # one by one, so that those that can sweep do
            pairs = zip(each, sizes, strict=True)
            calls = [_call(rows, loss.name, options, [r], [s]) for r, s in pairs]
            sums = torch.cat([loss_terms(call) for call in calls], 1)
        return sums.reshape(*self.x.shape[:-1], *sums.shape[1:]) if self.apart else sums

    def _weighed(
        self, loss: Loss, options: Sequence[float], r: _Resolution, mean: bool, args: Any
    ) -> Tensor:
        """`terms` for one resolution, where a tensor says which frames count."""

        def by_clip(x: Tensor, *rest: Any) -> Tensor:
            call, weight = self._weighed_call(r, loss.name, options, x, *rest)
            sums = torch.cat([loss_terms(call)[:, 0], weight.sum(1, keepdim=True)], 1)
            return sums.reshape(*x.shape[:-1], sums.shape[1])

        if is_sharded(*args):
            sums = on_shards(by_clip, args, self._free_dimensions())
            sums = sums if self.apart else on_shards(_batch_sum, [sums], [{}])
        else:
            sums = by_clip(*args) if self.apart else _batch_sum(by_clip(*args))
        first, others, frames = sums[..., :1], sums[..., 1:-1], sums[..., -1:].detach()
        first = first / (frames * r.bins()).clamp(min=1) if mean else first
        return (torch.cat([first, others], -1) if others.shape[-1] else first).unsqueeze(-2)

    def whole(
        self,
        function: Callable[[Spectra, Tensor], tuple[Tensor, ...]],
        n_fft: int,
        hop_length: int,
        window: Tensor | int | None,
        filters: Tensor | None,
    ) -> tuple[Tensor, ...]:
        """`function` of the whole batch's spectra and its frames' weights: for a loss that is not
        a sum over frames, and so cannot go block by block. For clips apart, it gives a number for
        each row."""
        resolution = self._resolution(n_fft, hop_length, window, filters)

        def run(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
            call, weight = self._weighed_call(resolution, "", (), x, *rest)
            found = function(call.whole_spectra(call.resolutions()[0]), weight)
            return tuple([t.reshape(x.shape[:-1]) for t in found]) if self.apart else found

        args = (self.x, self.y, self.lengths, self.unit, self.batch_unit)
        return on_shards(run, args, [{}] * 5) if is_sharded(*args) else run(*args)

    def _free_dimensions(self) -> list[dict[int, int]]:
        free = all_but(self.x, [self.x.ndim - 1])
        return [free, free, {} if self.lengths is None else all_but(self.lengths, []), free, {}]

    def _resolution(
        self,
        n_fft: int,
        hop: int,
        window: Tensor | int | None,
        filters: Tensor | None,
        *,
        padding: str | None = None,
    ) -> _Resolution:
        op, x = self.op, self.x
        check_length(op, arguments.integer(op, "n_fft", n_fft), x.shape[-1])
        if window is None or isinstance(window, int):
            width = frame_sizes(op, n_fft, hop, window)[2]
            dtype = working_dtype(torch.get_default_dtype(), complex=False)  # as the modules do
            window = torch.hann_window(width, dtype=dtype, device=x.device)
        window = self._constant("window", window, 1)
        n_fft, hop, _ = frame_sizes(op, n_fft, hop, window.shape[0])
        if filters is not None:
            filters = self._constant("filters", filters, 2)
            if filters.shape[0] != n_fft // 2 + 1 or not filters.shape[1]:
                raise ArgumentError(
                    f"{op}: filters must be ({n_fft // 2 + 1} bins, bands) for n_fft={n_fft}, "
                    f"got shape {tuple(filters.shape)}"
                )
        check_padding(op, padding, n_fft, hop)
        check_time_is_last(op, x.shape, fewest_samples(n_fft, margin(n_fft, hop, True, padding)))
        return _Resolution(n_fft, hop, padding, window, filters)

    def _weighed_call(
        self, r: _Resolution, name: str, options: Sequence[float], *args: Any
    ) -> tuple[Call, Tensor]:
        """And its weights. The signals, lengths and units in `args` may be one shard's."""
        rows = self._rows = self._rows or _rows_of(self.floor, *args)
        x, y, weight, framing = _framed(self.op, rows, r)
        floor, target_floor = rows.floor, rows.target_floor
        if self.rel_floor:
            window = centred(r.window, r.n_fft)
            least = spectral_peak(y.detach(), weight, window, tuple(framing)) * self.rel_floor
            floor = torch.maximum(floor, least)
            target_floor = None if target_floor is None else torch.maximum(target_floor, least)
        rows = _Rows(x, y, None, floor, rows.unit, rows.batch_unit, target_floor)
        return _call(rows, name, options, [r], [r.sizes(framing, 1)], weight), weight

    def _constant(self, name: str, value: Tensor, ndim: int) -> Tensor:
        value = arguments.tensor(self.op, name, value, real=True)
        if value.ndim != ndim:
            raise ArgumentError(f"{self.op}: {name} must be {ndim}-D, got {tuple(value.shape)}")
        if value.requires_grad:
            raise ArgumentError(f"{self.op}: {name} gets no gradient; detach it")
        value = arguments.on_device(self.op, name, value, self.x.device)
        return value if value.dtype == self.x.dtype else value.to(self.x.dtype)


def _call(
    rows: _Rows,
    name: str,
    options: Sequence[float],
    resolutions: Sequence[_Resolution],
    sizes: Sequence[Sizes],
    weight: Tensor | None = None,
) -> Call:
    x, y, banks = rows.x, rows.y, [r.filters for r in resolutions if r.filters is not None]
    return Call(
        x=x,
        y=y,
        floor=rows.floor,
        target_floor=rows.target_floor,
        unit=rows.unit,
        batch_unit=rows.batch_unit,
        weight=weight,
        windows=joined([r.window for r in resolutions]),
        filters=joined(banks) if banks else None,
        sizes=Sizes.flat(sizes),
        name=name,
        options=tuple(options),
        wants_gradient=torch.is_grad_enabled() and x.requires_grad and not y.requires_grad,
    )


def _peak(x: Tensor) -> Tensor:
    """Of each clip. The norm is one launch on a GPU, but slow on a CPU."""
    return x.abs().amax(-1) if x.is_cpu else stock.vector_norm(x, math.inf, -1)


def _batch_sum(sums: Tensor) -> Tensor:
    return sums.reshape(-1, sums.shape[-1]).sum(0)


def _rows_of(
    floor: float | OwnFloors,
    x: Tensor,
    y: Tensor,
    lengths: Tensor | None,
    unit: Tensor | None,
    batch_unit: Tensor | None,
) -> _Rows:
    batch, rows = x.shape[:-1], math.prod(x.shape[:-1])
    if torch.is_grad_enabled() and lengths is None and unit is None:  # those make copies anyway
        # Backward keeps the signals, and a target may be refilled, or come from inference mode.
        x, y = (s if s.requires_grad else s.clone() for s in (x, y))
    x, y = (without_padding(s, lengths).reshape(rows, s.shape[-1]) for s in (x, y))
    if lengths is not None:
        lengths = (
            lengths[(..., *[None] * (len(batch) - lengths.ndim))].expand(batch).reshape(rows, 1)
        )
    if unit is not None:
        unit = unit.reshape(rows)
        batch_unit = unit if batch_unit is None else batch_unit.expand(rows)
    if isinstance(floor, OwnFloors):
        least, target_floor = floor.of(x, y, _peak)
    else:
        least = x.new_full((), floor).expand(rows) if unit is None else stock.div(floor, unit)
        target_floor = None
    return _Rows(x, y, lengths, least, unit, batch_unit, target_floor)


def _framed(
    op: str, rows: _Rows, resolution: _Resolution
) -> tuple[Tensor, Tensor, Tensor, Framing]:
    """Signals, each frame's weight and a framing, under which each clip looks as it does alone."""
    x, y, ends, (count, samples) = rows.x, rows.y, rows.lengths, rows.x.shape
    n_fft, hop = resolution.n_fft, resolution.hop
    framing = framing_of(op, samples, n_fft, hop, padding=resolution.padding)
    if ends is None:
        return x, y, x.new_ones(()).expand(count, framing.frames), framing

    # Reflect each clip at its own end, which the framing kernels cannot do.
    half = margin(n_fft, hop, True, resolution.padding)
    steps = torch.arange(half, device=x.device)
    outside = torch.cat([(steps - half).expand(count, half), ends + steps], 1)
    cycle = (2 * ends - 2).clamp(min=1)
    sources = torch.minimum(outside % cycle, -outside % cycle)

    def reflected(signal: Tensor) -> Tensor:
        padded = torch.constant_pad_nd(signal, (half, half))
        return padded.scatter(1, outside + half, signal.gather(1, sources))

    framing = framing_of(op, samples + 2 * half, n_fft, hop, center=False)
    starts = torch.arange(framing.frames, device=x.device) * framing.hop
    counted = (starts + n_fft <= ends + 2 * half) & (ends > 0)
    return reflected(x), reflected(y), counted.to(x.dtype), framing
