"""The ops that take a matrix apart, and put a function of it together.

Beside its factors, a decomposition returns the parts of a change, as in `bases`. They are zeros,
whose derivative is that of the matrix. `scale_change` and `compose` pass it on, and hold their
other factors still, so a first derivative never meets the poles of the vectors. It is itself made
of those factors, through which a second derivative goes.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.autograd import Args, Gradients, Operator, batch_first, broadcast_batches
from .._core.context import check_storages
from .._core.errors import ArgumentError
from .bases import (
    Parts,
    into_bases,
    is_square,
    out_of_bases,
    packed,
    product,
    stacked,
    unpacked,
    unstacked,
)


def largest(values: Tensor) -> Tensor:
    """‖A‖ from its sorted values, with the shape (..., 1, 1)."""
    return torch.maximum(values[..., None, :1].abs(), values[..., None, -1:].abs())


def _over(x: Tensor, gap: Tensor, values: Tensor) -> Tensor:
    """x/gap, but 0 where the gap is round-off."""
    limit = values.shape[-1] * torch.finfo(values.dtype).eps * largest(values)
    return x / gap.masked_fill(gap.abs() <= limit, math.inf)


def _adjoint(x: Tensor) -> Tensor:
    """xᴴ, as no conjugate view: under a dispatch mode, an op's own calls would misread one."""
    return x.mH if x.is_conj() else x.conj_physical().mT


def _gaps(values: Tensor) -> Tensor:
    return values[..., None, :] - values[..., None]


def _sums(values: Tensor) -> Tensor:
    return values[..., None, :] + values[..., None]


def _diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1).clone()


def _total(parts: Gradients, diagonal: Tensor | None, values: Tensor, u: Tensor) -> list[Tensor]:
    """The parts, with zeros for those that are missing, and `diagonal` added to the first."""
    shapes = _shapes_of_parts(u)
    total = [values.new_zeros(shapes[i]) if x is None else x for i, x in enumerate(parts)]
    if diagonal is not None:
        total[0] = total[0] + diagonal.diag_embed()
    return total


def _shapes_of_parts(u: Tensor) -> list[tuple[int, ...]]:
    *batch, m, n = u.shape
    outside = 0 if is_square(u) else 2 * m if u.is_complex() else m
    return [(*batch, rows, n) for rows in (n, n, outside)]


class _OfMatrices(Operator):
    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Any:
        pairs = zip(args, batch_dims, strict=True)
        return self.apply(*[x if x is None else batch_first(x, dim, size) for x, dim in pairs])


class _Decomposition(_OfMatrices):
    def factors(self, a: Tensor) -> Parts:
        """The values, and then the vectors."""
        raise NotImplementedError

    def compute(self, a: Tensor) -> Parts:
        check_storages((a,))
        if a.sum().isfinite():
            factors = [x.contiguous() for x in self.factors(a)]
        else:  # torch raises for a whole batch if one matrix is not finite
            is_bad = ~a.isfinite().all((-2, -1), keepdim=True)
            values, *vectors = self.factors(a.masked_fill(is_bad, 0))
            factors = [values.masked_fill(is_bad[..., 0], math.nan)]
            factors += [x.masked_fill(is_bad, math.nan).contiguous() for x in vectors]
        return *factors, *[part.zero_() for part in self.fake(a)[len(factors) :]]


class _Eigh(_Decomposition):
    """Of (A + Aᴴ)/2."""

    def factors(self, a: Tensor) -> Parts:
        half = a * 0.5
        return tuple(torch.linalg.eigh(half + _adjoint(half)))

    def fake(self, a: Tensor) -> Parts:
        return a.real.new_empty(a.shape[:-1]), a.new_empty(a.shape), a.real.new_empty(a.shape)

    def keep(self, result: Parts, a: Tensor) -> tuple[Args, Args]:
        return result[:2], ()

    def backward(self, grads: Any, needed: Sequence[bool], w: Tensor, u: Tensor) -> Gradients:
        of_w, of_u, *of_parts = grads
        (hermitian,) = _total(of_parts, of_w, w, u)
        if of_u is not None:
            hermitian = hermitian + _over(packed(product(u.mH, of_u), -1), _gaps(w), w)
        return [out_of_bases((hermitian,), u, None)]

    def jvp(self, tangents: Any, w: Tensor, u: Tensor) -> Parts:
        (hermitian,) = into_bases(tangents[0], u, None)
        turn = unpacked(_over(hermitian, _gaps(w), w), -1, u)
        return _diagonal(hermitian), product(u, turn), hermitian


