"""The multi-resolution STFT loss, with auraloss's arguments."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from ..._core import stock
from ..._core.context import is_readable
from ..._core.eps import default_eps
from ..._core.errors import ArgumentError
from ..._core.options import choice
from ..._pointwise import magnitude
from ..._pointwise.arithmetic import square_root
from ..._pointwise.base import Pointwise
from ..._pointwise.building_blocks import abs_pow_gradient
from ..._pointwise.pair import Value
from ..._pointwise.phase import angle
from ..._pointwise.split import nan_of
from ..mel import empty_filters
from .call import Spectra
from .checks import Lengths, check_counts, some_weights
from .clips import Clips
from .formulas import differences, floored_magnitudes, in_batch_unit, is_over, magnitudes

_POWERS = {"L1": 1.0, "L2": 2.0}
FLOOR = 1e-4
_ROUND_OFF = 8  # of an FFT, at most: in units of finfo.eps times its largest bin


class _Settings(NamedTuple):
    weights: Sequence[float]  # of convergence, log magnitude, linear magnitude and phase
    p: float
    reduction: str
    scale_invariance: bool
    taper: bool


def multi_resolution_stft_loss(
    input: Tensor,
    target: Tensor,
    fft_sizes: Sequence[int] = (1024, 2048, 512),
    hop_sizes: Sequence[int] = (120, 240, 50),
    windows: Sequence[Tensor | int] = (600, 1200, 240),
    *,
    lengths: Lengths = None,
    w_sc: float = 1.0,
    w_log_mag: float = 1.0,
    w_lin_mag: float = 0.0,
    w_phs: float = 0.0,
    w_complex: float = 0.0,
    filters: Sequence[Tensor] | None = None,
    taps: Tensor | None = None,
    scale_invariance: bool = False,
    mag_distance: str = "L1",
    reduction: str = "mean",
    output: str = "loss",
    floor: float = FLOOR,
    rel_floor: float | None = None,
    taper: bool = True,
) -> Any:
    """`MultiResolutionSTFTLoss` as a function of two waveforms `(..., time)`. The other arguments
    are those of `MultiResolutionSTFTLoss` and its call.

    Args:
        windows: For each resolution a tensor, or a Hann window's width.
        filters: For each, a matrix `(bins, bands)` that takes the magnitudes to another scale. No
            band may be empty; on a GPU that goes unchecked.
        taps: An odd number of them filter both waveforms first, as `conv1d` would.

    >>> multi_resolution_stft_loss(torch.ones(2, 900), torch.ones(2, 900))
    tensor(0.)
    """
    op = "multi_resolution_stft_loss"
    clips = Clips(op, input, target, lengths, floor, rel_floor, apart=reduction == "clip")
    weights = some_weights(
        op, w_sc=w_sc, w_log_mag=w_log_mag, w_lin_mag=w_lin_mag, w_phs=w_phs, w_complex=w_complex
    )
    banks = [None] * len(fft_sizes) if filters is None else filters
    check_counts(
        op, "resolution", fft_sizes=fft_sizes, hop_sizes=hop_sizes, windows=windows, filters=banks
    )
    check_modes(op, mag_distance, reduction, output, len(fft_sizes))
    resolutions = list(zip(fft_sizes, hop_sizes, windows, banks, strict=True))
    for n_fft, _, _, bank in resolutions:
        if isinstance(bank, Tensor) and bank.ndim == 2 and bank.numel() and is_readable(bank):
            check_bands(op, n_fft, bank)
    if taps is not None:
        clips.apply_filter(taps)
    clips.bring_into_range()

    settings = _Settings(weights[:4], _POWERS[mag_distance], reduction, scale_invariance, taper)
    columns: list[Sequence[Any]]
    if w_phs or scale_invariance or reduction == "none":
        measure = functools.partial(_whole_terms, settings)
        columns = list(zip(*[clips.whole(measure, *r) for r in resolutions], strict=True))
    elif output == "full":
        columns = _each_term(settings, clips, resolutions)
    else:
        share = 1 / len(resolutions)
        losses = [_mean(settings, clips, resolutions)] if any(settings.weights) else []
        if w_complex:
            losses.append(_differences(clips, resolutions, weights[4] * share).sum(-1))
        return sum(losses[1:], losses[0])

    if w_complex:
        columns.append(_differences(clips, resolutions, 1.0).unbind(-1))
    else:
        weights = weights[:4]  # the full output is then auraloss's
    parts = [w * sum(column) for w, column in zip(weights, columns, strict=True) if w]
    loss = sum(parts[1:], parts[0]) / len(resolutions)
    lists = [[t if w else 0.0 for t in column] for w, column in zip(weights, columns, strict=True)]
    return loss if output == "loss" else (loss, *lists)


def _magnitudes(
    settings: _Settings, clips: Clips, resolutions: Any, w_sc: float, w_log: float, w_lin: float
) -> tuple[Tensor, ...]:
    """The formula's terms, each `(..., resolutions)`. The first is the distance."""
    options = magnitudes.options(
        w_log=w_log,
        w_lin=w_lin,
        p=settings.p,
        convergence=1 if w_sc else 0,
        untapered=0 if settings.taper else 1,
    )
    mean = settings.reduction != "sum"
    return clips.terms(magnitudes, options, resolutions, mean=mean).unbind(-1)


