"""Why a tensor has no gradient: what the tracer notes, and the sentence made from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge
from torch.utils.weak import WeakIdKeyDictionary

from .._core import torch_internals
from .calls import Call, call_of, clock, graph_of, is_leaf
from .sites import Site
from .values import grad_fn_of

_DETACHING = {
    "detach": ".detach()",
    "data": ".data",
    "tensor": "torch.tensor()",
    "item": ".item()",
    "tolist": ".tolist()",
    **{name: f"{name}, which has no gradient," for name in ("argmax", "argmin")},
    **dict.fromkeys(("long", "int"), "a cast to integers"),
}
_KEEP, _MOVE = "keep it in the graph", "move that line out of the block"
_USE_TRACE = "run the step under `with safefft.trace():` and ask again"


class Cut(NamedTuple):
    """A place where a value left the graph."""

    by: str | None  # None for no_grad
    site: Site

    def __str__(self) -> str:
        if self.by:
            return f"detached by {self.by} at {self.site}"
        return f"made under torch.no_grad() or inference mode at {self.site}"

    @property
    def advice(self) -> str:
        return _KEEP if self.by else _MOVE


class _Backward(NamedTuple):
    time: int
    site: Site
    accumulates: bool  # whether it was to fill .grad


@dataclass
class _Leaf:
    used: int = 0  # when it last entered a graph
    reached: _Backward | None = None  # the last call whose graph held it
    # Each cut downstream of it, and whether anything had been computed from it before the cut.
    cuts: dict[Cut, bool] = field(default_factory=dict)


class _History:
    """What tracing has seen. It outlives the block, but keeps no tensor alive."""

    def __init__(self) -> None:
        self.leaves: Any = WeakIdKeyDictionary()  # a _Leaf for each
        self.cuts_behind: Any = WeakIdKeyDictionary()  # for tensors outside the graph
        self.rejoined: set[Cut] = set()  # cuts whose values were then used in a graph
        self.last_backward: _Backward | None = None

    def leaf(self, tensor: Tensor) -> _Leaf:
        return self.leaves.get(tensor) or self.leaves.setdefault(tensor, _Leaf())

    def note_call(self, call: Call, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        tracked = [tensor for tensor in inputs if tensor.requires_grad]
        outside = [x for x in inputs if grad_fn_of(x) is None] if self.cuts_behind else []
        cuts = [cut for tensor in outside for cut in self.cuts_behind.get(tensor, ())]
        if torch.is_grad_enabled() and any(map(grad_fn_of, outputs)):
            self.rejoined.update(cuts)
            for tensor in tracked:
                if grad_fn_of(tensor) is None:
                    self.leaf(tensor).used = call.time
            return

        if tracked and (cut := _cut_by(call, outputs)):
            cuts.append(cut)
            for tensor in tracked:
                node = grad_fn_of(tensor)
                for leaf in _leaves(graph_of([node])) if node else [tensor]:
                    self.leaf(leaf).cuts[cut] = leaf is not tensor
        for output in outputs if cuts else ():
            is_own_leaf = torch_internals.base_of(output) is None and output.is_leaf
            if not (is_own_leaf and output.requires_grad):
                self.cuts_behind[output] = tuple(dict.fromkeys(cuts))

    def note_backward(
        self, roots: list[Tensor], nodes: Iterable[Node], site: Site, accumulates: bool
    ) -> None:
        self.last_backward = _Backward(next(clock), site, accumulates)
        for root in roots:
            self.rejoined.update(self.cuts_behind.get(root) or ())
        for tensor in _leaves(nodes):
            self.leaf(tensor).reached = self.last_backward


history = _History()


def _cut_by(call: Call, outputs: list[Tensor]) -> Cut | None:
    if by := _DETACHING.get(call.op.name):
        return Cut(by, call.site)
    # Inside a Function's forward both kinds of autograd are off, and nothing is being cut.
    by_user = torch_internals.is_forward_grad_enabled() or torch.is_inference_mode_enabled()
    if outputs and by_user and not torch.is_grad_enabled() and not call.written:
        return Cut(None, call.site)
    return None


def _leaves(nodes: Iterable[Any]) -> list[Tensor]:
    return [node.variable for node in nodes if is_leaf(node)]


def why_no_grad(tensor: Tensor) -> str:
    """Say in a sentence why `tensor.grad` is `None`, and what to do about it.

    The reason is one of: not a leaf, detached, made under `no_grad`, never required a gradient,
    unused, cleared, or backward not yet run. If the step ran under `safefft.trace()`, the
    sentence names the line; ask inside the block or after it. Without a trace some reasons
    cannot be told apart, and the sentence says which.

    >>> import torch, safefft
    >>> safefft.why_no_grad(2 * torch.ones(3, requires_grad=True))[:25]
    'This tensor is not a leaf'
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"why_no_grad: tensor must be a Tensor, not {type(tensor).__name__}")
    with torch_internals.DisableTorchFunction():
        return f"This tensor {_reason(tensor)}."


