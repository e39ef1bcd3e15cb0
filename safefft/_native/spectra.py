"""The checks before the kernels of csrc/cuda/spectra.cuh. Each gives a `Work` to launch."""

import struct
from collections.abc import Sequence

import torch
from torch import Tensor

from .work import Work

WARP = 32  # the threads that share a frame; csrc/cuda/spectra.cuh has the same number


def _work(name: str, items: int, valid: bool, numbers: bytes, *tensors: Tensor) -> Work:
    dtype = tensors[0].dtype.to_real()
    is_alike = all(
        x.dtype.to_real() == dtype
        and x.device == tensors[0].device
        and not (x.is_conj() or x.is_neg())
        for x in tensors
    )
    if not (valid and is_alike and items > 0 and dtype in (torch.float32, torch.float64)):
        raise ValueError(f"{name} does not fit {[(x.dtype, tuple(x.shape)) for x in tensors]}")
    return Work(name, dtype, items, numbers, tensors)


def _are_dense(shape: Sequence[int], complex: bool, *tensors: Tensor) -> bool:
    return all(
        x.shape == shape and x.is_complex() == complex and x.is_contiguous() for x in tensors
    )


def weigh(spectrum: Tensor, out: Tensor, length: int, weight: float, edge: float) -> Work:
    """`spectrum` has three dimensions at most."""
    rows, frames, bins = (1, 1, *spectrum.shape)[-3:]
    valid = spectrum.ndim <= 3 and spectrum.is_complex() and bins == length // 2 + 1
    valid &= _are_dense(spectrum.shape, True, out)
    numbers = struct.pack(
        "6q2d", rows, frames, length, *(0, 0, *spectrum.stride())[-3:], weight, edge
    )
    return _work("Weigh", out.numel(), valid, numbers, spectrum, out)


def gains(window: Tensor, hop: int, uncovered: float, scaled: Tensor, out: Tensor) -> Work:
    (size,) = window.shape
    shape = 2 * ((size - 1) // hop) + 1, min(hop, size)
    valid = (
        hop > 0
        and _are_dense((size,), False, window)
        and _are_dense((1, size), False, scaled)
        and _are_dense(shape, False, out)
    )
    numbers = struct.pack("2qd", size, hop, uncovered)
    return _work("Gains", out.numel(), valid, numbers, window, scaled, out)


def magnitudes(
    length: int,
    options: Sequence[float],
    pair: Tensor,
    constants: Sequence[Tensor],
    terms: Tensor,
    slopes: Tensor,
) -> Work:
    """`pair` holds both spectra. The `constants` are the frames' weights, and for each row its
    floor, its unit and the batch's."""
    (weights, floors, units, batch_units), bins = constants, length // 2 + 1
    rows, frames = weights.shape
    valid = (
        _are_dense((2 * rows, frames, bins), True, pair)
        and _are_dense((rows, min(terms.shape[1], 4), frames, WARP), False, terms)
        and _are_dense((min(len(slopes), 2), rows, frames, bins), True, slopes)
        and floors.shape == units.shape == batch_units.shape == (rows,)
        and not any(x.is_complex() for x in constants)
    )
    counts = rows, frames, length, terms.shape[1], len(slopes)
    strides = [stride for x in constants for stride in x.stride()]
    numbers = struct.pack("10q5d", *counts, *strides, *[*options, 0.0][:5])
    return _work(
        "Magnitudes", rows * frames * WARP, valid, numbers, pair, *constants, terms, slopes
    )
