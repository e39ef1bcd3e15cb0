"""Checks of the arguments that the losses share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import arguments
from ..._core.arguments import precision, working_dtype
from ..._core.autograd import Operator, batch_first
from ..._core.errors import ArgumentError, ArgumentTypeError
from ..._core.options import choice, non_negative
from ..._core.shards import all_but, is_sharded, on_shards
from ..._core.torch_internals import assert_async

Lengths = Tensor | Sequence[int] | int | None


def paired(op: str, input: Tensor, target: Tensor, *, real: bool) -> tuple[Tensor, Tensor]:
    """A loss's two arguments, of one shape, and on one device."""
    x = arguments.tensor(op, "input", input, real=real)
    y = arguments.tensor(op, "target", target, real=real)
    y = arguments.on_device(op, "target", y, x.device)
    if x.shape != y.shape:
        raise ArgumentError(
            f"{op}: input and target must have one shape, got {tuple(x.shape)} and {tuple(y.shape)}"
        )
    return x, y


def matching(op: str, input: Tensor, target: Tensor, *, real: bool) -> tuple[Tensor, Tensor]:
    """`paired`, and in one working precision."""
    x, y = paired(op, input, target, real=real)
    dtype = working_dtype(precision(x, y), complex=x.is_complex() or y.is_complex())
    return arguments.converted(x, dtype), arguments.converted(y, dtype)


def check_samples(op: str, shape: Sequence[int]) -> None:
    if not shape or shape[-1] == 0:
        raise ArgumentError(f"{op}: input must have samples, got shape {tuple(shape)}")


def is_by_clip(op: str, reduction: str) -> bool:
    return choice(op, "reduction", reduction, ("mean", "clip")) == "clip"


def checked_rel_floor(op: str, rel_floor: float | None) -> float | None:
    relative = None if rel_floor is None else non_negative(op, "rel_floor", rel_floor)
    if relative is not None and relative >= 1:
        raise ArgumentError(f"{op}: rel_floor is a share of the peak, under 1; got {rel_floor}")
    return relative


def check_counts(op: str, each: str, **lists: Sequence[Any]) -> None:
    for name, values in lists.items():
        if not isinstance(values, Sequence):
            raise ArgumentTypeError(f"{op}: {name} must be a list, got {type(values).__name__}")
    counts = {name: len(values) for name, values in lists.items()}
    if len(set(counts.values())) != 1 or not min(counts.values()):
        raise ArgumentError(f"{op}: each {each} needs one entry in each list, got {counts}")


def checked_weights(op: str, **weights: float) -> list[float]:
    return [non_negative(op, name, value) for name, value in weights.items()]


def some_weights(op: str, **weights: float) -> list[float]:
    """`checked_weights`, of which one at least is not 0."""
    values = checked_weights(op, **weights)
    if not sum(values) > 0:
        raise ArgumentError(f"{op}: one of {', '.join(weights)} must be positive")
    return values


class _InRange(Operator):
    """A copy of the lengths, or an error. As an op, it sees the values under any transform."""

    def fake(self, lengths: Tensor, *_: Any) -> Tensor:
        return torch.empty_like(lengths)

    def portable(self, lengths: Tensor, most: int, op: str, counted: str) -> Tensor:
        return lengths.clamp(0, most)

    def compute(self, lengths: Tensor, most: int, op: str, counted: str) -> Tensor:
        clamped = torch.clamp(lengths, 0, most, out=self.fake(lengths))
        message = f"{op}: lengths must be between 0 and the input's {most} {counted}"
        if not lengths.is_cpu:
            assert_async((clamped == lengths).all(), message)
        elif not torch.equal(clamped, lengths):
            raise ArgumentError(f"{message}, got {int(lengths.min())} to {int(lengths.max())}")
        return clamped

    def vmap(self, size: int, batch_dims: Sequence[Any], lengths: Tensor, *rest: Any) -> Any:
        return self.apply(batch_first(lengths, batch_dims[0], size), *rest)


_IN_RANGE = _InRange(
    "lengths_in_range", "(Tensor lengths, SymInt most, str op, str counted) -> Tensor"
)


def as_lengths(op: str, lengths: Lengths, batch: Sequence[int], counted: str) -> Tensor:
    """Counts for some of the leading dimensions `batch`. Their values go unread."""
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, device="cpu")
        lengths = lengths if lengths.numel() else lengths.long()  # torch makes [] float
    if not arguments.is_integral(lengths) or lengths.dtype == torch.bool:
        raise ArgumentTypeError(f"{op}: lengths must be counts of {counted}, got {lengths.dtype}")
    if lengths.ndim > len(batch) or lengths.shape != batch[: lengths.ndim]:
        raise ArgumentError(
            f"{op}: lengths of shape {tuple(lengths.shape)} does not match the leading dimensions "
            f"of input, {tuple(batch)}"
        )
    return lengths.long()


def in_range(op: str, lengths: Tensor, x: Tensor, counted: str) -> Tensor:
    """The lengths on x's device, which must fit its last dimension."""
    args = lengths, x.shape[-1], op, counted
    if is_sharded(lengths):
        checked = on_shards(_IN_RANGE.apply, args, [all_but(lengths, []), {}, {}, {}])
    else:
        checked = _IN_RANGE.apply(*args)
    return checked.to(x.device, non_blocking=not x.is_cpu)


def without_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """With zeros past each length, where the input may hold anything."""
    if lengths is None:
        return x
    ends = lengths[(..., *[None] * (x.ndim - lengths.ndim))]
    return torch.where(torch.arange(x.shape[-1], device=x.device) < ends, x, 0)
