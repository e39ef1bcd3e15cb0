"""Signal processing that is built on FFTs, with scipy's, NumPy's and torchaudio's values."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import fft
from ._core import arguments, onnx
from ._core.arguments import is_integral, widened, working_dtype
from ._core.context import is_static
from ._core.errors import ArgumentError
from ._core.options import choice, count, non_negative, positive
from ._core.public import public
from ._core.shards import all_but, is_sharded, on_shards
from ._fft.fourier import resized
from ._spectral.convolution import convolve_in_blocks, has_blocks

__all__ = ["fftconvolve", "hilbert", "unwrap"]

_LARGEST = torch.iinfo(torch.int64).max


@public
def hilbert(x: Tensor, N: int | None = None, dim: int = -1) -> Tensor:
    """`scipy.signal.hilbert`: the analytic signal, whose magnitude is the envelope of `x`.

    Args:
        x: A real signal. The result is complex, and has its shape.
        N: If given, `x` is first cropped or padded with zeros to this length.
        dim: The dimension of time.

    >>> hilbert(torch.arange(64.0).mul(torch.pi / 4).cos()).abs().mean().round()
    tensor(1.)
    """
    x = arguments.tensor("hilbert", "x", x, real=True)
    (d,) = arguments.dimensions("hilbert", arguments.integer("hilbert", "dim", dim), x.ndim)
    size = count("hilbert", "the length of x" if N is None else "N", x.shape[d] if N is None else N)

    def run(x: Tensor) -> Tensor:
        x = resized(arguments.widened(x), d, size)
        z = fft.rfft(x, None, d)
        # The inverse drops what this makes of DC and Nyquist.
        minus_i = torch.tensor(-1j, dtype=z.dtype, device="cpu")  # a Python number is a double
        turned = torch.complex(z.imag, -z.real) if onnx.is_exporting() else z * minus_i
        return torch.complex(x, fft.irfft(turned, size, d))

    return on_shards(run, [x], [all_but(x, [d])]) if is_sharded(x) else run(x)


@public
def fftconvolve(x: Tensor, y: Tensor, mode: str = "full", dim: int | Sequence[int] = -1) -> Tensor:
    """The convolution of two signals along `dim`, by FFTs. Other dimensions broadcast.

    Args:
        x, y: Real or complex, with n and m samples along each of `dim`.
        mode: "full" gives n + m − 1 samples; "same" the middle n; and "valid" the |n − m| + 1
            at which the shorter signal lies within the longer.
        dim: One dimension or several.

    >>> fftconvolve(torch.randn(4, 2, 100), torch.randn(11), "same").shape
    torch.Size([4, 2, 100])
    """
    op = "fftconvolve"
    x, y = _signal(op, "x", x, y), _signal(op, "y", y, x)
    y = arguments.on_device(op, "y", y, x.device)
    choice(op, "mode", mode, ("full", "same", "valid"))
    shapes, rank = (x.shape, y.shape), max(x.ndim, y.ndim)
    dims, precision = arguments.dimensions(op, dim, rank), arguments.precision(x, y)
    x, y = (s.to(working_dtype(precision, complex=s.is_complex())) for s in (x, y))
    x, y = (s.reshape((1,) * (rank - s.ndim) + s.shape) for s in (x, y))
    pairs = [(x.shape[d], y.shape[d]) for d in dims]
    batches = [[1 if d in dims else n for d, n in enumerate(s.shape)] for s in (x, y)]
    if not dims or any(n == 0 or m == 0 for n, m in pairs):
        raise ArgumentError(f"{op}: there must be samples along dim={dim}, got {_both(*shapes)}")
    if arguments.broadcast_shape(batches) is None:
        raise ArgumentError(
            f"{op}: the dimensions besides dim={dim} must broadcast, got {_both(*shapes)}"
        )
    must_fit = mode == "valid" and len(dims) > 1
    if must_fit and any(n > m for n, m in pairs) and any(n < m for n, m in pairs):
        raise ArgumentError(
            f"{op}: for mode='valid', one must fit within the other, got {_both(*shapes)}"
        )

    kept = [_kept(mode, n, m) for n, m in pairs]
    for signal, taps in ((x, y), (y, x)) if len(dims) == 1 else ():
        if has_blocks(signal, taps, dims[0]):
            return convolve_in_blocks(signal, taps, dims[0], *kept[0])
    # What wraps around may land on the samples before the first that is kept.
    sizes = [
        _fast_length(n + m - 1 - start) for (n, m), (start, _) in zip(pairs, kept, strict=True)
    ]
    is_complex = x.is_complex() or y.is_complex()
    forward, inverse = (fft.fftn, fft.ifftn) if is_complex else (fft.rfftn, fft.irfftn)
    result = inverse(forward(x, sizes, dims) * forward(y, sizes, dims), sizes, dims)
    for d, (start, length) in zip(dims, kept, strict=True):
        result = result.narrow(d, start, length)
    return result


def _signal(op: str, name: str, x: Tensor, other: Any) -> Tensor:
    """x, checked. Integers keep their digits beside a signal in double precision."""
    if is_integral(x) and getattr(other, "dtype", None) in (torch.float64, torch.complex128):
        return arguments.converted(x, torch.float64)
    return arguments.tensor(op, name, x)


def _both(x: torch.Size, y: torch.Size) -> str:
    return f"x {tuple(x)} and y {tuple(y)}"


def _kept(mode: str, n: int, m: int) -> tuple[int, int]:
    """The first sample of the full convolution that a mode keeps, and how many."""
    if mode == "valid":
        shorter, longer = torch.sym_min(n, m), torch.sym_max(n, m)
        return shorter - 1, longer - shorter + 1
    return ((m - 1) // 2, n) if mode == "same" else (0, n + m - 1)


def _fast_length(least: int) -> int:
    """The first length from `least` on that has only small factors."""
    if not is_static(least):
        return (least + 63) // 64 * 64
    if onnx.is_exporting():  # any other length takes a runtime several transforms, in float64
        return 1 << (int(least) - 1).bit_length()
    odd = 1, 3, 5, 7, 9, 15, 21, 25, 27, 35, 45, 63, 75, 225
    return min([f << max(((least - 1) // f).bit_length(), 1) for f in odd])


@public
def unwrap(
    p: Tensor, discont: float | None = None, dim: int = -1, *, period: float = 2 * math.pi
) -> Tensor:
    """`numpy.unwrap`: `p` plus the whole periods that take the jumps out of it.

    The result has the shape of `p`, and the gradient passes through unchanged.

    Args:
        p: Real phases. Integers give exact int64 if `period` is an integer, and otherwise float64.
        discont: Steps smaller than this, or than half a period, are left alone.
        dim: The dimension along which steps are taken.
        period: 360 for degrees.

    >>> unwrap(torch.tensor([170.0, -170.0, -150.0]), period=360)
    tensor([170., 190., 210.])
    """
    arguments.tensor("unwrap", "p", p, real=True)
    (d,) = arguments.dimensions("unwrap", arguments.integer("unwrap", "dim", dim), p.ndim)
    cycle = positive("unwrap", "period", period)
    least = 0 if discont is None else non_negative("unwrap", "discont", discont)
    dtype = torch.float64 if is_integral(p) else p.dtype
    if is_integral(p) and isinstance(period, numbers.Integral):
        # NumPy keeps a narrow dtype, in which the sum overflows. Floats would round the limits.
        dtype, cycle, least = torch.int64, int(period), min(math.ceil(least), _LARGEST)
        if cycle > _LARGEST:
            raise ArgumentError(f"unwrap: an integer period must fit in int64, got {period}")
    if p.shape[d] == 0:
        return p.to(dtype, copy=True)

    def run(p: Tensor) -> Tensor:
        fixed = p.long() if is_integral(p) else widened(p.detach())
        steps = fixed - torch.cat([fixed.narrow(d, 0, 1), fixed.narrow(d, 0, p.shape[d] - 1)], d)
        if is_integral(p):
            p, steps = p.to(dtype), steps.to(dtype)
        turns = _turns(steps.abs(), cycle).masked_fill(steps.abs() < least, 0) * steps.sign()
        return (p - cycle * turns.cumsum(d)).to(dtype)  # whole numbers add up exactly

    return on_shards(run, [p], [all_but(p, [d])]) if is_sharded(p) else run(p)


def _turns(size: Tensor, period: float) -> Tensor:
    """The nearest whole number of periods. Ties go down, so a step of half a period stays."""
    rest = size.fmod(period)  # exact, where a quotient could round across a tie
    whole = size // period if is_integral(size) else ((size - rest) / period).round()
    return whole + (rest > period - rest)
