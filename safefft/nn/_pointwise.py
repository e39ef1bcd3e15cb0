"""The pointwise ops as layers."""

from typing import ClassVar

from torch import Tensor

from .._core.options import non_negative, positive
from .._pointwise import magnitude, phase
from .._pointwise.polar import MagnitudePhase, polar, to_polar
from ._common import Layer


class _Guarded(Layer):
    _shown: ClassVar[tuple[str, ...]] = ("eps",)

    def __init__(self, *, eps: float | None = None) -> None:
        super().__init__()
        self.eps = None if eps is None else non_negative(type(self).__name__, "eps", eps)


class Abs(Layer):
    """`safefft.abs`."""

    def forward(self, input: Tensor) -> Tensor:
        return magnitude.abs(input)


class Angle(_Guarded):
    """`safefft.angle`."""

    def forward(self, input: Tensor) -> Tensor:
        return phase.angle(input, eps=self.eps)


class ToPolar(_Guarded):
    """`safefft.to_polar`: the named tuple `(magnitude, phase)`."""

    def forward(self, input: Tensor) -> MagnitudePhase:
        return to_polar(input, eps=self.eps)


class Polar(Layer):
    """`safefft.polar`, of two tensors or, as after `ToPolar` in a `Sequential`, of one pair."""

    def forward(self, abs: Tensor | tuple[Tensor, Tensor], angle: Tensor | None = None) -> Tensor:
        if angle is None and isinstance(abs, tuple | list):
            return polar(*abs)
        return polar(abs, angle)  # type: ignore[arg-type]


class Compress(_Guarded):
    """`safefft.compress`: the magnitude to the power `p`, with the phase kept."""

    _shown = ("p", "eps")

    def __init__(self, p: float = 0.3, *, eps: float | None = None) -> None:
        super().__init__(eps=eps)
        self.p = positive("Compress", "p", p)

    def forward(self, input: Tensor) -> Tensor:
        return magnitude.compress(input, self.p, eps=self.eps)
