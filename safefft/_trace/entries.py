"""What the tracer knows about each of safefft's pointwise ops and norms, and about torch's own."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from .. import linalg
from .._norms.functions import is_of_vectors, norm, normalize
from .._patch.policy import POLICIES, Condition, always, if_complex, is_steep, takes_eps
from .._pointwise import arcs, arithmetic, exponential, logarithm, magnitude, phase, polar, power
from .._pointwise.sinc import sinc
from .values import has_nan


class Advice(str):
    """Something that `trace()` tells a user to do. A test follows each, and checks the result."""

    ALL: ClassVar[list["Advice"]] = []

    def __init__(self, text: str) -> None:
        self.ALL.append(self)


class Failure(NamedTuple):
    """A call that made a NaN or an infinity."""

    name: str  # of the op
    backward: bool
    value: complex | None  # the input there; for a division, the divisor
    makers: list[str | None]  # the op that each tensor argument came from
    second: Any  # the second argument, if there is one
    result: Tensor  # or gradient, in which it is
    is_weight: bool  # the first argument is a leaf that requires grad


_OF_NEGATIVE = Advice(
    "the input is negative, where its root is not real. Clamp it before the op, as in "
    "safefft.{name}(x.clamp(min=0){exponent}); or, if a complex root is meant, as for evanescent "
    "waves, write safefft.{name}(x + 0j{exponent})."
)
_CANCELLED = Advice(
    "the input is wrong: it is negative, and forcing it into range would only hide that. A "
    "difference such as mean(x ** 2) - mean(x) ** 2 loses its digits to cancellation: write it "
    "with no subtraction, or in float64. Make a network's output positive with softplus."
)
_OF_ABS = Advice("write safefft.abs_pow(z, {p}) for abs(z) ** {p}; its gradient is 0 at 0.")
_OF_ZERO = Advice("write safefft.sqrt(x), or safefft.hypot(a, b) for sqrt(a**2 + b**2).")


def _root_advice(failure: Failure) -> str | None:
    """For `sqrt`, and `pow` with a fraction for its exponent."""
    p = failure.second or 0.5
    if isinstance(failure.value, float) and failure.value < 0:
        text = _OF_NEGATIVE.format(name=failure.name, exponent=f", {p}" if failure.second else "")
        return f"{text} If it should never be, {_CANCELLED}" if failure.makers[0] == "sub" else text
    if failure.makers[0] == "abs" and 0 < p < 1 and failure.backward:
        return _OF_ABS.format(p=p)
    return _OF_ZERO if failure.name == "sqrt" and failure.backward else None


_BY_NORM = Advice(
    "write safefft.nn.functional.normalize(v, dim=...), which is 0 at 0. That loses the limit if "
    "the direction is then scaled by a function of t = v.norm(), as in a rotation. There, write "
    "v * safefft.sinc(t / pi) for sin(t) * v / t, and safefft.sinc(t / (2 * pi)) ** 2 / 2 for "
    "(1 - cos(t)) / t ** 2."
)
_BY_ABS = Advice("write safefft.sgn(z) for z / abs(z); it is 0 at 0.")
_WITH_A_LIMIT = Advice(
    "keep the limit of this 0 / 0: write safefft.sinc(t / pi) for sin(t) / t, "
    "1 / safefft.sinc(t / pi) for t / sin(t), or safefft.special.exprel(x) for expm1(x) / x."
)
_BY_ZERO = Advice(
    "the divisor is 0. Write safefft.compress(z, p) for z / abs(z) ** (1 - p); otherwise clamp "
    "the divisor, or write torch.where(b != 0, safefft.div(a, b), 0)."
)
_MASKED_QUOTIENT = Advice("write safefft.div(a, b): its gradient is 0 where the result is masked.")


def _div_advice(failure: Failure) -> str | None:
    by_maker = {"norm": _BY_NORM, "vector_norm": _BY_NORM, "abs": _BY_ABS}
    advice = by_maker.get(failure.makers[-1] or "")
    is_0_by_0 = failure.value == 0 and len(failure.makers) > 1 and has_nan(failure.result)
    if is_0_by_0 and not advice and {"sin", "expm1"} & {*failure.makers}:
        return _WITH_A_LIMIT
    if failure.backward or failure.value != 0:
        return _MASKED_QUOTIENT if failure.backward else None
    return advice or (f"{_WITH_A_LIMIT} If it has none, {_BY_ZERO}" if is_0_by_0 else _BY_ZERO)


_LOG_OF_NEGATIVE = Advice(
    "the input is negative, where {name} is not real. Clamp it before the op, as in "
    "x.clamp(min=floor).{name}(); or, if a complex result is meant, write safefft.{name}(x + 0j)."
)
_OF_SOFTMAX = Advice("write log_softmax(x){scale} for {name}(softmax(x)).")
_LOG_OF_ZERO = Advice(
    "write safefft.log_abs(x, floor=...){scale}: it is {name}(max(abs(x), floor))."
)
_MASKED_LOG = Advice(
    "write safefft.{name}(x): its gradient is 0 where the result is masked, and eps= tapers it."
)


def _log_advice(failure: Failure) -> str:
    name = failure.name
    if isinstance(failure.value, float) and failure.value < 0:
        text = _LOG_OF_NEGATIVE if failure.is_weight else _CANCELLED
    elif failure.backward:
        text = _MASKED_LOG
    else:
        text = _OF_SOFTMAX if failure.makers[0] == "softmax" else _LOG_OF_ZERO
    return text.format(name=name, scale=f" / math.log({name[3:]})" if name[3:] else "")


_AT_ZERO = Advice(
    "write safefft.pow(x, {p}); its gradient is 0 at 0, and where the result is masked."
)
_AT_A_POLE = Advice(
    "the input is 0, where this is infinite. Clamp the input, or mask the result: "
    "torch.where(x != 0, safefft.{call}, 0)."
)
_MASKED = Advice("write safefft.{call}: its gradient is 0 where the result is masked.")


def _pow_advice(failure: Failure) -> str | None:
    p = failure.second
    if isinstance(p, float) and not p.is_integer() and (advice := _root_advice(failure)):
        return advice
    if isinstance(p, int | float) and p < 0 and not failure.backward and failure.value == 0:
        return _AT_A_POLE.format(call=f"pow(x, {p})")
    if failure.backward and (isinstance(p, Tensor) or is_steep(p)):
        return _AT_ZERO.format(p="p" if isinstance(p, Tensor) else p)
    return None


def _inverse_advice(failure: Failure) -> str | None:
    text = _MASKED if failure.backward else _AT_A_POLE if failure.value == 0 else None
    return text and text.format(call=f"{failure.name}(x)")


_ARC = Advice(
    "the derivative is infinite at ±1, and a clamp just inside gives a wrong gradient near them. "
    "For the angle between vectors u and v, write {angle}safefft.vector_angle(u, v). Otherwise "
    "write safefft.{name}(x.clamp(-1, 1)), whose gradient is 0 at ±1."
)


def _arc_advice(failure: Failure) -> str | None:
    angle = "pi / 2 - " if failure.name == "asin" else ""
    return (
        None if isinstance(failure.value, complex) else _ARC.format(name=failure.name, angle=angle)
    )


class Entry(NamedTuple):
    function: Callable[..., Any]
    # What to say where torch's op fails; or a function that chooses, and is asked about ours too.
    advice: Advice | Callable[[Failure], str | None] | None = None
    # Which calls have a gradient of 0 at 0, for want of a direction.
    has_kink: Condition = lambda *args, **kwargs: False
    pointwise: bool = True

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def takes_eps(self) -> bool:
        return takes_eps(self.function)


def _use(call: str) -> Advice:
    return Advice(f"write safefft.{call}: the same value, and a finite gradient.")


def _in_range(call: str) -> Advice:
    return Advice(f"write safefft.{call}, whose squares stay in range.")


_NORM = Advice(
    "write safefft.norm for torch.norm, or safefft.linalg.norm: their squares stay in range."
)
_SIGMOID = Advice("write safefft.sigmoid(z), which is finite where the real part is very negative.")
_SINC = Advice("write safefft.sinc(x), whose first and second derivatives are right at 0.")

_ENTRIES = [
    Entry(magnitude.abs, _use("abs(z)"), if_complex),
    Entry(magnitude.hypot, _use("hypot(x, y)"), always),
    Entry(magnitude.abs_pow, has_kink=lambda z, p, **_: p <= 1),
    Entry(magnitude.compress, has_kink=lambda z, p, **_: p < 1),
    Entry(magnitude.log_abs, has_kink=always),
    Entry(phase.angle, _use("angle(z)"), if_complex),
    Entry(phase.atan2, _use("atan2(y, x)"), always),
    Entry(phase.sgn, _use("sgn(z)"), if_complex),
    Entry(polar.polar, _use("polar(abs, angle)")),
    Entry(phase.wrap_phase),
    Entry(polar.to_polar),
    Entry(polar.modulate),
    Entry(polar.with_magnitude),
    Entry(arithmetic.sqrt, _root_advice, always),
    Entry(arithmetic.div, _div_advice),
    *[Entry(f, _log_advice) for f in (logarithm.log, logarithm.log2, logarithm.log10)],
    Entry(power.pow, _pow_advice, lambda input, exponent, **_: is_steep(exponent)),
    *[Entry(f, _inverse_advice) for f in (power.rsqrt, power.reciprocal)],
    Entry(sinc, _SINC),
    *[Entry(f, _arc_advice) for f in (arcs.asin, arcs.acos)],
    Entry(exponential.sigmoid, _SIGMOID),
    Entry(exponential.exprel),
    Entry(linalg.vector_norm, _in_range("linalg.vector_norm(x)"), always, pointwise=False),
    Entry(norm, _NORM, always, pointwise=False),
    Entry(normalize, _in_range("nn.functional.normalize(x)"), pointwise=False),
    Entry(linalg.norm, _NORM, is_of_vectors, pointwise=False),
]


def entry_of(name: str) -> Entry | None:
    """That of the op of ours that has this name, or replaces the torch function that has."""
    spellings = {n.replace(".", "_").strip("_"): p.function for p in POLICIES for n in p.replaces}
    for entry in _ENTRIES:
        if name == entry.name or spellings.get(name) is entry.function:
            return entry
    return None
