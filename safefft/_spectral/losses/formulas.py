"""Each audio loss as a function of its two spectra. csrc/formulas/losses.h has their fused forms.

Under the floor, gradients taper. Where a bin is exactly 0, they are taken at the other signal's
bin: so silence moves towards the target, at the pace that it will have on arrival. The gradient at
the floor would swamp Adam's second moment.

The STFT and mel losses are flat under the floor, so they do both only in a frame that is *stuck*:
mostly under the floor where the other signal is over it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from ..._core import stock
from ..._core.context import is_readable, may_be_differentiated
from ..._core.matmul import matmul
from ..._pointwise import magnitude
from ..._pointwise.base import Pointwise
from ..._pointwise.magnitude import abs_pow, abs_pow_op, compress_op
from ..._pointwise.pair import Pair
from ..._pointwise.phase import angle
from .terms import Loss, Spectra


class _FlooredAbs(Pointwise):
    """max(|z|, floor), with the gradient z/max(|z|, floor). Squares must be in range."""

    gives = ("real",)

    def value(self, z: Tensor, eps: Tensor) -> Tensor:
        square = Pair.of(z).dot(Pair.of(z))
        return stock.sqrt(torch.maximum(square, eps * eps)).maximum(eps)

    def pullback(self, grad: Tensor, z: Tensor, eps: Tensor) -> Tensor:
        return z * (grad / self.value(z, eps))


_floored_abs = _FlooredAbs("floored_abs")


def _from_silence(
    found: list[Tensor], function: Callable[[Tensor], list[Tensor]], x: Tensor, anchor: Tensor
) -> list[Tensor]:
    """`found`, which is function(x), but with the derivatives at `anchor` where x is exactly 0."""
    moved = function(x + torch.where(x == 0, anchor.detach(), 0))
    return [a.detach() + (b - b.detach()) for a, b in zip(found, moved, strict=True)]


class Measures(NamedTuple):
    """Of one spectrum, for the STFT and mel losses."""

    linear: Tensor
    log: Tensor
    size: Tensor  # what is compared with the floor


def is_over(size: Tensor, limit: Tensor | float) -> Tensor:
    """1 or 0. On a CPU, a comparison and its booleans would take several times as long."""
    return (size.detach() - limit).sign_().relu_()


def _is_stuck(over: Tensor, heard: Tensor, filters: Tensor | None) -> Tensor:
    """Whether, of a frame's bins or bands where the other signal is over the floor, this one is
    under it in more than a quarter.

    The bands of `filters` are also counted by the bins that they cover, since the upper half of a
    spectrum holds under a quarter of its mel bands.
    """
    stuck = 4 * (over * heard).sum(-1, keepdim=True) < 3 * heard.sum(-1, keepdim=True)
    if filters is None:
        return stuck
    return stuck | _is_stuck(over, heard * is_over(filters.abs(), 0).sum(0), None)


def _flat_unless_stuck(
    s: Spectra,
    size_of: Callable[[Tensor], Tensor],
    measure: Callable[[Tensor, Tensor], list[Tensor]],
    taper: bool,
    filters: Tensor | None = None,
) -> tuple[Measures, Measures]:
    """For each spectrum, `measure(size, held)`. `held` equals `size`, but under the floor it has a
    gradient only in frames that taper. The sizes are of bins, or of the bands of `filters`."""

    def one(x: Tensor, y: Tensor, size: Tensor, other: Tensor) -> Measures:
        can_read, tapers = is_readable(x), None
        if not may_be_differentiated(x) or (
            can_read and (size.amin((1, 2), keepdim=True) > s.floor).all()
        ):
            linear, log = measure(size, size)
            return Measures(linear, log, size)
        has_gradient = is_over(size, s.floor)
        if taper:
            tapers = _is_stuck(has_gradient, is_over(other, s.floor), filters)
            has_gradient = torch.maximum(has_gradient, tapers.to(has_gradient.dtype))

        def held(size: Tensor) -> list[Tensor]:
            return measure(size, torch.lerp(size.detach(), size, has_gradient))

        found = held(size)
        if tapers is not None and not (can_read and x.detach()[tapers[..., 0]].all()):
            found = _from_silence(found, lambda z: held(size_of(z)), x, y.detach() * tapers)
        return Measures(found[0], found[1], size)

    x, y = size_of(s.x), size_of(s.y)
    return one(s.x, s.y, x, y), one(s.y, s.x, y, x)


def _banded(radius: Tensor, filters: Tensor | None) -> Tensor:
    return radius if filters is None else matmul(radius, filters)


def _floored(s: Spectra, z: Tensor) -> Tensor:
    """max(|z|, floor). In a clip that was scaled down, a square over the floor may underflow."""
    if s.scale is None:
        return _floored_abs(z, eps=s.floor)
    size = magnitude.abs(z).detach().maximum(s.floor)
    size = stock.log2(size).floor().exp2()  # so that other clips keep their bits
    return _floored_abs(z * size.reciprocal(), eps=s.floor / size) * size


def _floored_magnitudes(s: Spectra, taper: bool) -> tuple[Measures, Measures]:
    """For each spectrum, max(|z|, floor) through the filters, and its logarithm."""

    def measure(_: Tensor, held: Tensor) -> list[Tensor]:
        banded = _banded(held, s.filters)
        return [banded, stock.log(banded)]

    return _flat_unless_stuck(s, lambda z: _floored(s, z), measure, taper)


def _compared(
    s: Spectra, x: Measures, y: Measures, w_log: float, w_lin: float, p: float, w_sc: float
) -> list[Tensor]:
    gap = x.linear - y.linear

    def distance(gap: Tensor) -> Tensor:
        return gap * gap if p == 2 else gap.abs()

    total = distance(x.log - y.log)
    total = total if w_log == 1 else total * w_log
    if w_lin:
        total = total + w_lin * distance(gap if s.scale is None else gap * s.scale)
    if not w_sc:
        return [total]
    size = y.linear if s.scale is None else y.linear * (s.scale / s.target_scale)  # type: ignore[operator]
    return [total, gap * gap, size * size, (y.size.amax(-1, keepdim=True) > s.floor).to(gap.dtype)]


@Loss("Magnitudes", has_task=True, is_filtered=True)
def magnitudes(
    s: Spectra, w_log: float, w_lin: float, p: float, w_sc: float, untapered: float
) -> list[Tensor]:
    """The distance, to the power p, between floored magnitudes. For spectral convergence there
    follow their squared gap, the target's energy, and whether the target is above the floor."""
    return _compared(s, *_floored_magnitudes(s, not untapered), w_log, w_lin, p, w_sc)


