"""The norm, normalisation and their backwards as ops: a kernel, or plain torch."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._core import onnx, stock
from .._core.arguments import REAL, widened, working_dtype
from .._core.autograd import (
    Args,
    Gradients,
    Operator,
    batch_first,
    broadcast_batches,
    laid_out_like,
)
from .._core.context import check_storages, is_differentiating, may_need_derivative
from .._core.eps import default_eps
from .._core.shards import all_but, is_sharded, on_shards
from .._pointwise.building_blocks import abs_pow_gradient, direction, taper_ratio, times
from .._pointwise.pair import tensor_of
from .._pointwise.split import power
from . import euclidean
from .kernels import Job, Task, fill
from .scaling import Dims, exponent_of, extreme, inner, ldexp, over, rescaled, two_to

Function = Callable[..., Tensor]


def has_float64(x: Tensor) -> bool:
    """The native backend's devices all do."""
    return _native.backend(x.device) == "native" and not onnx.is_exporting()


def _precise(x: Tensor, ord: float) -> Tensor:
    """An uncommon order multiplies rounding errors by itself or its reciprocal."""
    if ord in (1, 2, math.inf, -math.inf) or not has_float64(x):
        return widened(x)
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def _norm(x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
    x, exponent = rescaled(_precise(x, ord), ord, dims)
    if ord == 2:
        return ldexp(stock.sqrt(inner(x, x, dims)), exponent)
    sizes = stock.abs(x)
    norm = sizes.sum(dims, keepdim=True) if ord == 1 else extreme(sizes, ord, dims)
    if ord != 1 and not math.isinf(ord):
        total = power(sizes / norm, ord).sum(dims, keepdim=True)
        norm = torch.where((norm == 0) | norm.isinf(), norm, norm * power(total, 1 / ord))
    return ldexp(norm, exponent)


def _norm_backward(grad: Tensor, x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
    """grad·sgn(x)·(|x|/‖x‖)^(ord−1), which is unbounded only for 0 < ord < 1."""
    x = _precise(x, ord)
    grad, eps = grad.to(REAL[x.dtype]), eps.to(REAL[x.dtype])
    if ord == 2:
        is_watched = is_differentiating() and may_need_derivative(x)
        return unit_vectors(_moved_out(x, eps, dims) if is_watched else x, dims) * grad
    scaled, exponent = rescaled(x, ord, dims)
    if math.isinf(ord):  # ties share the gradient, as in torch
        sizes = stock.abs(scaled)
        chosen = (sizes == extreme(sizes, ord, dims)).to(grad.dtype)
        return tensor_of(direction(x) * (chosen / chosen.sum(dims, keepdim=True)) * grad)

    norm = norm_op(scaled, 0.0, ord, dims)
    divisor = norm.masked_fill(norm == 0, 1)
    if 0 < ord < 2:  # here an element counts even where |x|/‖x‖ underflows
        a, b, c = (power(factor, 1 - Fraction(ord)) for factor in (divisor, *two_to(exponent)))
        gradient = abs_pow_gradient(a * b * c / ord, x, eps, ord)
    else:  # with a negative order, one zero makes the norm 0, whatever the others are
        gradient = abs_pow_gradient(
            (norm != 0).to(grad.dtype) / ord, over(scaled, divisor), eps, ord
        )
    return tensor_of(times(gradient, grad))


def unit_vectors(x: Tensor, dims: Dims) -> Tensor:
    scaled = rescaled(x, 2, dims)[0]
    norm = norm_op(scaled, 0.0, 2.0, dims)
    return over(scaled, norm.masked_fill(norm == 0, math.inf))


def _moved_out(x: Tensor, eps: Tensor, dims: Dims) -> Tensor:
    """Short vectors moved out to the length eps, with their derivative scaled by ‖x‖/eps: so that
    the norm's second derivative tapers."""
    fixed = x.detach()
    norm = norm_op(fixed, 0.0, 2.0, dims)
    moved = unit_vectors(fixed, dims) * eps + (x - fixed) * taper_ratio(norm, eps)
    return torch.where(norm < eps, moved, x)


def _normalized(x: Tensor, eps: Tensor, ord: float, dims: Dims) -> tuple[Tensor, ...]:
    """The result y = x/(divisor·2^exponent), the two others, and where eps is the divisor."""
    x = _precise(x, ord)
    scaled, exponent = rescaled(x, ord, dims)
    norm = norm_op(scaled, 0.0, ord, dims)
    clamped = ldexp(norm, exponent) < eps
    eps_exponent = exponent_of(eps)
    divisor = torch.where(clamped, ldexp(eps, -eps_exponent), norm)
    exponent = torch.where(clamped, eps_exponent, exponent).to(norm.dtype)
    return over(ldexp(x, -exponent), divisor), divisor, exponent, clamped


def _normalize_jacobian(
    v: Tensor, x: Tensor, eps: Tensor, ord: float, dims: Dims, taper: float, transposed: bool = True
) -> Tensor:
    """(1 − y·∇‖x‖ᵀ)/‖x‖, or its transpose, applied to v. Under the norm `taper`, it tapers."""
    y, divisor, exponent, clamped = _normalized(x, eps, ord, dims)
    free = (~clamped).to(divisor.dtype)
    if ord == 2:
        gradient = y * free
    else:
        gradient = _norm_backward(free, y.masked_fill(clamped, 1), free.new_zeros(()), ord, dims)
    v, size = rescaled(v.to(y.dtype), 2, dims)
    v = v - (gradient * inner(y, v, dims) if transposed else y * inner(gradient, v, dims))
    if taper:
        v = v * (norm_op(widened(x), 0.0, ord, dims).clamp(max=taper) / taper).square()
    return ldexp(over(v, divisor), size - exponent)


def _with_tensor_eps(*args: Any) -> Args:
    *grads, x, eps, ord, dims = args
    if not isinstance(eps, Tensor):
        eps = torch.full((), eps, dtype=working_dtype(x.dtype, complex=False), device=x.device)
    return *grads, x, eps, ord, dims


class _Reduction(Operator):
    """An op on the vectors along `dims`, with the arguments ([grad,] x, eps, ord, dims).

    On the quick way `eps` may be a number, which saves a GPU a launch.
    """

    def __init__(self, name: str, function: Function, cheap: Function, taper: float = 0.0) -> None:
        """`cheap` is `function` for the order 2 and real vectors."""
        self.function, self.cheap, self.taper = function, cheap, taper
        grad = "Tensor grad, " if name.endswith("_backward") else ""
        self.task = (Task.Normalize if "normalize" in name else Task.Norm) + bool(grad)
        super().__init__(name, f"({grad}Tensor x, Tensor eps, float ord, int[] dims) -> Tensor")

    def __call__(self, x: Tensor, eps: float | Tensor, ord: float, dims: Dims) -> Tensor:
        if is_sharded(x):
            if isinstance(eps, Tensor):
                eps = eps.expand(x.shape)
            return on_shards(self, (x, eps, ord, dims), [all_but(x, dims)] * 2 + [{}, {}])
        return self.apply(x, eps, ord, tuple(dims))

    def apply(self, *args: Any) -> Tensor:
        if not isinstance(args[-3], Tensor) and (run := self._quick_way(args[:-3])):
            return run(*args)
        return super().apply(*_with_tensor_eps(*args))

    def keep(self, result: Tensor, *args: Any) -> tuple[Args, Args]:
        count = self._tensor_count - (not isinstance(args[-3], Tensor))
        return args[:count], args[count:]

    def fake(self, *args: Any) -> Tensor:
        *_, x, _eps, _ord, _dims = args
        return torch.empty_like(x, dtype=self.dtype(x))

    def dtype(self, x: Tensor) -> torch.dtype:
        return x.dtype

    def is_cheap(self, *args: Any) -> bool:
        *_, x, _eps, ord, _dims = args
        return ord == 2 and not x.is_complex()

    def in_plain_torch(self, *args: Any) -> Tensor:
        if not self.is_cheap(*args):
            return self.portable(*args)
        *tensors, eps, _ord, dims = args
        return self.cheap(*map(widened, tensors), eps, dims).to(self.dtype(tensors[-1]))

    def portable(self, *args: Any) -> Tensor:
        *_, x, _eps, _ord, _dims = args
        return self.function(*_with_tensor_eps(*args)).to(self.dtype(x))

    def compute(self, *args: Any) -> Tensor:
        *grads, x, eps, ord, dims = args
        result = self.fake(*args)
        local, eps = (eps, 0.0) if isinstance(eps, Tensor) else (None, eps)
        job = Job(self.task, ord, eps, self.taper)
        if fill(result, job, grads[0] if grads else None, x, local, dims):
            return result
        check_storages(args)
        return laid_out_like(result, self.in_plain_torch(*args))

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Tensor:
        *tensors, eps, ord, dims = args
        tensors = [batch_first(x, dim, size) for x, dim in zip(tensors, batch_dims, strict=False)]
        eps = broadcast_batches((0, batch_dims[len(tensors)]), (tensors[-1], eps))[1]
        return self.apply(*tensors, eps, ord, tuple(d + 1 for d in dims))


class _Norm(_Reduction):
    def fake(self, x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
        shape = [1 if d in dims else size for d, size in enumerate(x.shape)]
        return x.new_empty(*shape, dtype=self.dtype(x))

    def dtype(self, x: Tensor) -> torch.dtype:
        return REAL[x.dtype]

    def backward(self, grads: Gradients, needed: Sequence[bool], *kept: Any) -> Gradients:
        return [_norm_backward_op.apply(grads[0], *kept)]

    def jvp(self, tangents: Any, x: Tensor, eps: Tensor, ord: float, dims: Dims) -> Tensor:
        ones = torch.ones_like(self.fake(widened(x), eps, ord, dims))
        gradient = _norm_backward_op.apply(ones, widened(x), eps, ord, dims)
        return inner(gradient, widened(tangents[0]), dims).to(self.dtype(x))


class _Normalize(_Reduction):
    def __init__(self, name: str, taper: float) -> None:
        super().__init__(name, lambda *args: _normalized(*args)[0], euclidean.normalize, taper)
        self._jacobian = functools.partial(_normalize_jacobian, taper=taper)
        cheap = functools.partial(euclidean.normalize_backward, taper=taper)
        self._backward = _Reduction(f"{name}_backward", self._jacobian, cheap, taper)

    def dtype(self, x: Tensor) -> torch.dtype:
        return torch.complex64 if x.dtype == torch.complex32 else x.dtype

    def backward(self, grads: Gradients, needed: Sequence[bool], *kept: Any) -> Gradients:
        return [self._backward.apply(grads[0], *kept)]

    def jvp(self, tangents: Any, x: Tensor, *rest: Any) -> Tensor:
        return self._jacobian(tangents[0], x, *rest, transposed=False).to(self.dtype(x))


norm_op = _Norm("vector_norm", _norm, euclidean.norm)
normalize_op = _Normalize("normalize", taper=0.0)
float16_normalize_op = _Normalize("float16_normalize", taper=default_eps(torch.float16))
_norm_backward_op = _Reduction("vector_norm_backward", _norm_backward, euclidean.norm_backward)
