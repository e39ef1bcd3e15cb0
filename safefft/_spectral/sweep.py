"""The sweep: one kernel that frames, transforms, runs a task and overlap-adds.

csrc/cpu/sweep.h explains its arrays, and csrc/cuda/sweep.cuh how a GPU's differ.
"""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.plans import planned
from .._native.cpu import has_fft, run_as_reference
from .._native.interface import THREADS, Array, KernelCall, Run
from .filter_tables import filter_tables, table_size
from .framing import PAD_MODES, Framing, centred

_GPU_SIZES = range(16, 2049)  # a block's frames must fit in 48 KB of shared memory
_BUSY_BLOCKS = 384  # enough to fill the largest GPUs


class Task(NamedTuple):
    """What a sweep does with its frames' spectra."""

    name: str  # of the C++ class
    options: Any  # a NamedTuple of floats
    uses: Collection[str]  # the arrays, other than the window and the filters
    scale: float = 1.0  # of the window
    bands: int = 0
    grads: int = 0
    outputs: int = 0
    context: int = 0  # the earlier frames that a frame depends on


def is_sweep_size(signal: Tensor, size: int, band_slopes: int = 0) -> bool:
    """Whether a sweep on this kind of device takes such frames. A GPU has room for one number for
    each bin, in which a task with filters keeps the slopes of its bands."""
    if signal.is_cpu:
        return has_fft(size)
    return _is_gpu_size(signal.dtype, size) and band_slopes <= size // 2 + 1


def _is_gpu_size(dtype: torch.dtype, size: int) -> bool:
    return dtype == torch.float32 and _GPU_SIZES.start <= size < _GPU_SIZES.stop and has_fft(size)


def can_sweep(signal: Tensor, size: int, band_slopes: int = 0) -> bool:
    """Whether the device has kernels too. On a GPU, the sweep may yet fail its trial."""
    return is_sweep_size(signal, size, band_slopes) and _native.kernels[signal.device].are_native


class _Sweep(NamedTuple):
    rows: int
    grads: int
    outputs: int
    bands: int
    scale: float


def cpu_sweep(task: Task, dtype: torch.dtype, framing: Framing, rows: int) -> KernelCall:
    framing.check(rows)
    if not has_fft(framing.size):
        raise ValueError(f"the sweep has no transform of size {framing.size}")
    numbers = task.options, framing, _Sweep(rows, task.grads, task.outputs, task.bands, task.scale)
    return KernelCall(task.name, dtype, numbers, _arrays(task, dtype, framing, rows, False, {}))


class _Runs(NamedTuple):
    width: int
    run: int
    runs: int


