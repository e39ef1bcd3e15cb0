"""Vector norms and normalisation, with the squares kept in range."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from . import _arguments, _stock
from ._arguments import REAL, ArgumentError, ArgumentTypeError, deliver, widened
from ._autograd import Args, Gradients, Operator, batch_first, broadcast_batches, laid_out_like
from ._catalog import Advice, always, public
from ._guard import Eps, default_eps, resolve_eps
from ._pointwise.guard import Split, Taper
from ._pointwise.monomial import exponent_of, has_float64, ldexp
from ._pointwise.pair import Pair
from ._pointwise.wide import wide
from ._shards import all_but, is_sharded, on_shards
from ._small_data import notice

Dims = tuple[int, ...]


def _times(x: Tensor, exponent: Tensor) -> Tensor:
    """x·2^exponent, real or complex."""
    return (
        Pair.of(x).map(lambda v: ldexp(v, exponent)).tensor()
        if x.is_complex()
        else ldexp(x, exponent)
    )


def _over(x: Tensor, divisor: Tensor) -> Tensor:
    return (Pair.of(x) / divisor).tensor() if x.is_complex() else x / divisor


def _inner(a: Tensor, b: Tensor, dims: Dims) -> Tensor:
    return (Pair.of(a).dot(Pair.of(b)) if a.is_complex() else a * b).sum(dims, keepdim=True)


def _rescaled(x: Tensor, ord: float, dims: Dims) -> tuple[Tensor, Tensor]:
    """x/2^k and k, such that the element that dominates each vector's norm is near 1."""
    sizes = Pair.of(x).larger_part() if x.is_complex() else x.abs()
    exponent = exponent_of(_extreme(sizes, ord, dims))
    return _times(x, -exponent), exponent


def _extreme(sizes: Tensor, ord: float, dims: Dims) -> Tensor:
    return sizes.amax(dims, keepdim=True) if ord > 0 else sizes.amin(dims, keepdim=True)


def _precise(x: Tensor, ord: float) -> Tensor:
    """An uncommon order multiplies rounding errors by itself or its reciprocal: use float64."""
    if ord in (1, 2, math.inf, -math.inf) or not has_float64(x.device):
        return widened(x)
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def _norm(x: Tensor, ord: float, dims: Dims) -> Tensor:
    """The norm of rescaled vectors."""
    if ord == 2:
        return _stock.sqrt(_inner(x, x, dims))
    sizes = _stock.abs(x)
    if ord == 1:
        return sizes.sum(dims, keepdim=True)
    peak = _extreme(sizes, ord, dims)
    if math.isinf(ord):
        return peak
    total = _stock.pow(sizes / peak, ord).sum(dims, keepdim=True)
    return torch.where((peak == 0) | peak.isinf(), peak, peak * _stock.pow(total, 1 / ord))


