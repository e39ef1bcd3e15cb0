"""`stft` and `istft`: torch's arguments, turned into a framing and a table of windows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._core import arguments, onnx
from .._core.arguments import (
    ArgumentError,
    ArgumentTypeError,
    LimitError,
    working_dtype,
)
from .._core.shards import all_but, is_sharded, on_shards
from .._core.shortcuts import entry
from .._native.frames import PAD_MODES, Framing
from .._pointwise.pair import parts_of
from .envelope import check_coverage, synthesis_windows
from .operators import analysis, synthesis

_LONGEST_PADDED_FRAME = 2**22


@entry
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
    pad_end: bool = False,
) -> Tensor:
    """`torch.stft`, from `(..., samples)` to `(..., bins, frames)`.

    A clip shorter than its padding is reflected repeatedly. With `pad_end`, zeros are appended
    until the last frame ends with the signal. Without it the last samples lie under the foot of a
    single window, and masking the spectrum blows them up.
    """
    signal = arguments.widened(arguments.tensor("stft", "input", input))
    if signal.ndim == 0 or signal.shape[-1] == 0:
        raise ArgumentError(f"stft: input must have samples, got shape {tuple(signal.shape)}")
    n_fft, hop, width = frame_sizes("stft", n_fft, hop_length, win_length)
    check_length("stft", n_fft, signal.shape[-1])
    warn_of_channels_last("stft", signal.shape)
    signal, window = _with_window("stft", signal, window, n_fft, width)
    is_complex = signal.is_complex() or window.is_complex()
    onesided = not is_complex if onesided is None else onesided
    if onesided and is_complex:
        raise ArgumentError("stft: Cannot have onesided output if window or input is complex")
    if center and align_to_window is not None:
        raise ArgumentError("stft: align_to_window should only be set when center is False")
    span = width if align_to_window else n_fft
    framing = framing_of("stft", signal.shape[-1], n_fft, hop, center, pad_mode, pad_end, span)

    def run(signal: Tensor, window: Tensor) -> Tensor:
        rows = signal.reshape(math.prod(signal.shape[:-1]), framing.samples)
        windows = (window * n_fft**-0.5 if normalized else window)[None]
        if onesided:
            spectrum = analysis(rows, windows, framing)
        else:
            spectrum = _by_parts(
                lambda x, w: _mirrored(analysis(x, w, framing), n_fft), parts_of(rows), windows
            )
        spectrum = spectrum.reshape(*signal.shape[:-1], *spectrum.shape[1:]).transpose(-1, -2)
        return torch.view_as_real(spectrum) if return_complex is False else spectrum

    if is_sharded(signal, window):
        return on_shards(run, (signal, window), (all_but(signal, [signal.ndim - 1]), {}))
    return run(signal, window)


@entry
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """`torch.istft`, from `(..., bins, frames)`, or real pairs of those, to `(..., samples)`.

    End samples that no window covers come back as 0. Such samples in the interior are an error.
    """
    spectrum = arguments.widened(arguments.tensor("istft", "input", input))
    if not spectrum.is_complex():
        spectrum = arguments.from_real_pairs("istft", spectrum)
    if spectrum.ndim < 2 or spectrum.shape[-1] == 0:
        raise ArgumentError(
            f"istft: input must be (..., bins, frames) with a frame, got shape {tuple(input.shape)}"
        )
    n_fft, hop, width = frame_sizes("istft", n_fft, hop_length, win_length)
    bins, frames = spectrum.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    expected = n_fft // 2 + 1 if onesided else n_fft
    if bins != expected:
        raise ArgumentError(
            f"istft: n_fft={n_fft} with onesided={onesided} needs {expected} bins, but input has "
            f"{bins}; its shape must be (..., bins, frames)"
        )
    if return_complex and onesided:
        raise ArgumentError("istft: Cannot have onesided input if return_complex is True")
    spectrum, window = _with_window("istft", spectrum, window, n_fft, width)
    if window.is_complex() and not return_complex:
        raise ArgumentTypeError("istft: a complex window needs return_complex=True")

    if hop > 2**31 and frames == 1:
        hop = n_fft
    elif hop > 2**31:
        raise ArgumentError(f"istft: hop_length={hop} leaves samples uncovered; n_fft is {n_fft}")
    left = n_fft // 2 if center else 0
    covered = (frames - 1) * hop + n_fft - left
    samples = covered - left if length is None else arguments.integer("istft", "length", length)
    if samples < 0:
        raise ArgumentError(f"istft: length must not be negative, got {length}")
    if not torch.compiler.is_compiling() and samples > covered:
        arguments.warn(
            f"istft: length={length} is beyond the last frame, so the end is padded with zeros"
        )
    # The kernels want a sample to work on, even where none is returned.
    worked = max(samples, 1)
    framing = Framing(n_fft, hop, frames, left, worked, worked, PAD_MODES.index("constant"))

    def run(spectrum: Tensor, window: Tensor) -> Tensor:
        rows = spectrum.reshape(math.prod(spectrum.shape[:-2]), bins, frames).transpose(1, 2)
        scale: Tensor | float = 1.0
        if not onnx.is_exporting():
            scale = check_coverage(window.detach(), width, hop, frames, left, samples)
        windows = synthesis_windows(window, hop, frames) * (
            scale * n_fft ** (-0.5 if normalized else -1)
        )
        if return_complex:
            signal = _by_parts(lambda z, w: synthesis(z, w, framing), _unmirrored(rows), windows)
        else:
            signal = synthesis(rows if onesided else rows[..., : n_fft // 2 + 1], windows, framing)
        signal = signal.reshape(*spectrum.shape[:-2], worked)
        return signal if samples == worked else signal[..., :0]

    if is_sharded(spectrum, window):
        batch = all_but(spectrum, [spectrum.ndim - 2, spectrum.ndim - 1])
        return on_shards(run, (spectrum, window), (batch, {}))
    return run(spectrum, window)


def frame_sizes(
    op: str, n_fft: int, hop_length: int | None, win_length: int | None
) -> tuple[int, int, int]:
    """n_fft, the hop and the window's width: checked, with torch's defaults."""
    n_fft = arguments.integer(op, "n_fft", n_fft)
    hop = n_fft // 4 if hop_length is None else arguments.integer(op, "hop_length", hop_length)
    width = n_fft if win_length is None else arguments.integer(op, "win_length", win_length)
    for name, value in (("n_fft", n_fft), ("hop_length", hop), ("win_length", width)):
        if value < 1:
            raise ArgumentError(f"{op}: {name} must be positive, got {value}")
    if width > n_fft:
        raise ArgumentError(f"{op}: win_length={width} must not exceed n_fft={n_fft}")
    return n_fft, hop, width


def check_length(op: str, n_fft: int, samples: int) -> None:
    if n_fft > _LONGEST_PADDED_FRAME and n_fft > samples:
        raise LimitError(
            f"{op}: n_fft={n_fft} exceeds the input's {samples} samples, and the limit of "
            f"{_LONGEST_PADDED_FRAME} for a frame that does"
        )


def warn_of_channels_last(op: str, shape: torch.Size) -> None:
    """Audio files are read as (samples, channels), which would pass for many tiny clips."""
    if not torch.compiler.is_compiling() and len(shape) > 1 and shape[-1] <= 8 and shape[-2] > 256:
        arguments.warn(
            f"{op}: an input of shape {tuple(shape)} is taken as clips of {shape[-1]} samples "
            "each. If it is (samples, channels), pass input.transpose(-1, -2)."
        )


def framing_of(
    op: str,
    samples: int,
    n_fft: int,
    hop: int,
    center: bool = True,
    pad_mode: str = "reflect",
    pad_end: bool = False,
    span: int | None = None,
) -> Framing:
    """The frames of `stft`. Only the middle `span` of each, by default all, must fit the signal."""
    if center and pad_mode not in PAD_MODES:
        raise ArgumentError(f"{op}: pad_mode must be one of {PAD_MODES}, got {pad_mode!r}")
    if hop > n_fft:  # a longer hop than this gives the same frames
        hop = min(hop, samples + 2 * n_fft)
    span = n_fft if span is None else span
    left = n_fft // 2 if center else (n_fft - span) // 2
    room = samples + (2 * left if center else 0) - span
    if pad_end:
        hops = (max(room, 0) + hop - 1) // hop
    elif room < 0:
        raise ArgumentError(
            f"{op}: input has {samples} samples, too few for one frame of {span} with "
            "center=False; pass pad_end=True to pad it"
        )
    else:
        hops = room // hop
    period = samples + hops * hop - room if pad_end else samples
    padding = PAD_MODES.index(pad_mode if center else "constant")
    return Framing(n_fft, hop, hops + 1, left, samples, period, padding)


def centred(window: Tensor, n_fft: int) -> Tensor:
    """A window in the middle of n_fft zeros."""
    spare = n_fft - window.shape[0]
    return torch.constant_pad_nd(window, (spare // 2, spare - spare // 2)) if spare else window


def _with_window(
    op: str, x: Tensor, window: Tensor | None, n_fft: int, width: int
) -> tuple[Tensor, Tensor]:
    """x and the centred window, in one precision."""
    if window is None:
        arguments.warn(
            f"{op}: A window was not provided, so a rectangular one is used, which leaks"
        )
        window = torch.ones(width, dtype=working_dtype(x.dtype, complex=False), device=x.device)
    window = arguments.tensor(op, "window", window)
    if window.shape != (width,):
        raise ArgumentError(
            f"{op}: window must be 1-D of size win_length={width}, got shape {tuple(window.shape)}"
        )
    window = arguments.on_device(op, "window", window, x.device)
    precision = arguments.precision(x, window)
    x, window = (t.to(working_dtype(precision, complex=t.is_complex())) for t in (x, window))
    return x, centred(window, n_fft)


# Complex signals and windows go through the real ops, a part at a time.


def _by_parts(
    op: Callable[[Tensor, Tensor], Tensor], parts: tuple[Tensor, ...], windows: Tensor
) -> Tensor:
    terms = [
        op(x, w) * 1j ** (i + j) if i + j else op(x, w)
        for i, x in enumerate(parts)
        for j, w in enumerate(parts_of(windows))
    ]
    return sum(terms[1:], terms[0])


def _mirrored(half: Tensor, n_fft: int) -> Tensor:
    """The two-sided spectrum of a real signal."""
    return torch.cat([half, half[..., 1 : (n_fft + 1) // 2].flip(-1).conj()], -1)


def _unmirrored(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """The one-sided spectra of a signal's real and imaginary parts."""
    bins = spectrum.shape[-1] // 2 + 1
    half, mirror = spectrum[..., :bins], spectrum.flip(-1).roll(1, -1)[..., :bins].conj()
    return (half + mirror) * 0.5, (half - mirror) * -0.5j
