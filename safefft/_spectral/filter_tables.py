"""A filter bank as a GPU's sweep reads it: the tables of `Filters` in csrc/cuda/filters.cuh."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core.arguments import contiguous
from .._core.autograd import define
from .._core.context import check_storage, is_eager, is_plain
from .._core.plans import planned
from .._native.cuda.kernels import sample
from .._native.interface import THREADS, WARP, Array, KernelCall, Run

_HEADING = 3  # rows of a table: each line's first weight, its span, and its count of nonzeros


def table_size(bins: int, bands: int) -> int:
    return (_HEADING + bins) * bands + (_HEADING + bands) * bins


def filter_tables(filters: Tensor) -> Tensor:
    """Of a matrix `(bins, bands)`. They are made anew on each call, so they follow any edit."""
    return _tables(filters) if is_eager() and is_plain(filters) else _tables_op(filters)


def _tables(filters: Tensor) -> Tensor:
    call, kernels = _plan(filters.dtype, *filters.shape), _native.kernels[filters.device]
    if not kernels.has(call):
        return _tables_in_torch(filters)
    tables = filters.new_empty(*call.arrays["tables"].shape)
    kernels.launch(call, filters=contiguous(filters), tables=tables)
    return tables


def _tables_in_torch(filters: Tensor) -> Tensor:
    def of_columns(matrix: Tensor) -> Tensor:
        length, is_used = len(matrix), matrix != 0
        index = torch.arange(length, device=matrix.device)[:, None]
        first = torch.where(is_used, index, length).amin(0)
        span = (torch.where(is_used, index + 1, 0).amax(0) - first).clamp(min=0)
        weights = torch.constant_pad_nd(matrix, (0, 0, 0, length)).gather(0, index + first)
        return torch.cat([torch.stack([first, span, is_used.sum(0)]).to(matrix.dtype), weights])

    check_storage(filters)
    return torch.cat([of_columns(matrix).flatten() for matrix in (filters, filters.T)])


class _Sizes(NamedTuple):
    bins: int
    bands: int


@planned
def _plan(dtype: torch.dtype, bins: int, bands: int) -> KernelCall:
    if not 0 < table_size(bins, bands) < 2**24:
        raise ValueError(f"no sweep takes filters of shape {(bins, bands)}")
    arrays = {
        "filters": Array(dtype, (bins, bands)),
        "tables": Array(dtype, (table_size(bins, bands),)),
    }
    threads = THREADS * sum(-(-lines * WARP // THREADS) for lines in (bins, bands))
    numbers = [_Sizes(bins, bands)]
    return KernelCall("PackFilters", dtype, numbers, arrays, threads=threads, trial=_trial)


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    filters = (sample(like, 0)[:410].view(41, 10) - 2).relu().tril()
    tables = filters.new_zeros(table_size(41, 10))
    run(_plan(like.dtype, 41, 10), filters=filters, tables=tables)
    return [tables], [_tables_in_torch(filters)]


_tables_op = define(
    "filter_tables",
    "(Tensor filters) -> Tensor",
    _tables,
    lambda filters: filters.new_empty(table_size(*filters.shape)),
)