class _Svd(_Decomposition):
    """Of a matrix that is square or tall."""

    def factors(self, a: Tensor) -> Parts:
        u, s, vh = torch.linalg.svd(a, full_matrices=False)
        return s, u, _adjoint(vh)

    def fake(self, a: Tensor) -> Parts:
        *batch, _, n = a.shape
        factors = a.real.new_empty(*batch, n), a.new_empty(a.shape), a.new_empty(*batch, n, n)
        return *factors, *[a.real.new_empty(shape) for shape in _shapes_of_parts(a)]

    def keep(self, result: Parts, a: Tensor) -> tuple[Args, Args]:
        return result[:3], ()

    def backward(
        self, grads: Any, needed: Sequence[bool], s: Tensor, u: Tensor, v: Tensor
    ) -> Gradients:
        of_s, of_u, of_v, *of_parts = grads
        hermitian, skew, outside = _total(of_parts, of_s, s, u)
        for grad, vectors, sign in (of_u, u, 1), (of_v, v, -1):
            if grad is not None:
                turn = packed(product(vectors.mH, grad), -1)
                hermitian = hermitian + _over(turn, _gaps(s), s)
                skew = skew + sign * _over(turn, _sums(s), s)
        if of_u is not None and not is_square(u):
            outside = outside + _over(stacked(of_u), s[..., None, :], s)
        return [out_of_bases((hermitian, skew, outside), u, v)]

    def jvp(self, tangents: Any, s: Tensor, u: Tensor, v: Tensor) -> Parts:
        hermitian, skew, outside = parts = into_bases(tangents[0], u, v)
        together, apart = _over(hermitian, _gaps(s), s), _over(skew, _sums(s), s)
        of_u = product(u, unpacked(together + apart, -1, u))
        of_v = product(v, unpacked(together - apart, -1, v))
        if not is_square(u):
            of_u = of_u + unstacked(_over(outside, s[..., None, :], s), u)
        return _diagonal(hermitian), of_u, of_v, *parts


class _ScaleChange(Operator):
    """change·slope, for a change that is 0."""

    def compute(self, change: Tensor, slope: Tensor) -> Tensor:
        return self.fake(change, slope).zero_()

    def fake(self, change: Tensor, slope: Tensor) -> Tensor:
        return change.new_empty(torch.broadcast_tensors(change, slope)[0].shape)

    def keep(self, result: Tensor, change: Tensor, slope: Tensor) -> tuple[Args, Args]:
        return (slope,), (result.shape[-2],)

    def backward(self, grads: Any, needed: Sequence[bool], slope: Tensor, rows: int) -> Gradients:
        return [grads[0] * slope]

    def jvp(self, tangents: Any, slope: Tensor, rows: int) -> Tensor:
        if tangents[0] is None:
            return slope.new_zeros(*slope.shape[:-2], rows, slope.shape[-1])
        return tangents[0] * slope

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Any:
        return self.apply(*broadcast_batches(batch_dims, args))


class _Compose(_OfMatrices):
    """U·diag(values)·Vᴴ, plus the parts of a change, which are 0.

    It checks f(0) too, since only an op can look at a value in a compiled graph or under vmap.
    """

    def compute(self, values: Tensor, *args: Any) -> Tensor:
        *_, u, v, at_zero = args
        check_storages((values, u, v, at_zero))
        if at_zero is not None and (wrong := at_zero[at_zero.abs() > 0]).numel():
            raise ArgumentError(
                f"linalg.map_singular_values: f(0) must be 0, got {wrong[0].item():g}; "
                "a singular value of 0 has no definite vectors"
            )
        return product(u * values[..., None, :], _adjoint(u if v is None else v)).contiguous()

    def fake(self, values: Tensor, *args: Any) -> Tensor:
        *_, u, _, _ = args
        return u.new_empty(u.shape)

    def keep(self, result: Tensor, *args: Any) -> tuple[Args, Args]:
        return args[4:6], ()

    def backward(
        self, grads: Any, needed: Sequence[bool], u: Tensor, v: Tensor | None
    ) -> Gradients:
        parts = into_bases(grads[0], u, v)
        return [_diagonal(parts[0]), *parts]

    def jvp(self, tangents: Any, u: Tensor, v: Tensor | None) -> Tensor:
        parts = tangents[1 : 2 if v is None else 4]
        return out_of_bases(tuple(_total(parts, tangents[0], u.real, u)), u, v)


eigh = _Eigh("eigh", "(Tensor a) -> (Tensor, Tensor, Tensor)")
svd = _Svd("svd", "(Tensor a) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)")
scale_change = _ScaleChange("scale_change", "(Tensor change, Tensor slope) -> Tensor")
compose = _Compose(
    "compose",
    "(Tensor values, Tensor hermitian, Tensor? skew, Tensor? outside, Tensor u, Tensor? v, "
    "Tensor? at_zero) -> Tensor",
)
