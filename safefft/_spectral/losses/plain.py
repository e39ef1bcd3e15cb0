"""A loss in plain torch: from whole spectra, or in bounded memory, a block of frames at a time."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import stock
from ..._core.arguments import REAL, widened
from ..._core.autograd import Args, batch_first
from ..._core.context import check_storages, is_eager, is_plain, is_readable
from ..._core.derivatives import pull_back
from ..._core.registry import define
from ..._fft.edges import weighed
from ..._pointwise import magnitude
from ..frames import Block, Window, add_waves, blocks, is_one_block, padded, spectra, unpadded
from ..framing import PAD_MODES, Framing, centred
from ..lengths import in_range, of_clips, without_later_frames, without_padding
from ..operators import analysis
from .clips import Clips, Resolution
from .terms import SUMMANDS, Loss, Spectra, Terms, losses_of


def framing_at(r: Resolution, samples: int) -> Framing:
    """For spectra, `samples` counts their frames, and each is framed as one sample."""
    size, reflect = r.n_fft or 1, PAD_MODES.index("reflect")
    frames = (samples + 2 * r.left - size) // r.hop + 1
    return Framing(size, r.hop, frames, r.left, samples, samples, reflect, 2 * r.left - size)


def as_rows(clips: Clips) -> Clips:
    """With one leading dimension, a length for each row, and in its working precision."""
    batch, lengths = clips.batch(), clips.lengths
    shape = math.prod(batch), *clips.x.shape[len(batch) :]
    if lengths is not None:
        lengths = lengths[(..., *[None] * (len(batch) - lengths.ndim))]
        lengths = lengths.expand(batch).reshape(shape[0])
    x, y = widened(clips.x).reshape(shape), widened(clips.y).reshape(shape)
    return Clips(clips.op, x, y, lengths, *clips[4:])


class Framed(NamedTuple):
    """The clips at one resolution, each padded at its own length."""

    signals: Spectra  # with the signals in place of their spectra
    window: Tensor | None  # None if they are spectra already
    framing: Framing

    def whole(self) -> Spectra:
        s = self.signals
        if self.window is None:
            return s
        x, y = analysis(s.x, self.window, self.framing), analysis(s.y, self.window, self.framing)
        return s._replace(x=x, y=y)

    def blocks(self, context: int) -> Iterator[tuple[Block, Spectra]]:
        """Each block with the earlier frames that it depends on, which do not count again."""
        s = self.signals
        assert self.window is not None
        for rows, own in blocks(s.x, self.framing):
            frames = slice(max(own.start - context, 0), own.stop)
            pair = spectra((s.x[rows], s.y[rows]), Window(self.window), self.framing, frames)
            valid = torch.constant_pad_nd(s.valid[rows, own], (0, 0, own.start - frames.start, 0))
            levels = [t if t is None else t[rows] for t in s[3:-1]]
            fields: Any = *pair.chunk(2), valid, *levels, s.filters
            yield Block(rows, frames), Spectra(*fields)


def framed(clips: Clips) -> Iterator[Framed]:
    """At each resolution."""
    clips = as_rows(clips)
    x, y, lengths, rows = clips.x, clips.y, clips.lengths, clips.x.shape[0]
    check_storages((*clips.windows, *clips.filters))
    if lengths is not None and not lengths.is_cpu:
        lengths = in_range(clips.op, lengths, x, "samples" if clips.windows else "frames")
    x, y = without_padding(x, lengths), without_padding(y, lengths)
    floors, scales = _levels(clips, x.detach(), y.detach())
    if scales[0] is not None:
        x, y = x / scales[0][..., 0], y / scales[0][..., 0]

    for i, r in enumerate(clips.resolutions):
        own, framing, signals = floors, framing_at(r, x.shape[-1]), (x, y)
        if clips.least_floors is not None:
            least = clips.least_floors[:, i, None, None]
            own = [torch.maximum(floor, least) for floor in floors]
        if scales[0] is not None:
            own = [(floor / scales[0]).clamp(min=torch.finfo(floor.dtype).tiny) for floor in own]
        valid = floors[0].new_ones(()).expand(rows, framing.frames, 1)
        if lengths is not None:
            each = of_clips(framing, lengths, rows)
            valid = without_later_frames(valid, each.frames)
        levels = own[0], own[1], scales[0], scales[1]
        if not clips.windows:
            yield Framed(Spectra(x.mT, y.mT, valid, *levels, None), None, framing)
            continue
        if lengths is not None:
            signals = padded(x, framing, each), padded(y, framing, each)
            framing = unpadded(framing)
        filters = clips.filters[i] if clips.filters else None
        window = centred(clips.windows[i], r.n_fft)
        yield Framed(Spectra(signals[0], signals[1], valid, *levels, filters), window, framing)


def _levels(clips: Clips, x: Tensor, y: Tensor) -> tuple[list[Any], list[Any]]:
    """The floors and the scales of x and y, as `Levels::clip` in csrc/formulas/sweep.h."""
    (floor, target_floor, share, loudest), shape = clips.levels, (x.shape[0], 1, 1)
    floors = [x.new_full((), v, dtype=REAL[x.dtype]).expand(shape) for v in (floor, target_floor)]
    if not share and loudest == math.inf:
        return floors, [None, None]
    a, b = _peak(x).view(shape), _peak(y).view(shape)
    if share:  # an infinite floor would take the gradient from all of a clip's other bins
        peaks = torch.where(a == 0, b, a), torch.where(b == 0, a, b)
        floors = [f.maximum(p.nan_to_num(0, 0) * share) for f, p in zip(floors, peaks, strict=True)]
    if loudest == math.inf or (is_readable(a) and (a < loudest).all() and (b < loudest).all()):
        return floors, [None, None]
    a, b = (stock.log2((p.nan_to_num(0, 0) / loudest).clamp(min=1)).floor().exp2() for p in (a, b))
    return floors, [torch.maximum(a, b), b]


def _peak(x: Tensor) -> Tensor:
    """Of each clip. The norm is one launch on a GPU, but slow on a CPU."""
    if x.is_complex():
        return magnitude.abs(x).amax((1, 2))
    return x.abs().amax(-1) if x.is_cpu else stock.vector_norm(x, math.inf, -1)


def plain_losses(clips: Clips, terms: Terms, groups: int | None, is_whole: bool = False) -> Tensor:
    """As `losses_of`. Backward keeps spectra only where they are small, or if `is_whole`."""
    found: list[list[Tensor]] = [[] for _ in terms]
    for each in framed(clips):
        s, frames = each.signals, each.framing.frames
        by_blocks = not is_whole and each.window is not None and is_eager() and is_plain(s.x)
        by_blocks = by_blocks and is_plain(s.y) and not is_one_block(s.x, each.framing)
        whole, ones = None, s.floor.new_ones(s.floor.shape[0])
        bins = each.framing.bins if clips.windows else s.x.shape[2]
        for term, parts in zip(terms, found, strict=True):
            loss = Loss.named[term.loss]
            height = s.filters.shape[1] if term.is_filtered and s.filters is not None else bins
            options = term.options, frames * height if term.is_mean else 1
            if by_blocks and loss.context is not None:
                sums = _ByBlocks.apply(s.x, s.y, (each, loss, *options))
            else:
                whole = each.whole() if whole is None else whole
                sums = loss.sums(whole, *options)
            scales = s.scale, s.scale if loss.context is None else s.target_scale
            rest = [s.valid.sum((1, 2)) / frames]
            rest += [ones if scale is None else scale.flatten() for scale in scales]
            sums = torch.constant_pad_nd(sums, (0, SUMMANDS - sums.shape[1]))
            parts.append(torch.cat([sums, torch.stack(rest, 1)], 1))
    return losses_of(torch.stack([sums for parts in found for sums in parts], 1), terms, groups)


class _ByBlocks(torch.autograd.Function):
    """`Loss.sums` that keeps only the signals: backward computes each block again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, job: Any) -> Tensor:
        each, loss, *options = ctx.job = job
        if True in ctx.needs_input_grad:  # a target may be refilled, or come from inference mode
            ctx.save_for_backward(*[s if s.requires_grad else s.clone() for s in (x, y)])
        sums = x.new_zeros(x.shape[0], SUMMANDS)
        for block, s in each.blocks(loss.context):
            found = loss.sums(s, *options)
            sums[block.rows, : found.shape[1]] += found
        return sums[:, : found.shape[1]]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (each, loss, *options), wanted, saved = ctx.job, ctx.needs_input_grad[:2], ctx.saved_tensors
        check_storages((grad, *saved))

        def sums(s: Spectra, x: Tensor, y: Tensor) -> Tensor:
            return loss.sums(s._replace(x=x, y=y), *options)

        def of(x: Tensor, y: Tensor) -> Framed:
            return each._replace(signals=each.signals._replace(x=x, y=y))

        grad = grad.resolve_neg()
        if torch.is_grad_enabled() or not (is_eager() and is_plain(grad)):
            found = pull_back(lambda *s: loss.sums(of(*s).whole(), *options), [grad], saved, wanted)
            return *found, None
        halved = Window(each.window, 0.5)
        totals = [saved[0].new_zeros(saved[0].shape) if want else None for want in wanted]
        for block, s in of(*saved).blocks(loss.context):
            parts = pull_back(functools.partial(sums, s), [grad[block.rows]], s[:2], wanted)
            for total, part in zip(totals, parts, strict=False):
                if total is not None and part is not None:  # the adjoint of `spectra`
                    doubled = weighed(part, each.framing.size, 1.0, 2.0)
                    add_waves(total[block.rows], doubled, halved, each.framing, block.frames, False)
        return *totals, None


