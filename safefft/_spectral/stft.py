"""`stft`: torch's arguments, turned into a framing and a window."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core import arguments, onnx
from .._core.arguments import HALF, REAL, converted, working_dtype
from .._core.errors import ArgumentError, warn
from .._core.plans import planned
from .._core.public import public
from .._fft.edges import mirrored
from .._fft.round_off import chopped
from .._pointwise.pair import Pair, parts_of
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
from .lengths import Lengths, fewest_for, for_kernels, over_clips
from .operators import analysis

_HALF_SAMPLES = torch.float16, torch.bfloat16


class Frames(NamedTuple):
    """The arguments that say where the frames lie, still unchecked."""

    n_fft: int
    hop_length: int | None
    win_length: int | None
    center: bool
    pad_mode: str
    padding: str | None = None
    pad_end: bool = False
    align_to_window: bool | None = None
    left: int | None = None  # overrides the padding at each end


@public
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
    *,
    padding: str | None = None,
    pad_end: bool = False,
    chop: bool = False,
) -> Tensor:
    """`torch.stft`, from `(..., samples)` to `(..., bins, frames)`.

    Args:
        input: Real or complex. A clip shorter than its padding is reflected repeatedly.
        n_fft: The length of a frame.
        hop_length: The step between frames; by default n_fft//4.
        win_length: The window's width; by default n_fft.
        window: `(win_length,)`. It may be learned.
        center: Whether to pad by n_fft//2, so that frame t is centred on sample t·hop_length.
        pad_mode: How the ends are padded: "reflect", "constant", "replicate" or "circular".
        normalized: Whether to divide by √n_fft.
        onesided: Whether to keep only n_fft//2 + 1 bins; by default, for real input.
        return_complex: False gives real pairs, in a last dimension of 2.
        align_to_window: Without `center`, whether the window and not the frame starts at sample 0.
        padding: "same" pads by (n_fft − hop_length)//2 instead, as vocoders do.
        pad_end: Whether to append zeros until the last frame ends with the signal. Otherwise the
            last samples lie under the foot of one window, and masking the spectrum amplifies them.
        chop: Whether to set each frame's round-off to exactly 0, as in `fft.fft`.

    >>> safefft.stft(torch.randn(2, 3, 1000), 256, window=torch.hann_window(256)).shape
    torch.Size([2, 3, 129, 16])
    """
    sizes = n_fft, hop_length, win_length
    frames = Frames(*sizes, center, pad_mode, padding, pad_end, align_to_window)
    spectrum = forward_stft(input, window, normalized, onesided, chop, None, frames)
    return torch.view_as_real(spectrum) if return_complex is False else spectrum


def forward_stft(
    input: Tensor,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    chop: bool,
    lengths: Lengths,
    frames: Frames,
) -> Tensor:
    """`stft`, for the layers too."""
    signal = arguments.tensor("stft", "input", input)
    n_fft, width, geometry = plan_stft(signal.shape, *frames)
    if lengths is not None:
        fewest = fewest_for(Framing(*geometry))
        lengths = for_kernels("stft", lengths, signal.shape[:-1], signal, "samples", fewest)
    signal, window = with_window("stft", signal, window, n_fft, width)
    is_complex = signal.is_complex() or window.is_complex()
    onesided = not is_complex if onesided is None else onesided
    if onesided and is_complex:
        raise ArgumentError("stft: Cannot have onesided output if window or input is complex")
    scale = n_fft**-0.5 if normalized else 1.0

    def run(signal: Tensor, window: Tensor, lengths: Tensor | None) -> Tensor:
        args = None, lengths, geometry, 1.0, scale
        transform = analysis.apply if onesided else _two_sided
        if chop and onnx.is_exporting():  # a runtime's own round-off is more than `chop` removes
            spectrum = onnx.in_double(lambda *both: transform(*both, *args), signal, window)
        else:
            spectrum = transform(signal, window, *args)
        return (chopped(spectrum, (spectrum.ndim - 1,)) if chop else spectrum).mT

    return over_clips(run, 1, signal, window, lengths)


@planned
def plan_stft(shape: Sequence[int], *fields: Any) -> tuple[int, int, tuple[int, ...]]:
    """From the fields of `Frames`: n_fft, the window's width, and the framing."""
    f = Frames(*fields)
    if not shape or shape[-1] == 0:
        raise ArgumentError(f"stft: input must have samples, got shape {tuple(shape)}")
    n_fft, hop, width = frame_sizes("stft", f.n_fft, f.hop_length, f.win_length)
    check_length("stft", n_fft, shape[-1])
    check_padding("stft", f.padding, n_fft, hop)
    if (f.center or f.padding) and f.align_to_window is not None:
        raise ArgumentError("stft: align_to_window should only be set when center is False")
    span = width if f.align_to_window else n_fft
    fewest = fewest_samples(span, margin(n_fft, hop, f.center, f.padding), f.pad_mode)
    check_time_is_last("stft", shape, fewest if f.left is None else n_fft, n_fft)
    framing = framing_of(
        "stft", shape[-1], n_fft, hop, f.center, f.pad_mode, f.padding, f.pad_end, span, f.left
    )
    return n_fft, width, tuple(framing)


def with_window(
    op: str, x: Tensor, window: Tensor | None, n_fft: int, width: int, name: str = "window"
) -> tuple[Tensor, Tensor]:
    """x and the centred window, in one precision."""
    if window is None:
        warn(f"{op}: A window was not provided, so a rectangular one is used, which leaks")
        window = torch.ones(width, dtype=working_dtype(x.dtype, complex=False), device=x.device)
    window = arguments.tensor(op, name, window)
    if window.shape != (width,):
        raise ArgumentError(
            f"{op}: {name} must be 1-D of size win_length={width}, got shape {tuple(window.shape)}"
        )
    window = arguments.on_device(op, name, window, x.device)
    # A GPU reads real samples in half precision as they are.
    is_read = window.dtype == torch.float32 and x.dtype in _HALF_SAMPLES and not x.is_cpu
    if (window.dtype is not REAL[x.dtype] or x.dtype in HALF) and not is_read:
        precision = arguments.precision(x, window)
        x, window = (
            converted(t, working_dtype(precision, complex=t.is_complex())) for t in (x, window)
        )
    return x, centred(window, n_fft)


# Complex signals and windows go through the real ops, a part at a time.


def by_parts(
    op: Callable[[Tensor, Tensor], Tensor], parts: tuple[Tensor, ...], window: Tensor
) -> Tensor:
    terms = [
        _as_complex(op(x, w)) * 1j ** (i + j) if i + j else op(x, w)
        for i, x in enumerate(parts)
        for j, w in enumerate(parts_of(window))
    ]
    return sum(terms[1:], terms[0])


def _as_complex(y: Tensor) -> Tensor:
    return y if y.is_complex() else Pair.of(y).tensor()  # ONNX's exporter would not promote it


def _two_sided(signal: Tensor, window: Tensor, *args: Any) -> Tensor:
    """`analysis` with all the bins, of a signal and a window that may be complex."""

    def of_real(x: Tensor, window: Tensor) -> Tensor:
        half = analysis.apply(x, window, *args)
        return torch.cat([half, half[..., mirrored(window.shape[0])].flip(-1).conj()], -1)

    return by_parts(of_real, parts_of(signal), window)
