"""A spectrogram's logarithms, with a floor under each clip's peak, in one launch on a GPU."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import stock
from .._core.context import check_storages, is_eager, is_plain
from .._core.plans import planned
from .._core.recorder import recorder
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
    kernels = None if x.is_cpu or not (is_eager() and is_plain(x)) else _native.kernels[x.device]
    framing, lengths = padded or (None, None)
    if kernels and kernels.gpu and x.dtype == torch.float32 and x.ndim > 1 and clip > 1:
        calls = _calls(x.shape, clip, rule, framing, 0 if lengths is None else lengths.numel())
        if calls and kernels.has(calls[0]):
            plan = _Plan(calls, padded is not None or not x.is_contiguous(), framing, in_torch)
            return _record(plan, x, lengths if lengths is None else lengths.contiguous())
    return masked(in_torch(x), padded)


class _Plan(NamedTuple):
    """For a `recorder`."""

    calls: tuple[KernelCall, ...]  # forward, and backward
    by_frame: bool  # whether each frame's bands are to lie side by side
    framing: Any
    in_torch: Callable[[Tensor], Tensor]

    def forward(self, x: Tensor, lengths: Tensor | None) -> Any:
        return self._launch(self.calls[0], lengths, x=x), (x, lengths)

    def backward(self, grad: Tensor, x: Tensor, lengths: Tensor | None) -> Any:
        check_storages((grad, x))
        return self._launch(self.calls[1], lengths, x=x, grad=grad), None

    def formula(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return masked(self.in_torch(x), None if lengths is None else (self.framing, lengths))

    def _launch(self, call: KernelCall, lengths: Tensor | None, **given: Tensor) -> Tensor:
        dense = {name: (t.mT if self.by_frame else t).contiguous() for name, t in given.items()}
        out = torch.empty_like(dense["x"])
        _native.kernels[out.device].launch(call, lengths=lengths, out=out, **dense)
        return out.transpose_(-1, -2) if self.by_frame else out  # in place, which makes no view


_record = recorder("logarithms")


class _Clips(NamedTuple):
    rows: int
    bands: int
    rows_per_length: int


@planned
def _calls(
    shape: Any, clip: int, rule: Logarithm, framing: Framing | None, lengths: int
) -> tuple[KernelCall, ...]:
    """There are none for a few long clips, since one block walks each."""
    count, total, (bands, frames) = math.prod(shape[-clip:]), math.prod(shape), shape[-2:]
    if not 0 < count**2 <= 2**19 * total < 2**50:
        return ()
    framing, rows = framing or Framing(1, 1, frames, 0, 1, 1, 0), total // (bands * frames)
    if framing.frames != frames or rows % max(lengths, 1) or not framing.fits_32_bits():
        return ()
    numbers = [framing, _Clips(count // (bands * frames), bands, rows // max(lengths, 1)), rule]
    array, ends = Array(torch.float32, (total,)), Array(torch.int64, (lengths,), False, lengths > 0)
    sizes: Any = {"threads": total // count * _THREADS, "block": (_THREADS, 0), "trial": _trial}

    def call(grad: Array) -> KernelCall:
        arrays = {"x": array, "grad": grad, "lengths": ends, "out": array}
        return KernelCall("Decibels", array.dtype, numbers, arrays, cpp_type="Decibels", **sizes)

    return call(array._replace(is_used=False)), call(array)


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    x, grad = (sample(like, seed).view(2, 50, 45) for seed in (0, 1))
    forward, backward = _calls(x.shape, 2, Logarithm(2.0, 0.0, 1.0, 0.1, 0.5), None, 0)
    outs = [torch.empty_like(x) for _ in range(2)]
    run(forward, x=x, out=outs[0])
    run(backward, x=x, grad=grad, out=outs[1])
    peak = x.amax((1, 2), keepdim=True)
    is_under, is_peak = x < peak / 2, x == peak
    pull = (grad * is_under).sum((1, 2), keepdim=True) / is_peak.sum((1, 2), keepdim=True)
    return outs, [
        2 * stock.log(x.maximum(peak / 2)) - 1,
        2 * (grad * ~is_under + pull * is_peak) / x,
    ]