def _norm_gradient(grad: Tensor, x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
    """grad·sgn(x)·(|x|/‖x‖)^(ord−1), which is unbounded only for 0 < ord < 1."""
    unit, exponent = _rescaled(x, ord, dims)
    norm = _vector_norm.apply(unit, eps.new_zeros(()), ord, dims)
    if ord == 2:
        return _over(unit, norm.masked_fill(norm == 0, math.inf)) * grad
    s = Split(x)
    if math.isinf(ord):  # ties share the gradient, as in torch
        sizes = _stock.abs(unit)
        chosen = (sizes == _extreme(sizes, ord, dims)).to(norm.dtype)
        slope = wide(chosen / chosen.sum(dims, keepdim=True)) * s.direction
    else:
        taper = Taper(s, eps, pole=math.inf if ord < 2 else 0.0)
        half = (exponent / 2).round()
        size = wide(norm.masked_fill(norm == 0, 1)) * half.exp2() * (exponent - half).exp2()
        slope = taper.reach * (taper.edge / size) ** (Fraction(ord) - 1)
        if ord < 0:  # one zero makes the norm 0, whatever the others are
            slope = slope * (norm != 0).to(norm.dtype)
    result = (slope * grad).narrow()
    return result.tensor() if x.is_complex() else result.re


class _Reduction(Operator):
    """An op on the vectors along `dims`, with the arguments (x, eps, ord, dims)."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "(Tensor x, Tensor eps, float ord, int[] dims) -> Tensor")

    def __call__(self, x: Tensor, eps: float | Tensor, ord: float, dims: Dims) -> Tensor:
        if is_sharded(x):
            if isinstance(eps, Tensor):
                eps = eps.expand(x.shape)
            return on_shards(self, (x, eps, ord, dims), [all_but(x, dims)] * 2 + [{}, {}])
        if not isinstance(eps, Tensor):
            real = _arguments.working_dtype(x.dtype, complex=False)
            eps = torch.full((), eps, dtype=real, device=x.device)
        return self.apply(x, eps, ord, tuple(dims))

    def compute(self, *args: Any) -> Tensor:
        return laid_out_like(self.fake(*args), self.portable(*args))

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Tensor:
        x, eps, ord, reduced = args
        x, eps = broadcast_batches((0, dims[1]), (batch_first(x, dims[0], size), eps))
        return self.apply(x, eps, ord, tuple(d + 1 for d in reduced))


class _VectorNorm(_Reduction):
    def fake(self, x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
        shape = [1 if d in dims else size for d, size in enumerate(x.shape)]
        return x.new_empty(shape, dtype=REAL[x.dtype])

    def portable(self, x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
        unit, exponent = _rescaled(_precise(x, ord), ord, dims)
        return ldexp(_norm(unit, ord, dims), exponent).to(REAL[x.dtype])

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        x, eps, ord, dims = kept
        precise = _precise(x, ord)
        real = REAL[precise.dtype]
        return [_norm_gradient(grads[0].to(real), precise, eps.to(real), ord, dims).to(x.dtype)]

    def jvp(self, tangents: Any, kept: Args) -> Tensor:
        x, eps, _, dims = kept
        (gradient,) = self.backward([eps.new_ones(())], (widened(x), *kept[1:]), [True])
        assert gradient is not None
        return _inner(gradient, widened(tangents[0]), dims).to(REAL[x.dtype])


_vector_norm = _VectorNorm("vector_norm")


@public(
    "linalg.vector_norm",
    advice="write safefft.linalg.vector_norm(x), whose squares stay in range.",
    has_kink=always,
    pointwise=False,
)
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    eps: Eps = None,
) -> Tensor:
    """`torch.linalg.vector_norm`, whose squares neither overflow nor underflow.

    The gradient at a zero vector is 0. For 0 < ord < 1 it tapers at elements under `eps`.
    """
    x = floating("vector_norm", "x", x)
    ord = _order("vector_norm", "ord", ord)
    if dtype is not None:
        if dtype.is_complex != x.is_complex() or torch.promote_types(x.dtype, dtype) != dtype:
            raise ArgumentTypeError(f"vector_norm: dtype={dtype} cannot hold x, which is {x.dtype}")
        x = x.to(dtype)
    limit = resolve_eps("vector_norm", eps, x)
    if 0 < ord < 1:
        notice("vector_norm", eps, limit, x)
    x = _arguments.autocast_to_float32(x)
    if ord == 0 or x.numel() == 0:
        return _stock.vector_norm(x, ord, dim, keepdim, out=out)
    vectors, dims = _vectors("vector_norm", x, dim)
    norm = _vector_norm(vectors, limit if 0 < ord < 1 else 0.0, ord, dims)
    if not (keepdim and x.ndim):
        for d in sorted(dims, reverse=True):  # one at a time, for the DTensor of older torch
            norm = norm.squeeze(d)
    return deliver("vector_norm", norm, out)


NORM_ADVICE = Advice(
    "write safefft.norm for torch.norm, or safefft.linalg.norm: their squares stay in range."
)


# torch's own is written in Python, and so reaches a patched `vector_norm` by itself.
@public(advice=NORM_ADVICE, has_kink=always, pointwise=False)
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
    *,
    eps: Eps = None,
) -> Tensor:
    """`torch.norm`: `linalg.vector_norm` for vector and Frobenius norms, and else torch's own."""
    x = floating("norm", "input", input)
    if isinstance(p, str) and (p != "fro" or (isinstance(dim, Sequence) and len(dim) > 2)):
        return _stock.norm(x, p, dim, keepdim, out, dtype)
    order = 2 if p is None or isinstance(p, str) else p
    return vector_norm(x, order, dim, keepdim, dtype=dtype, out=out, eps=eps)


class _Normalize(_Reduction):
    def fake(self, x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
        return torch.empty_like(x, dtype=_result_dtype(x))

    def portable(self, x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
        return self._parts(x, eps, ord, dims)[0].to(_result_dtype(x))

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        return [self._linear(grads[0], *kept, transposed=True).to(kept[0].dtype)]

    def jvp(self, tangents: Any, kept: Args) -> Tensor:
        return self._linear(tangents[0], *kept, transposed=False).to(_result_dtype(kept[0]))

    @staticmethod
    def _parts(x: Tensor, eps: Tensor, ord: float, dims: Dims) -> tuple[Tensor, ...]:
        """The result y = x/(divisor·2^exponent), the two others, and where eps is the divisor."""
        x = _precise(x, ord)
        unit, exponent = _rescaled(x, ord, dims)
        norm = _vector_norm(unit, 0.0, ord, dims)
        clamped = ldexp(norm, exponent) < eps
        eps_exponent = exponent_of(eps)
        divisor = torch.where(clamped, ldexp(eps, -eps_exponent), norm)
        exponent = torch.where(clamped, eps_exponent, exponent).to(norm.dtype)
        return _over(_times(x, -exponent), divisor), divisor, exponent, clamped

    def _linear(
        self, v: Tensor, x: Tensor, eps: Tensor, ord: float, dims: Dims, *, transposed: bool
    ) -> Tensor:
        """The Jacobian (1 − y·∇‖x‖ᵀ)/‖x‖, or its transpose, applied to v."""
        y, divisor, exponent, clamped = self._parts(x, eps, ord, dims)
        free = (~clamped).to(divisor.dtype)
        if ord == 2:
            slope = y * free
        else:
            slope = _norm_gradient(free, y.masked_fill(clamped, 1), free.new_zeros(()), ord, dims)
        v, size = _rescaled(v.to(y.dtype), 2, dims)
        v = v - (slope * _inner(y, v, dims) if transposed else y * _inner(slope, v, dims))
        return _times(_over(v, divisor), size - exponent)


_normalize = _Normalize("normalize")


@public(
    "nn.functional.normalize",
    advice="write safefft.nn.functional.normalize(x), whose squares stay in range.",
    pointwise=False,
)
def normalize(
    input: Tensor,
    p: float = 2.0,
    dim: int | Sequence[int] = 1,
    eps: float = 1e-12,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.normalize`: `input / max(norm, eps)`, right at every size.

    In float16, `eps` is at least 1e-4, so that the gradient 1/eps fits.
    """
    x = floating("normalize", "input", input)
    p = _order("normalize", "p", p)
    floor = resolve_eps("normalize", _arguments.number("normalize", "eps", eps), x)
    if REAL[x.dtype] == torch.float16:
        floor = max(floor, default_eps(torch.float16))
    x = _arguments.autocast_to_float32(x)
    vectors, dims = _vectors("normalize", x, dim)
    if p == 0 or x.numel() == 0:
        result = _over(x, _stock.vector_norm(x, p, dim, keepdim=True).clamp_min(floor))
    else:
        result = _normalize(vectors, floor, p, dims)
    return deliver("normalize", result if x.ndim else result.reshape(()), out)


def floating(op: str, name: str, x: Tensor) -> Tensor:
    if _arguments.is_integral(x):
        raise ArgumentTypeError(f"{op}: {name} must be floating point or complex, got {x.dtype}")
    return _arguments.tensor(op, name, x)


def _order(op: str, name: str, ord: float) -> float:
    ord = _arguments.number(op, name, ord.item() if isinstance(ord, Tensor) else ord)
    if ord != ord:
        raise ArgumentError(f"{op}: {name} must not be NaN")
    return ord


def _vectors(op: str, x: Tensor, dim: int | Sequence[int] | None) -> tuple[Tensor, tuple[int, ...]]:
    """x with at least one dimension, and the dimensions of its vectors: by default, all."""
    x = x if x.ndim else x[None]
    dims = () if dim is None else _arguments.dimensions(op, dim, x.ndim)
    return x, dims or tuple(range(x.ndim))


def _result_dtype(x: Tensor) -> torch.dtype:
    return torch.complex64 if x.dtype == torch.complex32 else x.dtype
