"""f(|z|)·sgn(z), as one function. The chain rule through `abs` and `sgn` loses its limit at 0.

This file calls f; gains.py makes the derivative of its values and slopes. The result is linear in
f, so a complex f is taken a part at a time.
"""

import math

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from .._core import arguments, onnx
from .._core.autograd import is_exporting
from .._core.context import is_exporting_without_dynamo, is_plain, may_be_differentiated
from .._core.eps import default_eps
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.torch_internals import is_eager
from .gains import BROKEN, FAR, LINE, SMALL, mapped_op, radius_op, regions
from .operands import rounded
from .pair import Pair, parts_of
from .slopes import Function, exported_slope, has_parameters, slope_of, with_slope

_Known = tuple[Tensor, ...]  # of a real f: its value and slope at the probe; its slope and value


# Not `@public`, which would hide f from a tracer, and its slope from `torch.export`.
def map_magnitude(z: Tensor, f: Function) -> Tensor:
    """`f(abs(z)) * sgn(z)`, with the gradient of the whole function at 0.

    If f(0) is 0 or only round-off, that gradient is f's slope from the right. Otherwise, or where
    that slope is infinite, it tapers under the default eps. Where f's own backward is not finite
    near 0, f(r)/r stands in for its slope.

    Args:
        z: Real or complex, of any shape, which the result keeps.
        f: Elementwise torch code, on magnitudes in at least float32. Its values may be complex.
            Its parameters get their gradients. For a gradient it is called more than once, so it
            must not be random.

    >>> z = torch.tensor([0j, 3 + 4j], requires_grad=True)
    >>> torch.autograd.grad(safefft.map_magnitude(z, torch.tanh).real.sum(), z)[0]
    tensor([1.0000+0.0000j, 0.1281-0.0959j])
    """
    z = arguments.tensor("map_magnitude", "z", z)
    if not callable(f):
        raise ArgumentTypeError(f"map_magnitude: f must be callable, got {type(f).__name__}")

    def checked(radius: Tensor) -> Tensor:
        y = arguments.tensor("map_magnitude", "f's result", f(radius))
        if radius.shape == z.shape != y.shape:  # an exported probe may be smaller, and broadcast
            raise ArgumentError(
                f"map_magnitude: f must keep the shape {tuple(z.shape)}, got {tuple(y.shape)}"
            )
        return arguments.converted(y, arguments.working_dtype(z.dtype, complex=y.is_complex()))

    precision = arguments.REAL[z.dtype]
    return rounded(_mapped(arguments.widened(z), checked, default_eps(precision)), precision)


def _mapped(z: Tensor, f: Function, taper: float) -> Tensor:
    """f may work in place, so each call gets a tensor of its own."""
    if onnx.is_exporting() or not may_be_differentiated(z):
        y = f(radius_op(z))
        if onnx.is_exporting() or not may_be_differentiated(y):
            # The value reads only the last two inputs.
            return _joined([mapped_op(x, x, x, x, z, is_alone=0.0) for x in parts_of(y)])

    radius = radius_op(z)
    if is_eager() and is_plain(z) and z.requires_grad:
        edge = get_gradient_edge(radius)
        y = f(radius)
        slope = slope_of(y, edge)
        if not has_parameters(y, edge):
            parts = _each_part(*_probe(f, radius), slope, y)
            return _joined([mapped_op(*known, z, eps=taper, is_alone=1.0) for known in parts])
        radius = radius_op(z)
        parts = _each_part(*_probe(f, radius), slope, y)
    elif is_exporting():
        parts = _estimates(f, radius.detach())
    else:
        y, slope = with_slope(f, radius.detach(), radius)
        probe = _probe(f, radius) if may_be_differentiated(z) else (y, slope)
        parts = _each_part(*probe, slope, y)
    functions = [f] if len(parts) == 1 else [lambda r: f(r).real, lambda r: f(r).imag]
    pairs = zip(functions, parts, strict=True)
    return _joined([_with_parameters(z, radius, taper, *pair) for pair in pairs])


def _each_part(*values: Tensor) -> list[_Known]:
    return list(zip(*map(parts_of, values), strict=True))


def _joined(parts: list[Tensor]) -> Tensor:
    """From the results for f's real part, and for any imaginary part."""
    if len(parts) == 1:
        return parts[0]
    a, b = parts
    if a.is_complex() and not onnx.is_exporting():
        return a + b * (b.new_ones(()) * 1j)  # whose backward takes fewer passes
    return (Pair.of(a) + Pair.of(b).times_i()).tensor()


def _with_parameters(z: Tensor, radius: Tensor, taper: float, f: Function, known: _Known) -> Tensor:
    """A parameter's gradient is a sum, which one NaN spoils. So f is called again, where safe."""
    start, start_slope, slope, y, fixed = [x.detach() for x in (*known, radius)]
    region = regions(start, start_slope, slope, y, z, taper=taper)
    is_broken, is_line = region == BROKEN, region == LINE
    safe = torch.where(region == FAR, radius, fixed.masked_fill(is_broken, SMALL))
    y = torch.where(is_broken, y, f(safe))
    # On a line, the gradient by z follows the parameters through the slope.
    if may_be_differentiated(z):
        if is_exporting():
            moving = exported_slope(f, default_eps(y.dtype), y)
            moving = slope + (moving - moving.detach())
        else:
            moving = with_slope(f, torch.where(is_line, fixed, SMALL), fixed, create_graph=True)[1]
        slope = torch.where(is_line, moving, slope)
    return mapped_op(start, start_slope, slope, y, z, eps=taper, is_alone=0.0)


def _probe(f: Function, like: Tensor) -> tuple[Tensor, Tensor]:
    """f and its slope at eps. They have z's shape, since f may differ from element to element."""
    y, slope = with_slope(f, like.new_full((), default_eps(like.dtype)), like)
    return y.detach(), slope.detach()


def _estimates(f: Function, radius: Tensor) -> list[_Known]:
    """The probe, f's slope and its value, for `torch.export`. The slope matters only near 0, where
    f is taken for a parabola, or a power."""
    if is_exporting_without_dynamo() and torch.__version__ < "2.13":
        raise RuntimeError(
            f"map_magnitude: torch {torch.__version__} cannot export the slope of f; use torch "
            "2.13 or later"
        )
    eps, step = default_eps(radius.dtype), torch.finfo(radius.dtype).eps ** (1 / 3)
    at_probe = f(torch.full_like(radius, eps)), exported_slope(f, eps, radius)
    parts = _each_part(*at_probe, exported_slope(f, step, radius), f(radius.clone()))
    known: list[_Known] = []
    for start, start_slope, later_slope, y in parts:
        first, second = (x.nan_to_num(0, 0, 0) for x in (start_slope, later_slope))
        slope = first + (second - first) * (radius.clamp(max=SMALL) / step)
        power = first * eps / start
        slope = torch.where((power.abs() > 2.0**-20) & (power < 0.999), y / radius * power, slope)
        # Where f is all but 0, its backward may be NaN, and nothing is lost by doing without it.
        is_flat = (first == 0) & (radius < 2.0**-20) & ~(y.abs() > radius * step**3)
        known.append((start, start_slope, slope.masked_fill(is_flat, math.nan), y))
    return known
