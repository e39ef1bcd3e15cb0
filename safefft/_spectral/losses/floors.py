"""The default floors of the speech losses, which follow each clip's own level."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.context import is_moved, is_readable
from ..._pointwise.formula import Formula


def _floor_of(own: Tensor, other: Tensor, eps: Tensor, share: float) -> Tensor:
    # An infinite floor would take the gradient from all of a clip's other bins.
    return torch.maximum(torch.where(own == 0, other, own).nan_to_num(0, 0) * share, eps)


# One op, since on a GPU each step is a launch.
_OWN_FLOOR = Formula("own_floor", _floor_of, gives=("real",), real="own_floor")


class OwnFloors(NamedTuple):
    """For each signal, a `share` of its peak, or if it is all 0, of the other's."""

    share: float
    input_eps: float  # the least that the input's can be
    target_eps: float

    def of(
        self, x: Tensor, y: Tensor, peak: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """The input's floor; and the target's, if that may get a gradient."""
        own, moves = peak(x.detach()), is_moved(y)
        other = own if not moves and is_readable(own) and own.all() else peak(y.detach())
        floor = _OWN_FLOOR.apply(own, other, None, self.input_eps, self.share)
        if not moves:
            return floor, None
        return floor, _OWN_FLOOR.apply(other, own, None, self.target_eps, self.share)
