"""A spectrogram's logarithms, with a floor under each clip's peak, in one launch on a GPU."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import stock
from .._core.context import check_storages, is_eager, is_plain
from .._core.derivatives import pull_back
from .._core.plans import planned
from .._core.torch_internals import apply_without_transforms
from .._native.interface import Array, KernelCall, Real, Run
from .._native.trials import sample
from .framing import Framing
from .lengths import of_clips, without_later_frames

_THREADS = 1024  # as in csrc/cuda/decibels.cuh
Padded = tuple[Framing, Tensor] | None  # how a padded batch was framed, and its lengths


class Logarithm(NamedTuple):
    """multiplier·log(max(x + offset, least, share·peak)) − shift"""

    multiplier: Real = 1.0
    offset: Real = 0.0
    shift: Real = 0.0
    least: Real = 0.0
    share: Real = 0.0


def masked(x: Tensor, padded: Padded) -> Tensor:
    """`(..., bands, frames)`, with zeros in each clip's later frames."""
    if padded is None:
        return x
    rows = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
    counts = of_clips(*padded, rows.shape[0]).frames
    return without_later_frames(rows.mT, counts).mT.reshape(x.shape)


def logarithms(
    x: Tensor, clip: int, rule: Logarithm, padded: Padded, in_torch: Callable[[Tensor], Tensor]
) -> Tensor:
    """`in_torch(x)`, which must follow the `rule`, `masked`. A clip has `clip` dimensions."""

    def plain(x: Tensor) -> Tensor:
        return masked(in_torch(x), padded)

    kernels = None if x.is_cpu or not (is_eager() and is_plain(x)) else _native.kernels[x.device]
    if not (kernels and kernels.gpu and x.dtype == torch.float32 and x.ndim > 1 and clip > 1):
        return plain(x)
    framing, lengths = padded or (None, None)
    call = _plan(x.shape, clip, rule, framing, 0 if lengths is None else lengths.numel(), False)
    if not (call and kernels.has(call)):
        return plain(x)
    by_frame = padded is not None or not x.is_contiguous()
    return _record(x, lengths, (clip, rule, framing, by_frame, plain))


class SafeLogarithms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, lengths: Tensor | None, job: Any) -> Tensor:
        ctx.job = job
        ctx.save_for_backward(x, lengths)
        return _launch(x, None, lengths, *job[:-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        check_storages((grad, *ctx.saved_tensors))
        if is_eager() and is_plain(grad) and not torch.is_grad_enabled():
            x, lengths = ctx.saved_tensors
            return _launch(x, grad, lengths, *ctx.job[:-1]), None, None
        return pull_back(ctx.job[-1], [grad], ctx.saved_tensors[:1], [True])[0], None, None


_record = apply_without_transforms(SafeLogarithms)


def _launch(x: Tensor, grad: Any, lengths: Any, *job: Any) -> Tensor:
    (clip, rule, framing, by_frame), count = job, 0 if lengths is None else lengths.numel()
    call = _plan(x.shape, clip, rule, framing, count, grad is not None)
    assert call is not None
    order = [*range(x.ndim - 2), x.ndim - 1 - (not by_frame), x.ndim - 1 - by_frame]
    out = torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)
    given = {"x": x, "grad": grad, "out": out}
    dense = {k: (t.mT if by_frame else t).contiguous() for k, t in given.items() if t is not None}
    lengths = lengths if lengths is None else lengths.contiguous()
    _native.kernels[x.device].launch(call, lengths=lengths, **dense)
    return out


class _Clips(NamedTuple):
    rows: int
    bands: int
    rows_per_length: int


@planned
def _plan(
    shape: Any, clip: int, rule: Logarithm, framing: Framing | None, lengths: int, has_grad: bool
) -> KernelCall | None:
    """None for a few long clips, since one block walks each."""
    count, total, (bands, frames) = math.prod(shape[-clip:]), math.prod(shape), shape[-2:]
    if not 0 < count**2 <= 2**19 * total < 2**50:
        return None
    framing, rows = framing or Framing(1, 1, frames, 0, 1, 1, 0), total // (bands * frames)
    if framing.frames != frames or rows % max(lengths, 1) or not framing.fits_32_bits():
        return None
    numbers = _Clips(count // (bands * frames), bands, rows // max(lengths, 1))
    array = Array(torch.float32, (total,))
    arrays = {"x": array, "grad": array._replace(is_used=has_grad)}
    arrays |= {"lengths": Array(torch.int64, (lengths,), is_used=lengths > 0), "out": array}
    sizes: Any = {"threads": total // count * _THREADS, "block": (_THREADS, 0), "trial": _trial}
    return KernelCall(
        "Decibels", array.dtype, [framing, numbers, rule], arrays, cpp_type="Decibels", **sizes
    )


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    x, grad = (sample(like, seed).view(2, 50, 45) for seed in (0, 1))
    rule, outs = Logarithm(2.0, 0.0, 1.0, 0.1, 0.5), [torch.empty_like(x) for _ in range(2)]
    for out, given in zip(outs, (None, grad), strict=True):
        call = _plan(x.shape, 2, rule, None, 0, given is not None)
        run(call, x=x, grad=given, out=out)
    peak = x.amax((1, 2), keepdim=True)
    is_under, is_peak = x < peak / 2, x == peak
    pull = (grad * is_under).sum((1, 2), keepdim=True) / is_peak.sum((1, 2), keepdim=True)
    return outs, [
        2 * stock.log(x.maximum(peak / 2)) - 1,
        2 * (grad * ~is_under + pull * is_peak) / x,
    ]
