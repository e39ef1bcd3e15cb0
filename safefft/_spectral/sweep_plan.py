"""The plan for a sweep of one signal or one spectrum, for `stft`, `istft` and the spectrograms."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.arguments import contiguous, working_dtype
from .._native.cpu import run_as_reference
from .._native.interface import Array, Gpu, KernelCall, Run
from .._native.trials import noise
from .filter_tables import launch_tables, tables_call
from .framing import PAD_MODES, Framing
from .sweep import (
    TRIAL_GPU,
    TRIAL_ULPS,
    Rows,
    Task,
    gather_call,
    is_sweep_size,
    runs_of,
    segments_of,
    sweep_call,
    trial_hop,
)


class SweepPlan(NamedTuple):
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
    which must be read at about the same time: so runs are short, which is 3 times quicker."""
    return gpu and Gpu(gpu.multiprocessors, gpu.shared_bytes, longest_run=2)


def plan_sweep(
    gpu: Gpu | None,
    task: Task,
    sample: torch.dtype,
    framing: Framing,
    rows: int,
    lengths: int | None,
    has_gains: bool = False,
) -> SweepPlan | None:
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
        calls.append(tables_call(framing.bins, task.bands))
        arrays["tables"] = calls[-1].arrays["tables[0]"]
    trial = functools.partial(_trial, task, sample, size, framing.hop % 2, lengths and 3, has_gains)
    options: Any = {"trial": trial, "tolerance": TRIAL_ULPS}
    call = sweep_call(gpu, task, framing, runs, batch, dtype, arrays, **options)
    return SweepPlan((call, *calls), result, segments)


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
    on_gpu = plan_sweep(TRIAL_GPU, task, sample, framing, 3, lengths, has_gains)
    on_cpu = plan_sweep(None, task, like.dtype, framing, 3, lengths, has_gains)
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
        ours["tables"] = launch_tables(run, on_gpu.calls[-1], ours["filters"])
    out = ours.pop(on_cpu.result)
    got = on_gpu.launch(run, out.to(sample) if task.slopes else out, **ours)
    return [got.cpu()], [on_cpu.launch(run_as_reference, given.pop(on_cpu.result), **given)]
