"""A short-time Fourier transform that loses no sample, and its inverse."""

from typing import ClassVar

import torch
from torch import Tensor

from .._core import arguments
from .._native.frames import PAD_MODES
from .._stft.functions import check_length, frame_sizes, istft, stft, warn_of_channels_last
from ._common import Window, choice, count, make_window
from ._constants import LayerWithConstants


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
) -> Tensor:
    """`stft` of `(..., samples)`, padded so that no sample lies only under a window's foot.

    With `center=False` the padding is zeros, and frame t ends with sample (t + 1)·hop − 1: it sees
    nothing of the future.
    """
    n_fft, hop, width = _sizes("padded_stft", window, n_fft, hop_length)
    signal = arguments.tensor("padded_stft", "input", input)
    if not center and signal.ndim and signal.shape[-1] > 0:  # stft reports the others
        check_length("padded_stft", n_fft, signal.shape[-1])
        warn_of_channels_last("padded_stft", signal.shape)
        overlap = max(n_fft - hop, 0)
        signal = torch.constant_pad_nd(signal, (overlap, overlap))
    return stft(
        signal, n_fft, hop, width, window, center, pad_mode, normalized, onesided, pad_end=True
    )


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
) -> Tensor:
    """The inverse of `padded_stft`. With no `length`, the signal keeps its padding at the end."""
    n_fft, hop, width = _sizes("padded_istft", window, n_fft, hop_length)
    spectrum = arguments.tensor("padded_istft", "input", input)
    if not spectrum.is_complex():
        spectrum = arguments.from_real_pairs("padded_istft", spectrum)
    if length is not None:
        length = count("padded_istft", "length", length, least=0)

    skip = 0
    if not center and spectrum.ndim:
        overlap = max(n_fft - hop, 0)
        if length is None:
            length = max(spectrum.shape[-1] * hop - overlap, 0)
        # A centred inverse drops half a frame of the padding, and the rest is skipped below. If
        # there is less than that, a silent frame in front supplies more.
        skip = overlap - n_fft // 2
        if skip < 0:
            spectrum, skip = torch.constant_pad_nd(spectrum, (1, 0)), skip + hop
        length += skip
    signal = istft(
        spectrum, n_fft, hop, width, window, True, normalized, onesided, length, return_complex
    )
    return signal[..., skip:] if skip else signal


def _sizes(op: str, window: Tensor, n_fft: int, hop: int | None) -> tuple[int, int, int]:
    return frame_sizes(op, n_fft, hop, arguments.tensor(op, "window", window).numel())


class _Framed(LayerWithConstants):
    _shown: ClassVar[tuple[str, ...]] = (
        *("n_fft", "hop_length", "win_length", "center", "normalized", "onesided"),
    )
    window: Tensor

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Window = "hann",
        center: bool = True,
        *,
        normalized: bool = False,
        onesided: bool | None = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        if win_length is None and isinstance(window, Tensor):
            win_length = window.numel()
        self.n_fft, self.hop_length, self.win_length = frame_sizes(
            op, n_fft, hop_length, win_length
        )
        self.center, self.normalized, self.onesided = center, normalized, onesided
        self._register_constant("window", make_window(op, window, self.win_length))

    def _inverse(self, spectrum: Tensor, length: int | None, return_complex: bool) -> Tensor:
        return padded_istft(
            spectrum,
            self._constant("window", spectrum),
            self.n_fft,
            self.hop_length,
            length,
            center=self.center,
            normalized=self.normalized,
            onesided=self.onesided,
            return_complex=return_complex,
        )


class STFT(_Framed):
    """From `(..., samples)` to a complex `(..., bins, frames)`, and back with `inverse`.

    The end is padded, and with `center=False` the start too, so every sample is restored, and a
    masked spectrum has no spike at either end. `window` is a name such as "hann", a function of
    the width, a tensor, or a `Parameter` to be learned.

    >>> stft = STFT(512, 128)
    >>> stft.inverse(stft(torch.randn(2, 1001)), 1001).shape
    torch.Size([2, 1001])
    """

    _shown = (*_Framed._shown, "pad_mode")

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Window = "hann",
        center: bool = True,
        *,
        pad_mode: str = "reflect",
        normalized: bool = False,
        onesided: bool | None = None,
    ) -> None:
        super().__init__(
            n_fft, hop_length, win_length, window, center, normalized=normalized, onesided=onesided
        )
        self.pad_mode = choice("STFT", "pad_mode", pad_mode, PAD_MODES)

    def forward(self, input: Tensor) -> Tensor:
        return padded_stft(
            input,
            self._constant("window", input),
            self.n_fft,
            self.hop_length,
            center=self.center,
            pad_mode=self.pad_mode,
            normalized=self.normalized,
            onesided=self.onesided,
        )

    def inverse(
        self, spectrum: Tensor, length: int | None = None, *, return_complex: bool = False
    ) -> Tensor:
        """The signal, cut to `length` samples."""
        return self._inverse(spectrum, length, return_complex)


class ISTFT(_Framed):
    """The inverse of an `STFT` with the same arguments."""

    def forward(
        self, input: Tensor, length: int | None = None, *, return_complex: bool = False
    ) -> Tensor:
        return self._inverse(input, length, return_complex)
