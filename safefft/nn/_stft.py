"""A short-time Fourier transform that loses no sample, and its inverse."""

from typing import Any

import torch
from torch import Tensor

from .._core.context import is_eager, is_plain
from .._core.errors import ArgumentError
from .._core.options import choice
from .._core.torch_internals import edits_of
from .._spectral.envelope import check_pair
from .._spectral.framing import ENDLESS, PAD_MODES, Framing, check_padding, frame_sizes
from .._spectral.lengths import Lengths, frame_counts
from .._spectral.padded import frames_of, padded_istft, padded_stft
from .._spectral.stft import plan_stft
from .._spectral.streaming import Settings, by_kernel, inverse_step, step, without_lead
from ._common import Window, make_window, width_of
from ._constants import LayerWithConstants

_PAIR = "window", "synthesis_window"


class _Framed(LayerWithConstants):
    padding: str | None = None
    window: Tensor
    synthesis_window: Tensor
    _is_pair = False
    _lead = 0  # the samples of a frame before the synthesis window's support
    _measured: object = None  # the window, and its edits, that this was found for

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
        synthesis_window: Window | None = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        self.n_fft, self.hop_length, self.win_length = frame_sizes(
            op, n_fft, hop_length, width_of(window, win_length)
        )
        self.center, self.normalized, self.onesided = center, normalized, onesided
        check_padding(op, padding, self.n_fft, self.hop_length)
        self.padding = padding
        self._register_constant("window", make_window(op, window, self.win_length))
        if synthesis_window is not None:
            name = "synthesis_window"
            self._register_constant(name, make_window(op, synthesis_window, self.win_length, name))
            self._is_pair = True
            self._measure_pair(op)

    def _measure_pair(self, op: str) -> None:
        cpu = torch.device("cpu")  # the originals have values under any default device
        windows = [
            self._original(name, torch.float64, cpu)
            if name in self._originals
            else getattr(self, name)
            for name in _PAIR
        ]
        if any(window.is_meta for window in windows):
            return
        pair = torch.stack([window.detach().cpu().double() for window in windows])
        check_pair(op, pair, self.hop_length)
        self._measure_lead(pair[1])

    def _measure_lead(self, window: Tensor) -> None:
        if self.win_length == self.n_fft and is_plain(window):
            support = self.n_fft - int((window != 0).int().argmax())
            # Rounded up to even, since a periodic window starts with a 0 that is part of it.
            self._lead = max(self.n_fft - support - support % 2, 0)

    def _current_lead(self) -> int:
        """It follows an edit of a fixed window. A learned one keeps its leading zeros."""
        if self._is_pair and is_eager():
            window = self.synthesis_window
            seen = id(window), edits_of(window)
            if seen != self._measured and not window.requires_grad:
                self._measure_lead(window)
                self._measured = seen
        return self._lead

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        if self._is_pair:
            self._measure_lead(self.synthesis_window)

    @property
    def delay(self) -> int:
        """The samples by which `inverse_step` is late."""
        return self.n_fft - self._current_lead() - self.hop_length

    def inverse_step(
        self, spectrum: Tensor, state: Tensor | None = None, *, return_complex: bool = False
    ) -> tuple[Tensor, Tensor]:
        """A hop of audio for each frame of `spectrum`, and the next state. It needs `center=False`.

        The audio is that of the whole spectrum, `delay` samples late. Frames of zeros flush the
        end.

        Args:
            spectrum: `(..., bins, frames)`.
            state: `(..., n_fft − hop_length)`: what earlier frames add to the coming samples. At
                the start it is zeros, or None.
            return_complex: Whether the signal is complex.
        """
        settings = self._for_stream("inverse_step")
        windows = [self._constant(name, spectrum) for name in _PAIR[: 1 + self._is_pair]]
        if not return_complex and (done := by_kernel(True, spectrum, state, windows, settings)):
            return done
        return inverse_step(spectrum, state, windows, settings, return_complex)

    def _for_stream(self, op: str) -> Settings:
        if self.center or self.padding:
            raise ArgumentError(
                f"{op}: a stream needs causal frames; make the {type(self).__name__} with "
                "center=False and no padding"
            )
        return self.n_fft, self.hop_length, self.normalized, self.onesided, self._current_lead()

    def _inverse(
        self, spectrum: Tensor, length: int | None, lengths: Lengths, return_complex: bool
    ) -> Tensor:
        synthesis_window = self._constant("synthesis_window", spectrum) if self._is_pair else None
        if synthesis_window is not None and synthesis_window.requires_grad:  # it keeps its delay
            synthesis_window = without_lead(synthesis_window, self._lead)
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
            lengths=lengths,
            synthesis_window=synthesis_window,
        )


