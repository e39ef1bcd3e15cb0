"""The STFT losses, with auraloss's arguments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..._core.errors import ArgumentError
from ..._core.options import choice, positive
from ..._spectral.framing import frame_sizes
from ..._spectral.lengths import Lengths
from ..._spectral.losses.checks import check_counts, checked_weights, matching
from ..._spectral.losses.multi_resolution import (
    FLOOR,
    check_bands,
    multi_resolution_stft_loss,
    stft_terms,
)
from ..._spectral.losses.weighting import a_weighting
from ..._spectral.mel import band_count, bin_frequencies, mel_filters
from .._common import Layer, Window, make_window
from .._constants import LayerWithConstants


class MultiResolutionSTFTLoss(LayerWithConstants):
    """auraloss's loss of this name, between two waveforms `(..., time)`.

    With A = max(|X|, floor) and B = max(|Y|, floor), it is the mean over the resolutions of

        w_sc·‖A − B‖/‖B‖ + w_log_mag·mean|log A − log B| + w_lin_mag·mean|A − B|
                         + w_phs·mean(angle X − angle Y)² + w_complex·mean|X − Y|.

    The first term, spectral convergence, is 0 for a silent target.

    Args:
        fft_sizes, hop_sizes, win_lengths: One entry for each resolution.
        window: A name, or a function of the width.
        scale, n_bins, sample_rate: `scale="mel"` sends A and B through librosa's mel filters.
            `n_bins` is one number, or a list with one for each resolution.
        perceptual_weighting: Whether to A-weight both waveforms first. It needs `sample_rate`.
        scale_invariance: Whether to scale each clip's B to fit its A.
        eps: auraloss's name for `floor`².
        output: "full" adds lists of the terms at each resolution: four, or with `w_complex` five.
        reduction: Of the two magnitude terms: "mean", "sum", or with one resolution "none", which
            gives `(clips, bins, frames)`. "clip" gives each clip's own loss, with all its terms.
        mag_distance: "L1" or "L2".
        rel_floor: Raises each clip's floor to this share of its target's peak magnitude.
        taper: Whether a frame that is stuck under the floor gets a gradient there, so that a
            silent output learns. In all other frames the gradient is auraloss's.

    >>> loss = MultiResolutionSTFTLoss()
    >>> loss(torch.zeros(2, 1, 8000), torch.zeros(2, 1, 8000), lengths=[8000, 5000])
    tensor(0.)
    """

    _given = (
        *("fft_sizes", "hop_sizes", "w_sc", "w_log_mag", "w_lin_mag", "w_phs", "w_complex"),
        *("scale_invariance", "mag_distance", "reduction", "output", "floor", "rel_floor", "taper"),
    )
    _fixed: ClassVar[tuple[str, ...]] = (
        *("fft_sizes", "win_lengths", "sample_rate"),
        *("scale", "n_bins", "perceptual_weighting"),
    )
    _renamed = {
        "fft_size": "fft_sizes",
        "hop_size": "hop_sizes",
        "win_length": "win_lengths",
        "window": "window_0, or a later resolution's,",
        "fb": "filters_0, or a later resolution's,",
        "stft_losses": "this layer's own attributes",
        "eps": "floor = eps ** 0.5",
        "prefilter": "taps",
        "spectralconv": "w_sc",
        "logstft": "mag_distance",
        "linstft": "mag_distance",
    }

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
        n_bins: int | Sequence[int] | None = None,
        perceptual_weighting: bool = False,
        scale_invariance: bool = False,
        *,
        eps: float | None = None,
        output: str = "loss",
        reduction: str = "mean",
        mag_distance: str = "L1",
        device: torch.device | str | None = None,
        w_complex: float = 0.0,
        floor: float = FLOOR,
        rel_floor: float | None = None,
        taper: bool = True,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        if eps is not None:
            if floor != FLOOR:
                raise ArgumentError(f"{op}: eps is floor², so give only one of them")
            floor = math.sqrt(positive(op, "eps", eps))
        check_counts(
            op, "resolution", fft_sizes=fft_sizes, hop_sizes=hop_sizes, win_lengths=win_lengths
        )
        levels, weights, _, self.rel_floor = stft_terms(
            *(op, False, len(fft_sizes), floor, rel_floor, mag_distance, reduction, output),
            *(scale_invariance, taper, w_sc, w_log_mag, w_lin_mag, w_phs, w_complex),
        )
        self.floor = levels.floor
        self.w_sc, self.w_log_mag, self.w_lin_mag, self.w_phs, self.w_complex = weights
        self.mag_distance, self.reduction, self.output = mag_distance, reduction, output
        self.scale = choice(op, "scale", scale, (None, "mel"))
        bands = n_bins if isinstance(n_bins, Sequence) else [n_bins] * len(fft_sizes)
        check_counts(op, "resolution", fft_sizes=fft_sizes, n_bins=bands)
        self.sample_rate = sample_rate
        self.n_bins = tuple(n_bins) if isinstance(n_bins, Sequence) else n_bins
        self.scale_invariance, self.taper = scale_invariance, taper
        self.perceptual_weighting = perceptual_weighting
        if perceptual_weighting:
            if sample_rate is None:
                raise ArgumentError(f"{op}: perceptual_weighting needs sample_rate")
            self._register_constant("taps", a_weighting(positive(op, "sample_rate", sample_rate)))

        given = zip(fft_sizes, hop_sizes, win_lengths, strict=True)
        sizes = [frame_sizes(op, *resolution) for resolution in given]
        self.fft_sizes, self.hop_sizes, self.win_lengths = zip(*sizes, strict=True)
        for i, (n_fft, _, width) in enumerate(sizes):
            self._register_constant(f"window_{i}", make_window(op, window, width))
            if scale is not None:
                self._register_constant(f"filters_{i}", _mel_bank(op, n_fft, sample_rate, bands[i]))
        self.to(device)

    def forward(self, input: Tensor, target: Tensor, lengths: Lengths = None) -> Any:
        count = len(self.fft_sizes)
        return multi_resolution_stft_loss(
            input,
            target,
            windows=self._numbered("window", count, input),
            filters=None if self.scale is None else self._numbered("filters", count, input),
            taps=self._constant("taps", input) if self.perceptual_weighting else None,
            lengths=lengths,
            **self._keywords(),
        )

    def _foreign_keys(self) -> Mapping[str, str]:
        names = {"fb": "filters_{}", "prefilter.fir.weight": "taps"}
        count = range(len(self.fft_sizes))
        return {f"stft_losses.{i}.{k}": name.format(i) for i in count for k, name in names.items()}

    def _from_foreign(self, name: str, value: Tensor) -> Tensor:
        if value.ndim != 3 or len(value) != 1:
            return value
        return value.flatten() if name == "taps" else value[0].T  # it was (1, bands, bins)


class STFTLoss(MultiResolutionSTFTLoss):
    """auraloss's `STFTLoss`. The arguments are those of `MultiResolutionSTFTLoss`, for one
    resolution.

    With `output="full"` the terms follow the loss, each alone and not in a list.

    >>> STFTLoss(512, 128, 512, reduction="none")(*torch.randn(2, 3, 1, 4000)).shape
    torch.Size([3, 257, 32])
    """

    _fixed = ("fft_size", "hop_size", "hop_sizes", "win_length", *MultiResolutionSTFTLoss._fixed)
    _renamed = {
        **MultiResolutionSTFTLoss._renamed,
        **{name: name for name in _fixed},  # here those are our own names
        "window": "window_0",
        "fb": "filters_0",
    }

    def __init__(
        self,
        fft_size: int = 1024,
        hop_size: int = 256,
        win_length: int = 1024,
        window: Window = "hann_window",
        w_sc: float = 1.0,
        w_log_mag: float = 1.0,
        w_lin_mag: float = 0.0,
        w_phs: float = 0.0,
        sample_rate: float | None = None,
        scale: str | None = None,
        n_bins: int | Sequence[int] | None = None,
        perceptual_weighting: bool = False,
        scale_invariance: bool = False,
        eps: float = 1e-8,
        output: str = "loss",
        reduction: str = "mean",
        mag_distance: str = "L1",
        device: torch.device | str | None = None,
        *,
        w_complex: float = 0.0,
        floor: float = FLOOR,
        rel_floor: float | None = None,
        taper: bool = True,
    ) -> None:
        super().__init__(
            *([fft_size], [hop_size], [win_length], window, w_sc, w_log_mag, w_lin_mag, w_phs),
            *(sample_rate, scale, n_bins, perceptual_weighting, scale_invariance),
            eps=None if eps == 1e-8 else eps,
            output=output,
            reduction=reduction,
            mag_distance=mag_distance,
            device=device,
            w_complex=w_complex,
            floor=floor,
            rel_floor=rel_floor,
            taper=taper,
        )
        self.fft_size, self.hop_size, self.win_length = fft_size, hop_size, win_length

    def forward(self, input: Tensor, target: Tensor, lengths: Lengths = None) -> Any:
        result = super().forward(input, target, lengths)
        return result if self.output == "loss" else (result[0], *[t[0] for t in result[1:]])

    def _foreign_keys(self) -> Mapping[str, str]:
        return {"fb": "filters_0", "prefilter.fir.weight": "taps"}


class SumAndDifferenceSTFTLoss(Layer):
    """auraloss's loss of this name, between two stereo waveforms `(..., 2, time)`.

    It is (w_sum·L(left + right) + w_diff·L(left − right))/2, and `output="full"` adds the two
    values of L. The other arguments are those of `MultiResolutionSTFTLoss`, which is L. With
    `reduction="clip"`, a clip is a pair of channels.

    >>> loss = SumAndDifferenceSTFTLoss([512], [128], [512])
    >>> loss(torch.zeros(3, 2, 4000), torch.zeros(3, 2, 4000))
    tensor(0.)
    """

    _renamed = {
        **{name: f"mrstft.{name}" for name in MultiResolutionSTFTLoss._fixed},
        **{name: f"mrstft.{name}" for name in MultiResolutionSTFTLoss._given if name != "output"},
        **{name: f"mrstft.{ours}" for name, ours in MultiResolutionSTFTLoss._renamed.items()},
        "stft_losses": "mrstft",
        "sd": "mrstft",
    }

    def __init__(
        self,
        fft_sizes: Sequence[int],
        hop_sizes: Sequence[int],
        win_lengths: Sequence[int],
        window: Window = "hann_window",
        w_sum: float = 1.0,
        w_diff: float = 1.0,
        output: str = "loss",
        **kwargs: Any,
    ) -> None:
        super().__init__()
        op = "SumAndDifferenceSTFTLoss"
        self.w_sum, self.w_diff = checked_weights(op, w_sum=w_sum, w_diff=w_diff)
        self.output = choice(op, "output", output, ("loss", "full"))
        self.mrstft = MultiResolutionSTFTLoss(fft_sizes, hop_sizes, win_lengths, window, **kwargs)

    def forward(self, input: Tensor, target: Tensor, lengths: Lengths = None) -> Any:
        op = "SumAndDifferenceSTFTLoss"
        x, y = matching(op, input, target, real=True)
        if x.ndim < 2 or x.shape[-2] != 2:
            raise ArgumentError(
                f"{op}: input must be stereo, (..., 2, time); got shape {tuple(x.shape)}"
            )
        (x_left, x_right), (y_left, y_right) = x.unbind(-2), y.unbind(-2)
        sums = self.mrstft(x_left + x_right, y_left + y_right, lengths)
        differences = self.mrstft(x_left - x_right, y_left - y_right, lengths)
        loss = (self.w_sum * sums + self.w_diff * differences) / 2
        return loss if self.output == "loss" else (loss, sums, differences)


def _mel_bank(op: str, n_fft: int, sample_rate: float | None, n_bins: int | None) -> Tensor:
    if sample_rate is None or n_bins is None:
        raise ArgumentError(f"{op}: scale='mel' needs sample_rate and n_bins")
    bands = band_count(op, "n_bins", n_bins)
    hertz = bin_frequencies(n_fft, positive(op, "sample_rate", sample_rate))
    filters = mel_filters(op, hertz, 0.0, sample_rate / 2, bands, "slaney", "slaney")
    check_bands(op, n_fft, filters)
    return filters
