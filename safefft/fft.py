"""All of `torch.fft`, with the same arguments and the same numbers; and scipy's cosine transforms.

Unlike torch's, these transforms save nothing for backward, take half precision at every length
and empty batches, and use real-input FFTs in the backward of real-input FFTs.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from torch import Tensor

from ._core.public import public
from ._core.stock import fftfreq, fftshift, ifftshift, rfftfreq
from ._fft.dct import dct, dctn, idct, idctn
from ._fft.fourier import TransformName, transform, transform_1d

__all__ = [
    "dct",
    "dctn",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "idct",
    "idctn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_P = ParamSpec("_P")
_Sizes = Sequence[int] | None
_Dims = int | Sequence[int] | None

# The six signatures. Each transform is one of these, with its `kind` filled in.


def _complex_1d(
    kind: TransformName,
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    return transform_1d(kind, input, n, dim, norm, out, centered=centered, chop=chop)


def _complex_2d(
    kind: TransformName,
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: str | None = None,
    *,
    out: Tensor | None = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    return transform(kind, "2", input, s, dim, norm, out, centered=centered, chop=chop)


def _complex_nd(
    kind: TransformName,
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    return transform(kind, "n", input, s, dim, norm, out, centered=centered, chop=chop)


def _real_1d(
    kind: TransformName,
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
    chop: bool = False,
) -> Tensor:
    return transform_1d(kind, input, n, dim, norm, out, chop=chop)


def _real_2d(
    kind: TransformName,
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = (-2, -1),
    norm: str | None = None,
    *,
    out: Tensor | None = None,
    chop: bool = False,
) -> Tensor:
    return transform(kind, "2", input, s, dim, norm, out, chop=chop)


def _real_nd(
    kind: TransformName,
    input: Tensor,
    s: _Sizes = None,
    dim: _Dims = None,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
    chop: bool = False,
) -> Tensor:
    return transform(kind, "n", input, s, dim, norm, out, chop=chop)


def _define(
    name: str, form: Callable[Concatenate[TransformName, _P], Tensor], text: str
) -> Callable[_P, Tensor]:
    """The public function, whose docstring is `text` and an example."""
    kind: Any = name.rstrip("2n")

    def function(*args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        return form(kind, *args, **kwargs)

    if "Args:" not in text:
        text += f" The arguments are those of `{'fft' if name == kind else 'fftn'}`."
    batch = [3] if name == kind else [3, 4]
    given = *batch, 5 if kind in ("irfft", "hfft") else 8
    result = [*batch, 5 if kind in ("rfft", "ihfft") else 8]
    example = f">>> safefft.fft.{name}(torch.randn{given}).shape\ntorch.Size({result})"
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{text}\n\n{example}"
    vars(function)["__signature__"] = inspect.signature(functools.partial(form, kind))
    return public(function)


_FFT = """The discrete Fourier transform, along one dimension. The result is complex.

Args:
    input: Real or complex.
    n: If given, the input is first cropped or padded with zeros to this length.
    dim: The dimension to transform.
    norm: "backward", the default, scales only the inverse, by 1/n; "forward" scales only this
        transform; "ortho" scales both by 1/√n.
    centered: Whether the origin is at index n//2 in both domains, as in
        `fftshift(fft(ifftshift(input)))`. `n` then crops or pads about it. Only `fft`,
        `ifft` and their forms for several dimensions have it.
    chop: Whether to set round-off to exactly 0: each bin under max(4u·peak, 128u·rms) of its
        own transform, where u is half of `finfo.eps`. The gradient passes through unchanged."""

_FFTN = """`fft` over several dimensions. The other arguments are those of `fft`.

Args:
    s: The signal's length along each of `dim`.
    dim: By default all dimensions, or the last `len(s)`."""

fft = _define("fft", _complex_1d, _FFT)
fft2 = _define("fft2", _complex_2d, "`fftn`, by default over the last two dimensions.")
fftn = _define("fftn", _complex_nd, _FFTN)

ifft = _define("ifft", _complex_1d, "The inverse of `fft`.")
ifft2 = _define("ifft2", _complex_2d, "The inverse of `fft2`.")
ifftn = _define("ifftn", _complex_nd, "The inverse of `fftn`.")

rfft = _define(
    "rfft", _real_1d, "From n real samples to the n//2 + 1 bins that are not mirror images."
)
rfft2 = _define("rfft2", _real_2d, "`fft2` of a real input, with half of the last dimension.")
rfftn = _define("rfftn", _real_nd, "`fftn` of a real input, with half of the last dimension.")

irfft = _define(
    "irfft", _real_1d, "The inverse of `rfft`: `n` real samples, by default 2·(bins − 1)."
)
irfft2 = _define("irfft2", _real_2d, "The inverse of `rfft2`. An odd size needs `s`.")
irfftn = _define("irfftn", _real_nd, "The inverse of `rfftn`. An odd size needs `s`.")

hfft = _define(
    "hfft", _real_1d, "From half of a Hermitian signal to its real spectrum, of length `n`."
)
hfft2 = _define("hfft2", _real_2d, "`hfft`, by default over the last two dimensions.")
hfftn = _define("hfftn", _real_nd, "`hfft` over several dimensions, of which the last is halved.")

ihfft = _define("ihfft", _real_1d, "The inverse of `hfft`.")
ihfft2 = _define("ihfft2", _real_2d, "The inverse of `hfft2`.")
ihfftn = _define("ihfftn", _real_nd, "The inverse of `hfftn`.")
