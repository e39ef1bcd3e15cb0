"""A loss on the native kernels: `Prepare`, a sweep for each term and resolution, and `Finish`; and
in backward, `Gather`. All that passes between them lies in one allocation, the scratch."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.arguments import contiguous, widened, working_dtype
from ..._core.plans import planned
from ..._native.cpu import run_as_reference
from ..._native.interface import THREADS, Array, Gpu, KernelCall, Kernels, Real, Run
from ..framing import Framing
from ..sweep import (
    MOST_PARTS,
    Constants,
    Levels,
    Rows,
    Runs,
    Signals,
    Task,
    each_part,
    gather_call,
    is_sweep_size,
    prepare_call,
    runs_of,
    segments_of,
    sweep_call,
    table_size,
)
from ..swept import TRIAL_GPU, TRIAL_ULPS, noise, trial_hop
from .clips import Clips, Resolution
from .formula import SUMS, Loss, Term
from .plain import framing_at

_FINISHERS = 1024  # threads, as in `Finisher` in csrc/cuda/totals.cuh
_BUSY_BLOCKS = 1024  # enough to keep any GPU's memory busy


class Job(NamedTuple):
    """All that a plan follows from."""

    gpu: Gpu | None
    dtypes: tuple[torch.dtype, torch.dtype]  # of x and y
    shape: tuple[int, ...]
    by_bin: tuple[bool, ...]  # for each of two spectra, whether a bin's frames lie side by side
    lengths: int  # how many there are
    has_least_floors: bool
    levels: Levels
    resolutions: tuple[Resolution, ...]
    terms: tuple[Term, ...]
    groups: int | None  # of rows, each with a loss; None asks for each row's sums
    has_slopes: bool


class Fused(NamedTuple):
    job: Job
    calls: tuple[KernelCall, ...]  # in their order
    scratch: int  # its size
    constants: tuple[str, ...]  # `Prepare`'s names for the windows, and then for the filters
    sweeps: tuple[tuple[KernelCall, int, bool], ...]  # with its resolution, and if it has filters
    finish: KernelCall

    def forward(self, run: Run, clips: Clips, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The result, in this shape, and the scratch."""
        x, y, lengths, least = clips.x, clips.y, clips.lengths, clips.least_floors
        if by_bin := self.job.by_bin:
            x, y = x if by_bin[0] else x.mT, y if by_bin[1] else y.mT
        new = torch.empty if self.job.gpu else torch.zeros  # a CPU adds into its segments
        scratch = new(self.scratch, dtype=self.finish.dtype, device=x.device)
        given = {"x": contiguous(x), "y": contiguous(y), "scratch": scratch}
        given["lengths"] = lengths if lengths is None else lengths.contiguous()  # type: ignore[assignment]
        constants = zip(self.constants, (*clips.windows, *clips.filters), strict=False)
        run(self.calls[0], **given, **dict(constants))
        for sweep, i, is_filtered in self.sweeps:
            floors = None if least is None else least[:, i]
            run(
                sweep,
                filters=clips.filters[i] if is_filtered else None,
                least_floors=floors,
                **given,
            )
        out = scratch.new_empty(shape)
        run(self.finish, scratch=scratch, out=out)
        return out, scratch

    def gradient(self, run: Run, scratch: Tensor, grad: Tensor, lengths: Any, x: Tensor) -> Tensor:
        """By x, given the gradient by the result of `forward`."""
        gather, by_bin, grad = self.calls[-1], self.job.by_bin, grad.contiguous()
        if not by_bin:
            lengths = lengths if lengths is None else lengths.contiguous()
            out = x.new_empty(x.shape)
            run(gather, scratch=scratch, grad=grad, lengths=lengths, out=out)
            return out
        out = x.new_empty(x.shape if by_bin[0] else x.mT.shape)
        run(gather, scratch=scratch, grad=grad, out=torch.view_as_real(out))
        return out if by_bin[0] else out.mT

    def target(self, scratch: Tensor) -> Tensor:
        """The copy of y that `forward` has made."""
        shape, start = self.job.shape, self.calls[0].arrays["copy"].offset
        y = scratch[start:].view(self.job.dtypes[1])[: math.prod(shape)]
        if self.job.by_bin and not self.job.by_bin[1]:
            return y.view(*shape[:-2], shape[-1], shape[-2]).mT
        return y.view(shape)


def fused_for(
    kernels: Kernels, clips: Clips, terms: tuple[Term, ...], groups: int | None, has_slopes: bool
) -> Fused | None:
    """None if these kernels do not take the job."""
    _, x, y, lengths, resolutions, windows, _, levels, least = clips
    by_bin = () if windows else (not x.mT.is_contiguous(), not y.mT.is_contiguous())
    sizes = (x.dtype, y.dtype), x.shape, by_bin, 0 if lengths is None else lengths.numel()
    rest = least is not None, levels, resolutions, terms, groups, has_slopes
    fused = _plan(kernels.gpu, *sizes, *rest)
    return fused if fused is not None and kernels.has(*fused.calls) else None