@Loss("FittedMagnitudes", context=None, is_filtered=True)
def fitted_magnitudes(
    s: Spectra, w_log: float, w_lin: float, p: float, w_sc: float, untapered: float
) -> list[Tensor]:
    """The same, with each clip's target first scaled to fit its input."""
    x, y = _floored_magnitudes(s, not untapered)
    peak = stock.log2(y.linear.detach().amax((1, 2), keepdim=True)).floor().exp2()  # so it is exact
    shape, is_empty = y.linear / peak, s.valid.sum(1, keepdim=True) == 0
    along, energy = (
        (v.sum(2, keepdim=True) * s.valid).sum(1, keepdim=True)
        for v in (x.linear * shape, shape * shape)
    )
    gain = (along + is_empty) / (energy + is_empty)
    y = Measures(shape * gain, y.log + (stock.log(gain) - stock.log(peak)), y.size)
    return _compared(s._replace(target_scale=s.scale), x, y, w_log, w_lin, p, w_sc)


@Loss("Angles", has_task=True)
def angles(s: Spectra, eps: float, round_off: float, untapered: float) -> list[Tensor]:
    """The squared gap between phases. It loses 2π where the FFT's `round_off`, a share of its
    largest bin, may have put them on two sides of the cut at ±π. That happens in a reflected frame,
    whose spectrum is real."""
    x, y = magnitude.abs(s.x.detach()), magnitude.abs(s.y.detach())

    def phase(z: Tensor, size: Tensor, other: Tensor) -> Tensor:
        z = z + 0  # which clears the signs of zeros: they differ between FFTs
        if untapered or not may_be_differentiated(z):
            return angle(z, eps=eps)
        tapers = _is_stuck(is_over(size, s.floor), is_over(other, s.floor), None)
        return angle(z, eps=torch.where(tapers, s.floor, eps))

    a, b = phase(s.x, x, y), phase(s.y, y, x)
    error_x, error_y = (size.amax(2, keepdim=True) * round_off for size in (x, y))
    slack = torch.addcdiv(error_x / x, error_y, y).clamp(max=1)  # in radians
    wraps = is_over(slack + (a - b).detach().abs(), math.tau)
    return [
        mse_loss(a, torch.addcmul(b, wraps, a.detach().sign(), value=math.tau), reduction="none")
    ]


