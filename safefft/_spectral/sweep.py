"""The calls of the sweep, and of the small kernels around it, on either device.

csrc/formulas/sweep.h and totals.h explain their arrays. Here `gpu` is None for a CPU.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._fft.teams import TeamLayout, cpp_type, team_layout
from .._native.cpu import has_fft
from .._native.interface import DTYPES, THREADS, WARP, Array, Gpu, KernelCall, Real
from .framing import Framing

MOST_PARTS = 12  # sweeps that one `Prepare`, `Finish` or `Gather` serves
_TILE = 16 * WARP  # of `Gatherer` in csrc/cuda/totals.cuh
_GPU_SIZES = {*range(16, 2049, 2), 4096, 8192}
_CPU_RUN = 16  # frames to each of a loss's sums; a CPU's thread takes at least so many at once
TRIAL_GPU, TRIAL_ULPS = Gpu(0, 0, longest_run=3), 2**10  # a few frames then make several runs


def trial_hop(size: int, parity: int) -> int:
    """An odd hop has a kernel of its own, so a trial keeps the parity."""
    return size // 4 * 2 + parity


def is_sweep_size(is_cpu: bool, dtype: torch.dtype, size: int, bands: int = 0) -> bool:
    """Whether this kind of device sweeps such frames. A GPU stores the bands in the bins' place,
    so they may be no more than those; and it reads two at once."""
    if is_cpu or not has_fft(size):
        return has_fft(size)
    return dtype == torch.float32 and size in _GPU_SIZES and 1 != bands <= size // 2 + 1


class Task(NamedTuple):
    """What a sweep does with its frames' spectra."""

    name: str  # in csrc/formulas/tasks.h or losses.h
    options: Any  # a NamedTuple of floats
    slopes: int = 0  # how many gradients by the signal it gives: 0, 1, or with convergence 2
    bands: int = 0
    scale: float = 1.0  # of the window
    weight: float = 1.0  # of a loss's distance
    is_loss: bool = False


class Levels(NamedTuple):
    """How a loss's floors and scales follow from a clip's peaks; see `Spectra` in losses/."""

    floor: Real = 0.0  # the input's, at least
    target_floor: Real = 0.0
    share: Real = 0.0  # of a signal's peak, its least floor; a silent one takes the other's peak
    loudest: Real = float("inf")  # a clip with a higher peak is scaled down


class Rows(NamedTuple):
    rows: int
    rows_per_length: int = 1
    chunks: int = 1  # in which a row's peaks were found


class Runs(NamedTuple):
    """How a row's frames are shared out; see csrc/formulas/sweep.h."""

    lead: int
    width: int
    run: int
    runs: int
    slopes: int
    pitch: int


class _Numbers(NamedTuple):
    bands: int
    scale: Real
    weight: Real


