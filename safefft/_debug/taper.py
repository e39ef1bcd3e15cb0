"""Notice when the taper, meant for a few elements near a pole, covers most of an input."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor

from .._guard import default_eps
from .calls import Call
from .values import widened

TAPERED = frozenset(
    {"angle", "sgn", "atan2", "to_polar", "with_magnitude", "abs_pow", "compress", "log_abs"}
    | {"sqrt", "pow", "log", "div"}
)


def taper_warning(call: Call) -> str | None:
    """What to tell the user if most non-zero inputs of one of our ops lie under its eps."""
    name = call.op.name
    bound = inspect.signature(call.func).bind(*call.args, **call.kwargs).arguments
    first, *rest = bound.values()
    second: Any = rest[0] if rest else None
    guarded = second if name == "div" else first
    watched = (first, second) if name == "atan2" else (guarded,)
    if not any(given.requires_grad and given.tensor is x for given in call.inputs for x in watched):
        return None

    keyword = "floor" if name == "log_abs" else "eps"
    eps = bound.get(keyword)
    if eps is None:
        eps = default_eps(guarded.dtype) if _tapers_by_default(name, guarded, second) else 0.0
    sizes = _sizes(name, guarded, second)
    if sizes is None:
        return None
    sizes, limits = torch.broadcast_tensors(
        sizes, widened(torch.as_tensor(eps, dtype=torch.double))
    )
    under = (sizes > 0) & (sizes < limits)
    count, non_zero = int(under.sum()), int((sizes > 0).sum())
    if 2 * count <= non_zero:
        return None

    typical = sizes[under].median().item()
    smaller = 10.0 ** (math.floor(math.log10(typical)) - 3)
    return (
        f"{call.op}: {count / non_zero:.0%} of the non-zero inputs lie under its {keyword} of "
        f"{limits[under].max().item():.3g} (their median size is {typical:.3g}), so their "
        f"gradients are tapered. If data this small is meant, pass {keyword}={smaller:.0e} "
        "(to safefft.patch, for patched code), or scale the data up."
    )


def _tapers_by_default(name: str, guarded: Tensor, exponent: Any) -> bool:
    if name == "log":
        return guarded.is_complex()
    return not (name == "pow" and isinstance(exponent, (int, float)) and exponent < 0)


def _sizes(name: str, guarded: Tensor, second: Any) -> Tensor | None:
    """What the op compares with its eps, or None if its derivative is bounded for this call."""
    size = widened(guarded).abs()
    if name == "atan2":
        return size.hypot(widened(second))
    if name in ("angle", "sgn", "to_polar", "with_magnitude") and not guarded.is_complex():
        return None
    if name in ("abs_pow", "compress", "pow"):
        if not isinstance(second, (int, float)) or second >= 1 or second == 0:
            return None
        is_root = name == "pow" and second > 0
    else:
        is_root = name == "sqrt"
    return size.sqrt() if is_root else size  # a root's input is a squared size
