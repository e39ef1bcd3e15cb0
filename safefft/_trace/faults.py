"""Where a NaN or an infinity began, and the error that tells of it."""

from __future__ import annotations

import copy
import enum
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._core.arguments import broadcast_shape
from .advice import Failure, advise
from .calls import Call, clock
from .sites import Site
from .values import (
    Index,
    Number,
    first_index,
    has_nan,
    in_double,
    non_finite,
    peak,
    show,
    show_type,
)

Direction = Literal["forward", "backward"]


class NonFiniteError(RuntimeError):
    """A NaN or an infinity reached the loss or a gradient under `safefft.trace()`.

    Attributes:
        op: The op that made it, by one name for all its spellings (`"div"` for `/`); ours are
            prefixed (`"safefft.div"`). `None` if it was already in the data or a weight.
        direction: `"forward"` or `"backward"`.
        filename, lineno: The user's line that called the op.
        module: The path of the module that was running, such as `"Net.encoder.0"`, or `None`.
        count: How many elements of the op's result or gradient are not finite.
        index: The first of them.
        value: The op's input there, or `None` if it is no longer known.
        advice: What to write instead.
        replay: The path of a script that repeats the failure, or `None`.

    >>> try:
    ...     with safefft.trace():
    ...         torch.zeros(1, requires_grad=True).sqrt().backward()
    ... except safefft.NonFiniteError as error:
    ...     error.op, error.direction
    ('sqrt', 'backward')
    """

    __module__ = "safefft"

    op: str | None = None
    direction: Direction = "forward"
    filename: str | None = None
    lineno: int | None = None
    module: str | None = None
    count: int = 0
    index: Index = ()
    value: Number | None = None
    advice: str = ""
    replay: str | None = None


class Cause(enum.IntEnum):
    """Sorts of fault. Where several meet, the lowest takes the blame."""

    SCALED = 0  # an overflow that GradScaler provokes, and deals with
    OP = 1
    GIVEN = 2  # it came with the data or a weight
    MASK = 3  # an infinity that was put there on purpose


class Evidence(NamedTuple):
    """A failed call with copies of its inputs: enough to run it again."""

    call: Call
    tensors: list[Tensor]
    bad: Tensor  # which elements failed
    incoming: Tensor | None  # the gradient of its result, if it failed in backward


class Fault:
    """The non-finite elements of a tensor, and their cause. `{}` in a headline is what they are."""

    def __init__(
        self,
        bad: Tensor,
        kind: Cause,
        headline: str,
        advice: str,
        site: Site | None,
        op: str | None = None,
        direction: Direction = "forward",
    ) -> None:
        self.kind, self.advice, self.site, self.op = kind, advice, site, op
        self.direction, self.time = direction, next(clock)
        self.headline = headline.replace("{}", "NaN" if has_nan(bad) else "infinity")
        mask = non_finite(bad)
        self.count, self.index = int(mask.sum()), first_index(mask)
        self.value: Number | None = bad[self.index].item()
        self.details = [
            f"{self.count} of {bad.numel()} elements of {show_type(bad)}; "
            f"the first is {show(self.value)}, at index {self.index}"
        ]
        self.evidence: Evidence | None = None

    def noting(self, detail: str) -> Fault:
        fault = copy.copy(self)
        fault.details = [*self.details, detail]
        return fault

    def error(self, advice: str) -> NonFiniteError:
        lines = [self.headline, *(self.site.quote("at") if self.site else ())]
        lines += [f"  {detail}" for detail in self.details]
        error = NonFiniteError("\n".join([*lines, f"Fix: {advice}"]))
        error.op, error.direction, error.advice = self.op, self.direction, advice
        error.count, error.index, error.value = self.count, self.index, self.value
        if self.site:
            (error.filename, error.lineno), error.module = self.site.line, self.site.module
        return error


def most_to_blame(faults: Sequence[Fault]) -> Fault:
    return min(faults, key=lambda fault: (fault.kind, fault.time))


def blame(
    call: Call,
    bad: Tensor,
    direction: Direction,
    *,
    incoming: Tensor | None = None,
    mask: Fault | None = None,
) -> Fault:
    """The fault of a call that made `bad`: its result, or with `incoming` an input's gradient."""
    what = "result" if incoming is None else "gradient"
    headline = f"{call.op} made {{}} in the {direction} pass"
    fault = Fault(bad, Cause.OP, headline, "", call.site, str(call.op), direction)
    fault.details[0] = f"its {what}: {fault.details[0]}"

    fault.value, inputs = _inputs_at(call, bad, fault.index, is_gradient=incoming is not None)
    fault.details += inputs
    if incoming is not None:
        fault.details.append(f"the incoming gradient was finite, {show(peak(incoming))} at most")
    if mask:
        fault.details.append(f"its input held an infinite mask, first seen at {mask.site}")
    fault.advice = advise(Failure(call, bad, fault.value, incoming is not None), bool(mask))

    if call.inputs and all(given.intact for given in call.inputs):
        tensors = [given.tensor.clone() for given in call.inputs]
        gradient = None if incoming is None else incoming.detach()
        # A copy of the record outlives the release of the original.
        fault.evidence = Evidence(copy.copy(call), tensors, non_finite(bad), gradient)
    return fault


def broadcasts_to(tensor: Tensor, shape: torch.Size) -> bool:
    return broadcast_shape([tensor.shape, shape]) == shape


def _inputs_at(
    call: Call, bad: Tensor, index: Index, is_gradient: bool
) -> tuple[Number | None, list[str]]:
    """The input value behind `bad[index]`, and a line that tells of it."""
    tensors = [given.tensor for given in call.inputs if given.intact and given.tensor.numel()]
    if len(tensors) < len(call.inputs) and call.op.pointwise:
        return None, ["its input has been overwritten since"]

    if call.op.pointwise:
        values = [
            operand.expand(bad.shape)[index].item() if isinstance(operand, Tensor) else operand
            for operand in (*call.args, *call.kwargs.values())
            if isinstance(operand, (int, float, complex))
            or (isinstance(operand, Tensor) and broadcasts_to(operand, bad.shape))
        ]
        values = [value for value in values if not isinstance(value, bool)]
        if values:
            culprit = values[1] if call.op.name == "div" and len(values) > 1 else values[0]
            label = "inputs" if len(values) > 1 else "input"
            return culprit, [f"its {label} there: {', '.join(map(show, values))}"]
    if is_gradient:
        for given in call.inputs:
            if given.intact and given.requires_grad and given.tensor.shape == bad.shape:
                value = given.tensor[index].item()
                return value, [f"its input there: {show(value)}"]
    if not tensors:
        return None, []
    largest = max(tensors, key=peak)
    value = largest.flatten()[int(in_double(largest).abs().argmax())].item()
    return value, [f"its largest input: {show(value)}, in {show_type(largest)}"]
