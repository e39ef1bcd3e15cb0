"""Which of torch's pointwise calls and norms the patch takes, and how it acts like torch."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import linalg
from .._core import arguments
from .._core.context import check_storage, may_need_derivative
from .._core.eps import Eps
from .._core.torch_internals import in_forward_mode, is_transforming
from .._fft.round_off import abs_of_chopped
from .._norms.functions import is_of_vectors, normalize
from .._pointwise.arcs import acos, asin
from .._pointwise.arithmetic import div, sqrt
from .._pointwise.exponential import exp, sigmoid
from .._pointwise.logarithm import log, log2, log10
from .._pointwise.magnitude import abs, hypot
from .._pointwise.operands import operands
from .._pointwise.phase import angle, atan2, sgn
from .._pointwise.polar import polar
from .._pointwise.power import pow, reciprocal, rsqrt
from .._pointwise.sinc import sinc

Condition = Callable[..., bool]  # of a call's arguments


def always(*args: Any, **kwargs: Any) -> bool:
    return True


def if_complex(*args: Any, **kwargs: Any) -> bool:
    for x in (*args, *kwargs.values()):
        if x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex):
            return True
    return False


def if_differentiated(*args: Any, **kwargs: Any) -> bool:
    if torch.is_grad_enabled():
        for x in (*args, *kwargs.values()):
            if isinstance(x, Tensor) and x.requires_grad:
                return True
    # Under vmap or forward mode, requires_grad does not tell.
    return in_forward_mode() or is_transforming()


def is_steep(p: Any) -> bool:
    """Whether this number, as an exponent, makes the derivative unbounded at 0."""
    return isinstance(p, int | float) and p < 1 and p != 0


def takes_eps(function: Callable[..., Any]) -> bool:
    """Whether it has safefft's `eps`, which is keyword-only, rather than none or torch's."""
    eps = inspect.signature(function).parameters.get("eps")
    return eps is not None and eps.kind is eps.KEYWORD_ONLY


def copy_to_keep(x: Any, *others: Any) -> Any:
    """A copy of `x` for our op to save, where torch's saves none and so lets the caller edit it."""
    return x.clone() if isinstance(x, Tensor) and if_differentiated(x, *others) else x


def _angle(input: Tensor, *, eps: Eps = None) -> Tensor:
    return angle(input, eps=eps).contiguous()  # as torch's is, so .view works


def _hypot(input: Tensor, other: Tensor, *, eps: Eps = None) -> Tensor:
    """torch saves only the inputs that need a gradient."""
    pair = input, other
    x, y = (t if getattr(t, "requires_grad", False) else copy_to_keep(t, *pair) for t in pair)
    return hypot(x, y, eps=eps)


def _polar(abs: Tensor, angle: Tensor) -> Tensor:
    """torch saves only the result, as it does for the ops that get the next."""
    return polar(copy_to_keep(abs, angle), copy_to_keep(angle, abs))


def _on_a_copy(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, **eps: function(copy_to_keep(input), **eps)


def _takes_arc(input: Any) -> bool:
    return if_differentiated(input) and not if_complex(input)


def _takes_div(input: Any, other: Any, *, rounding_mode: str | None = None) -> bool:
    by_tensor = isinstance(other, Tensor) and if_differentiated(input, other)
    return rounding_mode is None and (by_tensor or if_complex(input, other))


def _div(input: Any, other: Any, *, rounding_mode: None = None, eps: Eps = None) -> Tensor:
    if isinstance(other, Tensor) and not other.requires_grad and may_need_derivative(other):
        input = copy_to_keep(input)
    return div(input, other, eps=eps)


def _takes_pow(input: Any, exponent: Any) -> bool:
    may_be_steep = isinstance(exponent, Tensor) or is_steep(exponent)
    return may_be_steep and isinstance(input, Tensor) and if_differentiated(input, exponent)


def _pow(input: Any, exponent: Any, *, eps: Eps = None) -> Tensor:
    """Only roots get the patch's eps."""
    if isinstance(exponent, Tensor):
        if eps is None:
            return pow(input, exponent)
        given = {"input": input, "exponent": exponent}
        (_, y), precision = operands("pow", given, ("tensor", "tensor"))
        check_storage(y)
        is_root = (y.real > 0).to(arguments.working_dtype(precision, complex=False))
        return pow(input, exponent, eps=is_root * eps)
    result = pow(input, exponent, eps=eps if exponent > 0 else 0.0)
    return result.clone() if exponent == 0.5 else result  # sqrt saves its result; pow does not


class Policy(NamedTuple):
    function: Callable[..., Any]
    replaces: tuple[str, ...]  # its names in torch, as function, method or operator
    when: Condition = always  # which calls of those the patch takes
    tapers: Condition = always  # which of them get the patch's eps; the others never taper
    patched: Callable[..., Any] | None = None  # what to call, if the op alone is not like torch's
    chopped: Callable[..., Any] | None = None  # and what to call under chop=True


POLICIES = [
    Policy(abs, ("abs", "absolute", "__abs__"), when=if_complex, chopped=abs_of_chopped),
    Policy(angle, ("angle",), when=if_complex, patched=_angle),
    Policy(sgn, ("sgn",), when=if_complex),
    Policy(atan2, ("atan2", "arctan2")),
    Policy(hypot, ("hypot",), patched=_hypot),
    Policy(polar, ("polar",), patched=_polar),
    Policy(sqrt, ("sqrt",), when=if_differentiated),
    Policy(asin, ("asin", "arcsin"), when=_takes_arc),
    Policy(acos, ("acos", "arccos"), when=_takes_arc),
    Policy(exp, ("exp",), when=if_complex),
    Policy(sigmoid, ("sigmoid", "special.expit"), when=if_complex, patched=_on_a_copy(sigmoid)),
    Policy(sinc, ("sinc", "special.sinc"), when=if_differentiated),
    *[Policy(f, (f.__name__,), if_differentiated, if_complex) for f in (log, log2, log10)],
    Policy(pow, ("pow", "__pow__"), when=_takes_pow, patched=_pow),
    Policy(rsqrt, ("rsqrt",), if_differentiated, if_complex, _on_a_copy(rsqrt)),
    Policy(div, ("div", "divide", "true_divide", "__truediv__"), _takes_div, if_complex, _div),
    Policy(  # which is how torch divides a number by a tensor
        reciprocal,
        ("reciprocal",),
        when=lambda input: if_differentiated(input) or if_complex(input),
        tapers=if_complex,
        patched=_on_a_copy(reciprocal),
    ),
    # `torch.norm` is written in Python, and so reaches a patched `vector_norm` by itself.
    Policy(linalg.vector_norm, ("linalg.vector_norm",)),
    Policy(linalg.norm, ("linalg.norm",), when=is_of_vectors),
    Policy(normalize, ("nn.functional.normalize",)),
]
