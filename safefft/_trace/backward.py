"""Watch one run of autograd's engine, node by node."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, Node, get_gradient_edge

from .._core import torch_internals
from .calls import Call, call_of, graph_of, is_leaf
from .faults import Cause, Fault, blame, most_to_blame
from .forward import Origins
from .replay import fails_at_any_scale
from .round_off import Pauses, RoundOff
from .sites import Site
from .stalls import Stalls
from .values import in_double, is_finite, peak, tensors_in

Gradients = Sequence[Tensor | None]

# Adam and clip_grad_norm_ square a gradient. float16 is absent: its gradients are scaled.
_SQUARE_OVERFLOWS = {
    dtype: math.sqrt(torch.finfo(dtype).max)
    for dtype in (torch.bfloat16, torch.float32, torch.complex64, torch.float64, torch.complex128)
}
_SURELY_FITS = torch.finfo(torch.float16).max / 2

_TRACE_FORWARD = "run the forward pass under trace() too, to learn its line and its input."
_CHECK_THE_SEED = "no op is to blame. Check the gradient argument."
_SCALE_DOWN = (
    "scale the loss down or use a wider dtype; check any hook on this tensor, "
    "and that .grad is cleared between steps."
)


@dataclass
class Flow:
    """What is known of the gradient on its way into a node."""

    size: float = 0.0  # no element is larger
    fault: Fault | None = None
    steepest: Call | None = None  # the call that has magnified it most
    gain: float = 0.0  # and by how much


def _node_of(target: Tensor | GradientEdge) -> Node | None:
    if isinstance(target, GradientEdge):
        return target.node
    return get_gradient_edge(target).node if target.requires_grad else None


def _is_fresh(node: Any) -> bool:
    return node.variable.grad is None and not torch_internals.hooks_of(node.variable)


class BackwardPass:
    """Finds the faults that reach a leaf, and the finite gradients that would ruin Adam."""

    def __init__(
        self,
        roots: Sequence[Tensor | GradientEdge],
        seeds: Gradients,
        origins: Origins,
        site: Site,
        outer: BackwardPass | None,
        retain_graph: bool,
        pauses: Pauses,
    ) -> None:
        self._origins, self._site, self._outer = origins, site, outer
        root_nodes = [_node_of(root) for root in roots]
        self.calls = {node: call_of(node) for node in graph_of(root_nodes)}
        self.scaled: bool = (outer is not None and outer.scaled) or any(
            call and call.scales_loss for call in self.calls.values()
        )
        self._overflow = Cause.SCALED if self.scaled else Cause.OP
        # Each leaf, and whether its .grad will be just the sum of what this pass sends it.
        self._leaves: dict[Any, bool] = {n: _is_fresh(n) for n in self.calls if is_leaf(n)}
        self.faults: list[Fault] = []
        self.stalls = Stalls()
        transforms = {call for call in self.calls.values() if call and call.spectrum}
        self.round_off = RoundOff(transforms, pauses) if transforms else None
        # Gradients near the end of their range: each one's norm, its share of the limit, its flow.
        self._large: list[tuple[float, float, Flow]] = []
        self.running: Node | None = None
        # How many nodes of each call are yet to run, if its inputs are to be let go after the last.
        self._remaining = Counter(() if retain_graph else self.calls.values())
        self._first_node: dict[Node, int] = {}
        self._flows: dict[Node | None, Flow] = {}
        # The gradient of the result of the call whose nodes are running.
        self._incoming: tuple[Call | None, Gradients] = (None, ())

        for node, seed in zip(root_nodes, seeds, strict=False):
            if seed is not None:
                size = peak(seed)
                fault = None if math.isfinite(size) else self._bad_seed(seed)
                self._flows[node] = Flow(size, fault)

    @contextmanager
    def hooked(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for node in itertools.filterfalse(is_leaf, self.calls):
                hooks.enter_context(node.register_prehook(functools.partial(self._before, node)))
                hooks.enter_context(node.register_hook(functools.partial(self._after, node)))
            yield

    def check_leaves(self) -> None:
        """After `backward`: look at each `.grad` that could be too large."""
        for node, is_fresh in self._leaves.items():
            flow = self._flows.get(node)
            if flow is None or (is_fresh and flow.fault is None and flow.size < _SURELY_FITS):
                continue
            if flow.fault and flow.fault.kind is not Cause.SCALED:  # a step will pass it on
                self._origins.mark(node.variable, flow.fault)
            if node.variable.grad is not None:
                self._arrive(node, node.variable.grad)
            elif flow.fault:  # an optimizer that runs inside backward has used it already
                self.faults.append(flow.fault)

    def check_results(self, inputs: Sequence[Tensor | GradientEdge], results: Gradients) -> None:
        """After `torch.autograd.grad`."""
        for target, gradient in zip(inputs, results, strict=True):
            if gradient is not None:
                self._arrive(_node_of(target), gradient)

    def _arrive(self, node: Node | None, gradient: Tensor) -> None:
        """Check a gradient that has come to the end of its way."""
        size, flow = peak(gradient), self._flows.get(node) or Flow()
        if not math.isfinite(size):
            fault = flow.fault or self._bad_sum(node, gradient)
            self._origins.mark(gradient, fault)
            self.faults.append(fault)
        elif size > 1e-6 * (limit := _SQUARE_OVERFLOWS.get(gradient.dtype, math.inf)):
            norm = size * torch.linalg.vector_norm(in_double(gradient) / size).item()
            self._large.append((norm, norm / limit, flow))

    def idle_leaves(self) -> set[Node]:
        flows = {node: self._flows.get(node) for node in self._leaves}
        return {node for node, flow in flows.items() if flow and not (flow.size or flow.fault)}

    def spikes(self) -> list[Flow]:
        """The largest flows, with the norm of all gradients, if that norm's square overflows."""
        if self.scaled or math.hypot(*[share for _, share, _ in self._large]) <= 1:
            return []
        norm = math.hypot(*[norm for norm, _, _ in self._large])
        least = min(1.0, max(share for _, share, _ in self._large))
        flows = [flow for _, share, flow in self._large if share >= least]
        return [Flow(norm, None, flow.steepest, flow.gain) for flow in flows]

    def _before(self, node: Node, incoming: Gradients) -> None:
        self.running = node
        self._first_node[node] = torch_internals.next_node_number()

    def _after(self, node: Node, outgoing: Gradients, incoming: Gradients) -> None:
        call = self.calls[node]
        with torch_internals.DisableTorchFunction():
            self._pass_on(node, outgoing, incoming)
            if call and self.round_off:
                self.round_off.after(call, node, incoming, outgoing)
        self._remaining[call] -= 1
        if call and not self._remaining[call]:
            call.release()

    def _pass_on(self, node: Node, outgoing: Gradients, incoming: Gradients) -> None:
        call, flow = self.calls[node], self._flows.get(node) or Flow()
        if call and call is not self._incoming[0]:
            self._incoming = call, incoming
        if call and torch.is_grad_enabled():  # a second derivative is the same line's doing
            call.tag(tensors_in(outgoing), self._first_node[node])
        is_idle = False
        for (parent, _), gradient in zip(node.next_functions, outgoing, strict=False):
            if parent is None or gradient is None:
                continue
            onward = self._flows.setdefault(parent, Flow())
            size = peak(gradient)
            if not math.isfinite(size):
                fault = self._explain(node, gradient, incoming, flow)
                onward.fault = most_to_blame([fault, onward.fault or fault])
                continue
            is_idle |= not size
            if size > onward.size:
                gain = size / flow.size if flow.size else 0.0
                onward.gain, onward.steepest = (
                    (gain, call) if call and gain > flow.gain else (flow.gain, flow.steepest)
                )
            onward.size += size
        if call:
            self.stalls.after(call, node, incoming, is_idle)

    def _explain(self, node: Node, bad: Tensor, incoming: Gradients, flow: Flow) -> Fault:
        for gradient in incoming:
            if gradient is not None and not is_finite(gradient):
                flow.fault = flow.fault or self._bad_sum(node, gradient)
                return flow.fault

        call = self.calls[node]
        if call is None:
            name = node.name()
            headline = f"{name} made {{}} in the backward pass"
            return Fault(bad, self._overflow, headline, _TRACE_FORWARD, None, name, "backward")

        causes = self._origins.behind(call, bad)
        cause = most_to_blame(causes) if causes else None
        if cause and cause.kind is not Cause.MASK:
            return cause.noting(
                f"the loss is finite, but the gradient of {call.op} at {call.site} is not: "
                "masking after an op does not protect its gradient, so mask before it"
            )
        # The steps of a backward written in Python were traced, and name a closer line.
        inner = self._origins.marked(bad) if call.op.custom else None
        if inner and inner.kind <= Cause.OP:
            fault = inner
        else:
            seed = next((g for g in self._incoming[1] if g is not None), torch.zeros(()))
            fault = blame(call, bad, "backward", incoming=seed, mask=cause)
        if self.scaled and not fails_at_any_scale(fault):
            fault.kind = Cause.SCALED
        return fault

    def _bad_seed(self, seed: Tensor) -> Fault:
        # Reentrant checkpointing starts a pass of its own with the outer pass's gradient.
        flow = self._outer._flows.get(self._outer.running) if self._outer else None
        if fault := (flow and flow.fault) or self._origins.marked(seed):
            return fault
        headline = "{} was already in the gradient given to backward"
        kind = Cause.SCALED if self.scaled else Cause.GIVEN
        return Fault(seed, kind, headline, _CHECK_THE_SEED, self._site, direction="backward")

    def _bad_sum(self, node: Node | None, gradient: Tensor) -> Fault:
        """Finite gradients went in, so adding them up or a hook has done it."""
        earlier = self._origins.marked(gradient)
        if earlier and earlier.kind <= Cause.OP:
            return earlier
        call = call_of(node)
        headline = "adding up the gradients of a tensor gave {}, though each was finite"
        site, kind = call.site if call else self._site, self._overflow
        return Fault(gradient, kind, headline, _SCALE_DOWN, site, "accumulate", "backward")