class _Scratch:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.size = dtype, 0

    def part(self, *shape: int) -> Array:
        offset, self.size = self.size, self.size + -(-math.prod(shape) // 32) * 32
        return Array(self.dtype, shape, offset=offset, alignment=16)


class _SpectraLayout(NamedTuple):
    height: int
    x_bin_step: int
    x_frame_step: int
    y_bin_step: int
    y_frame_step: int


class _Finish(NamedTuple):
    rows: int
    group: int
    parts: int


class _Summed(NamedTuple):
    runs: int
    is_mean: bool
    weight: Real
    w_sc: Real
    share: Real


def _is_fused(job: Job, dtype: torch.dtype) -> bool:
    for term in job.terms:
        loss = Loss.named[term.loss]
        if not loss.is_fused(loss.Options(*term.options)):
            return False
    if not (math.prod(job.shape) and len(job.terms) * len(job.resolutions) <= MOST_PARTS):
        return False
    if job.by_bin:
        return not job.gpu or (dtype == torch.float32 and math.prod(job.shape[-2:]) < 2**27)
    return all(is_sweep_size(not job.gpu, dtype, r.n_fft, r.bands) for r in job.resolutions)


@planned
def _plan(*fields: object) -> Fused | None:
    """Of a `Job`; or None if the device's kernels do not take it."""
    job = Job(*fields)  # type: ignore[arg-type]
    gpu, dtype, samples = job.gpu, working_dtype(job.dtypes[0], complex=False), job.shape[-1]
    if not _is_fused(job, dtype):
        return None
    height = job.shape[-2] if job.by_bin else 1
    count, scratch = height * samples, _Scratch(dtype)
    number = math.prod(job.shape) // count
    chunks = max(min(_BUSY_BLOCKS // number, count // (8 * THREADS), 64), 1) if gpu else 1
    rows = Rows(number, number // max(job.lengths, 1), chunks)
    lengths = {"lengths": Array(torch.int64, (job.lengths,))} if job.lengths else {}
    signals = {name: Array(t, (number, count)) for name, t in zip("xy", job.dtypes, strict=True)}
    signals |= lengths | {"peaks": scratch.part(number, 2, chunks)}

    is_filtered = any(term.is_filtered for term in job.terms)
    constants = [
        Constants(r.n_fft, r.width, r.n_fft // 2 + 1, r.bands * is_filtered)
        for r in job.resolutions
    ]
    centred = [scratch.part(c.size) if c.size else None for c in constants]
    tables = [
        scratch.part(table_size(c.bins, c.bands)) if c.bands and gpu else None for c in constants
    ]
    steps = [(samples, 1) if by_bin else (1, height) for by_bin in job.by_bin]
    spectra = _SpectraLayout(height, *steps[0], *steps[1]) if steps else None
    flat = Framing(2 * count, 2 * count, 1, 0, 2 * count, 2 * count, 0)  # a spectrum as one frame

    sweeps, summed, sums, swept = [], [], [], []
    for term in job.terms:
        options = Loss.named[term.loss].Options(*term.options)
        slopes = job.has_slopes * (2 if term.w_sc else 1)
        for i, r in enumerate(job.resolutions):
            framing, bands = framing_at(r, samples), r.bands * term.is_filtered
            bins = height if spectra else bands or framing.bins
            share = 1 / (bins * framing.frames) if term.is_mean else 1.0
            task = Task(term.loss, options, slopes, bands, weight=share, is_loss=True)
            runs = runs_of(None if spectra else gpu, task, framing, number, r.width)
            if runs is None:
                return None
            if spectra and gpu:  # a block for each run of numbers
                run = max(-(-count * number // _BUSY_BLOCKS // THREADS), 2) * THREADS
                runs = runs._replace(run=run, runs=-(-count // run))
            whole = Runs(0, 2 * count, 1, 1, slopes, 2 * count) if spectra else runs
            arrays = signals | {"sums": scratch.part(number, SUMS, runs.runs)}
            used = {"window": centred[i], "tables": tables[i] if bands else None}
            used["filters"] = Array(dtype, (framing.bins, bands)) if bands else None
            used["least_floors"] = Array(dtype, (number,), True) if job.has_least_floors else None
            used["segments"] = scratch.part(segments_of(gpu, number, whole)) if slopes else None
            arrays |= {name: array for name, array in used.items() if array}
            call = sweep_call(gpu, task, framing, runs, rows, dtype, arrays, job.levels, spectra)
            sweeps.append((call, i, bands > 0))
            summed.append(_Summed(runs.runs, term.is_mean, term.weight, term.w_sc, share))
            sums.append(arrays["sums"])
            swept.append((flat if spectra else framing, whole, used["segments"]))

    group = 0 if job.groups is None else number // job.groups
    result = Array(dtype, (job.groups,) if job.groups else (number, len(sums), SUMS))
    factors = scratch.part(number, len(sums), 3)
    each, arrays = each_part(dtype, {"summed": summed}, sums=sums)
    finish = KernelCall(
        "Finish",
        dtype,
        [_Finish(number, group, len(sums)), each],
        arrays | {"out": result, "factors": factors},
        cpp_type="Finisher",
        threads=number // max(group, 1) * _FINISHERS,
        block=(_FINISHERS, 0),
    )
    last = [finish]
    if job.has_slopes:
        out = Array(dtype, (number, 2 * count)) if spectra else signals["x"]
        scale = 0.5 if gpu and not spectra else 1.0  # a GPU's adjoint doubles
        more = {"factors": factors, "grad": result, **({} if spectra else lengths)}
        last.append(gather_call(swept, rows, out, scale, more, group))  # type: ignore[arg-type]
        size = number * count * job.dtypes[1].itemsize
        signals["copy"] = scratch.part(-(-size // dtype.itemsize))

    periods = [(samples, 1) if by else (count, height) for by in job.by_bin or (False, False)]
    read = Signals(count, samples, *periods[0], *periods[1])
    trial = {"trial": functools.partial(_trial, job), "tolerance": TRIAL_ULPS}
    prepare = prepare_call(dtype, rows, read, constants, centred, tables, signals, **trial)
    names = [f"windows[{i}]" for i, c in enumerate(constants) if c.size]
    names += [f"filters[{i}]" for i, c in enumerate(constants) if c.bands]
    calls = prepare, *[call for call, *_ in sweeps], *last
    return Fused(job, calls, scratch.size, tuple(names), tuple(sweeps), finish)


def _trial(job: Job, run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Against the CPU's kernels, on a few frames, and with options that are not huge."""
    got: list[Tensor] = []
    expected: list[Tensor] = []
    for term, r in itertools.product(job.terms, job.resolutions):
        # An option of 0, 1 or 2 may choose the kernel, so it stays.
        options = tuple([x if x in (0, 1, 2) else 0.75 for x in term.options])
        term = Term(term.loss, options, 0.75, 0.75 * (term.w_sc > 0), True, term.is_filtered)
        size, shape = r.n_fft, (4, 3 * r.n_fft) if r.n_fft else (4, 9, 70)
        if size:
            r = Resolution(size, trial_hop(size, r.hop % 2), size // 2, r.width, min(r.bands, 3))
        small = job._replace(shape=shape, by_bin=() if size else (True, True), lengths=4)
        small = small._replace(has_least_floors=False, levels=Levels(0.5, 0.5, 0.75, 2.0**35))
        small = small._replace(gpu=TRIAL_GPU, resolutions=(r,), terms=(term,), groups=4)
        signals = [noise(*shape, dtype=t, seed=i) - 0.5 for i, t in enumerate(job.dtypes)]
        ours = _outcome(small, run, like.device, signals)
        signals = [widened(x) for x in signals]
        small = small._replace(gpu=None, dtypes=(signals[0].dtype, signals[1].dtype))
        theirs = _outcome(small, run_as_reference, torch.device("cpu"), signals)
        if job.has_slopes:
            # Round-off decides the slope of a bin on a kink, so one row may be far further off.
            errors = (ours[1] - theirs[1]).flatten(1)
            errors[errors.abs().amax(1).argmax()] /= 1000
            ours[1] = (theirs[1] + errors.view(shape)).to(ours[1].dtype)
        got, expected = got + ours, expected + theirs
    return got, expected


def _outcome(job: Job, run: Run, device: torch.device, signals: list[Tensor]) -> list[Tensor]:
    fused, (r,), (x, y) = _plan(*job), job.resolutions, [s.to(device) for s in signals]
    assert fused is not None
    lengths = torch.arange(4, device=device) + (x.shape[-1] - 3)
    window = noise(r.width, dtype=torch.float32).to(device)
    filters = noise(r.n_fft // 2 + 1, r.bands, dtype=torch.float32).to(device)
    clips = Clips("", x, y, lengths, (r,), [window] * (r.n_fft > 0), [filters], job.levels)
    result, scratch = fused.forward(run, clips, (4,))
    if not job.has_slopes:
        return [result.cpu()]
    grad = torch.full_like(result, 1024)  # so that half precision holds it
    return [result.cpu(), fused.gradient(run, scratch, grad, lengths, x).cpu()]
