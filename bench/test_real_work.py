"""What a fixed-shape training step hides: lengths that change, and small calls with no gradient."""

import functools
import itertools
import random

import pytest
import torch

import safefft

CALLS = 50  # in a timed step, since one is too short for the clock
WINDOW = torch.hann_window(512)


def magnitudes(library, x):
    return library.abs(library.stft(x, 512, window=WINDOW, return_complex=True))


def changing_steps(function, data):
    """Forward and backward, on lengths that come round again only once no cache has them."""
    lengths = random.Random(0).sample(range(len(data) - 4000, len(data)), 4000)
    grad = torch.randn(function(data).numel())
    leaves = [data[:n].requires_grad_() for n in lengths]
    with torch.no_grad():
        results = (function(x) for x in leaves)
        pairs = [
            (x, grad.as_strided(y.shape, y.stride())) for x, y in zip(leaves, results, strict=True)
        ]
    supply = itertools.cycle(pairs)
    return lambda: [
        torch.autograd.grad(function(x), x, g) and None for x, g in itertools.islice(supply, CALLS)
    ]


@pytest.mark.parametrize(("name", "target"), [("abs", 2), ("sqrt", 0.8), ("log", 0.65)])
def test_a_new_length_each_step(compare, name, target):
    z = torch.randn(22000, dtype=torch.complex64)
    data = z if name == "abs" else z.abs()
    steps = [changing_steps(getattr(library, name), data) for library in (safefft, torch)]
    compare(f"{name}, a new length each step, about 20,000, ×{CALLS}", *steps, at_least=target)


def test_a_new_clip_each_step(compare):
    x = torch.randn(10000)
    steps = [changing_steps(functools.partial(magnitudes, m), x) for m in (safefft, torch)]
    compare(f"abs(stft(x)), a new length each step, about 8,000, ×{CALLS}", *steps, at_least=1.6)


def test_a_root_with_no_gradient(compare):
    x = torch.rand(16)
    steps = [lambda f=f: [f(x) for _ in range(CALLS)] for f in (safefft.sqrt, torch.sqrt)]
    compare(f"sqrt, 16 elements, no gradient, ×{CALLS}", *steps, at_least=0.35)


def test_one_frame_with_no_gradient(compare):
    x = torch.randn(512)

    def step(stft):
        return [
            stft(x, 512, window=WINDOW, center=False, return_complex=True) for _ in range(CALLS)
        ]

    steps = [functools.partial(step, library.stft) for library in (safefft, torch)]
    compare(f"stft, one frame of 512, no gradient, ×{CALLS}", *steps, at_least=0.8)
