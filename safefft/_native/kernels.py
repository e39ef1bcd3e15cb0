"""What the kernels of any device offer."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from torch import Tensor

from .layout import Operand
from .work import Prepared, Work

# Takes the tensors that a kernel reads, and those that it writes. The caller has checked that their
# storages are whole, and that they are laid out like the operands that the launch was made for.
Launch = Callable[[Sequence[Tensor], Sequence[Tensor]], None]


class Unavailable(RuntimeError):
    """Why a device cannot have its native kernels, or one of them."""


class Declined(Exception):
    """Why one call cannot. Nothing has been written."""


class Kernels(Protocol):
    description: str

    @property
    def trials(self) -> dict[Hashable, bool] | None:
        """Whether each kernel that has had its trial has passed, or None if these need none."""

    def pointwise(
        self, name: str, operands: Sequence[Operand], results: int, double: bool
    ) -> Launch:
        """Prepare a formula of csrc/formulas for operands like these: inputs, numbers, results."""

    def prepare(self, work: Work) -> Prepared:
        """Prepare any other kernel. Not every device has each."""
