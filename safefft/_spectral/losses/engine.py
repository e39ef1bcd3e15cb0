"""Takes checked clips to their loss: fused where a device's kernels can, or else in plain torch.

`groups` is the number of losses, each of equally many rows: 1, or one for each clip. None asks for
each row's sums. *Slopes* are derivatives by x that a forward pass computes, and leaves to backward.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..._core import onnx
from ..._core.arguments import REAL
from ..._core.autograd import Args, Gradients, Operator
from ..._core.context import check_storages, is_differentiating, is_eager, is_plain
from ..._core.derivatives import pull_back, push_forward
from ..._core.shards import is_sharded, on_shards
from ..._core.torch_internals import apply_without_transforms, is_transforming
from ..lengths import free_dims
from ..sweep import Levels
from .clips import Clips, Resolution
from .fused import Fused, fused_for
from .plain import as_rows, over_rows, plain_losses, with_relative_floor
from .terms import SUMS, Loss, Term, Terms, losses_of


def evaluate(clips: Clips, terms: Terms, by_clip: bool = False) -> Tensor:
    """The sum over the terms and the resolutions: for the whole batch, or `by_clip`."""
    if is_sharded(clips.x, clips.y, clips.lengths):
        return from_sums(lambda sums, groups: losses_of(sums, terms, groups), clips, terms, by_clip)
    shape = clips.batch() if by_clip else ()
    return _by_route(clips, terms, math.prod(shape), shape)


def from_sums(function: Any, clips: Clips, terms: Terms, by_clip: bool) -> Any:
    """`function(sums, groups)`, whose results `(groups, ...)` are given the batch's shape if they
    are `by_clip`. Of a sharded batch, only the sums are gathered."""
    rank, parts = len(clips.batch()), len(terms) * len(clips.resolutions)

    def sums(x: Tensor, y: Tensor, lengths: Tensor | None) -> Tensor:
        own = Clips(clips.op, x, y, lengths, *clips[4:])
        return _by_route(own, terms, None, (*own.batch(), parts, SUMS))

    def finish(sums: Tensor) -> Tensor:
        shape = sums.shape[:-2] if by_clip else ()
        found = function(sums.reshape(math.prod(sums.shape[:-2]), parts, SUMS), math.prod(shape))
        return found.reshape((*shape, *found.shape[1:]))

    args, free = (clips.x, clips.y, clips.lengths), {d: d for d in range(rank)}
    if not is_sharded(*args):
        return finish(sums(*args))
    found = on_shards(sums, args, [free, free, free_dims(clips.lengths)])
    return on_shards(finish, [found], [free if by_clip else {}])


def _by_route(clips: Clips, terms: Terms, groups: int | None, shape: Sequence[int]) -> Tensor:
    """The result in this `shape`: eagerly, by the registered op, or for ONNX in plain torch."""
    clips = with_relative_floor(clips) if clips.rel_floor else clips
    if is_eager() and is_plain(clips.x) and is_plain(clips.y):
        return _eagerly(clips, terms, groups, shape)
    # Of spectra, only a compiler needs the op: `torch.jit.trace` could not record it.
    if onnx.is_exporting() or not (clips.windows or torch.compiler.is_compiling()):
        return plain_losses(clips, terms, groups).reshape(shape)
    clips = as_rows(clips)
    x, y, is_recorded = clips.x, clips.y, torch.is_grad_enabled()
    has_slopes = is_recorded and x.requires_grad and not y.requires_grad
    has_slopes = has_slopes and (torch.compiler.is_compiling() or not is_transforming())
    if is_recorded:  # backward keeps the signals, and a target may be refilled
        x, y = (s if s.requires_grad else s.clone() for s in (x, y))
    flat = [t.reshape(-1) for t in (*clips.windows, *clips.filters)]
    tensors = x, y, clips.lengths, clips.least_floors, torch.cat(flat) if flat else None
    sizes = tuple([n for r in clips.resolutions for n in r])
    names = " ".join([clips.op, *[term.loss for term in terms]])
    numbers = [n for t in terms for n in (t.weight, t.w_sc, float(t.is_mean), *t.options)]
    result, _ = _LOSS.apply(*tensors, sizes, names, (*clips.levels, *numbers), groups, has_slopes)
    return result.reshape(shape)


def _eagerly(clips: Clips, terms: Terms, groups: int | None, shape: Sequence[int]) -> Tensor:
    kernels, is_recorded = _native.kernels[clips.x.device], torch.is_grad_enabled()
    if kernels.are_native and not (is_recorded and clips.y.requires_grad):
        has_slopes = is_recorded and clips.x.requires_grad
        if (fused := fused_for(kernels, clips, terms, groups, has_slopes)) is not None:
            if has_slopes:
                return _record(clips.x, (fused, clips, shape))
            return fused.forward(kernels.launch, clips, shape)[0]
        if len(terms) * len(clips.resolutions) > 1:  # some of them may be fused alone
            one, each = (math.prod(clips.batch()), 1, SUMS), range(len(clips.resolutions))
            sums = [_eagerly(_at(clips, i), (t,), None, one) for t in terms for i in each]
            return losses_of(torch.cat(sums, 1), terms, groups).reshape(shape)
    return plain_losses(clips, terms, groups).reshape(shape)


def _at(clips: Clips, i: int) -> Clips:
    """At one resolution."""
    one, least = slice(i, i + 1), clips.least_floors
    own = clips.resolutions[one], clips.windows[one], clips.filters[one]
    return Clips(*clips[:4], *own, clips.levels, None if least is None else least[:, one])


class SafeSpectralLoss(torch.autograd.Function):
    """The fused loss of plain tensors. The sweeps leave its slopes, which backward only adds up."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, call: tuple[Fused, Clips, Sequence[int]]) -> Tensor:
        (ctx.fused, clips, shape), ctx.op = call, call[1].op
        result, scratch = ctx.fused.forward(_native.kernels[x.device].launch, clips, shape)
        constants = *clips.windows, *clips.filters
        ctx.save_for_backward(x, scratch, clips.lengths, clips.least_floors, *constants)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        fused, (x, scratch, lengths, least, *constants) = ctx.fused, ctx.saved_tensors
        if is_eager() and is_plain(grad) and not torch.is_grad_enabled():
            return fused.gradient(_native.kernels[x.device].launch, scratch, grad, lengths, x), None
        check_storages((grad, x, scratch))
        job, y, count = fused.job, fused.target(scratch), len(fused.job.resolutions)
        rest = job.resolutions, constants[:count], constants[count:], job.levels, least

        def loss(x: Tensor) -> Tensor:
            clips = Clips(ctx.op, x, y, lengths, *rest)
            return plain_losses(clips, job.terms, job.groups, is_whole=True).reshape(grad.shape)

        return pull_back(loss, [grad], [x], [True])[0], None


