"""filters·|stft(x)|^p: the public function, and an op that keeps only the waveform for backward."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, shortcuts
from .._core.arguments import REAL, ArgumentError, converted, working_dtype
from .._core.autograd import Args, Gradients, Operator, check_storages, define, is_differentiating
from .._core.derivatives import pull_back
from .._core.eps import resolve_eps
from .._core.matmul import matmul
from .._core.options import choice, count, non_negative, positive
from .._core.shards import all_but, is_sharded, on_shards
from .._core.shortcuts import entry
from .._core.small_data import notice, radius
from .._core.torch_internals import in_forward_mode, is_transforming
from .._native.frames import Framing
from .._native.sweep import Job
from .._norms.functions import vector_norm
from .._pointwise import magnitude
from .._pointwise.formula import LARGEST_NATIVE_POWER
from .frames import can_sweep, sweep
from .framing import (
    centering,
    centred,
    check_length,
    check_time_is_last,
    fewest_samples,
    frame_sizes,
    framing_of,
)
from .operators import analysis
from .stft import istft, stft

NORMALIZED = (False, True, "window", "frame_length")


@entry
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
    center = centering(op, center, padding, n_fft, hop)
    pad = count(op, "pad", pad, least=0)
    if signal.ndim:
        check_length(op, n_fft, signal.shape[-1] + 2 * pad)
    if window is None:
        window = torch.ones(width, dtype=REAL[signal.dtype], device=signal.device)
    window = arguments.tensor(op, "window", window)
    eps = None if eps is None else non_negative(op, "eps", eps)
    check_time_is_last(op, signal.shape, fewest_samples(n_fft, hop, center, pad_mode) - 2 * pad)
    if pad:
        signal = torch.constant_pad_nd(signal, (pad, pad))
    if choice(op, "normalized", normalized, NORMALIZED) in (True, "window"):
        window = window.to(working_dtype(arguments.precision(signal, window), complex=False))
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
        if p is None or chop or not onesided or not _is_ordinary(signal, window, width):
            options = center, pad_mode, by_length, onesided
            z = stft(signal, n_fft, hop, width, window, *options, chop=chop)
            return z if p is None else _powers(z, filters, p, eps)
        dtype = working_dtype(arguments.precision(signal, window), complex=False)
        batch, window = signal.shape[:-1], converted(window, dtype)
        rows = signal if len(batch) == 1 else signal.reshape(math.prod(batch), signal.shape[-1])
        rows, window = (
            converted(rows, dtype),
            centred(window * n_fft**-0.5 if by_length else window, n_fft),
        )
        filters = None if filters is None else converted(filters, dtype)
        framing = tuple(framing_of(op, signal.shape[-1], n_fft, hop, center, pad_mode))
        limit = resolve_eps(op, eps, rows)
        if p < 1:
            sizes = functools.partial(_small_magnitudes, window, framing, limit)
            notice("nn.Spectrogram", limit, rows, sizes=sizes)
        result = _power_spectrogram.apply(rows, window, filters, framing, p, limit)
        return result if len(batch) == 1 else result.reshape(*batch, *result.shape[1:])

    if is_sharded(signal, window, filters):
        free = all_but(signal, [signal.ndim - 1])
        return on_shards(run, (signal, window, filters), (free, {}, {}))
    return shortcuts.call(run, signal, window, filters)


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


def _small_magnitudes(window: Tensor, framing: Any, eps: Any, rows: Tensor) -> Tensor:
    """|stft(rows)|; but just the loudest sample, if that is far above eps."""
    peak = rows.abs().amax()
    if peak > 1e3 * eps or rows.ndim != 2:
        return peak
    return radius(analysis(rows, window.detach()[None], Framing(*framing)))


def _is_ordinary(signal: Tensor, window: Tensor, width: int) -> bool:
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


class _PowerSpectrogram(Operator):
    """Signals `(rows, samples)` to `(rows, bands, frames)`: by a sweep, where one will do."""

    def apply(self, *args: Any) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return super().apply(*args)  # which comes back here, past Dynamo
        x, window, filters, geometry, p, _ = args
        learnt = window.requires_grad or (filters is not None and filters.requires_grad)
        plain = not (learnt or in_forward_mode() or is_transforming())
        if plain and p <= LARGEST_NATIVE_POWER and can_sweep(x, int(geometry[0])):
            return super().apply(*args)
        return self.portable(*args)

    def portable(self, *args: Any) -> Tensor:
        x, window, filters, geometry, p, eps = args
        return _powers(analysis(x, window[None], Framing(*geometry)).mT, filters, p, eps)

    def fake(
        self, x: Tensor, window: Tensor, filters: Tensor | None, geometry: Args, *_: Any
    ) -> Tensor:
        framing = Framing(*geometry)
        bands = framing.size // 2 + 1 if filters is None else filters.shape[1]
        return x.new_empty(x.shape[0], bands, framing.frames)

    def compute(self, *args: Any) -> Tensor:
        output = self.fake(*args)
        sweep(_job(*args)._replace(output=output))
        return output

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        check_storages((*grads, *kept))
        if is_differentiating() or is_transforming():
            return pull_back(self.portable, grads, kept, needed)
        return [_backward_op(grads[0], *kept)]


def _job(
    x: Tensor, window: Tensor, filters: Tensor | None, geometry: Args, p: float, eps: float
) -> Job:
    floors = x.new_full((len(x),), eps if p < 1 else 0.0)  # from 1 on, the slope is bounded
    return Job("Spectrogram", [p], Framing(*geometry), window, [x], filters=filters, floors=floors)


def _backward(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    gradient = x.new_zeros(x.shape)
    sweep(_job(x, *rest)._replace(given=grad.contiguous(), gradients=[gradient]))
    return gradient


_ARGUMENTS = "Tensor x, Tensor window, Tensor? filters, SymInt[] framing, float p, float eps"
_power_spectrogram = _PowerSpectrogram("power_spectrogram", f"({_ARGUMENTS}) -> Tensor")
_backward_op = define(
    "power_spectrogram_backward",
    f"(Tensor grad, {_ARGUMENTS}) -> Tensor",
    _backward,
    lambda grad, x, *_: x.new_empty(x.shape),
)
