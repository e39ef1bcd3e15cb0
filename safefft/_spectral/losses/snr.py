"""The signal-to-noise ratio and the scale-invariant signal-to-distortion ratio, as losses."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..._core import arguments, stock
from ..._core.context import is_eager, is_plain
from ..._core.errors import ArgumentError
from ..._core.options import choice, non_negative
from ..._core.plans import planned
from ..._core.recorder import recorder
from ..._core.shards import all_but, is_sharded, on_shards
from ..._norms.functions import vector_norm
from ..._pointwise.arithmetic import div
from ..._pointwise.magnitude import hypot
from ..framing import check_time_is_last
from ..lengths import Lengths, as_lengths, in_range, without_padding
from .checks import check_samples
from .ratios import CLIP, MEAN, MOST_AXES, SUM, Options, Plan, Shape, plan_for

_REDUCTIONS = {"mean": MEAN, "sum": SUM, "clip": CLIP, "none": CLIP}
_LIMIT = 120.0  # in dB; float32's round-off is at about 140
_DECIBELS = 20 / math.log(10)  # for each unit of an amplitude's natural logarithm


def si_sdr_loss(
    input: Tensor,
    target: Tensor,
    zero_mean: bool = True,
    eps: float | None = None,
    reduction: str = "mean",
    *,
    lengths: Lengths = None,
    sdr_max: float | None = None,
) -> Tensor:
    """`SISDRLoss` as a function of two waveforms `(..., time)`. The other arguments are those of
    `SISDRLoss` and its call.

    >>> si_sdr_loss(torch.tensor([50.0, 5.0]), torch.tensor([1.0, 0.0]), zero_mean=False)
    tensor(-20.)
    """
    return _loss("si_sdr_loss", input, target, lengths, True, zero_mean, eps, reduction, sdr_max)


def snr_loss(
    input: Tensor,
    target: Tensor,
    zero_mean: bool = True,
    eps: float | None = None,
    reduction: str = "mean",
    *,
    lengths: Lengths = None,
    sdr_max: float | None = None,
) -> Tensor:
    """`SNRLoss` as a function of two waveforms `(..., time)`. The other arguments are those of
    `SNRLoss` and its call.

    >>> snr_loss(torch.tensor([10.0, 1.0]), torch.tensor([10.0, 0.0]), zero_mean=False)
    tensor(-20.)
    """
    return _loss("snr_loss", input, target, lengths, False, zero_mean, eps, reduction, sdr_max)


def checked_options(op: str, eps: Any, reduction: str, sdr_max: Any) -> tuple[Any, str, Any]:
    if sdr_max is not None and not abs(sdr_max := arguments.number(op, "sdr_max", sdr_max)) <= 200:
        raise ArgumentError(f"{op}: sdr_max must be from -200 to 200 dB, or None; got {sdr_max}")
    eps = None if eps is None else non_negative(op, "eps", eps)
    return eps, choice(op, "reduction", reduction, _REDUCTIONS), sdr_max


def _loss(op: str, input: Tensor, target: Tensor, lengths: Lengths, *given: Any) -> Tensor:
    eps, reduction, sdr_max = checked_options(op, *given[2:])
    share = 0.0 if sdr_max is None else 10 ** (-sdr_max / 10)
    options = Options(given[0], bool(given[1]), _REDUCTIONS[reduction], eps or 0.0, share)
    x = arguments.tensor(op, "input", input, real=True)
    y = arguments.tensor(op, "target", target, real=True)
    y = arguments.on_device(op, "target", y, x.device)
    shape = _shape_of_pairs(op, x.shape, y.shape, reduction)
    dtype = arguments.working_dtype(arguments.precision(x, y), complex=False)
    x, y = arguments.converted(x, dtype), arguments.converted(y, dtype)
    ends = None if lengths is None else as_lengths(op, lengths, shape[:-1], "samples")

    is_quick = is_eager() and is_plain(x) and is_plain(y) and (ends is None or is_plain(ends))
    if is_quick and x.ndim <= MOST_AXES + 1 and 0 not in shape:
        wanted = [torch.is_grad_enabled() and t.requires_grad for t in (x, y)]
        count = 0 if ends is None else ends.numel()
        plan = _plan((x.shape, y.shape), dtype, x.is_cpu, count, options, (*wanted,))
        if _native.kernels[x.device].has(*plan.calls, *plan.backward_calls):
            if ends is not None:  # a GPU's kernel checks those that are there
                is_there = not ends.is_cpu and ends.device == x.device and not ends.is_inference()
                ends = (ends if is_there else in_range(op, ends, x, "samples")).contiguous()
            x = x.clone() if wanted[1] and x.is_inference() else x
            return _record(plan, x.contiguous(), y.contiguous(), ends)

    ends = None if ends is None else in_range(op, ends, x, "samples")
    if not is_sharded(x, y, ends):
        return _formula(options, x, y, ends)
    free = [{d: d for d in range(t.ndim - 1) if t.shape[d] == shape[d]} for t in (x, y)]
    free.append({} if ends is None else all_but(ends, []))
    clips = on_shards(functools.partial(_by_clip, options), (x, y, ends), free)
    if options.reduction == CLIP:
        return clips[0]
    return on_shards(functools.partial(_reduced, options), clips, [{}, {}])


def _shape_of_pairs(op: str, x: Shape, y: Shape, reduction: str) -> Shape:
    check_samples(op, x)
    check_time_is_last(op, x, 3)  # less their means, any two clips of 2 samples are parallel
    if x == y:
        return x
    shape = arguments.broadcast_shape([x, y])
    if shape is None or len(x) != len(y) or x[-1] != y[-1] or _REDUCTIONS[reduction] != CLIP:
        raise ArgumentError(
            f"{op}: input and target must have one shape, got {tuple(x)} and {tuple(y)}. For a "
            'table of pairs, pass reduction="clip", and signals of one rank and length whose '
            "other dimensions broadcast"
        )
    return shape


@planned
def _plan(*args: Any) -> Plan:
    return plan_for(*args, functools.partial(_formula, args[4]))  # type: ignore[call-arg]


_record = recorder("ratio_loss")


def _formula(options: Options, x: Tensor, y: Tensor, ends: Tensor | None, *_: Any) -> Tensor:
    losses, sizes = _by_clip(options, x, y, ends)
    return losses if options.reduction == CLIP else _reduced(options, losses, sizes)


def _reduced(options: Options, losses: Tensor, sizes: Tensor) -> Tensor:
    if options.reduction == SUM:
        return losses.sum()
    count = max(losses.numel(), 1) if options.eps else (sizes != 0).sum().clamp(min=1)
    return losses.sum() / count


def _by_clip(options: Options, x: Tensor, y: Tensor, ends: Tensor | None) -> tuple[Tensor, Tensor]:
    """The losses, and the targets' sizes, which are 0 if silent."""
    fits, root_eps = options.fits, math.sqrt(options.eps)
    x, y = without_padding(x, ends), without_padding(y, ends)
    peak_x, peak_y = _peak(x), _peak(y)
    peak_x = torch.where(peak_x == 0, peak_y, peak_x) if fits else torch.maximum(peak_x, peak_y)
    unit_x, unit_y = _unit(peak_x, root_eps), _unit(peak_y, root_eps)
    x, y = x / unit_x, y / unit_y
    if options.zero_mean:
        x, y = _centred(x, ends), _centred(y, ends)

    size = vector_norm(y, dim=-1, keepdim=True)
    if fits:
        divisor = _beside_eps(size, root_eps / unit_y) if root_eps else size + (size == 0)
        gain = (x * y).sum(-1, keepdim=True) / divisor / divisor
    else:
        gain = unit_y / unit_x
    signal = stock.abs(gain) * size
    noise = vector_norm((y * -gain).add_(x), dim=-1, keepdim=True)
    is_silent = (signal == 0) & (noise == 0)
    noise = hypot(noise, signal * math.sqrt(options.share)) if options.share else noise

    if root_eps:  # −10·log10(signal²/(noise² + eps) + eps)
        ratio = div(signal, _beside_eps(noise, root_eps / unit_x))
        loss = -20 * stock.log10(hypot(ratio, ratio.new_full((), root_eps)))
        loss = without_padding(loss, ends)  # a clip of no samples adds 0
    else:
        loss = _clamped_decibels(noise, signal) * (size != 0)  # a product, so that a NaN shows
    if fits:  # a silent output keeps its value, and takes the slope of −20·log10(gain) at 1
        loss = loss - _DECIBELS * gain * is_silent

    # The gradient grows as 1/unit, and is held where it could overflow.
    limits = torch.finfo(x.dtype)
    share = (torch.minimum(unit_x, unit_y) * (limits.eps / limits.tiny)).clamp(max=1)
    loss = loss.detach() + (loss - loss.detach()) * share
    return loss.squeeze(-1), size.detach().expand(loss.shape).squeeze(-1)


