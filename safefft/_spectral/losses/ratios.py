"""The calls of the kernels in csrc/formulas/ratios.h, for SI-SDR and SNR."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _native
from ..._core.arguments import contiguous
from ..._native.cpu import run_as_reference
from ..._native.interface import DTYPES, THREADS, Array, KernelCall, Run
from ..._native.trials import sample
from ..._norms.tiles import Layout

MOST_AXES = 7
CLIP, SUM, MEAN = range(3)
Shape = tuple[int, ...]


class Options(NamedTuple):
    fits: bool  # whether the target is first scaled to match the input
    zero_mean: bool
    reduction: int
    eps: float
    share: float  # of the signal's energy, which is added to the noise's


class _Pairs(NamedTuple):
    pairs: int
    pairs_per_length: int
    rank: int
    side: int


class _Axis(NamedTuple):
    size: int
    x_size: int
    y_size: int


class Plan(NamedTuple):
    """For a `recorder`."""

    calls: list[KernelCall]
    backward_calls: list[KernelCall]  # by x, and by y
    wanted: tuple[bool, bool]
    shape: Shape  # of the result
    scratch: Array
    formula: Callable[..., Tensor]

    def forward(self, x: Tensor, y: Tensor, lengths: Any, run: Run | None = None) -> Any:
        run = run or _native.kernels[x.device].launch
        out, scratch = x.new_empty(self.shape), x.new_empty(self.scratch[1], dtype=self.scratch[0])
        copy = torch.empty_like(y) if self.calls[0].arrays["copy"].is_used else None
        for call in self.calls:
            run(call, x=x, y=y, lengths=lengths, out=out, copy=copy, scratch=scratch)
        return out, (x, y if copy is None else copy, lengths, scratch)

    def backward(self, grad: Tensor, *kept: Any, run: Run | None = None) -> Any:
        x, y, lengths, scratch = kept
        run, grad = run or _native.kernels[x.device].launch, contiguous(grad)
        found = [
            torch.empty_like(t) if w else None for t, w in zip((x, y), self.wanted, strict=True)
        ]
        for call, out in zip(self.backward_calls, found, strict=True):
            if out is not None:
                run(call, x=x, y=y, lengths=lengths, grad=grad, out=out, scratch=scratch)
        return *found, None


def plan_for(
    shapes: tuple[Shape, Shape],
    dtype: torch.dtype,
    is_cpu: bool,
    lengths: int,
    options: Options,
    wanted: tuple[bool, bool],
    formula: Any,
) -> Plan:
    """For signals of these `shapes`, some of whose gradients are `wanted`, and so many `lengths`.
    Without a gradient of its own, y is copied, so that its owner may refill it."""
    (*xs, samples), (*ys, _) = shapes
    axes = [_Axis(max(a, b), a, b) for a, b in zip(xs, ys, strict=True)]
    pairs, real = math.prod([axis.size for axis in axes]), torch.float64 if is_cpu else dtype
    shape = tuple([axis.size for axis in axes]) if options.reduction == CLIP else ()
    table = {"axes": axes[::-1] + [_Axis(1, 1, 1)] * (MOST_AXES - len(axes))}

    def layouts(rows: int, sums: int) -> list[Layout]:
        whole = Layout(rows, samples, 1)
        return [whole] if is_cpu else whole.launches(dtype.itemsize, sums, True)

    last, parts, end = (measures := layouts(pairs, 1))[-1], {}, 0
    sizes = last.partial_sums(1), 12 * pairs * last.pieces, 15 * pairs, 1
    for name, size in zip(("sums", "measured", "slopes", "weight"), sizes, strict=True):
        parts[name], end = Array(real, (size,), offset=end), end + size

    def call(body: str, layout: Layout, side: int = -1, threads: int = 0) -> KernelCall:
        arrays = {
            "x": Array(dtype, shapes[0]),
            "y": Array(dtype, shapes[1]),
            "lengths": Array(torch.int64, (lengths,), is_used=lengths > 0),
            "grad": Array(dtype, shape, is_used=side >= 0),
            "out": Array(dtype, shapes[side] if side >= 0 else shape),
            "copy": Array(dtype, shapes[1], is_used=side < 0 and wanted == (True, False)),
        }
        numbers = layout, options, _Pairs(pairs, pairs // max(lengths, 1), len(axes), side), table
        trial, threads = functools.partial(_trial, dtype), threads or layout.threads()
        return KernelCall(
            "Ratios", dtype, numbers, arrays | parts, cpp_type=body, threads=threads, trial=trial
        )

    name = DTYPES[dtype]
    tiled = f"Tiled<vectors::{{}}<vectors::Numbers<{name}, {name}>>>".format
    calls = [call(tiled("Measure"), layout) for layout in measures]
    calls += [] if is_cpu else [call(f"Scorer<{name}>", last, threads=THREADS)]
    backward = [
        call(tiled("RatioBackward"), layouts(math.prod(rows), 0)[0], side)
        for side, rows in enumerate((xs, ys))
    ]
    return Plan(calls, backward, wanted, shape, Array(real, (end,)), formula)


def _trial(dtype: torch.dtype, run: Run, like: Tensor) -> Any:
    """Against the CPU's kernels: a table of pairs, and clips that are in pieces."""
    results: tuple[list[Tensor], list[Tensor]] = [], []
    for shapes, options in (
        (((3, 1, 300), (1, 2, 300)), Options(True, True, CLIP, 0.0, 0.0)),
        (((3, 18000), (3, 18000)), Options(False, True, MEAN, 1e-3, 0.01)),
    ):
        x, y = (sample(like, 0).repeat(12)[: math.prod(s)].view(s) for s in shapes)
        given = x * x, y.clone(), like.new_full([3], x.shape[-1] - 7, dtype=torch.int64)
        for found, launch, is_cpu in (results[0], run, False), (results[1], run_as_reference, True):
            plan = plan_for(shapes, dtype, is_cpu, 3, options, (True, True), None)
            x, y, lengths = [t.cpu() if is_cpu else t for t in given]
            loss, kept = plan.forward(x, y, lengths, launch)
            found += [t.cpu() for t in (loss, *plan.backward(loss, *kept, run=launch)[:2])]
    return results
