"""What to write in place of a call that made a NaN or an infinity.

A test follows each sentence here, and checks the gradient that results.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._patch.policy import is_steep
from .calls import Call
from .values import Number, has_nan


class Failure(NamedTuple):
    call: Call
    bad: Tensor  # its result or gradient
    value: Number | None  # the input there; for a division, the divisor
    backward: bool

    @property
    def makers(self) -> list[str | None]:
        """The op that each tensor argument came from."""
        return [given.maker for given in self.call.inputs] or [None]

    @property
    def is_negative(self) -> bool:
        return isinstance(self.value, float) and self.value < 0


def advise(failure: Failure, is_masked: bool) -> str:
    call, _, value, backward = failure
    if is_masked:
        return (
            "leave one position unmasked in every row, or mask with torch.finfo(dtype).min: "
            "inf - inf and 0 * inf are NaN."
        )
    if call.op.custom:
        return f"guard {call.op}.{'backward' if backward else 'forward'} against this input."
    if value == 0 and not backward and _may_have_underflowed(call):
        return (
            "float16 rounds sizes under 3e-8 to 0, so this 0 may be an underflow, which a floor "
            "would hide. Run the product that made it in float32: with .float() operands, under "
            "torch.autocast(device, enabled=False). If it is still 0, trace again."
        )
    advice = _use_ours(failure)
    if advice and value == 0 and _may_be_polar(failure):
        return (
            f"{advice} But where a function f of the magnitude r scales the direction, as in the "
            "mask tanh(r) * z / r, that gives a wrong gradient at 0. There, write "
            "safefft.map_magnitude(z, f)."
        )
    return advice or _for_other_op(failure) or _general(failure)


def _may_have_underflowed(call: Call) -> bool:
    """Whether a pole's last operand was made in float16. A softmax has advice of its own."""
    if call.op.name not in _AT_POLES or not call.inputs:
        return False
    given = call.inputs[-1]
    dtype = call.autocast[1] if given.maker in _CASTS and call.autocast else given.tensor.dtype
    return dtype == torch.float16 and given.maker != "softmax"


def _may_be_polar(failure: Failure) -> bool:
    """Whether it takes a magnitude, or divides by one."""
    name, maker = failure.call.op.name, failure.makers[-1]
    if name in ("div", "rdiv", "reciprocal"):
        return maker in ("abs", "hypot", "sqrt", "pow")
    exponent = failure.call.argument(1, "exponent")
    is_root = isinstance(exponent, float) and abs(exponent) == 0.5
    return name == "hypot" or ((is_root or name in ("sqrt", "rsqrt")) and maker in ("add", "sum"))


def _use_ours(failure: Failure) -> str | None:
    """For the ops that safefft has."""
    call, name = failure.call, failure.call.op.name
    if call.op.ours and failure.backward:
        if not call.op.takes_eps or has_nan(failure.bad):
            return None
        return (
            "the true gradient is too large for the dtype: pass a larger eps= "
            f"{call.where_to_pass_eps} to taper it."
        )
    if name in _AT_POLES:
        return _AT_POLES[name](failure)
    return None if call.op.ours else _REPLACEMENTS.get(name)


_SAME = "write safefft.{}: the same value, and a finite gradient."
_REPLACEMENTS = {
    **{name: _SAME.format(f"{name}(z)") for name in ("abs", "angle", "sgn")},
    "hypot": _SAME.format("hypot(x, y)"),
    "atan2": _SAME.format("atan2(y, x)"),
    "polar": _SAME.format("polar(abs, angle)"),
    "sinc": "write safefft.sinc(x), whose first and second derivatives are right at 0.",
    "sigmoid": "write safefft.sigmoid(z), which is finite where the real part is very negative.",
    "vector_norm": "write safefft.linalg.vector_norm(x), whose squares stay in range.",
    "normalize": "write safefft.nn.functional.normalize(x), whose squares stay in range.",
    "norm": (
        "write safefft.norm for torch.norm, or safefft.linalg.norm: their squares stay in range."
    ),
}
_CANCELLED = (
    "the input is wrong: it is negative, and forcing it into range would only hide that. A "
    "difference such as mean(x ** 2) - mean(x) ** 2 loses its digits to cancellation: write it "
    "with no subtraction, or in float64. Make a network's output positive with softplus."
)


