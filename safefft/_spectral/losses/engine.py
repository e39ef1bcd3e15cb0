"""Runs a loss's formula over two signals' spectra, and differentiates it, in bounded memory.

Long signals go one block of frames at a time, and backward computes each block again. A fused twin
of the formula also turns its slopes back into signals as it goes, so that backward only scales
those and adds them up.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import onnx
from ..._core.autograd import Args, Gradients, Operator, batch_first, define
from ..._core.context import check_storages, is_differentiating, is_eager, is_plain
from ..._core.derivatives import pull_back, push_forward
from ..._fft.edges import weighed
from ..._pointwise import magnitude
from ..frames import Window, add_waves, blocks, is_one_block, spectra
from ..framing import Framing
from .call import Call, Loss, Resolution, Sizes
from .twins import add_slopes, by_row, swept


class _Terms(Operator):
    """The sums `(rows, resolutions, terms)`; and for a loss with a twin, the slopes by x of the
    first few, `(rows, resolutions, count, samples)`."""

    def fake(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = Call(*args)
        (terms, count), resolutions = call.counts(), len(Sizes.each(call.sizes))
        count = count if call.is_for_the_sweep() else 0
        slopes = by_row(call.x.new_empty(resolutions * count, *call.x.shape), resolutions, count)
        return call.x.new_empty(call.x.shape[0], resolutions, terms), slopes

    def portable(self, *args: Any) -> Tensor:
        """Just the sums, from whole spectra."""
        call = Call(*args)
        loss, each = Loss.named[call.name], call.resolutions()
        sums = [loss.sums(call.whole_spectra(r), call.options, r.weight, r.divisor) for r in each]
        return torch.stack(sums, 1)

    def compute(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = Call(*args)
        check_storages((call.windows, call.filters))
        if call.is_for_the_sweep() and (results := swept(call)) is not None:
            return results
        check_storages(args)
        sums, slopes = self.fake(*args)
        # `fake` has promised slopes even if a GPU's twin then fails its trial. They need autograd,
        # which a registered op has left behind.
        with torch.inference_mode(sums.is_inference()), torch.no_grad():
            sums.zero_(), slopes.zero_()
            for i, r in enumerate(call.resolutions()):
                for block, (x, y), weight in call.blocks(r):
                    sums[block.rows, i] += call.sums(r, x, y, block.rows, weight)
                for term in range(slopes.shape[2]):
                    grad = torch.zeros_like(sums[:, i])
                    grad[:, term] = 1
                    _add_gradients(call, r, grad, [slopes[:, i, term], None])
        return sums, slopes

    def keep(self, result: Any, *args: Any) -> tuple[Args, Args]:
        (_, slopes), (tensors, options) = result, super().keep(result, *args)
        return (slopes, *tensors), options

    def backward(self, grads: Any, needed: Sequence[bool], slopes: Tensor, *args: Any) -> Gradients:
        (grad, _), (needs_x, needs_y, *_) = grads, needed
        if slopes.shape[2] and not (needs_y or is_differentiating()):
            check_storages((grad, slopes))
            return [add_slopes(slopes, grad)]
        check_storages((grad, *args))
        resolved: list[Any] = [a.resolve_neg() if isinstance(a, Tensor) else a for a in args]
        call, grad, wanted = Call(*resolved), grad.resolve_neg(), (needs_x, needs_y)
        tensors = [t for t in (grad, *call) if isinstance(t, Tensor)]
        if is_differentiating() or not (is_eager() and all(map(is_plain, tensors))):
            return pull_back(self.portable, [grad], call, wanted)
        totals = [call.x.new_zeros(call.x.shape) if want else None for want in wanted]
        for r, own in zip(call.resolutions(), grad.unbind(1), strict=True):
            _add_gradients(call, r, own, totals)
        return totals

    def jvp(self, tangents: Gradients, slopes: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
        of_signals = [*tangents[:2], *[None] * (len(args) - 2)]
        pushed = push_forward(self.portable, of_signals, args, self.fake(*args)[0])
        return pushed, torch.zeros_like(slopes)

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Any:
        return _over_rows(self.apply, size, batch_dims, args, Call._fields.index("windows"))


TERMS = _Terms(
    "loss_terms",
    "(Tensor x, Tensor y, Tensor floor, Tensor? target_floor, Tensor? unit, Tensor? batch_unit,"
    " Tensor? weight, Tensor windows, Tensor? filters, SymInt[] sizes, str loss, float[] options,"
    " bool wants_gradient) -> (Tensor, Tensor)",
)


def loss_terms(call: Call) -> Tensor:
    """The loss's terms, summed over each row's frames. Only x and y get gradients."""
    is_in_torch = is_eager() and is_plain(call.x) and not call.is_for_the_sweep()
    if is_in_torch and all(is_one_block(call.x, s.framing) for s in Sizes.each(call.sizes)):
        return TERMS.portable(*call)  # its spectra may as well be kept for backward
    result = TERMS.apply(*call)
    return result if onnx.is_exporting() else result[0]  # `portable` gives no slopes


def _add_gradients(call: Call, r: Resolution, grad: Tensor, totals: list[Tensor | None]) -> None:
    """Add to the `totals` of x and y, block by block, given the gradient by a resolution's sums."""
    halved, wanted = Window(r.window, 0.5), [total is not None for total in totals]
    for block, pair, weight in call.blocks(r):
        sums = functools.partial(call.sums, r, rows=block.rows, weight=weight)
        parts = pull_back(sums, [grad[block.rows]], pair.unbind(), wanted)
        for total, part in zip(totals, parts, strict=False):
            if total is not None and part is not None:  # the adjoint of `spectra`
                doubled = weighed(part, r.framing.size, 1.0, 2.0)
                add_waves(total[block.rows], doubled, halved, r.framing, block.frames, False)


def _peak(signal: Tensor, weight: Tensor, window: Tensor, geometry: Args) -> Tensor:
    framing, peak = Framing(*geometry), signal.new_zeros(len(signal))
    for block in blocks(signal, framing):
        sizes = magnitude.abs(
            spectra([signal[block.rows]], Window(window), framing, block.frames)
        ).amax(-1)
        peak[block.rows] = torch.maximum(peak[block.rows], (sizes * weight[block]).amax(-1))
    return peak


def _over_rows(op: Any, size: int, dims: Sequence[Any], args: Args, count: int) -> Any:
    """The vmap rule of an op that works row by row on its first `count` arguments."""
    pairs = list(zip(args, dims, strict=True))
    if any(isinstance(d, int) for d in dims[count:]):
        results = [  # each call has its own window or filters
            op(*[a.select(d, i) if isinstance(d, int) else a for a, d in pairs])
            for i in range(size)
        ]
        return tuple([torch.stack(parts) for parts in zip(*results, strict=True)])
    folded = [
        batch_first(a, d, size).flatten(0, 1) if i < count and a is not None else a
        for i, (a, d) in enumerate(pairs)
    ]
    rows = size, batch_first(*pairs[0], size).shape[1]
    return tuple([result.unflatten(0, rows) for result in op(*folded)])


def _peak_of_each(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    (peaks,) = _over_rows(lambda *a: (spectral_peak(*a),), info.batch_size, dims, args, count=2)
    return peaks, 0


# Each row's largest magnitude in the frames that count. It has no derivative.
spectral_peak = define(
    "spectral_peak",
    "(Tensor signal, Tensor weight, Tensor window, SymInt[] framing) -> Tensor",
    _peak,
    lambda signal, *_: signal.new_empty(signal.shape[0]),
    _peak_of_each,
)
