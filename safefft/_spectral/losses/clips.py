"""The checked inputs of an audio loss."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import arguments
from ..._core.arguments import REAL, contiguous, converted
from ..._core.errors import ArgumentError, ArgumentTypeError
from ..._core.plans import planned
from ..framing import (
    check_length,
    check_padding,
    check_time_is_last,
    fewest_samples,
    frame_sizes,
    framing_of,
    margin,
)
from ..lengths import Lengths, for_kernels
from ..sweep import Levels
from .checks import check_samples, matching, paired


class Resolution(NamedTuple):
    n_fft: int  # 0 for spectra
    hop: int
    left: int  # the padding at each end
    width: int  # of the window
    bands: int  # of the filters, or 0


class Clips(NamedTuple):
    """An input and its target: waveforms `(..., time)`, or spectra `(..., bins, frames)`."""

    op: str
    x: Tensor  # on a GPU, either may still be in half precision
    y: Tensor
    lengths: Tensor | None  # for some leading dimensions; on a GPU they are yet to be checked
    resolutions: tuple[Resolution, ...]
    windows: Sequence[Tensor]  # one for each resolution, unless these are spectra
    filters: Sequence[Tensor]  # likewise, if there are any
    levels: Levels
    least_floors: Tensor | None = None  # (rows, resolutions)
    rel_floor: float | None = None  # `with_relative_floor` turns it into `least_floors`

    def batch(self) -> Sequence[int]:
        return self.x.shape[: -1 if self.windows else -2]


def waveform_clips(
    op: str,
    input: Tensor,
    target: Tensor,
    lengths: Lengths,
    fft_sizes: Sequence[int],
    hops: Sequence[int],
    windows: Sequence[Tensor | int | None],
    levels: Levels,
    filters: Sequence[Tensor] = (),
    padding: str | None = None,
    rel_floor: float | None = None,
) -> Clips:
    """The lists have an entry for each resolution. A window may be the width of a Hann window.
    Frames are centred and padded by reflection, as in `torch.stft`."""
    x, y = paired(op, input, target, real=True)
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    if not x.dtype == y.dtype == dtype and (x.is_cpu or dtype == torch.float64):
        x, y = converted(x, dtype), converted(y, dtype)
    windows = constants(op, "window", windows, 1, x, dtype)
    filters = constants(op, "filters", filters, 2, x, dtype) if filters else ()
    widths = [w.shape[0] if isinstance(w, Tensor) else w for w in windows]
    shapes = tuple([bank.shape for bank in filters]) if filters else ()
    sizes = *fft_sizes, *hops, *widths
    resolutions = _resolutions(op, x.shape, dtype, levels, padding, shapes, *sizes)
    for i, window in enumerate(windows):
        if not isinstance(window, Tensor):
            windows[i] = torch.hann_window(resolutions[i].width, dtype=dtype, device=x.device)
    lengths = None if lengths is None else for_kernels(op, lengths, x.shape[:-1], x, "samples")
    return Clips(op, x, y, lengths, resolutions, windows, filters, levels, None, rel_floor)


def spectrum_clips(
    op: str, input: Tensor, target: Tensor, lengths: Lengths, levels: Levels, rel_floor: Any
) -> Clips:
    x, y = matching(op, input, target, real=False)
    if not (input.is_complex() and target.is_complex()):
        raise ArgumentTypeError(
            f"{op}: input and target must be two waveforms or two complex spectra, "
            f"got {input.dtype} and {target.dtype}"
        )
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise ArgumentError(
            f"{op}: a complex input must be (..., bins, frames), got shape {tuple(x.shape)}"
        )
    _check_floor(op, levels, REAL[x.dtype])
    lengths = None if lengths is None else for_kernels(op, lengths, x.shape[:-2], x, "frames")
    return Clips(op, x, y, lengths, (Resolution(0, 1, 0, 0, 0),), (), (), levels, None, rel_floor)


def constants(
    op: str, name: str, values: Sequence[Any], ndim: int, x: Tensor, dtype: torch.dtype
) -> list[Any]:
    """Dense tensors of `dtype` on x's device. An int or None may stand for a 1-D one."""
    found, device = list(values), x.device
    for i, value in enumerate(values):
        if ndim == 1 and (value is None or isinstance(value, int)):
            continue
        is_fit = isinstance(value, Tensor) and value.dtype == dtype and value.device == device
        if not (is_fit and value.ndim == ndim and value.layout == torch.strided):
            value = arguments.tensor(op, name, value, real=True)
            if value.ndim != ndim:
                raise ArgumentError(f"{op}: {name} must be {ndim}-D, got {tuple(value.shape)}")
            value = arguments.on_device(op, name, value, device).to(dtype)
        if value.requires_grad:
            raise ArgumentError(f"{op}: {name} gets no gradient; detach it")
        found[i] = value if value.is_contiguous() else contiguous(value)
    return found


def _check_floor(op: str, levels: Levels, dtype: torch.dtype) -> None:
    """Its square must be a normal number."""
    least, most = (1e-18, 1e18) if dtype == torch.float32 else (1e-150, 1e150)
    if not (levels.share or least <= levels.floor <= most):
        raise ArgumentError(
            f"{op}: floor must be between {least} and {most} in {dtype}, got {levels.floor}"
        )


@planned
def _resolutions(
    op: str,
    shape: Sequence[int],
    dtype: torch.dtype,
    levels: Levels,
    padding: str | None,
    filters: Sequence[Sequence[int]],
    *sizes: Any,
) -> tuple[Resolution, ...]:
    """`sizes` are all the FFT sizes, then the hops, and then the windows' widths. They are
    separate arguments, because inside a tuple the cache cannot tell 9.0 from 9."""
    check_samples(op, shape)
    _check_floor(op, levels, dtype)
    found, count = [], len(sizes) // 3
    for i in range(count):
        check_length(op, arguments.integer(op, "n_fft", sizes[i]), shape[-1])
        n_fft, hop, width = frame_sizes(op, *sizes[i::count])
        if filters and (filters[i][0] != n_fft // 2 + 1 or not filters[i][1]):
            raise ArgumentError(
                f"{op}: filters must be ({n_fft // 2 + 1} bins, bands) for n_fft={n_fft}, "
                f"got shape {tuple(filters[i])}"
            )
        check_padding(op, padding, n_fft, hop)
        check_time_is_last(op, shape, fewest_samples(n_fft, margin(n_fft, hop, True, padding)))
        framing = framing_of(op, shape[-1], n_fft, hop, padding=padding)
        bands = filters[i][1] if filters else 0
        found.append(Resolution(n_fft, framing.hop, framing.left, width, bands))
    return tuple(found)
