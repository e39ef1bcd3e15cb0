"""The norm of many tensors as one vector, and their clipping to it. Nothing waits for a GPU."""

import collections
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._core import stock, torch_internals
from .._core.arguments import REAL, widened, working_dtype
from .._core.context import is_readable
from .._core.shards import is_sharded
from .functions import vector_norm
from .scaling import exponent_of

Group = list[Tensor]  # of one device, dtype and class

_DEVICES_WITH_DOUBLE = ("cpu", "cuda", "meta")
_HIGHEST_ORDER_IN_DOUBLE = 6  # a double holds this power of any float32
_LARGE = 2**15  # elements, from which the CPU's kernel is quicker than torch's copy in double
_MOST_COPIED = 2**25  # elements at a time


class Norm(NamedTuple):
    """size·unit, which need not fit a dtype. With no unit it is just the size."""

    size: Tensor
    unit: Tensor | None = None

    def rounded(self, groups: list[Group]) -> Tensor:
        """In the dtype of torch's result, but never in float16."""
        dtype = functools.reduce(torch.promote_types, [REAL[group[0].dtype] for group in groups])
        value = self.size if self.unit is None else self.size * self.unit
        return value.to(torch.float32 if dtype == torch.float16 else dtype)


def grouped(tensors: Iterable[Tensor]) -> list[Group]:
    groups: dict[object, Group] = collections.defaultdict(list)
    for x in tensors:
        groups[x.device, x.dtype, type(x)].append(x)
    return list(groups.values())


def total_norm(groups: list[Group], order: float, foreach: bool | None) -> Norm:
    """In double, if the devices have it; and of scaled copies, if powers may leave the range."""
    firsts = [group[0] for group in groups]
    has_double = all(x.device.type in _DEVICES_WITH_DOUBLE for x in firsts)
    is_narrow = all(REAL[x.dtype] != torch.float64 for x in firsts)
    dtype = torch.float32 if is_narrow and not has_double else torch.float64
    norm = functools.partial(_norm, dtype=dtype, device=firsts[0].device, foreach=foreach)

    is_in_range = order in (0, math.inf, -math.inf) or (
        has_double and is_narrow and abs(order) <= _HIGHEST_ORDER_IN_DOUBLE
    )
    if all(map(is_readable, firsts)):
        size = norm(groups, order, by_kernel=_native.backend(firsts[0].device) == "native")
        value = size.item()
        is_moderate = value > 0 and abs(order * math.log2(value)) < 512
        if value < math.inf and (is_in_range or is_moderate):
            return Norm(size)
    filled = [] if is_in_range else [[x for x in group if x.numel()] for group in groups]
    if not any(filled):
        return Norm(norm(groups, order))

    # The unit is the size that dominates. Up to order 2, a power of two near the sum will do:
    # it rounds nothing, and an empty shard has a sum but no peak.
    dominant = 1 if 0 < order <= 2 else math.copysign(math.inf, order)
    unit = _local(norm([group for group in filled if group], dominant))
    unit = unit.nan_to_num(1).masked_fill(unit == 0, 1)
    if abs(order) <= 2:
        unit = (exponent_of(unit) - 1).exp2().clamp(min=torch.finfo(dtype).tiny)
    return Norm(norm(_copies(groups, dtype, unit), order), unit)


def _norm(
    groups: Iterable[Group],
    order: float,
    dtype: torch.dtype,
    device: torch.device,
    foreach: bool | None,
    by_kernel: bool = False,
) -> Tensor:
    """Unscaled. The CPU's kernel rounds each tensor's norm to float32, in which it may overflow."""
    norms = [_norms(group, order, dtype, foreach, by_kernel).to(device) for group in groups]
    return _replicated(stock.vector_norm(torch.cat(norms) if norms[1:] else norms[0], order))


