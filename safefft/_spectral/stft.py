"""`stft` and `istft`: torch's arguments, turned into a framing and a window."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._core import arguments, shortcuts
from .._core.arguments import ArgumentError, ArgumentTypeError, converted, working_dtype
from .._core.autograd import may_need_derivative
from .._core.shards import all_but, is_sharded, on_shards
from .._core.shortcuts import entry
from .._fft.round_off import chopped
from .._native.frames import PAD_MODES, Framing
from .._pointwise.pair import parts_of
from .envelope import for_each_sample, inverse_window
from .framing import (
    SAME,
    centred,
    check_length,
    check_time_is_last,
    fewest_samples,
    frame_sizes,
    framing_of,
    margin,
)
from .operators import analysis, synthesis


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
        pad_end: Whether to append zeros until the last frame ends with the signal. Otherwise the
            last samples lie under the foot of one window, and masking the spectrum amplifies them.
        chop: Whether to set each frame's round-off to exactly 0, as in `fft.fft`.

    >>> safefft.stft(torch.randn(2, 3, 1000), 256, window=torch.hann_window(256)).shape
    torch.Size([2, 3, 129, 16])
    """
    signal = arguments.widened(arguments.tensor("stft", "input", input))
    if signal.ndim == 0 or signal.shape[-1] == 0:
        raise ArgumentError(f"stft: input must have samples, got shape {tuple(signal.shape)}")
    n_fft, hop, width = frame_sizes("stft", n_fft, hop_length, win_length)
    check_length("stft", n_fft, signal.shape[-1])
    signal, window = _with_window("stft", signal, window, n_fft, width)
    is_complex = signal.is_complex() or window.is_complex()
    onesided = not is_complex if onesided is None else onesided
    if onesided and is_complex:
        raise ArgumentError("stft: Cannot have onesided output if window or input is complex")
    if center and align_to_window is not None:
        raise ArgumentError("stft: align_to_window should only be set when center is False")
    span = width if align_to_window else n_fft
    check_time_is_last("stft", signal.shape, fewest_samples(span, hop, center, pad_mode))
    framing = framing_of("stft", signal.shape[-1], n_fft, hop, center, pad_mode, pad_end, span)

    def run(signal: Tensor, window: Tensor) -> Tensor:
        batch, scale = signal.shape[:-1], n_fft**-0.5 if normalized else 1.0
        rows = signal if len(batch) == 1 else signal.reshape(math.prod(batch), framing.samples)

        def half(x: Tensor, windows: Tensor) -> Tensor:
            return analysis(x, windows, framing, scale=scale)

        if onesided:
            spectrum = half(rows, window[None])
        else:
            spectrum = _by_parts(
                lambda x, w: _mirrored(half(x, w), n_fft), parts_of(rows), window[None]
            )
        spectrum = chopped(spectrum, (2,)) if chop else spectrum
        spectrum = (
            spectrum if len(batch) == 1 else spectrum.reshape(*batch, *spectrum.shape[1:])
        ).mT
        return torch.view_as_real(spectrum) if return_complex is False else spectrum

    if is_sharded(signal, window):
        return on_shards(run, (signal, window), (all_but(signal, [signal.ndim - 1]), {}))
    return shortcuts.call(run, signal, window)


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
    *,
    strict: bool = False,
) -> Tensor:
    """`torch.istft`, from `(..., bins, frames)`, or real pairs of those, to `(..., samples)`.

    A sample that no window covers is an error. With `center=False`, those at the ends are 0.

    The other arguments are those of `stft`.

    Args:
        length: The number of samples to return.
        return_complex: Whether the signal is complex.
        strict: Whether those end samples are an error too, as in torch.

    >>> spectrum = torch.ones(2, 129, 16) + 0j
    >>> safefft.istft(spectrum, 256, window=torch.hann_window(256), length=1000).shape
    torch.Size([2, 1000])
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
    given = window
    spectrum, window = _with_window("istft", spectrum, window, n_fft, width)
    if window.is_complex() and not return_complex:
        raise ArgumentTypeError("istft: a complex window needs return_complex=True")

    if hop > 2**31 and frames == 1:
        hop = n_fft
    elif hop > 2**31:
        raise ArgumentError(f"istft: hop_length={hop} leaves samples uncovered; n_fft is {n_fft}")
    left = margin(n_fft, hop, center)
    covered = (frames - 1) * hop + n_fft - left
    whole = frames * hop if center == SAME else covered - left
    samples = whole if length is None else arguments.integer("istft", "length", length)
    if samples < 0:
        raise ArgumentError(f"istft: length must not be negative, got {length}")
    # How many samples must lie under a window. torch pads those past the last frame, and warns.
    needed = (
        samples if center == SAME else torch.sym_min(samples, covered) if center or strict else 0
    )
    if not torch.compiler.is_compiling() and samples > max(covered, needed):
        shortcuts.warn(
            f"istft: length={length} is beyond the last frame, so the end is padded with zeros"
        )
    # The kernels want a sample to work on, even where none is returned.
    worked = max(samples, 1)
    framing = Framing(n_fft, hop, frames, left, worked, worked, PAD_MODES.index("constant"))

    def run(spectrum: Tensor, window: Tensor, given: Tensor | None) -> Tensor:
        batch, scale = spectrum.shape[:-2], n_fft ** (-0.5 if normalized else -1.0)
        rows = (
            spectrum if len(batch) == 1 else spectrum.reshape(math.prod(batch), bins, frames)
        ).mT
        windows, gains = inverse_window(window, given, width, framing, samples, needed)
        is_constant = not (
            torch.compiler.is_compiling() or may_need_derivative(window) or return_complex
        )

        def inverse(z: Tensor, windows: Tensor) -> Tensor:
            return synthesis(z, windows, framing, scale=scale, gains=gains if is_constant else None)

        if return_complex:
            signal = _by_parts(inverse, _unmirrored(rows), windows)
        else:
            signal = inverse(rows if onesided else rows[..., : n_fft // 2 + 1], windows)
        signal = signal if is_constant else signal * for_each_sample(gains, framing)
        signal = signal if len(batch) == 1 else signal.reshape(*batch, worked)
        return signal if samples == worked else signal[..., :0]

    if is_sharded(spectrum, window):
        batch = all_but(spectrum, [spectrum.ndim - 2, spectrum.ndim - 1])
        return on_shards(functools.partial(run, given=given), (spectrum, window), (batch, {}))
    return shortcuts.call(run, spectrum, window, given)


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
    x, window = (
        converted(t, working_dtype(precision, complex=t.is_complex())) for t in (x, window)
    )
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
