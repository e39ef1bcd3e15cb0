"""The second derivative of U·f(Λ)·Uᴴ, in a form that has no pole at ties.

In the eigenbasis, along two changes x and y, it is P + Pᴴ, where P_ij = Σ_k f[i, k, j]·x_ik·y_kj,
and f[i, k, j] is f's second divided difference at three eigenvalues. U·f(Σ)·Vᴴ is a corner of that
function of [[0, A], [Aᴴ, 0]], with f made odd.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.autograd import Gradients
from .._core.context import check_storages, is_differentiating
from .bases import adjoint, is_square, product
from .operators import OfMatrices, where_supported
from .slopes import Points, pairs_of


def _in_eigenbasis(x: Tensor, y: Tensor, points: Points) -> Tensor:
    norm, unit = points.x.abs().amax(-1)[..., None, None], 4 * torch.finfo(x.dtype).eps
    slope, is_close, gap, missed, misfit, round_off = pairs_of(points, x.shape[-1], norm)
    row, column = points.f2[..., None], points.f2[..., None, :]
    # Where f″ changes its sign it may jump, as an odd function's does at 0.
    jump = (gap * (row - column)).abs().masked_fill(row.sign() * column.sign() >= 0, 0)
    is_close &= ~(jump * gap.abs() > misfit.maximum(round_off))
    # A gap is no use either if it is round-off, or if the slopes' round-off outweighs their change.
    steepest = slope.abs().amax(-1, keepdim=True)
    is_close |= missed + jump + misfit / gap.abs() <= unit * steepest.maximum(steepest.mT)
    is_close |= gap.abs() <= unit * norm
    over_gap = 1 / gap.masked_fill(is_close, math.inf)
    sloped, turn, near = slope * y, over_gap * x, is_close * x

    # i is far from j: f[i, k, j] = (f[i, k] − f[k, j])/(λi − λj).
    apart = over_gap * (product(slope * x, y) - product(x, sloped))
    # i is close to j and far from k: (f[i, j] − f[k, j])/(λi − λk).
    beside = slope * product(turn, y) - product(turn, sloped)
    # All are close: half the mean of f″.
    within = ((row + column) * product(near, y) + product(near * column, y)) / 6
    half = torch.where(is_close, beside + within, apart)
    return half + adjoint(half)


def _second_derivative(x: Tensor, y: Tensor, u: Tensor, v: Tensor | None, points: Points) -> Tensor:
    left, right, share = u, u, 0.5
    if v is not None:
        # The vectors of +Σ, of −Σ, and of as many zeros as the two changes reach.
        null = u[..., :0]
        if not is_square(u):
            reached = torch.cat([u, product(x, v), product(y, v)], -1)
            null = where_supported(torch.linalg.qr, reached)[0][..., u.shape[-1] :]
        left, share = torch.cat([u, u, null * 2**0.5], -1) * 0.5, 1.0
        right = torch.constant_pad_nd(torch.cat([v, -v], -1), (0, null.shape[-1]))
        points = points.mirrored(null.shape[-1])
    halves = [product(adjoint(left), product(change, right)) * share for change in (x, y)]
    x, y = (half + adjoint(half) for half in halves)
    return product(product(left, _in_eigenbasis(x, y, points)), adjoint(right))


class _Curvature(OfMatrices):
    """The second derivative along x and y; or with no y, half of that along x and x.

    It is its own adjoint in either. If `is_zero`, x is 0 and is there for its derivative, so the
    work is done only when a second derivative is really taken.
    """

    def compute(self, x: Tensor, y: Tensor | None, *args: Any) -> Tensor:
        u, v, points, is_zero = args
        check_storages((x, y, *args))
        if is_zero or y is None or not x.numel():
            return self.fake(x).zero_()
        if points is None:
            op = "map_eigenvalues" if v is None else "map_singular_values"
            raise RuntimeError(
                f"linalg.{op}: a second derivative needs that of f, which torch could not take "
                "here; call it outside any exported graph, with an f that is twice differentiable"
            )
        return _second_derivative(x, y, u, v, Points(*points.unbind(-1))).contiguous()

    def fake(self, x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.shape)

    def _along(self, i: int, change: Tensor, x: Tensor, y: Tensor | None, *args: Any) -> Tensor:
        """The derivative by x, or if i is 1 by y."""
        if i == 1 or y is None:
            return self.apply(x, change, *args)
        return self.apply(change, y, *args[:-1], False)

    def backward(self, grads: Any, needed: Sequence[bool], *kept: Any) -> Gradients:
        is_idle = kept[-1] and not is_differentiating()  # a zero will then do nothing
        skipped = is_idle and kept[1] is None, is_idle
        return [
            self._along(i, grads[0], *kept) if needed[i] and not skipped[i] else None
            for i in (0, 1)
        ]

    def jvp(self, tangents: Any, *kept: Any) -> Tensor:
        terms = [self._along(i, t, *kept) for i, t in enumerate(tangents[:2]) if t is not None]
        return functools.reduce(torch.add, terms)


curvature = _Curvature(
    "curvature",
    "(Tensor x, Tensor? y, Tensor u, Tensor? v, Tensor? points, bool is_zero) -> Tensor",
)
