"""What to write in place of a call that made a NaN or an infinity.

entries.py has the advice about the ops that safefft has. The rest is here.
"""

import math

import torch
from torch import Tensor

from .calls import Call
from .entries import Advice, Entry, Failure
from .values import Number, has_nan

_ALL_MASKED = Advice(
    "leave one position unmasked in every row, or mask with torch.finfo(dtype).min: "
    "inf - inf and 0 * inf are NaN."
)
_CUSTOM = Advice("guard {function} against this input.")
_LARGER_EPS = Advice(
    "the true gradient is too large for the dtype: pass a larger eps= {where} to taper it."
)
_ATANH = Advice(
    "atanh is finite only between -1 and 1. If the input is a tanh that has rounded to ±1, use the "
    "value from before the tanh. Otherwise mask before the op: "
    "torch.where(x.abs() < 1, x, 0).atanh()."
)
_EXP_RESULT = Advice("subtract the maximum first, or use torch.logsumexp, log_softmax or softplus.")
_EXP_GRADIENT = Advice(
    "clamp before exp, as in x.clamp(max=...).exp(): clamping or masking an infinite result "
    "afterwards leaves a NaN gradient."
)
_COMPLEX_EXP = Advice(
    "the result's size is exp(z.real), which overflows from a real part of {limit}. If a decay is "
    "meant, check the sign. If the scale cancels later, write (z - z.real.max()).exp(); to limit "
    "it, write torch.complex(z.real.clamp(max=...), z.imag).exp()."
)
_EQUAL_VALUES = Advice(
    "the gradient of the vectors divides by the gaps between the {0}. Noise that parts them gives "
    "a wrong gradient. Write the whole function: {1}; or torch.linalg.{2}, if values are enough."
)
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
_VARIANCES = {"std", "var", "std_mean", "var_mean", "cov"}
_ONE_SAMPLE = Advice(
    "{op} divides by the number of samples minus one, and there is only one sample. Pass "
    "correction=0; or, if there should be more, check dim and the size of the last batch."
)
_CASTS = {
    *("to", "type", "type_as", "as_tensor", "tensor", "asarray", "new_tensor", "copy", "setitem"),
    *("half", "bfloat16", "float", "double", "chalf", "cfloat", "cdouble"),
}
_CAST_RESULT = Advice(
    "the value does not fit {dtype}, which ends at {limit}: keep the wider dtype, or scale the "
    "value down before the cast."
)
_CAST_GRADIENT = Advice(
    "the gradient is cast back to the input's {dtype}, which ends at {limit}: keep that input in "
    "the wider dtype, or scale the loss down."
)
_EMPTY = Advice("check for an empty selection, whose mean is NaN, and for a sum that overflows.")
_NO_TARGET = Advice("check that some target is not ignore_index, and that the logits are modest.")
_KEEP_THE_LIMIT = Advice(
    "But where a function f of the magnitude r scales the direction, as in the mask "
    "tanh(r) * z / r, that gives a wrong gradient at 0. There, write "
    "safefft.map_magnitude(z, f)."
)
_FLOAT16 = Advice(
    "float16 ends at 65504: run this op in float32 or bfloat16, or scale its input down."
)
_UNDERFLOW = Advice(
    "float16 rounds sizes under 3e-8 to 0, so this 0 may be an underflow, which a floor would "
    "hide. Run the product that made it in float32: with .float() operands, under "
    "torch.autocast(device, enabled=False). If it is still 0, trace again."
)
_TOO_LARGE = Advice(
    "the {what} is too large for its dtype: look for a pole of {op} at this input, "
    "or for values that grow from step to step (too high a learning rate)."
)
_UNDEFINED = Advice(
    "{op} has no {what} at this input. If such elements are to be left out, replace them before "
    "the op, as in torch.where(is_valid, x, a_valid_value); they then get no gradient."
)

USE_PATCH = Advice("If you cannot edit that package, run it under `with safefft.patch():`.")


