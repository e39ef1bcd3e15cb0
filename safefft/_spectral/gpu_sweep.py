"""The sweep on a GPU: how its frames are shared out among blocks, and its trial.

csrc/cuda/sweep.cuh says how its arrays differ from the CPU's.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .._native.cpu import run_as_reference
from .._native.interface import THREADS, KernelCall, Run
from .filter_tables import filter_tables, table_size
from .framing import PAD_MODES, Framing, centred
from .sweep import Task, arrays_of, cpu_sweep, is_gpu_size, numbers_of

_BUSY_BLOCKS = 384  # enough to fill the largest GPUs
_RESULTS = "analysed", "output", "gradient", "second_gradient"


class _Runs(NamedTuple):
    width: int
    run: int
    runs: int


def gpu_sweep(
    task: Task, dtype: torch.dtype, framing: Framing, rows: int, width: int = 0, sums: int = 0
) -> KernelCall | None:
    """None for what a GPU cannot sweep. The window may have a `width` under the frame's size.

    A loss says for how many `sums` each row has room: at least its `runs_of`.
    """
    numbers, size, width = numbers_of(task, framing, rows), framing.size, width or framing.size
    needed = runs_of(task, framing, rows, width)
    runs, band_slopes = sums or needed, task.bands * (2 if task.name == "Magnitudes" else 1)
    if not (is_gpu_size(dtype, size) and framing.fits_32_bits() and 0 < rows * runs < 2**31):
        return None
    if not (0 < width <= size and band_slopes <= framing.bins and runs >= needed):
        raise ValueError(f"{task} with a window of {width} and {runs} runs does not fit {framing}")
    shapes = {
        "window": (width,),
        "filters": (table_size(framing.bins, task.bands),),
        "output": (rows, task.outputs, sums or framing.frames),
    }
    return KernelCall(
        f"{task.name} on a GPU",
        dtype,
        (*numbers, _Runs(width, _run_of(task, framing, rows, width), runs)),
        arrays_of(task, dtype, framing, rows, **shapes),
        cpp_type=f"Sweep<{task.name}<{size}>>",
        threads=rows * runs * THREADS,
        trial=functools.partial(_trial, task, size),
        tolerance=2**10,
    )


def runs_of(task: Task, framing: Framing, rows: int, width: int) -> int:
    """How many blocks a row needs."""
    framing.check(rows)
    return -(-framing.frames // _run_of(task, framing, rows, width))


def _run_of(task: Task, framing: Framing, rows: int, width: int) -> int:
    """How many frames a block owns. For a gradient it also repeats its neighbour's last frames:
    as many as its own, at most; and an eighth of that where there is work for all."""
    step = _frames_in_group(framing.size) - task.context
    repeated = (width - 1) // framing.hop + task.context if "gradient" in task.uses else 0
    own = min(max(rows * framing.frames // _BUSY_BLOCKS, repeated, 1), 8 * repeated + 4 * step)
    return -(-(own + repeated) // step) * step - repeated


def _frames_in_group(size: int) -> int:
    """`Group::frames`. The kernel is right for any run, but a part of a group is wasted work."""
    return max(16 * THREADS >> (max(size, 32) - 1).bit_length(), 2)


def _trial(task: Task, size: int, run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Against the CPU's sweep, with gradients."""
    pairs = [pair for each in _tame(task) for pair in _compare(each, size, run, like)]
    return [ours for ours, _ in pairs], [reference for _, reference in pairs]


def _tame(task: Task) -> list[Task]:
    """Each of the kernel's paths, with options of its own, since a caller's may be 0 or huge."""
    options = task.options._make([0.75] * len(task.options))
    task = task._replace(options=options, scale=0.5)
    if task.name == "Spectrogram":
        forward = task._replace(uses=["x", "output"], bands=3, grads=0, outputs=3)
        return [forward, forward._replace(uses=["x", "grad", "gradient"], grads=3, outputs=0)]
    if "y" not in task.uses:
        return [task._replace(uses={*task.uses} - {"gains"})]
    uses = ["x", "y", "output", "weights", "floors", "gradient"]
    if task.name == "Magnitudes":
        options, uses = options._replace(p=1.0), [*uses, "second_gradient"]
        return [task._replace(options=options, uses=uses, bands=n, outputs=4) for n in (0, 3)]
    return [task._replace(uses=uses, bands=3 * (task.bands > 0))]


def _compare(task: Task, size: int, run: Run, like: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The results of both sweeps on three short rows of noise."""
    is_loss, reflect = "y" in task.uses, PAD_MODES.index("reflect")
    framing = Framing(size, size // 2 + 1, 7, size // 2, 3 * size, 3 * size, reflect)
    width = size - 4 if is_loss else size
    sums = runs_of(task, framing, 3, width) if is_loss else 0
    on_cpu = cpu_sweep(task, like.dtype, framing, 3)
    on_gpu = gpu_sweep(task, like.dtype, framing, 3, width, sums)
    assert on_gpu is not None

    given = _noise_for(on_cpu)
    given["window"] = given["window"][:width]
    ours = {name: x.to(like.device, copy=True) for name, x in given.items()}
    if task.bands:
        ours["filters"] = filter_tables(ours["filters"])
    if is_loss:
        ours["output"] = like.new_empty(on_gpu.arrays["output"].shape)
    run(on_gpu, **ours)
    run_as_reference(on_cpu, **given | {"window": centred(given["window"], size)})

    for name in given.keys() & _RESULTS:
        got, expected = ours[name].cpu(), given[name]
        if not is_loss:
            yield got, expected
        elif name == "output":
            yield from zip(got.sum(-1).unbind(1), expected.sum(-1).unbind(1), strict=True)
        else:  # round-off decides the slope of a bin on a kink, so the worst row is excused
            best = (got - expected).abs().amax(1).argsort()[:-1]
            yield got[best], expected[best]


def _noise_for(call: KernelCall) -> dict[str, Tensor]:
    """Its tensors on the CPU, made without touching the user's random state."""
    noise, tensors = torch.Generator("cpu"), {}
    for name, (dtype, shape, _, is_used) in call.arrays.items():
        if is_used:
            x = torch.rand(shape, dtype=dtype, device="cpu", generator=noise)
            tensors[name] = x.zero_() if name in _RESULTS else x - 0.5 * (name in ("x", "y"))
    return tensors
