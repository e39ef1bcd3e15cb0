"""From a spectrogram to mel bands, decibels and cepstra, with torchaudio's arguments."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, stock
from .._core.arguments import widened
from .._core.errors import ArgumentError
from .._core.matmul import matmul
from .._core.options import choice, non_negative, positive
from .._core.shards import all_but, is_sharded, on_shards
from .._pointwise.base import Pointwise
from .decibels import Logarithm, Padded, logarithms, masked
from .mel import band_count


class _ClampedLog10(Pointwise):
    """log10(max(x, low)), as one op: torch's backward of a maximum takes many passes."""

    gives = ("real",)
    native = ("backward",)

    def value(self, x: Tensor, low: Tensor) -> Tensor:
        return stock.log10(torch.maximum(x, low))

    def pullback(self, grad: Tensor, x: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
        is_under = x < low
        slope = grad / math.log(10) / torch.where(is_under, low, x)
        return slope.masked_fill(is_under, 0), slope.masked_fill(~is_under, 0)


_clamped_log10 = _ClampedLog10("clamped_log10")


def amplitude_to_DB(
    x: Tensor,
    multiplier: float | Tensor,
    amin: float | Tensor,
    db_multiplier: float | Tensor,
    top_db: float | Tensor | None = None,
    *,
    shared_peak: bool = False,
) -> Tensor:
    """`multiplier · (log10(max(x, amin)) − db_multiplier)`, with a gradient of 0 under `amin`.

    Args:
        x: Powers or magnitudes, of any shape.
        multiplier: 10 for powers, and 20 for magnitudes.
        amin: The least value of `x` that counts.
        db_multiplier: The logarithm of the value that is to be 0 dB.
        top_db: If given, results are raised to this far under the peak of their own clip. With four
            dimensions or more a clip is `(channels, bins, frames)`, and otherwise `(bins, frames)`.
        shared_peak: Whether an `x` of three dimensions is one clip, as in torchaudio.

    >>> amplitude_to_DB(torch.tensor([0.0, 100.0]), 10, 1e-10, 0)
    tensor([-100.,   20.])
    """
    return decibels(x, multiplier, amin, db_multiplier, top_db, shared_peak)


def decibels(
    x: Tensor,
    multiplier: Any,
    amin: Any,
    db_multiplier: Any,
    top_db: Any,
    shared_peak: bool,
    padded: Padded = None,
) -> Tensor:
    """`amplitude_to_DB`, for `MFCC` too."""
    op = "amplitude_to_DB"
    x = arguments.tensor(op, "x", x, real=True)

    def checked(check: Callable[[str, str, Any], float], name: str, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return check(op, name, value)
        value = arguments.tensor(op, name, value, real=True)
        return arguments.on_device(op, name, value, x.device).to(values.dtype)

    values, clip = widened(x), 2 if x.ndim == 3 and not shared_peak else min(x.ndim, 3)
    multiplier = checked(positive, "multiplier", multiplier)
    least = checked(non_negative, "amin", amin)
    share = 0 if top_db is None else 10 ** (-checked(non_negative, "top_db", top_db) / multiplier)
    offset = multiplier * checked(arguments.number, "db_multiplier", db_multiplier)

    def in_torch(values: Tensor) -> Tensor:
        low = least if isinstance(least, Tensor) else values.new_full((), least)
        if top_db is not None and x.numel():
            low = torch.maximum(values.amax(tuple(range(-clip, 0)), keepdim=True) * share, low)
        found = _clamped_log10(values, low) * multiplier
        return found - offset if isinstance(offset, Tensor) or offset else found

    if any(isinstance(n, Tensor) for n in (least, share, offset)):
        return masked(in_torch(values), padded).to(x.dtype)
    rule = Logarithm(multiplier / math.log(10), 0.0, offset, least, share)
    return logarithms(values, clip, rule, padded, in_torch).to(x.dtype)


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
    # Frames go first where they lie so in memory, which spares a copy.
    by_frame, matrix = x.stride(-2) == 1, matrix.to(x.dtype)
    factors = (x.mT, matrix) if by_frame else (matrix.T, x)
    if is_sharded(*factors):
        return on_shards(matmul, (matrix.T, x), [{}, all_but(x, [x.ndim - 2])])
    return matmul(*factors).mT if by_frame else matmul(*factors)
