"""Each audio loss as a function of its two spectra. csrc/cpu/sweep_losses.h has fused twins.

Under the floor, gradients taper. Where a bin is exactly 0, they are taken at the other signal's
bin: so silence moves towards the target, at the pace that it will have on arrival. The gradient at
the floor would swamp Adam's second moment.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..._core import stock
from ..._core.autograd import is_differentiating, may_need_derivative
from ..._core.catalog import always
from ..._core.context import is_readable
from ..._core.matmul import matmul
from ..._native import spectra
from ..._pointwise import magnitude
from ..._pointwise.base import Pointwise
from ..._pointwise.formula import LARGEST_NATIVE_POWER
from ..._pointwise.magnitude import abs_pow, abs_pow_op, compress_op
from ..._pointwise.pair import Pair
from ..._pointwise.phase import angle
from .call import Spectra, formula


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


def _from_silence(function: Callable[[Tensor], list[Tensor]], x: Tensor, y: Tensor) -> list[Tensor]:
    """`function(x)`, with the derivatives that it has at y wherever x is exactly 0."""
    is_wanted = torch.compiler.is_compiling() or (is_differentiating() and may_need_derivative(x))
    if not is_wanted or (is_readable(x) and x.all()):
        return function(x)
    moved = function(x + torch.where(x == 0, y.detach(), 0))
    return [a.detach() + (b - b.detach()) for a, b in zip(function(x), moved, strict=True)]


def _for_both(
    function: Callable[[Tensor], list[Tensor]], s: Spectra, taper: bool
) -> list[list[Tensor]]:
    if not taper:
        return [function(s.x), function(s.y)]
    return [_from_silence(function, s.x, s.y), _from_silence(function, s.y, s.x)]


def _banded(radius: Tensor, filters: Tensor | None) -> Tensor:
    return radius if filters is None else matmul(radius, filters)


def floored_magnitudes(s: Spectra, taper: bool) -> list[list[Tensor]]:
    """For each spectrum: max(|z|, floor) through the filters, its log, and it unfiltered."""

    def measure(z: Tensor) -> list[Tensor]:
        radius = _floored_abs(z, eps=s.floor)
        if not taper:
            radius = torch.where(radius <= s.floor, radius.detach(), radius)
        banded = _banded(radius, s.filters)
        return [banded, stock.log(banded), radius.detach()]

    return _for_both(measure, s, taper)


@formula(
    "Magnitudes",
    terms=lambda *options: (4, 2) if options[3] else (1, 1),
    has_twin=always,
    gpu_twin=spectra.magnitudes,
)
def magnitudes(
    s: Spectra, w_log: float, w_lin: float, p: float, convergence: float, untapered: float = 0.0
) -> list[Tensor]:
    """The distance, to the power p, between floored magnitudes. For spectral convergence there
    follow their squared gap, the target's energy, and whether the target is above the floor."""
    (x, log_x, _), (y, log_y, loudness) = floored_magnitudes(s, not untapered)
    gap = x - y

    def distance(gap: Tensor) -> Tensor:
        return (gap * gap if p == 2 else gap.abs()).sum(-1, keepdim=True)

    total = w_log * distance(log_x - log_y)
    if w_lin:
        total = total + w_lin * s.unit**p * distance(gap)
    if not convergence:
        return [total]
    return [total, gap * gap, y * y, (loudness.amax(-1, keepdim=True) > s.floor).to(y.dtype)]


@formula("Mels", has_twin=always)
def mels(s: Spectra, w_log: float, w_lin: float, untapered: float) -> list[Tensor]:
    """The distance between filtered magnitudes, and between their logarithms over the floor."""

    def bands(z: Tensor) -> list[Tensor]:
        radius = _banded(magnitude.abs(z), s.filters)
        if untapered:
            return [radius, stock.log(radius.clamp(min=s.floor))]
        return [radius, magnitude.log_abs(radius, s.floor)]

    (x, log_x), (y, log_y) = _for_both(bands, s, not untapered)
    total = w_log * (log_x - log_y).abs()
    return [total + w_lin * (x - y).abs() if w_lin else total]


@formula("Compressed", has_twin=lambda p, *_: p <= LARGEST_NATIVE_POWER)
def compressed(s: Spectra, p: float, w_mag: float, w_complex: float) -> list[Tensor]:
    """The squared errors of compressed magnitudes and of compressed complex bins."""

    def compress(z: Tensor) -> list[Tensor]:
        return [abs_pow_op(z, eps=s.floor, p=p), compress_op(z, eps=s.floor, p=p)]

    (abs_x, x), (abs_y, y) = _for_both(compress, s, taper=True)
    return [w_mag * (abs_x - abs_y).square() + w_complex * abs_pow(x - y, 2.0)]


@formula("Phases", context=1, has_twin=always)
def phases(s: Spectra, w_phase: float, w_group_delay: float, w_frequency: float) -> list[Tensor]:
    """The arcs between phases, and between their steps from bin to bin and from frame to frame."""

    def arcs(gap: Tensor) -> Tensor:
        return (gap - math.tau * (gap.detach() / math.tau).round()).abs().sum(-1, keepdim=True)

    # Adding 0 clears the signs of zeros, which differ between FFTs.
    gap = angle(s.x + 0, eps=s.floor) - angle(s.y + 0, eps=s.floor)
    by_frame = torch.constant_pad_nd(arcs(gap[:, 1:] - gap[:, :-1]), (0, 0, 1, 0))
    by_bin = arcs(gap[..., 1:] - gap[..., :-1])
    return [w_phase * arcs(gap) + w_group_delay * by_bin + w_frequency * by_frame]
