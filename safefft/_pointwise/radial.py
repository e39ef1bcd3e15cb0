"""f(|z|)·sgn(z), as one function. The chain rule through `abs` and `sgn` loses its limit at 0.

Along z its derivative is f′(r), and across z it is f(r)/r. Near 0 both come from a probe: f and its
slope at the radius eps.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._core import arguments, onnx
from .._core.context import is_exporting_without_dynamo, is_moved, is_readable, is_static
from .._core.derivatives import elementwise_slope
from .._core.eps import default_eps
from .._core.errors import ArgumentError, ArgumentTypeError
from . import magnitude, phase
from .operands import rounded
from .polar import with_magnitude


# Not `@public`, which would hide f from a tracer, and its slope from `torch.export`.
def map_magnitude(z: Tensor, f: Callable[[Tensor], Tensor]) -> Tensor:
    """`f(abs(z)) * sgn(z)`, with the gradient of the whole function at 0.

    If f(0) = 0, that gradient is f's slope from the right. Where that is infinite, or f(0) is not
    0, it tapers under the default eps.

    Args:
        z: Real or complex, of any shape, which the result keeps.
        f: Elementwise torch code, on magnitudes in at least float32. Its parameters get their
            gradients. It is called more than once, so it must not be random.

    >>> z = torch.tensor([0j, 3 + 4j], requires_grad=True)
    >>> torch.autograd.grad(safefft.map_magnitude(z, torch.tanh).real.sum(), z)[0]
    tensor([1.0000+0.0000j, 0.1281-0.0959j])
    """
    z = arguments.tensor("map_magnitude", "z", z)
    if not callable(f):
        raise ArgumentTypeError(f"map_magnitude: f must be callable, got {type(f).__name__}")

    def checked(radius: Tensor) -> Tensor:
        y = arguments.tensor("map_magnitude", "f's result", f(radius.clone()), real=True)
        if radius.shape == z.shape != y.shape:  # a traced probe may be smaller, and broadcast
            raise ArgumentError(
                f"map_magnitude: f must keep the shape {tuple(radius.shape)}, got {tuple(y.shape)}"
            )
        return y.to(radius.dtype)

    precision = arguments.REAL[z.dtype]
    return rounded(_mapped(arguments.widened(z), checked, default_eps(precision)), precision)


def _mapped(z: Tensor, f: Callable[[Tensor], Tensor], taper: float) -> Tensor:
    radius, eps = magnitude.abs(z), default_eps(z.dtype)
    size = radius.detach()
    quiet = torch.finfo(size.dtype).eps ** 0.5  # above it, a quotient keeps half its digits
    least = size.amin() if is_readable(size) and size.numel() else 0
    if least >= max(quiet, taper):
        return _with_size(z, f(radius))
    probe = torch.full_like(size, eps)
    if onnx.is_exporting() or not is_moved(z):
        return _with_size(z, f(torch.where(size == 0, probe, radius)) * size.sign())
    start = f(probe).detach()
    if least >= taper and start.abs().amin() > 0:  # f does not cancel
        return _with_size(z, f(radius))

    if is_exporting_without_dynamo() and torch.__version__ < "2.13":
        raise RuntimeError(
            f"map_magnitude: torch {torch.__version__} cannot export the slope of f; use torch "
            "2.13 or later"
        )
    # A tracer's forward mode would fix a dynamic size at its present value, so there we broadcast.
    static = [n if is_static(n) else 1 for n in z.shape]
    slope = elementwise_slope(f, size.new_full(static, eps) if is_compiling() else probe)
    is_steep = start.abs() > 1.001 * eps * slope.abs()  # f(r)/r grows without bound
    if taper > eps:  # float16 cannot hold such a gradient down to eps
        gain = torch.where(is_steep, (size / taper).clamp(max=1).square(), 1)
        z = torch.where(gain < 1, z.detach() + (z - z.detach()) * gain, z)
        radius = magnitude.abs(z)

    # The chain rule serves down to eps. f never sees 0, where its own backward may give NaN.
    is_small = size < eps
    outer = torch.where(is_small, z.detach(), z)
    at = torch.where(is_small, torch.where(size == 0, probe, size), radius)
    y = f(at)
    result = _with_size(outer, y * size.sign())
    if z.is_complex() and not (is_readable(start) and start.all()):
        # f cancels, like 1 − exp(−r), and is so near to its tangent that rounding is all we see.
        rounding = 4 * torch.finfo(size.dtype).eps * slope.abs().clamp(min=1)
        is_lost = (start == 0) & (slope != 0) & (size < quiet) & ~is_small
        is_lost = is_lost & ((y - slope * size).abs() <= rounding)
        radius, y = torch.where(is_lost, size, probe), torch.where(is_lost, y.detach(), 0)
        result = result + _lost_digits(f, torch.where(is_lost, z, 0), radius, y)

    # Under eps the function is linear in a step, which is 0 but carries the derivative.
    inner = torch.where(is_small, z, 0)
    step = inner - inner.detach()
    if is_readable(is_steep) and not is_steep.any():
        return torch.addcmul(result, step, slope)
    direction, ratio = phase.sgn(inner.detach()), torch.where(is_small, size / eps, 0)
    across = torch.where(is_steep, start * ratio / eps, slope)
    excess = torch.where(is_steep, slope.detach() * ratio - across.detach(), 0)  # along z
    return result + step * across + direction * ((direction.conj() * step).real * excess)


def _with_size(z: Tensor, size: Tensor) -> Tensor:
    return with_magnitude(z, size, eps=0.0) if z.is_complex() else size * phase.sgn(z)


def _lost_digits(f: Callable[[Tensor], Tensor], z: Tensor, radius: Tensor, y: Tensor) -> Tensor:
    """A zero, whose derivative across z replaces y/r, f's mean slope, by its slope halfway."""
    across = phase.sgn(z.detach()) * 1j
    step = (across.conj() * (z - z.detach())).real
    return across * (f(radius / 2 + step) - f(radius / 2) - step * (y / radius))
