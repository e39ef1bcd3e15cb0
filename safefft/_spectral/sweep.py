"""The sweep: one kernel that frames, transforms, runs a task and overlap-adds.

csrc/cpu/sweep.h explains its arrays. gpu_sweep.py has what is a GPU's own.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.plans import planned
from .._native.cpu import has_fft
from .._native.interface import Array, KernelCall
from .framing import Framing

_GPU_SIZES = range(16, 2049)  # a block's frames must fit in 48 KB of shared memory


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
    return is_gpu_size(signal.dtype, size) and band_slopes <= size // 2 + 1


def is_gpu_size(dtype: torch.dtype, size: int) -> bool:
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


def numbers_of(task: Task, framing: Framing, rows: int) -> tuple[Any, ...]:
    framing.check(rows)
    return task.options, framing, _Sweep(rows, task.grads, task.outputs, task.bands, task.scale)


def cpu_sweep(task: Task, dtype: torch.dtype, framing: Framing, rows: int) -> KernelCall:
    numbers = numbers_of(task, framing, rows)
    if not has_fft(framing.size):
        raise ValueError(f"the sweep has no transform of size {framing.size}")
    return KernelCall(task.name, dtype, numbers, arrays_of(task, dtype, framing, rows))


def arrays_of(
    task: Task, dtype: torch.dtype, framing: Framing, rows: int, **gpu_shapes: tuple[int, ...]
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
        **gpu_shapes,
    }
    arrays = _unused_arrays(dtype, bool(gpu_shapes)).copy()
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