def runs_of(gpu: Gpu | None, task: Task, framing: Framing, rows: int, width: int) -> Runs | None:
    """For a window of this `width`, centred in zeros. None if a GPU's indices would overflow."""
    framing.check(rows)
    size, hop, frames = framing[:3]
    if gpu is None:
        return Runs(0, size, _CPU_RUN, -(-frames // _CPU_RUN), task.slopes, framing.samples)
    spare = (size - width) // 2
    lead, width = spare // 2 * 2, (width + spare % 2 + 1) // 2 * 2  # whole pairs of samples
    # With nothing to add up, single frames share their samples in the cache: 1.5 times quicker.
    is_walked = (task.slopes or task.is_loss) and hop <= width
    run = _run_of(gpu, task, size, rows, frames) if is_walked else 1
    runs, pitch = -(-frames // run), -(-((run - 1) * hop + width) // 32) * 32
    fits = framing.fits_32_bits() and rows * max(runs, framing.samples // THREADS) < 2**30
    return Runs(lead, width, run, runs, task.slopes, pitch) if fits else None


def _run_of(gpu: Gpu, task: Task, size: int, rows: int, frames: int) -> int:
    """The frames that a team walks: so many that all teams just fill the GPU, once or more."""
    layout, shared = _layout(task, size)
    blocks = min(layout.resident, gpu.shared_bytes // (shared + 1024))
    teams = gpu.multiprocessors * blocks * layout.teams
    waves = -(-rows * frames // (max(teams, 1) * gpu.longest_run))
    return min(-(-frames // max(teams * waves // rows, 1)), gpu.longest_run)


def segments_of(gpu: Gpu | None, rows: int, runs: Runs) -> int:
    """The numbers in all of a sweep's segments."""
    return rows * (runs.runs if gpu else 1) * runs.slopes * runs.pitch


def _layout(task: Task, size: int) -> tuple[TeamLayout, int]:
    """The teams' layout, and the bytes of a block's shared memory."""
    sides = 1 + task.is_loss
    layout = team_layout(size, sides, task.is_loss or task.slopes > 0, task.name == "Phases")
    if task.name == "Fbanks":  # it keeps a frame's samples after the FFT's points
        layout = layout._replace(pitch=layout.pitch + (size // 32 + 1) * 16)
    return layout, 8 * layout.pitch * sides * layout.teams


@functools.cache
def _unused(dtype: torch.dtype, rank: int = 0) -> Array:
    return Array(dtype, (0,) * rank, is_strided=rank > 0, is_used=False)


def each_part(
    dtype: torch.dtype, name: str, items: Sequence[Any], **arrays: Sequence[Array | None]
) -> tuple[Any, dict[str, Array]]:
    """A struct's `items` of this `name`, and its `arrays`, each filled up to `MOST_PARTS`."""
    if not 0 < len(items) <= MOST_PARTS:
        raise ValueError(f"a kernel cannot take {len(items)} parts")
    declared = {
        f"{key}[{i}]": (each[i] if i < len(each) else None) or _unused(dtype)
        for key, each in arrays.items()
        for i in range(MOST_PARTS)
    }
    return {name: [*items, *[items[0]] * (MOST_PARTS - len(items))]}, declared


def _cpp_type(task: Task) -> str:
    """A GPU has quicker forms of some tasks, for their usual options."""
    name, options = task.name, task.options
    if name.startswith("Powers"):
        return f"tasks::{name}<float, {int(options.p) if options.p in (1, 2) else 0}>"
    is_usual = name == "Magnitudes" and options.p == 1 and not options.w_lin
    return f"tasks::{name}<float{', true' * is_usual}>"


def sweep_call(
    gpu: Gpu | None,
    task: Task,
    framing: Framing,
    runs: Runs,
    rows: Rows,
    dtype: torch.dtype,
    arrays: Mapping[str, Array],
    levels: Levels = Levels(),  # noqa: B008
    spectra: Any = None,
    **options: Any,
) -> KernelCall:
    """`arrays` are those that the task uses, and `options` go to `KernelCall`. A loss of two
    `spectra` gives their layout."""
    x = arrays["x"].dtype if "x" in arrays else dtype
    y = arrays["y"].dtype if "y" in arrays else x
    declared = {
        **{"x": _unused(x), "y": _unused(y), "lengths": _unused(torch.int64)},
        **dict.fromkeys(("window", "gains", "filters", "tables", "peaks"), _unused(dtype)),
        **{"least_floors": _unused(dtype, 1), "grad": _unused(dtype, 3)},
        **{"spectrum": _unused(dtype.to_complex(), 3), "analysed": _unused(dtype.to_complex())},
        **dict.fromkeys(("output", "sums", "segments"), _unused(dtype)),
        **arrays,
    }
    numbers = [framing, runs, levels, rows, _Numbers(task.bands, task.scale, task.weight)]
    body, walkers = _cpp_type(task), rows.rows * runs.runs
    if spectra is not None:
        options |= {"cpp_type": f"OfSpectra<{body}>", "threads": walkers * THREADS}
        numbers = [task.options, spectra, *numbers]
        return KernelCall(f"{task.name}Spectra", dtype, numbers, declared, **options)
    if not is_sweep_size(gpu is None, dtype, framing.size, task.bands):
        raise ValueError(f"no sweep takes frames of {framing.size} with {task.bands} bands")
    if gpu is not None:
        layout, shared = _layout(task, framing.size)
        zeros = runs.lead * layout.radices[0] // framing.size
        is_hop_even = task.slopes > 0 and framing.hop % 2 == 0
        has_lengths = "lengths" in arrays and not task.is_loss
        flags = task.slopes, zeros, task.bands > 0, "gains" in arrays, is_hop_even, has_lengths
        shape = cpp_type("Shape", layout.threads, layout.resident, layout.pitch, *flags)
        body = cpp_type("Sweeper", body, layout.fft_type(), shape, DTYPES[x], DTYPES[y])
        options |= {"cpp_type": body, "block": (layout.threads, shared)}
        options["threads"] = -(-walkers // layout.teams) * layout.threads
    return KernelCall(task.name, dtype, [task.options, *numbers], declared, **options)


class _Gather(NamedTuple):
    samples: int
    parts: int
    group: int
    scale: Real


_Swept = NamedTuple("_Swept", [(name, int) for name in Framing._fields + Runs._fields])  # type: ignore[misc]


def gather_call(
    parts: Sequence[tuple[Framing, Runs, Array]],
    rows: Rows,
    out: Array,
    scale: float,
    arrays: Mapping[str, Array],
    group: int = 0,
) -> KernelCall:
    """From each part's segments to `out`. `arrays` are the others that it uses."""
    dtype, samples = parts[0][2].dtype, parts[0][0].samples
    swept = [_Swept(*framing, *runs) for framing, runs, _ in parts]  # type: ignore[call-arg]
    each, declared = each_part(dtype, "swept", swept, segments=[array for *_, array in parts])
    declared["lengths"] = _unused(torch.int64)
    declared |= dict.fromkeys(("factors", "grad", "gains"), _unused(dtype)) | {**arrays, "out": out}
    numbers = [rows, _Gather(samples, len(parts), group, scale), each]
    threads = rows.rows * -(-samples // _TILE) * WARP  # a warp for each tile
    body = cpp_type("Gatherer", DTYPES[out.dtype])
    return KernelCall("Gather", dtype, numbers, declared, cpp_type=body, threads=threads)


class Constants(NamedTuple):
    size: int
    width: int
    bins: int
    bands: int


class Signals(NamedTuple):
    """What `Prepare` reads of each row."""

    items: int = 0
    longest: int = 0
    x_period: int = 0
    x_step: int = 0
    y_period: int = 0
    y_step: int = 0


class _Parts(NamedTuple):
    parts: int
    blocks_each: int


def table_size(bins: int, bands: int) -> int:
    """Of `Filters` in csrc/cuda/filters.cuh."""
    return 4 * (bands + bins + -(-bins // 4) * bands)


def prepare_call(
    dtype: torch.dtype,
    rows: Rows,
    signals: Signals,
    constants: Sequence[Constants],
    centred: Sequence[Array | None],
    tables: Sequence[Array | None],
    arrays: Mapping[str, Array],
    **trial: Any,
) -> KernelCall:
    """The `centred` windows and the `tables` are what it makes of the `constants`."""
    each, of_parts = each_part(
        dtype,
        "constants",
        constants,
        windows=[Array(dtype, (c.width,)) if c.size else None for c in constants],
        centred=centred,
        filters=[Array(dtype, (c.bins, c.bands)) if c.bands else None for c in constants],
        tables=tables,
    )
    declared = {"x": _unused(dtype), "y": _unused(dtype), "lengths": _unused(torch.int64)}
    declared |= {"peaks": _unused(dtype), "copy": _unused(dtype), **arrays, **of_parts}
    x, y = declared["x"].dtype, declared["y"].dtype
    blocks = 1 + max([c.bands - (-c.bins * WARP // THREADS) * (c.bands > 0) for c in constants])
    return KernelCall(
        "PrepareSpectra" if x.is_complex else "Prepare",
        dtype,
        [rows, signals, _Parts(len(constants), blocks), each],
        declared,
        cpp_type=f"Preparer<{DTYPES[x]}, {DTYPES[y]}>",
        threads=(rows.rows * rows.chunks + len(constants) * blocks) * THREADS,
        **trial,
    )
