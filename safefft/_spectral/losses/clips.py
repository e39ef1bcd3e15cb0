"""The waveforms that an audio loss compares: checks, lengths, floors and totals."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._core import arguments, stock
from ..._core.arguments import (
    ArgumentError,
    ArgumentTypeError,
    precision,
    working_dtype,
)
from ..._core.context import is_readable
from ..._core.options import non_negative, positive
from ..._core.shards import all_but, is_sharded, on_shards
from ..._native.frames import Framing
from ..framing import centred, check_length, frame_sizes, framing_of, warn_of_channels_last
from .call import Call, Loss
from .engine import spectral_peak, spectral_terms

Lengths = Tensor | Sequence[int] | int | None

# The floor's square must be a normal number.
_FLOORS = {torch.float32: (1e-18, 1e18), torch.float64: (1e-150, 1e150)}
# Under 2 to this power, the squares of a whole batch's spectra have a finite sum.
_LOUDEST = {torch.float32: 36, torch.float64: 450}


class Clips:
    """An input and its target, `(..., time)`, of which each clip may end early."""

    def __init__(
        self,
        op: str,
        input: Tensor,
        target: Tensor,
        lengths: Lengths,
        floor: float,
        rel_floor: float | None,
    ) -> None:
        x, y = matching(op, input, target, real=True)
        if x.ndim == 0 or x.shape[-1] == 0:
            raise ArgumentError(f"{op}: input must have samples, got shape {tuple(x.shape)}")
        warn_of_channels_last(op, x.shape)
        self.op, self.x, self.y = op, x, y
        self.unit: Tensor | None = None
        self._shared: tuple[Tensor, Tensor] | None = None  # 1 and the floor, for all resolutions
        self.lengths = None if lengths is None else _checked_lengths(op, lengths, x)
        self.floor, self.rel_floor = floors(op, floor, rel_floor)
        least, most = _FLOORS[x.dtype]
        if not least <= self.floor <= most:
            raise ArgumentError(
                f"{op}: floor must be between {least} and {most} in {x.dtype}, got {floor}"
            )

    def bring_into_range(self) -> None:
        """Divide both signals by `unit`, if their squares could overflow."""
        x, y = self.x, self.y
        if x.numel() == 0:
            return

        def unit(x: Tensor, y: Tensor, lengths: Tensor | None) -> Tensor:
            if lengths is not None:  # the padding may hold anything
                ends = lengths[(..., *[None] * (x.ndim - lengths.ndim))]
                inside = torch.arange(x.shape[-1], device=x.device) < ends
                x, y = torch.where(inside, x, 0), torch.where(inside, y, 0)
            peak = torch.fmax(*[_peak(signal) for signal in (x, y)])
            return (peak * 2.0 ** -_LOUDEST[x.dtype]).clamp(min=1)

        args = x.detach(), y.detach(), self.lengths
        found = on_shards(unit, args, [{}] * 3) if is_sharded(*args) else unit(*args)
        if not (is_readable(found) and found == 1):
            self.x, self.y, self.unit = x / found, y / found, found

    def totals(
        self,
        loss: Loss,
        options: Sequence[float],
        n_fft: int,
        hop_length: int,
        window: Tensor | int | None,
        filters: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | int]:
        """The loss's terms, summed over the batch; and the number of bins, or 1 if none.

        `window` is a tensor, or the width of a Hann window.
        """
        op, x = self.op, self.x
        check_length(op, arguments.integer(op, "n_fft", n_fft), x.shape[-1])
        if window is None or isinstance(window, int):
            width = frame_sizes(op, n_fft, hop_length, window)[2]
            dtype = working_dtype(torch.get_default_dtype(), complex=False)  # as the modules do
            window = torch.hann_window(width, dtype=dtype, device=x.device)
        window = self._constant("window", window, 1)
        n_fft, hop, _ = frame_sizes(op, n_fft, hop_length, window.shape[0])
        window, bins = centred(window, n_fft), n_fft // 2 + 1
        if filters is not None:
            filters = self._constant("filters", filters, 2)
            if filters.shape[0] != bins:
                raise ArgumentError(
                    f"{op}: filters must be ({bins} bins, bands) for n_fft={n_fft}, "
                    f"got shape {tuple(filters.shape)}"
                )
            bins = filters.shape[1]

        is_counted = self.lengths is None and not torch.compiler.is_compiling()

        def by_clip(x: Tensor, y: Tensor, lengths: Tensor | None, unit: Tensor | None) -> Tensor:
            batch = x.shape[:-1]
            x, y = (s.reshape(math.prod(batch), s.shape[-1]) for s in (x, y))
            if lengths is not None:
                lengths = lengths[(..., *[None] * (len(batch) - lengths.ndim))].expand(batch)
            if self._shared is None:
                floor = x.new_full((), self.floor) if unit is None else stock.div(self.floor, unit)
                self._shared = x.new_ones(()), floor
            x, y, weight, framing = _framed(op, x, y, lengths, n_fft, hop, self._shared[0])
            floor = self._shared[1].expand(x.shape[0])
            unit = None if unit is None else unit.expand(x.shape[0])
            if self.rel_floor:
                peak = spectral_peak(y.detach(), weight, window, tuple(framing))
                floor = torch.maximum(floor, peak * self.rel_floor)
            constants = floor, weight, window, filters, tuple(framing)
            sums = spectral_terms(Call(x, y, *constants, loss.name, tuple(options), unit=unit))
            if not is_counted:
                sums = torch.cat([sums, weight.sum(1, keepdim=True)], 1)
            return sums.reshape(*batch, sums.shape[1])

        args = (x, self.y, self.lengths, self.unit)
        if is_sharded(*args):
            free = all_but(x, [x.ndim - 1])
            by_length = {} if self.lengths is None else all_but(self.lengths, [])
            sums = on_shards(by_clip, args, (free, free, by_length, {}))
            totals = on_shards(_batch_sum, [sums], [{}])
        else:
            totals = _batch_sum(by_clip(*args))
        if is_counted:
            frames = framing_of(op, x.shape[-1], n_fft, hop).frames
            return totals, max(math.prod(x.shape[:-1]) * frames * bins, 1)
        return totals[:-1], (totals[-1].detach() * bins).clamp(min=1)

    def _constant(self, name: str, value: Tensor, ndim: int) -> Tensor:
        value = arguments.tensor(self.op, name, value, real=True)
        if value.ndim != ndim:
            raise ArgumentError(f"{self.op}: {name} must be {ndim}-D, got {tuple(value.shape)}")
        if value.requires_grad:
            raise ArgumentError(f"{self.op}: {name} gets no gradient; detach it")
        return arguments.on_device(self.op, name, value, self.x.device).to(self.x.dtype)


def matching(op: str, input: Tensor, target: Tensor, *, real: bool) -> tuple[Tensor, Tensor]:
    """A loss's two arguments, of one shape, on one device, in one working precision."""
    x = arguments.tensor(op, "input", input, real=real)
    y = arguments.on_device(
        op, "target", arguments.tensor(op, "target", target, real=real), x.device
    )
    if x.shape != y.shape:
        raise ArgumentError(
            f"{op}: input and target must have one shape, got {tuple(x.shape)} and {tuple(y.shape)}"
        )
    dtype = working_dtype(precision(x, y), complex=x.is_complex() or y.is_complex())
    return x.to(dtype), y.to(dtype)


