"""Checks of the arguments that the losses share."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..._core import arguments
from ..._core.arguments import precision, working_dtype
from ..._core.errors import ArgumentError, ArgumentTypeError
from ..._core.options import choice, non_negative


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
