"""torch's complex kernels lose range or digits on GPUs. Here they are made to on any device."""

import cmath
import functools
import itertools
import math

import mpmath as mp
import pytest
import torch

import safefft
from safefft._core import stock

from ..table import evaluate
from ..ulps import ulps

pytestmark = pytest.mark.usefixtures("backend")
both_precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def textbook_sqrt(z):
    return torch.polar(z.abs().sqrt(), z.angle() / 2)


def textbook_log(z):
    return torch.complex(z.abs().log(), z.angle())


def textbook_pow(z, p):
    return torch.where(z == 0, math.nan, (textbook_log(z + 0j) * p).exp())


def call(for_complex, for_real, *args):
    is_complex = any(torch.is_tensor(x) and x.is_complex() for x in args)
    return for_complex(*args) if is_complex else for_real(*args)


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    lossy = {"sqrt": textbook_sqrt, "log": textbook_log, "pow": textbook_pow}
    for name, function in (lossy | {"rsqrt": lambda z: 1 / textbook_sqrt(z)}).items():
        monkeypatch.setattr(stock, name, functools.partial(call, function, getattr(torch, name)))


@both_precisions
@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (safefft.sqrt, mp.sqrt),
        (lambda z: safefft.pow(z, 0.5), mp.sqrt),
        (safefft.rsqrt, lambda z: 1 / mp.sqrt(z)),
        (lambda z: safefft.pow(z, -0.5), lambda z: 1 / mp.sqrt(z)),
        (lambda z: safefft.pow(z, -1), lambda z: 1 / z),
        (safefft.log, mp.log),
        (safefft.log10, mp.log10),
    ],
)
def test_both_ends_of_the_range(function, exact, dtype):
    info = torch.finfo(dtype)
    units = info.max / 3.4, info.tiny * info.eps * 7, info.tiny / 100, 1
    points = [
        unit * z for unit in units for z in (3 + 2j, -3 + 2j, 2 - 3j, -3 - 0.001j * (unit >= 1))
    ]
    z = torch.tensor([z for z in points if z.imag], dtype=dtype.to_complex())
    with mp.workprec(200):
        for given, got in zip(z.tolist(), function(z).tolist(), strict=True):
            expected = exact(mp.mpc(given))
            assert ulps(got, expected, abs(expected), dtype) <= 4, given


@both_precisions
def test_square_roots_of_special_values_follow_c99(dtype):
    special = [0.0, -0.0, 4.0, -4.0, math.inf, -math.inf, math.nan]
    points = list(itertools.starmap(complex, itertools.product(special, special)))
    got, expected = (
        torch.view_as_real(z)
        for z in (
            safefft.sqrt(torch.tensor(points, dtype=dtype.to_complex())),
            torch.tensor(list(map(cmath.sqrt, points)), dtype=dtype.to_complex()),
        )
    )
    has_side = torch.tensor([not math.isnan(z.imag) for z in points])
    torch.testing.assert_close(got.abs(), expected.abs(), equal_nan=True)
    assert (got.signbit() == expected.signbit())[has_side[:, None] & ~expected.isnan()].all()


@both_precisions
def test_logarithms_keep_their_digits_near_one(dtype):
    z = torch.tensor([1 + 1e-15j, -1e-10 - 1j, 1.0001, 0.6 + 0.8001j], dtype=dtype.to_complex())
    with mp.workprec(200):
        for given, got in zip(z.tolist(), safefft.log(z).real.tolist(), strict=True):
            expected = mp.log(abs(mp.mpc(given)))
            assert ulps(got, expected, abs(expected), dtype) <= 8, given


@pytest.mark.parametrize("p", [0.3, 1.5, 2, 3, 4, 2 + 1j])
def test_powers_of_zero(p):
    z = torch.zeros(2, dtype=torch.complex64)
    for exponent in p, torch.full((2,), p):
        value, gradient = evaluate(lambda z, y=exponent: safefft.pow(z, y), [z])
        assert value.tolist() == gradient.tolist() == [0, 0]
    assert (
        safefft.pow(z, 0).tolist()
        == safefft.pow(z, z).tolist()
        == safefft.pow(0, z).tolist()
        == [1, 1]
    )


def test_squares_and_cubes_are_exact():
    z = torch.tensor([-2, 1 + 2j])
    assert safefft.pow(z, 2).tolist() == [4, -3 + 4j]
    assert safefft.pow(z, 3).tolist() == [-8, -11 - 2j]