def advise(call: Call, bad: Tensor, value: Number | None, *, backward: bool, masked: bool) -> str:
    """One or two sentences for a call whose result or gradient is `bad` at the input `value`."""
    if masked:
        return _ALL_MASKED
    if call.op.custom:
        return _CUSTOM.format(function=f"{call.op}.{'backward' if backward else 'forward'}")
    if call.op.entry is None:
        return _for_torch_op(call, bad, backward) or _general(call, bad, backward)
    if (
        value == 0
        and call.op.pointwise
        and call.inputs
        and not backward
        and _may_have_underflowed(call)
    ):
        return _UNDERFLOW
    advice = _from_entry(call, call.op.entry, bad, value, backward)
    if advice and value == 0 and _may_be_polar(call):
        return f"{advice} {_KEEP_THE_LIMIT}"
    return advice or _general(call, bad, backward)


def where_to_pass_eps(call: Call) -> str:
    return "to safefft.patch" if call.patched else f"to safefft.{call.op.name}"


def _from_entry(
    call: Call, entry: Entry, bad: Tensor, value: Number | None, backward: bool
) -> str | None:
    if call.op.ours and backward:
        is_tapered = entry.takes_eps and not has_nan(bad)
        return _LARGER_EPS.format(where=where_to_pass_eps(call)) if is_tapered else None
    if not callable(entry.advice):
        return None if call.op.ours else entry.advice
    makers = [given.maker for given in call.inputs] or [None]
    second = call.argument(1, "exponent", "other")
    is_weight = makers[0] is None and any(given.requires_grad for given in call.inputs[:1])
    return entry.advice(Failure(entry.name, backward, value, makers, second, bad, is_weight))


def _may_have_underflowed(call: Call) -> bool:
    """Whether the last operand was made in float16. A softmax has advice of its own."""
    given, autocast = call.inputs[-1], call.autocast or (None, None)
    dtype = autocast[1] if given.maker in _CASTS and autocast[1] else given.tensor.dtype
    return dtype == torch.float16 and given.maker != "softmax"


def _may_be_polar(call: Call) -> bool:
    """Whether it takes a magnitude, or divides by one."""
    name, maker = call.op.name, call.inputs[-1].maker if call.inputs else None
    if name in ("div", "rdiv", "reciprocal"):
        return maker in ("abs", "hypot", "sqrt", "pow")
    exponent = call.argument(1, "exponent")
    is_root = isinstance(exponent, float) and abs(exponent) == 0.5
    return name == "hypot" or ((is_root or name in ("sqrt", "rsqrt")) and maker in ("add", "sum"))


def _for_torch_op(call: Call, bad: Tensor, backward: bool) -> str | None:
    name, limit = call.op.name, torch.finfo(bad.dtype).max
    if name == "exp" and bad.is_complex():
        return _COMPLEX_EXP.format(limit=f"{math.log(limit):.3g}")
    if name == "exp":
        return _EXP_GRADIENT if backward else _EXP_RESULT
    if name == "atanh" and not bad.is_complex():
        return _ATANH
    if name in _DECOMPOSITIONS and backward:
        return _EQUAL_VALUES.format(*_DECOMPOSITIONS[name])
    if name in _VARIANCES and not backward and call.inputs:
        x = call.inputs[0].tensor
        samples = x.shape[-1] if name == "cov" and x.dim() else x.numel() // bad.numel()
        return {0: _EMPTY, 1: _ONE_SAMPLE.format(op=name)}.get(samples)
    if name in _CASTS:
        text = _CAST_GRADIENT if backward else _CAST_RESULT
        return text.format(dtype=str(bad.dtype).removeprefix("torch."), limit=f"{limit:.5g}")
    return {"mean": _EMPTY, "cross_entropy": _NO_TARGET}.get(name)


def _general(call: Call, bad: Tensor, backward: bool) -> str:
    if bad.dtype in (torch.float16, torch.complex32):
        return _FLOAT16
    # A complex overflow often leaves a NaN in the other part.
    if has_nan(bad) and not (bad.is_complex() and bad.isinf().any()):
        return _UNDEFINED.format(op=call.op, what="derivative" if backward else "value")
    return _TOO_LARGE.format(op=call.op, what="gradient" if backward else "result")
