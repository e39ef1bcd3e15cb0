"""The losses that are ratios of energies, with auraloss's arguments."""

from collections.abc import Callable

from torch import Tensor

from ..._spectral.lengths import Lengths
from ..._spectral.losses.snr import checked_options, si_sdr_loss, snr_loss
from .._common import Layer


class _RatioLoss(Layer):
    _given = ("zero_mean", "eps", "reduction", "sdr_max")
    _loss: Callable[..., Tensor]

    def __init__(
        self,
        zero_mean: bool = True,
        eps: float | None = None,
        reduction: str = "mean",
        *,
        sdr_max: float | None = None,
    ) -> None:
        super().__init__()
        self.zero_mean = zero_mean
        options = checked_options(type(self).__name__, eps, reduction, sdr_max)
        self.eps, self.reduction, self.sdr_max = options

    def forward(self, input: Tensor, target: Tensor, lengths: Lengths = None) -> Tensor:
        return self._loss(input, target, lengths=lengths, **self._keywords())


class SNRLoss(_RatioLoss):
    """Minus the signal-to-noise ratio of waveforms x and y `(..., time)`: 20·log10(‖x − y‖/‖y‖).

    It is the same at any scale of the pair, and is clamped to ±120 dB. A clip with a silent target
    scores 0.

    Args:
        zero_mean: Whether to subtract each clip's mean first.
        eps: 1e-8 gives auraloss's value instead, for silence too, and with no clamp.
        reduction: "mean" over the clips that have a target, or with an `eps` over all; "sum"; or
            "clip" or "none" for each clip's own loss. Then x and y may also broadcast, if they
            have one rank, which gives a table of pairs.
        sdr_max: A soft limit in dB. The noise gains 10^(−sdr_max/10) of the signal's energy.

    >>> y = torch.randn(2, 8000)
    >>> SNRLoss()(1.1 * y, y, lengths=[8000, 5000]).round()
    tensor(-20.)
    """

    _loss = staticmethod(snr_loss)


class SISDRLoss(_RatioLoss):
    """Minus the scale-invariant signal-to-distortion ratio of waveforms x and y `(..., time)`:
    20·log10(‖x − a·y‖/‖a·y‖), where a = ⟨x, y⟩/‖y‖².

    It is the same at any scale of either, and is clamped to ±120 dB. A clip with a silent target
    scores 0. A silent output scores 120, and is pushed towards the target.

    Args:
        zero_mean, eps, reduction, sdr_max: As in `SNRLoss`.

    >>> y = torch.randn(2, 8000)
    >>> SISDRLoss(reduction="clip")(y * torch.tensor([[1e-20], [0]]), y)
    tensor([-120.,  120.])
    """

    _loss = staticmethod(si_sdr_loss)
