"""The inputs of a pointwise op: tensors that broadcast, share a device and promote as in torch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _arguments
from .._arguments import REAL, ArgumentError, ArgumentTypeError, working_dtype


def operands(op: str, **given: Tensor | complex) -> tuple[list[Tensor], torch.dtype]:
    """The inputs as tensors, and the precision of torch's result.

    A tensor with dimensions outranks a scalar tensor, which outranks a number. What is outranked
    is computed in the result's working dtype, and so is never rounded to half precision.
    """
    tensors = [value for value in given.values() if isinstance(value, Tensor)]
    if len(tensors) == len(given) and _are_alike(tensors):
        return [_arguments.tensor(op, *item) for item in given.items()], REAL[tensors[0].dtype]
    if not tensors:
        raise ArgumentTypeError(f"{op}: one of {', '.join(given)} must be a tensor")
    precision = result_precision(tensors)
    device = ([t for t in tensors if t.ndim or not t.is_cpu] or tensors)[0].device

    results = []
    for name, value in given.items():
        if not isinstance(value, Tensor):
            results.append(_scalar(op, name, value, precision, device))
            continue
        if _arguments.is_integral(value):
            value = value.to(working_dtype(precision, complex=False))
        value = _arguments.tensor(op, name, value)
        if torch.promote_types(REAL[value.dtype], precision) != precision:
            value = value.to(working_dtype(precision, complex=value.is_complex()))
        results.append(_arguments.on_device(op, name, value, device))

    shapes = [t.shape for t in results]
    if _arguments.broadcast_shape(shapes) is None:
        listed = ", ".join(f"{n} {tuple(s)}" for n, s in zip(given, shapes, strict=True))
        raise ArgumentError(f"{op}: the shapes do not broadcast: {listed}")
    return results, precision


def result_precision(arguments: Sequence[Any]) -> torch.dtype:
    """The real dtype to which torch promotes the tensors among a call's arguments."""
    floats = [x for x in arguments if isinstance(x, Tensor) and x.dtype in REAL]
    ranked = [x for x in floats if x.ndim] or floats
    return _arguments.precision(*ranked) if ranked else torch.get_default_dtype()


def real_operands(op: str, **given: Tensor) -> tuple[list[Tensor], torch.dtype]:
    """`operands`, where each must be a real tensor."""
    for name, value in given.items():
        if not isinstance(value, Tensor) or value.is_complex():
            _arguments.tensor(op, name, value, real=True)  # raises
    return operands(op, **given)


def rounded(result: Tensor, precision: torch.dtype) -> Tensor:
    """A real result in torch's precision. A complex one is never half."""
    return result if result.dtype is precision or result.is_complex() else result.to(precision)


def _are_alike(tensors: list[Tensor]) -> bool:
    """The usual case, in which there is nothing to promote, move or broadcast."""
    if not all(x.dtype in REAL and x.layout is torch.strided and not x.is_nested for x in tensors):
        return False
    first, *others = [(REAL[x.dtype], x.ndim, x.device, x.shape) for x in tensors]
    return all(other == first for other in others)


def _scalar(op: str, name: str, value: Any, precision: torch.dtype, device: torch.device) -> Tensor:
    dtype = working_dtype(precision, complex=isinstance(value, complex))
    if not isinstance(value, complex | torch.SymInt | torch.SymFloat):
        value = _arguments.number(op, name, value)
        if abs(value) > torch.finfo(dtype).max:  # which `torch.full` refuses
            value = math.copysign(math.inf, value)
    return torch.full((), value, dtype=dtype, device=device)
