"""filters·|stft(x)|^p: the public function, and an op that keeps only the waveform for backward."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import arguments
from .._core.arguments import HALF, REAL, contiguous, converted, working_dtype
from .._core.autograd import Args, Gradients, Operator
from .._core.context import check_storages, is_differentiating, is_eager, is_plain
from .._core.derivatives import pull_back
from .._core.eps import checked_eps, default_eps
from .._core.errors import ArgumentError
from .._core.matmul import matmul
from .._core.options import choice, count, non_negative, positive
from .._core.plans import planned
from .._core.public import public
from .._core.registry import define
from .._core.shards import all_but, is_sharded, on_shards
from .._core.torch_internals import in_forward_mode, is_transforming
from .._native.interface import Gpu, Real
from .._norms.functions import vector_norm
from .._pointwise import magnitude
from .._pointwise.formula import LARGEST_NATIVE_POWER
from .framing import (
    Framing,
    centred,
    check_length,
    check_padding,
    check_time_is_last,
    fewest_samples,
    frame_sizes,
    framing_of,
    margin,
)
from .operators import analysis
from .stft import istft, stft
from .sweep import Task, is_sweep_size
from .swept import Swept, filter_tables, for_strided, swept

NORMALIZED = (False, True, "window", "frame_length")


@public
def spectrogram(
    waveform: Tensor,
    pad: int,
    window: Tensor | None,
    n_fft: int,
    hop_length: int,
    win_length: int,
    power: float | None,
    normalized: bool | str,
    center: bool = True,
    pad_mode: str = "reflect",
    onesided: bool = True,
    return_complex: bool | None = None,
    *,
    filters: Tensor | None = None,
    eps: float | None = None,
    padding: str | None = None,
    chop: bool = False,
) -> Tensor:
    """`Spectrogram` as a function, from `waveform`, `(..., samples)`, to `(..., bins, frames)` in
    at least float32. The other arguments are those of `Spectrogram`.

    Args:
        window: A tensor; or None for a rectangle.
        filters: A matrix `(bins, bands)` that sums the bins into bands. It may be learned.

    >>> spectrogram(torch.randn(2, 128), 0, torch.hann_window(64), 64, 16, 64, 2, False).shape
    torch.Size([2, 33, 9])
    """
    op = "spectrogram"
    signal = arguments.tensor(op, "waveform", waveform)
    n_fft, hop, width = frame_sizes(op, n_fft, hop_length, win_length)
    check_padding(op, padding, n_fft, hop)
    pad = count(op, "pad", pad, least=0)
    if signal.ndim:
        check_length(op, n_fft, signal.shape[-1] + 2 * pad)
    if window is None:
        window = torch.ones(width, dtype=REAL[signal.dtype], device=signal.device)
    window = arguments.tensor(op, "window", window)
    eps = None if eps is None else non_negative(op, "eps", eps)
    fewest = fewest_samples(n_fft, margin(n_fft, hop, center, padding), pad_mode)
    check_time_is_last(op, signal.shape, fewest - 2 * pad)
    if pad:
        signal = torch.constant_pad_nd(signal, (pad, pad))
    if choice(op, "normalized", normalized, NORMALIZED) in (True, "window"):
        precision = arguments.precision(signal, window)
        window = window.to(working_dtype(precision, complex=window.is_complex()))
        window = window / vector_norm(window)
    by_length = normalized == "frame_length"
    if filters is not None:
        bins = n_fft // 2 + 1 if onesided else n_fft
        filters = arguments.tensor(op, "filters", filters, real=True)
        if power is None or filters.ndim != 2 or filters.shape[0] != bins or not filters.shape[1]:
            raise ArgumentError(
                f"{op}: filters need a power and the shape ({bins} bins, bands), got "
                f"power={power} and shape {tuple(filters.shape)}"
            )
        filters = arguments.on_device(op, "filters", filters, signal.device)
    p = None if power is None else positive(op, "power", power)

    def run(signal: Tensor, window: Tensor, filters: Tensor | None) -> Tensor:
        if p is None or chop or not onesided or not _is_for_one_op(signal, window, width):
            options = center, pad_mode, by_length, onesided
            z = stft(signal, n_fft, hop, width, window, *options, padding=padding, chop=chop)
            return z if p is None else _powers(z, filters, p, eps)
        dtype = working_dtype(arguments.precision(signal, window), complex=False)
        batch, window = signal.shape[:-1], converted(window, dtype)
        rows = signal if len(batch) == 1 else signal.reshape(math.prod(batch), signal.shape[-1])
        if rows.is_cpu or rows.dtype not in HALF or dtype == torch.float64:
            rows = converted(rows, dtype)  # a GPU reads half precision as it is
        window = centred(window * n_fft**-0.5 if by_length else window, n_fft)
        filters = None if filters is None else converted(filters, dtype)
        framing = tuple(framing_of(op, signal.shape[-1], n_fft, hop, center, pad_mode, padding))
        limit = default_eps(dtype) if eps is None else checked_eps(op, eps, rows)
        result = band_powers.apply(rows, window, filters, None, framing, p, limit)
        return result if len(batch) == 1 else result.reshape(*batch, *result.shape[1:])

    if is_sharded(signal, window, filters):
        free = all_but(signal, [signal.ndim - 1])
        return on_shards(run, (signal, window, filters), (free, {}, {}))
    return run(signal, window, filters)


def inverse_spectrogram(
    spectrogram: Tensor,
    length: int | None,
    pad: int,
    window: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    normalized: bool | str,
    center: bool = True,
    pad_mode: str = "reflect",
    onesided: bool = True,
) -> Tensor:
    """`InverseSpectrogram` as a function, from complex `(..., bins, frames)` to `(..., length)`.
    The arguments are those of `spectrogram`. As in torchaudio, `pad` is cut off only if `length`
    is given, and `pad_mode` has no effect.

    >>> inverse_spectrogram(torch.ones(33, 9) + 0j, 130, 0, torch.ones(64), 64, 16, 64, False).shape
    torch.Size([130])
    """
    op = "inverse_spectrogram"
    spectrum, window = (
        arguments.tensor(op, "spectrogram", spectrogram),
        arguments.tensor(op, "window", window),
    )
    if not spectrum.is_complex():
        raise ArgumentError(
            f"{op}: spectrogram must be complex, got {spectrum.dtype}; see also GriffinLim"
        )
    pad, by_length = count(op, "pad", pad, least=0), normalized == "frame_length"
    padded = None if length is None else count(op, "length", length, least=0) + 2 * pad
    signal = istft(
        spectrum, n_fft, hop_length, win_length, window, center, by_length, onesided, padded
    )
    if choice(op, "normalized", normalized, NORMALIZED) in (True, "window"):
        signal = signal * vector_norm(window.to(signal.dtype))
    return signal if length is None or not pad else signal[..., pad:-pad]


def _is_for_one_op(signal: Tensor, window: Tensor, width: int) -> bool:
    """Whether one op may do it all. `stft` takes or reports the rest, and exporters know it."""
    return (
        signal.ndim > 0
        and signal.shape[-1] > 0
        and window.shape == (width,)
        and window.device == signal.device
        and not (signal.is_complex() or window.is_complex())
        and not torch.compiler.is_exporting()
    )


def _powers(spectrum: Tensor, filters: Tensor | None, p: float, eps: float | None) -> Tensor:
    """From `(..., bins, frames)` to `(..., bands, frames)`, in ops that go everywhere."""
    sizes = magnitude.abs(spectrum) if p == 1 else magnitude.abs_pow(spectrum, p, eps=eps)
    return sizes if filters is None else matmul(sizes.mT, filters.to(sizes.dtype)).mT


class _BandPowers(Operator):
    """Signals `(rows, samples)` to `(rows, bands, frames)`: by a sweep, where one will do.

    On a GPU, `apply` adds the filters' tables to the arguments, so that backward has them too.
    """

    def apply(self, *args: Any) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return super().apply(*args)  # which comes back here, past Dynamo
        x, window, filters, tables, geometry, p, eps = args
        learnt = window.requires_grad or (filters is not None and filters.requires_grad)
        size, bands = int(Framing(*geometry).size), 0 if filters is None else filters.shape[1]
        is_fit = p <= LARGEST_NATIVE_POWER and is_sweep_size(x.is_cpu, window.dtype, size, bands)
        is_fit = is_fit and _native.kernels[x.device].are_native
        if not is_fit or learnt or in_forward_mode() or is_transforming():
            return self.portable(*args)
        if bands and tables is None and not x.is_cpu:
            tables = filter_tables(filters)
        return super().apply(x, window, filters, tables, geometry, p, eps)

    def portable(self, *args: Any) -> Tensor:
        x, window, filters, _, geometry, p, eps = args
        return _powers(analysis(x, window, geometry).mT, filters, p, eps)

    def fake(
        self, x: Tensor, window: Tensor, filters: Any, tables: Any, geometry: Args, *_: Any
    ) -> Tensor:
        framing, rows = Framing(*geometry), x.shape[0]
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
    *rest: Any,
) -> bool:
    """The powers; or given their `grad`, the gradient. Returns whether it has run."""
    bands, kernels = 0 if filters is None else filters.shape[1], _native.kernels[x.device]
    is_strided = grad is not None and not bands and grad.stride(1) > 1
    gpu = for_strided(kernels.gpu) if is_strided else kernels.gpu
    sweep = _plan(gpu, x.dtype, x.shape[0], bands, grad is not None, *rest)
    if not (sweep and kernels.has(*sweep.calls)):
        return False
    filters = contiguous(filters) if bands else None
    sweep.launch(
        kernels.launch, out, window, x=contiguous(x), grad=grad, filters=filters, tables=tables
    )
    return True


class _Options(NamedTuple):
    p: float
    eps: Real


@planned
def _plan(
    gpu: Gpu | None,
    dtype: torch.dtype,
    rows: int,
    bands: int,
    is_backward: bool,
    geometry: Args,
    p: float,
    eps: float,
) -> Swept | None:
    options = _Options(p, eps if p < 1 else 0.0)  # from 1 on, the slope needs no taper
    task = Task("PowersBackward" if is_backward else "Powers", options, int(is_backward), bands)
    return swept(gpu, task, dtype, Framing(*geometry), rows, False)


_ARGUMENTS = (
    "Tensor x, Tensor window, Tensor? filters, Tensor? tables, SymInt[] framing, float p, float eps"
)
band_powers = _BandPowers("band_powers", f"({_ARGUMENTS}) -> Tensor")
band_powers_backward = define(
    "band_powers_backward",
    f"(Tensor grad, {_ARGUMENTS}) -> Tensor",
    _backward,
    lambda grad, x, *_: x.new_empty(x.shape),
)
