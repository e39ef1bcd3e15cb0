"""Between complex numbers and their magnitudes and phases."""

from typing import NamedTuple

from torch import Tensor

from .. import _arguments, _stock
from .._arguments import deliver
from .._catalog import copy_to_keep, public
from .._guard import Eps, resolve_eps
from .._small_data import notice
from .base import Pointwise
from .guard import Split
from .operands import operands, real_operands
from .pair import Pair
from .phase import phase_slope
from .wide import wide


class _Polar(Pointwise):
    gives = ("complex",)

    @staticmethod
    def value(magnitude: Tensor, angle: Tensor) -> Pair:
        return Pair.phasor(angle) * magnitude

    @staticmethod
    def pullback(grad: Tensor, magnitude: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        heading, g = Pair.phasor(angle), wide(grad)
        return g.along(heading).narrow(), (g.across(heading) * magnitude).narrow()


_polar = _Polar("polar")


def _patched_polar(abs: Tensor, angle: Tensor) -> Tensor:
    """torch saves only the result."""
    return polar(copy_to_keep(abs, angle), copy_to_keep(angle, abs))


@public(
    "polar",
    patched=_patched_polar,
    advice="write safefft.polar(abs, angle): the same value, and a finite gradient.",
)
def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.polar`, with the true gradient at `abs` ≤ 0 too."""
    inputs, _ = real_operands("polar", abs=abs, angle=angle)
    return deliver("polar", _polar(*inputs), out)


class MagnitudePhase(NamedTuple):
    magnitude: Tensor
    phase: Tensor


class _ToPolar(Pointwise):
    gives = ("real", "real")

    @staticmethod
    def value(z: Tensor) -> tuple[Tensor, Tensor]:
        point = Pair.of(z)
        return _stock.hypot(point.re, point.im), _stock.atan2(point.im, point.re)

    @staticmethod
    def pullback(grad_magnitude: Tensor, grad_phase: Tensor, z: Tensor, eps: Tensor) -> Pair:
        s = Split(z)
        return s.heading * grad_magnitude + phase_slope(s, eps, wide(grad_phase))


_to_polar = _ToPolar("to_polar")


def _to_pair(z: Tensor, *, eps: Eps) -> tuple[Tensor, Tensor]:
    z = _arguments.tensor("to_polar", "z", z)
    limit = resolve_eps("to_polar", eps, z)
    notice("to_polar", eps, limit, z)
    return _to_polar(z, eps=limit)


# A tensor subclass rebuilds a result from one iterable, which a named tuple refuses.
_to_pair.__name__ = "to_polar"
_overridable_to_pair = public()(_to_pair)


def to_polar(z: Tensor, *, eps: Eps = None) -> MagnitudePhase:
    """The named tuple `(magnitude, phase)` of z, in one pass.

    At 0 the magnitude's gradient points along the phase, so a signal of zeros can learn.
    """
    return MagnitudePhase(*_overridable_to_pair(z, eps=eps))


class _Modulate(Pointwise):
    gives = ("complex",)

    @staticmethod
    def value(z: Tensor, gain: Tensor, phase: Tensor) -> Pair:
        return (wide(Pair.of(z)) * Pair.phasor(phase) * gain).narrow()

    @staticmethod
    def pullback(
        grad: Tensor, z: Tensor, gain: Tensor, phase: Tensor
    ) -> tuple[Pair, Tensor, Tensor]:
        g = wide(grad) * Pair.phasor(phase).conj()
        local = g * wide(Pair.of(z).conj())  # the gradient along z and across it, times |z|
        return (g * gain).narrow(), local.real.narrow(), (local.imag * gain).narrow()


_modulate = _Modulate("modulate")


@public()
def modulate(z: Tensor, gain: Tensor | float = 1, phase: Tensor | float = 0) -> Tensor:
    """`z * gain * exp(1j * phase)`: a change of magnitude and phase that has no pole.

    Unlike a round trip through `to_polar` and `polar`, its gradient is exact at 0 too.
    """
    _arguments.tensor("modulate", "z", z)
    (z, gain, phase), _ = operands("modulate", z=z, gain=gain, phase=phase)
    _arguments.tensor("modulate", "gain", gain, real=True)
    _arguments.tensor("modulate", "phase", phase, real=True)
    return _modulate(z, gain, phase)


class _WithMagnitude(Pointwise):
    gives = ("complex",)

    @staticmethod
    def value(z: Tensor, magnitude: Tensor) -> Pair:
        return Split(z).heading * magnitude

    @staticmethod
    def pullback(grad: Tensor, z: Tensor, magnitude: Tensor, eps: Tensor) -> tuple[Pair, Tensor]:
        s, g = Split(z), wide(grad)
        return phase_slope(s, eps, g.across(s.heading) * magnitude), g.along(s.heading).narrow()


_with_magnitude = _WithMagnitude("with_magnitude")


@public()
def with_magnitude(z: Tensor, magnitude: Tensor | float, *, eps: Eps = None) -> Tensor:
    """`magnitude * exp(1j * angle(z))`: the phase of z under another magnitude."""
    _arguments.tensor("with_magnitude", "z", z)
    (z, magnitude), _ = operands("with_magnitude", z=z, magnitude=magnitude)
    _arguments.tensor("with_magnitude", "magnitude", magnitude, real=True)
    limit = resolve_eps("with_magnitude", eps, z, magnitude, like=z.dtype)  # the pole is z's
    notice("with_magnitude", eps, limit, z)
    return _with_magnitude(z, magnitude, eps=limit)
