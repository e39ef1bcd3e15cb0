"""What the kernels of any device offer."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from torch import Tensor

from .frames import Framing
from .layout import Operand

# Takes the tensors that a kernel reads, and those that it writes. The caller has checked that their
# storages are whole, and that they are laid out like the operands that the launch was made for.
Launch = Callable[[Sequence[Tensor], Sequence[Tensor]], None]


class Unavailable(RuntimeError):
    """Why a device cannot have its native kernels."""


class Declined(Exception):
    """Why one call cannot. Nothing has been written."""


class Kernels(Protocol):
    description: str

    @property
    def proven(self) -> set[Hashable] | None:
        """The kernels that have passed their trial, or None if these need none."""

    def pointwise(
        self, name: str, operands: Sequence[Operand], results: int, double: bool
    ) -> Launch:
        """Prepare a formula of csrc/formulas for operands like these: inputs, numbers, results."""

    def frames(
        self,
        name: str,
        framing: Framing,
        first: int,
        signal: Tensor,
        window: Tensor,
        buffer: Tensor,
    ) -> None:
        """Run "frame" or "overlap_add" on the frames from `first`, which `buffer` holds."""
