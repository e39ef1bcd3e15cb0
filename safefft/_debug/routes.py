"""Which of torch's calls the patch sends to safefft, and how.

A route takes the patch's eps, torch's own function, and the caller's arguments under torch's
names. It returns our result, or None to leave the call to torch.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._pointwise import arithmetic, magnitude, phase, power
from .._pointwise.polar import polar as safe_polar
from ..linalg import vector_norm as safe_vector_norm
from ..nn.functional import normalize as safe_normalize
from .values import FLOATING, HALF

Route = Callable[..., Tensor | None]
Stock = Callable[..., Any]
Eps = float | None

TRANSFORMS = tuple(
    f"{kind}{dims}"
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for dims in ("", "2", "n")
)


def _is_plain(x: Any) -> TypeGuard[Tensor]:
    """Whether `x` is a dense floating tensor, and no subclass with its own table of functions."""
    if not isinstance(x, Tensor):
        return False
    if type(x) is not Tensor and type(x) is not torch.nn.Parameter:
        handler = getattr(type(x).__torch_function__, "__func__", None)
        if handler is not None and handler is not Tensor.__torch_function__.__func__:  # type: ignore[attr-defined]
            return False
    return x.dtype in FLOATING and x.layout == torch.strided and not x.is_nested


def _is_number(x: Any) -> bool:
    return isinstance(x, (int, float, complex)) and not isinstance(x, bool)


def _may_be_differentiated(x: Any) -> bool:
    if isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled():
        return True
    # Under vmap or forward mode, requires_grad does not tell.
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def _kept(x: Any, because_of: Any = None) -> Any:
    """A copy of `x` for our op to save, where torch's saves none and so lets the caller edit it."""
    is_saved = isinstance(x, Tensor) and any(
        isinstance(t, Tensor) and _may_be_differentiated(t) for t in (x, because_of)
    )
    return x.clone() if is_saved else x


def _in_torchs_dtype(ours: Stock, stock: Stock, *operands: Any) -> Tensor:
    """Call `ours`. In half precision autocast and complex32 come in, so ask torch for its dtype."""
    if not any(isinstance(x, Tensor) and x.dtype in HALF for x in operands):
        return ours(*operands)
    samples = [x.detach().new_ones((1,) * x.dim()) if _is_plain(x) else x for x in operands]
    try:
        dtype = stock(*samples).dtype
    except RuntimeError:  # torch has no such kernel, so no code depends on its dtype
        return ours(*operands)
    if dtype not in HALF:
        operands = tuple(
            x.to(torch.promote_types(x.dtype, torch.float32)) if _is_plain(x) else x
            for x in operands
        )
    return ours(*operands).to(dtype)


def abs(eps: Eps, stock: Stock, input: Any) -> Tensor | None:
    if not (_is_plain(input) and input.is_complex()):
        return None
    return _in_torchs_dtype(magnitude.abs, stock, input)


def angle(eps: Eps, stock: Stock, input: Any) -> Tensor | None:
    if not _is_plain(input):
        return None
    result = _in_torchs_dtype(lambda z: phase.angle(z, eps=eps), stock, input)
    return result.contiguous() if input.is_complex() else result  # as torch's is, so .view works


def sgn(eps: Eps, stock: Stock, input: Any) -> Tensor | None:
    if not _is_plain(input):
        return None
    return _in_torchs_dtype(lambda z: phase.sgn(z, eps=eps), stock, input)


def atan2(eps: Eps, stock: Stock, input: Any, other: Any) -> Tensor | None:
    if not (_is_plain(input) and _is_plain(other)):
        return None
    return _in_torchs_dtype(lambda y, x: phase.atan2(y, x, eps=eps), stock, input, other)


def hypot(eps: Eps, stock: Stock, input: Any, other: Any) -> Tensor | None:
    if not (_is_plain(input) and _is_plain(other)):
        return None
    x = input if input.requires_grad else _kept(input, other)
    y = other if other.requires_grad else _kept(other, input)
    return _in_torchs_dtype(magnitude.hypot, stock, x, y)


def polar(eps: Eps, stock: Stock, abs: Any, angle: Any) -> Tensor | None:
    if not (_is_plain(abs) and _is_plain(angle)):
        return None
    return _in_torchs_dtype(safe_polar, stock, _kept(abs, angle), _kept(angle, abs))


def sqrt(eps: Eps, stock: Stock, input: Any) -> Tensor | None:
    if not (_may_be_differentiated(input) and _is_plain(input)):
        return None
    return _in_torchs_dtype(lambda x: arithmetic.sqrt(x, eps=eps), stock, input)


