"""The one mechanism behind every transform: a GPU's own kernels or torch's FFT, with the adjoint
for a backward."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .._core import arguments, onnx, stock
from .._core.arguments import working_dtype
from .._core.autograd import Args, Gradients, Operator, laid_out_like
from .._core.context import check_storage, is_eager, is_plain
from .._core.errors import ArgumentError, ArgumentTypeError, DimensionError
from .._core.plans import planned
from .._core.shards import all_but, is_sharded, on_shards
from .._core.torch_internals import apply_without_transforms
from .._pointwise.pair import conj, tensor_of
from . import exported
from .centring import centred
from .edges import mirrored, weighed
from .real import POWERS, SAME_SCALE, Passes, Spec, adjoint_of, passes_for, result_order
from .round_off import chopped

TransformName = Literal["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


class _Transform(Operator):
    """(x, kind, dims, length, norm, weight): a transform with no padding or cropping.

    `length` is the signal's size along the last of `dims`. `Spec` explains `weight`.
    """

    def __init__(self) -> None:
        schema = "(Tensor x, str kind, int[] dims, SymInt length, str norm, float weight) -> Tensor"
        super().__init__("fft", schema)

    def compute(
        self,
        x: Tensor,
        kind: str,
        dims: Sequence[int],
        length: int,
        norm: str,
        weight: float,
    ) -> Tensor:
        check_storage(x)
        sizes = *[x.shape[d] for d in dims[:-1]], length
        if not x.is_cpu and (passes := passes_for(x, Spec(kind, (*dims,), sizes, norm, weight))):
            return passes.launch(x)
        if kind == "hfft":
            # Not a lazy conjugate: under a dispatch mode, nothing in here would resolve it.
            return self.compute(x.conj_physical(), "irfft", dims, length, SAME_SCALE[norm], weight)
        if kind == "ihfft":
            half = self.compute(x, "rfft", dims[-1:], length, SAME_SCALE[norm], weight)
            half.conj_physical_()
            return stock.ifftn(half, None, dims[:-1], norm) if dims[:-1] and x.numel() else half
        last = dims[-1]
        if x.numel() == 0:  # MKL refuses an empty batch
            return self.fake(x, kind, dims, length, norm, weight)
        if kind in ("fft", "ifft"):
            return in_torch(kind, x, dims, length, norm).resolve_conj()
        if kind == "rfft":
            spectrum = in_torch(kind, x, dims, length, norm)
            if weight != 1:
                spectrum.narrow(last, 1, mirrored(length).stop - 1).mul_(weight)
            return spectrum

        if x.is_cpu:
            x = x if weight == 1 else x * _weights(length, weight, x.dtype, x.ndim - 1 - last)
            return in_torch(kind, x, dims, length, norm)
        # cuFFT needs DC and Nyquist to be right. The pass that sees to that also scales.
        own = tuple(dims[-1:] if length % 2 else dims[-3:])
        x = stock.ifftn(x, None, dims[: -len(own)], "forward") if len(own) < len(dims) else x
        scale, ends = math.prod(sizes) ** -POWERS[SAME_SCALE[norm]], (*range(x.ndim)[-len(own) :],)
        x = weighed(x.movedim(own, ends), length, weight * scale, scale, len(own) - 1)
        return in_torch(kind, x, ends, length, "forward").movedim(ends, own).detach()

    def fake(
        self, x: Tensor, kind: str, dims: Sequence[int], length: int, norm: str, weight: float
    ) -> Tensor:
        shape, order = list(x.shape), result_order(kind, dims, x.stride())
        shape[dims[-1]] = length // 2 + 1 if kind in ("rfft", "ihfft") else length
        dtype = working_dtype(x.dtype, complex=kind not in ("irfft", "hfft"))
        return torch.empty_permuted(shape, order, dtype=dtype, device=x.device)

    def dispatched(self, *args: Any) -> Tensor:
        return laid_out_like(self.fake(*args), self.compute(*args))

    def portable(
        self, x: Tensor, kind: str, dims: Sequence[int], length: int, norm: str, weight: float
    ) -> Tensor:
        """For a forward pass, in which `weight` is 1."""
        if kind in ("hfft", "ihfft"):
            z = tensor_of(conj(x))
            kind = "irfft" if kind == "hfft" else "rfft"
            return tensor_of(conj(exported.fourier(z, kind, dims, length, SAME_SCALE[norm])))
        return exported.fourier(x, kind, dims, length, norm)

    def keep(self, result: Tensor, x: Tensor, *options: Any) -> tuple[Args, Args]:
        return (), (x.is_complex(), *options)

    def backward(self, grads: Gradients, needed: Sequence[bool], *kept: Any) -> Gradients:
        was_complex, kind, dims, length, norm, weight = kept
        kind, norm, weight = adjoint_of(kind, norm, weight)
        grad = self.apply(grads[0], kind, dims, length, norm, weight)
        return [grad if was_complex else grad.real]

    def jvp(self, tangents: Gradients, was_complex: bool, *options: Any) -> Tensor:
        return self.apply(tangents[0], *options)

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Tensor:
        x, kind, dims, *rest = args
        return self.apply(x.movedim(batch_dims[0], 0), kind, tuple(d + 1 for d in dims), *rest)


TRANSFORM = _Transform()


@planned
def _weights(length: int, weight: float, dtype: torch.dtype, later_dims: int) -> Tensor:
    """On the CPU, `weight` for each bin that has a mirror image, and 1 for the others."""
    weights = torch.ones(length // 2 + 1, *[1] * later_dims, dtype=dtype, device="cpu")
    weights[mirrored(length)] = weight
    return weights


def in_torch(kind: str, x: Tensor, dims: Sequence[int], length: int, norm: str) -> Tensor:
    """torch's transform. Its one-dimensional calls are the quicker."""
    if length % 2 and not x.is_cpu and (kind == "irfft" or not x.is_complex()):
        return _as_complex(kind, x, dims, length, norm)
    is_sized = kind in ("irfft", "hfft")  # for the others, x tells
    if len(dims) == 1:
        return getattr(stock, kind)(x, length if is_sized else None, dims[0], norm)
    sizes = [*[x.shape[d] for d in dims[:-1]], length] if is_sized else None
    return getattr(stock, kind + "n")(x, sizes, dims, norm)


