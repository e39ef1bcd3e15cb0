"""Explain autograd's complaints about in-place writes."""

import re
from collections.abc import Iterator

from torch import Tensor
from torch.autograd.graph import Node

from .._core import torch_internals
from .calls import Call, call_of
from .entries import Advice
from .sites import Scope
from .values import show_type
from .writes import Write, Writes

_TRANSFORM = re.compile(r"i?[rh]?fft[2n]?|i?stft")

_STEP_LATER = Advice(
    "run every backward() that needs these weights before the optimizer's step(), "
    "or run the forward pass again after it; detach() what is carried between steps."
)
_OUT_OF_PLACE = Advice(
    "write out of place (x = x / y for x /= y, torch.stack for filling a buffer, "
    "inplace=False), or write to a .clone()."
)
_OUR_TRANSFORM = Advice("Or use safefft.{name}, which does not save its input.")
_UNDER_NO_GRAD = Advice(
    "to change the stored values (initialising, pruning, clipping), "
    "write inside `with torch.no_grad():`."
)
_SPARE_THE_LEAF = Advice(
    "To compute with changed values and train through them, leave the leaf alone: "
    "write to `t.clone()`, or out of place (`w = weight * mask`, `t.scatter(...)`)."
)


def explain_overwrite(error: RuntimeError, node: Node | None, writes: Writes) -> str | None:
    """For "modified by an inplace operation": who saved the tensor, and who wrote to it."""
    call = call_of(node)
    if node is None or call is None or "modified by an inplace operation" not in str(error):
        return None
    for tensor in _suspects(node, call, str(error)):
        if write := writes.first_after(tensor, call.time):
            saved = f"{call.op} saved a tensor ({show_type(tensor)}) for its gradient"
            lines = [f"{saved}, and {write.op} then overwrote it.", *call.site.quote("saved at")]
            lines += [*write.site.quote("overwritten at"), f"Fix: {_overwrite_advice(call, write)}"]
            return "\n".join(lines)
    lines = [f"{call.op} saved the tensor, and code outside trace() then overwrote it."]
    return "\n".join(lines + call.site.quote("saved at"))


def _suspects(node: Node, call: Call, message: str) -> Iterator[Tensor]:
    """The tensors that `node` may have found changed, the surest first."""
    for name in dir(node):
        if not name.startswith("_raw_saved_"):
            continue
        try:
            getattr(node, name.removeprefix("_raw") if not call.op.custom else "saved_tensors")
        except RuntimeError:
            raw = getattr(node, name)
            for saved in raw if isinstance(raw, tuple) else (raw,):
                if (tensor := getattr(saved, "data", None)) is not None:
                    yield tensor
        except AttributeError:  # a Function that one of our ops used
            break
    # A write to a view hides its node inside another, which shows nothing of what it saved.
    for t in [given.tensor for given in call.inputs] + call.written:
        if not t.is_inference() and f"version {torch_internals.version_of(t)};" in message:
            yield t


def _overwrite_advice(call: Call, write: Write) -> str:
    if write.op.endswith(".step"):
        return _STEP_LATER
    if not _TRANSFORM.fullmatch(call.op.name) or call.op.ours:
        return _OUT_OF_PLACE
    name = call.op.name if "stft" in call.op.name else f"fft.{call.op.name}"
    return f"{_OUT_OF_PLACE} {_OUR_TRANSFORM.format(name=name)}"


def explain_leaf_write(
    error: RuntimeError, call: Call, target: Tensor, scope: Scope | None
) -> str | None:
    """For "a leaf Variable that requires grad is being used in an in-place operation"."""
    if "leaf Variable that requires grad" not in str(error):
        return None
    leaf = target if torch_internals.base_of(target) is None else torch_internals.base_of(target)
    name = (scope and scope.name_of(leaf)) or f"a leaf that requires grad ({show_type(leaf)})"
    headline = f"{call.op} wrote in place to {'' if leaf is target else 'a view of '}{name}."
    return "\n".join([headline, *call.site.quote("at"), f"Fix: {_UNDER_NO_GRAD}", _SPARE_THE_LEAF])
