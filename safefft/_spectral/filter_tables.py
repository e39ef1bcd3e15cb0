"""A filter bank as a GPU's sweep reads it; csrc/cuda/filters.cuh has the layout."""

import torch
from torch import Tensor

from .. import _native
from .._core.arguments import contiguous
from .._core.context import is_eager, is_plain
from .._core.plans import planned
from .._core.registry import define
from .._native.interface import Array, KernelCall, Run
from .sweep import Constants, Rows, Signals, prepare_call, table_size


def filter_tables(filters: Tensor) -> Tensor:
    """Of a matrix `(bins, bands)`. They are made on each call, to follow any edit."""
    return _tables(filters) if is_eager() and is_plain(filters) else _tables_op(filters)


def _tables(filters: Tensor) -> Tensor:
    kernels, (bins, bands) = _native.kernels[filters.device], filters.shape
    if kernels.gpu and kernels.has(call := tables_call(bins, bands)):
        return launch_tables(kernels.launch, call, contiguous(filters))
    # Nothing reads these: a CPU needs none, and a GPU that lacks this kernel runs no such sweep.
    return filters.new_full((table_size(bins, bands),), torch.nan if kernels.gpu else 0)


@planned
def tables_call(bins: int, bands: int) -> KernelCall:
    tables = Array(torch.float32, (table_size(bins, bands),), alignment=16)
    constants = [Constants(0, 0, bins, bands)]
    return prepare_call(
        torch.float32, Rows(0), Signals(), constants, [], [tables], {}, trial=_tables_trial
    )


def _tables_trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Of the bands' widths. The trial of each sweep with filters covers the rest."""
    filters = like.new_ones(41, 10).tril()
    return [launch_tables(run, tables_call(41, 10), filters)[2:40:4]], [filters.sum(0)]


def launch_tables(run: Run, call: KernelCall, filters: Tensor) -> Tensor:
    tables = filters.new_empty(table_size(*filters.shape))
    run(call, **{"filters[0]": filters, "tables[0]": tables})
    return tables


_tables_op = define(
    "filter_tables",
    "(Tensor filters) -> Tensor",
    _tables,
    lambda filters: filters.new_empty(table_size(*filters.shape)),
)
