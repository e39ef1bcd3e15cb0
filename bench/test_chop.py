"""What `chop=True` costs, and what it buys in the manual's ptychography recipe."""

import functools
import statistics

import pytest
import torch

import safefft
from tests.project import ptychography
from tests.project.test_recipes import read_recipes

from .steps import training_step


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *[("fft", (1024, 1024)), ("fft", (16384, 64)), ("fft", (2**20,))],
        *[("fft2", (1024, 1024)), ("fft2", (256, 64, 64))],
        *[("rfft", (1024, 1024)), ("irfft", (1024, 513))],
    ],
)
def test_its_cost(compare, name, shape):
    """The floor is the same transform without it."""
    x = torch.randn(shape, dtype=torch.float32 if name == "rfft" else torch.complex64)
    transform = getattr(safefft.fft, name)
    ours, plain = (training_step(functools.partial(transform, chop=c), x) for c in (True, False))
    compare(f"{name}(chop=True), {'×'.join(map(str, shape))}", ours, floor=plain, within=1.5)


def test_ptychography(note):
    recipe = read_recipes().poisson_loss
    losses = {
        "torch with + 1e-10": ptychography.loss_with_an_epsilon,
        "safefft": functools.partial(recipe, chop=False),
        "safefft with chop=True": recipe,
    }
    for name, loss in losses.items():
        errors = [
            statistics.median(ptychography.phase_error(loss, seed, scale) for seed in range(6))
            for scale in (1, 1e-5)
        ]
        note(f"ptychography, {name}: {errors[0]:.3f} rad; at a scale of 1e-5, {errors[1]:.3f}")
