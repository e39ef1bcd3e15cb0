"""The default floors of the speech losses, which follow each clip's own level."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.context import is_readable
from .formulas import is_moved


class OwnFloors(NamedTuple):
    """For each signal, a `share` of its peak, or if it is all 0, of the other's."""

    share: float
    input_eps: float | Tensor  # the least that the input's can be
    target_eps: float | Tensor

    def of(
        self, x: Tensor, y: Tensor, peak: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """The input's floor; and the target's, if that may get a gradient."""

        def floor(own: Tensor, other: Tensor, eps: float | Tensor) -> Tensor:
            level = peak(own.detach())
            if not (is_readable(level) and level.all()):
                level = torch.where(level == 0, peak(other.detach()), level)
            # An infinite floor would take the gradient from all of a clip's other bins.
            return (level.nan_to_num(0, 0) * self.share).clamp(min=eps)

        return floor(x, y, self.input_eps), floor(y, x, self.target_eps) if is_moved(y) else None