def with_relative_floor(clips: Clips) -> Clips:
    """With floors of at least `rel_floor` times the target's peak magnitude at each resolution."""
    peaks, target, share = [], clips.y.detach(), clips.rel_floor or 0.0
    for s, window, framing in framed(Clips(clips.op, target, target, *clips[3:])):
        valid = s.valid[..., 0]
        peak = _peak(s.y) if window is None else spectral_peak(s.y, valid, window, (*framing,))
        peaks.append(peak * share if s.scale is None else peak * share * s.scale.flatten())
    return Clips(*clips[:-2], torch.stack(peaks, 1))


def _spectral_peak(signal: Tensor, valid: Tensor, window: Tensor, geometry: Args) -> Tensor:
    framing, peak = Framing(*geometry), signal.new_zeros(len(signal))
    for block in blocks(signal, framing):
        sizes = magnitude.abs(spectra([signal[block.rows]], Window(window), framing, block.frames))
        peak[block.rows] = peak[block.rows].maximum((sizes.amax(-1) * valid[block]).amax(-1))
    return peak


def over_rows(op: Any, size: int, dims: Sequence[Any], args: Args, count: int) -> Any:
    """The vmap rule of an op that works row by row on its first `count` arguments. It is called as
    `op(calls, *args)`, where the rows are those of so many calls."""
    pairs = list(zip(args, dims, strict=True))
    if any(isinstance(d, int) for d in dims[count:]):
        results = [  # each call has its own window or filters
            op(1, *[a.select(d, i) if isinstance(d, int) else a for a, d in pairs])
            for i in range(size)
        ]
        return tuple([torch.stack(parts) for parts in zip(*results, strict=True)])
    folded = [
        batch_first(a, d, size).flatten(0, 1) if i < count and a is not None else a
        for i, (a, d) in enumerate(pairs)
    ]
    return tuple([torch.unflatten(y, 0, (size, y.shape[0] // size)) for y in op(size, *folded)])


def _peak_of_each(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    return over_rows(lambda _, *a: (spectral_peak(*a),), info.batch_size, dims, args, 2)[0], 0


# Each row's largest magnitude in the frames that count. It has no derivative.
spectral_peak = define(
    "spectral_peak",
    "(Tensor signal, Tensor weight, Tensor window, SymInt[] framing) -> Tensor",
    _spectral_peak,
    lambda signal, *_: signal.new_empty(signal.shape[0]),
    _peak_of_each,
)
