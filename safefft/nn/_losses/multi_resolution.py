"""The multi-resolution STFT loss, with auraloss's arguments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.arguments import ArgumentError, ArgumentTypeError
from ..._pointwise.arithmetic import sqrt
from ..._stft.functions import frame_sizes
from .._common import Window, choice, is_readable, make_window, non_negative, positive
from .._constants import LayerWithConstants
from .._mel import band_count, bin_frequencies, empty_filters, mel_filters
from .clips import Clips, Lengths, floors
from .measures import Magnitudes

_POWERS = {"L1": 1.0, "L2": 2.0}
_FLOOR = 1e-4


def multi_resolution_stft_loss(
    input: Tensor,
    target: Tensor,
    fft_sizes: Sequence[int] = (1024, 2048, 512),
    hop_sizes: Sequence[int] = (120, 240, 50),
    windows: Sequence[Tensor | int] = (600, 1200, 240),
    *,
    lengths: Lengths = None,
    w_sc: float = 1.0,
    w_log_mag: float = 1.0,
    w_lin_mag: float = 0.0,
    filters: Sequence[Tensor] | None = None,
    mag_distance: str = "L1",
    reduction: str = "mean",
    output: str = "loss",
    floor: float = _FLOOR,
    rel_floor: float | None = None,
) -> Any:
    """`MultiResolutionSTFTLoss`, as a function.

    Each of `windows` is a tensor, or the width of a Hann window. Each of `filters`, if given, is
    `(bins, bands)` and takes that resolution's magnitudes to another scale; no band may be empty.
    """
    op = "multi_resolution_stft_loss"
    clips = Clips(op, input, target, lengths, floor, rel_floor)
    w_sc, w_log, w_lin = _weights(op, w_sc, w_log_mag, w_lin_mag)
    _check_modes(op, mag_distance, reduction, output)
    banks = [None] * len(fft_sizes) if filters is None else filters
    _check_counts(op, fft_sizes=fft_sizes, hop_sizes=hop_sizes, windows=windows, filters=banks)
    resolutions = list(zip(fft_sizes, hop_sizes, windows, banks, strict=True))
    for n_fft, _, _, bank in resolutions:
        if isinstance(bank, Tensor) and bank.ndim == 2 and bank.numel() and is_readable(bank):
            _check_bands(op, n_fft, bank)
    clips.bring_into_range()

    def measured(w_log: float, w_lin: float, convergence: bool) -> tuple[list[Any], list[Any]]:
        measure = Magnitudes(w_log, w_lin, _POWERS[mag_distance], 1.0 if convergence else 0.0)
        ratios, distances = [], []
        for resolution in resolutions:
            totals, bins = clips.totals(measure, *resolution)
            ratios.append(_convergence(totals[1], totals[2], totals[3]) if convergence else 0.0)
            distances.append(totals[0] / bins if reduction == "mean" else totals[0])
        return ratios, distances

    if output == "loss":
        ratios, distances = measured(w_log, w_lin, w_sc > 0)
        return (w_sc * sum(ratios) + sum(distances)) / len(resolutions)

    absent = [0.0] * len(resolutions)
    ratios, logs = measured(1.0, 0.0, w_sc > 0)
    logs = logs if w_log else list(absent)
    linears = measured(0.0, 1.0, False)[1] if w_lin else list(absent)
    loss = (w_sc * sum(ratios) + w_log * sum(logs) + w_lin * sum(linears)) / len(resolutions)
    return loss, ratios, logs, linears, absent


def _convergence(gap: Tensor, energy: Tensor, audible_frames: Tensor) -> Tensor:
    """‖|X| − |Y|‖ / ‖Y‖, and 0 for a silent target: as a product, so that a NaN shows."""
    audible = audible_frames.detach().clamp(max=1)
    return sqrt(gap, eps=0.0) / sqrt(energy + (1 - audible), eps=0.0) * audible


def _weights(op: str, w_sc: float, w_log_mag: float, w_lin_mag: float) -> list[float]:
    given = {"w_sc": w_sc, "w_log_mag": w_log_mag, "w_lin_mag": w_lin_mag}
    weights = [non_negative(op, name, value) for name, value in given.items()]
    if not sum(weights) > 0:
        raise ArgumentError(f"{op}: one of w_sc, w_log_mag and w_lin_mag must be positive")
    return weights


def _check_modes(op: str, mag_distance: str, reduction: str, output: str) -> None:
    choice(op, "mag_distance", mag_distance, _POWERS)
    choice(op, "reduction", reduction, ("mean", "sum"))
    choice(op, "output", output, ("loss", "full"))


def _check_counts(op: str, **lists: Sequence[Any]) -> None:
    for name, values in lists.items():
        if not isinstance(values, Sequence):
            raise ArgumentTypeError(f"{op}: {name} must be a list, got {type(values).__name__}")
    counts = {name: len(values) for name, values in lists.items()}
    if len(set(counts.values())) != 1 or not counts["fft_sizes"]:
        raise ArgumentError(f"{op}: each resolution needs one entry in each list, got {counts}")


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
        floor: float = _FLOOR,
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
            if floor != _FLOOR:
                raise ArgumentError(f"{op}: eps is floor², so give only one of them")
            floor = math.sqrt(positive(op, "eps", eps))
        self.floor, self.rel_floor = floors(op, floor, rel_floor)
        self.w_sc, self.w_log_mag, self.w_lin_mag = _weights(op, w_sc, w_log_mag, w_lin_mag)
        _check_modes(op, mag_distance, reduction, output)
        self.mag_distance, self.reduction, self.output = mag_distance, reduction, output
        self.scale = choice(op, "scale", scale, (None, "mel"))
        self.sample_rate, self.n_bins = sample_rate, n_bins

        _check_counts(op, fft_sizes=fft_sizes, hop_sizes=hop_sizes, win_lengths=win_lengths)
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
    _check_bands(op, n_fft, filters)
    return filters


def _check_bands(op: str, n_fft: int, filters: Tensor) -> None:
    if empty := empty_filters(filters):
        raise ArgumentError(
            f"{op}: {empty} of the {filters.shape[1]} filters cover no bin of an FFT of {n_fft}, "
            "so their logarithm is undefined; use fewer bands (n_bins) or larger fft_sizes"
        )