def _mean(settings: _Settings, clips: Clips, resolutions: Any) -> Tensor:
    """Over the resolutions, in as few launches as can be."""
    w_sc, w_log, w_lin, _ = [weight / len(resolutions) for weight in settings.weights]
    terms = _magnitudes(settings, clips, resolutions, w_sc, w_log, w_lin)
    return (stft_loss(*terms, w_distance=1.0, w_sc=w_sc) if w_sc else terms[0]).sum(-1)


def _differences(clips: Clips, resolutions: Any, weight: float) -> Tensor:
    """weight·mean|X − Y| at each resolution, of the bins themselves and not of their bands."""
    bare = [(*resolution[:3], None) for resolution in resolutions]
    return clips.terms(differences, differences.options(w_complex=weight), bare).squeeze(-1)


def _each_term(settings: _Settings, clips: Clips, resolutions: Any) -> list[Sequence[Any]]:
    """Convergence, the two distances and the phase term, at each resolution."""
    (w_sc, _, w_lin, _), zeros = settings.weights, [0.0] * len(resolutions)
    logarithmic, *squares = _magnitudes(settings, clips, resolutions, w_sc, 1.0, 0.0)
    ratio = stft_loss(squares[0], *squares, w_distance=0.0, w_sc=1.0) if w_sc else None
    linear = _magnitudes(settings, clips, resolutions, 0.0, 0.0, 1.0)[0] if w_lin else None
    return [zeros if t is None else t.unbind(-1) for t in (ratio, logarithmic, linear, None)]


def _whole_terms(settings: _Settings, s: Spectra, weight: Tensor) -> tuple[Tensor, ...]:
    """`_each_term` for one resolution, from whole spectra."""
    (x, log_x, _, tapers_x), (y, log_y, loudness, tapers_y) = floored_magnitudes(s, settings.taper)
    weight, apart = weight[..., None], settings.reduction == "clip"
    zero = weight.new_zeros(weight.shape[:1] if apart else ())

    def total(values: Tensor) -> Tensor:
        return values.sum((1, 2)) if apart else values.sum()

    def by_clip(values: Tensor) -> Tensor:
        return (values.sum(2, keepdim=True) * weight).sum(1, keepdim=True)

    def count(values: Tensor) -> Tensor:
        return (total(weight) * values.shape[2]).clamp(min=1)

    def distance(gap: Tensor) -> Tensor:
        errors = gap * gap if settings.p == 2 else gap.abs()
        if settings.reduction == "none":
            return (errors * weight).mT
        sums = by_clip(errors)
        sums = total(sums * (1 + nan_of(sums.detach())))  # torch's abs drops a NaN's gradient
        return sums if settings.reduction == "sum" else sums / count(errors)

    if settings.scale_invariance:  # the target, scaled to fit the input
        is_empty = weight.sum(1, keepdim=True) == 0
        gain = (by_clip(x * y) + is_empty) / (by_clip(y * y) + is_empty)
        y, log_y = y * gain, log_y + stock.log(gain)
    w_sc, w_log, w_lin, w_phs = settings.weights
    ratio, phase = zero, zero
    if w_sc:
        audible = total(by_clip((loudness.amax(2, keepdim=True) > s.floor).to(y.dtype)))
        squares = [total(in_batch_unit(s, by_clip(v))) for v in (_squared_gap(x, y), y * y)]
        ratio = stft_loss(zero, *squares, audible, w_distance=0.0, w_sc=1.0)
    if w_phs:
        a, b = _phase(s.x, tapers_x, s.floor), _phase(s.y, tapers_y, s.floor)
        phase = total(by_clip(_squared_gap(a, _beside(s, a.detach(), b)))) / count(a)
    logarithmic = distance(log_x - log_y) if w_log else zero
    return ratio, logarithmic, distance((x - y) * s.unit) if w_lin else zero, phase


