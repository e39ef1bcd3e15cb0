"""The checks before a sweep: the CPU kernel that frames, transforms and reduces in one pass."""

import struct
from collections.abc import Sequence

import torch
from torch import Tensor

from .frames import PAD_MODES, Framing
from .memory import address

# In the order of csrc/cpu/sweep.cpp, each with the number of signals that it reads.
TASKS = {"Spectrogram": 1, "Magnitudes": 2, "Compressed": 2, "Phases": 2}


def is_sweepable(size: int) -> bool:
    """Whether the kernel has an FFT of this size: an even one, with no prime factor over 5."""
    return size > 0 and size % 2 == 0 and pow(30, size.bit_length(), size) == 0


def pack_sweep(
    task: str,
    options: Sequence[float],
    framing: Framing,
    signals: Sequence[Tensor],
    gradients: Sequence[Tensor],
    window: Tensor,
    filters: Tensor | None,
    floors: Tensor,
    given: Tensor,
    output: Tensor,
) -> bytes:
    """The C++ `Sweep`; csrc/cpu/sweep.h says what each tensor holds."""
    (rows, samples), (size,) = signals[0].shape, window.shape
    (_, givens, frames), outputs = given.shape, output.shape[1]
    bins, bands = (size // 2 + 1, 0) if filters is None else filters.shape
    if task != "Spectrogram":
        counts = givens == 2 and 1 <= outputs <= (4 if task == "Magnitudes" else 1)
    else:
        counts = (givens, outputs) == ((bands or bins, 0) if gradients else (0, bands or bins))
    tensors = [*signals, *gradients, window, floors, given, output]
    valid = (
        counts
        and window.dtype in (torch.float32, torch.float64)
        and all(
            x.is_cpu and x.dtype == window.dtype and x.is_contiguous() and not x.is_neg()
            for x in (tensors if filters is None else [*tensors, filters])
        )
        and len(gradients) <= len(signals) == TASKS[task]
        and all(x.shape == (rows, samples) for x in (*signals, *gradients))
        and is_sweepable(size)
        and bins == size // 2 + 1
        and (filters is None or bands > 0)
        and floors.shape == (rows,)
        and given.shape[::2] == output.shape[::2] == (rows, frames)
        and (framing.size, framing.frames, framing.samples) == (size, frames, samples)
        and min(rows, frames, samples, framing.hop) > 0
        and framing.left >= 0
        and samples <= framing.period
        and (frames * framing.hop + framing.left + framing.period) * rows < 2**58
        and 0 <= framing.padding < len(PAD_MODES)
    )
    if not valid:
        shapes = [tuple(x.shape) for x in tensors]
        raise ValueError(f"a {task} sweep of {framing} does not fit the tensors {shapes}")

    def two_addresses(pair: Sequence[Tensor]) -> list[int]:
        return [*(address(x) for x in pair), 0, 0][:2]

    return struct.pack(
        "15q3d9P",
        *framing,
        0,  # all frames share one window
        *(list(TASKS).index(task), rows, len(signals), len(gradients), givens, outputs, bands),
        *[*options, 0.0, 0.0][:3],
        *two_addresses(signals),
        *two_addresses(gradients),
        *(0 if x is None else address(x) for x in (window, filters, floors, given, output)),
    )
