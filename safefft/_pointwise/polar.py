"""Between complex numbers and their magnitudes and phases."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from .._core import stock
from .._core.eps import Eps, default_eps
from .._core.public import public
from .base import Pointwise
from .building_blocks import abs_pow_gradient, across, direction, heading, radius_of, times
from .operands import Operand
from .pair import Pair, Value, conj, mapped
from .split import Split, parts


class _Polar(Pointwise):
    takes = ("real tensor or number", "real tensor or number")
    gives = ("complex",)

    def value(self, magnitude: Tensor, angle: Tensor) -> Pair:
        return Pair.phasor(angle) * magnitude

    def pullback(self, grad: Tensor, magnitude: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        u, g = Pair.phasor(angle), Pair.of(grad)
        return u.dot(g), Pair.of(times(g, u.conj() * magnitude)).im


_polar = _Polar("polar")


@public
def polar(abs: Tensor | float, angle: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`torch.polar`: `abs * exp(1j * angle)`, with the true gradient at `abs` ≤ 0 too.

    Args:
        abs, angle: Real tensors that broadcast, or a tensor and a number.

    >>> x = torch.tensor([-2.0, 0.0], requires_grad=True)
    >>> torch.autograd.grad(safefft.polar(x, 0.0).real.sum(), x)[0]
    tensor([1., 1.])
    """
    return _polar.call("polar", {"abs": abs, "angle": angle}, out=out)


class MagnitudePhase(NamedTuple):
    magnitude: Tensor
    phase: Tensor


class _ToPolar(Pointwise):
    gives = ("real", "real")

    def value(self, z: Tensor) -> tuple[Tensor, Tensor]:
        point = parts(z)
        return stock.hypot(point.re, point.im), stock.atan2(point.im, point.re)

    def pullback(self, grad_magnitude: Tensor, grad_phase: Tensor, z: Tensor, eps: Tensor) -> Pair:
        return (
            heading(z, eps) * grad_magnitude
            + Pair.of(abs_pow_gradient(grad_phase, z, eps)).times_i()
        )


_to_polar = _ToPolar("to_polar")


def _to_pair(z: Tensor, *, eps: Eps) -> tuple[Tensor, Tensor]:
    return _to_polar.call("to_polar", {"z": z}, eps)


# A tensor subclass rebuilds a result from one iterable, which a named tuple refuses.
_to_pair.__name__ = "to_polar"
_overridable_to_pair = public(_to_pair)


def to_polar(z: Tensor, *, eps: Eps = None) -> MagnitudePhase:
    """The named tuple `(magnitude, phase)` of z, in one pass.

    At 0 the magnitude's gradient points along the phase, so a signal of zeros can learn.

    Args:
        z: Real or complex, of any shape, which the result keeps.
        eps: The phase's gradient tapers where |z| is under this.

    >>> safefft.to_polar(torch.tensor([2j]))
    MagnitudePhase(magnitude=tensor([2.]), phase=tensor([1.5708]))
    """
    return MagnitudePhase(*_overridable_to_pair(z, eps=eps))


class _Modulate(Pointwise):
    takes: ClassVar[tuple[Operand, ...]] = (
        "tensor",
        "real tensor or number",
        "real tensor or number",
    )
    gives = ("complex",)

    def value(self, z: Tensor, gain: Tensor, phase: Tensor) -> Value:
        s = Split(z)
        return times(s.point * Pair.phasor(phase), mapped(gain, s.scale.mul))

    def pullback(self, grad: Tensor, z: Tensor, gain: Tensor, phase: Tensor) -> tuple[Value, ...]:
        op = _complex_modulate if gain.is_complex() else _modulate
        u, result = Pair.phasor(phase), op.inline(z, gain, phase)
        by_gain, by_phase = times(grad, conj(times(z, u))), times(grad, conj(result))
        return times(grad, conj(times(u, gain))), by_gain, Pair.of(by_phase).im


class _ComplexModulate(_Modulate):
    takes = ("tensor", "tensor or number", "real tensor or number")


_modulate, _complex_modulate = _Modulate("modulate"), _ComplexModulate("complex_modulate")


@public
def modulate(z: Tensor, gain: Tensor | complex = 1, phase: Tensor | float = 0) -> Tensor:
    """`z * gain * exp(1j * phase)`: a change of magnitude and phase that has no pole.

    Unlike a round trip through `to_polar` and `polar`, its gradient is exact at 0 too.

    Args:
        z, gain: Real or complex. The result is complex.
        phase: Real. All three broadcast.

    >>> safefft.modulate(torch.ones(3, 4) * 1j, torch.rand(4), torch.rand(3, 1)).shape
    torch.Size([3, 4])
    """
    is_complex = gain.is_complex() if isinstance(gain, Tensor) else isinstance(gain, complex)
    op = _complex_modulate if is_complex else _modulate
    return op.call("modulate", {"z": z, "gain": gain, "phase": phase})


class _WithMagnitude(Pointwise):
    takes = ("tensor", "real tensor or number")
    gives = ("complex",)

    def value(self, z: Tensor, magnitude: Tensor) -> Pair:
        return heading(z) * magnitude

    def pullback(
        self, grad: Tensor, z: Tensor, magnitude: Tensor, eps: Tensor
    ) -> tuple[Value, Tensor]:
        u = heading(z)
        by_z = across(u, times(conj(grad), abs_pow_gradient(magnitude, z, eps)))
        return by_z, u.dot(Pair.of(grad))

    def default_eps(self, precision: torch.dtype, z: Tensor, magnitude: Tensor) -> float | Tensor:
        return default_eps(z.dtype, factor=magnitude)


_with_magnitude = _WithMagnitude("with_magnitude")


@public
def with_magnitude(z: Tensor, magnitude: Tensor | float, *, eps: Eps = None) -> Tensor:
    """`magnitude * exp(1j * angle(z))`: the phase of z under another magnitude.

    Args:
        z, magnitude: Tensors that broadcast; the second is real.
        eps: The gradient tapers where |z| is under this.

    >>> safefft.with_magnitude(torch.tensor([3 + 4j, 0]), torch.tensor(10.0))
    tensor([ 6.+8.j, 10.+0.j])
    """
    return _with_magnitude.call("with_magnitude", {"z": z, "magnitude": magnitude}, eps)


class _ModRelu(Pointwise):
    """relu(|z| + bias)·sgn(z), as z + bias·sgn(z): with no bias it is the identity at 0 too."""

    takes = ("tensor", "real tensor or number")

    def value(self, z: Tensor, bias: Tensor) -> Pair:
        return _unless_off(Pair.of(z) + Pair.of(direction(z)) * bias, z, bias)

    def pullback(self, grad: Tensor, z: Tensor, bias: Tensor, eps: Tensor) -> tuple[Pair, Tensor]:
        u, g = Pair.of(direction(z, eps)), _unless_off(Pair.of(grad), z, bias)
        turning = across(direction(z), times(g.conj(), abs_pow_gradient(bias, z, eps)))
        return g + Pair.of(turning), u.dot(g)


def _unless_off(x: Pair, z: Tensor, bias: Tensor) -> Pair:
    is_off = radius_of(z) < -bias
    return x.map(lambda part: torch.where(is_off, 0, part))


mod_relu_op = _ModRelu("mod_relu")
