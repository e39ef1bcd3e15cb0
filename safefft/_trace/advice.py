"""What to write in place of a call that made a NaN or an infinity.

Advice about an op that safefft has stands beside that op. The rest is here.
"""

import torch
from torch import Tensor

from .._core.catalog import Advice, Failure
from .calls import Call
from .values import Number, has_nan

_ALL_MASKED = Advice(
    "leave one position unmasked in every row, or mask with torch.finfo(dtype).min: "
    "inf - inf and 0 * inf are NaN."
)
_CUSTOM = Advice("guard {function} against this input.")
_LARGER_EPS = Advice(
    "the true gradient is too large for the dtype: pass a larger eps= {where} to taper it."
)
_EDGE_OF_DOMAIN = Advice(
    "clamp the input to just inside [-1, 1]: the derivative is infinite at the ends."
)
_EXP_RESULT = Advice("subtract the maximum first, or use torch.logsumexp, log_softmax or softplus.")
_EXP_GRADIENT = Advice(
    "clamp before exp, as in x.clamp(max=...).exp(): clamping or masking an infinite result "
    "afterwards leaves a NaN gradient."
)
_OTHERS = {
    **dict.fromkeys(("acos", "asin", "atanh"), _EDGE_OF_DOMAIN),
    "mean": Advice(
        "check for an empty selection, whose mean is NaN, and for a sum that overflows."
    ),
    "cross_entropy": Advice(
        "check that some target is not ignore_index, and that the logits are modest."
    ),
}
_FLOAT16 = Advice(
    "float16 ends at 65504: run this op in float32 or bfloat16, or scale its input down."
)
_TOO_LARGE = Advice(
    "the {what} is too large for its dtype: look for a pole of {op} at this input, "
    "or for values that grow from step to step (too high a learning rate)."
)
_UNDEFINED = Advice("{op} has no {what} at this input: clamp or mask the input before the op.")

USE_PATCH = Advice("If you cannot edit that package, run it under `with safefft.patch():`.")


def advise(call: Call, bad: Tensor, value: Number | None, *, backward: bool, masked: bool) -> str:
    """One or two sentences for a call whose result or gradient is `bad` at the input `value`."""
    if masked:
        return _ALL_MASKED
    if call.op.custom:
        return _CUSTOM.format(function=f"{call.op}.{'backward' if backward else 'forward'}")
    return _for_the_op(call, bad, value, backward) or _general(call, bad, backward)


def where_to_pass_eps(call: Call) -> str:
    return "to safefft.patch" if call.patched else f"to safefft.{call.op.name}"


def _for_the_op(call: Call, bad: Tensor, value: Number | None, backward: bool) -> str | None:
    op, entry = call.op, call.op.entry
    if op.name == "exp":
        return _EXP_GRADIENT if backward else _EXP_RESULT
    if entry is None:
        return _OTHERS.get(op.name)
    if op.ours and backward:
        is_tapered = entry.takes_eps and not has_nan(bad)
        return _LARGER_EPS.format(where=where_to_pass_eps(call)) if is_tapered else None
    if not callable(entry.advice):
        return None if op.ours else entry.advice
    makers = [given.maker for given in call.inputs] or [None]
    second = call.argument(1, "exponent", "other")
    return entry.advice(Failure(entry.name, backward, value, makers, second))


def _general(call: Call, bad: Tensor, backward: bool) -> str:
    if bad.dtype in (torch.float16, torch.complex32):
        return _FLOAT16
    if has_nan(bad):
        return _UNDEFINED.format(op=call.op, what="derivative" if backward else "value")
    return _TOO_LARGE.format(op=call.op, what="gradient" if backward else "result")