_record = apply_without_transforms(SafeSpectralLoss)


class _LossOp(Operator):
    """`_by_route` for tracers and transforms, on rows. The second result holds the slopes by x,
    `(rows, any, ...)`: of the loss, or of each part's first two sums."""

    def parsed(self, *args: Any) -> tuple[Clips, Terms]:
        """Undoes the packing in `_by_route`. Exported programs store that, so it cannot change."""
        x, y, lengths, least, constants, sizes, names, numbers, *_ = args
        resolutions = tuple([Resolution(*sizes[i : i + 5]) for i in range(0, len(sizes), 5)])
        shapes: list[Any] = [(r.width,) for r in resolutions if r.n_fft]
        shapes += [(r.n_fft // 2 + 1, r.bands) for r in resolutions if r.bands]
        pieces = constants.split([math.prod(shape) for shape in shapes]) if shapes else []
        tensors = [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        (op, *losses), terms, at, count = names.split(), [], len(Levels._fields), len(resolutions)
        for loss in map(Loss.named.__getitem__, losses):
            start, at = at, at + 3 + len(loss.Options._fields)
            weight, w_sc, is_mean, *options = numbers[start:at]
            terms.append(Term(loss.name, (*options,), weight, w_sc, is_mean > 0, loss.is_filtered))
        rest = tensors[:count], tensors[count:], Levels(*numbers[: len(Levels._fields)]), least
        return Clips(op, x, y, lengths, resolutions, *rest), (*terms,)

    def fake(self, x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
        *_, sizes, names, _, groups, has_slopes = args
        parts = len(sizes) // 5 * names.count(" ")
        shape, count = ((x.shape[0], parts, SUMS), 2 * parts) if groups is None else ((groups,), 1)
        slopes = x.new_empty(x.shape[0], count * has_slopes, *x.shape[1:])
        return x.new_empty(shape, dtype=REAL[x.dtype]), slopes

    def portable(self, *args: Any, is_whole: bool = True) -> Tensor:
        """Just the first result."""
        return plain_losses(*self.parsed(*args), args[-2], is_whole)

    def compute(self, *args: Any) -> tuple[Tensor, Tensor]:
        check_storages(args)
        (clips, terms), (groups, has_slopes) = self.parsed(*args), args[-2:]
        (result, slopes), x = self.fake(*args), clips.x.detach()
        seeds = [torch.ones_like(result)] if has_slopes and groups is not None else []
        for i in range(slopes.shape[1] if groups is None else 0):
            seeds.append(torch.zeros_like(result))
            seeds[i][:, i // 2, i % 2] = 1
        kernels = _native.kernels[x.device]
        if kernels.are_native and (fused := fused_for(kernels, clips, terms, groups, has_slopes)):
            result, scratch = fused.forward(kernels.launch, clips, result.shape)
            each = [fused.gradient(kernels.launch, scratch, g, clips.lengths, x) for g in seeds]
        else:  # with autograd, which a registered op has left behind
            with torch.inference_mode(False), torch.set_grad_enabled(has_slopes):
                x = x.clone().requires_grad_(has_slopes)
                own = _eagerly(clips._replace(x=x, y=clips.y.detach()), terms, groups, result.shape)
                each = [torch.autograd.grad(own, x, g.clone(), retain_graph=True)[0] for g in seeds]
            result.copy_(own.detach())
        if len(each) == 1 and each[0].is_contiguous():
            return result, each[0].resize_(slopes.shape)  # which, unlike `view`, makes no view
        return result, torch.stack(each, 1, out=slopes) if each else slopes

    def keep(self, result: Any, *args: Any) -> tuple[Args, Args]:
        (_, slopes), (tensors, options) = result, super().keep(result, *args)
        return (slopes, *tensors), options

    def backward(self, grads: Any, needed: Sequence[bool], slopes: Tensor, *args: Any) -> Gradients:
        (grad, _), (needs_x, needs_y, *_), groups = grads, needed, args[-2]
        check_storages((grad, slopes, *args))
        if not slopes.shape[1] or needs_y or is_differentiating():
            resolved = [a.resolve_neg() if isinstance(a, Tensor) else a for a in args]
            portable = functools.partial(self.portable, is_whole=is_differentiating())
            return pull_back(portable, [grad], resolved, (needs_x, needs_y))
        rows, rest = slopes.shape[0], [1] * (slopes.ndim - 2)
        if groups is None:
            return [(slopes * grad[..., :2].reshape(*slopes.shape[:2], *rest)).sum(1)]
        by_row = grad[:, None].expand(-1, rows // torch.sym_max(groups, 1))
        return [slopes.squeeze(1) * by_row.reshape(rows, *rest)]

    def jvp(self, tangents: Gradients, slopes: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
        of_signals = [*tangents[:2], *[None] * (len(args) - 2)]
        pushed = push_forward(self.portable, of_signals, args, self.fake(*args)[0])
        return pushed, torch.zeros_like(slopes)

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Any:
        def apply(calls: int, *args: Any) -> Any:
            *rest, groups, has_slopes = args
            return self.apply(*rest, None if groups is None else groups * calls, has_slopes)

        return over_rows(apply, size, batch_dims, args, 4)


_LOSS = _LossOp(
    "spectral_loss",
    "(Tensor x, Tensor y, Tensor? lengths, Tensor? least_floors, Tensor? constants, SymInt[] sizes,"
    " str names, float[] numbers, SymInt? groups, bool has_slopes) -> (Tensor, Tensor)",
)
