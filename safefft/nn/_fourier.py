"""Layers that work on a spectrum and return to the signal."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.arguments import integers
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.options import choice, count, non_negative
from .._spectral.fourier_layers import PolarFunction, fourier_unit, polar_block, spectral_conv
from ._common import Layer
from ._fft import NORMS, Sizes


class PolarBlock(Layer):
    """FFT, `fn(magnitude, phase)`, and back to the input's shape, odd or even.

    Args:
        fn: A function or a module that returns the new `(magnitude, phase)`.
        dim: The dimensions to transform. A real input's spectrum is one-sided along the last.
        norm: The transforms'.
        eps: That of `to_polar`.
        chop: That of `fft.fft`, for the spectrum.

    >>> PolarBlock(lambda magnitude, phase: (magnitude / 2, phase))(torch.rand(3, 8, 101)).shape
    torch.Size([3, 8, 101])
    """

    def __init__(
        self,
        fn: PolarFunction | None = None,
        dim: Sizes = (-2, -1),
        *,
        norm: str | None = None,
        eps: float | None = None,
        chop: bool = False,
    ) -> None:
        super().__init__()
        if fn is not None and not callable(fn):
            raise ArgumentTypeError(f"PolarBlock: fn must be callable, got {type(fn).__name__}")
        self.fn = fn
        self.dim = integers("PolarBlock", "dim", dim)
        self.norm = choice("PolarBlock", "norm", norm, NORMS)
        self.eps = None if eps is None else non_negative("PolarBlock", "eps", eps)
        self.chop = chop

    def forward(self, input: Tensor) -> Tensor:
        return polar_block(input, self.fn, self.dim, norm=self.norm, eps=self.eps, chop=self.chop)


class FourierUnit(Layer):
    """The global branch of fast Fourier convolution, on `(batch, in_channels, height, width)`.

    It is `rfft2`, a 1×1 convolution, a norm, an activation and `irfft2`. Channel c's real and
    imaginary parts are the convolution's channels 2c and 2c + 1.

    Args:
        in_channels, out_channels, groups: As in `Conv2d`.
        norm_layer, activation_layer: They build those two, the first from a number of channels.
            None leaves one out.
        fft_norm: The transforms' `norm`.

    >>> FourierUnit(3, 8)(torch.rand(2, 3, 16, 21)).shape
    torch.Size([2, 8, 16, 21])
    """

    _fixed = ("in_channels", "out_channels")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        groups: int = 1,
        *,
        norm_layer: Callable[[int], torch.nn.Module] | None = torch.nn.BatchNorm2d,
        activation_layer: Callable[[], torch.nn.Module] | None = torch.nn.ReLU,
        fft_norm: str | None = "ortho",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = count("FourierUnit", "in_channels", in_channels)
        self.out_channels = count("FourierUnit", "out_channels", out_channels)
        self.fft_norm = choice("FourierUnit", "fft_norm", fft_norm, NORMS)
        self.conv = torch.nn.Conv2d(2 * in_channels, 2 * out_channels, 1, groups=groups, bias=False)
        self.norm = (norm_layer or torch.nn.Identity)(2 * out_channels)
        self.activation = (activation_layer or torch.nn.Identity)()
        self.to(device=device, dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor) and input.ndim == 4 and input.shape[1] != self.in_channels:
            raise ArgumentError(
                f"FourierUnit: input must have in_channels={self.in_channels}, "
                f"got shape {tuple(input.shape)}"
            )
        return fourier_unit(input, self._mix, norm=self.fft_norm)

    def _mix(self, parts: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(parts)))


class SpectralConv(Layer):
    """The Fourier neural operator's layer: a learned channel mix at each low frequency.

    It takes `(batch, in_channels, *sizes)` to `(batch, out_channels, *sizes)`, at any sizes.
    `spectral_conv` gives the weight's layout.

    Args:
        modes: For each of the sizes, how many frequencies to keep on each side of 0. An integer
            means 1-D.
        bias: Whether to add a learned real number to each channel.
        complex_data: Whether the input and the result are complex.

    >>> SpectralConv(3, 8, modes=(12, 12))(torch.rand(2, 3, 64, 101)).shape
    torch.Size([2, 8, 64, 101])
    """

    _fixed = ("in_channels", "out_channels", "modes")
    _renamed = {"n_modes": "modes"}

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        modes: int | Sequence[int],
        *,
        bias: bool = False,
        complex_data: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        op = "SpectralConv"
        self.in_channels = count(op, "in_channels", in_channels)
        self.out_channels = count(op, "out_channels", out_channels)
        self.modes = tuple(count(op, "modes", m) for m in integers(op, "modes", modes))
        if not self.modes:
            raise ArgumentError(f"{op}: modes must have an entry for each dimension, got none")
        self.complex_data, last = complex_data, self.modes[-1] * (2 if complex_data else 1)
        shape = (in_channels, out_channels, *[2 * m for m in self.modes[:-1]], last, 2)
        self.weight = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = torch.nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights that keep the variance of the kept frequencies."""
        torch.nn.init.normal_(self.weight, std=(2 * self.in_channels) ** -0.5)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        def convert(x: Tensor) -> Tensor:
            try:
                return fn(x)
            except RuntimeError:  # `.to(memory_format=…)` takes the weight for a convolution's
                return fn(x.flatten()).view(x.shape)

        return super()._apply(convert, recurse)

    def forward(self, input: Tensor) -> Tensor:
        return spectral_conv(input, self.weight, self.bias, complex_data=self.complex_data)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"
