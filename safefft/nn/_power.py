"""filters·|stft(x)|^p as one op, which keeps only the waveform for backward."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.autograd import Args, Gradients, Operator, check_storages, define, is_differentiating
from .._core.derivatives import pull_back
from .._core.torch_internals import in_forward_mode, is_transforming
from .._native.frames import Framing
from .._pointwise import magnitude
from .._pointwise.formula import LARGEST_NATIVE_POWER
from .._stft.operators import analysis
from ._common import without_autocast
from ._sweep import can_sweep, sweep

_ARGUMENTS = "Tensor x, Tensor window, Tensor? filters, SymInt[] framing, float p, float eps"


def powers(spectrum: Tensor, filters: Tensor | None, p: float, eps: float | None) -> Tensor:
    """From `(..., bins, frames)` to `(..., bands, frames)`, in ops that go everywhere."""
    sizes = magnitude.abs(spectrum) if p == 1 else magnitude.abs_pow(spectrum, p, eps=eps)
    if filters is None:
        return sizes
    with without_autocast(sizes):
        return (sizes.mT @ filters.to(sizes.dtype)).mT


def _composed(
    x: Tensor, window: Tensor, filters: Tensor | None, geometry: Args, p: float, eps: float
) -> Tensor:
    return powers(analysis(x, window[None], Framing(*geometry)).mT, filters, p, eps)


class _PowerSpectrogram(Operator):
    """Signals `(rows, samples)` to `(rows, bands, frames)`: by a sweep, where one will do."""

    def apply(self, *args: Any) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return super().apply(*args)  # which comes back here, past Dynamo
        x, window, filters, geometry, p, _ = args
        learnt = window.requires_grad or (filters is not None and filters.requires_grad)
        plain = not (learnt or in_forward_mode() or is_transforming())
        if plain and p <= LARGEST_NATIVE_POWER and can_sweep(x, int(geometry[0])):
            return super().apply(*args)
        return _composed(*args)

    def fake(
        self, x: Tensor, window: Tensor, filters: Tensor | None, geometry: Args, *_: Any
    ) -> Tensor:
        framing = Framing(*geometry)
        bands = framing.size // 2 + 1 if filters is None else filters.shape[1]
        return x.new_empty(x.shape[0], bands, framing.frames)

    def compute(self, *args: Any) -> Tensor:
        output = self.fake(*args)
        _sweep(*args, given=output[:, :0], output=output, gradients=[])
        return output

    def backward(self, grads: Any, kept: Args, needed: Sequence[bool]) -> Gradients:
        check_storages((*grads, *kept))
        if is_differentiating() or is_transforming():
            return pull_back(_composed, grads, kept, needed)
        return [_backward_op(grads[0], *kept)]


def _sweep(
    x: Tensor,
    window: Tensor,
    filters: Tensor | None,
    geometry: Args,
    p: float,
    eps: float,
    **buffers: Any,
) -> None:
    floors = x.new_full((len(x),), eps if p < 1 else 0.0)  # from 1 on, the slope is bounded
    sweep("Spectrogram", [p], [x], Framing(*geometry), window, filters, floors, **buffers)


def _backward(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    gradient = x.new_zeros(x.shape)
    _sweep(x, *rest, given=grad, output=grad[:, :0], gradients=[gradient])
    return gradient


power_spectrogram = _PowerSpectrogram("power_spectrogram", f"({_ARGUMENTS}) -> Tensor")
_backward_op = define(
    "power_spectrogram_backward",
    f"(Tensor grad, {_ARGUMENTS}) -> Tensor",
    _backward,
    lambda grad, x, *_: x.new_empty(x.shape),
)
