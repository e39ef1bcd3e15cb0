"""The multi-resolution STFT loss, with auraloss's arguments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.arguments import ArgumentError
from ..._core.options import choice, positive
from ..._spectral.framing import (
    frame_sizes,
)
from ..._spectral.losses.clips import Lengths, floors
from ..._spectral.losses.multi_resolution import (
    FLOOR,
    check_bands,
    check_counts,
    check_modes,
    magnitude_weights,
    multi_resolution_stft_loss,
)
from ..._spectral.mel import band_count, bin_frequencies, mel_filters
from .._common import Window, make_window
from .._constants import LayerWithConstants


class MultiResolutionSTFTLoss(LayerWithConstants):
    """Spectral convergence and the distance of log magnitudes, averaged over several STFTs.

    The arguments, defaults and values are those of auraloss 0.4.0, whose `eps` is `floor`². Unlike
    there, the gradient tapers under the floor, an output of exact zeros learns, and convergence is
    0 for a silent target. `w_phs`, `perceptual_weighting`, `scale_invariance`, `scale="chroma"`
    and `reduction="none"` raise.

    >>> loss = MultiResolutionSTFTLoss()
    >>> loss(torch.zeros(2, 1, 8000), torch.zeros(2, 1, 8000), lengths=[8000, 5000])
    tensor(0.)
    """

    _shown = (
        *("fft_sizes", "hop_sizes", "win_lengths", "w_sc", "w_log_mag", "w_lin_mag", "sample_rate"),
        *("scale", "n_bins", "mag_distance", "reduction", "floor", "rel_floor"),
    )

    def __init__(
        self,
        fft_sizes: Sequence[int] = (1024, 2048, 512),
        hop_sizes: Sequence[int] = (120, 240, 50),
        win_lengths: Sequence[int] = (600, 1200, 240),
        window: Window = "hann_window",
        w_sc: float = 1.0,
        w_log_mag: float = 1.0,
        w_lin_mag: float = 0.0,
        w_phs: float = 0.0,
        sample_rate: float | None = None,
        scale: str | None = None,
        n_bins: int | None = None,
        perceptual_weighting: bool = False,
        scale_invariance: bool = False,
        *,
        eps: float | None = None,
        output: str = "loss",
        reduction: str = "mean",
        mag_distance: str = "L1",
        device: torch.device | str | None = None,
        floor: float = FLOOR,
        rel_floor: float | None = None,
    ) -> None:
        super().__init__()
        op = "MultiResolutionSTFTLoss"
        for name, value, advice in (
            ("w_phs", w_phs, "add a PhaseLoss, which knows that phases wrap"),
            ("perceptual_weighting", perceptual_weighting, "filter both waveforms first"),
            ("scale_invariance", scale_invariance, "scale the target first"),
        ):
            if value:
                raise ArgumentError(f"{op}: {name}={value} is not supported; {advice}")
        if eps is not None:
            if floor != FLOOR:
                raise ArgumentError(f"{op}: eps is floor², so give only one of them")
            floor = math.sqrt(positive(op, "eps", eps))
        self.floor, self.rel_floor = floors(op, floor, rel_floor)
        self.w_sc, self.w_log_mag, self.w_lin_mag = magnitude_weights(
            op, w_sc, w_log_mag, w_lin_mag
        )
        check_modes(op, mag_distance, reduction, output)
        self.mag_distance, self.reduction, self.output = mag_distance, reduction, output
        self.scale = choice(op, "scale", scale, (None, "mel"))
        self.sample_rate, self.n_bins = sample_rate, n_bins

        check_counts(op, fft_sizes=fft_sizes, hop_sizes=hop_sizes, win_lengths=win_lengths)
        given = zip(fft_sizes, hop_sizes, win_lengths, strict=True)
        sizes = [frame_sizes(op, *resolution) for resolution in given]
        self.fft_sizes, self.hop_sizes, self.win_lengths = zip(*sizes, strict=True)
        for i, (n_fft, _, width) in enumerate(sizes):
            self._register_constant(f"window_{i}", make_window(op, window, width))
            if scale is not None:
                self._register_constant(f"filters_{i}", _mel_bank(op, n_fft, sample_rate, n_bins))
        self.to(device)

    def forward(self, input: Tensor, target: Tensor, lengths: Lengths = None) -> Any:
        """The loss. With `output="full"`, lists of its terms at each resolution follow it:
        convergence, log magnitude, linear magnitude, and phase, which is always 0."""

        def constants(kind: str) -> list[Tensor]:
            return [self._constant(f"{kind}_{i}", input) for i in range(len(self.fft_sizes))]

        return multi_resolution_stft_loss(
            input,
            target,
            self.fft_sizes,
            self.hop_sizes,
            constants("window"),
            lengths=lengths,
            w_sc=self.w_sc,
            w_log_mag=self.w_log_mag,
            w_lin_mag=self.w_lin_mag,
            filters=None if self.scale is None else constants("filters"),
            mag_distance=self.mag_distance,
            reduction=self.reduction,
            output=self.output,
            floor=self.floor,
            rel_floor=self.rel_floor,
        )

    def _foreign_keys(self) -> Mapping[str, str]:
        return {f"stft_losses.{i}.fb": f"filters_{i}" for i in range(len(self.fft_sizes))}

    def _from_foreign(self, value: Tensor) -> Tensor:
        return value[0].T if value.ndim == 3 and len(value) == 1 else value  # (1, bands, bins)


def _mel_bank(op: str, n_fft: int, sample_rate: float | None, n_bins: int | None) -> Tensor:
    if sample_rate is None or n_bins is None:
        raise ArgumentError(f"{op}: scale='mel' needs sample_rate and n_bins")
    bands = band_count(op, "n_bins", n_bins)
    hertz = bin_frequencies(n_fft, positive(op, "sample_rate", sample_rate))
    filters = mel_filters(op, hertz, 0.0, sample_rate / 2, bands, "slaney", "slaney")
    check_bands(op, n_fft, filters)
    return filters
