"""Work on a spectrum, and the way back to the signal: the functions of `nn`'s Fourier layers."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import fft
from .._core import arguments
from .._core.arguments import like_input, precision, widened, working_dtype
from .._core.context import is_eager, is_plain
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.matmul import is_exact, matmul
from .._core.shards import is_sharded, on_shards
from .._pointwise.polar import polar, to_polar
from .low_frequencies import Band, parts_first, transform

PolarFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def polar_block(
    input: Tensor,
    fn: PolarFunction | None = None,
    dim: int | Sequence[int] = (-2, -1),
    *,
    norm: str | None = None,
    eps: float | None = None,
    chop: bool = False,
) -> Tensor:
    """`PolarBlock` as a function, which keeps the shape of `input`. The other arguments are those
    of `PolarBlock`.

    >>> polar_block(torch.rand(3, 8, 9), lambda size, phase: (size, -phase)).shape
    torch.Size([3, 8, 9])
    """
    x = arguments.tensor("polar_block", "input", input)
    dims = arguments.dimensions("polar_block", dim, x.ndim)
    sizes = [x.shape[d] for d in dims]
    forward, inverse = (fft.fftn, fft.ifftn) if x.is_complex() else (fft.rfftn, fft.irfftn)
    pair: tuple[Tensor, Tensor] = to_polar(forward(x, None, dims, norm, chop=chop), eps=eps)
    if fn is not None:
        dtype = _dtype_for(fn, pair[0])
        pair = fn(*[arguments.converted(part, dtype) for part in pair])
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ArgumentTypeError(
                f"polar_block: fn must return (magnitude, phase), got {type(pair).__name__}"
            )
    return like_input(inverse(polar(*pair), sizes, dims, norm), x)


def fourier_unit(
    input: Tensor, fn: Callable[[Tensor], Tensor], *, norm: str | None = "ortho"
) -> Tensor:
    """`rfft2`, `fn`, and `irfft2` at the input's size.

    Args:
        input: `(batch, channels, height, width)`.
        fn: It gets, and returns, twice the channels: each one's real part, then its imaginary part.
        norm: The transforms'.

    >>> fourier_unit(torch.rand(2, 3, 8, 9), torch.relu).shape
    torch.Size([2, 3, 8, 9])
    """
    x = arguments.tensor("fourier_unit", "input", input, real=True)
    if x.ndim != 4:
        raise ArgumentError(
            "fourier_unit: input must be (batch, channels, height, width), "
            f"got shape {tuple(x.shape)}"
        )
    # With the channels last, complex numbers and their parts are the same memory.
    spectrum = fft.rfft2(x, norm=norm).permute(0, 2, 3, 1).contiguous()
    parts = torch.view_as_real(spectrum).flatten(3).permute(0, 3, 1, 2)
    parts = widened(fn(parts.to(_dtype_for(fn, parts)))).permute(0, 2, 3, 1).contiguous()
    pairs = torch.unflatten(parts, 3, (parts.shape[3] // 2, 2))
    spectrum = torch.view_as_complex(pairs).permute(0, 3, 1, 2)
    return like_input(fft.irfft2(spectrum, x.shape[-2:], norm=norm), x)


def spectral_conv(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, complex_data: bool = False
) -> Tensor:
    """Mix the channels at each low frequency, and drop the other frequencies.

    Args:
        input: `(batch, in_channels, *sizes)`.
        weight: `(in_channels, out_channels, 2·m₁, …, mₙ, 2)`, with real and imaginary parts last.
            Its frequencies are 0 … m − 1 along the last dimension, and 0 … m − 1, −m … −1 along the
            others. Those that a small input lacks go unused.
        bias: `(out_channels,)`.
        complex_data: Whether the input may be complex, the result is, and the last dimension has
            negative frequencies like the others.

    >>> spectral_conv(torch.rand(2, 3, 16, 16), torch.rand(3, 5, 8, 4, 2)).shape
    torch.Size([2, 5, 16, 16])
    """
    op = "spectral_conv"
    x = arguments.tensor(op, "input", input)
    if x.is_complex() and not complex_data:
        raise ArgumentTypeError(
            f"{op}: input must be real, got {x.dtype}; or pass complex_data=True"
        )
    weight = arguments.tensor(op, "weight", weight, real=True)
    two_sided = weight.shape[2 : -1 if complex_data else -2]
    if weight.ndim < 4 or weight.shape[-1] != 2 or any(n % 2 for n in two_sided):
        last = "2·mₙ" if complex_data else "mₙ"
        raise ArgumentError(
            f"{op}: weight must be (in_channels, out_channels, 2·m₁, …, {last}, 2), "
            f"got shape {tuple(weight.shape)}"
        )
    if x.ndim != weight.ndim - 1 or x.shape[1] != weight.shape[0]:
        raise ArgumentError(
            f"{op}: input must be (batch, {weight.shape[0]} channels, {weight.ndim - 3} more "
            f"dimensions), got shape {tuple(x.shape)}"
        )
    if bias is not None and arguments.tensor(op, "bias", bias).shape != weight.shape[1:2]:
        raise ArgumentError(
            f"{op}: bias must have shape ({weight.shape[1]},), got {tuple(bias.shape)}"
        )
    if is_sharded(x, weight, bias):
        return on_shards(_spectral_conv, (x, weight, bias, complex_data), ({0: 0}, {}, {}, {}))
    return _spectral_conv(x, weight, bias, complex_data)


def _spectral_conv(input: Tensor, weight: Tensor, bias: Tensor | None, is_complex: bool) -> Tensor:
    dtype = working_dtype(precision(input, weight), complex=False)
    sizes, weight, bands = input.shape[2:], weight.to(dtype), []
    for d, size in enumerate(sizes, 2):
        one_sided = d == input.ndim - 1 and not is_complex
        bands.append(band := Band.of(size, weight.shape[d], one_sided))
        weight = band.kept(weight, d)

    if is_complex:
        x = parts_first(input.to(working_dtype(dtype, complex=True)).resolve_conj()).unsqueeze(1)
    else:
        x = input.to(dtype).expand(1, 1, *input.shape)
    x = _mix(transform(x, bands, True, False), weight.flatten(2, -2))
    x = transform(x, bands, False, True)
    output = torch.complex(*x.squeeze(1).unbind()) if is_complex else x.squeeze((0, 1))
    if bias is not None:
        output = output + bias.reshape(-1, *[1] * len(sizes))
    return like_input(output, input)


def _mix(x: Tensor, weight: Tensor) -> Tensor:
    """A complex matrix product at each frequency, in a graph as a real one of twice the size."""
    if is_eager() and is_plain(x) and is_plain(weight) and is_exact(x):
        mixers = torch.view_as_complex(weight.permute(2, 0, 1, 3).contiguous())
        pairs = x.movedim(0, -1).clone(memory_format=torch.contiguous_format)
        return parts_first(torch.view_as_complex(pairs).bmm(mixers))
    (_, count, batch, channels), outputs = x.shape, weight.shape[1]
    weight = weight.permute(2, 0, 3, 1).reshape(count, channels, 2 * outputs)
    products = matmul(x.transpose(0, 1).reshape(count, 2 * batch, channels), weight)
    by_re, by_im = products.view(count, 2, batch, 2, outputs).unbind(1)
    (rr, ri), (ir, ii) = by_re.unbind(2), by_im.unbind(2)
    return torch.stack([rr - ii, ri + ir])


def _dtype_for(fn: object, x: Tensor) -> torch.dtype:
    """The dtype of the module behind `fn`, if it has one: spectra are never in half precision."""
    module = getattr(fn, "__self__", fn)
    weights = module.parameters() if isinstance(module, torch.nn.Module) else ()
    return next((w.dtype for w in weights if w.is_floating_point()), x.dtype)
