"""The `lengths` of a padded batch: their checks, and the frames of each clip."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import arguments, onnx
from .._core.autograd import Operator, batch_first
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.shards import all_but, is_sharded, on_shards
from .._core.torch_internals import assert_async
from .framing import Framing

Lengths = Tensor | Sequence[int] | int | None


class _InRange(Operator):
    """A copy of the lengths, or an error. As an op, it sees the values under any transform."""

    def fake(self, lengths: Tensor, *_: Any) -> Tensor:
        return torch.empty_like(lengths)

    def portable(self, lengths: Tensor, most: int, *_: Any) -> Tensor:
        return lengths.clamp(0, most)

    def compute(
        self, lengths: Tensor, most: int, op: str, counted: str, fewest: int = 0, cause: str = ""
    ) -> Tensor:
        clamped = torch.clamp(lengths, 0, most, out=self.fake(lengths))
        message = f"{op}: lengths must be between 0 and the input's {most} {counted}"
        if fewest > 1:
            message += f", and unless 0, at least the {fewest} of a frame"
            clamped *= clamped >= fewest
        if not lengths.is_cpu:
            assert_async((clamped == lengths).all(), cause or message)
        elif not torch.equal(clamped, lengths):
            raise ArgumentError(cause or f"{message}, got {int(lengths[clamped != lengths][0])}")
        return clamped

    def vmap(self, size: int, batch_dims: Sequence[Any], lengths: Tensor, *rest: Any) -> Any:
        return self.apply(batch_first(lengths, batch_dims[0], size), *rest)


_IN_RANGE = _InRange(
    "lengths_in_range",
    '(Tensor lengths, SymInt most, str op, str counted, int fewest=0, str cause="") -> Tensor',
)


def as_lengths(op: str, lengths: Lengths, batch: Sequence[int], counted: str) -> Tensor:
    """Counts for some of the leading dimensions `batch`. Their values go unread."""
    lengths = _counts(op, lengths, counted)
    if lengths.ndim > len(batch) or lengths.shape != batch[: lengths.ndim]:
        raise ArgumentError(
            f"{op}: lengths of shape {tuple(lengths.shape)} does not match the leading dimensions "
            f"of input, {tuple(batch)}"
        )
    return lengths


def _counts(op: str, lengths: Any, counted: str) -> Tensor:
    if not isinstance(lengths, Tensor):
        try:  # as a list, since torch refuses a reversed array
            found = torch.tensor(
                lengths.tolist() if hasattr(lengths, "tolist") else lengths, device="cpu"
            )
        except (TypeError, ValueError, RuntimeError) as error:
            raise ArgumentTypeError(f"{op}: lengths must be counts of {counted}: {error}") from None
        lengths = found if found.numel() else found.long()  # torch makes [] float
    if not arguments.is_integral(lengths) or lengths.dtype == torch.bool:
        raise ArgumentTypeError(f"{op}: lengths must be counts of {counted}, got {lengths.dtype}")
    return lengths.long()


def in_range(op: str, lengths: Tensor, x: Tensor, counted: str, fewest: int = 0) -> Tensor:
    """The lengths on x's device, which must fit its last dimension."""
    args = lengths, x.shape[-1], op, counted, fewest
    if is_sharded(lengths):
        checked = on_shards(_IN_RANGE.apply, args, [all_but(lengths, []), {}, {}, {}, {}])
    else:
        checked = _IN_RANGE.apply(*args)
    return checked.to(x.device, non_blocking=not x.is_cpu)


def without_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """With zeros past each length, where the input may hold anything."""
    if lengths is None:
        return x
    ends = lengths[(..., *[None] * (x.ndim - lengths.ndim))]
    return torch.where(torch.arange(x.shape[-1], device=x.device) < ends, x, 0)


def unless(is_wrong: Tensor, lengths: Tensor, most: int, cause: str) -> Tensor:
    """The lengths, or an error if one `is_wrong`."""
    return _IN_RANGE.apply(lengths.masked_fill(is_wrong, -1), most, "", "", 0, cause)


def for_kernels(
    op: str, lengths: Lengths, batch: Sequence[int], x: Tensor, counted: str, fewest: int = 0
) -> Tensor:
    """On x's device. Those that are on a GPU already are left for its kernels to check."""
    lengths = as_lengths(op, lengths, batch, counted)
    is_for_later = not lengths.is_cpu and lengths.device == x.device
    return lengths if is_for_later else in_range(op, lengths, x, counted, fewest)


def fewest_for(framing: Framing) -> int:
    """The samples that a clip needs for a frame."""
    return 0 if framing.pads_end else max(-framing.reach, 0)


def frame_counts(framing: Framing, lengths: Lengths) -> Tensor:
    """Of clips that are each framed alone, as by `of_clip` in csrc/formulas/frames.h."""
    counts = _counts("frame_counts", lengths, "samples")
    room = counts + framing.reach
    room = room.clamp(min=0) + (framing.hop - 1) if framing.pads_end else room
    return (room + framing.hop).clamp(min=0) // framing.hop * (counts > 0)


def of_clips(framing: Framing, lengths: Tensor, rows: int) -> Any:
    """The framing of each row, with a column `(rows, 1)` for `frames`, `samples` and `period`.
    Neighbouring rows share a length, if there are fewer of those."""
    if not lengths.is_cpu:
        args = framing.samples, "stft", "samples", fewest_for(framing)
        lengths = _IN_RANGE.apply(lengths, *args)
    shared = rows // max(lengths.numel(), 1)
    samples = lengths.reshape(-1, 1).expand(-1, shared).reshape(rows, 1)
    frames = frame_counts(framing, samples)
    period = (frames - 1) * framing.hop - framing.reach if framing.pads_end else samples
    fields: Any = *framing[:2], frames, framing.left, samples, period.clamp(min=1), *framing[6:]
    return Framing(*fields)


def without_later_frames(z: Tensor, counts: Tensor) -> Tensor:
    """`(rows, frames, any)`, with zeros from each row's count `(rows, 1)` on."""
    is_there = (onnx.arange(z.shape[1], z.device) < counts)[..., None]
    if z.is_complex():  # which ONNX cannot choose between
        return torch.view_as_complex(torch.where(is_there[..., None], torch.view_as_real(z), 0))
    return torch.where(is_there, z, 0)


def free_dims(lengths: Tensor | None) -> dict[int, int]:
    """Their entry for `on_shards`."""
    return {} if lengths is None else all_but(lengths, [])


def over_clips(function: Callable[..., Tensor], rank: int, x: Tensor, *rest: Any) -> Tensor:
    """`function(x, *constants, lengths)`; if any is sharded, on each process's own clips. A clip is
    the last `rank` dimensions of x."""
    if not is_sharded(x, *rest):
        return function(x, *rest)
    free = all_but(x, range(x.ndim - rank, x.ndim)), *[{}] * (len(rest) - 1), free_dims(rest[-1])
    return on_shards(function, (x, *rest), free)
