"""Identities that hold on the whole plane, tried on the numbers that hypothesis likes."""

import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import safefft

from ..table import evaluate

pytestmark = pytest.mark.usefixtures("backend")
quickly = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


def points(limit):
    part = st.floats(-limit, limit, width=32)
    return st.builds(lambda re, im: torch.tensor([complex(re, im)]), part, part)


def distance(a, b):
    return abs(a.item() - b.item())


@quickly
@given(points(2.0**126), points(2.0**30))
def test_the_polar_round_trip_is_the_identity_and_never_amplifies(z, grad):
    size, push = abs(z.item()), abs(grad.item())
    assume(1e-30 < size * push < 1e37 or size < 1e-18)  # the phase's own gradient must fit
    value, gradient = evaluate(lambda z: safefft.polar(*safefft.to_polar(z)), [z], grad)
    assert distance(value, z) <= 1e-6 * size + 3e-45
    if size >= 1e-18:
        assert distance(gradient, grad) <= 2e-6 * push + 3e-45
    assert abs(gradient.item()) <= push * (1 + 2e-6) + 3e-45


@quickly
@given(points(2.0**127), st.floats(0.25, 1))
def test_compress_is_undone_by_its_reciprocal(z, p):
    back = safefft.compress(safefft.compress(z, p), 1 / p)
    assert distance(back, z) <= 2e-6 * abs(z.item()) + 3e-45


@quickly
@given(points(2.0**127), st.floats(2.0**-100, 2.0**100, width=32))
def test_the_gradient_of_angle_peaks_at_eps(z, eps):
    _, gradient = evaluate(lambda z: safefft.angle(z, eps=eps), [z])
    size = abs(z.item())
    assert abs(gradient.item()) == pytest.approx(size / max(size, eps) ** 2, rel=1e-6, abs=3e-45)


@quickly
@given(points(2.0**60), st.integers(0, 60))
def test_scaling_by_a_power_of_two_leaves_the_direction_alone(z, exponent):
    scaled = torch.view_as_complex(torch.view_as_real(z) * 2.0**exponent)
    assert distance(safefft.sgn(scaled), safefft.sgn(z)) <= 2e-7
    assert distance(safefft.angle(scaled), safefft.angle(z)) <= 3e-7


@quickly
@given(points(2.0**60), st.floats(-8, 8, width=32), st.floats(-1e6, 1e6, width=32))
def test_modulate_is_linear_even_at_zero(z, gain, phase):
    _, gradient = evaluate(lambda z: safefft.modulate(z, gain, phase), [z])
    expected = gain * torch.exp(torch.tensor(-1j * phase, dtype=torch.complex128))
    assert distance(gradient, expected) <= 1e-6 * abs(gain) + 3e-45
