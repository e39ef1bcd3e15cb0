"""The pointwise ops as layers."""

import torch
from torch import Tensor

from .._core import arguments
from .._core.arguments import like_input, widened
from .._core.errors import ArgumentError
from .._core.options import count, non_negative, positive
from .._pointwise import magnitude, phase
from .._pointwise.polar import MagnitudePhase, mod_relu_op, polar, to_polar
from ._common import Layer


class _Guarded(Layer):
    def __init__(self, *, eps: float | None = None) -> None:
        super().__init__()
        self.eps = None if eps is None else non_negative(type(self).__name__, "eps", eps)


class Abs(Layer):
    """`safefft.abs`, as a layer. It keeps the shape.

    >>> Abs()(torch.tensor([3 + 4j]))
    tensor([5.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return magnitude.abs(input)


class Angle(_Guarded):
    """`safefft.angle`, with its `eps`, as a layer. It keeps the shape.

    >>> Angle()(torch.tensor([1j]))
    tensor([1.5708])
    """

    def forward(self, input: Tensor) -> Tensor:
        return phase.angle(input, eps=self.eps)


class ToPolar(_Guarded):
    """`safefft.to_polar`, with its `eps`, as a layer. It gives `(magnitude, phase)`, each in the
    input's shape.

    >>> ToPolar()(torch.tensor([3 + 4j])).magnitude
    tensor([5.])
    """

    def forward(self, input: Tensor) -> MagnitudePhase:
        return to_polar(input, eps=self.eps)


class Polar(Layer):
    """`safefft.polar`, of two tensors or, as after `ToPolar` in a `Sequential`, of one pair.

    >>> Polar()(torch.tensor([2.0]), torch.tensor([0.0]))
    tensor([2.+0.j])
    """

    def forward(self, abs: Tensor | tuple[Tensor, Tensor], angle: Tensor | None = None) -> Tensor:
        if angle is None and isinstance(abs, tuple | list):
            return polar(*abs)
        return polar(abs, angle)  # type: ignore[arg-type]


class Compress(_Guarded):
    """`safefft.compress`, with its `p` and `eps`, as a layer. It keeps the shape.

    >>> Compress(0.5)(torch.tensor([-4.0]))
    tensor([-2.])
    """

    def __init__(self, p: float = 0.3, *, eps: float | None = None) -> None:
        super().__init__(eps=eps)
        self.p = positive("Compress", "p", p)

    def forward(self, input: Tensor) -> Tensor:
        return magnitude.compress(input, self.p, eps=self.eps)


def mod_relu(input: Tensor, bias: Tensor | float, *, eps: float | None = None) -> Tensor:
    """`relu(abs(input) + bias) * sgn(input)`, for `(batch, features, ...)` and `(features,)`.

    With a number for `bias`, the input may have any shape. `eps` is that of `sgn`. Where the bias
    is 0 this is the identity, with its gradient at 0 too.

    >>> mod_relu(torch.tensor([[3 + 4j, 1j]]), torch.tensor([5.0, -2.0]))
    tensor([[6.+8.j, 0.+0.j]])
    """
    z = widened(arguments.tensor("mod_relu", "input", input))
    if not isinstance(bias, Tensor):
        bias = arguments.number("mod_relu", "bias", bias)
    elif bias.ndim and (bias.ndim != 1 or z.ndim < 2 or z.shape[1] != bias.shape[0]):
        raise ArgumentError(
            "mod_relu: input must be (batch, features, ...) and bias (features,), "
            f"got shapes {tuple(z.shape)} and {tuple(bias.shape)}"
        )
    elif bias.ndim:
        bias = bias.reshape(-1, *[1] * (z.ndim - 2))
    return like_input(mod_relu_op.call("mod_relu", {"input": z, "bias": bias}, eps), input)


class ModReLU(_Guarded):
    """The activation `relu(abs(z) + bias) * sgn(z)`, on `(batch, num_features, ...)`.

    Each feature has a learned real bias, which starts at 0. `eps` is that of `sgn`.

    >>> ModReLU(3)(torch.randn(2, 3, 8, dtype=torch.complex64)).shape
    torch.Size([2, 3, 8])
    """

    def __init__(
        self,
        num_features: int,
        *,
        eps: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(eps=eps)
        self.num_features = count("ModReLU", "num_features", num_features)
        real = None if dtype is None else dtype.to_real()
        self.bias = torch.nn.Parameter(torch.zeros(num_features, device=device, dtype=real))

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return mod_relu(input, self.bias, eps=self.eps)
