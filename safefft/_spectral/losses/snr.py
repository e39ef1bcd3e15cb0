"""The signal-to-noise ratio and the scale-invariant signal-to-distortion ratio, as losses."""

import math

import torch
from torch import Tensor

from ..._core import stock
from ..._core.options import choice, non_negative
from ..._core.shards import all_but, is_sharded, on_shards
from ..._norms.functions import vector_norm
from ..._pointwise.arithmetic import div
from ..._pointwise.magnitude import hypot
from ..framing import check_time_is_last
from .checks import Lengths, as_lengths, check_samples, in_range, matching, without_padding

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
) -> Tensor:
    """`SISDRLoss` as a function of two waveforms `(..., time)`. The other arguments are those of
    `SISDRLoss` and its call.

    >>> si_sdr_loss(torch.tensor([50.0, 5.0]), torch.tensor([1.0, 0.0]), zero_mean=False)
    tensor(-20.)
    """
    return _loss("si_sdr_loss", input, target, lengths, zero_mean, eps, reduction, fits=True)


def snr_loss(
    input: Tensor,
    target: Tensor,
    zero_mean: bool = True,
    eps: float | None = None,
    reduction: str = "mean",
    *,
    lengths: Lengths = None,
) -> Tensor:
    """`SNRLoss` as a function of two waveforms `(..., time)`. The other arguments are those of
    `SNRLoss` and its call.

    >>> snr_loss(torch.tensor([10.0, 1.0]), torch.tensor([10.0, 0.0]), zero_mean=False)
    tensor(-20.)
    """
    return _loss("snr_loss", input, target, lengths, zero_mean, eps, reduction, fits=False)


def checked_options(op: str, eps: float | None, reduction: str) -> tuple[float | None, str]:
    eps = None if eps is None else non_negative(op, "eps", eps)
    return eps, choice(op, "reduction", reduction, ("mean", "sum", "clip", "none"))


def _loss(
    op: str,
    input: Tensor,
    target: Tensor,
    lengths: Lengths,
    zero_mean: bool,
    eps: float | None,
    reduction: str,
    fits: bool,
) -> Tensor:
    x, y = matching(op, input, target, real=True)
    check_samples(op, x.shape)
    check_time_is_last(op, x.shape, 3)  # less their means, any two clips of 2 samples are parallel
    eps, reduction = checked_options(op, eps, reduction)
    ends = None if lengths is None else as_lengths(op, lengths, x.shape[:-1], "samples")
    ends = None if ends is None else in_range(op, ends, x, "samples")

    def by_clip(x: Tensor, y: Tensor, ends: Tensor | None) -> tuple[Tensor, Tensor]:
        losses, sizes = _by_clip(x, y, ends, zero_mean, math.sqrt(eps or 0), fits)
        return losses.squeeze(-1), sizes.detach().squeeze(-1)

    def reduced(losses: Tensor, sizes: Tensor) -> Tensor:
        if reduction == "sum":
            return losses.sum()
        return losses.sum() / (max(losses.numel(), 1) if eps else (sizes != 0).sum().clamp(min=1))

    if not is_sharded(x, y, ends):
        clips = by_clip(x, y, ends)
        return clips[0] if reduction in ("clip", "none") else reduced(*clips)
    free = all_but(x, [x.ndim - 1])
    clips = on_shards(
        by_clip, (x, y, ends), [free, free, {} if ends is None else all_but(ends, [])]
    )
    return clips[0] if reduction in ("clip", "none") else on_shards(reduced, clips, [{}, {}])


def _by_clip(
    x: Tensor, y: Tensor, ends: Tensor | None, zero_mean: bool, root_eps: float, fits: bool
) -> tuple[Tensor, Tensor]:
    """The losses, and the targets' sizes, which are 0 if silent; each `(..., 1)`. If the target
    `fits`, it is first scaled to match the input."""
    x, y = without_padding(x, ends), without_padding(y, ends)
    peak_x, peak_y = _peak(x), _peak(y)
    peak_x = torch.where(peak_x == 0, peak_y, peak_x) if fits else torch.maximum(peak_x, peak_y)
    unit_x, unit_y = _unit(peak_x, root_eps), _unit(peak_y, root_eps)
    x, y = x / unit_x, y / unit_y
    if zero_mean:
        x, y = _centred(x, ends), _centred(y, ends)

    size = vector_norm(y, dim=-1, keepdim=True)
    if fits:
        divisor = _beside_eps(size, root_eps / unit_y) if root_eps else size + (size == 0)
        gain = (x * y).sum(-1, keepdim=True) / divisor / divisor
    else:
        gain = unit_y / unit_x
    signal = stock.abs(gain) * size
    noise = vector_norm((y * -gain).add_(x), dim=-1, keepdim=True)

    if root_eps:  # −10·log10(signal²/(noise² + eps) + eps)
        ratio = div(signal, _beside_eps(noise, root_eps / unit_x))
        loss = -20 * stock.log10(hypot(ratio, ratio.new_full((), root_eps)))
        loss = without_padding(loss, ends)  # a clip of no samples adds 0
    else:
        loss = _clamped_decibels(noise, signal) * (size != 0)  # a product, so that a NaN shows
    if fits:  # a silent output keeps its value, and takes the slope of −20·log10(gain) at 1
        loss = loss - _DECIBELS * gain * ((signal == 0) & (noise == 0))

    # The gradient grows as 1/unit, and is held where it could overflow.
    limits = torch.finfo(x.dtype)
    share = (torch.minimum(unit_x, unit_y) * (limits.eps / limits.tiny)).clamp(max=1)
    return loss.detach() + (loss - loss.detach()) * share, size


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
