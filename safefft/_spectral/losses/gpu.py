"""Runs a loss's twin on a GPU: one launch for its terms and slopes, between torch's FFTs."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..._fft import weigh_edges
from ..._native.frames import Framing
from ..frames import Windows, add_waves
from .call import Call, Loss


def has_gpu_twin(call: Call) -> bool:
    takes = Loss.named[call.name].gpu_twin and call.filters is None and call.unit is not None
    if not takes or call.x.is_cpu or not call.x.numel():
        return False
    key, trial = (call.name, call.x.dtype), functools.partial(_gpu_trial, call)
    return bool(_native.attempt(call.x.device, key, lambda _: True, trial))


def on_gpu(call: Call, sums: Tensor, signals: Tensor) -> tuple[Tensor, Tensor]:
    framing, by_slope = Framing(*call.geometry), signals.transpose(0, 1)
    # With DC and Nyquist doubled, these make `add_waves` the adjoint of `spectra`.
    halves = Windows(call.window[None], 0.5)
    for (rows, frames), pair, weight in call.blocks():
        work, terms, slopes = _gpu_work(call, rows, pair, weight, len(by_slope))
        if not _native.run_on_gpu(pair.device, work, functools.partial(_gpu_trial, call)):
            raise RuntimeError(f"safefft's kernel for the loss {call.name} could not be launched")
        if frames.start == 0:
            torch.sum(terms, (2, 3), out=sums[rows].T)
        else:
            sums[rows] += terms.sum((2, 3)).T
        pairs = [(by_slope.flatten(0, 1), slopes.flatten(0, 1))]
        if len(weight) < len(sums):
            pairs = list(zip(by_slope[:, rows], slopes, strict=True))
        for target, part in pairs if len(slopes) else ():
            add_waves(target, part, halves, framing, frames.start, clears=frames.start == 0)
    return sums, signals


def _gpu_work(call: Call, rows: slice, pair: Tensor, weight: Tensor, count: int) -> tuple[Any, ...]:
    """The twin's launch for a block, and the terms and `count` slopes that it fills."""
    loss = Loss.named[call.name]
    assert loss.gpu_twin is not None
    terms = weight.new_empty(loss.terms(*call.options)[0], *pair.shape[1:])
    slopes = pair.new_empty(count, *pair.shape[1:])
    constants = weight, call.floor[rows], call.units()[rows]
    work = loss.gpu_twin(call.geometry[0], call.options, pair, constants, terms, slopes)
    return work, terms, slopes


def _gpu_trial(like: Call, kernels: _native.Kernels) -> tuple[list[Tensor], list[Tensor]]:
    """The twin's first three terms and its slopes, against the formula's."""

    def run() -> tuple[list[Tensor], list[Tensor]]:
        data = _native.sample(like.x, 0)
        pair = torch.complex(data[:60], data[60:120] - 1.5).view(2, 2, 3, 5)
        weight = data[:6].view(2, 3)
        constants = {"floor": data[:2] * 0.4, "unit": data[2:4], "geometry": (8,)}
        call = like._replace(**constants, options=(1.0, 0.5, 1.0, 1.0))  # type: ignore[arg-type]
        work, terms, slopes = _gpu_work(call, slice(None), pair, weight, 2)
        kernels.run(work)
        x = pair[0].clone().requires_grad_()
        sums = call.sums(x, pair[1], slice(None), weight)
        grads = [torch.autograd.grad(sums[:, k].sum(), x, retain_graph=True)[0] for k in range(2)]
        expected = [sums.detach()[:, :3], weigh_edges(torch.stack(grads), -1, 8, 2.0)]
        got = [terms.sum((2, 3)).T[:, :3], slopes]
        return [y.cpu() for y in got], [y.cpu() for y in expected]

    # On a new thread, where the caller's hooks and modes do not meet this use of autograd.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()