def _as_complex(kind: str, x: Tensor, dims: Sequence[int], length: int, norm: str) -> Tensor:
    """A real transform by a complex one. At many odd lengths cuFFT packs two real rows into one
    complex row, so that each gets the other's round-off, or its NaN."""
    last = dims[-1]
    if kind == "irfft":  # which has one dimension on a GPU
        z = torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - last) + [0, length // 2])
        z.narrow(last, 0, 1).mul_(0.5)
        return stock.ifft(z, None, last, norm).real * 2  # for the mirror images
    way = "ifft" if kind == "ifft" else "fft"
    z = getattr(stock, way)(x.to(x.dtype.to_complex()), None, last, norm)
    z.narrow(last, 0, 1).imag.zero_()  # noise there would flip a phase from π to −π
    z = z.narrow(last, 0, length // 2 + 1).clone() if kind == "rfft" else z
    return getattr(stock, way + "n")(z, None, dims[:-1], norm) if dims[:-1] else z


def transform_1d(
    kind: TransformName,
    input: Tensor,
    n: int | None,
    dim: int,
    norm: str | None,
    out: Tensor | None,
    *,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    s, dims = one_dimension(kind, n, dim)
    return transform(kind, "", input, s, dims, norm, out, centered=centered, chop=chop)


def one_dimension(op: str, n: int | None, dim: int) -> tuple[tuple[int] | None, tuple[int]]:
    """As the `s` and `dim` of a transform over several."""
    if n is not None:
        _check_size(op, "n", arguments.integer(op, "n", n))
    return None if n is None else (n,), (arguments.integer(op, "dim", dim),)


def transform(
    kind: TransformName,
    suffix: str,
    input: Tensor,
    s: Sequence[int] | None,
    dim: int | Sequence[int] | None,
    norm: str | None,
    out: Tensor | None = None,
    *,
    centered: bool = False,
    chop: bool = False,
) -> Tensor:
    """`torch.fft.<kind><suffix>`"""
    op = kind + suffix
    x = arguments.tensor(op, "input", input)
    norm = checked_norm(op, norm)
    if kind in ("rfft", "ihfft") and x.is_complex():
        raise ArgumentTypeError(f"{op} expects a real input tensor, but got {input.dtype}")
    dims, sizes = geometry(op, kind, x.shape, s, dim)

    way, spec = _run_centred if centered else _run, Spec(kind, dims, sizes, norm)

    def run(x: Tensor) -> Tensor:
        if not (chop and dims):
            return way(x, spec)
        if onnx.is_exporting():  # a runtime's own round-off is more than `chop` removes
            return chopped(onnx.in_double(lambda x: way(x, spec), arguments.widened(x)), dims)
        if kind in ("rfft", "ihfft") and len(dims) == 1:
            return _run(x, Spec(kind, dims, sizes, norm, chop=True))
        return chopped(way(x, spec), dims)

    result = on_shards(run, [x], [all_but(x, dims)]) if is_sharded(x) else run(x)
    if out is not None and isinstance(out, Tensor) and out.is_complex() != result.is_complex():
        raise ArgumentTypeError(f"{op}: out is {out.dtype}, but the result is {result.dtype}")
    return arguments.into_out(op, result, out)


def _run_centred(x: Tensor, spec: Spec) -> Tensor:
    for d, size in zip(spec.dims, spec.sizes, strict=True):
        x = resized(x, d, size, about_centre=True)
    return centred(lambda x: _run(x, spec), arguments.widened(x), spec.dims)


def _run(x: Tensor, spec: Spec) -> Tensor:
    kind, dims, sizes, norm, weight, chop, kept, dtype = spec
    if not dims:
        return x.to(working_dtype(x.dtype, complex=True), copy=True)
    length = sizes[-1]
    if kind in ("irfft", "hfft"):
        x = x if x.is_complex() else x.to(working_dtype(x.dtype, complex=True))
        sizes = (*sizes[:-1], length // 2 + 1)
    if not x.is_cpu and is_eager() and is_plain(x):
        for d, size in zip(dims, sizes, strict=True):
            x = x.narrow(d, 0, size) if size < x.shape[d] else x
        if passes := passes_for(x, spec):
            is_recorded = x.requires_grad and torch.is_grad_enabled()
            return _record(x, passes) if is_recorded else passes.launch(x)

    x = arguments.widened(x)
    for d, size in zip(dims, sizes, strict=True):
        x = resized(x, d, size)
    # From complex input, torch's own backward saves nothing, is as quick, and needs no Python.
    is_torchs = x.is_complex() and x.numel() and weight == 1 and not torch.compiler.is_compiling()
    if is_torchs and kind not in ("fft", "ifft"):  # torch's hfft fails under vmap
        is_torchs = x.is_cpu and (kind == "irfft" or (is_eager() and is_plain(x)))
    args = dims, length, norm
    y = in_torch(kind, x, *args) if is_torchs else TRANSFORM.apply(x, kind, *args, weight)
    for d, size in zip(dims, kept or (), strict=False):
        y = y.narrow(d, 0, size)
    return chopped(y, dims) if chop else y if dtype is None else y.to(dtype)


class SafeFft(torch.autograd.Function):
    """A GPU's own passes, on a plain tensor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, passes: Passes) -> Tensor:
        ctx.adjoint = passes.adjoint
        return passes.launch(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _run(grad, ctx.adjoint), None


_record = apply_without_transforms(SafeFft)


def resized(x: Tensor, dim: int, size: int, about_centre: bool = False) -> Tensor:
    """x cropped, or padded with zeros: at the end, or so that its centre stays the centre. `dim` is
    counted from the front."""
    start = x.shape[dim] // 2 - size // 2 if about_centre else 0
    if onnx.is_exporting():
        return onnx.cut(x, dim, start, size)
    if size == x.shape[dim]:
        return x
    if size < x.shape[dim]:
        return x.narrow(dim, start, size)
    ends = [-start, start + size - x.shape[dim]]
    return torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - dim) + ends)


def geometry(
    op: str,
    kind: TransformName,
    shape: Sequence[int],
    s: Sequence[int] | None,
    dim: int | Sequence[int] | None,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The transformed dimensions, and the signal's size along each."""
    s = None if s is None else arguments.integers(op, "s", s)
    return _plan(op, kind, shape, s, None if dim is None else arguments.integers(op, "dim", dim))


@planned
def _plan(
    op: str, kind: str, shape: Sequence[int], s: tuple[int, ...] | None, dim: tuple[int, ...] | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    ndim = len(shape)
    if dim is None:
        if s is not None and len(s) > ndim:
            raise ArgumentError(f"{op}: s has {len(s)} sizes, but input has {ndim} dimensions")
        dim = tuple(range(0 if s is None else ndim - len(s), ndim))
    if ndim == 0 and dim:
        raise DimensionError(f"{op}: Dimension specified as {dim[0]} but tensor has no dimensions")
    dims = arguments.dimensions(op, dim, ndim)
    if not dims and kind not in ("fft", "ifft"):
        raise ArgumentError(f"{op} must transform at least one axis, got dim={dim}")
    if s is not None and len(s) != len(dims):
        raise ArgumentError(f"{op}: s and dim must have the same length, got s={s} and dim={dim}")

    sizes = [shape[d] for d in dims]
    if kind in ("irfft", "hfft"):
        sizes[-1] = 2 * (sizes[-1] - 1)
    for i, size in enumerate(s or ()):
        if size != -1:
            sizes[i] = size
    for size in sizes:
        _check_size(op, "the input's shape" if s is None else "s", size)
    return dims, tuple(sizes)


def checked_norm(op: str, norm: str | None) -> str:
    if norm is not None and norm not in SAME_SCALE:
        raise ArgumentError(f"{op}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    return norm or "backward"


def _check_size(op: str, source: str, size: int) -> None:
    if size < 1:
        raise ArgumentError(f"{op}: Invalid number of data points ({size}) specified by {source}")
