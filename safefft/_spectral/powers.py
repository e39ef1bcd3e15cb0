"""filters·|stft(x)|^p as one op, which keeps only the waveform for backward."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import onnx, stock
from .._core.arguments import contiguous, widened
from .._core.autograd import Args, Gradients, Operator
from .._core.context import check_storages, is_differentiating, is_eager, is_plain
from .._core.derivatives import pull_back
from .._core.matmul import matmul
from .._core.plans import planned
from .._core.registry import define
from .._core.torch_internals import in_forward_mode, is_transforming
from .._native.interface import Gpu, Real
from .._pointwise import magnitude
from .._pointwise.formula import LARGEST_NATIVE_POWER
from .filter_tables import filter_tables
from .frames import padded, unpadded
from .framing import SYMMETRIC, Framing
from .lengths import of_clips, without_later_frames
from .operators import analysis
from .sweep import Task, is_sweep_size
from .sweep_plan import SweepPlan, for_strided, plan_sweep


class Kaldi(NamedTuple):
    """The options of `Fbanks` in csrc/formulas/tasks.h. The op takes them as floats."""

    length: int  # of a frame, before it is padded
    is_power: bool
    removes_mean: bool
    emphasis: Real
    least: Real

    @staticmethod
    def of(numbers: Sequence[float]) -> "Kaldi":
        return Kaldi(int(numbers[0]), numbers[1] > 0, numbers[2] > 0, *numbers[3:])

    def frames(self, x: Tensor, framing: Framing, lengths: Tensor | None) -> Tensor:
        """The `length` samples of each, as they are."""
        x, span = widened(x), (framing.frames - 1) * framing.hop + self.length
        if lengths is not None:
            x = padded(x, framing, of_clips(framing, lengths, x.shape[0]))
        elif framing.padding == SYMMETRIC:
            x = padded(x, framing, framing)
        if not onnx.is_exporting():  # which would store the indices
            return x[:, :span].unfold(1, self.length, framing.hop)
        starts, steps = (onnx.arange(n, x.device) for n in (framing.frames, self.length))
        index = (starts[:, None] * framing.hop + steps).flatten()
        return x.index_select(1, index).reshape(x.shape[0], framing.frames, self.length)

    def centred(self, frames: Tensor) -> Tensor:
        return frames - frames.mean(-1, keepdim=True) if self.removes_mean else frames

    def emphasised(self, frames: Tensor) -> Tensor:
        return frames - self.emphasis * torch.cat([frames[..., :1], frames[..., :-1]], -1)


def powers_of(spectrum: Tensor, filters: Tensor | None, p: float, eps: float | None) -> Tensor:
    """From `(..., bins, frames)` to `(..., bands, frames)`, in ops that go everywhere."""
    sizes = magnitude.abs(spectrum) if p == 1 else magnitude.abs_pow(spectrum, p, eps=eps)
    return sizes if filters is None else matmul(sizes.mT, filters.to(sizes.dtype)).mT


class _BandPowers(Operator):
    """Signals `(rows, samples)` to `(rows, bands, frames)`: by a sweep, if one takes them.

    On a GPU, `apply` adds the filters' tables to the arguments, so that backward has them too.
    The last argument is empty, or holds a `Kaldi`.
    """

    def apply(self, *args: Any) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return super().apply(*args)  # which comes back here, past Dynamo
        x, window, filters, tables, lengths, geometry, p, *rest = args
        learnt = window.requires_grad or (filters is not None and filters.requires_grad)
        size, bands = int(Framing(*geometry).size), 0 if filters is None else filters.shape[1]
        is_fit = p <= LARGEST_NATIVE_POWER and is_sweep_size(x.is_cpu, window.dtype, size, bands)
        is_fit = is_fit and _native.kernels[x.device].are_native
        if not is_fit or learnt or in_forward_mode() or is_transforming():
            return self.portable(*args)
        if bands and tables is None and not x.is_cpu:
            tables = filter_tables(filters)
        return super().apply(x, window, filters, tables, lengths, geometry, p, *rest)

    def portable(self, *args: Any) -> Tensor:
        x, window, filters, _, lengths, geometry, p, eps, numbers = args
        if not numbers:
            return powers_of(analysis(x, window, geometry, lengths=lengths).mT, filters, p, eps)
        kaldi, framing = Kaldi.of(numbers), Framing(*geometry)
        frames = kaldi.emphasised(kaldi.centred(kaldi.frames(x, framing, lengths)))
        signal = torch.constant_pad_nd(frames, (0, framing.size - kaldi.length)).flatten(1)
        z = analysis(signal, window, unpadded(Framing(framing.size, framing.size, *framing[2:])))
        bands = powers_of(z.mT, filters, p, eps).mT
        bands = stock.log(bands.clamp(min=kaldi.least)) if kaldi.least else bands
        if lengths is not None:
            bands = without_later_frames(bands, of_clips(framing, lengths, x.shape[0]).frames)
        return bands.mT

    def fake(self, x: Tensor, window: Tensor, filters: Any, *rest: Any) -> Tensor:
        framing, rows = Framing(*rest[2]), x.shape[0]
        frames, bands = framing.frames, framing.bins if filters is None else filters.shape[1]
        return window.new_empty_strided((rows, bands, frames), (frames * bands, 1, bands))

    def compute(self, *args: Any) -> Tensor:
        output = self.fake(*args)
        if not _sweep(output.mT, None, *args):
            with torch.no_grad():
                output.copy_(self.portable(*args))
        return output

    def backward(self, grads: Any, needed: Sequence[bool], *kept: Any) -> Gradients:
        check_storages((*grads, *kept))
        if is_differentiating() or is_transforming():
            return pull_back(self.portable, grads, kept, needed)
        is_quick = is_eager() and is_plain(grads[0]) and is_plain(kept[0])
        return [(_backward if is_quick else band_powers_backward)(grads[0], *kept)]


def _backward(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    gradient = x.new_empty(x.shape)
    if x.is_cpu and 1 not in grad.stride()[1:]:  # which the kernel would read one by one
        grad = grad.mT.contiguous().mT
    if not _sweep(gradient, grad, x, *rest):
        with torch.inference_mode(False), torch.no_grad():  # a registered op runs past autograd
            found = pull_back(band_powers.portable, [grad], [x.detach(), *rest], [True])
            gradient.copy_(found[0])  # type: ignore[arg-type]
    return gradient


def _sweep(
    out: Tensor,
    grad: Tensor | None,
    x: Tensor,
    window: Tensor,
    filters: Any,
    tables: Any,
    lengths: Any,
    *rest: Any,
) -> bool:
    """The powers; or given their `grad`, the gradient. Returns whether it has run."""
    bands, kernels = 0 if filters is None else filters.shape[1], _native.kernels[x.device]
    count = None if lengths is None else lengths.numel()
    is_strided = grad is not None and not bands and grad.stride(1) > 1
    gpu = for_strided(kernels.gpu) if is_strided else kernels.gpu
    sweep = _plan(gpu, x.dtype, x.shape[0], count, bands, grad is not None, *rest)
    if not (sweep and kernels.has(*sweep.calls)):
        return False
    bank = {"filters": contiguous(filters) if bands else None, "tables": tables}
    sweep.launch(kernels.launch, out, window, lengths, x=contiguous(x), grad=grad, **bank)
    return True


class _Options(NamedTuple):
    p: float
    eps: Real


@planned
def _plan(
    gpu: Gpu | None,
    dtype: torch.dtype,
    rows: int,
    lengths: int | None,
    bands: int,
    is_backward: bool,
    geometry: Args,
    p: float,
    eps: float,
    numbers: Args,
) -> SweepPlan | None:
    name, framing = "PowersBackward" if is_backward else "Powers", Framing(*geometry)
    options: Any = _Options(p, eps if p < 1 else 0.0)  # from 1 on, the slope needs no taper
    if numbers:
        name, options = "Fbanks", Kaldi.of(numbers)
        if not (bands and 0 < options.length <= framing.size):
            raise ValueError(f"{options} does not fit {framing} with {bands} bands")
    task = Task(name, options, int(is_backward), bands)
    return plan_sweep(gpu, task, dtype, framing, rows, lengths)


_ARGUMENTS = (
    "Tensor x, Tensor window, Tensor? filters, Tensor? tables, Tensor? lengths, SymInt[] framing,"
    " float p, float eps, float[] kaldi"
)
# The name "band_powers" is taken by an older schema, in _stored.py.
band_powers = _BandPowers("clip_powers", f"({_ARGUMENTS}) -> Tensor")
band_powers_backward = define(
    "clip_powers_backward",
    f"(Tensor grad, {_ARGUMENTS}) -> Tensor",
    _backward,
    lambda grad, x, *_: x.new_empty(x.shape),
)
