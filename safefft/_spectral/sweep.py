"""The sweep: one CPU kernel that frames, transforms, runs a task and overlap-adds."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.plans import planned
from .._native.cpu import has_fft
from .._native.interface import Array, KernelCall
from .framing import Framing


class _Sweep(NamedTuple):
    rows: int
    grads: int
    outputs: int
    bands: int
    scale: float


def can_sweep(signal: Tensor, size: int) -> bool:
    return signal.is_cpu and _native.has_cpu_kernels() and has_fft(size)


def sweep_call(
    task: str,
    options: Any,
    dtype: torch.dtype,
    framing: Framing,
    rows: int,
    uses: Collection[str],
    *,
    scale: float = 1.0,
    bands: int = 0,
    grads: int = 0,
    outputs: int = 0,
) -> KernelCall:
    """A task, with its `options` and the arrays that it `uses`. csrc/cpu/sweep.h explains each."""
    framing.check(rows)
    if not has_fft(framing.size):
        raise ValueError(f"the sweep has no transform of size {framing.size}")
    signal, spectrum = (rows, framing.samples), (rows, framing.frames, framing.bins)
    shapes = {
        "window": (framing.size,),
        "gains": framing.gains_shape,
        "filters": (framing.bins, bands),
        "grad": (rows, grads, framing.frames),
        "output": (rows, outputs, framing.frames),
        "analysed": spectrum,
        "spectrum": spectrum,
        "weights": (rows, framing.frames),
        "floors": (rows,),
        "units": (rows,),
        "batch_units": (rows,),
    }
    arrays = _unused_arrays(dtype).copy()
    for name in "window", *uses, *["filters"] * (bands > 0):
        arrays[name] = Array(arrays[name].dtype, shapes.get(name, signal), arrays[name].is_strided)
    numbers = options, framing, _Sweep(rows, grads, outputs, bands, scale)
    return KernelCall(task, dtype, numbers, arrays)


@planned
def _unused_arrays(dtype: torch.dtype) -> dict[str, Array]:
    """All of the struct's, in order. This part of a plan does not depend on a clip's length."""
    real, complex = (Array(d, (), is_used=False) for d in (dtype, dtype.to_complex()))
    dense = "x", "y", "gradient", "second_gradient", "window", "gains", "filters", "grad", "output"
    return {
        **dict.fromkeys(dense, real),
        "analysed": complex,
        "spectrum": complex._replace(shape=(0, 0, 0), is_strided=True),
        "weights": real._replace(shape=(0, 0), is_strided=True),
        **dict.fromkeys(
            ("floors", "units", "batch_units"), real._replace(shape=(0,), is_strided=True)
        ),
    }
