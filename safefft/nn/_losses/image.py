"""The focal frequency loss, with the arguments of the `focal-frequency-loss` package."""

from torch import Tensor

from ..._core.options import count, non_negative
from ..._spectral.losses.image import focal_frequency_loss
from .._common import Layer


class FocalFrequencyLoss(Layer):
    """The squared error of two images' spectra, weighted towards the frequencies that are worst.

    Images are `(batch, channels, height, width)`. The weights get no gradient.
    """

    _shown = ("loss_weight", "alpha", "patch_factor", "ave_spectrum", "log_matrix", "batch_matrix")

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
        return focal_frequency_loss(
            input,
            target,
            matrix,
            loss_weight=self.loss_weight,
            alpha=self.alpha,
            patch_factor=self.patch_factor,
            ave_spectrum=self.ave_spectrum,
            log_matrix=self.log_matrix,
            batch_matrix=self.batch_matrix,
        )
