"""Runs a loss's formula over two signals' spectra, and differentiates it, in bounded memory.

Long signals go one block of frames at a time, and backward computes each block again. On a CPU, a
fused twin of the formula also turns its gradients back into signals as it goes, so that backward
only scales those and adds them up.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.autograd import (
    Args,
    Gradients,
    Operator,
    batch_first,
    check_storages,
    define,
    is_differentiating,
    is_ordinary,
)
from ..._core.derivatives import pull_back, push_forward
from ..._core.plans import Plan
from ..._fft.edges import weigher
from ..._native.frames import Framing
from ..._native.sweep import Job
from ..._pointwise import magnitude
from ..frames import Windows, add_waves, blocks, is_small, spectra, sweep
from ..operators import analysis
from .call import ON_GPU, Call, Loss
from .gpu import has_gpu_twin, plan_on_gpu


class _Terms(Operator):
    """The sums `(rows, terms)`; and from a twin, their gradients by x, `(rows, count, samples)`."""

    def fake(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = Call(*args)
        (terms, moved), (rows, samples) = Loss.named[call.name].terms(*call.options), call.x.shape
        has_signals = call.side == ON_GPU + 1 or (call.side == 1 and call.is_fused())
        signals = call.x.new_empty(moved if has_signals else 0, rows, samples)
        return call.x.new_empty(rows, terms), signals.transpose(0, 1)

    def portable(self, *args: Any) -> Tensor:
        """Just the sums, from whole spectra."""
        call = Call(*args)
        x, y = (analysis(s, call.window[None], Framing(*call.geometry)) for s in call[:2])
        return call.sums(x, y, slice(None), call.weight)

    def plan(self, *args: Any) -> Plan:
        call = Call(*args)
        return plan_on_gpu(call) if call.side >= ON_GPU else self._run_here

    def _run_here(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = Call(*args)
        sums, signals = (result.zero_() for result in self.fake(*args))
        if not call.is_fused():
            with torch.no_grad():
                for block, (x, y), weight in call.blocks():
                    sums[block.rows] += call.sums(x, y, block.rows, weight)
            return sums, signals

        framing = Framing(*call.geometry)
        terms = call.x.new_empty(*sums.shape, framing.frames)
        units = [] if call.unit is None else [unit[:, None] for unit in call.units()]
        given = torch.stack(torch.broadcast_tensors(call.weight, *units), 1)
        job = Job(call.name, call.options, framing, call.window, call[:2], signals.unbind(1))
        floors = call.floor.contiguous()
        sweep(job._replace(filters=call.filters, floors=floors, given=given, output=terms))
        return terms.sum(-1), signals

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        call = Call(*args)
        return (result[1], *call[10:], *call[:6]), call[6:10]

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        signals, grad = kept[0], grads[0]
        if signals.shape[1] and not (needed[1] or is_differentiating()):
            check_storages((grad, signals))
            return [(signals * grad[:, : signals.shape[1], None]).sum(1)]
        check_storages((*grads, *kept))
        call = Call(*kept[4:], *kept[1:4])
        if is_differentiating() or not is_ordinary(grad):
            return pull_back(self.portable, [grad], call, needed[:2])[:2]

        framing, halves = Framing(*call.geometry), Windows(call.window[None], 0.5)
        totals = [
            torch.zeros_like(call.x, memory_format=torch.contiguous_format) if want else None
            for want in needed[:2]
        ]
        for block, pair, weight in call.blocks():
            sums = functools.partial(call.sums, rows=block.rows, weight=weight)
            for total, part in zip(
                totals, pull_back(sums, [grad[block.rows]], pair.unbind(), needed[:2]), strict=False
            ):
                if total is not None and part is not None:  # the adjoint of `spectra`
                    part = weigher(part, framing.size, 1.0, 2.0)(part)
                    add_waves(total[block.rows], part, halves, framing, block.frames, False)
        return totals

    def jvp(self, tangents: Gradients, kept: Args) -> tuple[Tensor, Tensor]:
        call = Call(*kept[4:], *kept[1:4])
        given = [*tangents[:2], *[None] * (len(call) - 2)]
        return push_forward(self.portable, given, call, self.fake(*call)[0]), torch.zeros_like(
            kept[0]
        )

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Any:
        return _over_rows(self.apply, size, dims, args, by_row=(0, 1, 2, 3, 10, 11, 12))


_TERMS = _Terms(
    "spectral_terms",
    "(Tensor x, Tensor y, Tensor floor, Tensor weight, Tensor window, Tensor? filters,"
    " SymInt[] framing, str measure, float[] options, int side, Tensor? unit=None,"
    " Tensor? batch_unit=None, Tensor? target_floor=None) -> (Tensor, Tensor)",
)


def spectral_terms(call: Call) -> Tensor:
    """The loss's terms, summed over each row's frames. Only x and y get gradients."""
    side = int(torch.is_grad_enabled() and call.x.requires_grad and not call.y.requires_grad)
    if not torch.compiler.is_compiling() and is_ordinary(call.x) and not call.is_fused():
        if has_gpu_twin(call):
            side += ON_GPU
        elif is_small(call.x, Framing(*call.geometry)):
            return _TERMS.portable(*call)  # its spectra may as well be kept for backward
    return _TERMS.apply(*call[:9], side, *call[10:])[0]


def _peak(signal: Tensor, weight: Tensor, window: Tensor, geometry: Args) -> Tensor:
    framing, peak = Framing(*geometry), signal.new_zeros(len(signal))
    for block in blocks(signal, framing):
        sizes = magnitude.abs(spectra([signal], Windows(window[None]), framing, block)).amax(-1)
        peak[block.rows] = torch.maximum(peak[block.rows], (sizes * weight[block]).amax(-1))
    return peak


def _over_rows(op: Any, size: int, dims: Sequence[Any], args: Args, by_row: Sequence[int]) -> Any:
    """The vmap rule of an op that works row by row on the arguments at the positions `by_row`."""
    pairs = list(zip(args, dims, strict=True))
    if any(isinstance(d, int) for i, d in enumerate(dims) if i not in by_row):
        results = [  # each call has its own window or filters
            op(*[a.select(d, i) if isinstance(d, int) else a for a, d in pairs])
            for i in range(size)
        ]
        return tuple([torch.stack(parts) for parts in zip(*results, strict=True)])
    folded = [
        batch_first(a, d, size).flatten(0, 1) if i in by_row and a is not None else a
        for i, (a, d) in enumerate(pairs)
    ]
    rows = batch_first(args[0], dims[0], size).shape[:2]
    return tuple([result.unflatten(0, rows) for result in op(*folded)])


def _peak_of_each(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    (peaks,) = _over_rows(lambda *a: (spectral_peak(*a),), info.batch_size, dims, args, (0, 1))
    return peaks, 0


# Each row's largest magnitude in the frames that count. It has no derivative.
spectral_peak = define(
    "spectral_peak",
    "(Tensor signal, Tensor weight, Tensor window, SymInt[] framing) -> Tensor",
    _peak,
    lambda signal, *_: signal.new_empty(signal.shape[0]),
    _peak_of_each,
)
