"""The checks before a sweep: the CPU kernel that frames, transforms and runs a task in one pass."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.arguments import check_storage
from .frames import Framing, gains_shape, is_valid

# In the order of csrc/cpu/sweep.cpp, each with the number of signals that it reads.
TASKS = {
    **{"Spectrogram": 1, "Magnitudes": 2, "Compressed": 2, "Phases": 2},
    **{"Analysis": 1, "Synthesis": 0, "Mels": 2},
}


class Job(NamedTuple):
    """The C++ `Sweep`; csrc/cpu/sweep.h says what each tensor holds."""

    task: str
    options: Sequence[float]
    framing: Framing
    window: Tensor
    signals: Sequence[Tensor] = ()
    gradients: Sequence[Tensor] = ()  # to which the task's slopes, turned into signals, are added
    scale: float = 1.0
    gains: Tensor | None = None
    filters: Tensor | None = None
    floors: Tensor | None = None
    given: Tensor | None = None
    output: Tensor | None = None

    def tensors(self) -> list[Tensor | None]:
        pairs = [*[*self.signals, None, None][:2], *[*self.gradients, None, None][:2]]
        return [*pairs, self.window, self.gains, self.filters, self.floors, self.given, self.output]

    @staticmethod
    def slots(*tensors: Tensor | None) -> list[Tensor | None]:
        """`tensors()` of a job with just a signal, a gradient, window, gains, given and output."""
        signal, gradient, window, gains, given, output = tensors
        return [signal, None, gradient, None, window, gains, None, None, given, output]


def is_sweepable(size: int) -> bool:
    """Whether the kernel has an FFT of this size: an even one, with no prime factor over 7."""
    return size > 0 and size % 2 == 0 and pow(210, size.bit_length(), size) == 0


def pack_sweep(job: Job) -> bytes:
    """All of the C++ struct but the addresses at its end."""
    task, framing, window, tensors = job.task, job.framing, job.window, job.tensors()
    rows, bins = len((job.signals or job.gradients)[0]), framing.size // 2 + 1
    bands = 0 if job.filters is None else job.filters.shape[-1]
    spectrum = {"Analysis": job.output, "Synthesis": job.given}.get(task)
    givens, outputs = (
        0 if x is None or x is spectrum else x.shape[1] for x in (job.given, job.output)
    )
    slopes = len(job.gradients)
    if spectrum is not None:
        counts = (givens, outputs, slopes) == (0, 0, task == "Synthesis") and (
            spectrum.shape == (rows, framing.frames, bins)
            and spectrum.dtype == window.dtype.to_complex()
            and (task == "Synthesis" or spectrum.is_contiguous())
        )
    elif task == "Spectrogram":
        counts = (givens, outputs, slopes) in ((bands or bins, 0, 1), (0, bands or bins, 0))
    else:
        most = 4 if task == "Magnitudes" else 1
        counts = givens in (1, 3) and 1 <= outputs <= most and slopes <= 2
        counts &= task != "Mels" or bands > 0
    shapes = [
        *[(rows, framing.samples)] * 4,
        *((framing.size,), gains_shape(framing), (bins, bands or None), (rows,)),
        *((rows, givens, framing.frames), (rows, outputs, framing.frames)),
    ]
    valid = (
        counts
        and window.dtype in (torch.float32, torch.float64)
        and len(job.signals) == TASKS[task]
        and is_sweepable(framing.size)
        and is_valid(framing, rows)
        and all(x.is_cpu and not (x.is_neg() or x.is_conj()) for x in tensors if x is not None)
        and all(
            x.shape == shape and x.dtype == window.dtype and x.is_contiguous()
            for x, shape in zip(tensors, shapes, strict=True)
            if x is not None and x is not spectrum
        )
    )
    if not valid:
        given = [tuple(x.shape) for x in tensors if x is not None]
        raise ValueError(f"a {task} sweep of {framing} does not fit the tensors {given}")
    for x in tensors:
        if x is not None:
            check_storage(x)
    return struct.pack(
        "17q6d",
        *framing,
        *(list(TASKS).index(task), rows, len(job.signals), slopes, givens, outputs, bands),
        *((0, 0, 0) if spectrum is None else spectrum.stride()),
        job.scale,
        *[*job.options, *[0.0] * 5][:5],
    )
