"""The slope (f(a) − f(b))/(a − b) between two values, also where they meet, from f′ and f″."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.context import is_static, may_be_differentiated
from .._core.torch_internals import is_jit_tracing, is_transforming

Elementwise = Callable[[Tensor], Tensor]


class Points(NamedTuple):
    """Values, with f, f′ and f″ there."""

    x: Tensor
    f: Tensor
    f1: Tensor
    f2: Tensor

    def mirrored(self, zeros: int) -> "Points":
        """These falling values, their negatives, and some zeros, for an f that is odd.

        f′(0) counts only if the least value is close to 0, so that value's slope serves for it.
        """
        x, f, f2 = (
            torch.constant_pad_nd(torch.cat([t, -t], -1), (0, zeros))
            for t in (self.x, self.f, self.f2 * self.x.sign())
        )
        at_zero = self.f1[..., -1:].expand(*x.shape[:-1], zeros)
        return Points(x, f, torch.cat([self.f1, self.f1, at_zero], -1), f2)


def _by_transforms(f: Elementwise, x: Tensor) -> tuple[Tensor, Tensor]:
    def slope(x: Tensor) -> Tensor:
        return torch.func.vjp(f, x)[1](torch.ones_like(x))[0]

    f1, pull = torch.func.vjp(slope, x)[:2]
    return f1, pull(torch.ones_like(x))[0]


def _by_autograd(f: Elementwise, x: Tensor) -> tuple[Tensor, Tensor]:
    def slope(y: Tensor, **graph: Any) -> Tensor:
        if not y.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(y, x, torch.ones_like(x), materialize_grads=True, **graph)[0]

    with contextlib.ExitStack() as stack, torch.enable_grad():
        # Or a checkpoint around us would be run again, and anomaly mode would refuse an unused NaN.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x))
        if torch.is_anomaly_enabled():
            stack.enter_context(torch.autograd.set_detect_anomaly(False))
        x = x.detach().requires_grad_()
        f1 = slope(f(x), create_graph=True)
        return f1, slope(f1, retain_graph=True)


def points_of(f: Elementwise, values: Tensor, mapped: Tensor, at: Tensor) -> Points | None:
    """With f's derivatives `at` the values; or None, if torch cannot take them here."""
    if is_transforming():
        f1, f2 = _by_transforms(f, at)
    elif torch.compiler.is_compiling() or is_jit_tracing():
        return None
    else:
        try:
            f1, f2 = _by_autograd(f, at)
        except RuntimeError:  # f has no second derivative
            return None
    return Points(values, mapped, f1 if may_be_differentiated(mapped) else f1.detach(), f2.detach())


class Pairs(NamedTuple):
    slope: Tensor
    is_close: Tensor  # f′ and f″ tell more of f between the two than its differences do
    run: Tensor
    missed: Tensor  # the part of f′'s change that the mean of f″ does not account for
    misfit: Tensor  # and of f's change, that f′ does not
    round_off: Tensor  # of f


def batch_last(x: Tensor) -> Tensor:
    """(..., 1, n), with the batch innermost in memory if n is small, as torch is slow along it."""
    if is_static(x.shape[-1]) and x.shape[-1] > 32:
        return x[..., None, :]
    return x.movedim(-1, 0).contiguous().movedim(0, -1)[..., None, :]


def batch_first_again(x: Tensor) -> Tensor:
    """Back from that layout. torch transposes two dimensions much faster than three."""
    return x.flatten(-2).contiguous().view_as(x)


def pairs_of(points: Points, rows: int, norm: Tensor) -> Pairs:
    """Between each of the first `rows` values and each value. Where they are close, the slope is
    the mean of f′ by the corrected trapezoid rule, if that agrees with f to round-off."""
    x, f, f1, f2 = map(batch_last, points)
    f2 = f2.nan_to_num(0, 0, 0)

    def minus(t: Tensor) -> Tensor:
        return t[..., :rows].mT - t

    def plus(t: Tensor) -> Tensor:
        return t[..., :rows].mT + t

    run, rise = minus(x), minus(f)
    smooth = plus(f1 * 0.5).addcmul(run, minus(f2), value=-1 / 12)
    f, f1, unit = f.detach(), f1.detach(), 4 * torch.finfo(x.dtype).eps
    misfit = rise.detach().addcmul(run, smooth.detach(), value=-1).abs_()
    missed = minus(f1).addcmul(run, plus(f2), value=-0.5).abs_()

    # A misfit may also be the round-off of the values, or of a 1 that f hides, as 1 − exp(−x) does.
    size = f.abs() + (f1 * x).abs()
    hidden = (f1 / f2 * f1).abs().clamp(max=1).masked_fill(f2 == 0, 0)
    most = size + f1.abs() * norm + hidden
    round_off = plus(unit * size)
    is_close = (misfit <= plus(unit * most)) & ((missed * run).abs_() <= misfit.maximum(round_off))
    is_close = is_close | ~run.bool()
    divisor = run.masked_fill(is_close, 1) if may_be_differentiated(points.f) else run
    slope = torch.where(is_close, smooth, rise / divisor)
    return Pairs(slope, is_close, run, missed, misfit, round_off)
