"""The ops that take a matrix apart, and put a function of it together.

Beside its factors, a decomposition returns the parts of a change, as in `bases`. They are zeros,
whose derivative is that of the matrix. A mapped function is a Taylor series in those parts, with
the bases held `still`, so no derivative meets the poles of the vectors. Otherwise the vectors turn,
as for `principal_eigh` and in programs that earlier releases exported.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import stock
from .._core.autograd import Args, Gradients, Operator, batch_first, broadcast_batches
from .._core.context import check_storages, is_differentiating
from .._core.errors import ArgumentError
from .._core.torch_internals import assert_async
from .bases import (
    Parts,
    adjoint,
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


def where_supported(function: Callable[..., Any], a: Tensor, **options: Any) -> Parts:
    """A decomposition; on the CPU if the device has none, as Apple's has no eigh in torch 2.13."""
    try:
        return tuple(function(a, **options))
    except NotImplementedError:
        return tuple([x.to(a.device) for x in function(a.cpu(), **options)])


def _held(factors: Parts, still: bool) -> Parts:
    return tuple([x.detach() for x in factors]) if still else factors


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


class OfMatrices(Operator):
    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Any:
        pairs = zip(args, batch_dims, strict=True)
        return self.apply(
            *[batch_first(x, d, size) if isinstance(x, Tensor) else x for x, d in pairs]
        )


class _Decomposition(OfMatrices):
    def factors(self, a: Tensor) -> Parts:
        """The values, and then the vectors."""
        raise NotImplementedError

    def compute(self, a: Tensor, *_: Any) -> Parts:
        check_storages((a,))
        if not a.numel():
            return tuple([x.zero_() for x in self.fake(a)])
        # A GPU's solvers do not converge on tiny numbers. A power of two scales them exactly.
        parts = torch.view_as_real(a).flatten(-2) if a.is_complex() else a
        peak, tiny = parts.abs().amax((-2, -1), keepdim=True), torch.finfo(a.dtype).tiny
        unit = stock.log2(peak.clamp(tiny, 1 / tiny)).floor().exp2()
        scaled, is_bad = a * (1 / unit), ~peak.isfinite()
        if not is_bad.any():
            values, *vectors = self.factors(scaled)
        else:  # torch raises for a whole batch if one matrix is not finite
            values, *vectors = self.factors(scaled.masked_fill(is_bad, 0))
            unit, *vectors = (x.masked_fill(is_bad, math.nan) for x in (unit, *vectors))
        factors = [x.contiguous() for x in (values * unit[..., 0], *vectors)]
        return *factors, *[part.zero_() for part in self.fake(a)[len(factors) :]]


class _Eigh(_Decomposition):
    """Of (A + Aᴴ)/2. If k is given, only the last k values and vectors may be used."""

    def factors(self, a: Tensor) -> Parts:
        w, u = where_supported(torch.linalg.eigh, a + adjoint(a))
        return w * 0.5, u

    def fake(self, a: Tensor, *_: Any) -> Parts:
        return a.real.new_empty(a.shape[:-1]), a.new_empty(a.shape), a.real.new_empty(a.shape)

    def keep(self, result: Parts, a: Tensor, still: bool = False, k: int = 0) -> tuple[Args, Args]:
        return (*_held(result[:2], still), result[2] if k else None), (k,)

    def backward(self, grads: Any, needed: Sequence[bool], *kept: Any) -> Gradients:
        (of_w, of_u, *of_parts), (w, u, _, k) = grads, kept
        (hermitian,) = _total(of_parts, of_w, w, u)
        if of_u is not None:
            hermitian = hermitian + _turn(packed(product(u.mH, of_u), -1), 1, *kept)
        return [out_of_bases((_up_to_second(hermitian, w, k),), u, None)]

    def jvp(self, tangents: Any, *kept: Any) -> Parts:
        w, u, _, k = kept
        hermitian = _up_to_second(into_bases(tangents[0], u, None)[0], w, k)
        turn = unpacked(_turn(hermitian, -1, *kept), -1, u)
        return _diagonal(hermitian), product(u, turn), hermitian


def _are_near(w: Tensor, k: int) -> Tensor:
    """The pairs of nearly equal values, among all but the last k."""
    n, limit = w.shape[-1], torch.finfo(w.dtype).eps ** (1 / 3) * largest(w)
    index = torch.arange(n, device=w.device)
    is_pair = (index != index[:, None]) & (index.maximum(index[:, None]) < n - k)
    return is_pair & (_gaps(w).abs() <= limit)


def _turn(x: Tensor, sign: int, w: Tensor, u: Tensor, change: Tensor | None, k: int) -> Tensor:
    """x over the gaps. The result is packed with this `sign`.

    Vectors of near values do not turn towards each other. Instead the change R between them, which
    is 0, enters (λ − Λ − R)⁻¹ to the first order, as a second derivative needs.
    """
    if change is None:
        return _over(x, _gaps(w), w)
    are_near = _are_near(w, k)
    gaps = _gaps(w).masked_fill(are_near, 0)
    turn = _over(x, gaps, w)
    if not is_differentiating():
        return turn
    again = product(unpacked(change * are_near, 1, u), unpacked(turn, sign, u))
    return turn + _over(2 * packed(again, -sign), gaps, w)


