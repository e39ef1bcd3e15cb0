"""A GPU's own transforms, which read each line of a tensor once and write it once: the plans for
csrc/cuda/lines.cuh. Each size is a kernel that must be compiled, so only usual sizes have one."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core import stock
from .._core.arguments import widened
from .._native.interface import DTYPES, WARP, Array, KernelCall, Real, Run
from .._native.trials import sample
from .round_off import is_round_off, shares
from .teams import cpp_type, team_layout

SIZES = {2**k for k in range(3, 14)} | {192, 224, 320, 384, 400, 480, 640, 768, 960}
_LONGEST_COMPLEX = 1024
_BLOCK_POINTS = 5600  # in shared memory, where a block reads across its lines

# Each kind's task in csrc/cuda/lines.cuh.
_TASKS = {
    "rfft": "RealToBins<0>",
    "chopped rfft": "RealToBins<1>",
    "irfft": "BinsToReal",
    "fft": "ComplexToComplex<0>",
    "ifft": "ComplexToComplex<1>",
    "dct": "Cosines<0>",
    "transposed dct": "Cosines<1>",
}


class Layout(NamedTuple):
    """Of a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def dense(shape: Sequence[int], order: Sequence[int], dtype: torch.dtype) -> "Layout":
        """`order` lists the dimensions from the outermost in."""
        strides = [
            math.prod([shape[e] for e in order[order.index(d) + 1 :]]) for d in sorted(order)
        ]
        return Layout(tuple(shape), tuple(strides), dtype)

    def array(self) -> Array:
        span = 1 + sum([(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)])
        return Array(self.dtype, (span,))

    def empty(self, like: Tensor) -> Tensor:
        return like.new_empty_strided(self.shape, self.strides, dtype=self.dtype)


class Weights(NamedTuple):
    weight: Real = 1.0  # of the bins, or of the cosines' coefficients
    edge: Real = 1.0  # in its place at DC and Nyquist, or at the first coefficient
    sign: Real = 1.0  # of the bins' imaginary parts


class Pass(NamedTuple):
    """One launch. A line that is too short is padded with zeros, and a result may be cropped."""

    call: KernelCall
    copy: Layout | None  # into which the input goes first, if its own cannot be walked
    out: Layout

    def launch(self, run: Run, x: Tensor, may_overwrite: bool = False) -> Tensor:
        x = self.copy.empty(x).copy_(x) if self.copy else x
        is_reused = may_overwrite and (x.shape, x.stride(), x.dtype) == self.out
        out = x if is_reused else self.out.empty(x)
        run(self.call, x=self._memory("x", x), out=self._memory("out", out))
        return out

    def _memory(self, name: str, x: Tensor) -> Tensor:
        """All from its first element to its last."""
        return x if x.is_contiguous() else x.as_strided(self.call.arrays[name].shape, (1,))


class _Lines(NamedTuple):
    lines: int
    middle: int
    inner: int
    given: int
    kept: int


class _Steps(NamedTuple):
    outer: int
    middle: int
    inner: int
    item: int


class _Shares(NamedTuple):
    of_peak: Real
    of_rms: Real