def _reason(tensor: Tensor) -> str:
    if not tensor.is_leaf and not tensor.retains_grad:
        call = call_of(tensor.grad_fn)
        maker = f"{call.op} at {call.site}" if call else tensor.grad_fn.name()  # type: ignore[union-attr]
        return (
            f"is not a leaf: it is the result of {maker}, and gradients pass through a result "
            "without being kept; call .retain_grad() on it before backward(), or, if it is meant "
            "to be trained, make it with .detach().requires_grad_()"
        )
    if tensor.grad is not None:
        return "has a gradient: its .grad is not None"
    if not tensor.is_leaf:
        return _reason_for_retained(tensor)
    if cuts := history.cuts_behind.get(tensor):
        return f"is outside the graph: it, or its source, was {cuts[0]}; {cuts[0].advice}"
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return f"has dtype {tensor.dtype}, and only floating and complex tensors have gradients"
    if tensor.is_inference():
        return "was made under torch.inference_mode(), which like no_grad records no graph"
    if isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad:
        return "is a frozen parameter; call .requires_grad_() on it before the forward pass"
    if not tensor.requires_grad:
        return (
            "does not require grad: call .requires_grad_() on it before the forward pass, or, if "
            f"it may have been detached or made under no_grad out of sight, {_USE_TRACE}"
        )
    return _reason_for_leaf(tensor)


def _reason_for_retained(tensor: Tensor) -> str:
    call, backward = call_of(tensor.grad_fn), history.last_backward
    if call is None:
        return f"retains its gradient, but backward has not run yet or left it unused; {_USE_TRACE}"
    if backward is None or backward.time < call.time:
        return "retains its gradient, but backward has not run yet; call loss.backward() first"
    return (
        f"was unused by the backward call at {backward.site}, "
        "or .retain_grad() was called only after it"
    )


def _reason_for_leaf(tensor: Tensor) -> str:
    leaf, backward = history.leaves.get(tensor), history.last_backward
    if leaf is None:
        if _is_in_a_graph(tensor):
            return (
                "is in a graph, but backward has not run yet through it, or its .grad was "
                f"cleared since; if you did call backward(), {_USE_TRACE}"
            )
        return (
            "is unused: no graph now holds it; if the forward pass did use it, it was detached, "
            f"under no_grad, or had its .grad cleared, so {_USE_TRACE}"
        )

    waiting = leaf.used > (backward.time if backward else 0)
    if waiting and _is_in_a_graph(tensor):
        return "is in a graph, but backward has not run yet; call loss.backward() first"
    if leaf.reached and not leaf.reached.accumulates:
        return f"went to torch.autograd.grad at {leaf.reached.site}, which does not fill .grad"
    if leaf.reached and backward and leaf.reached is not backward:
        return (
            f"was unused by the latest backward call, at {backward.site}, and what it got from the "
            f"one at {leaf.reached.site} has been cleared"
        )
    if leaf.reached:
        return (
            f"was reached by the backward call at {leaf.reached.site}, but its .grad has been "
            "cleared since, as zero_grad() does (or inputs= or a custom backward left it out)"
        )
    # A cut that fed the loss is the culprit. One made for logging is, only if there is no other.
    cuts = [cut for cut in leaf.cuts if cut in history.rejoined]
    cuts += [cut for cut, computed in leaf.cuts.items() if computed and cut.by]
    if cuts:
        return f"is cut off from the loss: what came of it was {cuts[0]}; {cuts[0].advice}"
    if backward and not waiting:
        return f"is unused: the loss of the backward call at {backward.site} does not depend on it"
    if cut := next(iter(leaf.cuts), None):
        return f"has entered no graph: what came of it was {cut}; {cut.advice}"
    return "was used, but backward has not run yet, and the result is gone; keep it for backward()"


def _is_in_a_graph(leaf: Tensor) -> bool:
    # A leaf holds its node weakly, so a note left on the node lasts only if a graph holds it.
    def notes() -> Any:
        with torch.inference_mode(False), torch.enable_grad():
            return get_gradient_edge(leaf).node.metadata

    notes()["safefft.probe"] = True
    return notes().pop("safefft.probe", False)


def explain_missing_graph(error: RuntimeError, roots: list[Tensor]) -> str | None:
    """For "element 0 of tensors does not require grad and does not have a grad_fn"."""
    loss = next((root for root in roots if not root.requires_grad), None)
    if loss is None or "does not require grad" not in str(error):
        return None
    if history.cuts_behind.get(loss):
        return f"The loss {_reason(loss)}."
    return "Nothing that the loss was computed from requires grad; are the parameters frozen?"
