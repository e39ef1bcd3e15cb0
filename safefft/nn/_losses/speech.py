"""The compressed spectral loss and the phase loss of speech enhancement."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor

from ..._core.options import positive
from ..._spectral.framing import frame_sizes
from ..._spectral.lengths import Lengths
from ..._spectral.losses.checks import checked_rel_floor, is_by_clip
from ..._spectral.losses.speech import (
    compressed_spectral_loss,
    compressed_term,
    phase_loss,
    phase_term,
)
from .._common import Window, make_window, width_of
from .._constants import LayerWithConstants


class _SingleResolution(LayerWithConstants):
    _given: ClassVar[tuple[str, ...]] = ("n_fft", "hop_length", "floor", "rel_floor", "reduction")
    _fixed = ("win_length",)
    _renamed = {"fft_size": "n_fft", "hop_size": "hop_length", "eps": "floor"}
    _loss: Callable[..., Tensor]

    def __init__(
        self,
        n_fft: int,
        hop_length: int,
        win_length: int | None,
        window: Window,
        floor: float | None,
        rel_floor: float | None,
        reduction: str,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        self.n_fft, self.hop_length, self.win_length = frame_sizes(
            op, n_fft, hop_length, width_of(window, win_length)
        )
        self.floor = None if floor is None else positive(op, "floor", floor)
        self.rel_floor = checked_rel_floor(op, rel_floor)
        is_by_clip(op, reduction)
        self.reduction = reduction
        self._register_constant("window", make_window(op, window, self.win_length))

    def forward(self, input: Tensor, target: Tensor, lengths: Lengths = None) -> Tensor:
        window = self._constant("window", input)
        return self._loss(input, target, window=window, lengths=lengths, **self._keywords())


class CompressedSpectralLoss(_SingleResolution):
    """The mean over the bins of two spectra X and Y of

        w_mag·(|X|^p − |Y|^p)² + w_complex·|compress(X, p) − compress(Y, p)|².

    It takes two waveforms `(..., time)`, or two complex spectra `(..., bins, frames)`. An output
    of exact zeros learns.

    Args:
        n_fft, hop_length, win_length, window: As in `STFT`. They do not apply to spectra.
        floor: The gradient tapers where |X| is under this. It never changes the value. By
            default it is 1e-4 of each clip's own peak sample, or 2e-6 of a spectrum's peak bin.
        rel_floor: Raises each clip's floor to this share of its target's peak magnitude.
        reduction: "mean", or "clip" for each clip's own loss.

    >>> CompressedSpectralLoss()(torch.ones(2, 900), torch.ones(2, 900))
    tensor(0.)
    """

    _given = ("p", "w_mag", "w_complex", *_SingleResolution._given)
    _loss = staticmethod(compressed_spectral_loss)

    def __init__(
        self,
        p: float = 0.3,
        n_fft: int = 512,
        hop_length: int = 128,
        win_length: int | None = None,
        window: Window = "hann",
        *,
        w_mag: float = 0.7,
        w_complex: float = 0.3,
        floor: float | None = None,
        rel_floor: float | None = None,
        reduction: str = "mean",
    ) -> None:
        term = compressed_term("CompressedSpectralLoss", p, w_mag, w_complex)
        super().__init__(n_fft, hop_length, win_length, window, floor, rel_floor, reduction)
        self.p, self.w_mag, self.w_complex = term.options


class PhaseLoss(_SingleResolution):
    """The anti-wrapping loss on phase, group delay and instantaneous frequency.

    With e = angle(X) − angle(Y), and arc(e) = |wrap_phase(e)|, it is the mean over the bins of

        w_phase·arc(e) + w_group_delay·arc(e − e of the bin below)
                       + w_frequency·arc(e − e of the frame before).

    It takes two waveforms `(..., time)`, or two complex spectra `(..., bins, frames)`. A bin
    that lacks a neighbour lacks that term, and a silent bin has a phase of 0. Quiet bins count
    as much as loud ones, so give this loss a small weight beside a magnitude loss.

    The other arguments are those of `CompressedSpectralLoss`.

    >>> PhaseLoss()(torch.ones(2, 900), torch.ones(2, 900))
    tensor(0.)
    """

    _given = ("w_phase", "w_group_delay", "w_frequency", *_SingleResolution._given)
    _loss = staticmethod(phase_loss)

    def __init__(
        self,
        n_fft: int = 512,
        hop_length: int = 128,
        win_length: int | None = None,
        window: Window = "hann",
        *,
        w_phase: float = 1.0,
        w_group_delay: float = 1.0,
        w_frequency: float = 1.0,
        floor: float | None = None,
        rel_floor: float | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(n_fft, hop_length, win_length, window, floor, rel_floor, reduction)
        term = phase_term("PhaseLoss", w_phase, w_group_delay, w_frequency)
        self.w_phase, self.w_group_delay, self.w_frequency = term.options