@Loss("Differences", has_task=True)
def differences(s: Spectra, w_complex: float) -> list[Tensor]:
    """The distance between complex bins. It has no floor."""
    weight = w_complex if s.scale is None else w_complex * s.scale
    return [magnitude.abs(s.x - s.y).sum(-1, keepdim=True) * weight]


@Loss("Mels", has_task=True, is_filtered=True)
def mels(s: Spectra, w_log: float, w_lin: float, untapered: float) -> list[Tensor]:
    """The distance between filtered magnitudes, and between their logarithms over the floor."""

    def bands(z: Tensor) -> Tensor:
        return _banded(magnitude.abs(z), s.filters)

    def measure(size: Tensor, held: Tensor) -> list[Tensor]:
        if untapered:
            return [size, stock.log(held.clamp(min=s.floor))]
        return [size, magnitude.log_abs(held, s.floor)]

    (x, log_x, _), (y, log_y, _) = _flat_unless_stuck(s, bands, measure, not untapered, s.filters)
    total = w_log * (log_x - log_y).abs()
    return [total + w_lin * (x - y).abs() if w_lin else total]


@Loss("Compressed", has_task=True)
def compressed(s: Spectra, power: float, w_mag: float, w_complex: float) -> list[Tensor]:
    """The squared errors of compressed magnitudes and of compressed complex bins."""

    def compress(own: Tensor, other: Tensor, floor: Tensor) -> list[Tensor]:
        def powers(z: Tensor) -> list[Tensor]:
            return [abs_pow_op(z, eps=floor, p=power), compress_op(z, eps=floor, p=power)]

        if not may_be_differentiated(own) or (is_readable(own) and own.all()):
            return powers(own)
        return _from_silence(powers(own), powers, own, other)

    (abs_x, x), (abs_y, y) = compress(s.x, s.y, s.floor), compress(s.y, s.x, s.target_floor)
    return [w_mag * (abs_x - abs_y).square() + w_complex * abs_pow(x - y, 2.0)]


@Loss("Phases", context=1, has_task=True)
def phases(s: Spectra, w_phase: float, w_group_delay: float, w_frequency: float) -> list[Tensor]:
    """The arcs between phases, and between their steps from bin to bin and from frame to frame."""

    def arcs(gap: Tensor) -> Tensor:
        return (gap - math.tau * (gap.detach() / math.tau).round()).abs().sum(-1, keepdim=True)

    # Adding 0 clears the signs of zeros, which differ between FFTs.
    gap = angle(s.x + 0, eps=s.floor) - angle(s.y + 0, eps=s.target_floor)
    by_frame = torch.constant_pad_nd(arcs(gap[:, 1:] - gap[:, :-1]), (0, 0, 1, 0))
    by_bin = arcs(gap[..., 1:] - gap[..., :-1])
    return [w_phase * arcs(gap) + w_group_delay * by_bin + w_frequency * by_frame]
