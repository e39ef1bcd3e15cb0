"""The multi-resolution STFT loss, with auraloss's arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.arguments import widened, working_dtype
from ..._core.context import is_readable
from ..._core.eps import default_eps
from ..._core.errors import ArgumentError
from ..._core.options import choice, positive
from ..._core.plans import planned
from ..._core.shards import is_sharded, on_shards
from ..lengths import Lengths, over_clips, without_padding
from ..mel import empty_filters
from ..sweep import Levels
from .checks import check_counts, checked_rel_floor, some_weights
from .clips import Clips, constants, waveform_clips
from .engine import evaluate, from_sums
from .formulas import angles, differences, fitted_magnitudes, magnitudes
from .plain import framed, with_relative_floor
from .terms import Loss, Term, Terms, terms_of
from .weighting import correlated

_POWERS = {"L1": 1.0, "L2": 2.0}
FLOOR = 1e-4
_ROUND_OFF = 8  # of an FFT, at most: in units of finfo.eps times its largest bin
# Under twice this, the squares of a whole batch's spectra have a finite sum.
_LOUDEST = {torch.float32: 2.0**35, torch.float64: 2.0**449}


def multi_resolution_stft_loss(
    input: Tensor,
    target: Tensor,
    fft_sizes: Sequence[int] = (1024, 2048, 512),
    hop_sizes: Sequence[int] = (120, 240, 50),
    windows: Sequence[Tensor | int] = (600, 1200, 240),
    *,
    lengths: Lengths = None,
    w_sc: float = 1.0,
    w_log_mag: float = 1.0,
    w_lin_mag: float = 0.0,
    w_phs: float = 0.0,
    w_complex: float = 0.0,
    filters: Sequence[Tensor] | None = None,
    taps: Tensor | None = None,
    scale_invariance: bool = False,
    mag_distance: str = "L1",
    reduction: str = "mean",
    output: str = "loss",
    floor: float = FLOOR,
    rel_floor: float | None = None,
    taper: bool = True,
) -> Any:
    """`MultiResolutionSTFTLoss` as a function of two waveforms `(..., time)`. The other arguments
    are those of `MultiResolutionSTFTLoss` and its call.

    Args:
        windows: For each resolution a tensor, or a Hann window's width.
        filters: For each, a matrix `(bins, bands)` that takes the magnitudes to another scale. No
            band may be empty. On a GPU that goes unchecked, since a check would wait for it.
        taps: An odd number of them filter both waveforms first, as `conv1d` would.

    >>> multi_resolution_stft_loss(torch.ones(2, 900), torch.ones(2, 900))
    tensor(0.)
    """
    op = "multi_resolution_stft_loss"
    lists = {"fft_sizes": fft_sizes, "hop_sizes": hop_sizes, "windows": windows}
    check_counts(op, "resolution", **lists, **({} if filters is None else {"filters": filters}))
    is_double = torch.float64 in (getattr(input, "dtype", None), getattr(target, "dtype", None))
    levels, weights, terms, rel_floor = stft_terms(
        *(op, is_double, len(fft_sizes), floor, rel_floor, mag_distance, reduction, output),
        *(scale_invariance, taper, w_sc, w_log_mag, w_lin_mag, w_phs, w_complex),
    )
    sizes, banks = (fft_sizes, hop_sizes, windows), filters or ()
    clips = waveform_clips(op, input, target, lengths, *sizes, levels, banks, None, rel_floor)
    for r, bank in zip(clips.resolutions, clips.filters, strict=False):
        if is_readable(bank):
            check_bands(op, r.n_fft, bank)
    clips = clips if taps is None else _weighted(clips, taps)
    if output == "loss" and reduction != "none":
        return evaluate(clips, terms, reduction == "clip")

    columns = _each_term(clips, terms, weights, reduction)
    values = [w * sum(column) for w, column in zip(weights, columns, strict=True) if w]
    loss = sum(values[1:], values[0]) / len(fft_sizes)
    return loss if output == "loss" else (loss, *columns[: 5 if weights[4] else 4])  # as auraloss


@planned
def stft_terms(op: str, is_double: bool, count: int, *options: Any) -> tuple[Any, ...]:
    """Checks the options of `count` resolutions, and returns the levels, the five weights, the
    terms and the relative floor."""
    floor, rel_floor, mag_distance, reduction, output, is_fitted, taper, *given = options
    names = "w_sc", "w_log_mag", "w_lin_mag", "w_phs", "w_complex"
    weights = w_sc, w_log, w_lin, w_phs, w_complex = some_weights(
        op, **dict(zip(names, given, strict=True))
    )
    choice(op, "mag_distance", mag_distance, _POWERS)
    choice(op, "output", output, ("loss", "full"))
    choice(op, "reduction", reduction, ("mean", "sum", "clip", "none"))
    if reduction == "none" and count > 1:
        raise ArgumentError(
            f"{op}: reduction='none' needs a single resolution, since their shapes differ; "
            f"got {count}"
        )
    dtype, floor = torch.float64 if is_double else torch.float32, positive(op, "floor", floor)
    loss, untapered = fitted_magnitudes if is_fitted else magnitudes, 0 if taper else 1
    shared: dict[str, Any] = {"p": _POWERS[mag_distance], "untapered": untapered}
    shared |= {"weight": 1 / count, "is_mean": reduction != "sum"}
    each = [(w_sc, w_log, w_lin)]
    if output == "full" or reduction == "none":  # each distance is wanted alone, and unweighted
        each = [(w_sc, 1 if w_sc or w_log else 0, 0), (0, 0, 1 if w_lin else 0)]
    terms = [loss.term(w_sc=a, w_log=b, w_lin=c, **shared) for a, b, c in each if a or b or c]
    if w_phs:
        eps, round_off = default_eps(dtype), _ROUND_OFF * torch.finfo(dtype).eps
        terms.append(angles.term(w_phs / count, eps=eps, round_off=round_off, untapered=untapered))
    if w_complex:
        terms.append(differences.term(w_complex / count, w_complex=1))
    levels = Levels(floor, floor, 0.0, _LOUDEST[dtype])
    return levels, (*weights,), (*terms,), checked_rel_floor(op, rel_floor)


def _weighted(clips: Clips, taps: Tensor) -> Clips:
    """With both signals correlated with an odd number of taps, which keeps their length."""
    op, x, y, lengths = clips[:4]
    if not isinstance(taps, Tensor):
        raise ArgumentError(f"{op}: taps must be a tensor, got {type(taps).__name__}")
    (taps,) = constants(op, "taps", [taps], 1, x, working_dtype(x.dtype, complex=False))
    if taps.shape[0] % 2 == 0:
        raise ArgumentError(f"{op}: taps must have an odd length, got {len(taps)}")

    def run(x: Tensor, lengths: Tensor | None) -> Tensor:
        return correlated(without_padding(widened(x), lengths), taps)

    return Clips(op, over_clips(run, 1, x, lengths), over_clips(run, 1, y, lengths), *clips[3:])


def _each_term(clips: Clips, terms: Terms, weights: Any, reduction: str) -> list[list[Any]]:
    """What each of the five weights multiplies, at each resolution; 0.0 if the weight is 0."""
    w_sc, w_log = weights[:2]
    skipped = 1 if w_sc and not w_log else 0  # the first term is then only for its convergence

    def stacked(sums: Tensor, groups: int) -> Tensor:
        distances, ratios = zip(*terms_of(sums, terms, groups), strict=True)
        return torch.stack([*ratios[: 1 if w_sc else 0], *distances[skipped:]], 1)

    found = from_sums(stacked, clips, terms, reduction == "clip")
    columns = [list(column.unbind(-1)) for column in found.unbind(-2)]
    for i, term in enumerate(terms[skipped:], 1 if w_sc else 0):
        if reduction == "none" and term.is_filtered:  # one of the two magnitude terms
            columns[i] = [_by_bin(clips, term)]
    return [columns.pop(0) if w else [0.0] * len(clips.resolutions) for w in weights]


def _by_bin(clips: Clips, term: Term) -> Tensor:
    """A term's distance as `(clips, bins, frames)`, at the one resolution."""

    def run(x: Tensor, y: Tensor, lengths: Tensor | None) -> Tensor:
        own = Clips(clips.op, x, y, lengths, *clips[4:])
        (each,) = framed(with_relative_floor(own) if own.rel_floor else own)
        return (Loss.named[term.loss].function(s := each.whole(), *term.options)[0] * s.valid).mT

    return on_shards(run, clips[1:4], [{}] * 3) if is_sharded(*clips[1:4]) else run(*clips[1:4])


def check_bands(op: str, n_fft: int, filters: Tensor) -> None:
    if empty := empty_filters(filters):
        raise ArgumentError(
            f"{op}: {empty} of the {filters.shape[1]} filters cover no bin of an FFT of {n_fft}, "
            "so their logarithm is undefined; use fewer bands (n_bins) or larger fft_sizes"
        )