def pass_of(
    kind: str, size: int, dim: int, x: Layout, out: Layout, weights: Weights
) -> Pass | None:
    """A transform of `size` along `dim`; or None if no kernel takes it. `out` must be dense."""
    is_complex, copy = kind in ("fft", "ifft"), None
    if size not in SIZES or (is_complex and size > _LONGEST_COMPLEX) or 0 in x.shape:
        return None
    if len(axes := _axes(dim, x, out)) > 3:
        order = sorted(range(len(x.shape)), key=lambda d: -out.strides[d])
        axes = _axes(dim, x := Layout.dense(x.shape, order, x.dtype), out)
        copy = x
    axes = [*axes[:1], *[(1, 0, 0)] * (3 - len(axes)), *axes[1:]]
    sizes, of_x, of_out = zip(*axes, strict=True)
    strides = (*of_x, x.strides[dim]), (*of_out, out.strides[dim])
    steps = {"steps": [_Steps(*each) for each in strides]}
    lines = math.prod(sizes)
    if max(lines, size * x.strides[dim], size * out.strides[dim]) >= 2**31:
        return None

    layout = team_layout(size * (1 + is_complex))
    threads, teams, resident, pitch = layout[2:]
    is_across = _is_across(dim, x), _is_across(dim, out)
    if any(is_across):  # an odd pitch puts neighbouring lines into different banks
        teams = min(1 << (_BLOCK_POINTS // pitch).bit_length() - 1, WARP)
        threads, pitch = -(-teams * layout.lanes // WARP) * WARP, pitch + 1
        resident = max(16 * WARP // threads, 1)
    block = cpp_type("Block", threads, resident, teams, pitch, *is_across)
    types = f"lines::{_TASKS[kind]}", layout.fft_type(), block, DTYPES[x.dtype], DTYPES[out.dtype]
    numbers = _Lines(lines, sizes[1], sizes[2], x.shape[dim], out.shape[dim])
    call = KernelCall(
        "Lines",
        torch.float32,
        [numbers, weights, _Shares(*shares(torch.float32)), steps],
        {"x": x.array(), "out": out.array()},
        cpp_type=cpp_type("Transformer", *types),
        threads=-(-lines // teams) * threads,
        block=(threads, 8 * teams * pitch),
        trial=functools.partial(_trial, kind, size, (x.dtype, out.dtype), is_across),
    )
    return Pass(call, copy, out)


def _is_across(dim: int, x: Layout) -> bool:
    """Whether neighbouring lines are nearer in memory than a line's own neighbouring items."""
    return any(n > 1 and 0 < step < x.strides[dim] for n, step in zip(*x[:2], strict=True))


def _axes(dim: int, x: Layout, out: Layout) -> list[tuple[int, int, int]]:
    """The other dimensions, joined where both tensors allow: each size, with their two strides."""
    leader = x if _is_across(dim, x) else out
    axes: list[Any] = []
    for d in sorted(range(len(x.shape)), key=lambda d: -leader.strides[d] or -math.inf):
        size, steps = x.shape[d], (x.strides[d], out.strides[d])
        if d != dim and size > 1:
            joins = axes and axes[-1][1:] == (steps[0] * size, steps[1] * size)
            axes.append((axes.pop()[0] * size if joins else size, *steps))
    return axes


def _trial(
    kind: str, size: int, dtypes: Any, is_across: Any, run: Run, like: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """Against torch on the CPU: on whole lines, and on padded lines with cropped results."""
    bins, got, expected = size // 2 + 1, [], []
    lengths = bins if kind == "irfft" else size, bins if kind.split()[-1] == "rfft" else size
    for short in 0, 3:
        x, out = (
            Layout.dense((3, n - short), (1, 0) if across else (0, 1), dtype)
            for n, dtype, across in zip(lengths, dtypes, is_across, strict=True)
        )
        data = sample(torch.empty(0, dtype=x.dtype, device="cpu"), 0).repeat(6)
        data = data[: math.prod(x.shape)].view(x.shape)
        data[1] = data[1, 0].item()  # whose spectrum is mostly round-off
        found = pass_of(kind, size, 1, x, out, Weights(1 / size, 1 / size))
        assert found is not None
        got.append(found.launch(run, x.empty(like).copy_(data)).cpu())
        expected.append(_in_torch(kind, size, widened(data))[:, : out.shape[1]])
    return got, expected


def _in_torch(kind: str, size: int, x: Tensor) -> Tensor:
    """With weights of 1/size, but for the complex transforms."""
    turns = torch.polar(
        torch.ones(size, device="cpu"), torch.arange(size, device="cpu") * (-math.pi / 2 / size)
    )
    if kind == "dct":
        return (stock.fft(x, 2 * size)[:, :size] * turns).real / size
    if kind == "transposed dct":
        return stock.fft(x * turns[: x.shape[1]], 2 * size)[:, :size].real / size
    norm = "forward" if kind.split()[-1] in ("rfft", "ifft") else "backward"
    z: Tensor = getattr(stock, kind.split()[-1])(x, size, 1, norm)
    return z.masked_fill(is_round_off(z, [1]), 0) if kind == "chopped rfft" else z
