"""Discrete cosine transforms, by real FFTs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import arguments
from .._core.autograd import Args, Gradients, Operator, laid_out_like
from .._core.context import check_storage
from .._core.errors import ArgumentError
from .._core.options import choice
from .._core.plans import planned, tables
from .._core.shards import all_but, is_sharded, on_shards
from .._native.cpu import has_fft
from .._native.interface import Array, KernelCall
from . import exported
from .fourier import TRANSFORM, checked_norm, geometry, resized
from .lines import Layout, Pass, Weights, pass_of
from .real import POWERS, SAME_SCALE

_TRANSPOSED = {1: 1, 2: 3, 3: 2, 4: 4}


class _Cosine(Operator):
    """(x, type, dim, norm, before, after): y[k] = Σₙ 2·cos(π·k′·n′/N)·x[n], scaled by `norm`.

    Types 2 and 4 have n′ = n + ½, types 3 and 4 have k′ = k + ½, and type 1 has N − 1 for N. The
    samples and the results that lie on an axis of symmetry are multiplied by `before` and `after`.
    """

    def compute(
        self, x: Tensor, type: int, dim: int, norm: str, before: float, after: float
    ) -> Tensor:
        if x.numel() == 0:
            return self.fake(x)
        check_storage(x)
        scale = 2 * (2 * (x.shape[dim] - (type == 1))) ** -POWERS[norm]
        kernels, options = _native.kernels[x.device], (type, dim % x.ndim, scale, before * after)
        if kernels.gpu:
            found = _plan_on_gpu(x.shape, x.stride(), x.dtype, *options)
            if found and kernels.has(found.call):
                return found.launch(kernels.launch, x)
        elif (call := _plan(x.shape, x.dtype, *options)) and kernels.has(call):
            kernels.launch(call, x=x.contiguous(), out=(result := self.fake(x)))
            return result
        lines = _BY_TYPE[type](x.movedim(dim, -1), scale, before, after)
        return laid_out_like(self.fake(x), lines.movedim(-1, dim)).detach()

    def fake(self, x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    def portable(self, x: Tensor, type: int, dim: int, norm: str, *edges: float) -> Tensor:
        return exported.cosine(x.movedim(dim, -1), type, POWERS[norm], *edges).movedim(-1, dim)

    def keep(self, result: Tensor, x: Tensor, *options: Any) -> tuple[Args, Args]:
        return (), options

    def backward(self, grads: Gradients, needed: Sequence[bool], *options: Any) -> Gradients:
        type, dim, norm, before, after = options
        return [self.apply(grads[0], _TRANSPOSED[type], dim, norm, after, before)]

    def jvp(self, tangents: Gradients, *options: Any) -> Tensor:
        return self.apply(tangents[0], *options)

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Tensor:
        x, type, dim, *rest = args
        return self.apply(x.movedim(batch_dims[0], 0), type, dim + 1, *rest)


_COSINE = _Cosine(
    "dct", "(Tensor x, int type, int dim, str norm, float before, float after) -> Tensor"
)


class _Cosines(NamedTuple):
    transposed: bool
    outer: int
    size: int
    inner: int
    scale: float
    edge: float


@planned
def _plan(
    shape: Sequence[int], dtype: torch.dtype, type: int, dim: int, scale: float, edge: float
) -> KernelCall | None:
    """The CPU kernel, if it has this transform. torch's FFT is quicker for a few long lines."""
    outer, size, inner = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
    if not (type in (2, 3) and has_fft(size) and size <= 2**13 and outer * inner >= 4):
        return None
    numbers = _Cosines(type == 3, outer, size, inner, scale, edge)
    array = Array(dtype, tuple(shape))
    return KernelCall("Cosines", dtype, [numbers], {"x": array, "out": array})


@planned
def _plan_on_gpu(
    shape: Any, strides: Any, dtype: torch.dtype, type: int, dim: int, scale: float, edge: float
) -> Pass | None:
    if type not in (2, 3) or dtype != torch.float32:
        return None
    x, out = Layout(tuple(shape), strides, dtype), Layout.dense(shape, range(len(shape)), dtype)
    kind = "dct" if type == 2 else "transposed dct"
    return pass_of(kind, shape[dim], dim, x, out, Weights(scale, scale * edge))


def _fft(kind: str, x: Tensor, length: int) -> Tensor:
    norm = "backward" if kind == "rfft" else "forward"  # neither is scaled
    return TRANSFORM.compute(x, kind, (x.ndim - 1,), length, norm, 1.0)


def _take(x: Tensor, index: Tensor) -> Tensor:
    return x.gather(-1, index.expand(*x.shape[:-1], -1))


