"""`istft`: torch's arguments, turned into a framing, a window and its gains."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._core import arguments, onnx
from .._core.context import may_need_derivative
from .._core.errors import ArgumentError, ArgumentTypeError, warn
from .._core.plans import planned
from .._core.public import public
from .envelope import UNCOVERED, both, for_each_sample, inverse_window
from .framing import PAD_MODES, Framing, check_padding, frame_sizes, margin
from .lengths import Lengths, as_lengths, fewest_for, in_range, over_clips, unless
from .operators import synthesis
from .stft import by_parts, with_window


@public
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
    padding: str | None = None,
    strict: bool = False,
) -> Tensor:
    """`torch.istft`, from `(..., bins, frames)`, or real pairs of those, to `(..., samples)`.

    A sample that no window covers is an error, past the last frame too. With `center=False`, those
    at the ends are 0.

    The other arguments are those of `stft`.

    Args:
        length: The number of samples to return.
        return_complex: Whether the signal is complex.
        strict: Whether those end samples are an error too, as in torch.

    >>> spectrum = torch.ones(2, 129, 16) + 0j
    >>> safefft.istft(spectrum, 256, window=torch.hann_window(256), length=1000).shape
    torch.Size([2, 1000])
    """
    options = center, normalized, onesided, length, return_complex, padding, strict
    return inverse_stft(input, n_fft, hop_length, win_length, window, *options)


def inverse_stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
    padding: str | None,
    strict: bool = False,
    *,
    synthesis_window: Tensor | None = None,
    left: int | None = None,
    lengths: Lengths = None,
    pad_end: bool = False,
) -> Tensor:
    """`istft`, for the layers too. `left` overrides how far the first frame precedes the signal.
    Clips with `lengths` have the frames that `stft` gives them under `pad_end`."""
    spectrum = checked_spectrum("istft", "input", input)
    sizes = spectrum.shape, n_fft, hop_length, win_length
    plan = _plan_istft(*sizes, center, padding, length, strict, onesided, return_complex, left)
    framing, width, samples, needed, covered = plan
    if lengths is not None:
        reach = 2 * framing.left - framing.size
        if length is None and not pad_end:  # room for the longest clip that has these frames
            samples = min(framing.frames * framing.hop - reach - 1, covered)
        worked = max(samples, 1)
        framing = Framing(*framing[:4], worked, worked, framing.padding, reach, int(pad_end))
        lengths = as_lengths("istft", lengths, spectrum.shape[:-2], "samples")
        room = spectrum.new_empty(0, min(samples, covered) if needed else samples)
        lengths = in_range("istft", lengths, room, "samples", fewest_for(framing))
    given, n_fft = [x for x in (window, synthesis_window) if x is not None], framing.size
    spectrum, window = with_window("istft", spectrum, window, n_fft, width)
    if synthesis_window is not None:
        name = "synthesis_window"
        spectrum, second = with_window("istft", spectrum, synthesis_window, n_fft, width, name)
        window = torch.stack([window, second])
    if window.is_complex() and not return_complex:
        raise ArgumentTypeError("istft: a complex window needs return_complex=True")
    if not torch.compiler.is_compiling() and samples > max(covered, needed):  # as in torch
        warn(f"istft: length={length} is beyond the last frame, so the end is padded with zeros")
    scale = n_fft ** (-0.5 if normalized else -1.0)

    def run(spectrum: Tensor, window: Tensor, lengths: Tensor | None) -> Tensor:
        is_learned = may_need_derivative(window) and not onnx.is_exporting()
        is_fused = not (is_learned or return_complex) and lengths is None  # the gains, into the op
        if lengths is None:
            scaled, gains = inverse_window(window, given, width, framing, samples, needed)
            gains = gains if is_fused else for_each_sample(gains, framing)
        else:
            inverse_window(window, given, width, framing, framing.samples, 0)  # it looks for holes
            scaled, gains, lengths = _for_clips(window, framing, lengths, center or bool(padding))
            channels = [1] * (spectrum.ndim - 2 - lengths.ndim)
            gains = gains.reshape(*lengths.shape, *channels, framing.samples)

        def inverse(z: Tensor, window: Tensor) -> Tensor:
            return synthesis(z, window, framing, 1.0, scale, gains if is_fused else None, lengths)

        signal = signal_of(inverse, spectrum.mT, scaled, return_complex)
        signal = signal if is_fused else signal * gains
        return signal if samples == framing.samples else signal[..., :0]

    return over_clips(run, 2, spectrum, window, lengths)


def _for_clips(
    window: Tensor, framing: Framing, lengths: Tensor, is_needed: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """As `inverse_window`, but with gains for each sample of each clip, whose ends differ. The
    lengths come back checked."""
    peaks = window.detach().abs().amax(-1, keepdim=True)
    (first, second), (peak, _) = both(window / peaks), both(peaks)
    # Frames that hold only DC add up to the envelope.
    pulse = torch.constant_pad_nd(peak.new_ones(1, 1), (0, 1, 0, framing.size // 2))
    pulses = torch.view_as_complex(pulse.expand(lengths.numel(), framing.frames, -1, -1))
    envelope = by_parts(
        lambda z, w: synthesis(z, w, framing, lengths=lengths), (pulses,), first * second
    )
    # Past its end a clip is 0, and is divided by 1.
    envelope = envelope + (onnx.arange(framing.samples, peak.device) >= lengths.reshape(-1, 1))
    level = envelope.detach().abs()
    if is_needed:
        cause = (
            "istft: the last samples of a clip in lengths are uncovered; the spectrum needs its "
            "frame_counts, and a hop_length at which the window reaches any clip's end"
        )
        is_wrong = (level.amin(1) < UNCOVERED).reshape(lengths.shape)
        lengths = unless(is_wrong, lengths, framing.samples, cause)
    else:
        envelope = envelope.masked_fill(level < UNCOVERED, math.inf)
    return second / peak, envelope.reciprocal(), lengths


class _Inverse(NamedTuple):
    framing: Framing
    width: int  # of the window
    samples: int  # to return
    needed: int  # how many of them must lie under a window
    covered: int  # how many there are up to the end of the last frame


@planned
def _plan_istft(
    shape: Sequence[int],
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    center: bool,
    padding: str | None,
    length: int | None,
    strict: bool,
    onesided: bool | None,
    return_complex: bool,
    left: int | None,
) -> _Inverse:
    if len(shape) < 2 or shape[-1] == 0:
        raise ArgumentError(
            f"istft: input must be (..., bins, frames) with a frame, got shape {tuple(shape)}"
        )
    n_fft, hop, width = frame_sizes("istft", n_fft, hop_length, win_length)
    check_padding("istft", padding, n_fft, hop)
    bins, frames = shape[-2:]
    check_bins("istft", bins, n_fft, onesided, return_complex)

    if hop > 2**31 and frames == 1:
        hop = n_fft
    elif hop > 2**31:
        raise ArgumentError(f"istft: hop_length={hop} leaves samples uncovered; n_fft is {n_fft}")
    left = margin(n_fft, hop, center, padding) if left is None else left
    covered = (frames - 1) * hop + n_fft - left
    whole = frames * hop if padding else covered - left
    samples = whole if length is None else arguments.integer("istft", "length", length)
    if samples < 0:
        raise ArgumentError(f"istft: length must not be negative, got {length}")
    needed = samples if padding or center else min(samples, covered) if strict else 0
    worked = max(samples, 1)  # the kernels want a sample, even where none is returned
    framing = Framing(n_fft, hop, frames, left, worked, worked, PAD_MODES.index("constant"))
    return _Inverse(framing, width, samples, needed, covered)


def check_bins(op: str, bins: int, n_fft: int, onesided: bool | None, return_complex: bool) -> None:
    onesided = bins != n_fft if onesided is None else onesided
    expected = n_fft // 2 + 1 if onesided else n_fft
    if bins != expected:
        raise ArgumentError(
            f"{op}: n_fft={n_fft} with onesided={onesided} needs {expected} bins, but input has "
            f"{bins}; its shape must be (..., bins, frames)"
        )
    if return_complex and onesided:
        raise ArgumentError(f"{op}: Cannot have onesided input if return_complex is True")


def checked_spectrum(op: str, name: str, value: Tensor) -> Tensor:
    """A complex tensor in its working precision, from one or from real pairs."""
    spectrum = arguments.widened(arguments.tensor(op, name, value))
    return spectrum if spectrum.is_complex() else arguments.from_real_pairs(op, spectrum)


def signal_of(
    inverse: Callable[[Tensor, Tensor], Tensor], z: Tensor, window: Tensor, is_complex: bool
) -> Tensor:
    """From `(..., frames, bins)`, by an `inverse` that takes only one-sided spectra."""
    bins = window.shape[0] // 2 + 1
    half = z if z.shape[-1] == bins else z[..., :bins]
    if not is_complex:
        return inverse(half, window)
    mirror = z.flip(-1).roll(1, -1)[..., :bins].conj()
    return by_parts(inverse, ((half + mirror) * 0.5, (half - mirror) * -0.5j), window)
