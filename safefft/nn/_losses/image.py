"""The focal frequency loss, with the arguments of the `focal-frequency-loss` package."""

from torch import Tensor

from ..._core.options import count, non_negative
from ..._spectral.losses.image import focal_frequency_loss
from .._common import Layer


class FocalFrequencyLoss(Layer):
    """The loss of the `focal-frequency-loss` package, between images `(batch, channels, height,
    width)`.

    It is the squared error of their spectra, with each bin weighted by its own error, as a share
    of the largest. The weights get no gradient; a third argument, `matrix`, replaces them.

    Args:
        loss_weight: A factor.
        alpha: The power of the errors in the weights.
        patch_factor: Each side is first cut into this many parts.
        ave_spectrum: Whether to compare the batch's mean spectra.
        log_matrix: Whether the weights are logarithms.
        batch_matrix: Whether the largest weight is the batch's, rather than each image's.

    >>> FocalFrequencyLoss()(torch.ones(2, 3, 8, 8), torch.ones(2, 3, 8, 8))
    tensor(0.)
    """

    _given = ("loss_weight", "alpha", "patch_factor", "ave_spectrum", "log_matrix", "batch_matrix")

    def __init__(
        self,
        loss_weight: float = 1.0,
        alpha: float = 1.0,
        patch_factor: int = 1,
        ave_spectrum: bool = False,
        log_matrix: bool = False,
        batch_matrix: bool = False,
    ) -> None:
        super().__init__()
        op = "FocalFrequencyLoss"
        self.loss_weight = non_negative(op, "loss_weight", loss_weight)
        self.alpha = non_negative(op, "alpha", alpha)
        self.patch_factor = count(op, "patch_factor", patch_factor)
        self.ave_spectrum = ave_spectrum
        self.log_matrix = log_matrix
        self.batch_matrix = batch_matrix

    def forward(self, input: Tensor, target: Tensor, matrix: Tensor | None = None) -> Tensor:
        """`matrix` replaces the weights, and broadcasts to (batch, patches, channels, h, w)."""
        return focal_frequency_loss(input, target, matrix, **self._keywords())
