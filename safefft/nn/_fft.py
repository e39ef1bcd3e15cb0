"""The Fourier transforms as layers."""

from collections.abc import Sequence

from torch import Tensor

from .. import fft
from .._core.arguments import integers
from .._core.options import choice
from ._common import Layer

Sizes = int | Sequence[int]

NORMS = (None, "backward", "ortho", "forward")


class _Transform(Layer):
    def __init__(
        self,
        dim: Sizes = -1,
        norm: str | None = None,
        *,
        s: Sizes | None = None,
        chop: bool = False,
    ) -> None:
        """`s` is the signal's size along each of `dim`, as in `torch.fft.fftn`."""
        super().__init__()
        op = type(self).__name__
        self.dim = integers(op, "dim", dim)
        self.norm = choice(op, "norm", norm, NORMS)
        self.s = None if s is None else integers(op, "s", s)
        self.chop = chop


class FFT(_Transform):
    """`safefft.fft.fftn` over `dim`, one dimension or several.

    The arguments are those of `safefft.fft.fftn`.

    >>> FFT()(torch.randn(3, 8)).shape
    torch.Size([3, 8])
    """

    def forward(self, input: Tensor) -> Tensor:
        return fft.fftn(input, self.s, self.dim, self.norm, chop=self.chop)


class IFFT(_Transform):
    """`safefft.fft.ifftn` over `dim`, one dimension or several.

    The arguments are those of `safefft.fft.ifftn`.

    >>> IFFT()(torch.randn(3, 8)).shape
    torch.Size([3, 8])
    """

    def forward(self, input: Tensor) -> Tensor:
        return fft.ifftn(input, self.s, self.dim, self.norm, chop=self.chop)


class RFFT(_Transform):
    """`safefft.fft.rfftn` over `dim`, one dimension or several. The last of them is one-sided.

    The arguments are those of `safefft.fft.rfftn`.

    >>> RFFT()(torch.randn(3, 8)).shape
    torch.Size([3, 5])
    """

    def forward(self, input: Tensor) -> Tensor:
        return fft.rfftn(input, self.s, self.dim, self.norm, chop=self.chop)


class IRFFT(_Transform):
    """`safefft.fft.irfftn` over `dim`. An odd size needs `s`, given here or with each call.

    The arguments are those of `safefft.fft.irfftn`.

    >>> IRFFT()(torch.randn(3, 5)).shape
    torch.Size([3, 8])
    """

    def forward(self, input: Tensor, s: Sizes | None = None) -> Tensor:
        sizes = self.s if s is None else integers("IRFFT", "s", s)
        return fft.irfftn(input, sizes, self.dim, self.norm, chop=self.chop)
