"""Each audio loss as a function of its two spectra. The sweep's tasks are their fused twins.

Under the floor, gradients taper. Where a bin is exactly 0, they are taken at the other signal's
bin: so silence moves towards the target, at the pace that it will have on arrival. The gradient at
the floor would swamp Adam's second moment.

The STFT and mel losses are flat under the floor, so they do both only in a frame that is stuck.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core import stock
from ..._core.context import is_moved, is_readable
from ..._core.matmul import matmul
from ..._pointwise import magnitude
from ..._pointwise.base import Pointwise
from ..._pointwise.formula import LARGEST_NATIVE_POWER
from ..._pointwise.magnitude import abs_pow, abs_pow_op, compress_op
from ..._pointwise.pair import Pair
from ..._pointwise.phase import angle
from .call import Spectra, Twin, spectral_loss


class _FlooredAbs(Pointwise):
    """max(|z|, floor), with the gradient z/max(|z|, floor). Squares must be in range."""

    gives = ("real",)

    @staticmethod
    def value(z: Tensor, eps: Tensor) -> Tensor:
        square = Pair.of(z).dot(Pair.of(z))
        return stock.sqrt(torch.maximum(square, eps * eps)).maximum(eps)

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, eps: Tensor) -> Tensor:
        return z * (grad / _FlooredAbs.value(z, eps))


_floored_abs = _FlooredAbs("floored_abs")


def _from_silence(
    found: list[Tensor], function: Callable[[Tensor], list[Tensor]], x: Tensor, anchor: Tensor
) -> list[Tensor]:
    """What `function` has `found` at x, with its derivatives at `anchor` where x is exactly 0."""
    moved = function(x + torch.where(x == 0, anchor.detach(), 0))
    return [a.detach() + (b - b.detach()) for a, b in zip(found, moved, strict=True)]


class Measures(NamedTuple):
    """Of one spectrum, for the STFT and mel losses."""

    linear: Tensor
    log: Tensor
    size: Tensor  # what is compared with the floor
    tapers: Tensor | None  # (rows, frames, 1): whether a frame does; None if that cannot matter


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
    """For each spectrum, `measure` of its size and of a copy of that. Under the floor, the copy has
    a gradient only in frames that taper. The sizes are of bins, or of the bands of `filters`."""

    def one(x: Tensor, y: Tensor, size: Tensor, other: Tensor) -> Measures:
        is_visible, tapers = is_readable(x), None
        if not is_moved(x) or (is_visible and (size.amin((1, 2), keepdim=True) > s.floor).all()):
            linear, log = measure(size, size)
            return Measures(linear, log, size, None)
        moves = is_over(size, s.floor)
        if taper:
            tapers = _is_stuck(moves, is_over(other, s.floor), filters)
            moves = torch.maximum(moves, tapers.to(moves.dtype))

        def held(size: Tensor) -> list[Tensor]:
            return measure(size, torch.lerp(size.detach(), size, moves))

        found = held(size)
        if tapers is not None and not (is_visible and x.detach()[tapers[..., 0]].all()):
            found = _from_silence(found, lambda z: held(size_of(z)), x, y.detach() * tapers)
        return Measures(found[0], found[1], size, tapers)

    x, y = size_of(s.x), size_of(s.y)
    return one(s.x, s.y, x, y), one(s.y, s.x, y, x)


def _banded(radius: Tensor, filters: Tensor | None) -> Tensor:
    return radius if filters is None else matmul(radius, filters)


def floored_magnitudes(s: Spectra, taper: bool) -> tuple[Measures, Measures]:
    """For each spectrum, max(|z|, floor) through the filters, and its logarithm."""

    def measure(_: Tensor, held: Tensor) -> list[Tensor]:
        banded = _banded(held, s.filters)
        return [banded, stock.log(banded)]

    return _flat_unless_stuck(s, lambda z: _floored_abs(z, eps=s.floor), measure, taper)


def in_batch_unit(s: Spectra, squares: Tensor) -> Tensor:
    """In two steps, since the square of the units' ratio may underflow."""
    share = s.unit / s.batch_unit
    return squares * share * share