def _norms(
    group: Group, order: float, dtype: torch.dtype, foreach: bool | None, by_kernel: bool
) -> Tensor:
    """The norm of each, in `dtype`."""
    first, norms = group[0], []
    if by_kernel and REAL[first.dtype] != torch.float64 and order != 0:
        norms = [vector_norm(widened(x), order) for x in group if x.numel() >= _LARGE]
        group = [x for x in group if x.numel() < _LARGE] if norms else group
    if first.is_complex() and order == 2:  # torch would copy them
        group = list(map(_parts, group))
    if group:
        wide = working_dtype(dtype, complex=group[0].is_complex())
        is_usual = type(first) in (Tensor, torch.nn.Parameter) or is_sharded(first)
        if is_usual if foreach is None else foreach:
            norms += torch_internals.norm_of_each(group, order, dtype=wide)
        else:
            norms += [stock.vector_norm(x, order, dtype=wide) for x in group]
    return torch.stack(norms).to(dtype)


def _copies(groups: list[Group], dtype: torch.dtype, unit: Tensor) -> Iterator[Group]:
    """The tensors over `unit`, a few at a time."""
    for group in groups:
        wide = working_dtype(dtype, complex=group[0].is_complex())
        part, count = [], 0
        for i, x in enumerate(group, 1):
            part.append(_parts(x.to(wide)))
            if (count := count + x.numel()) >= _MOST_COPIED or i == len(group):
                copies = torch_internals.divide_each(part, unit.to(x.device))
                yield list(map(torch.view_as_complex, copies) if wide.is_complex else copies)
                part, count = [], 0


def clip_(groups: list[Group], norm: Norm, most: float) -> None:
    """Multiply the tensors by min(most/(norm + 1e-6), 1), as torch does."""
    size = _local(norm.size)
    large: float | Tensor = 1.0
    if norm.unit is None:
        divisor = size + 1e-6
    else:
        large = norm.unit.clamp(min=1)
        divisor = size * norm.unit.clamp(max=1) + 1e-6 / large

    def factor(
        like: Tensor, dtype: torch.dtype, unit: float = 1.0, least: float | None = None
    ) -> Tensor:
        """In the given unit, and rounded by the launch that divides."""
        rounded = stock.div(most / (large * unit), divisor, out=divisor.new_empty((), dtype=dtype))
        return rounded.clamp_(least, 1).to(like.device)

    for group in groups:
        if is_sharded(group[0]) or group[0].is_complex():
            group = [_parts(_local(x)) for x in group]
        x = group[0]
        if x.dtype == torch.float16:  # its factor is a float32, and cannot underflow
            torch_internals.multiply_halves_(group, factor(x, torch.float32))
            continue
        # A GPU multiplies many tensors at once only by a factor of their own dtype.
        dtype = working_dtype(x.dtype, complex=False) if x.is_cpu else x.dtype
        if x.dtype == torch.float32 and not is_readable(divisor) and norm.unit is None:
            # A second pass would nearly double the time. One serves up to a ratio of 1e41.
            torch_internals.multiply_each_(group, factor(x, dtype))
            continue
        # The factor may underflow. Then it is a power of two, and a second one has the rest.
        least = 2.0 ** (-900 if dtype == torch.float64 else -100)
        torch_internals.multiply_each_(group, first := factor(x, dtype, least=least))
        if not (is_readable(first) and first > least):
            torch_internals.multiply_each_(group, factor(x, dtype, unit=least))


def _parts(x: Tensor) -> Tensor:
    """A real view. The sign of the imaginary part changes no norm, and no scaling."""
    return torch.view_as_real(x.conj() if x.is_conj() else x) if x.is_complex() else x


def _local(x: Any) -> Tensor:
    return x.to_local() if is_sharded(x) else x


def _replicated(norm: Any) -> Tensor:
    """A DTensor's norm is summed over its shards only on demand, and that must precede rounding."""
    if not is_sharded(norm):
        return norm
    from torch.distributed.tensor import Replicate

    return norm.redistribute(placements=[Replicate()] * norm.device_mesh.ndim)
