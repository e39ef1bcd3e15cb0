"""The slope (f(a) − f(b))/(a − b) between two values, also where they meet."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .operators import scale_change

Elementwise = Callable[[Tensor], Tensor]

# A chord is compared with f at its middle, and here: the middle alone would pass any odd function.
OFF_CENTRE = 0.382


class Chords(NamedTuple):
    """Lines from (a, f(a)), over a run and a rise. All broadcast to (..., rows, n)."""

    a: Tensor
    fa: Tensor
    run: Tensor
    rise: Tensor
    slope: Tensor


def _chords(a: Tensor, fa: Tensor, run: Tensor, rise: Tensor) -> Chords:
    return Chords(a, fa, run, rise, rise / (run + (run == 0)))


def _by_rows(f: Elementwise, x: Tensor) -> Tensor:
    """With the rows in front, parameters of f broadcast as they do with the values (..., n)."""
    return f(x.movedim(-2, 0)).movedim(0, -2)


def _as_row(values: Tensor) -> Tensor:
    """(..., 1, n), with the batch innermost in memory: torch is slow along rows as short as n."""
    return values.movedim(-1, 0).contiguous().movedim(0, -1)[..., None, :]


def _contiguous(x: Tensor) -> Tensor:
    """Back from that layout. torch transposes two dimensions much faster than three."""
    return x.flatten(-2).contiguous().view_as(x)


def is_tangent(f: Elementwise, chords: Chords, norm: Tensor, share: Tensor) -> Tensor:
    """Where f′ is a better slope than the quotient: the rise has lost half its digits, and at
    `share` of the run, f is on the chord to round-off. So a kink or a pole keeps the quotient."""
    a, fa, run, rise, slope = [x.detach() for x in chords]
    eps = torch.finfo(a.dtype).eps
    # The round-off of f, and of the values. Between close values, f may also hide that of a 1, as
    # log(1 + x) does.
    size = (2 * fa.abs()).addcmul(slope.abs(), norm.detach())
    size = size + (run.abs() <= 2 * eps ** (1 / 3) * a.abs())
    is_lost = rise.abs() <= 4 * eps**0.5 * size
    share = is_lost * share  # elsewhere, f may not be defined between the values
    off_chord = _by_rows(f, a.addcmul(share, run)) - fa.addcmul(share, rise)
    return is_lost & (off_chord.abs() <= 4 * eps * size)


def along(f: Elementwise, change: Tensor, slope: Tensor, tangent: Tensor, at: Tensor) -> Tensor:
    """`change`, which is 0, times `slope`; or where `tangent` is set, times f′(`at`).

    Autograd finds f′ from f(at + change) − f(at), in which the gradients of f's parameters
    cancel. A call of `torch.func` here would fail under export and checkpointing.
    """
    at = at.detach()
    by_tangent = _by_rows(f, torch.where(tangent, change, 0) + at) - _by_rows(f, at)
    return torch.where(tangent, by_tangent, scale_change.apply(change, slope))


def between_pairs(
    f: Elementwise, values: Tensor, mapped: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The last three arguments of `along`. The diagonal is left to the derivative of `mapped`."""
    a, fa = _as_row(values), _as_row(mapped)
    chords = _chords(a, fa, a.mT - a, fa.mT - fa)
    index = torch.arange(values.shape[-1], device=values.device)
    share = torch.where(index[:, None] < index, 0.5, OFF_CENTRE).to(values.dtype)
    tangent = is_tangent(f, chords, norm, share)
    tangent = tangent & tangent.mT & (index[:, None] != index)
    at = a.detach().addcmul(tangent.to(a.dtype), chords.run.detach(), value=0.5)
    return _contiguous(chords.slope), _contiguous(tangent), _contiguous(at)


def is_tangent_from_zero(f: Elementwise, values: Tensor, mapped: Tensor, norm: Tensor) -> Tensor:
    """`is_tangent` of the chords from 0 to each value, with the shape (..., 1, n)."""
    a, fa = _as_row(values), _as_row(mapped)
    share = torch.where(torch.arange(2, device=a.device)[:, None] == 0, 0.5, OFF_CENTRE)
    tangent = is_tangent(f, _chords(a, fa, -a, -fa), norm, share.to(a.dtype))
    return (tangent[..., :1, :] & tangent[..., 1:, :]).contiguous()
