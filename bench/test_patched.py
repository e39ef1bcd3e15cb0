"""Every call that `patch()` replaces, at 2^20 elements, against torch's own.

The calls come from the patch's own table, so a new one is timed too, or fails for want of inputs.
"""

import contextlib
import statistics
import timeit

import pytest
import torch

import safefft
from safefft._patch.routes import Settings, routes
from safefft._patch.stand_ins import replacements

from .steps import tiny_transformer_step, training_step

BINARY = "atan2", "hypot", "polar", "div", "pow"
REAL_ONLY = "atan2", "hypot", "polar", "asin", "acos", "rfft", "ihfft", "stft"
WINDOW = torch.hann_window(512)
OPTIONS = {
    "pow": [(), (-0.5,), (-2,), (0.3,)],
    "__rtruediv__": [(2.0,)],
    "vector_norm": [(order, -1) for order in (2, 1, 3, 0.5, 7, torch.inf)],
    "norm": [(2, -1)],
    "normalize": [(2, -1), (1, -1)],
    "stft": [(512, 128, 512, WINDOW, True, "reflect", False, True, True)],
    "istft": [(512, 128, 512, WINDOW)],
}


def calls():
    """One name for each route: the others are its aliases."""
    settings = [Settings(None, legacy=False, chop=False)]
    pairs = {(owner, name): pair for owner, name, *pair in replacements(lambda: settings)}
    first = {id(route): (owner, name) for owner, name, route in reversed(list(routes()))}
    for owner, name in reversed(first.values()):
        for dtype in torch.float32, torch.complex64:
            if name.startswith(REAL_ONLY) if dtype.is_complex else name == "istft":
                continue
            for options in OPTIONS.get(name, [()]):
                label = f"{name}{options[:2] or ''}, {str(dtype).removeprefix('torch.')}"
                yield pytest.param(name, *pairs[owner, name], dtype, options, label, id=label)


def step_of(name, function, dtype, options):
    x, y = (torch.rand(256, 64, 64, dtype=dtype) * 0.9 + 0.05 for _ in range(2))
    if name == "get_total_norm":
        return lambda: function(x.chunk(16))
    if name == "clip_grad_norm_":
        weights = [part.requires_grad_() for part in x.detach().chunk(16)]
        for weight, grad in zip(weights, y.chunk(16), strict=True):
            weight.grad = grad
        return lambda: function(weights, 1e9)
    if name == "stft":
        x = x.view(16, -1)
    elif name == "istft":
        x = torch.stft(x.real.reshape(32, -1)[:16], 512, window=WINDOW, return_complex=True)
    inputs = (x, y) if name in BINARY and not options else (x,)
    return training_step(lambda *inputs: function(*inputs, *options), *inputs)


@pytest.mark.parametrize(("name", "stock", "ours", "dtype", "options", "label"), list(calls()))
def test_patched_call(compare, name, stock, ours, dtype, options, label):
    steps = [step_of(name, function, dtype, options) for function in (ours, stock)]
    compare(f"patched {label}", *steps, at_least=0.8)


@pytest.mark.parametrize("foreach", [True, False])
def test_a_tiny_transformer(note, foreach):
    """Only the host counts here, as on a GPU."""
    step = tiny_transformer_step(foreach)

    def seconds(block):
        with block():
            return min(timeit.repeat(step, number=1, repeat=3))

    ratio = statistics.median(
        seconds(safefft.patch) / seconds(contextlib.nullcontext) for _ in range(60)
    )
    note(f"A tiny transformer's step, {foreach=}, takes {ratio:.2f}× under patch(); at most 1.06×.")
