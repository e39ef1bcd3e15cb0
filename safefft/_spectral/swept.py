"""The sweep of one signal or one spectrum, for `stft`, `istft` and the spectrograms."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.arguments import contiguous, working_dtype
from .._core.context import is_eager, is_plain
from .._core.plans import planned
from .._core.registry import define
from .._native.cpu import run_as_reference
from .._native.interface import Array, Gpu, KernelCall, Run
from .framing import PAD_MODES, Framing
from .sweep import (
    Constants,
    Rows,
    Signals,
    Task,
    gather_call,
    is_sweep_size,
    prepare_call,
    runs_of,
    segments_of,
    sweep_call,
    table_size,
)

TRIAL_GPU = Gpu(0, 0, longest_run=3)
TRIAL_ULPS = 2**10


class Swept(NamedTuple):
    """The plan of one sweep."""

    calls: tuple[KernelCall, ...]  # the sweep; on a GPU also `Gather` for slopes, and filter tables
    result: str  # the name of the array that the sweep fills
    segments: int  # the size of a GPU's scratch for slopes, or 0

    def launch(
        self, run: Run, out: Tensor, window: Tensor, lengths: Any = None, **tensors: Tensor | None
    ) -> Tensor:
        """Fills `out`, which must be dense."""
        tensors["lengths"] = lengths = lengths if lengths is None else contiguous(lengths)
        window = contiguous(window) if window.storage_offset() % 2 == 0 else window.clone()
        if not self.segments:
            tensors[self.result] = out.zero_() if self.result == "segments" else out
            run(self.calls[0], window=window, **tensors)
            return out
        scratch, gains = window.new_empty(self.segments), tensors.pop("gains", None)
        run(self.calls[0], window=window, scratch=scratch, **tensors)
        run(self.calls[1], scratch=scratch, gains=gains, lengths=lengths, out=out)
        return out


def for_strided(gpu: Gpu | None) -> Gpu | None:
    """For an input whose bins do not lie side by side. Its cache lines then hold several frames,
    which must be read at about the same time: so runs are short."""
    return gpu and Gpu(gpu.multiprocessors, gpu.shared_bytes, longest_run=2)


def swept(
    gpu: Gpu | None,
    task: Task,
    sample: torch.dtype,
    framing: Framing,
    rows: int,
    lengths: int | None,
    has_gains: bool = False,
) -> Swept | None:
    """For signals of the dtype `sample`, and with so many `lengths`. None for what the device does
    not sweep."""
    dtype, (size, _, frames, _, samples, *_) = working_dtype(sample, complex=False), framing
    if not (rows and is_sweep_size(gpu is None, dtype, size, task.bands)):
        return None
    if (runs := runs_of(gpu, task, framing, rows, size)) is None:
        return None
    signal, height = Array(sample, (rows, samples)), task.bands or framing.bins
    spectrum = Array(dtype.to_complex(), (rows, frames, framing.bins))
    if lengths is not None and (not lengths or rows % lengths or has_gains):
        raise ValueError(f"{lengths} lengths do not fit {rows} rows")
    if task.name == "Synthesis":  # in each case the result comes last
        arrays = {"spectrum": spectrum._replace(is_strided=True), "segments": signal}
    elif task.name == "Analysis":
        arrays = {"x": signal, "analysed": spectrum}
    elif task.slopes:
        grad = Array(dtype, (rows, height, frames), is_strided=True)
        arrays = {"x": signal, "grad": grad, "segments": signal}
    else:
        arrays = {"x": signal, "output": Array(dtype, (rows, frames, height))}
    result, gains = [*arrays][-1], {"gains": Array(dtype, framing.gains_shape)} if has_gains else {}
    clips = {"lengths": Array(torch.int64, (lengths,))} if lengths else {}
    batch = Rows(rows, rows // (lengths or rows))
    arrays |= {"window": Array(dtype, (size,), alignment=8 if gpu else 0), **clips}
    calls, segments = [], segments_of(gpu, rows, runs) if gpu else 0
    if segments:
        arrays["segments"] = Array(dtype, (segments,), offset=0)
        part = framing, runs, arrays["segments"]
        calls.append(gather_call([part], batch, signal, task.scale / 2, gains | clips))
    else:
        arrays |= gains
    if task.bands:
        arrays["filters"] = Array(dtype, (framing.bins, task.bands))
    if task.bands and gpu:
        calls.append(_tables_call(framing.bins, task.bands))
        arrays["tables"] = calls[-1].arrays["tables[0]"]
    trial = functools.partial(_trial, task, sample, size, framing.hop % 2, lengths and 3, has_gains)
    options: Any = {"trial": trial, "tolerance": TRIAL_ULPS}
    call = sweep_call(gpu, task, framing, runs, batch, dtype, arrays, **options)
    return Swept((call, *calls), result, segments)


def noise(*shape: int, dtype: torch.dtype, seed: int = 0) -> Tensor:
    """For a trial: uniform from 0 to 1, on the CPU, and made without the user's random state."""
    generator = torch.Generator("cpu").manual_seed(seed)
    return torch.rand(shape, dtype=dtype, device="cpu", generator=generator)


