"""The focal frequency loss, with the arguments of the `focal-frequency-loss` package."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ... import fft
from ..._core import arguments, stock
from ..._core.context import is_eager, is_plain
from ..._core.errors import ArgumentError
from ..._core.options import count, non_negative
from ..._core.recorder import recorder
from ..._core.shards import is_sharded, on_shards
from ..._fft.edges import mirrored
from ..._norms.kernels import Job, Task, fill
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

    def patches(error: Tensor) -> Tensor:
        error = error.reshape(-1, channels, parts, height, parts, width)
        return error.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)

    # The FFT is linear, so one transform of the difference serves.
    error = (x - y).mean(0, keepdim=True) if ave_spectrum else x - y
    if parts > 1 or matrix is not None:
        error = on_shards(patches, [error], [{0: 0}]) if is_sharded(error) else patches(error)
    factor = loss_weight / (shape[0] * channels * x.shape[2] * x.shape[3])
    loss = _Loss(matrix, alpha, log_matrix, batch_matrix, factor)
    is_usual = matrix is None and alpha == 1 and not (log_matrix or x.is_complex())
    if is_usual and error.requires_grad and is_eager() and is_plain(error):
        return _record(loss, error)
    return loss.formula(error)


class _Loss(NamedTuple):
    """Of the errors in each patch. It is a plan for a `recorder`."""

    matrix: Tensor | None
    alpha: float
    logarithmic: bool
    over_batch: bool
    factor: float

    def formula(self, error: Tensor, *_: Tensor) -> Tensor:
        # A real image's spectrum is symmetric, so half of it serves, unless the weights are not.
        halved = self.matrix is None and not error.is_complex()
        spectrum = (fft.rfft2 if halved else fft.fft2)(error, norm="ortho")
        weights = self._weights(spectrum) if self.matrix is None else self.matrix
        errors = weights * magnitude.abs_pow(spectrum, 2.0)
        total = errors.sum()
        if halved:  # these bins stand for their mirror images too
            total = total + errors[..., mirrored(error.shape[-1])].sum()
        return total * self.factor

    def _weights(self, spectrum: Tensor) -> Tensor:
        """|error|^alpha, or the log of 1 more, as a share of its peak."""
        size = magnitude.abs(spectrum.detach())
        if self.logarithmic:
            size = stock.pow(size, self.alpha).log1p()
        peak = size.amax() if self.over_batch else size.amax((-2, -1), keepdim=True)
        share = size / peak.masked_fill(peak == 0, 1)
        return share if self.logarithmic or self.alpha == 1 else stock.pow(share, self.alpha)

    def forward(self, error: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The weights filter the error. By Parseval's theorem the loss is the product of the two,
        and its gradient is twice the filtered error."""
        spectrum = fft.rfft2(error, norm="ortho")
        job = Job(Task.Focus.value, math.inf, torch.finfo(error.dtype).tiny, self.factor)
        dims = tuple(range(0 if self.over_batch else error.ndim - 2, error.ndim))
        if not fill(focused := torch.empty_like(spectrum), job, None, spectrum, None, dims):
            focused = spectrum * (self._weights(spectrum) * self.factor)
        filtered = fft.irfft2(focused, error.shape[-2:], norm="ortho")
        # On a CPU, `dot` loses digits.
        loss = (error * filtered).sum() if error.is_cpu else error.flatten().dot(filtered.flatten())
        return loss, (error, filtered)

    def backward(self, grad: Tensor, error: Tensor, filtered: Tensor) -> tuple[Tensor]:
        return (filtered * (2 * grad),)


_record = recorder("focal_frequency_loss")
