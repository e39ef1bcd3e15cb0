"""The mel loss of neural codecs and vocoders."""

from collections.abc import Sequence

from torch import Tensor

from ..._core.options import count, positive
from ..._spectral.framing import check_padding
from ..._spectral.lengths import Lengths
from ..._spectral.losses.checks import check_counts
from ..._spectral.losses.multi_scale_mel import mel_terms, multi_scale_mel_loss
from ..._spectral.mel import band_count, bin_frequencies, mel_filters
from .._common import make_window
from .._constants import LayerWithConstants


class MultiScaleMelLoss(LayerWithConstants):
    """The mel loss of DAC, BigVGAN, Vocos and HiFi-GAN, between two waveforms `(..., time)`.

    With A and B their mel-filtered magnitudes, it is the sum over the scales of

        w_log·mean|log(max(A, floor)^power) − log(max(B, floor)^power)| + w_mag·mean|A − B|.

    Args:
        sample_rate: In Hz.
        n_mels: Each scale's number of bands. A band that covers no bin adds 0.
        window_lengths: Each scale's FFT size, and the width of its Hann window.
        hop_lengths: By default a quarter of those.
        floor, power, w_log, w_mag, log_base: As in the formula.
        f_min, f_max, mel_scale, norm: As in `melscale_fbanks`. The defaults give librosa's filters.
        padding: None centres the frames; "same" pads as HiFi-GAN does.
        taper: Whether a frame that is stuck under the floor gets a gradient there, so that a
            silent output learns. In all other frames the gradient is the formula's.
        reduction: "mean", or "clip" for each clip's own loss.

    >>> loss = MultiScaleMelLoss(16000)
    >>> loss(torch.zeros(2, 1, 8000), torch.zeros(2, 1, 8000), lengths=[8000, 5000])
    tensor(0.)
    """

    _given = (
        *("hop_lengths", "floor", "power", "w_log", "w_mag", "log_base", "padding", "taper"),
        "reduction",
    )
    _fixed = ("sample_rate", "n_mels", "window_lengths", "f_min", "f_max", "mel_scale", "norm")
    _renamed = {
        "window": "window_0, or a later scale's,",
        "fb": "filters_0, or a later scale's,",
        "eps": "floor",
    }

    def __init__(
        self,
        sample_rate: float,
        n_mels: Sequence[int] = (5, 10, 20, 40, 80, 160, 320),
        window_lengths: Sequence[int] = (32, 64, 128, 256, 512, 1024, 2048),
        *,
        hop_lengths: Sequence[int] | None = None,
        floor: float = 1e-5,
        power: float = 1.0,
        w_log: float = 1.0,
        w_mag: float = 0.0,
        log_base: float = 10,
        f_min: float = 0.0,
        f_max: float | None = None,
        mel_scale: str = "slaney",
        norm: str | None = "slaney",
        padding: str | None = None,
        taper: bool = True,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        op = "MultiScaleMelLoss"
        check_counts(op, "scale", n_mels=n_mels, window_lengths=window_lengths)
        self.n_mels = tuple(band_count(op, "n_mels", n) for n in n_mels)
        self.window_lengths = tuple(count(op, "window_lengths", n) for n in window_lengths)
        hops = [n // 4 for n in self.window_lengths] if hop_lengths is None else hop_lengths
        check_counts(op, "scale", window_lengths=window_lengths, hop_lengths=hops)
        self.hop_lengths = tuple(count(op, "hop_lengths", hop) for hop in hops)
        levels, *_ = mel_terms(op, floor, power, w_log, w_mag, log_base, taper, reduction)
        self.power, self.w_log, self.w_mag, self.log_base = power, w_log, w_mag, log_base
        self.floor, self.padding, self.taper = levels.floor, padding, taper
        self.reduction = reduction
        nyquist = positive(op, "sample_rate", sample_rate) / 2
        self.sample_rate, self.mel_scale, self.norm = sample_rate, mel_scale, norm
        self.f_min, self.f_max = f_min, nyquist if f_max is None else f_max

        scales = zip(self.window_lengths, self.hop_lengths, self.n_mels, strict=True)
        for i, (size, hop, bands) in enumerate(scales):
            check_padding(op, padding, size, hop)
            hertz = bin_frequencies(size, sample_rate)
            filters = mel_filters(op, hertz, f_min, self.f_max, bands, norm, mel_scale)
            self._register_constant(f"window_{i}", make_window(op, "hann", size))
            self._register_constant(f"filters_{i}", filters)

    def forward(self, input: Tensor, target: Tensor, lengths: Lengths = None) -> Tensor:
        filters = self._numbered("filters", len(self.n_mels), input)
        windows = self._numbered("window", len(self.n_mels), input)
        return multi_scale_mel_loss(
            input, target, filters, windows, lengths=lengths, **self._keywords()
        )
