"""The slopes of `slopes` from f alone, for graphs, which cannot record how autograd finds f′."""

from typing import NamedTuple

import torch
from torch import Tensor

from .operators import scale_change
from .slopes import Elementwise, batch_first_again, batch_last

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

    Backward finds f′ from f(at + change) − f(at), in which the gradients of f's parameters cancel.
    """
    by_tangent = _by_rows(f, torch.where(tangent, change, 0) + at) - _by_rows(f, at)
    return torch.where(tangent, by_tangent, scale_change.apply(change, slope, True))


def between_pairs(
    f: Elementwise, values: Tensor, mapped: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The last three arguments of `along`."""
    a, fa = batch_last(values), batch_last(mapped)
    chords = _chords(a, fa, a.mT - a, fa.mT - fa)
    index = torch.arange(values.shape[-1], device=values.device)
    share = torch.where(index[:, None] < index, 0.5, OFF_CENTRE).to(values.dtype)
    tangent = is_tangent(f, chords, norm, share)
    tangent = (tangent & tangent.mT) | (index[:, None] == index)
    at = a.addcmul(tangent.to(a.dtype), chords.run, value=0.5)
    return batch_first_again(chords.slope), batch_first_again(tangent), batch_first_again(at)


def is_tangent_from_zero(f: Elementwise, values: Tensor, mapped: Tensor, norm: Tensor) -> Tensor:
    """`is_tangent` of the chords from 0 to each value, with the shape (..., 1, n)."""
    a, fa = batch_last(values), batch_last(mapped)
    share = torch.where(torch.arange(2, device=a.device)[:, None] == 0, 0.5, OFF_CENTRE)
    tangent = is_tangent(f, _chords(a, fa, -a, -fa), norm, share.to(a.dtype))
    return (tangent[..., :1, :] & tangent[..., 1:, :]).contiguous()


def along_singular_values(
    f: Elementwise, parts: list[Tensor], s: Tensor, mapped: Tensor, norm: Tensor, square: bool
) -> list[Tensor]:
    (hermitian, skew, outside), tiny = parts, torch.finfo(s.dtype).tiny
    slope, tangent, at = between_pairs(f, s, mapped, norm)
    hermitian = along(f, hermitian, slope, tangent, at.clamp(min=tiny))

    # The other parts have the slopes (f(a) + f(b))/(a + b) and f(a)/a.
    is_small = is_tangent_from_zero(f, s, mapped, norm)
    row, f_row = s[..., None, :], mapped[..., None, :]
    at = torch.where(is_small, row * 0.5, row).clamp(min=tiny)
    are_small, run = is_small & is_small.mT, row.masked_fill(row == 0, tiny)
    skew = along(f, skew, (f_row + f_row.mT) / (run + run.mT), are_small, at.maximum(at.mT))
    return [hermitian, skew, outside if square else along(f, outside, f_row / run, is_small, at)]
