"""Which lines have written to a tensor in place, and so what is behind autograd's complaints."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage
from torch.autograd.graph import Node
from torch.optim import Optimizer

from .._core import torch_internals
from .calls import Call, call_of, clock
from .sites import Scope, Site
from .values import is_finite, show_type, storage_of

_TRANSFORM = re.compile(r"i?[rh]?fft[2n]?|i?stft")

_STEP_LATER = (
    "run every backward() that needs these weights before the optimizer's step(), "
    "or run the forward pass again after it; detach() what is carried between steps."
)
_OUT_OF_PLACE = (
    "write out of place (x = x / y for x /= y, torch.stack for filling a buffer, "
    "inplace=False), or write to a .clone()."
)
_OUR_TRANSFORM = "Or use safefft.{name}, which does not save its input."
_UNDER_NO_GRAD = (
    "to change the stored values (initialising, pruning, clipping), "
    "write inside `with torch.no_grad():`."
)
_SPARE_THE_LEAF = (
    "To compute with changed values and train through them, leave the leaf alone: "
    "write to `t.clone()`, or out of place (`w = weight * mask`, `t.scatter(...)`)."
)


class Write(NamedTuple):
    op: str
    site: Site
    time: int


class Writes:
    """Logs by storage, so that a write through a view counts."""

    def __init__(self) -> None:
        self._logs: WeakKeyDictionary[UntypedStorage, deque[Write]] = WeakKeyDictionary()
        # Each weight's latest step, and whether it was finite before its first.
        self._steps: WeakKeyDictionary[UntypedStorage, tuple[Write, bool]] = WeakKeyDictionary()

    def record(self, tensor: Tensor, write: Write) -> None:
        log = self._logs.setdefault(storage_of(tensor), deque(maxlen=256))
        if log and log[-1][:2] == write[:2]:
            log.pop()  # a loop takes one entry
        log.append(write)

    def record_step(self, optimizer: Optimizer, site: Site) -> None:
        """Note a step that is about to be taken."""
        step = Write(f"{type(optimizer).__name__}.step", site, next(clock))
        for group in optimizer.param_groups:
            for weight in group["params"]:
                last = self._steps.get(storage := storage_of(weight))
                self._steps[storage] = step, last[1] if last else is_finite(weight)

    def first_after(self, tensor: Tensor, time: int) -> Write | None:
        storage = storage_of(tensor)
        writes = [*self._logs.get(storage, ()), *self._steps.get(storage, ())[:1]]
        return min((w for w in writes if w.time > time), key=lambda w: w.time, default=None)

    def step_that_spoiled(self, weight: Tensor) -> Write | None:
        step, was_finite = self._steps.get(storage_of(weight), (None, False))
        return step if was_finite else None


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
