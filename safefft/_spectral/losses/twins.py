"""Runs a loss's twin in the sweep, and adds up the slopes that it leaves."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _native
from ..._core.arguments import contiguous
from ..._core.context import is_eager, is_plain
from ..._core.plans import planned
from ..._native.cuda.kernels import sample
from ..._native.interface import Array, KernelCall, Run
from ..filter_tables import filter_tables
from ..framing import centred
from ..gpu_sweep import gpu_sweep, runs_of
from ..sweep import Task, blank_gradient, cpu_sweep
from .call import Call, Loss, Sizes

_SLOPES = "gradient", "second_gradient"


def swept(call: Call) -> tuple[Tensor, Tensor] | None:
    """The results of the engine's op; or None, if the device cannot run these sweeps."""
    x, is_cpu, kernels = contiguous(call.x), call.x.is_cpu, _native.kernels[call.x.device]
    given = is_cpu or call.weight is not None, call.unit is not None, call.counts()
    plan = _plan(call.name, call.options, call.sizes, x.dtype, is_cpu, x.shape[0], *given)
    if plan is None or not all(map(kernels.has, plan.sweeps)):
        return None

    shared = {"x": x, "y": contiguous(call.y), "floors": call.floor, "units": call.unit}
    shared["batch_units"] = call.unit if call.batch_unit is None else call.batch_unit
    slopes = blank_gradient(x, len(plan.sweeps) * plan.slopes, *x.shape)
    sums, each_slope = x.new_empty(*plan.sums), iter(slopes.unbind())
    outputs = (
        [x.new_empty(*s.arrays["output"].shape) for s in plan.sweeps] if is_cpu else sums.unbind(1)
    )
    for sweep, sizes, (window, filters), output in zip(
        plan.sweeps, plan.sizes, call.constants(plan.sizes), outputs, strict=True
    ):
        if filters is not None:
            filters = contiguous(filters) if is_cpu else filter_tables(filters)
        kernels.launch(
            sweep,
            window=contiguous(centred(window, sizes.framing.size) if is_cpu else window),
            filters=filters,
            weights=call.weight_of(sizes.framing) if is_cpu else call.weight,
            output=output,
            **{name: next(each_slope) for name in _SLOPES[: plan.slopes]},
            **shared,
        )
    sums = torch.stack([output.sum(-1) for output in outputs], 1) if is_cpu else sums.sum(-1)
    return sums, by_row(slopes, len(plan.sweeps), plan.slopes)


def by_row(slopes: Tensor, resolutions: int, count: int) -> Tensor:
    """Slopes that lie one after another, as `(rows, resolutions, count, samples)`."""
    return slopes.view(resolutions, count, *slopes.shape[1:]).permute(2, 0, 1, 3)


class _Plan(NamedTuple):
    sweeps: list[KernelCall]
    sizes: list[Sizes]
    slopes: int  # of each sweep
    sums: tuple[int, ...]  # on a GPU, the shape (rows, resolutions, terms, runs)


@planned
def _plan(
    name: str,
    options: Sequence[float],
    flat_sizes: Sequence[int],
    dtype: torch.dtype,
    is_cpu: bool,
    rows: int,
    has_weights: bool,
    has_units: bool,
    counts: tuple[int, int],
) -> _Plan | None:
    loss, each, (terms, slopes) = Loss.named[name], Sizes.each(flat_sizes), counts
    uses = ["x", "y", "output", "floors", *_SLOPES[:slopes]]
    uses += ["weights"] * has_weights + ["units", "batch_units"] * has_units
    named, weights = loss.Options(*options), loss.twin.weights if loss.twin else ()
    pairs = []
    for sizes in each:
        if name == "Mels" and not sizes.bands:
            raise ValueError("the mel loss needs filters")
        shares = {weight: getattr(named, weight) / max(sizes.divisor, 1) for weight in weights}
        counted = {"bands": sizes.bands, "outputs": terms, "context": loss.context}
        pairs.append((Task(name, named._replace(**shares), uses, **counted), sizes))
    if is_cpu:
        return _Plan([cpu_sweep(t, dtype, s.framing, rows) for t, s in pairs], each, slopes, (0,))
    runs = max(runs_of(task, s.framing, rows, s.width) for task, s in pairs)
    sweeps = [gpu_sweep(t, dtype, s.framing, rows, s.width, runs) for t, s in pairs]
    found = [sweep for sweep in sweeps if sweep is not None]
    return _Plan(found, each, slopes, (rows, len(each), terms, runs)) if all(sweeps) else None


def add_slopes(slopes: Tensor, grad: Tensor) -> Tensor:
    """The gradient by x, from that by the sums. On a GPU it is one launch."""
    if not slopes.is_cpu and is_eager() and is_plain(slopes) and is_plain(grad):
        call = _plan_sum(slopes.dtype, slopes.shape, grad.shape[2])
        if (kernels := _native.kernels[slopes.device]).has(call):
            return _launch_sum(kernels.launch, call, slopes, grad)
    return _add_in_torch(slopes, grad)


def _add_in_torch(slopes: Tensor, grad: Tensor) -> Tensor:
    return (slopes * grad[:, :, : slopes.shape[2], None]).sum((1, 2))


class _Slopes(NamedTuple):
    rows: int
    resolutions: int
    slopes_each: int
    samples: int


@planned
def _plan_sum(dtype: torch.dtype, shape: tuple[int, ...], terms: int) -> KernelCall:
    rows, resolutions, count, samples = sizes = _Slopes(*shape)
    if not 0 < count <= min(terms, len(_SLOPES)):
        raise ValueError(f"{terms} terms cannot have {count} slopes")
    arrays = {
        "slopes": Array(dtype, sizes, is_strided=True),
        "grad": Array(dtype, (rows, resolutions, terms), is_strided=True),
        "out": Array(dtype, (rows, samples)),
    }
    return KernelCall("AddSlopes", dtype, [sizes], arrays, threads=rows * samples, trial=_trial)


def _launch_sum(run: Run, call: KernelCall, slopes: Tensor, grad: Tensor) -> Tensor:
    out = slopes.new_empty(*call.arrays["out"].shape)
    run(call, slopes=slopes, grad=grad, out=out)
    return out


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    slopes, grad = sample(like, 0).view(2, 3, 2, -1), sample(like, 1)[:24].view(2, 3, 4)
    call = _plan_sum(like.dtype, slopes.shape, 4)
    return [_launch_sum(run, call, slopes, grad)], [_add_in_torch(slopes, grad)]