def gpu_sweep(
    task: Task, dtype: torch.dtype, framing: Framing, rows: int, width: int = 0, runs: int = 0
) -> KernelCall | None:
    """None for what a GPU cannot sweep. The window may have a `width` under the frame's size.

    A loss gives the number of `runs` for which it has sums: at least `runs_of` a row.
    """
    framing.check(rows)
    size, width = framing.size, width or framing.size
    run = run_of(task, framing, rows, width)
    needed = -(-framing.frames // run)
    blocks = rows * (runs or needed)
    if not (_is_gpu_size(dtype, size) and framing.fits_32_bits() and 0 < blocks < 2**31):
        return None
    slopes = 2 if task.name == "Magnitudes" else 1
    if not (
        0 < width <= size and task.bands * slopes <= framing.bins and (runs or needed) >= needed
    ):
        raise ValueError(f"{task} with a window of {width} and {runs} runs does not fit {framing}")
    shapes = {
        "window": (width,),
        "filters": (table_size(framing.bins, task.bands),),
        "output": (rows, task.outputs, runs or framing.frames),
    }
    sizes = _Sweep(rows, task.grads, task.outputs, task.bands, task.scale)
    return KernelCall(
        f"{task.name} on a GPU",
        dtype,
        (task.options, framing, sizes, _Runs(width, run, runs or needed)),
        _arrays(task, dtype, framing, rows, True, shapes),
        cpp_type=f"Sweep<{task.name}<{size}>>",
        threads=blocks * THREADS,
        trial=functools.partial(_trial, task, size),
        tolerance=2**10,
    )


def run_of(task: Task, framing: Framing, rows: int, width: int) -> int:
    """How many frames a block owns. For a gradient it also repeats its neighbour's last frames:
    as many as its own, at most; and an eighth of that where there is work for all."""
    step = _frames_in_group(framing.size) - task.context
    repeated = (width - 1) // framing.hop + task.context if "gradient" in task.uses else 0
    own = min(max(rows * framing.frames // _BUSY_BLOCKS, repeated, 1), 8 * repeated + 4 * step)
    return -(-(own + repeated) // step) * step - repeated


def _frames_in_group(size: int) -> int:
    """`Group::frames`. The kernel is right for any run, but a part of a group is wasted work."""
    return max(16 * THREADS >> (max(size, 32) - 1).bit_length(), 2)


def _arrays(
    task: Task,
    dtype: torch.dtype,
    framing: Framing,
    rows: int,
    on_gpu: bool,
    own_shapes: dict[str, Any],
) -> dict[str, Array]:
    signal, spectrum = (rows, framing.samples), (rows, framing.frames, framing.bins)
    shapes = {
        "window": (framing.size,),
        "gains": framing.gains_shape,
        "filters": (framing.bins, task.bands),
        "grad": (rows, task.grads, framing.frames),
        "output": (rows, task.outputs, framing.frames),
        "analysed": spectrum,
        "spectrum": spectrum,
        "weights": (rows, framing.frames),
        "floors": (rows,),
        "units": (rows,),
        "batch_units": (rows,),
        **own_shapes,
    }
    arrays = _unused_arrays(dtype, on_gpu).copy()
    for name in "window", *task.uses, *["filters"] * (task.bands > 0):
        arrays[name] = Array(arrays[name].dtype, shapes.get(name, signal), arrays[name].is_strided)
    return arrays


@planned
def _unused_arrays(dtype: torch.dtype, on_gpu: bool) -> dict[str, Array]:
    """All of the struct's, in order. This part of a plan does not depend on a clip's length."""

    def unused(rank: int, dtype: torch.dtype = dtype) -> Array:
        return Array(dtype, (0,) * rank, is_strided=rank > 0, is_used=False)

    dense = "x", "y", "gradient", "second_gradient", "window", "gains", "filters"
    return {
        **dict.fromkeys(dense, unused(0)),
        **dict.fromkeys(("grad", "output"), unused(3 if on_gpu else 0)),
        "analysed": unused(0, dtype.to_complex()),
        "spectrum": unused(3, dtype.to_complex()),
        "weights": unused(2),
        **dict.fromkeys(("floors", "units", "batch_units"), unused(1)),
    }


def blank_gradient(like: Tensor, *shape: int) -> Tensor:
    """A CPU's sweep adds to its gradients, and a GPU's writes them."""
    return like.new_zeros(*shape) if like.is_cpu else like.new_empty(*shape)


_RESULTS = "analysed", "output", "gradient", "second_gradient"


def _trial(task: Task, size: int, run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """A GPU's sweep against the CPU's, with gradients: three short rows, of several runs each."""
    framing = Framing(
        size, size // 2 + 1, 7, size // 2, 3 * size, 3 * size, PAD_MODES.index("reflect")
    )
    got: list[Tensor] = []
    expected: list[Tensor] = []
    is_loss = "y" in task.uses
    for each in _tame(task):
        on_cpu, width = cpu_sweep(each, like.dtype, framing, 3), size - 4 * is_loss
        runs = -(-framing.frames // run_of(each, framing, 3, width)) * is_loss
        call, noise = gpu_sweep(each, like.dtype, framing, 3, width, runs), torch.Generator("cpu")
        assert call is not None
        given = {
            name: torch.rand(array.shape, dtype=array.dtype, device="cpu", generator=noise)
            for name, array in on_cpu.arrays.items()
            if array.is_used
        }
        given |= {name: given[name] - 0.5 for name in ("x", "y") if name in given}
        given |= {name: torch.zeros_like(given[name]) for name in _RESULTS if name in given}
        given["window"] = given["window"][:width]
        ours = {name: x.to(like.device, copy=True) for name, x in given.items()}
        if each.bands:
            ours["filters"] = filter_tables(ours["filters"])
        if is_loss:
            ours["output"] = like.new_empty(call.arrays["output"].shape)
        run(call, **ours)
        run_as_reference(on_cpu, **given | {"window": centred(given["window"], size)})
        for name in given.keys() & _RESULTS:
            a, b = _comparable(name, ours[name].cpu(), given[name], is_loss)
            got, expected = [*got, *a], [*expected, *b]
    return got, expected


def _tame(task: Task) -> list[Task]:
    """With options of its own, since a caller's may be 0 or huge."""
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


def _comparable(
    name: str, ours: Tensor, reference: Tensor, is_loss: bool
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    if not is_loss:
        return [ours], [reference]
    if name == "output":
        return ours.sum(-1).unbind(1), reference.sum(-1).unbind(1)
    # Round-off decides the slope of a bin on a kink. So the worst row of a gradient is excused.
    best = (ours - reference).abs().amax(1).argsort()[:-1]
    return [ours[best]], [reference[best]]
