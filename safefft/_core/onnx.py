"""Export to ONNX, where each op is written out as its plain formula."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import stock
from .context import is_exporting_without_dynamo
from .torch_internals import is_jit_tracing


def is_exporting() -> bool:
    return is_exporting_without_dynamo() and _is_in_exporter()


def refuse_old_exporter(name: str) -> None:
    """It traces with TorchScript, and has no complex numbers."""
    if is_jit_tracing() and _is_in_exporter():
        raise RuntimeError(
            f"torch.onnx.export(dynamo=False) cannot export safefft's {name}; pass dynamo=True"
        )


def _is_in_exporter() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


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


def _isinf(x: Tensor) -> Tensor:
    return x.real.isinf() | x.imag.isinf() if x.is_complex() else x.isinf()


class Portable(TorchFunctionMode):
    """Replaces the calls that the exporter lacks. Its own atan2 is −π on the negative real axis,
    where the DC bin of half of all frames lies."""

    _REPLACED: dict[Any, Callable[..., Tensor]] = {  # noqa: RUF012
        stock.hypot: _hypot,
        stock.atan2: _atan2,
        Tensor.copysign: _copysign,
        Tensor.isinf: _isinf,
    }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._REPLACED.get(func, func)(*args, **(kwargs or {}))