def _up_to_second(change: Tensor, w: Tensor, k: int) -> Tensor:
    """A first derivative of `principal_eigh`, which refuses the further ones that it lacks."""
    if not (k and is_differentiating()):
        return change
    is_pole = (_over(w.new_ones(()), _gaps(w.detach()), w.detach())[..., -k:] == 0).sum(-2) > 1
    op = "linalg.principal_eigh"
    second = f"{op}: a returned eigenvalue is repeated, so there is no second derivative"
    third = f"{op}: derivatives above the second are not supported where eigenvalues nearly tie"
    zeros = refuse.apply(w, is_pole, 1, second) + refuse.apply(w, _are_near(w, k), 2, third)
    return change * (1 + zeros[..., None])


class _Svd(_Decomposition):
    """Of a matrix that is square or tall."""

    def factors(self, a: Tensor) -> Parts:
        u, s, vh = where_supported(torch.linalg.svd, a, full_matrices=False)
        return s, u, adjoint(vh)

    def fake(self, a: Tensor, *_: Any) -> Parts:
        batch, n = a.shape[:-2], a.shape[-1]
        factors = a.real.new_empty(*batch, n), a.new_empty(a.shape), a.new_empty(*batch, n, n)
        return *factors, *[a.real.new_empty(shape) for shape in _shapes_of_parts(a)]

    def keep(self, result: Parts, a: Tensor, still: bool = False) -> tuple[Args, Args]:
        return _held(result[:3], still), ()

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
    """change·slope, for a change that is 0. So the slope's own gradient is 0, and is needed only
    for a second derivative in `still` bases."""

    def compute(self, change: Tensor, slope: Tensor, still: bool = False) -> Tensor:
        return self.fake(change, slope).zero_()

    def fake(self, change: Tensor, slope: Tensor, still: bool = False) -> Tensor:
        return change.new_empty(torch.broadcast_tensors(change, slope)[0].shape)

    def keep(self, result: Tensor, change: Tensor, slope: Tensor, still: bool = False) -> Any:
        return (change if still else None, slope), (result.shape[-2],)

    def backward(self, grads: Any, needed: Sequence[bool], *kept: Any) -> Gradients:
        (grad,), (change, slope, _) = grads, kept
        if change is not None and needed[1] and is_differentiating():
            return grad * slope, (grad * change).sum_to_size(slope.shape)
        return [grad * slope]

    def jvp(self, tangents: Any, change: Tensor | None, slope: Tensor, rows: int) -> Tensor:
        if tangents[0] is None:
            first = slope.new_zeros(*slope.shape[:-2], rows, slope.shape[-1])
        else:
            first = tangents[0] * slope
        return first if change is None or tangents[1] is None else first + change * tangents[1]

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Any:
        return self.apply(*broadcast_batches(batch_dims, args))


class _Refuse(OfMatrices):
    """Zeros like x, whose derivative of the given order is an error if any of `where` is set.

    Only an op can look at a value in a compiled graph or under vmap.
    """

    def compute(self, x: Tensor, where: Tensor | None, order: int, message: str) -> Tensor:
        if order == 0:
            check_storages((where,))
            if where is not None and not where.is_cpu:
                assert_async(~where.any(), message)
            elif where is None or where.any():
                raise ArgumentError(message)
        return self.fake(x).zero_()

    def fake(self, x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    def backward(self, grads: Any, needed: Sequence[bool], *kept: Any) -> Gradients:
        is_idle = kept[2] > 1 and not is_differentiating()
        return [None if is_idle else self.jvp(grads, *kept)]

    def jvp(self, tangents: Any, x: Tensor, where: Tensor | None, order: int, message: str) -> Any:
        return tangents[0] * self.apply(x, where, order - 1, message)


class _Compose(OfMatrices):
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
        return product(u * values[..., None, :], adjoint(u if v is None else v)).contiguous()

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


eigh = _Eigh("eigh", "(Tensor a, bool still=False, int k=0) -> (Tensor, Tensor, Tensor)")
svd = _Svd(
    "svd", "(Tensor a, bool still=False) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)
scale_change = _ScaleChange(
    "scale_change", "(Tensor change, Tensor slope, bool still=False) -> Tensor"
)
refuse = _Refuse("refuse", "(Tensor x, Tensor? where, int order, str message) -> Tensor")
compose = _Compose(
    "compose",
    "(Tensor values, Tensor hermitian, Tensor? skew, Tensor? outside, Tensor u, Tensor? v, "
    "Tensor? at_zero) -> Tensor",
)
