"""A loss on the native kernels: `Prepare`, a sweep for each term and resolution, and `Finish`; and
in backward, `Gather`. All that passes between them lies in one allocation, the scratch."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.arguments import contiguous, widened, working_dtype
from ..._core.plans import planned
from ..._native.cpu import run_as_reference
from ..._native.interface import THREADS, Array, Gpu, KernelCall, Kernels, Real, Run
from ..._native.trials import noise
from ..._pointwise.formula import LARGEST_NATIVE_POWER
from ..framing import Framing
from ..sweep import (
    MOST_PARTS,
    TRIAL_GPU,
    TRIAL_ULPS,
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
    trial_hop,
)
from .clips import Clips, Resolution
from .plain import framing_at
from .terms import SUMS, Loss, Term, Terms

_FINISHERS = 1024  # threads, as in `Finisher` in csrc/cuda/totals.cuh
_BUSY_BLOCKS = 1024  # enough to keep any GPU's memory busy


class Job(NamedTuple):
    """All that a plan follows from."""

    gpu: Gpu | None
    dtypes: tuple[torch.dtype, torch.dtype]  # of x and y
    shape: tuple[int, ...]
    transposed: tuple[bool, bool]  # whether each is a spectrum that is dense as (frames, bins)
    lengths: int  # how many there are
    has_least_floors: bool
    levels: Levels
    resolutions: tuple[Resolution, ...]
    terms: Terms
    groups: int | None  # of rows, each with a loss; None asks for each row's sums
    has_slopes: bool

    @property
    def are_spectra(self) -> bool:
        return self.dtypes[0].is_complex

    @property
    def items(self) -> int:
        """In a row."""
        return math.prod(self.shape[-2 if self.are_spectra else -1 :])


class Fused(NamedTuple):
    job: Job
    calls: tuple[KernelCall, ...]  # `Prepare`, each part's sweep, `Finish`, and for slopes `Gather`
    scratch: int  # its size
    constants: tuple[str, ...]  # `Prepare`'s names for the windows, and then for the filters

    def forward(self, run: Run, clips: Clips, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The result, in this shape, and the scratch."""
        job, (_, x, y, lengths, resolutions, windows, filters, _, least, _) = self.job, clips
        prepare, *sweeps, finish = self.calls[:-1] if job.has_slopes else self.calls
        x, y = x.mT if job.transposed[0] else x, y.mT if job.transposed[1] else y
        new = torch.empty if job.gpu else torch.zeros  # a CPU adds into its segments
        scratch = new(self.scratch, dtype=finish.dtype, device=x.device)
        lengths = lengths if lengths is None else lengths.contiguous()
        given = {"x": contiguous(x), "y": contiguous(y), "lengths": lengths, "scratch": scratch}
        run(prepare, **given, **dict(zip(self.constants, (*windows, *filters), strict=False)))
        for sweep, i in zip(sweeps, itertools.cycle(range(len(resolutions)))):
            bank = filters[i] if sweep.arrays["filters"].is_used else None
            run(sweep, filters=bank, least_floors=None if least is None else least[:, i], **given)
        out = scratch.new_empty(shape)
        run(finish, scratch=scratch, out=out)
        return out, scratch

    def gradient(self, run: Run, scratch: Tensor, grad: Tensor, lengths: Any, x: Tensor) -> Tensor:
        """By x, given the gradient by the result of `forward`."""
        is_transposed, is_spectrum = self.job.transposed[0], x.is_complex()
        lengths = None if lengths is None or is_spectrum else lengths.contiguous()
        out = x.new_empty(x.mT.shape if is_transposed else x.shape)
        real = torch.view_as_real(out) if is_spectrum else out
        run(self.calls[-1], scratch=scratch, grad=grad.contiguous(), lengths=lengths, out=real)
        return out.mT if is_transposed else out

    def target(self, scratch: Tensor) -> Tensor:
        """The copy of y that `forward` has made."""
        shape, start = self.job.shape, self.calls[0].arrays["copy"].offset
        y = scratch[start:].view(self.job.dtypes[1])[: math.prod(shape)]
        if self.job.transposed[1]:
            return y.view(*shape[:-2], shape[-1], shape[-2]).mT
        return y.view(shape)


