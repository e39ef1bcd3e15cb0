"""Runs a loss's twin on a GPU: one launch for its terms and slopes, between torch's FFTs."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import torch
from torch import Tensor

from ... import _native
from ..._core.plans import Plan
from ..._fft.edges import weigh_edges
from ..._native.frames import Framing
from ..._native.spectra import WARP
from ..._native.work import Work
from ..frames import Block, Windows, analyser, blocks, synthesiser
from .call import ON_GPU, Call, Loss


def has_gpu_twin(call: Call) -> bool:
    takes = Loss.named[call.name].gpu_twin and call.filters is None and call.unit is not None
    if not takes or call.x.is_cpu or not call.x.numel():
        return False
    key, trial = (call.name, call.x.dtype), functools.partial(_trial, call)
    return bool(_native.attempt(call.x.device, key, lambda _: True, trial))


def plan_on_gpu(like: Call) -> Plan:
    """The op's results, for calls `like` this one."""
    framing, (rows, samples) = Framing(*like.geometry), like.x.shape
    terms, moved = Loss.named[like.name].terms(*like.options)
    shape = moved * (like.side - ON_GPU), rows, samples
    tiles = list(blocks(like.x, framing))
    whole = _plan_block(like, tiles[0], shape[0]) if len(tiles) == 1 else None

    def run(*args: Any) -> tuple[Tensor, Tensor]:
        call, signals = Call(*args), args[0].new_empty(shape)
        if whole:
            return whole(call, signals.flatten(0, 1)), signals.transpose(0, 1)
        sums = signals.new_zeros(rows, terms)
        for block in tiles:
            part, target = _cut(call, block), signals[:, block.rows]
            waves = target.contiguous()
            sums[block.rows] += _plan_block(part, block, shape[0])(part, waves.flatten(0, 1))
            target.copy_(waves)
        return sums, signals.transpose(0, 1)

    return run


def _cut(call: Call, block: Block) -> Call:
    x, y, floor, unit, batch_unit = (t[block.rows] for t in (*call[:3], *call.units()))
    weight = call.weight[block]
    return call._replace(x=x, y=y, floor=floor, weight=weight, unit=unit, batch_unit=batch_unit)


def _plan_block(like: Call, block: Block, count: int) -> Callable[[Call, Tensor], Tensor]:
    """What gives a block's sums, and adds `count` gradients for each of its rows to some waves."""
    framing, frames, table = Framing(*like.geometry), block.frames, like.window[None]
    analyse = analyser(like[:2], Windows(table), framing, frames)
    work = _work(like, count)
    launch = _native.prepare(work, functools.partial(_trial, like))
    if launch is None:
        raise RuntimeError(f"safefft's kernel for the loss {like.name} could not be launched")
    shapes, add = [x.shape for x in work.tensors[-2:] if x is not None], None
    if count:  # with DC and Nyquist doubled, half the window makes this the adjoint of `analyse`
        waves = like.x.new_empty(count * len(like.x), framing.samples)
        add = synthesiser(waves, Windows(table, 0.5), framing, frames, frames.start == 0)

    def run(call: Call, waves: Tensor) -> Tensor:
        table = call.window[None]
        pair = analyse(call[:2], table, None)
        terms, slopes = table.new_empty(shapes[0]), pair.new_empty(shapes[1])
        launch(pair, call.weight, call.floor, *call.units(), terms, slopes)
        if add:
            add(waves, slopes.flatten(0, 1), table, None)
        return terms.sum((2, 3))

    return run


def _work(call: Call, count: int) -> Work:
    """The twin's launch, on new spectra, terms and `count` slopes."""
    loss, size = Loss.named[call.name], call.geometry[0]
    assert loss.gpu_twin is not None
    (rows, frames), dtype = call.weight.shape, call.x.dtype.to_complex()
    pair = call.x.new_empty(2 * rows, frames, size // 2 + 1, dtype=dtype)
    terms = call.x.new_empty(rows, loss.terms(*call.options)[0], frames, WARP)
    slopes = pair.new_empty(count, rows, *pair.shape[1:])
    constants = call.weight, call.floor, *call.units()
    return loss.gpu_twin(size, call.options, pair, constants, terms, slopes)


def _trial(like: Call, kernels: _native.Kernels) -> tuple[list[Tensor], list[Tensor]]:
    """The twin's first three terms and its slopes, against the formula's."""

    def run() -> tuple[list[Tensor], list[Tensor]]:
        data = _native.sample(like.x, 0)
        call = like._replace(floor=data[:2] * 0.6, weight=data[:6].view(2, 3))
        call = call._replace(unit=data[2:4], batch_unit=data[6:8])
        call = call._replace(geometry=(8,), options=(1.0, 0.5, 1.0, 1.0, *like.options[4:]))
        work = _work(call, 2)
        pair, *_, terms, slopes = cast(Sequence[Tensor], work.tensors)
        pair.view(-1).copy_(torch.complex(data[:60], data[60:120] - 1.5))
        kernels.prepare(work)(*work.tensors)
        x = pair[:2].clone().requires_grad_()
        sums = call.sums(x, pair[2:], slice(None), call.weight)
        grads = [torch.autograd.grad(sums[:, k].sum(), x, retain_graph=True)[0] for k in range(2)]
        expected = [sums.detach()[:, :3], weigh_edges(torch.stack(grads), -1, 8, 2.0)]
        got = [terms.sum((2, 3))[:, :3], slopes]
        return [y.cpu() for y in got], [y.cpu() for y in expected]

    # On a new thread, where the caller's hooks and modes do not meet this use of autograd.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()