def _for_root(failure: Failure, exponent: float | None = None) -> str | None:
    """For `sqrt`, and `pow` with a fraction for its exponent."""
    maker, p = failure.makers[0], exponent or 0.5
    if failure.is_negative:
        name, rest = ("pow", f", {p}") if exponent else ("sqrt", "")
        text = (
            "the input is negative, where its root is not real. Clamp it before the op, as in "
            f"safefft.{name}(x.clamp(min=0){rest}); or, if a complex root is meant, as for "
            f"evanescent waves, write safefft.{name}(x + 0j{rest})."
        )
        return f"{text} If it should never be, {_CANCELLED}" if maker == "sub" else text
    if failure.backward and maker == "abs" and 0 < p < 1:
        return f"write safefft.abs_pow(z, {p}) for abs(z) ** {p}; its gradient is 0 at 0."
    if failure.backward and not exponent:
        return "write safefft.sqrt(x), or safefft.hypot(a, b) for sqrt(a**2 + b**2)."
    return None


def _for_power(failure: Failure) -> str | None:
    p = failure.call.argument(1, "exponent")
    if isinstance(p, float) and not p.is_integer() and (advice := _for_root(failure, p)):
        return advice
    if failure.backward and (isinstance(p, Tensor) or is_steep(p)):
        call = f"pow(x, {'p' if isinstance(p, Tensor) else p})"
        return f"write safefft.{call}; its gradient is 0 at 0, and where the result is masked."
    return _for_inverse(failure, f", {p}") if isinstance(p, int | float) and p < 0 else None


def _for_inverse(failure: Failure, rest: str = "") -> str | None:
    call = f"safefft.{failure.call.op.name}(x{rest})"
    if failure.backward:
        return f"write {call}: its gradient is 0 where the result is masked."
    if failure.value == 0:
        return (
            "the input is 0, where this is infinite. Clamp the input, or mask the result: "
            f"torch.where(x != 0, {call}, 0)."
        )
    return None


def _for_quotient(failure: Failure) -> str | None:
    makers = failure.makers
    is_0_by_0 = failure.value == 0 and len(makers) > 1 and has_nan(failure.bad)
    keep_the_limit = (
        "keep the limit of this 0 / 0: write safefft.sinc(t / pi) for sin(t) / t, "
        "1 / safefft.sinc(t / pi) for t / sin(t), or safefft.special.exprel(x) for expm1(x) / x."
    )
    if is_0_by_0 and {"sin", "expm1"} & {*makers} and makers[-1] not in ("abs", *_NORMS):
        return keep_the_limit
    if failure.backward:
        return "write safefft.div(a, b): its gradient is 0 where the result is masked."
    if failure.value != 0:
        return None
    if makers[-1] == "abs":
        return "write safefft.sgn(z) for z / abs(z); it is 0 at 0."
    if makers[-1] in _NORMS:
        return (
            "write safefft.nn.functional.normalize(v, dim=...), which is 0 at 0. That loses the "
            "limit if the direction is then scaled by a function of t = v.norm(), as in a "
            "rotation. There, write v * safefft.sinc(t / pi) for sin(t) * v / t, and "
            "safefft.sinc(t / (2 * pi)) ** 2 / 2 for (1 - cos(t)) / t ** 2."
        )
    text = (
        "the divisor is 0. Write safefft.compress(z, p) for z / abs(z) ** (1 - p); otherwise clamp "
        "the divisor, or write torch.where(b != 0, safefft.div(a, b), 0)."
    )
    return f"{keep_the_limit} If it has none, {text}" if is_0_by_0 else text


def _for_logarithm(failure: Failure) -> str:
    name, maker = failure.call.op.name, failure.makers[0]
    if failure.is_negative and maker is None and failure.call.inputs[0].requires_grad:  # a weight
        return (
            f"the input is negative, where {name} is not real. Clamp it before the op, as in "
            f"x.clamp(min=floor).{name}(); or, if a complex result is meant, write "
            f"safefft.{name}(x + 0j)."
        )
    if failure.is_negative:
        return _CANCELLED
    if failure.backward:
        return (
            f"write safefft.{name}(x): its gradient is 0 where the result is masked, and eps= "
            "tapers it."
        )
    scale = f" / math.log({name[3:]})" if name[3:] else ""
    if maker == "softmax":
        return f"write log_softmax(x){scale} for {name}(softmax(x))."
    return f"write safefft.log_abs(x, floor=...){scale}: it is {name}(max(abs(x), floor))."


def _for_arc(failure: Failure) -> str | None:
    if isinstance(failure.value, complex):
        return None
    name = failure.call.op.name
    angle = "pi / 2 - " if name == "asin" else ""
    return (
        "the derivative is infinite at ±1, and a clamp just inside gives a wrong gradient near "
        f"them. For the angle between vectors u and v, write {angle}safefft.vector_angle(u, v). "
        f"Otherwise write safefft.{name}(x.clamp(-1, 1)), whose gradient is 0 at ±1."
    )


