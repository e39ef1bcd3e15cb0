"""The checks before the kernels of the 2-norm and of normalisation."""

import math
import struct

import torch
from torch import Tensor

from .._core.arguments import REAL, check_storage
from .kernels import Kernels
from .work import Work

TASKS = ("vector_norm", "vector_norm_backward", "normalize", "normalize_backward")

Sizes = tuple[int, int, int]  # (outer, length, inner); csrc/cpu/norms.h explains them

# A GPU thread takes about this many elements, unless there are vectors enough to fill the GPU.
_PIECE, _PLENTY = 32, 2**16


def pack_vectors(
    task: str, sizes: Sizes, eps: float, taper: float, x: Tensor, grad: Tensor | None, out: Tensor
) -> bytes:
    """The C++ `Vectors`."""
    if not x.is_cpu:
        raise ValueError(f"{task} on the CPU got a tensor on {x.device}")
    addresses = [0 if y is None else y.data_ptr() for y in (x, grad, out)]
    return struct.pack("5q2d3P", *_checked(task, sizes, x, grad, out), eps, taper, *addresses)


def launch_on_gpu(
    kernels: Kernels,
    task: str,
    sizes: Sizes,
    eps: Tensor,
    taper: float,
    x: Tensor,
    grad: Tensor | None,
    out: Tensor,
) -> None:
    """The stages of csrc/cuda/norms.cuh."""
    (outer, length, inner), counts = sizes, _checked(task, sizes, x, grad, out)
    if (eps.dtype, REAL[x.dtype], eps.device, eps.ndim) != (*[torch.float32] * 2, x.device, 0):
        raise ValueError(f"{task} on a GPU needs float32, and one eps on the same device")
    pieces = 1 if inner >= _PIECE and outer * inner >= _PLENTY else -(-length // _PIECE)

    def launch(stage: int, sums: Tensor | None) -> None:
        summands = 0 if sums is None else sums.shape[1]
        numbers = struct.pack("8qd", *counts, stage, pieces, summands, taper)
        work = Work("Norms", eps.dtype, outer * pieces * inner, numbers, (eps, x, grad, out, sums))
        kernels.prepare(work)(*work.tensors)

    if pieces == 1:
        return launch(0, None)
    sums = x.new_empty(outer, pieces, inner, 2, dtype=torch.float64)
    launch(1, sums)
    launch(2, sums if pieces <= _PIECE else sums.sum(1, keepdim=True).contiguous())


def _checked(task: str, sizes: Sizes, x: Tensor, grad: Tensor | None, out: Tensor) -> list[int]:
    norms, vectors = (REAL[x.dtype], sizes[0] * sizes[2]), (x.dtype, math.prod(sizes))
    tensors = [x, out] if grad is None else [x, out, grad]
    expected = {
        "vector_norm": [vectors, norms],
        "vector_norm_backward": [vectors, vectors, norms],
        "normalize": [vectors] * 2,
        "normalize_backward": [vectors] * 3,
    }
    valid = (
        min(sizes) > 0
        and REAL[x.dtype] in (torch.float32, torch.float64)
        and [(y.dtype, y.numel()) for y in tensors] == expected[task]
        and all(y.device == x.device and y.is_contiguous() for y in tensors)
        and not any(y.is_conj() or y.is_neg() for y in tensors)
    )
    if not valid:
        given = [(y.dtype, tuple(y.shape)) for y in tensors]
        raise ValueError(f"{task} over the sizes {sizes} does not fit the tensors {given}")
    for y in tensors:
        check_storage(y)
    return [TASKS.index(task), *sizes, 1 + x.is_complex()]
