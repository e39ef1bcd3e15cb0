"""Export to ONNX, where each op is written out as its plain formula."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import stock
from .context import is_exporting_without_dynamo, is_static
from .torch_internals import is_jit_tracing


def is_exporting() -> bool:
    return is_exporting_without_dynamo() and is_in_exporter()


def refuse_old_exporter(name: str) -> None:
    """It traces with TorchScript, and has no complex numbers."""
    if is_jit_tracing() and is_in_exporter():
        raise RuntimeError(
            f"torch.onnx.export(dynamo=False) cannot export safefft's {name}; pass dynamo=True"
        )


def is_in_exporter() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def zeros(count: int, device: torch.device) -> Tensor:
    """Zeros that keep what is made from them out of the file. The exporter's optimiser works out
    and stores any constant but `ConstantOfShape`; a runtime works that out as it loads."""
    shape = torch.tensor([count])
    made = torch.onnx.ops.symbolic("ConstantOfShape", [shape], dtype=torch.float32, shape=[count])
    return made.to(device)


def arange(count: int, device: torch.device) -> Tensor:
    """`torch.arange`, for a table that an exported graph is to make, and not to store."""
    if is_exporting() and is_static(count):
        return (zeros(int(count), device) == 0).cumsum(0) - 1
    return torch.arange(count, device=device)


def are_equal(a: int, b: int) -> bool:
    """Whether two sizes are equal for every input. `==` would limit a dynamic one."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # imports sympy

    return statically_known_true(a == b)


def cut(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`narrow`, with zeros beyond both ends. The graph keeps no guards, so one that chose between
    padding and cropping would be wrong at other sizes."""
    if x.is_complex():
        return torch.view_as_complex(cut(torch.view_as_real(x), dim % x.ndim, start, length))
    if are_equal(start, 0) and are_equal(length, x.shape[dim]):
        return x
    before, after = torch.sym_max(-start, 0), torch.sym_max(start + length - x.shape[dim], 0)
    if not (are_equal(before, 0) and are_equal(after, 0)):
        x = torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - dim % x.ndim) + [before, after])
    return x.narrow(dim, torch.sym_max(start, 0), length)


def in_double(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """A function's result from float64, in the precision of its first argument."""

    def cast(x: Tensor, dtype: torch.dtype) -> Tensor:  # the exporter casts only real tensors
        if x.is_complex():
            return torch.view_as_complex(torch.view_as_real(x).to(dtype))
        return x.to(dtype)

    return cast(function(*[cast(x, torch.float64) for x in tensors]), tensors[0].dtype.to_real())


def _is_negative(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0)  # −0 too


def _copysign(x: Tensor, sign: Tensor) -> Tensor:
    return torch.where(_is_negative(sign), -x.abs(), x.abs())


def _sides(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The longer of |x| and |y|, and the shorter one's share of it."""
    long, short = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    return long, torch.where(long == short, long.sign(), short / long)


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    long, share = _sides(x, y)
    return long * stock.sqrt(1 + share * share)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = _sides(x, y)[1].atan()
    angle = torch.where(y.abs() > x.abs(), math.pi / 2 - angle, angle)
    return _copysign(torch.where(_is_negative(x), math.pi - angle, angle), y)


def _expm1(x: Tensor) -> Tensor:
    """Kahan's: the rounding of eˣ cancels between eˣ − 1 and its logarithm."""
    power = x.exp()
    near = torch.where(power == 1, x, (power - 1) * x / stock.log(power))
    return torch.where(x.abs() < 1, near, power - 1)


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """With integer bounds, two clamps of one real tensor come out of the optimiser broken."""
    low, high = (float(b) if type(b) is int and x.is_floating_point() else b for b in (min, max))
    return x.clamp(low, high)


def _isinf(x: Tensor) -> Tensor:
    return x.real.isinf() | x.imag.isinf() if x.is_complex() else x.isinf()


class Portable(TorchFunctionMode):
    """Replaces the calls that the exporter lacks or gets wrong. Its own atan2 is −π on the negative
    real axis, where the DC bin of half of all frames lies; and its expm1 is eˣ − 1."""

    _REPLACED: dict[Any, Callable[..., Tensor]] = {  # noqa: RUF012
        stock.hypot: _hypot,
        stock.atan2: _atan2,
        Tensor.clamp: _clamp,
        Tensor.copysign: _copysign,
        Tensor.expm1: _expm1,
        Tensor.isinf: _isinf,
    }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._REPLACED.get(func, func)(*args, **(kwargs or {}))
