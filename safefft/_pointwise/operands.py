"""The inputs of a pointwise op: tensors that broadcast, share a device and promote as in torch."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import REAL, working_dtype
from .._core.errors import ArgumentError, ArgumentTypeError

Operand = Literal["tensor", "real tensor", "tensor or number", "real tensor or number"]


def operands(
    op: str, given: dict[str, Any], kinds: Sequence[Operand]
) -> tuple[list[Tensor], torch.dtype]:
    """The inputs as tensors, and the precision of torch's result.

    A tensor with dimensions outranks a scalar tensor, which outranks a number. What is outranked
    is computed in the result's working dtype, and so is never rounded to half precision.
    """
    for (name, value), kind in zip(given.items(), kinds, strict=True):
        is_complex = value.is_complex() if isinstance(value, Tensor) else isinstance(value, complex)
        is_number = isinstance(value, complex | torch.SymInt) or hasattr(value, "__float__")
        if not isinstance(value, Tensor) and not (is_number and "number" in kind):
            wanted = "a tensor or a number" if "number" in kind else "a tensor"
            raise ArgumentTypeError(f"{op}: {name} must be {wanted}, got {type(value).__name__}")
        if is_complex and "real" in kind:
            got = value.dtype if isinstance(value, Tensor) else "a complex number"
            raise ArgumentTypeError(f"{op}: {name} must be real, got {got}")
    tensors = [value for value in given.values() if isinstance(value, Tensor)]
    if not tensors:
        raise ArgumentTypeError(f"{op}: one of {', '.join(given)} must be a tensor")
    precision = result_precision(tensors)
    device = ([t for t in tensors if t.ndim or not t.is_cpu] or tensors)[0].device

    results = []
    for name, value in given.items():
        if not isinstance(value, Tensor):
            results.append(_scalar(op, name, value, precision, device))
            continue
        if arguments.is_integral(value):
            value = arguments.converted(value, working_dtype(precision, complex=False))
        value = arguments.tensor(op, name, value)
        # Not by `torch.promote_types`, which `torch.export` records and the compiler refuses.
        if REAL[value.dtype] is not precision and REAL[value.dtype].itemsize >= precision.itemsize:
            value = value.to(working_dtype(precision, complex=value.is_complex()))
        results.append(arguments.on_device(op, name, value, device))

    shapes = [t.shape for t in results]
    if arguments.broadcast_shape(shapes) is None:
        listed = ", ".join(f"{n} {tuple(s)}" for n, s in zip(given, shapes, strict=True))
        raise ArgumentError(f"{op}: the shapes do not broadcast: {listed}")
    return results, precision


def result_precision(given: Sequence[Any]) -> torch.dtype:
    """The real dtype to which torch promotes the tensors among a call's arguments."""
    floats = [x for x in given if isinstance(x, Tensor) and x.dtype in REAL]
    ranked = [x for x in floats if x.ndim] or floats
    return arguments.precision(*ranked) if ranked else torch.get_default_dtype()


def rounded(result: Tensor, precision: torch.dtype) -> Tensor:
    """A real result in torch's precision. A complex one is never half."""
    return result if result.dtype is precision or result.is_complex() else result.to(precision)


def _scalar(op: str, name: str, value: Any, precision: torch.dtype, device: torch.device) -> Tensor:
    dtype = working_dtype(precision, complex=isinstance(value, complex))
    if not isinstance(value, complex | torch.SymInt | torch.SymFloat):
        value = arguments.number(op, name, value)
        if abs(value) > torch.finfo(dtype).max:  # which `torch.full` refuses
            value = math.copysign(math.inf, value)
    return torch.full((), value, dtype=dtype, device=device)
