"""The focal frequency loss, with the arguments of the `focal-frequency-loss` package."""

from torch import Tensor

from ... import fft
from ..._core import arguments, stock
from ..._core.errors import ArgumentError
from ..._core.options import count, non_negative
from ..._core.shards import is_sharded, on_shards
from ..._fft.edges import mirrored
from ..._pointwise import magnitude
from .checks import matching


def focal_frequency_loss(
    input: Tensor,
    target: Tensor,
    matrix: Tensor | None = None,
    *,
    loss_weight: float = 1.0,
    alpha: float = 1.0,
    patch_factor: int = 1,
    ave_spectrum: bool = False,
    log_matrix: bool = False,
    batch_matrix: bool = False,
) -> Tensor:
    """`FocalFrequencyLoss` as a function of two images `(batch, channels, height, width)`. The
    arguments are those of `FocalFrequencyLoss` and its call.

    >>> focal_frequency_loss(torch.ones(2, 3, 8, 8), torch.ones(2, 3, 8, 8))
    tensor(0.)
    """
    op = "focal_frequency_loss"
    x, y = matching(op, input, target, real=False)
    loss_weight = non_negative(op, "loss_weight", loss_weight)
    alpha, parts = non_negative(op, "alpha", alpha), count(op, "patch_factor", patch_factor)
    if x.ndim != 4 or x.shape[2] % parts or x.shape[3] % parts:
        raise ArgumentError(
            f"{op}: input must be (batch, channels, height, width), with a height and a width that "
            f"patch_factor={parts} divides; got shape {tuple(x.shape)}"
        )
    batch, channels, height, width = *x.shape[:2], x.shape[2] // parts, x.shape[3] // parts
    shape = (1 if ave_spectrum else batch, parts * parts, channels, height, width)
    if matrix is not None:
        matrix = arguments.tensor(op, "matrix", matrix, real=True).detach()
        matrix = arguments.on_device(op, "matrix", matrix, x.device)
        if arguments.broadcast_shape([matrix.shape, shape]) != shape:
            raise ArgumentError(
                f"{op}: matrix of shape {tuple(matrix.shape)} does not broadcast to "
                f"(batch, patches, channels, height, width) = {shape}"
            )
    if x.numel() == 0:
        return (x - y).real.sum()

    # The FFT is linear, so one transform of the difference serves. A real image's spectrum is
    # symmetric, so half of it does too, unless the caller's weights are not.
    halved = matrix is None and not x.is_complex()

    def spectra(error: Tensor) -> Tensor:
        patches = error.reshape(-1, channels, parts, height, parts, width).permute(0, 2, 4, 1, 3, 5)
        return (fft.rfft2 if halved else fft.fft2)(patches.flatten(1, 2), norm="ortho")

    error = (x - y).mean(0, keepdim=True) if ave_spectrum else x - y
    spectrum = on_shards(spectra, [error], [{0: 0}]) if is_sharded(error) else spectra(error)
    if matrix is None:
        matrix = _focus(magnitude.abs(spectrum.detach()), alpha, log_matrix, batch_matrix)
    errors = matrix * magnitude.abs_pow(spectrum, 2.0)
    total = errors.sum()
    if halved:  # these bins stand for their mirror images too
        total = total + errors[..., mirrored(width)].sum()
    return total * loss_weight / (shape[0] * channels * x.shape[2] * x.shape[3])


def _focus(size: Tensor, alpha: float, logarithmic: bool, over_batch: bool) -> Tensor:
    """|error|^alpha, or the log of 1 more, as a share of its peak."""
    if logarithmic:
        size = stock.pow(size, alpha).log1p()
    peak = size.amax() if over_batch else size.amax((-2, -1), keepdim=True)
    share = size / peak.masked_fill(peak == 0, 1)
    return share if logarithmic or alpha == 1 else stock.pow(share, alpha)
