"""Follow each NaN and infinity of the forward pass from where it began.

Many are harmless: a mask of -inf, a quotient that `where` discards. So nothing is reported here.
Each tensor that holds one is marked with its origin, to be looked up if it reaches the loss.
"""

import cmath
import math
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .._core.arguments import FLOATING
from .calls import Call, in_backward
from .faults import Cause, Fault, blame, most_to_blame
from .inplace import Writes
from .sites import Scope, Site
from .values import has_nan, is_finite, non_finite, storage_of

_CLEAN_THE_DATA = (
    "no op is to blame. Check the data where it is loaded (torch.isfinite(x).all()), "
    "and drop the sample or fill it in with torch.nan_to_num."
)
_RESTORE_THE_WEIGHT = (
    "no op is to blame. An earlier step or the loaded checkpoint spoiled it: "
    "restart from finite weights under trace(), which stops before the bad update."
)
_TAME_THE_STEP = (
    "lower the learning rate, and keep the weights in float32: "
    "in float16 an optimizer's eps rounds to 0."
)
_MIND_THE_MASK = (
    "no op is to blame. If it is a mask, keep the masked positions out of the loss, "
    "or mask with torch.finfo(dtype).min."
)


class Origins:
    """The fault behind each non-finite tensor, by storage, so that views share it."""

    def __init__(self, writes: Writes) -> None:
        self._writes = writes
        self._marks: WeakKeyDictionary[torch.UntypedStorage, Fault] = WeakKeyDictionary()
        # Faults that no later op has got rid of; the first of each line.
        self.loose: dict[Site | None, Fault] = {}

    def mark(self, tensor: Tensor, fault: Fault) -> None:
        self._marks[storage_of(tensor)] = fault

    def marked(self, tensor: Tensor) -> Fault | None:
        return self._marks.get(storage_of(tensor))

    def of(self, tensor: Tensor, site: Site | None, scope: Scope | None = None) -> Fault:
        """The fault behind a non-finite tensor. With no mark, it came from outside."""
        if fault := self.marked(tensor):
            return fault
        weight = scope.name_of(tensor) if scope else None
        if step := self._writes.step_that_spoiled(tensor):
            headline = f"{step.op} put {{}} into {weight or 'a weight'}"
            return Fault(tensor, Cause.OP, headline, _TAME_THE_STEP, step.site, step.op)
        headline = f"{{}} was already in {weight or 'the data'} when it was first used"
        return _given(tensor, headline, _RESTORE_THE_WEIGHT if weight else _CLEAN_THE_DATA, site)

    def behind(self, call: Call, bad: Tensor, scope: Scope | None = None) -> list[Fault]:
        """The faults in the inputs of `call` that could account for `bad`."""
        tensors = [given.tensor for given in call.inputs if given.intact]
        spoiled = [tensor for tensor in tensors if not is_finite(tensor)]
        if call.op.name == "where" and len(spoiled) == 2 and len(tensors) == 3:
            condition = next(tensor for tensor in tensors if tensor.dtype == torch.bool)
            spoiled = spoiled[:1] if (non_finite(spoiled[0]) & condition).any() else spoiled[1:]
        if has_nan(bad):
            spoiled = [tensor for tensor in spoiled if has_nan(tensor)] or spoiled
        return [self.of(tensor, call.site, scope) for tensor in spoiled]

    def follow(
        self, call: Call, results: list[Tensor], scope: Scope | None, overwritten: list[Fault]
    ) -> None:
        """Mark the results of `call`. `overwritten` has the faults of what it wrote over."""
        spoiled = [result for result in results if not is_finite(result)]
        for result in spoiled:
            causes = self.behind(call, result, scope) + overwritten
            fault = _explain(call, result, causes)
            self.mark(result, fault)
            if fault.kind is Cause.OP or (fault.kind is Cause.GIVEN and causes):
                self.loose.setdefault(fault.site, fault)
        if self.loose and not spoiled and _could_carry_it(call, results):
            for given in call.inputs:
                absorbed = self.marked(given.tensor)
                if absorbed and self.loose.get(absorbed.site) is absorbed:
                    del self.loose[absorbed.site]
            for absorbed in overwritten:
                self.loose.pop(absorbed.site, None)


def _given(tensor: Tensor, headline: str, advice: str, site: Site | None) -> Fault:
    if not tensor.is_complex() and bool((tensor < math.inf).all()):  # nothing worse than -inf
        return Fault(tensor, Cause.MASK, headline, _MIND_THE_MASK, site)
    return Fault(tensor, Cause.GIVEN, headline, advice, site)


def _could_carry_it(call: Call, results: list[Tensor]) -> bool:
    """`isnan(x)` and `zeros_like(x)` are finite without having got rid of anything."""
    borrows_shape = call.op.name.endswith(("_like", "_as")) or call.op.name.startswith("new_")
    return not borrows_shape and any(result.dtype in FLOATING for result in results)


def _explain(call: Call, result: Tensor, causes: list[Fault]) -> Fault:
    cause = most_to_blame(causes) if causes else None
    if cause and not (cause.kind is Cause.MASK and has_nan(result)):
        return cause

    constants = [x for x in (*call.args, *call.kwargs.values()) if isinstance(x, (float, complex))]
    is_written = not all(map(cmath.isfinite, constants))
    if not call.inputs or (is_written and not has_nan(result)) or any(map(cmath.isnan, constants)):
        return _given(result, "{} was already in the data given here", _CLEAN_THE_DATA, call.site)

    fault = blame(call, result, "backward" if in_backward() else "forward", mask=cause)
    if call.scales_loss:
        fault.kind = Cause.SCALED
    return fault
