"""From a spectrogram to mel bands, decibels and cepstra, with torchaudio's arguments."""

import math

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import ArgumentError, widened
from .._core.context import without_autocast
from .._core.options import choice, non_negative
from .mel import band_count


def amplitude_to_DB(
    x: Tensor, multiplier: float, amin: float, db_multiplier: float, top_db: float | None = None
) -> Tensor:
    """`multiplier · (log10(max(x, amin)) − db_multiplier)`, with a gradient of 0 under `amin`.

    Args:
        x: Powers or magnitudes, of any shape.
        multiplier: 10 for powers, and 20 for magnitudes.
        amin: The least value of `x` that counts.
        db_multiplier: The logarithm of the value that is to be 0 dB.
        top_db: If given, results are raised to this far under the peak of the last three
            dimensions, `(channels, bins, frames)`.

    >>> amplitude_to_DB(torch.tensor([0.0, 100.0]), 10, 1e-10, 0)
    tensor([-100.,   20.])
    """
    op = "amplitude_to_DB"
    x = arguments.tensor(op, "x", x, real=True)
    multiplier = arguments.number(op, "multiplier", multiplier)
    decibels = stock.log10(widened(x).clamp(min=non_negative(op, "amin", amin))) * multiplier
    if offset := multiplier * arguments.number(op, "db_multiplier", db_multiplier):
        decibels = decibels - offset
    if top_db is not None:
        top_db = non_negative(op, "top_db", top_db)
        if x.numel():
            peak = decibels.amax(tuple(range(-min(x.ndim, 3), 0)), keepdim=True)
            decibels = torch.maximum(decibels, peak - top_db)
    return decibels.to(x.dtype)


def create_dct(
    n_mfcc: int,
    n_mels: int,
    norm: str | None,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """The matrix `(n_mels, n_mfcc)` of a type-2 DCT's first `n_mfcc` coefficients.

    `norm` is "ortho" or None; `dtype` and `device` are the result's.

    >>> create_dct(13, 40, "ortho").shape
    torch.Size([40, 13])
    """
    op = "create_dct"
    bands, orders = (
        torch.arange(band_count(op, name, size), dtype=torch.float64, device="cpu")
        for name, size in (("n_mels", n_mels), ("n_mfcc", n_mfcc))
    )
    matrix = 2 * torch.cos(math.pi / n_mels * (bands[:, None] + 0.5) * orders)
    if choice(op, "norm", norm, (None, "ortho")):
        matrix = matrix / stock.sqrt(2 * n_mels * (1 + (orders == 0).double()))
    like = torch.empty(0, dtype=dtype, device=device)
    return matrix.to(like.dtype).to(like.device)  # in this order: MPS has no float64


def mix_bins(op: str, name: str, spectrogram: Tensor, matrix: Tensor) -> Tensor:
    """From `(..., bins, frames)` through `(bins, bands)` to `(..., bands, frames)`."""
    x = widened(arguments.tensor(op, name, spectrogram, real=True))
    if x.ndim < 2 or x.shape[-2] != matrix.shape[0]:
        raise ArgumentError(
            f"{op}: {name} must be (..., {len(matrix)} bins, frames), got shape {tuple(x.shape)}"
        )
    with without_autocast(x):
        return matrix.to(x.dtype).T @ x
