"""`map_magnitude` on a GPU's route."""

import pytest
import torch

import safefft
from bench.steps import training_step

from ..pointwise.test_map_magnitude import (
    HEADING,
    INCOMING,
    assert_exact,
    mapped,
    parameters,
    points,
)
from ..table import evaluate
from .route import count
from .scenario import CPU


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with CPU:
        yield


@pytest.mark.parametrize(
    ("function", "inputs", "launches"),
    [
        (lambda z: safefft.map_magnitude(z, torch.tanh), [], 11),
        (lambda z, t: safefft.map_magnitude(z, lambda r: (r - t).relu()), [0.3], 40),
    ],
    ids=["tanh", "a learned threshold"],
)
def test_launches(function, inputs, launches):
    z = torch.randn(100, dtype=torch.complex64)
    names = count(training_step(function, z, *map(torch.tensor, inputs))).names
    assert "wait" not in names
    assert len(names) <= launches, names


@pytest.mark.parametrize("name", ["Wiener by its ratio", "PCEN's root"])
def test_real_gains_on_the_emulator(name, emulated):
    z, given = points(torch.float32), parameters(name, torch.float32)
    incoming = torch.full_like(z, HEADING * INCOMING)
    assert_exact(name, torch.float32, *evaluate(mapped(name), [z, *given], incoming))
    assert_exact(name, torch.float32, *evaluate(lambda z: mapped(name)(z, *given), [z], incoming))
    assert emulated.has_launched("Pointwise<formulas::map_region")
