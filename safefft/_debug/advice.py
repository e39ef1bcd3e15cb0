"""What to write in place of an op that made a NaN or an infinity."""

import torch
from torch import Tensor

from .calls import Call
from .values import Number, has_nan

_DROP_INS = {
    "abs": "safefft.abs(z)",
    "angle": "safefft.angle(z)",
    "sgn": "safefft.sgn(z)",
    "atan2": "safefft.atan2(y, x)",
    "hypot": "safefft.hypot(x, y)",
    "polar": "safefft.polar(abs, angle)",
    "norm": "safefft.linalg.vector_norm(x)",
    "vector_norm": "safefft.linalg.vector_norm(x)",
    "normalize": "safefft.nn.functional.normalize(x)",
}
_LOGARITHMS = ("log", "log2", "log10")
_NORMS = ("norm", "vector_norm")
_EDGE_OF_DOMAIN = "clamp the input to just inside [-1, 1]: the derivative is infinite at the ends."
_SPREAD = "write safefft.sqrt(x.var(...)): a standard deviation of 0 has no derivative."
_OTHERS = {
    "acos": _EDGE_OF_DOMAIN,
    "asin": _EDGE_OF_DOMAIN,
    "atanh": _EDGE_OF_DOMAIN,
    "std": _SPREAD,
    "exp": "subtract the maximum first, or use torch.logsumexp, log_softmax or softplus.",
    "mean": "check for an empty selection, whose mean is NaN, and for a sum that overflows.",
    "cross_entropy": "check that some target is not ignore_index, and that the logits are modest.",
    "rsqrt": "add a small constant to the input, or clamp it: rsqrt is infinite at 0.",
    "reciprocal": "keep the input away from 0, or write safefft.div(1, x) and mask the result.",
}


def advise(call: Call, bad: Tensor, value: Number | None, *, backward: bool, masked: bool) -> str:
    """One or two sentences for a call whose result or gradient is `bad` at the input `value`."""
    if masked:
        return (
            "leave one position unmasked in every row, or mask with torch.finfo(dtype).min: "
            "inf - inf and 0 * inf are NaN."
        )
    if call.op.custom:
        return f"guard {call.op}.{'backward' if backward else 'forward'} against this input."
    advice = _replacement(call, value, backward) or _general(call, bad, backward)
    if call.site.package_line and "safefft." in advice and not call.op.ours:
        advice += " If you cannot edit that package, run it under `with safefft.patch():`."
    return advice


def _replacement(call: Call, value: Number | None, backward: bool) -> str | None:
    name = call.op.name
    makers = [given.maker for given in call.inputs] or [None]
    exponent = call.argument(1, "exponent") if name == "pow" else None
    is_root = name == "sqrt" or (isinstance(exponent, float) and 0 < exponent < 1)

    if (is_root or name in _LOGARITHMS) and isinstance(value, float) and value < 0:
        return (
            f"the input is negative, where {name} is not real. Clamp it before the op: "
            "masking the result afterwards leaves a NaN gradient."
        )
    if name in ("div", "rdiv") and not backward and value == 0:
        if makers[-1] in _NORMS:
            return "write safefft.nn.functional.normalize(x, dim=...), which is 0 at 0."
        if makers[-1] == "abs":
            return "write safefft.sgn(z) for z / abs(z); it is 0 at 0."
        return (
            "the divisor is 0. Write safefft.nn.functional.normalize(x) for x / x.norm(), "
            "safefft.sgn(z) for z / abs(z), safefft.compress(z, p) for z / abs(z) ** (1 - p); "
            "otherwise clamp the divisor."
        )
    if name in _LOGARITHMS and (not backward or makers[0] == "abs"):
        if makers[0] == "softmax":
            return "write log_softmax(x) for log(softmax(x))."
        return "write safefft.log_abs(z, floor=...), which is log(max(abs(z), floor))."

    if call.op.ours:
        if backward and name in (*_DROP_INS, "sqrt", "pow", "log", "div"):
            return "the true gradient is too large for the dtype: pass a larger eps= to taper it."
        return None
    if name in _DROP_INS:
        return f"write {_DROP_INS[name]}: the same value, and a finite gradient."
    if is_root and makers[0] == "abs":
        p = exponent or 0.5
        return f"write safefft.abs_pow(z, {p}) for abs(z) ** {p}; its gradient is 0 at 0."
    if name == "sqrt":
        return "write safefft.sqrt(x), or safefft.hypot(a, b) for sqrt(a**2 + b**2)."
    if is_root:
        return f"write safefft.pow(x, {exponent}); its gradient is 0 at 0."
    if name in _LOGARITHMS:
        return "write safefft.log(x, eps=...) to taper the gradient, or safefft.log_abs(x)."
    if name in ("div", "rdiv") and backward:
        return "write safefft.div(a, b): its gradient is finite, and 0 where the result is masked."
    return _OTHERS.get(name)


def _general(call: Call, bad: Tensor, backward: bool) -> str:
    if bad.dtype in (torch.float16, torch.complex32):
        return "float16 ends at 65504: run this op in float32 or bfloat16, or scale its input down."
    if not has_nan(bad):
        what = "gradient" if backward else "result"
        return (
            f"the {what} is too large for its dtype: look for a pole of {call.op} at this input, "
            "or for values that grow from step to step (too high a learning rate)."
        )
    what = "derivative" if backward else "value"
    return f"{call.op} has no {what} at this input: clamp or mask the input before the op."
