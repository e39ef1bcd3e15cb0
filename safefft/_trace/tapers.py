"""Warns where most of an op's input lies under its eps, so that its gradients are tapered."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core import stock
from .._core.arguments import REAL, widened, working_dtype
from .._core.context import is_plain
from .._core.eps import default_eps
from .._pointwise.operands import result_precision
from .._spectral.spectrogram import spectrogram
from .calls import Call
from .entries import Advice
from .values import in_double

_SMALLER_EPS = Advice(
    "If data this small is meant, pass {keyword}={eps} (to safefft.patch, for patched code), "
    "or scale the data up."
)


class _Taper(NamedTuple):
    sizes: Tensor  # what the op compares with its eps
    default: float | Tensor


def _radius(*parts: Tensor) -> Tensor:
    return functools.reduce(stock.hypot, [stock.abs(widened(x.detach())) for x in parts])


def _of_size(z: Any, power: float = 0.0, factor: Any = 1.0) -> _Taper | None:
    """For a derivative by z of size |factor|·|z|^(power − 1)."""
    if not (isinstance(z, Tensor) and z.requires_grad and power < 1):
        return None
    return _Taper(_radius(z), default_eps(z.dtype, power, factor * 1.0))


def _of_pole(z: Any, power: float = 0.0, factor: Any = 1.0) -> _Taper | None:
    """By default, a real one does not taper."""
    taper = _of_size(z, power, factor)
    return taper if taper is None or z.is_complex() else taper._replace(default=0.0)


def _of_root(x: Any, *others: Any) -> _Taper | None:
    taper = _of_size(x)
    return taper and _Taper(
        stock.sqrt(taper.sizes), default_eps(result_precision((x, *others)), 0, 0.5)
    )


def _of_power(input: Any, exponent: Any, **_: Any) -> _Taper | None:
    if isinstance(exponent, Tensor) and (taper := _of_root(input, exponent)):
        is_root = (exponent.real > 0) & (exponent.real < 1)
        return taper._replace(sizes=torch.where(is_root, taper.sizes, 0))
    if isinstance(exponent, complex | Tensor) or not (exponent < 0 or 0 < exponent < 1):
        return None
    taper = _of_root(input) if exponent > 0 else _of_size(input)
    return taper if taper is None or exponent > 0 else taper._replace(default=0.0)


def _of_norm(x: Tensor, order: Any, dtype: torch.dtype | None) -> _Taper | None:
    taper = _of_size(x) if isinstance(order, float) and 0 < order < 1 else None
    real = REAL[dtype or x.dtype]  # in float16 the default is a tiny share of the norm
    return taper and taper._replace(default=0.0 if real == torch.float16 else default_eps(real))


def _of_phase(input: Tensor, **_: Any) -> _Taper | None:
    return _of_size(input) if input.is_complex() else None


def _of_atan2(input: Tensor, other: Tensor, **_: Any) -> _Taper:
    return _Taper(_radius(input * 1.0, other * 1.0), default_eps(result_precision((input, other))))


def _of_quotient(input: Any, other: Any, rounding_mode: Any, **_: Any) -> _Taper | None:
    taper = _of_pole(other, -1, input if isinstance(input, Tensor) else abs(input))
    return None if rounding_mode else taper


def _of_spectrogram(
    waveform: Tensor, power: Any, eps: Any, filters: Any, **rest: Any
) -> _Taper | None:
    given = [x for x in (waveform, rest["window"]) if x is not None]
    if power is None or power >= 1 or not any(x.requires_grad for x in given):
        return None
    default = default_eps(working_dtype(result_precision(given), complex=False))
    if _radius(waveform * 1.0).amax() > 1e3 * (default if eps is None else eps):
        return None  # which spares most calls a second transform
    return _Taper(_radius(spectrogram(waveform, power=None, **rest)), default)


# By the op's name, a function of its arguments.
_RULES: dict[str, Callable[..., _Taper | None]] = {
    **dict.fromkeys(("angle", "sgn"), _of_phase),
    **dict.fromkeys(("to_polar", "log_abs"), lambda z, **_: _of_size(z)),
    **dict.fromkeys(("log", "log2", "log10"), lambda input, **_: _of_pole(input)),
    "atan2": _of_atan2,
    "with_magnitude": lambda z, magnitude, **_: _of_size(z, factor=magnitude),
    "abs_pow": lambda z, p, **_: _of_size(z, p, p),
    "compress": lambda z, p, **_: _of_size(z, p, 1.0 if z.is_complex() else p),
    "sqrt": lambda input, **_: _of_root(input),
    "pow": _of_power,
    "rsqrt": lambda input, **_: _of_pole(input, -0.5, 0.5),
    "reciprocal": lambda input, **_: _of_pole(input, -1),
    "div": _of_quotient,
    "vector_norm": lambda x, ord, dtype, **_: _of_norm(x, ord, dtype),
    "norm": lambda input, dtype, p=None, ord=None, **_: _of_norm(input, p or ord, dtype),
    "spectrogram": _of_spectrogram,
}


def may_taper(call: Call) -> bool:
    """Whether it is an op of ours with an eps, on readable data that needs a gradient."""
    if not (call.op.ours and call.op.name in _RULES and call.inputs and torch.is_grad_enabled()):
        return False
    is_captured = call.inputs[0].tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    is_readable = all(is_plain(given.tensor.resolve_conj().resolve_neg()) for given in call.inputs)
    return is_readable and not is_captured and any(given.requires_grad for given in call.inputs)


def taper_warning(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """What to tell the user if most non-zero inputs of such a call lie under its eps."""
    named = {name: x for name, x in kwargs.items() if name not in ("axis", "keepdims")}
    bound = inspect.signature(call.func).bind_partial(*args, **named)
    bound.apply_defaults()
    with torch.no_grad():
        if (taper := _RULES[call.op.name](**bound.arguments)) is None:
            return None
    op = "nn.Spectrogram" if call.op.name == "spectrogram" else call.op.name
    keyword = "floor" if op == "log_abs" else "eps"
    eps = taper.default if bound.arguments[keyword] is None else bound.arguments[keyword]
    limits = in_double(torch.as_tensor(eps, dtype=torch.double, device="cpu"))
    sizes, limits = torch.broadcast_tensors(in_double(taper.sizes), limits)
    under = (sizes > 0) & (sizes < limits)
    count, non_zero = int(under.sum()), int((sizes > 0).sum())
    if 2 * count <= non_zero:
        return None
    typical = sizes[under].median().item()
    smaller = f"{10.0 ** (math.floor(math.log10(typical)) - 3):.0e}"
    return (
        f"safefft.{op}: {count / non_zero:.0%} of the non-zero inputs lie under its {keyword} of "
        f"{limits[under].max().item():.3g} (their median size is {typical:.3g}), so their "
        f"gradients are tapered. {_SMALLER_EPS.format(keyword=keyword, eps=smaller)}"
    )