def _peak(x: Tensor) -> Tensor:
    x = x.detach()
    return torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))


def _unit(peak: Tensor, least: float) -> Tensor:
    """A power of two near the peak, so that dividing by it is exact and leaves sums in range."""
    peak = peak.clamp(min=max(least, 2 * torch.finfo(peak.dtype).tiny))
    return (stock.log2(peak).floor() - 1).exp2()


def _centred(x: Tensor, ends: Tensor | None) -> Tensor:
    """Less its mean, in place. A second pass takes out the round-off, so a constant becomes 0."""
    if ends is None:
        count = x.new_full((), x.shape[-1])
    else:
        ends = ends[(..., *[None] * (x.ndim - ends.ndim))]
        inside = (torch.arange(x.shape[-1], device=x.device) < ends).to(x.dtype)
        count = ends.clamp(min=1)

    def less_mean(x: Tensor, of: Tensor) -> Tensor:
        shift = of.sum(-1, keepdim=True) / -count
        return x.add_(shift if ends is None else shift * inside)

    x = less_mean(x, x.detach())
    return less_mean(x, x)


def _beside_eps(size: Tensor, root_eps: Tensor) -> Tensor:
    limits = torch.finfo(size.dtype)
    return hypot(size, root_eps.clamp(min=limits.tiny / limits.eps))


def _clamped_decibels(noise: Tensor, signal: Tensor) -> Tensor:
    """20·log10(noise/signal) within the limit, where 0/0 is the worst."""
    least = 10 ** (-_LIMIT / 20)
    is_worst, is_best = signal <= noise * least, noise <= signal * least
    is_clamped = is_worst | is_best
    ratio = torch.where(is_clamped, 1, noise) / torch.where(is_clamped, 1, signal)
    return torch.where(is_worst, _LIMIT, torch.where(is_best, -_LIMIT, 20 * stock.log10(ratio)))
