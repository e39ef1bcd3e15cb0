"""Where a NaN or an infinity began, and the error that tells of it."""

from __future__ import annotations

import copy
import enum
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .._core.arguments import broadcast_shape
from .advice import advise
from .calls import Call, clock
from .sites import Site
from .values import (
    Index,
    Number,
    first_index,
    has_nan,
    in_double,
    map_tensors,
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


@dataclass
class Evidence:
    """A failed call with copies of its inputs: enough to run it again."""

    call: Call
    tensors: list[Tensor]
    bad: Tensor  # which elements failed
    incoming: Tensor | None  # the gradient of its result, if it failed in backward


class Replay(NamedTuple):
    path: str | None = None
    needs_directory: bool = False  # it would hold too much to be written unasked


@dataclass(eq=False)
class Fault:
    kind: Cause
    op: str | None
    direction: Direction
    site: Site | None
    headline: str
    advice: str
    count: int
    index: Index
    value: Number | None
    details: list[str]
    evidence: Evidence | None = None
    time: int = field(default_factory=clock.__next__)

    @classmethod
    def of(
        cls,
        bad: Tensor,
        kind: Cause,
        headline: str,
        advice: str,
        site: Site | None,
        op: str | None = None,
        direction: Direction = "forward",
    ) -> Fault:
        """Describe the non-finite elements of `bad`; `{}` in the headline is what they are."""
        mask = non_finite(bad)
        count, index = int(mask.sum()), first_index(mask)
        value = bad[index].item()
        details = [
            f"{count} of {bad.numel()} elements of {show_type(bad)}; "
            f"the first is {show(value)}, at index {index}"
        ]
        headline = headline.replace("{}", "NaN" if has_nan(bad) else "infinity")
        return cls(kind, op, direction, site, headline, advice, count, index, value, details)

    def noting(self, detail: str) -> Fault:
        return replace(self, details=[*self.details, detail])

    def error(self, replay: Replay) -> NonFiniteError:
        lines = [self.headline, *(self.site.quote("at") if self.site else ())]
        lines += [f"  {detail}" for detail in self.details]
        lines.append(f"Fix: {self.advice}")
        if replay.path:
            lines.append(f"Replay: python {shlex.quote(replay.path)}")
        elif replay.needs_directory:
            lines.append(
                "Replay: not written, as it would hold your data or weights. To get one, pass "
                "replay_dir= to trace(), or --replay-dir to the command."
            )
        error = NonFiniteError("\n".join(lines))
        error.op, error.direction, error.advice = self.op, self.direction, self.advice
        error.count, error.index, error.value = self.count, self.index, self.value
        error.replay = replay.path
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
    fault = Fault.of(bad, Cause.OP, headline, "", call.site, str(call.op), direction)
    fault.details[0] = f"its {what}: {fault.details[0]}"

    fault.value, inputs = _inputs_at(call, bad, fault.index, is_gradient=incoming is not None)
    fault.details += inputs
    if incoming is not None:
        fault.details.append(f"the incoming gradient was finite, {show(peak(incoming))} at most")
    if mask:
        fault.details.append(f"its input held an infinite mask, first seen at {mask.site}")
    fault.advice = advise(call, bad, fault.value, backward=incoming is not None, masked=bool(mask))

    if call.inputs and all(given.intact for given in call.inputs):
        tensors = [given.tensor.clone() for given in call.inputs]
        # A copy of the record outlives the release of the original.
        fault.evidence = Evidence(
            copy.copy(call), tensors, non_finite(bad), map_tensors(lambda g: g.detach(), incoming)
        )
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
