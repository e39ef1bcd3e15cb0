"""Warnings of gradients that are finite and useless: tapered, all zero, or too large to square."""

import math

import torch
from torch import Tensor

from .._core.catalog import Advice
from .advice import where_to_pass_eps
from .calls import Call
from .values import in_double, peak

_SMALLER_EPS = Advice(
    "If data this small is meant, pass {keyword}={eps} (to safefft.patch, for patched code), "
    "or scale the data up."
)
_LEAVE_ZERO = Advice(
    "Start from small random values; or take a magnitude with safefft.to_polar, whose gradient "
    "leads away from 0."
)
_LARGER_EPS = Advice("Pass a larger eps= {where}, such as 1e-6 of the size of your data.")
_CLIP_SAFELY = Advice(
    "Clip with safefft.nn.utils.clip_grad_norm_, whose norm cannot overflow; patch() puts it in "
    "the place of torch's."
)
_USE_OURS = Advice("Near a pole, use safefft's op, with an eps that tapers it.")


def taper_warning(op: str, keyword: str, eps: float | Tensor, sizes: Tensor) -> str | None:
    """What to tell the user if most non-zero inputs of one of our ops lie under its eps."""
    limits = in_double(torch.as_tensor(eps, dtype=torch.double, device="cpu"))
    sizes, limits = torch.broadcast_tensors(in_double(sizes), limits)
    under = (sizes > 0) & (sizes < limits)
    count, non_zero = int(under.sum()), int((sizes > 0).sum())
    if 2 * count <= non_zero:
        return None
    typical = sizes[under].median().item()
    return (
        f"safefft.{op}: {count / non_zero:.0%} of the non-zero inputs lie under its {keyword} of "
        f"{limits[under].max().item():.3g} (their median size is {typical:.3g}), so their "
        f"gradients are tapered. {_SMALLER_EPS.format(keyword=keyword, eps=_smaller_eps(typical))}"
    )


def _smaller_eps(size: float) -> str:
    """An eps that leaves data of this size alone."""
    return f"{10.0 ** (math.floor(math.log10(size)) - 3):.0e}"


def is_stuck_at_zero(call: Call) -> bool:
    """Whether a call that passed on no gradient did so because all of its input is at a kink."""
    entry = call.op.entry
    if entry is None or not call.inputs or not entry.has_kink(*call.args, **call.kwargs):
        return False
    trained = [given for given in call.inputs if given.requires_grad]
    return all(
        given.intact and given.tensor.numel() and not peak(given.tensor) for given in trained
    )


def zero_warning(call: Call) -> str:
    return (
        f"the whole input of {call.op} is 0, where its gradient is 0, so nothing before it learns "
        f"from this term. {_LEAVE_ZERO}"
    )


def spike_warning(size: float, steepest: Call | None, gain: float) -> str:
    message = (
        f"a gradient of {size:.3g} reached the leaves. It is finite, but its square is not, which "
        "makes torch's clip_grad_norm_ zero every gradient, and can stop Adam from ever updating a "
        f"weight again. {_CLIP_SAFELY}"
    )
    if steepest is None:
        return message
    advice = _USE_OURS
    if steepest.op.ours and steepest.op.entry and steepest.op.entry.takes_eps:
        advice = _LARGER_EPS.format(where=where_to_pass_eps(steepest))  # type: ignore[assignment]
    return (
        f"{message} The steepest op on its way was {steepest.op}, here, which multiplied it by "
        f"{gain:.3g}. {advice}"
    )
