"""Warnings of gradients that are finite and useless: all zero, or too large to square."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.autograd.graph import Node

from .._patch.policy import is_steep
from .calls import Call, graph_of
from .values import is_dense, peak

_LEAVE_ZERO = (
    "Start from small random values; or take a magnitude with safefft.to_polar(z).magnitude, "
    "whose gradient leads away from 0."
)
_LARGER_EPS = "Pass a larger eps= {}, such as 1e-6 of the size of your data."
_CLIP_SAFELY = (
    "Clip with safefft.nn.utils.clip_grad_norm_, whose norm cannot overflow; patch() puts it in "
    "the place of torch's."
)
_USE_OURS = "Near a pole, use safefft's op, with an eps that tapers it."


class Stalls:
    """Finds the calls of one backward pass whose zeros stop all learning before them."""

    def __init__(self) -> None:
        self._stuck: list[Call] = []  # their whole input is 0
        self._suspects: dict[Node, Call] = {}  # most of it is, and the loss wants that larger

    def after(self, call: Call, node: Node, grads: Sequence[Tensor | None], is_idle: bool) -> None:
        """`grads` came into the node. If it `is_idle`, it passed on a gradient of zeros."""
        has_kink, is_power = _has_kink(call), call.op.name in ("pow", "square", "abs_pow")
        if not (has_kink or is_power) or (grad := grads[0]) is None or not is_dense(grad):
            return
        trained = [x.tensor if x.intact else torch.empty(0) for x in call.inputs if x.requires_grad]
        if not trained or any(2 * x.count_nonzero() >= x.numel() for x in trained):
            return
        if has_kink and is_idle and peak(grad) > 0 and not any(map(peak, trained)):
            self._stuck.append(call)
        elif grad.shape == trained[0].shape and (grad.real[trained[0] == 0] < 0).any():
            self._suspects[node] = call

    def warnings(self, idle_leaves: set[Node]) -> Iterator[tuple[Call, str]]:
        text = "{} input of {} is 0, where its gradient is 0, so {}. " + _LEAVE_ZERO
        for call in self._stuck:
            yield call, text.format("the whole", call.op, "nothing before it learns from this term")
        for node, call in self._suspects.items() if idle_leaves and not self._stuck else ():
            if not idle_leaves.isdisjoint(graph_of([node])):
                result = "a leaf before it got a gradient of only zeros, and training stalls"
                yield call, text.format("most of the", call.op, result)


def _has_kink(call: Call) -> bool:
    """Whether its gradient at 0 is 0, for want of a direction."""
    name = call.op.name
    if name in ("abs", "angle", "sgn"):
        return any(given.tensor.is_complex() for given in call.inputs)
    if name in ("pow", "abs_pow", "compress"):
        p = call.argument(1, "exponent", "p")
        return is_steep(p) or (name == "abs_pow" and p == 1)
    return name in ("hypot", "atan2", "log_abs", "sqrt", "norm", "vector_norm")


def spike_warning(size: float, steepest: Call | None, gain: float) -> str:
    message = (
        f"a gradient of {size:.3g} reached the leaves. It is finite, but its square is not, which "
        "makes torch's clip_grad_norm_ zero every gradient, and can stop Adam from ever updating a "
        f"weight again. {_CLIP_SAFELY}"
    )
    if steepest is None:
        return message
    advice = _LARGER_EPS.format(steepest.where_to_pass_eps) if steepest.op.takes_eps else _USE_OURS
    return (
        f"{message} The steepest op on its way was {steepest.op}, here, which multiplied it by "
        f"{gain:.3g}. {advice}"
    )