def pow(eps: Eps, stock: Stock, input: Any, exponent: Any) -> Tensor | None:
    is_root = isinstance(exponent, float) and 0 < exponent < 1
    if not (is_root and _is_plain(input) and _may_be_differentiated(input)):
        return None
    result = _in_torchs_dtype(lambda x, p: power.pow(x, p, eps=eps), stock, input, exponent)
    return result.clone() if exponent == 0.5 else result  # sqrt saves its result; pow does not


def log(eps: Eps, stock: Stock, input: Any) -> Tensor | None:
    if not (_may_be_differentiated(input) and _is_plain(input)):
        return None
    # A tapered real log would stop cross-entropy from learning its worst samples.
    if eps is None or not input.is_complex():
        return _in_torchs_dtype(arithmetic.log, stock, input)
    return _in_torchs_dtype(lambda z: arithmetic.log(z, eps=eps), stock, input)


def _is_complex(x: Any) -> bool:
    return x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)


def div(eps: Eps, stock: Stock, input: Any, other: Any, rounding_mode: Any = None) -> Tensor | None:
    if rounding_mode is not None or not (_is_complex(input) or _is_complex(other)):
        return None
    if not all(_is_plain(x) or _is_number(x) for x in (input, other)):
        return None
    if not (isinstance(input, Tensor) or isinstance(other, Tensor)):
        return None
    if not (isinstance(other, Tensor) and other.requires_grad):
        input = _kept(input)
    return _in_torchs_dtype(lambda a, b: arithmetic.div(a, b, eps=eps), stock, input, other)


def rdiv(eps: Eps, stock: Stock, input: Any, other: Any) -> Tensor | None:
    if not (_is_complex(input) or _is_complex(other)):
        return None
    # torch multiplies by the reciprocal, and so saves no divisor.
    return div(eps, lambda a, b: stock(b, a), other, _kept(input))


def vector_norm(
    eps: Eps,
    stock: Stock,
    input: Any,
    ord: Any = 2,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor | None:
    if not (_is_plain(input) and _is_number(ord)):
        return None
    return _in_torchs_dtype(
        lambda x: safe_vector_norm(x, ord, dim, keepdim, dtype=dtype),
        lambda x: stock(x, ord, dim, keepdim, dtype=dtype),
        input,
    )


def linalg_norm(
    eps: Eps,
    stock: Stock,
    input: Any,
    ord: Any = None,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor | None:
    if not _is_plain(input):
        return None
    dims = input.dim() if dim is None else len(dim) if isinstance(dim, (tuple, list)) else 1
    is_vector = dims == 1 or (ord is None and (dim is None or dims == 2))
    if not is_vector:
        return None
    return vector_norm(
        eps,
        lambda x, _, *rest, dtype: stock(x, ord, *rest, dtype=dtype),
        input,
        2 if ord is None else ord,
        dim,
        keepdim,
        dtype=dtype,
    )


def normalize(_: Eps, stock: Stock, input: Any, *args: Any, **kwargs: Any) -> Tensor | None:
    if not _is_plain(input) or len(args) > 3:  # the fourth is `out`
        return None
    return _in_torchs_dtype(
        lambda x: safe_normalize(x, *args, **kwargs),
        lambda x: stock(x, *args, **kwargs),
        input,
    )


def transform(ours: Stock) -> Route:
    """The route to one of the FFTs, `stft` or `istft`."""

    def route(eps: Eps, stock: Stock, input: Any, *args: Any, **kwargs: Any) -> Tensor | None:
        if not _is_plain(input):
            return None
        result = ours(input, *args, **kwargs)
        if input.dtype not in HALF or input.is_cpu:
            return result
        # torch has half transforms on some accelerators at some lengths, so only a real try tells.
        try:
            return result.to(stock(input.detach(), *args, **kwargs).dtype)
        except RuntimeError:
            return result

    return route


def _all_real(args: tuple[Any, ...]) -> bool:
    return (
        len(args) == 2
        and type(args[0]) is Tensor
        and not args[0].is_complex()
        and (type(args[1]) is float or (type(args[1]) is Tensor and not args[1].is_complex()))
    )


def _no_derivative(args: tuple[Any, ...]) -> bool:
    return len(args) > 0 and not _may_be_differentiated(args[0])


# Quick tests for the calls that an optimizer makes for every weight, which are none of ours.
PASSES_BY: dict[Route, Callable[[tuple[Any, ...]], bool]] = {div: _all_real, sqrt: _no_derivative}
