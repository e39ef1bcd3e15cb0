"""`stft` and `istft`: torch's arguments, turned into a framing and a window."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core import arguments, onnx
from .._core.arguments import HALF, REAL, converted, working_dtype
from .._core.context import is_readable, may_need_derivative
from .._core.errors import ArgumentError, ArgumentTypeError, warn
from .._core.plans import planned
from .._core.public import public
from .._core.shards import all_but, is_sharded, on_shards
from .._core.torch_internals import assert_async
from .._fft.edges import mirrored
from .._fft.round_off import chopped
from .._pointwise.pair import Pair, parts_of
from .envelope import UNCOVERED, both, for_each_sample, inverse_window
from .framing import (
    PAD_MODES,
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
from .lengths import (
    Lengths,
    as_lengths,
    fewest_for,
    for_kernels,
    free_dims,
    in_range,
    without_padding,
)
from .operators import analysis, synthesis

_HALF_SAMPLES = torch.float16, torch.bfloat16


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
    options = center, pad_mode, padding, pad_end, align_to_window
    sizes = n_fft, hop_length, win_length
    spectrum = forward_stft(input, window, normalized, onesided, chop, None, *sizes, *options)
    return torch.view_as_real(spectrum) if return_complex is False else spectrum


def forward_stft(
    input: Tensor,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    chop: bool,
    lengths: Lengths,
    *frames: Any,
) -> Tensor:
    """`stft`, for the layers too. `frames` are the arguments of `plan_stft` after the shape."""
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
        def half(x: Tensor, window: Tensor) -> Tensor:
            return analysis.apply(x, window, None, lengths, geometry, 1.0, scale)

        def whole(x: Tensor, window: Tensor) -> Tensor:
            return by_parts(lambda *args: _two_sided(half(*args), n_fft), parts_of(x), window)

        transform = half if onesided else whole
        if chop and onnx.is_exporting():  # a runtime's own round-off is more than `chop` removes
            spectrum = onnx.in_double(transform, signal, window)
        else:
            spectrum = transform(signal, window)
        return (chopped(spectrum, (spectrum.ndim - 1,)) if chop else spectrum).mT

    if is_sharded(signal, window, lengths):
        free: Any = all_but(signal, [signal.ndim - 1]), {}, free_dims(lengths)
        return on_shards(run, (signal, window, lengths), free)
    return run(signal, window, lengths)


@planned
def plan_stft(
    shape: Sequence[int],
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    center: bool,
    pad_mode: str,
    padding: str | None,
    pad_end: bool,
    align_to_window: bool | None = None,
    left: int | None = None,
) -> tuple[int, int, tuple[int, ...]]:
    """n_fft, the window's width, and the framing."""
    if not shape or shape[-1] == 0:
        raise ArgumentError(f"stft: input must have samples, got shape {tuple(shape)}")
    n_fft, hop, width = frame_sizes("stft", n_fft, hop_length, win_length)
    check_length("stft", n_fft, shape[-1])
    check_padding("stft", padding, n_fft, hop)
    if (center or padding) and align_to_window is not None:
        raise ArgumentError("stft: align_to_window should only be set when center is False")
    span = width if align_to_window else n_fft
    fewest = fewest_samples(span, margin(n_fft, hop, center, padding), pad_mode)
    fewest = fewest if left is None else n_fft
    check_time_is_last("stft", shape, fewest, n_fft)
    framing = framing_of(
        "stft", shape[-1], n_fft, hop, center, pad_mode, padding, pad_end, span, left
    )
    return n_fft, width, tuple(framing)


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
    spectrum = arguments.widened(arguments.tensor("istft", "input", input))
    if not spectrum.is_complex():
        spectrum = arguments.from_real_pairs("istft", spectrum)
    sizes = spectrum.shape, n_fft, hop_length, win_length
    plan = _plan_istft(*sizes, center, padding, length, strict, onesided, return_complex, left)
    framing, width, samples, needed, covered = plan
    if lengths is not None:
        reach = 2 * framing.left - framing.size
        if length is None and not pad_end:  # room for the longest clip that has these frames
            samples = torch.sym_min(framing.frames * framing.hop - reach - 1, covered)
        worked = torch.sym_max(samples, 1)
        framing = Framing(*framing[:4], worked, worked, framing.padding, reach, int(pad_end))
        lengths = as_lengths("istft", lengths, spectrum.shape[:-2], "samples")
        lengths = in_range(
            "istft", lengths, spectrum.new_empty(0, samples), "samples", fewest_for(framing)
        )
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
            scaled, gains = _for_clips(
                window, given, width, framing, lengths, center or bool(padding)
            )
            gains = gains.reshape(
                *lengths.shape, *[1] * (spectrum.ndim - 2 - lengths.ndim), framing.samples
            )

        def inverse(z: Tensor, window: Tensor) -> Tensor:
            return synthesis(z, window, framing, 1.0, scale, gains if is_fused else None, lengths)

        z, bins = spectrum.mT, n_fft // 2 + 1
        if return_complex:
            signal = by_parts(inverse, one_sided(z), scaled)
        else:
            signal = inverse(z if z.shape[-1] == bins else z[..., :bins], scaled)
        signal = signal if is_fused else signal * gains
        return signal if samples == framing.samples else signal[..., :0]

    if is_sharded(spectrum, window, lengths):
        batch = all_but(spectrum, [spectrum.ndim - 2, spectrum.ndim - 1])
        return on_shards(run, (spectrum, window, lengths), (batch, {}, free_dims(lengths)))
    return run(spectrum, window, lengths)


def _for_clips(
    window: Tensor, given: Any, width: int, framing: Framing, lengths: Tensor, is_needed: bool
) -> tuple[Tensor, Tensor]:
    """As `inverse_window`, but with gains for each sample of each clip, whose ends differ."""
    inverse_window(window, given, width, framing, framing.samples, 0)  # which looks for holes
    peak = window.detach().abs().max()
    first, second = both(window / peak)
    # Frames that hold only DC add up to the envelope.
    pulse = torch.constant_pad_nd(peak.new_ones(1, 1), (0, 1, 0, framing.bins - 1))
    pulses = torch.view_as_complex(pulse.expand(lengths.numel(), framing.frames, -1, -1))
    envelope = by_parts(
        lambda z, w: synthesis(z, w, framing, lengths=lengths), (pulses,), first * second
    )
    is_lost = envelope.detach().abs() < UNCOVERED
    if is_needed and not onnx.is_exporting():
        is_whole = ~without_padding(is_lost, lengths.flatten()).any()
        message = (
            "istft: the window leaves the last samples of a clip in lengths uncovered; use a "
            "shorter hop_length, or safefft.nn.STFT"
        )
        if not is_readable(is_whole):
            assert_async(is_whole, message)
        elif not is_whole:
            raise ArgumentError(message)
    return second, (1 / envelope.masked_fill(is_lost, 1) / peak).masked_fill(is_lost, 0)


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


def _two_sided(half: Tensor, n_fft: int) -> Tensor:
    """The two-sided spectrum of a real signal."""
    return torch.cat([half, half[..., mirrored(n_fft)].flip(-1).conj()], -1)


def one_sided(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """The one-sided spectra of a signal's real and imaginary parts."""
    bins = spectrum.shape[-1] // 2 + 1
    half, mirror = spectrum[..., :bins], spectrum.flip(-1).roll(1, -1)[..., :bins].conj()
    return (half + mirror) * 0.5, (half - mirror) * -0.5j