def floors(op: str, floor: float, rel_floor: float | None) -> tuple[float, float | None]:
    relative = None if rel_floor is None else non_negative(op, "rel_floor", rel_floor)
    if relative is not None and relative >= 1:
        raise ArgumentError(f"{op}: rel_floor is a share of the peak, under 1; got {rel_floor}")
    return positive(op, "floor", floor), relative


def _peak(x: Tensor) -> Tensor:
    """The norm is one launch on a GPU, but slow on a CPU."""
    return x.abs().amax() if x.is_cpu else stock.vector_norm(x, math.inf)


def _batch_sum(sums: Tensor) -> Tensor:
    return sums.reshape(-1, sums.shape[-1]).sum(0)


def _checked_lengths(op: str, lengths: Tensor | Sequence[int] | int, x: Tensor) -> Tensor:
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, device="cpu")
    if not arguments.is_integral(lengths) or lengths.dtype == torch.bool:
        raise ArgumentTypeError(f"{op}: lengths must be counts of samples, got {lengths.dtype}")
    if lengths.ndim >= x.ndim or lengths.shape != x.shape[: lengths.ndim]:
        raise ArgumentError(
            f"{op}: lengths of shape {tuple(lengths.shape)} does not match the leading dimensions "
            f"of input, {tuple(x.shape[:-1])}"
        )
    lengths, samples = lengths.long(), x.shape[-1]
    # On a GPU the values go unread, since that would stall it; they are clamped instead.
    if is_readable(lengths) and ((lengths < 0) | (lengths > samples)).any():
        raise ArgumentError(
            f"{op}: lengths must be between 0 and the input's {samples} samples, "
            f"got {int(lengths.min())} to {int(lengths.max())}"
        )
    return lengths.to(x.device, non_blocking=not x.is_cpu).clamp(0, samples)


def _framed(
    op: str, x: Tensor, y: Tensor, lengths: Tensor | None, n_fft: int, hop: int, one: Tensor
) -> tuple[Tensor, Tensor, Tensor, Framing]:
    """Signals, each frame's weight and a framing, under which each clip looks as it does alone."""
    rows, samples = x.shape
    if lengths is None:
        framing = framing_of(op, samples, n_fft, hop)
        return x, y, one.expand(rows, framing.frames), framing

    # Reflect each clip at its own end, which the framing kernels cannot do.
    half, ends = n_fft // 2, lengths.reshape(rows, 1)
    steps = torch.arange(half, device=x.device)
    outside = torch.cat([(steps - half).expand(rows, half), ends + steps], 1)
    cycle = (2 * ends - 2).clamp(min=1)
    sources = torch.minimum(outside % cycle, -outside % cycle)
    inside = torch.arange(samples, device=x.device) < ends

    def reflected(signal: Tensor) -> Tensor:
        signal = torch.where(inside, signal, 0)
        padded = torch.constant_pad_nd(signal, (half, half))
        return padded.scatter(1, outside + half, signal.gather(1, sources))

    framing = framing_of(op, samples + 2 * half, n_fft, hop, center=False)
    starts = torch.arange(framing.frames, device=x.device) * framing.hop
    counted = (starts + n_fft <= ends + 2 * half) & (ends > 0)
    return reflected(x), reflected(y), counted.to(x.dtype), framing
