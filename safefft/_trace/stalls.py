"""Warnings of gradients that are finite and useless: all zero, or too large to square."""

from .advice import where_to_pass_eps
from .calls import Call
from .entries import Advice
from .values import peak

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
