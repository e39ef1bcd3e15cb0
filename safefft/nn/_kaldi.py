"""Kaldi's filter banks, with torchaudio's arguments."""

import math

import torch
from torch import Tensor

from .._core import arguments
from .._core.errors import ArgumentError, LimitError
from .._core.options import choice, non_negative, positive
from .._spectral.framing import ENDLESS, Framing, check_time_is_last
from .._spectral.kaldi import FLOOR, OP, Steps, fbank, framing_at, kaldi_filters
from .._spectral.lengths import Lengths, frame_counts
from .._spectral.powers import Kaldi
from ._constants import LayerWithConstants

_LONGEST = 2**16  # samples in a frame


class KaldiFbank(LayerWithConstants):
    """`torchaudio.compliance.kaldi.fbank` for any batch, and with a gradient: from `(..., samples)`
    to `(..., frames, num_mel_bins)`. It takes `lengths` as `Spectrogram` does.

    Kaldi's models expect samples in the range of 16-bit integers.

    Args:
        sample_frequency: In Hz.
        frame_length, frame_shift: In milliseconds.
        snip_edges: Whether to keep only frames that lie within the signal. Otherwise there is one
            for each shift, and the signal is mirrored at its ends.
        dither: The deviation of noise that is added to each frame. It follows torch's seed.
        remove_dc_offset: Whether to take each frame's mean off.
        preemphasis_coefficient: The share of the sample before it that is taken off each sample.
        window_type: "povey", "hanning", "hamming", "blackman" or "rectangular".
        blackman_coeff: The constant term of "blackman".
        round_to_power_of_two: Whether to pad frames to such a size.
        use_power: Whether to sum powers, or else magnitudes.
        num_mel_bins, low_freq, high_freq: The filters. Unless it is positive, `high_freq` counts
            from half of `sample_frequency`.
        vtln_warp, vtln_low, vtln_high: The filters' frequencies between those two are divided by
            the warp. A negative `vtln_high` counts likewise.
        use_log_fbank: Whether to take logarithms, of at least 1.2e-7.
        use_energy, energy_floor, raw_energy: Whether to put each frame's log energy first; the
            least energy; and whether it is that before pre-emphasis and the window.
        htk_compat: Whether the energy comes last instead.
        subtract_mean: Whether to take off each feature's mean over the clip's own frames.

    >>> KaldiFbank(num_mel_bins=80)(torch.randn(2, 16000), [16000, 9000]).shape
    torch.Size([2, 98, 80])
    """

    _fixed = (
        *("blackman_coeff", "frame_length", "frame_shift", "high_freq", "low_freq", "num_mel_bins"),
        *("round_to_power_of_two", "sample_frequency", "vtln_high", "vtln_low", "vtln_warp"),
        "window_type",
    )
    window: Tensor
    filters: Tensor

    def __init__(
        self,
        *,
        blackman_coeff: float = 0.42,
        dither: float = 0.0,
        energy_floor: float = 1.0,
        frame_length: float = 25.0,
        frame_shift: float = 10.0,
        high_freq: float = 0.0,
        htk_compat: bool = False,
        low_freq: float = 20.0,
        num_mel_bins: int = 23,
        preemphasis_coefficient: float = 0.97,
        raw_energy: bool = True,
        remove_dc_offset: bool = True,
        round_to_power_of_two: bool = True,
        sample_frequency: float = 16000.0,
        snip_edges: bool = True,
        subtract_mean: bool = False,
        use_energy: bool = False,
        use_log_fbank: bool = True,
        use_power: bool = True,
        vtln_high: float = -500.0,
        vtln_low: float = 100.0,
        vtln_warp: float = 1.0,
        window_type: str = "povey",
    ) -> None:
        super().__init__()
        self.sample_frequency = rate = positive(OP, "sample_frequency", sample_frequency)
        self.frame_length, self.frame_shift = frame_length, frame_shift
        self._width = width = _samples("frame_length", frame_length, rate, least=2)
        self._hop = _samples("frame_shift", frame_shift, rate, least=1)
        self._size = size = 1 << (width - 1).bit_length() if round_to_power_of_two else width
        if size % 2:
            raise ArgumentError(
                f"{OP}: without round_to_power_of_two, frame_length={frame_length} must be an even "
                f"number of samples, got {width}"
            )
        self.dither = non_negative(OP, "dither", dither)
        self.energy_floor = non_negative(OP, "energy_floor", energy_floor)
        emphasis = non_negative(OP, "preemphasis_coefficient", preemphasis_coefficient)
        if emphasis > 1:
            raise ArgumentError(f"{OP}: preemphasis_coefficient must be at most 1, got {emphasis}")
        self.preemphasis_coefficient, self.remove_dc_offset = emphasis, remove_dc_offset
        self.use_energy, self.raw_energy, self.htk_compat = use_energy, raw_energy, htk_compat
        self.use_log_fbank, self.use_power = use_log_fbank, use_power
        self.snip_edges, self.subtract_mean = snip_edges, subtract_mean
        self.round_to_power_of_two, self.window_type = round_to_power_of_two, window_type
        self.num_mel_bins, self.low_freq, self.high_freq = num_mel_bins, low_freq, high_freq
        self.vtln_low, self.vtln_high, self.vtln_warp = vtln = vtln_low, vtln_high, vtln_warp
        self.blackman_coeff = arguments.number(OP, "blackman_coeff", blackman_coeff)
        window = _window(window_type, width, self.blackman_coeff)
        self._register_constant("window", torch.constant_pad_nd(window, (0, size - width)))
        filters = kaldi_filters(num_mel_bins, size, rate, low_freq, high_freq, *vtln)
        self._register_constant("filters", filters)

    def forward(self, waveform: Tensor, lengths: Lengths = None) -> Tensor:
        signal = arguments.tensor(OP, "waveform", waveform, real=True)
        constants = self._constant("window", signal), self._constant("filters", signal)
        return self._as_feature(fbank(signal, lengths, *constants, self._steps()), waveform)

    def frame_counts(self, lengths: Lengths) -> Tensor:
        """The frames of clips that have these `lengths`."""
        framing, skipped = framing_at(self._steps(), ENDLESS)
        return frame_counts(Framing(*framing[:7], framing.reach - skipped), lengths)

    def step(self, chunk: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The frames that `chunk` completes, and the next state. However a signal is cut, they are
        those of the whole. It needs `snip_edges`, and no `subtract_mean`.

        Args:
            chunk: `(..., samples)`, of any length.
            state: The samples that earlier steps have left over; at the start, None. With chunks
                of whole shifts, its size is constant from the first frame on.
        """
        if not self.snip_edges or self.subtract_mean or self._hop > self._width:
            raise ArgumentError(
                "step: a stream needs snip_edges=True, subtract_mean=False, and a frame_shift of "
                "at most frame_length"
            )
        signal = arguments.tensor("step", "chunk", chunk, real=True)
        if not signal.ndim:
            raise ArgumentError("step: chunk must end in a dimension of samples, got shape ()")
        check_time_is_last("step", signal.shape, 0, self._width)
        if state is not None:
            state = arguments.tensor("step", "state", state, real=True)
            if not state.ndim or state.shape[:-1] != signal.shape[:-1]:
                raise ArgumentError(
                    f"step: a state of shape {tuple(state.shape)} does not fit a chunk of shape "
                    f"{tuple(signal.shape)}; pass what the last step returned, or None to start"
                )
            state = arguments.on_device("step", "state", state, signal.device)
            signal = torch.cat([state, signal], -1)
        if signal.shape[-1] < self._width:
            frame = torch.constant_pad_nd(signal, (0, self._width - signal.shape[-1]))
            return self(frame)[..., :0, :], signal.clone()
        features = self(signal)
        return features, signal[..., features.shape[-2] * self._hop :].clone()

    def _steps(self) -> Steps:
        flags = bool(self.use_power), bool(self.remove_dc_offset)
        least = FLOOR if self.use_log_fbank else 0.0
        kaldi = Kaldi(self._width, *flags, self.preemphasis_coefficient, least)
        energy = (self.energy_floor, self.raw_energy, self.htk_compat) if self.use_energy else None
        sizes = self._size, self._hop
        return Steps(kaldi, *sizes, self.snip_edges, self.dither, energy, self.subtract_mean)


def _samples(name: str, milliseconds: float, rate: float, least: int) -> int:
    samples = rate * positive(OP, name, milliseconds) * 0.001  # in torchaudio's order
    if samples > _LONGEST:
        raise LimitError(f"{OP}: {name}={milliseconds} ms is over the limit of {_LONGEST} samples")
    if samples < least:
        raise ArgumentError(
            f"{OP}: {name} is in milliseconds, and {milliseconds} is under {least} samples"
        )
    return int(samples)


def _window(name: str, width: int, blackman: float) -> Tensor:
    """Each is symmetric: a sum of three cosines, or a power of that."""
    weights = {"hanning": (0.5, 0.5, 0.0), "hamming": (0.54, 0.46, 0), "rectangular": (1, 0, 0)}
    weights |= {"povey": weights["hanning"], "blackman": (blackman, 0.5, 0.5 - blackman)}
    a, b, c = weights[choice(OP, "window_type", name, weights)]
    angles = torch.arange(width, dtype=torch.float64, device="cpu") * (math.tau / (width - 1))
    window = a - b * angles.cos() + c * (2 * angles).cos()
    return window**0.85 if name == "povey" else window
