"""Which lines have written to a tensor in place, optimizer steps included."""

from collections import deque
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage
from torch.optim import Optimizer

from .calls import clock
from .sites import Site
from .values import is_finite, storage_of


class Write(NamedTuple):
    op: str
    site: Site
    time: int


class _Log(deque[Write]):
    def add(self, write: Write) -> None:
        if self and self[-1][:2] == write[:2]:
            self.pop()  # a loop takes one entry
        self.append(write)


class Writes:
    """Logs by storage, so that a write through a view counts."""

    def __init__(self) -> None:
        self._direct: WeakKeyDictionary[UntypedStorage, _Log] = WeakKeyDictionary()
        # An optimizer's weights share one log, so that a step costs the same however many it has.
        self._optimizers: WeakKeyDictionary[Optimizer, tuple[_Log, int]] = WeakKeyDictionary()
        self._weights: WeakKeyDictionary[UntypedStorage, tuple[_Log, bool]] = WeakKeyDictionary()

    def record(self, tensor: Tensor, write: Write) -> None:
        if (storage := storage_of(tensor)) is not None:
            self._direct.setdefault(storage, _Log(maxlen=256)).add(write)

    def record_step(self, optimizer: Optimizer, site: Site) -> None:
        """Note a step that is about to be taken."""
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        log, count = self._optimizers.get(optimizer) or (_Log(maxlen=256), 0)
        if count != len(weights):
            self._optimizers[optimizer] = log, len(weights)
            for weight in weights:
                if (storage := storage_of(weight)) is not None:
                    self._weights[storage] = log, is_finite(weight)
        log.add(Write(f"{type(optimizer).__name__}.step", site, next(clock)))

    def first_after(self, tensor: Tensor, time: int) -> Write | None:
        if (storage := storage_of(tensor)) is None:
            return None
        writes = [*self._direct.get(storage, ()), *self._weights.get(storage, ((), False))[0]]
        return min((w for w in writes if w.time > time), key=lambda w: w.time, default=None)

    def step_that_spoiled(self, tensor: Tensor) -> Write | None:
        """The latest step on a weight that is not finite now, if it was before the first step."""
        storage = storage_of(tensor)
        log, was_finite = (storage is not None and self._weights.get(storage)) or ((), False)
        return log[-1] if log and was_finite else None
