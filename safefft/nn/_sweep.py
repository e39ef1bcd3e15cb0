"""The CPU's way through a spectrogram or a loss: one kernel, with an FFT of its own.

Calling torch's FFT and the kernels in turn, on blocks small enough for the cache, spends more time
between the calls than in them. Other devices, and sizes that the kernel lacks, go that way.
"""

from collections.abc import Sequence

from torch import Tensor

from .. import _native
from .._native.frames import Framing
from .._native.sweep import is_sweepable


def can_sweep(signal: Tensor, size: int) -> bool:
    return signal.is_cpu and _native.cpu_kernels() is not None and is_sweepable(size)


def sweep(
    task: str,
    options: Sequence[float],
    signals: Sequence[Tensor],
    framing: Framing,
    window: Tensor,
    filters: Tensor | None,
    floors: Tensor,
    given: Tensor,
    output: Tensor,
    gradients: Sequence[Tensor],
) -> None:
    """Run a task of csrc/cpu/sweep_tasks.h on signals `(rows, samples)`.

    It reads `given` and fills `output`, both `(rows, numbers, frames)`, and adds its slopes, turned
    into signals, to `gradients`.
    """
    kernels = _native.cpu_kernels()
    assert kernels is not None
    if not len(floors):
        return
    window, floors, given, *signals = (x.contiguous() for x in (window, floors, given, *signals))
    filters = None if filters is None else filters.contiguous()
    kernels.sweep(
        task, options, framing, signals, gradients, window, filters, floors, given, output
    )
