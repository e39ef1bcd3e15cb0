"""What the kernels of any device offer."""

from collections.abc import Sequence
from typing import Protocol

import torch

from .layout import Operand


class Unavailable(Exception):
    """Why a device has no native kernels."""


class Kernels(Protocol):
    description: str

    def pointwise(self, name: str, operands: Sequence[Operand], results: int, double: bool) -> None:
        """Run a formula of csrc/formulas. The last `results` operands are written."""

    def frames(self, name: str, block: bytes, double: bool, device: torch.device) -> None:
        """Run "frame" or "overlap_add" on a packed `FrameBlock`."""
