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

from ... import _native
from ..._core.arguments import contiguous
from ..._core.autograd import Args, Gradients, Operator, batch_first, define
from ..._core.context import check_storages, is_differentiating, is_eager, is_plain
from ..._core.derivatives import pull_back, push_forward
from ..._core.plans import planned
from ..._fft.edges import weighed
from ..._native.interface import KernelCall
from ..._pointwise import magnitude
from ..frames import Window, add_waves, blocks, is_one_block, spectra
from ..framing import Framing
from ..sweep import sweep_call
from .call import Call, Loss
from .gpu import has_gpu_twin, run_on_gpu


class _Terms(Operator):
    """The sums `(rows, terms)`; and from a twin, their gradients by x, `(rows, count, samples)`."""

    def fake(self, *args: Any) -> tuple[Tensor, Tensor]:
        call = Call(*args)
        (terms, count), (rows, samples) = call.counts(), call.x.shape
        gradients = call.x.new_empty(count if call.is_for_the_sweep() else 0, rows, samples)
        return call.x.new_empty(rows, terms), gradients.transpose(0, 1)

    def portable(self, *args: Any) -> Tensor:
        """Just the sums, from whole spectra."""
        call = Call(*args)
        return Loss.named[call.name].sums(call.whole_spectra(), call.options, call.weight)

    def compute(self, *args: Any) -> tuple[Tensor, Tensor]:
        return run_on_gpu(call) if has_gpu_twin(call := Call(*args)) else self.dispatched(*args)

    def dispatched(self, *args: Any) -> tuple[Tensor, Tensor]:
        """With no twin on a GPU: `fake` cannot know whether that will pass its trial."""
        if (call := Call(*args)).is_for_the_sweep():
            return _sweep(call)
        check_storages(args)
        sums, gradients = self.fake(*args)
        sums.zero_()
        with torch.no_grad():
            for block, (x, y), weight in call.blocks():
                sums[block.rows] += call.sums(x, y, block.rows, weight)
        return sums, gradients

    def keep(self, result: Any, *args: Any) -> tuple[Args, Args]:
        (_, gradients), (tensors, options) = result, super().keep(result, *args)
        return (gradients, *tensors), options

    def backward(
        self, grads: Any, needed: Sequence[bool], gradients: Tensor, *args: Any
    ) -> Gradients:
        (grad, _), (needs_x, needs_y, *_) = grads, needed
        if gradients.shape[1] and not (needs_y or is_differentiating()):
            check_storages((grad, gradients))
            return [(gradients * grad[:, : gradients.shape[1], None]).sum(1)]
        check_storages((grad, *args))
        call, wanted = Call(*args), (needs_x, needs_y)
        if is_differentiating() or not (is_eager() and is_plain(grad)):
            return pull_back(self.portable, [grad], call, wanted)

        framing, halved = Framing(*call.geometry), Window(call.window, 0.5)
        totals = [call.x.new_zeros(call.x.shape) if want else None for want in wanted]
        for block, pair, weight in call.blocks():
            sums = functools.partial(call.sums, rows=block.rows, weight=weight)
            parts = pull_back(sums, [grad[block.rows]], pair.unbind(), wanted)
            for total, part in zip(totals, parts, strict=False):
                if total is not None and part is not None:  # the adjoint of `spectra`
                    doubled = weighed(part, framing.size, 1.0, 2.0)
                    add_waves(total[block.rows], doubled, halved, framing, block.frames, False)
        return totals

    def jvp(self, tangents: Gradients, gradients: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
        of_signals = [*tangents[:2], *[None] * (len(args) - 2)]
        pushed = push_forward(self.portable, of_signals, args, self.fake(*args)[0])
        return pushed, torch.zeros_like(gradients)

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Any:
        return _over_rows(self.apply, size, batch_dims, args, Call._fields.index("window"))


TERMS = _Terms(
    "loss_terms",
    "(Tensor x, Tensor y, Tensor floor, Tensor? target_floor, Tensor? unit, Tensor? batch_unit,"
    " Tensor weight, Tensor window, Tensor? filters, SymInt[] framing, str loss, float[] options,"
    " bool wants_gradient) -> (Tensor, Tensor)",
)


def loss_terms(call: Call) -> Tensor:
    """The loss's terms, summed over each row's frames. Only x and y get gradients."""
    if call.is_for_the_sweep() or not (is_eager() and is_plain(call.x)) or has_gpu_twin(call):
        return TERMS.apply(*call)[0]
    if is_one_block(call.x, Framing(*call.geometry), on_cpu=True):
        return TERMS.portable(*call)  # its spectra may as well be kept for backward
    return TERMS.apply(*call)[0]


def _sweep(call: Call) -> tuple[Tensor, Tensor]:
    x, filters, (terms, count) = call.x, call.filters, call.counts()
    bands = 0 if filters is None else filters.shape[1]
    sizes = x.shape[0], bands, terms, count, call.unit is not None
    plan = _plan(call.name, call.options, call.geometry, x.dtype, *sizes)
    output, gradients = x.new_empty(plan.arrays["output"].shape), x.new_zeros(count, *x.shape)
    _native.kernels[x.device].launch(
        plan,
        x=contiguous(x),
        y=contiguous(call.y),
        **dict(zip(_GRADIENTS, gradients.unbind(), strict=False)),
        window=contiguous(call.window),
        filters=None if filters is None else contiguous(filters),
        output=output,
        weights=call.weight,
        floors=call.floor,
        units=call.unit,
        batch_units=call.unit if call.batch_unit is None else call.batch_unit,
    )
    return output.sum(-1), gradients.transpose(0, 1)


_GRADIENTS = "gradient", "second_gradient"


@planned
def _plan(
    name: str,
    options: Sequence[float],
    geometry: Sequence[int],
    dtype: torch.dtype,
    rows: int,
    bands: int,
    terms: int,
    gradients: int,
    has_units: bool,
) -> KernelCall:
    if name == "Mels" and not bands:
        raise ValueError("the mel loss needs filters")
    uses = ["x", "y", "output", "weights", "floors", *_GRADIENTS[:gradients]]
    uses += ["units", "batch_units"] if has_units else []
    named, framing = Loss.named[name].Options(*options), Framing(*geometry)
    return sweep_call(name, named, dtype, framing, rows, uses, bands=bands, outputs=terms)


def _peak(signal: Tensor, weight: Tensor, window: Tensor, geometry: Args) -> Tensor:
    framing, peak = Framing(*geometry), signal.new_zeros(len(signal))
    for block in blocks(signal, framing):
        sizes = magnitude.abs(
            spectra([signal[block.rows]], Window(window), framing, block.frames)
        ).amax(-1)
        peak[block.rows] = torch.maximum(peak[block.rows], (sizes * weight[block]).amax(-1))
    return peak


def _over_rows(op: Any, size: int, dims: Sequence[Any], args: Args, by_row: int) -> Any:
    """The vmap rule of an op that works row by row on its first `by_row` arguments."""
    pairs = list(zip(args, dims, strict=True))
    if any(isinstance(d, int) for d in dims[by_row:]):
        results = [  # each call has its own window or filters
            op(*[a.select(d, i) if isinstance(d, int) else a for a, d in pairs])
            for i in range(size)
        ]
        return tuple([torch.stack(parts) for parts in zip(*results, strict=True)])
    folded = [
        batch_first(a, d, size).flatten(0, 1) if i < by_row and a is not None else a
        for i, (a, d) in enumerate(pairs)
    ]
    rows = size, batch_first(*pairs[0], size).shape[1]
    return tuple([result.unflatten(0, rows) for result in op(*folded)])


def _peak_of_each(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    (peaks,) = _over_rows(lambda *a: (spectral_peak(*a),), info.batch_size, dims, args, by_row=2)
    return peaks, 0


# Each row's largest magnitude in the frames that count. It has no derivative.
spectral_peak = define(
    "spectral_peak",
    "(Tensor signal, Tensor weight, Tensor window, SymInt[] framing) -> Tensor",
    _peak,
    lambda signal, *_: signal.new_empty(signal.shape[0]),
    _peak_of_each,
)