@spectral_loss(
    "Magnitudes",
    terms=lambda options: (4, 2) if options.convergence else (1, 1),
    twin=Twin(weights=("w_log", "w_lin"), band_slopes=2),
)
def magnitudes(
    s: Spectra, w_log: float, w_lin: float, p: float, convergence: float, untapered: float
) -> list[Tensor]:
    """The distance, to the power p, between floored magnitudes. For spectral convergence there
    follow their squared gap, the target's energy, and whether the target is above the floor."""
    (x, log_x, *_), (y, log_y, loudness, _) = floored_magnitudes(s, not untapered)
    gap = x - y

    def distance(gap: Tensor) -> Tensor:
        return (gap * gap if p == 2 else gap.abs()).sum(-1, keepdim=True)

    total = w_log * distance(log_x - log_y)
    if w_lin:
        total = total + w_lin * s.unit**p * distance(gap)
    if not convergence:
        return [total]
    squares = [in_batch_unit(s, (v * v).sum(-1, keepdim=True)) for v in (gap, y)]
    return [total, *squares, (loudness.amax(-1, keepdim=True) > s.floor).to(y.dtype)]


@spectral_loss("Differences", twin=Twin(weights=("w_complex",)))
def differences(s: Spectra, w_complex: float) -> list[Tensor]:
    """The distance between complex bins. It has no floor."""
    return [magnitude.abs(s.x - s.y).sum(-1, keepdim=True) * (w_complex * s.unit)]


@spectral_loss("Mels", twin=Twin(weights=("w_log", "w_lin"), band_slopes=1))
def mels(s: Spectra, w_log: float, w_lin: float, untapered: float) -> list[Tensor]:
    """The distance between filtered magnitudes, and between their logarithms over the floor."""

    def bands(z: Tensor) -> Tensor:
        return _banded(magnitude.abs(z), s.filters)

    def measure(size: Tensor, held: Tensor) -> list[Tensor]:
        if untapered:
            return [size, stock.log(held.clamp(min=s.floor))]
        return [size, magnitude.log_abs(held, s.floor)]

    (x, log_x, *_), (y, log_y, *_) = _flat_unless_stuck(s, bands, measure, not untapered, s.filters)
    total = w_log * (log_x - log_y).abs()
    return [total + w_lin * (x - y).abs() if w_lin else total]


@spectral_loss(
    "Compressed",
    twin=Twin(
        weights=("w_mag", "w_complex"), takes=lambda options: options.p <= LARGEST_NATIVE_POWER
    ),
)
def compressed(s: Spectra, p: float, w_mag: float, w_complex: float) -> list[Tensor]:
    """The squared errors of compressed magnitudes and of compressed complex bins."""

    def compress(own: Tensor, other: Tensor, floor: Tensor) -> list[Tensor]:
        def powers(z: Tensor) -> list[Tensor]:
            return [abs_pow_op(z, eps=floor, p=p), compress_op(z, eps=floor, p=p)]

        if not is_moved(own) or (is_readable(own) and own.all()):
            return powers(own)
        return _from_silence(powers(own), powers, own, other)

    (abs_x, x), (abs_y, y) = compress(s.x, s.y, s.floor), compress(s.y, s.x, s.target_floor)
    return [w_mag * (abs_x - abs_y).square() + w_complex * abs_pow(x - y, 2.0)]


@spectral_loss("Phases", context=1, twin=Twin(weights=("w_phase", "w_group_delay", "w_frequency")))
def phases(s: Spectra, w_phase: float, w_group_delay: float, w_frequency: float) -> list[Tensor]:
    """The arcs between phases, and between their steps from bin to bin and from frame to frame."""

    def arcs(gap: Tensor) -> Tensor:
        return (gap - math.tau * (gap.detach() / math.tau).round()).abs().sum(-1, keepdim=True)

    # Adding 0 clears the signs of zeros, which differ between FFTs.
    gap = angle(s.x + 0, eps=s.floor) - angle(s.y + 0, eps=s.target_floor)
    by_frame = torch.constant_pad_nd(arcs(gap[:, 1:] - gap[:, :-1]), (0, 0, 1, 0))
    by_bin = arcs(gap[..., 1:] - gap[..., :-1])
    return [w_phase * arcs(gap) + w_group_delay * by_bin + w_frequency * by_frame]