def _first(x: Tensor, scale: float, before: float, after: float) -> Tensor:
    """The FFT of x and its mirror image, which has each end once and the rest twice."""
    last = x.shape[-1] - 1
    mirrored = torch.cat([x, x[..., 1:-1].flip(-1)], -1)
    mirrored[..., : last + 1 : last] *= 2 * before
    result = _fft("rfft", mirrored, 2 * last).real * (scale / 2)
    result[..., ::last] *= after
    return result


def _second(x: Tensor, scale: float, before: float, after: float) -> Tensor:
    """Makhoul's method: with the samples reordered, turned bin k holds results k and N − k."""
    size = x.shape[-1]
    reading, factors, writing = _tables_for(x, size, scale, after, False)
    bins = _fft("rfft", _take(x, reading), size).mul_(factors)
    return _take(torch.view_as_real(bins).flatten(-2), writing)


def _third(x: Tensor, scale: float, before: float, after: float) -> Tensor:
    """The transpose of `_second`, step by step."""
    size = x.shape[-1]
    reading, factors, writing = _tables_for(x, size, scale, before, True)
    bins = torch.view_as_complex(torch.unflatten(_take(x, reading), -1, (-1, 2))).mul_(factors)
    return _take(_fft("irfft", bins, size), writing)


def _fourth(x: Tensor, scale: float, before: float, after: float) -> Tensor:
    """The odd results of the second type, at twice the length."""
    return _second(resized(x, x.ndim - 1, 2 * x.shape[-1]), scale, 1.0, 1.0)[..., 1::2]


_BY_TYPE: dict[int, Callable[..., Tensor]] = {1: _first, 2: _second, 3: _third, 4: _fourth}


def _tables_for(x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """A GPU keeps none, since any call may be in a compiled graph, which owns what it makes."""
    given: Any = *args, x.dtype, x.device
    return tables(_tables, x, *args) if x.is_cpu else _tables(*given)


def _tables(
    size: int, scale: float, edge: float, is_third: bool, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, ...]:
    """The order in which to read, the factors of the bins, and the order of the results."""
    arange = functools.partial(torch.arange, device=device if device.type == "cuda" else "cpu")
    angles = arange(size // 2 + 1, dtype=torch.float64) * (math.pi / 2 / size)
    sizes = torch.full_like(angles, scale / 2 if is_third else scale)  # irfft counts bins twice
    sizes[:1].fill_(scale * edge)
    factors = torch.polar(sizes, -angles if is_third else angles).to(dtype.to_complex())
    # 0, the odd samples, and the even ones backwards: Makhoul's order reversed, to conjugate bins.
    samples = torch.minimum(arange(-1, 2 * size - 1, 2), arange(2 * size, 0, -2)).clamp_(min=0)
    if is_third:
        k = arange(size // 2 + 1)
        n = arange(size)
        places = torch.where(n % 2 == 1, (n + 1) // 2, -(n // 2) % size)
        orders = torch.stack([k, -k % size], 1).flatten(), places
    else:
        orders = samples, torch.minimum(arange(0, 2 * size, 2), arange(2 * size + 1, 1, -2))
    return tuple(t.to(device) for t in (orders[0], factors, orders[1]))


def cosine_transform(
    op: str,
    x: Tensor,
    type: int,
    s: Sequence[int] | None,
    dim: int | Sequence[int] | None,
    norm: str | None,
    orthogonalize: bool | None,
) -> Tensor:
    """`scipy.fft.<op>`"""
    x = arguments.widened(arguments.tensor(op, "x", x))
    choice(op, "type", type, (1, 2, 3, 4))
    type = max([known for known in _TRANSPOSED if known == type])  # even if it was symbolic
    norm = checked_norm(op, norm)
    dims, sizes = geometry(op, "fft", x.shape, s, dim)
    if type == 1 and any(size < 2 for size in sizes):
        raise ArgumentError(f"{op}: type 1 needs at least 2 points, got {list(sizes)}")
    root = math.sqrt(2) if (norm == "ortho" if orthogonalize is None else orthogonalize) else 1.0
    if op.startswith("i"):
        type, norm = _TRANSPOSED[type], SAME_SCALE[norm]
    before, after = root / 2 if type in (1, 3) else 1.0, 1 / root if type in (1, 2) else 1.0

    def run(x: Tensor) -> Tensor:
        if x.is_complex():
            return torch.complex(run(x.real), run(x.imag))
        for d, size in zip(dims, sizes, strict=True):
            x = _COSINE.apply(resized(x, d, size), type, d, norm, before, after)
        return x if dims else x.clone()

    return on_shards(run, [x], [all_but(x, dims)]) if is_sharded(x) else run(x)