class STFT(_Framed):
    """From `(..., samples)` to a complex `(..., bins, frames)`, and back with `inverse`.

    The signal is padded so that every sample is restored, and a masked spectrum has no spike at
    either end. It takes `lengths` as `Spectrogram` does.

    Args:
        n_fft: The length of a frame.
        hop_length: The step between frames; by default n_fft//4.
        win_length: The window's width; by default n_fft.
        window: "hann", "hamming", "blackman", "bartlett", "kaiser", "sine", "vorbis", "povey" or
            "rectangular"; a function of the width; or a tensor or array. A `Parameter` is learned.
        center: Whether frame t is centred on sample t·hop_length. If not, it ends with sample (t +
            1)·hop_length − 1, and so is causal, and the layer can stream with `step`.
        pad_mode, normalized, onesided, chop: As in `safefft.stft`.
        padding: "same" overrides `center`, and pads by (n_fft − hop_length)//2, as HiFi-GAN and
            Vocos do. The inverse then gives frames × hop_length samples.
        synthesis_window: What the inverse overlap-adds with, in place of `window`, and of the same
            size. It then divides by the two windows' summed products. If it has n_fft samples and
            starts with zeros, a stream's `delay` is its support less a hop, and those stay zeros.

    >>> stft = STFT(512, 128)
    >>> stft.inverse(stft(torch.randn(2, 1001)), 1001).shape
    torch.Size([2, 1001])
    """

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
        synthesis_window: Window | None = None,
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
            synthesis_window=synthesis_window,
        )
        self.pad_mode = choice("STFT", "pad_mode", pad_mode, PAD_MODES)
        self.chop = chop

    def forward(self, input: Tensor, lengths: Lengths = None) -> Tensor:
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
            lengths=lengths,
        )

    def frame_counts(self, lengths: Lengths) -> Tensor:
        """The frames of clips that have these `lengths`."""
        sizes = self.n_fft, self.hop_length, self.win_length
        frames = frames_of(*sizes, self.center, self.pad_mode, self.padding)
        *_, geometry = plan_stft((ENDLESS,), *frames)
        return frame_counts(Framing(*geometry), lengths)

    def inverse(
        self,
        spectrum: Tensor,
        length: int | None = None,
        *,
        lengths: Lengths = None,
        return_complex: bool = False,
    ) -> Tensor:
        """The signal, cut to `length` samples. Given the `lengths` of a padded batch, each clip
        comes back as it would alone, with zeros after it."""
        return self._inverse(spectrum, length, lengths, return_complex)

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
        if not self.chop and (done := by_kernel(False, chunk, state, (self.window,), settings)):
            return done
        return step(chunk, state, self._constant("window", chunk), settings, self.chop)


class ISTFT(_Framed):
    """The inverse of an `STFT`, from `(..., bins, frames)` to `(..., samples)`. The arguments are
    those of `STFT`, and it is called like `STFT.inverse`.

    >>> ISTFT(512, 128)(STFT(512, 128)(torch.randn(2, 1001)), length=1001).shape
    torch.Size([2, 1001])
    """

    def forward(
        self,
        input: Tensor,
        length: int | None = None,
        *,
        lengths: Lengths = None,
        return_complex: bool = False,
    ) -> Tensor:
        return self._inverse(input, length, lengths, return_complex)