_AT_POLES: dict[str, Callable[[Failure], str | None]] = {
    "sqrt": _for_root,
    "pow": _for_power,
    **dict.fromkeys(("rsqrt", "reciprocal"), _for_inverse),
    **dict.fromkeys(("div", "rdiv"), _for_quotient),
    **dict.fromkeys(("log", "log2", "log10"), _for_logarithm),
    **dict.fromkeys(("asin", "acos"), _for_arc),
}
_NORMS = "norm", "vector_norm"
_VARIANCES = {"std", "var", "std_mean", "var_mean", "cov"}
_CASTS = {
    *("to", "type", "type_as", "as_tensor", "tensor", "asarray", "new_tensor", "copy", "setitem"),
    *("half", "bfloat16", "float", "double", "chalf", "cfloat", "cdouble"),
}
_TIED = "eigenvalues, and two of those are equal"
_OF_EIGH = (
    "safefft.linalg.map_eigenvalues(A, f) for U f(w) U.mH; "
    "safefft.linalg.principal_eigh(A, k) for the leading vectors"
)
_SINGULAR = "singular values, and two of those are equal, or one is 0"
_OF_SVD = _SINGULAR, "safefft.linalg.map_singular_values(A, f) for U f(S) Vh", "svdvals"
_DECOMPOSITIONS = {
    "linalg_eigh": (_TIED, _OF_EIGH, "eigvalsh"),
    "linalg_eig": (_TIED, "torch.linalg.matrix_exp or solve", "eigvals"),
    **dict.fromkeys(("linalg_svd", "svd_lowrank", "pca_lowrank"), _OF_SVD),
}


def _for_other_op(failure: Failure) -> str | None:
    call, bad, _, backward = failure
    name, limit, samples = call.op.name, torch.finfo(bad.dtype).max, None
    if name == "exp" and bad.is_complex():
        return (
            "the result's size is exp(z.real), which overflows from a real part of "
            f"{math.log(limit):.3g}. If a decay is meant, check the sign. If the scale cancels "
            "later, write (z - z.real.max()).exp(); to limit it, write "
            "torch.complex(z.real.clamp(max=...), z.imag).exp()."
        )
    if name == "exp" and backward:
        return (
            "clamp before exp, as in x.clamp(max=...).exp(): clamping or masking an infinite "
            "result afterwards leaves a NaN gradient."
        )
    if name == "exp":
        return "subtract the maximum first, or use torch.logsumexp, log_softmax or softplus."
    if name == "atanh" and not bad.is_complex():
        return (
            "atanh is finite only between -1 and 1. If the input is a tanh that has rounded to ±1, "
            "use the value from before the tanh. Otherwise mask before the op: "
            "torch.where(x.abs() < 1, x, 0).atanh()."
        )
    if name in _DECOMPOSITIONS and backward:
        values, whole, only_values = _DECOMPOSITIONS[name]
        return (
            f"the gradient of the vectors divides by the gaps between the {values}. Noise that "
            f"parts them gives a wrong gradient. Write the whole function: {whole}; or "
            f"torch.linalg.{only_values}, if values are enough."
        )
    if name in _CASTS:
        dtype = f"{str(bad.dtype).removeprefix('torch.')}, which ends at {limit:.5g}"
        if backward:
            return (
                f"the gradient is cast back to the input's {dtype}: keep that input in the wider "
                "dtype, or scale the loss down."
            )
        return (
            f"the value does not fit {dtype}: keep the wider dtype, or scale the value down before "
            "the cast."
        )
    if name in _VARIANCES and not backward and call.inputs:
        x = call.inputs[0].tensor
        samples = x.shape[-1] if name == "cov" and x.dim() else x.numel() // bad.numel()
    if samples == 1:
        return (
            f"{name} divides by the number of samples minus one, and there is only one sample. "
            "Pass correction=0; or, if there should be more, check dim and the size of the last "
            "batch."
        )
    if name == "mean" or samples == 0:
        return "check for an empty selection, whose mean is NaN, and for a sum that overflows."
    if name == "cross_entropy":
        return "check that some target is not ignore_index, and that the logits are modest."
    return None


def _general(failure: Failure) -> str:
    call, bad, _, backward = failure
    if bad.dtype in (torch.float16, torch.complex32):
        return "float16 ends at 65504: run this op in float32 or bfloat16, or scale its input down."
    # A complex overflow often leaves a NaN in the other part.
    if has_nan(bad) and not (bad.is_complex() and bad.isinf().any()):
        return (
            f"{call.op} has no {'derivative' if backward else 'value'} at this input. If such "
            "elements are to be left out, replace them before the op, as in "
            "torch.where(is_valid, x, a_valid_value); they then get no gradient."
        )
    return (
        f"the {'gradient' if backward else 'result'} is too large for its dtype: look for a pole "
        f"of {call.op} at this input, or for values that grow from step to step (too high a "
        "learning rate)."
    )
