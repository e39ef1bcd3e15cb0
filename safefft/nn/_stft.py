"""A short-time Fourier transform that loses no sample, and its inverse."""

from typing import ClassVar

from torch import Tensor

from .._core.errors import ArgumentError
from .._core.options import choice
from .._spectral.framing import PAD_MODES, check_padding, frame_sizes
from .._spectral.padded import padded_istft, padded_stft
from .._spectral.streaming import Settings, by_kernel, inverse_step, step
from ._common import Window, make_window
from ._constants import LayerWithConstants


class _Framed(LayerWithConstants):
    _shown: ClassVar[tuple[str, ...]] = (
        *("n_fft", "hop_length", "win_length", "center", "normalized", "onesided", "padding"),
    )
    padding: str | None = None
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
        padding: str | None = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        if win_length is None and isinstance(window, Tensor):
            win_length = window.numel()
        self.n_fft, self.hop_length, self.win_length = frame_sizes(
            op, n_fft, hop_length, win_length
        )
        self.center, self.normalized, self.onesided = center, normalized, onesided
        check_padding(op, padding, self.n_fft, self.hop_length)
        self.padding = padding
        self._register_constant("window", make_window(op, window, self.win_length))

    def inverse_step(
        self, spectrum: Tensor, state: Tensor | None = None, *, return_complex: bool = False
    ) -> tuple[Tensor, Tensor]:
        """A hop of audio for each frame of `spectrum`, and the next state. It needs `center=False`.

        The audio is that of the whole spectrum, n_fft − hop_length samples late. Frames of zeros
        flush the end.

        Args:
            spectrum: `(..., bins, frames)`.
            state: `(..., n_fft − hop_length)`: what earlier frames add to the coming samples. At
                the start it is zeros, or None.
            return_complex: Whether the signal is complex.
        """
        settings = self._for_stream("inverse_step")
        if not return_complex and (done := by_kernel(True, spectrum, state, self.window, settings)):
            return done
        window = self._constant("window", spectrum)
        return inverse_step(spectrum, state, window, settings, return_complex)

    def _for_stream(self, op: str) -> Settings:
        if self.center or self.padding:
            raise ArgumentError(
                f"{op}: a stream needs causal frames; make the {type(self).__name__} with "
                "center=False and no padding"
            )
        return self.n_fft, self.hop_length, self.normalized, self.onesided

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
            padding=self.padding,
            return_complex=return_complex,
        )


class STFT(_Framed):
    """From `(..., samples)` to a complex `(..., bins, frames)`, and back with `inverse`.

    The signal is padded so that every sample is restored, and a masked spectrum has no spike at
    either end.

    Args:
        n_fft: The length of a frame.
        hop_length: The step between frames; by default n_fft//4.
        win_length: The window's width; by default n_fft.
        window: "hann", "hamming", "blackman", "bartlett" or "kaiser"; a function of the width; or a
            tensor. A `Parameter` is learned.
        center: Whether frame t is centred on sample t·hop_length. If not, it ends with sample (t +
            1)·hop_length − 1, and so is causal, and the layer can stream with `step`.
        pad_mode, normalized, onesided, chop: As in `safefft.stft`.
        padding: "same" overrides `center`, and pads by (n_fft − hop_length)//2, as HiFi-GAN and
            Vocos do. The inverse then gives frames × hop_length samples.

    >>> stft = STFT(512, 128)
    >>> stft.inverse(stft(torch.randn(2, 1001)), 1001).shape
    torch.Size([2, 1001])
    """

    _shown = (*_Framed._shown, "pad_mode", "chop")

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
        padding: str | None = None,
        chop: bool = False,
    ) -> None:
        super().__init__(
            n_fft,
            hop_length,
            win_length,
            window,
            center,
            normalized=normalized,
            onesided=onesided,
            padding=padding,
        )
        self.pad_mode = choice("STFT", "pad_mode", pad_mode, PAD_MODES)
        self.chop = chop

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
            padding=self.padding,
            chop=self.chop,
        )

    def inverse(
        self, spectrum: Tensor, length: int | None = None, *, return_complex: bool = False
    ) -> Tensor:
        """The signal, cut to `length` samples."""
        return self._inverse(spectrum, length, return_complex)

    def step(self, chunk: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A frame for each hop of `chunk`, and the next state. It needs `center=False`.

        However a signal is cut, the frames are those of the whole. Hops of zeros flush the end.

        Args:
            chunk: `(..., samples)`, of any whole number of hops.
            state: `(..., n_fft − hop_length)`: the last samples before the chunk. At the start it
                is zeros, or None.

        >>> spectrum, state = STFT(512, 128, center=False).step(torch.randn(2, 256))
        >>> spectrum.shape, state.shape
        (torch.Size([2, 257, 2]), torch.Size([2, 384]))
        """
        settings = self._for_stream("step")
        if not self.chop and (done := by_kernel(False, chunk, state, self.window, settings)):
            return done
        return step(chunk, state, self._constant("window", chunk), settings, self.chop)


class ISTFT(_Framed):
    """The inverse of an `STFT`, from `(..., bins, frames)` to `(..., samples)`. The arguments are
    those of `STFT`.

    >>> ISTFT(512, 128)(STFT(512, 128)(torch.randn(2, 1001)), length=1001).shape
    torch.Size([2, 1001])
    """

    def forward(
        self, input: Tensor, length: int | None = None, *, return_complex: bool = False
    ) -> Tensor:
        return self._inverse(input, length, return_complex)
