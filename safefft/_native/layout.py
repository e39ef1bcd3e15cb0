"""How a pointwise kernel walks its operands. Every size, stride and dtype is checked here."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Operand = Tensor | float
Form = tuple[torch.dtype, Sequence[int], Sequence[int]]  # dtype, shape, strides

# The limit and the order are those of csrc/cpu/kernels.h.
MAX_DIMS = 64
DTYPES = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex32,
    torch.complex64,
    torch.complex128,
)

_NUMBER: Form = (torch.float64, (), ())


class Layout(NamedTuple):
    """Dimensions from the fastest to the slowest, merged where every operand allows it."""

    sizes: list[int]
    strides: list[list[int]]  # for each operand, in elements


def forms(operands: Sequence[Operand]) -> tuple[Form, ...]:
    """All that a launch depends on but the data, as a key for caches."""
    return tuple(
        [_NUMBER if isinstance(x, float) else (x.dtype, x.shape, x.stride()) for x in operands]
    )


def plan(operands: Sequence[Form], results: int) -> Layout:
    """The walk through non-empty operands, in the memory order of the last `results` of them."""
    _, shape, result_strides = operands[-1]
    aligned = []
    for dtype, own_shape, own_strides in operands:
        if dtype not in DTYPES:
            raise TypeError(f"a native kernel cannot take {dtype}")
        missing = len(shape) - len(own_shape)
        if missing < 0 or any(
            own not in (1, size) for own, size in zip(own_shape, shape[missing:], strict=True)
        ):
            raise ValueError(f"shape {tuple(own_shape)} does not broadcast to {tuple(shape)}")
        aligned.append(
            [0] * missing + [s * (n > 1) for n, s in zip(own_shape, own_strides, strict=True)]
        )

    sizes: list[int] = []
    strides: list[list[int]] = [[] for _ in operands]
    count = 1
    for d in sorted(range(len(shape)), key=result_strides.__getitem__):
        if shape[d] == 1:
            continue
        if any(own[d] != count for own in aligned[-results:]):
            raise ValueError("the results of a native kernel must be dense, and laid out alike")
        count *= shape[d]
        pairs = list(zip(strides, aligned, strict=True))
        if sizes and all(own[d] == merged[-1] * sizes[-1] for merged, own in pairs):
            sizes[-1] *= shape[d]
        else:
            sizes.append(shape[d])
            for merged, own in pairs:
                merged.append(own[d])
    if len(sizes) > MAX_DIMS:
        raise ValueError(f"a native kernel takes at most {MAX_DIMS} dimensions")
    return Layout(sizes, strides) if sizes else Layout([1], [[0] for _ in operands])
