"""A short-time Fourier transform that loses no sample, and its inverse."""

from torch import Tensor

from .._core import arguments
from .._core.errors import ArgumentError
from .._core.options import count
from .._core.public import public
from .framing import check_padding, frame_sizes
from .istft import checked_spectrum, inverse_stft
from .lengths import Lengths
from .stft import Frames, forward_stft


@public
def padded_stft(
    input: Tensor,
    window: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    *,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    padding: str | None = None,
    chop: bool = False,
    lengths: Lengths = None,
) -> Tensor:
    """`STFT` as a function, from `input`, `(..., samples)`, to `(..., bins, frames)`. `window` is a
    tensor. The other arguments are those of `STFT` and its call.

    >>> padded_stft(torch.randn(2, 1001), torch.hann_window(512), 512).shape
    torch.Size([2, 257, 9])
    """
    n_fft, hop, width = _sizes("padded_stft", window, n_fft, hop_length)
    frames = frames_of(n_fft, hop, width, center, pad_mode, padding)
    return forward_stft(input, window, normalized, onesided, chop, lengths, frames)


def frames_of(
    n_fft: int, hop: int, width: int, center: bool, pad_mode: str, padding: str | None
) -> Frames:
    """Causal frames have zeros at each end, as many as they overlap."""
    if center or padding:
        return Frames(n_fft, hop, width, center, pad_mode, padding, pad_end=not padding)
    return Frames(n_fft, hop, width, True, "constant", pad_end=True, left=max(n_fft - hop, 0))


@public
def padded_istft(
    input: Tensor,
    window: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    length: int | None = None,
    *,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = False,
    padding: str | None = None,
    synthesis_window: Tensor | None = None,
    lengths: Lengths = None,
) -> Tensor:
    """The inverse of `padded_stft`. With no `length`, the signal keeps its padding at the end.
    `return_complex` is for a complex signal, and `synthesis_window` is a tensor, as in `STFT`. The
    other arguments are those of `padded_stft`.

    >>> padded_istft(torch.ones(257, 9) + 0j, torch.hann_window(512), 512, length=1001).shape
    torch.Size([1001])
    """
    n_fft, hop, width = _sizes("padded_istft", window, n_fft, hop_length)
    spectrum = checked_spectrum("padded_istft", "input", input)
    if length is not None:
        length = count("padded_istft", "length", length, least=0)

    check_padding("padded_istft", padding, n_fft, hop)
    if length is None and not padding and spectrum.ndim > 1:
        _check_frames(spectrum.shape[-1], n_fft, hop, center)
    frames = frames_of(n_fft, hop, width, center, "constant", padding)
    return inverse_stft(
        *(spectrum, n_fft, hop, width, window, True, normalized, onesided, length, return_complex),
        padding=padding,
        synthesis_window=synthesis_window,
        left=frames.left,
        lengths=lengths,
        pad_end=frames.pad_end,
    )


def _check_frames(frames: int, n_fft: int, hop: int, center: bool) -> None:
    """Frames that cover only padding would give a signal of no samples."""
    fewest = 2 - n_fft % 2 if center else max(n_fft // hop, 1)
    if isinstance(frames, int) and frames < fewest:  # an exported size is not limited
        advice = "" if center else "; to invert a frame at a time, use inverse_step"
        raise ArgumentError(
            f"padded_istft: the first sample needs {fewest} frames, but input has {frames}{advice}"
        )


def _sizes(op: str, window: Tensor, n_fft: int, hop: int | None) -> tuple[int, int, int]:
    return frame_sizes(op, n_fft, hop, arguments.tensor(op, "window", window).numel())