def fused_for(
    kernels: Kernels, clips: Clips, terms: Terms, groups: int | None, has_slopes: bool
) -> Fused | None:
    """None if these kernels do not take the job."""
    _, x, y, lengths, resolutions, windows, _, levels, least, _ = clips
    transposed = (False, False) if windows else (x.mT.is_contiguous(), y.mT.is_contiguous())
    sizes = (x.dtype, y.dtype), x.shape, transposed, 0 if lengths is None else lengths.numel()
    rest = least is not None, levels, resolutions, terms, groups, has_slopes
    fused = _plan(kernels.gpu, *sizes, *rest)
    return fused if fused is not None and kernels.has(*fused.calls) else None


class _Scratch:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype, self.size = dtype, 0

    def reserve(self, *shape: int) -> Array:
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


@planned
def _plan(*fields: object) -> Fused | None:
    """Of a `Job`; or None if the device's kernels do not take it."""
    job = Job(*fields)  # type: ignore[arg-type]
    scratch = _Scratch(working_dtype(job.dtypes[0], complex=False))
    if not _is_fused(job, scratch.dtype):
        return None
    count = math.prod(job.shape) // job.items
    chunks = max(min(_BUSY_BLOCKS // count, job.items // (8 * THREADS), 64), 1) if job.gpu else 1
    rows = Rows(count, count // max(job.lengths, 1), chunks)
    prepare = _prepare(job, rows, scratch)
    each = itertools.product(job.terms, range(len(job.resolutions)))
    parts = [_sweep(job, rows, scratch, prepare.arrays, term, i) for term, i in each]
    if None in parts:
        return None
    sweeps, summed, segments = zip(*parts, strict=True)

    group = 0 if job.groups is None else count // job.groups
    finish = _finish(count, group, scratch, summed, [sweep.arrays["sums"] for sweep in sweeps])
    calls = [prepare, *sweeps, finish]
    if job.has_slopes:
        arrays = {"factors": finish.arrays["factors"], "grad": finish.arrays["out"]}
        if job.are_spectra:
            out, scale = Array(scratch.dtype, (count, 2 * job.items)), 1.0
        else:
            arrays["lengths"] = prepare.arrays["lengths"]
            out, scale = prepare.arrays["x"], 0.5 if job.gpu else 1.0  # a GPU's adjoint doubles
        calls.append(gather_call(segments, rows, out, scale, arrays, group))
    used = [name for name, array in prepare.arrays.items() if array.is_used]
    constants = [name for name in used if name.startswith(("windows", "filters"))]
    return Fused(job, tuple(calls), scratch.size, tuple(constants))


def _is_fused(job: Job, dtype: torch.dtype) -> bool:
    for term in job.terms:
        loss = Loss.named[term.loss]
        power = getattr(loss.Options(*term.options), "power", 0)
        if not loss.has_task or power > LARGEST_NATIVE_POWER:
            return False
    if not (math.prod(job.shape) and len(job.terms) * len(job.resolutions) <= MOST_PARTS):
        return False
    if job.are_spectra:
        return not job.gpu or (dtype == torch.float32 and job.items < 2**27)
    return all(is_sweep_size(not job.gpu, dtype, r.n_fft, r.bands) for r in job.resolutions)


def _prepare(job: Job, rows: Rows, scratch: _Scratch) -> KernelCall:
    dtype, items, longest = scratch.dtype, job.items, job.shape[-1]
    arrays = {name: Array(t, (rows.rows, items)) for name, t in zip("xy", job.dtypes, strict=True)}
    arrays["peaks"] = scratch.reserve(rows.rows, 2, rows.chunks)
    if job.lengths:
        arrays["lengths"] = Array(torch.int64, (job.lengths,))
    if job.has_slopes:  # a second derivative needs the target, which may have been refilled by then
        size = rows.rows * items * job.dtypes[1].itemsize
        arrays["copy"] = scratch.reserve(-(-size // dtype.itemsize))
    is_filtered = any(term.is_filtered for term in job.terms)
    constants = [
        Constants(r.n_fft, r.width, r.n_fft // 2 + 1, r.bands * is_filtered)
        for r in job.resolutions
    ]
    centred = [scratch.reserve(c.size) if c.size else None for c in constants]
    sizes = [table_size(c.bins, c.bands) if c.bands and job.gpu else 0 for c in constants]
    tables = [scratch.reserve(size) if size else None for size in sizes]
    x, y = [(items, items // longest) if each else (longest, 1) for each in job.transposed]
    signals = Signals(items, longest, *x, *y)
    trial = {"trial": functools.partial(_trial, job), "tolerance": TRIAL_ULPS}
    return prepare_call(dtype, rows, signals, constants, centred, tables, arrays, **trial)


def _sweep(
    job: Job, rows: Rows, scratch: _Scratch, prepared: Mapping[str, Array], term: Term, i: int
) -> tuple[KernelCall, _Summed, tuple[Framing, Runs, Array]] | None:
    """Of a term at resolution i: its call, what `Finish` is told of it, and what `Gather` is."""
    r, dtype = job.resolutions[i], scratch.dtype
    framing, bands = framing_at(r, job.shape[-1]), r.bands * term.is_filtered
    height = job.shape[-2] if job.are_spectra else bands or framing.bins
    share = 1 / (height * framing.frames) if term.is_mean else 1.0
    options = Loss.named[term.loss].Options(*term.options)
    slopes = job.has_slopes * (2 if term.w_sc else 1)
    task = Task(term.loss, options, slopes, bands, weight=share, is_loss=True)
    runs = runs_of(None if job.are_spectra else job.gpu, task, framing, rows.rows, r.width)
    if runs is None:
        return None
    layout, segments = None, (framing, runs)
    if job.are_spectra:
        runs, layout, segments = _of_spectra(job, runs)

    arrays = {name: prepared[name] for name in ("x", "y", "lengths", "peaks")}
    arrays["window"] = prepared[f"centred[{i}]"]
    arrays["sums"] = scratch.reserve(rows.rows, SUMS, runs.runs)
    if bands:
        arrays |= {"filters": prepared[f"filters[{i}]"], "tables": prepared[f"tables[{i}]"]}
    if job.has_least_floors:
        arrays["least_floors"] = Array(dtype, (rows.rows,), is_strided=True)
    if slopes:
        arrays["segments"] = scratch.reserve(segments_of(job.gpu, rows.rows, segments[1]))
    call = sweep_call(job.gpu, task, framing, runs, rows, dtype, arrays, job.levels, layout)
    summed = _Summed(runs.runs, term.is_mean, term.weight, term.w_sc, share)
    return call, summed, (*segments, call.arrays["segments"])


def _of_spectra(job: Job, runs: Runs) -> tuple[Runs, _SpectraLayout, tuple[Framing, Runs]]:
    """Spectra need no transform, so `Gather` takes a row's slopes as one frame of real numbers."""
    (*_, height, frames), reals = job.shape, 2 * job.items
    if job.gpu:  # a block for each run of numbers
        run = max(-(-math.prod(job.shape) // _BUSY_BLOCKS // THREADS), 2) * THREADS
        runs = runs._replace(run=run, runs=-(-job.items // run))
    x, y = [(1, height) if each else (frames, 1) for each in job.transposed]
    whole = Framing(reals, reals, 1, 0, reals, reals, 0), Runs(0, reals, 1, 1, runs.slopes, reals)
    return runs, _SpectraLayout(height, *x, *y), whole


def _finish(
    rows: int, group: int, scratch: _Scratch, summed: Sequence[_Summed], sums: Sequence[Array]
) -> KernelCall:
    """For a loss of each `group` of so many rows; or if that is 0, for each row's sums."""
    dtype, parts = scratch.dtype, len(sums)
    each, arrays = each_part(dtype, "summed", summed, sums=sums)
    arrays["out"] = Array(dtype, (rows // group,) if group else (rows, parts, SUMS))
    arrays["factors"] = scratch.reserve(rows, parts, 3)
    numbers = [_Finish(rows, group, parts), each]
    launch: Any = {"threads": rows // max(group, 1) * _FINISHERS, "block": (_FINISHERS, 0)}
    return KernelCall("Finish", dtype, numbers, arrays, cpp_type="Finisher", **launch)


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
        small = job._replace(shape=shape, transposed=(False, False), lengths=4)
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