def trial_hop(size: int, parity: int) -> int:
    return size // 4 * 2 + parity


def _trial(
    task: Task,
    sample: torch.dtype,
    size: int,
    parity: int,
    lengths: int | None,
    has_gains: bool,
    run: Run,
    like: Tensor,
) -> tuple[list[Tensor], list[Tensor]]:
    """Against the CPU's sweep, on a few frames, and with options that are neither 0 nor huge."""
    keeps_options = task.name == "Fbanks" or getattr(task.options, "p", None) in (1, 2)
    options = task.options if keeps_options else type(task.options)(*[0.75] * len(task.options))
    task = task._replace(options=options, scale=0.5, bands=min(task.bands, 3))
    mode = PAD_MODES.index("constant" if has_gains else "reflect")
    framing = Framing(size, trial_hop(size, parity), 7, size // 2, 3 * size, 3 * size, mode)
    on_gpu = swept(TRIAL_GPU, task, sample, framing, 3, lengths, has_gains)
    on_cpu = swept(None, task, like.dtype, framing, 3, lengths, has_gains)
    assert on_gpu is not None
    assert on_cpu is not None

    arrays = {name: x for name, x in on_cpu.calls[0].arrays.items() if x.is_used}
    given = {
        name: torch.tensor([3 * size, 0, size + 1], device="cpu")
        if name == "lengths"
        else noise(*x.shape, dtype=x.dtype, seed=len(name))
        for name, x in arrays.items()
    }
    ours = {name: x.to(like.device, copy=True) for name, x in given.items()}
    if "x" in given:
        ours["x"] = (ours["x"] - 0.5).to(sample)
        given["x"] = ours["x"].to("cpu", like.dtype)
    if task.bands:
        ours["tables"] = _launch_tables(run, on_gpu.calls[-1], ours["filters"])
    out = ours.pop(on_cpu.result)
    got = on_gpu.launch(run, out.to(sample) if task.slopes else out, **ours)
    return [got.cpu()], [on_cpu.launch(run_as_reference, given.pop(on_cpu.result), **given)]


def filter_tables(filters: Tensor) -> Tensor:
    """A matrix `(bins, bands)` as a GPU's sweep reads it: made on each call, to follow any edit."""
    return _tables(filters) if is_eager() and is_plain(filters) else _tables_op(filters)


def _tables(filters: Tensor) -> Tensor:
    kernels, (bins, bands) = _native.kernels[filters.device], filters.shape
    if kernels.gpu and kernels.has(call := _tables_call(bins, bands)):
        return _launch_tables(kernels.launch, call, contiguous(filters))
    # Nothing reads these: a CPU needs none, and a GPU that lacks this kernel runs no such sweep.
    return filters.new_full((table_size(bins, bands),), torch.nan if kernels.gpu else 0)


@planned
def _tables_call(bins: int, bands: int) -> KernelCall:
    tables = Array(torch.float32, (table_size(bins, bands),), alignment=16)
    constants = [Constants(0, 0, bins, bands)]
    return prepare_call(
        torch.float32, Rows(0), Signals(), constants, [], [tables], {}, trial=_tables_trial
    )


def _tables_trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Of the bands' widths. The trial of each sweep with filters covers the rest."""
    filters = like.new_ones(41, 10).tril()
    return [_launch_tables(run, _tables_call(41, 10), filters)[2:40:4]], [filters.sum(0)]


def _launch_tables(run: Run, call: KernelCall, filters: Tensor) -> Tensor:
    tables = filters.new_empty(table_size(*filters.shape))
    run(call, **{"filters[0]": filters, "tables[0]": tables})
    return tables


_tables_op = define(
    "filter_tables",
    "(Tensor filters) -> Tensor",
    _tables,
    lambda filters: filters.new_empty(table_size(*filters.shape)),
)