def _squared_gap(a: Tensor, b: Tensor) -> Tensor:
    return mse_loss(a, b, reduction="none")  # one pass each way


def _phase(z: Tensor, tapers: Tensor | None, floor: Tensor) -> Tensor:
    eps = None if tapers is None else torch.where(tapers, floor, default_eps(z.dtype))
    return angle(z + 0, eps=eps)  # adding 0 clears the signs of zeros, which differ between FFTs


def _beside(s: Spectra, a: Tensor, b: Tensor) -> Tensor:
    """The phase b, turned once towards a where round-off alone may have put them on two sides of
    the cut at ±π. It does in a reflected frame, whose spectrum is real."""
    x, y = (magnitude.abs(z.detach()) for z in (s.x, s.y))
    error_x, error_y = (
        r.amax(2, keepdim=True) * (_ROUND_OFF * torch.finfo(r.dtype).eps) for r in (x, y)
    )
    slack = torch.addcdiv(error_x / x, error_y, y).clamp(max=1)  # in radians
    wraps = is_over(slack + (a - b.detach()).abs(), math.tau)
    return torch.addcmul(b, wraps, a.sign(), value=math.tau)


class _StftLoss(Pointwise):
    """w_distance·distance + w_sc·‖|X| − |Y|‖/‖Y‖, as one op: on a GPU each step is a launch.

    The ratio is 0 for a silent target: as a product, so that a NaN shows.
    """

    gives = ("real",)

    @staticmethod
    def value(
        distance: Tensor,
        gap: Tensor,
        energy: Tensor,
        audible: Tensor,
        w_distance: float,
        w_sc: float,
    ) -> Tensor:
        heard = audible.clamp(max=1)
        ratio = stock.sqrt(gap) / stock.sqrt(energy + (1 - heard))
        return w_distance * distance + ratio * (heard * w_sc)

    @staticmethod
    def pullback(
        grad: Tensor,
        distance: Tensor,
        gap: Tensor,
        energy: Tensor,
        audible: Tensor,
        w_distance: float,
        w_sc: float,
    ) -> tuple[Value, ...]:
        heard = audible.detach().clamp(max=1)
        total, root = energy + (1 - heard), square_root(gap)
        half = grad * (heard * w_sc) / (2 * stock.sqrt(total))
        by_gap = abs_pow_gradient(half, root, gap.new_zeros(()))
        return grad * w_distance, by_gap, -half * root / total, torch.zeros_like(grad)


stft_loss = _StftLoss("stft_loss")


def check_modes(op: str, mag_distance: str, reduction: str, output: str, resolutions: int) -> None:
    choice(op, "mag_distance", mag_distance, _POWERS)
    choice(op, "output", output, ("loss", "full"))
    choice(op, "reduction", reduction, ("mean", "sum", "clip", "none"))
    if reduction == "none" and resolutions > 1:
        raise ArgumentError(
            f"{op}: reduction='none' needs a single resolution, since their shapes differ; "
            f"got {resolutions}"
        )


def check_bands(op: str, n_fft: int, filters: Tensor) -> None:
    if empty := empty_filters(filters):
        raise ArgumentError(
            f"{op}: {empty} of the {filters.shape[1]} filters cover no bin of an FFT of {n_fft}, "
            "so their logarithm is undefined; use fewer bands (n_bins) or larger fft_sizes"
        )
