"""Values and gradients against mpmath over the whole exponent range, and at special values."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import torch

import safefft

from ..table import OPS, each_op, evaluate
from ..ulps import GRADIENT_ULPS, PLAIN_ULPS, ulps, worst

both_precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
INF, NAN = math.inf, math.nan
SPECIAL = [0.0, -0.0, 1.0, -1.0, 3e38, -1e-44, INF, -INF, NAN]


def test_every_export_has_a_row():
    exported = {
        getattr(safefft, name).__name__  # an alias has that of its op
        for name in safefft.__all__
        if getattr(getattr(safefft, name), "__module__", "").startswith("safefft._pointwise")
    }
    exported |= set(safefft.special.__all__)
    assert exported == {op.name.split()[0] for op in OPS}


def torchs_errors(op, dtype):
    """The kernels give a CPU's bits on any device, and the plain path those of its own device."""

    def on_the_cpu(*inputs):
        return op.stock(*[x.cpu() for x in inputs]).to(inputs[0].device)

    functions = [op.stock] if torch.empty(0).is_cpu else [op.stock, on_the_cpu]
    errors = [[error for error, _ in worst(op, dtype, 0, 300, f)] for f in functions]
    return map(max, zip(*errors, strict=True))


@each_op
@both_precisions
def test_within_the_budget(op, dtype, backend):
    plain = backend == "torch" or not op.has_kernels(dtype)
    for eps in (0, None) if op.pole else (0,):
        (value, value_at), (gradient, gradient_at) = worst(op, dtype, eps, 300, plain=plain)
        value_budget, gradient_budget = [PLAIN_ULPS] * 2 if plain else (op.ulps, GRADIENT_ULPS)
        if not op.whole_range:  # the promise is torch's own accuracy
            stock_value, stock_gradient = torchs_errors(op, dtype)
            value_budget = stock_value if op.torchs_value else value_budget
            gradient_budget = stock_gradient + GRADIENT_ULPS
        assert value <= value_budget, f"{value:.3g} ulps at inputs, grad = {value_at}"
        assert gradient <= gradient_budget, f"{gradient:.3g} ulps at inputs, grad = {gradient_at}"


def special_grid(dtype):
    return torch.tensor(list(itertools.product(SPECIAL, SPECIAL)), dtype=dtype).unbind(1)


def assert_same_numbers(got, expected, dtype):
    expected = torch.as_tensor(expected).to(dtype)
    torch.testing.assert_close(got, expected, equal_nan=True, rtol=3e-7, atol=0)
    assert torch.equal(got.signbit() | got.isnan(), expected.signbit() | expected.isnan())


@both_precisions
def test_special_values_follow_c99(dtype, backend):
    x, y = special_grid(dtype)
    z = torch.complex(x, y)
    a, b = x.double().cpu().numpy(), y.double().cpu().numpy()
    for got in (safefft.abs(z), safefft.hypot(x, y), safefft.to_polar(z).magnitude):
        assert_same_numbers(got, np.hypot(a, b), dtype)
    for got in (safefft.angle(z), safefft.atan2(y, x), safefft.to_polar(z).phase):
        assert_same_numbers(got, np.arctan2(b, a), dtype)
    with np.errstate(all="ignore"):
        assert_same_numbers(safefft.abs_pow(z, 0.3), np.hypot(a, b) ** 0.3, dtype)
        assert_same_numbers(safefft.log_abs(z, 0), np.log(np.hypot(a, b)), dtype)
        assert_same_numbers(safefft.log(z).real, np.log(z.cdouble().cpu().numpy()).real, dtype)
        assert_same_numbers(safefft.polar(x, y).real, a * np.cos(b), dtype)
        assert_same_numbers(safefft.polar(x, y).imag, a * np.sin(b), dtype)


@pytest.mark.parametrize(
    ("function", "value", "gradient"),
    [
        (safefft.abs, INF, -1),
        (safefft.angle, math.pi, 0),
        (safefft.sgn, -1, 0),
        (safefft.log_abs, INF, 0),
        (lambda z: safefft.abs_pow(z, 0.3), INF, 0),
        (lambda z: safefft.abs_pow(z, 1), INF, -1),
        (lambda z: safefft.abs_pow(z, 2), INF, -INF),
        (lambda z: safefft.compress(z, 0.3), -INF, 0),
        (lambda z: safefft.with_magnitude(z, 2), -2, 0),
        (lambda z: safefft.hypot(z.real, z.imag), INF, -1),
        (lambda z: safefft.atan2(z.imag, z.real), math.pi, 0),
        (lambda z: safefft.div(1, z), 0, 0),
    ],
)
def test_an_infinity_gives_the_limit(function, value, gradient, backend):
    got, slope = evaluate(function, [torch.tensor([complex(-INF, 3e38)])])
    assert got.item() == pytest.approx(value)
    assert slope.item() == gradient


def exp_of_c99(z):
    """NumPy's would do, but on Windows it has other special values."""
    x, y = z.real, z.imag
    if not math.isfinite(y):
        return 0j if x == -math.inf else complex(x if x == math.inf else NAN, NAN)
    size = mp.exp(x)
    return complex(size * mp.cos(y), size * mp.sin(y) if y else y)


@both_precisions
def test_exp_at_special_values_and_at_the_ends_of_the_range(dtype, backend):
    info = torch.finfo(dtype)
    high, least = math.log(info.max), info.tiny * info.eps
    reals = [*SPECIAL, high + 0.3, 1.9 * high, math.log(least) + 3]
    z = torch.tensor(
        [complex(x, y) for x in reals for y in (*SPECIAL, least, 0.8)], dtype=dtype.to_complex()
    )
    expected = torch.tensor([exp_of_c99(each) for each in z.tolist()], dtype=torch.cdouble).to(z)
    got, expected = torch.view_as_real(safefft.exp(z)), torch.view_as_real(expected)
    is_ours = backend == "native" or z.real < high  # torch's own overflows early
    torch.testing.assert_close(
        got[is_ours], expected[is_ours], rtol=4 * info.eps, atol=least, equal_nan=True
    )


@each_op
def test_nan_is_never_hidden(op, backend):
    inputs = op.example(3, dtype=torch.float32)
    for i in range(len(inputs)):
        tainted = [x * NAN if j == i else x for j, x in enumerate(inputs)]
        value, *gradients = evaluate(op.call, tainted)
        assert value.isnan().all()
        assert any(gradient.isnan().all() for gradient in gradients)
    for point in (inputs, [torch.zeros_like(x) for x in inputs]):
        _, *gradients = evaluate(op.call, point, op.call(*inputs) * NAN)
        assert all(gradient.isnan().all() for gradient in gradients)


@each_op
@both_precisions
def test_a_zero_gradient_stays_zero_at_every_finite_input(op, dtype, backend):
    info = torch.finfo(dtype)
    sizes = [0, info.tiny * info.eps, info.tiny, 1e-20, -1, 2, -info.max, info.max]
    grid = torch.tensor(list(itertools.product(sizes, sizes, sizes)), dtype=dtype).T
    inputs = [
        torch.complex(grid[i], grid[i - 1]) if kind == "c" else grid[i]
        for i, kind in enumerate(op.inputs)
    ]
    _, *gradients = evaluate(op.call, inputs, torch.zeros_like(op.call(*inputs)))
    assert all((gradient == 0).all() for gradient in gradients)


@both_precisions
def test_angles_next_to_multiples_of_pi(dtype, backend):
    with mp.workprec(200):
        turns = [*range(1, 200), *(7**k for k in range(3, 15))]
        x = torch.tensor([float(k * mp.pi) for k in turns], dtype=dtype)
        x = torch.cat([x, x.nextafter(2 * x), -x])
        for given, got in zip(x.tolist(), safefft.wrap_phase(x).tolist(), strict=True):
            expected = mp.atan2(mp.sin(given), mp.cos(given))
            if abs(expected) > 3.14:  # within rounding of the cut, either end is right
                expected, got = abs(expected), abs(got)
            assert ulps(got, expected, abs(expected), dtype) <= 4, given
    assert safefft.wrap_phase(x).abs().max() <= torch.tensor(math.pi, dtype=dtype)


@both_precisions
def test_sinc_near_zero_and_far_from_it(dtype, backend):
    x = torch.cat([torch.logspace(-30, 0, 90), torch.logspace(0, 6, 90)]).to(dtype)
    values, slopes = evaluate(safefft.sinc, [x])
    with mp.workprec(400):
        for t, value, slope in zip(
            map(mp.mpf, x.tolist()), values.tolist(), slopes.tolist(), strict=True
        ):
            exact = (mp.cospi(t) - mp.sincpi(t)) / t
            assert ulps(value, mp.sincpi(t), abs(mp.sincpi(t)), dtype) <= 4, t
            # Beyond 1 the slope has zeros, and its error is measured against its envelope.
            assert ulps(slope, exact, abs(exact) if t < 1 else 1 / t, dtype) <= GRADIENT_ULPS, t
    zero = torch.zeros((), dtype=dtype)
    assert torch.func.hessian(safefft.sinc)(zero).item() == pytest.approx(-(math.pi**2) / 3)


def test_logarithms_are_exact_at_powers_of_their_base():
    assert safefft.log10(torch.tensor([1000.0, 1e7])).tolist() == [3, 7]
    assert safefft.log2(torch.tensor([8.0, 2.0**-140])).tolist() == [3, -140]


@both_precisions
def test_a_tensor_exponent_of_any_size(dtype, native):
    """The bases are such that the powers stay in range."""
    reach = math.log2(torch.finfo(dtype).max) * 0.7
    y = torch.logspace(-1, 6, 300, dtype=dtype) * torch.randn(300).sign()
    x = torch.exp2(reach * (2 * torch.rand_like(y) - 1) / y.abs().clamp(min=3))
    _, *gradients = evaluate(lambda x, y: safefft.pow(x, y, eps=0), [x, y])
    with mp.workprec(160):
        for a, b, *got in zip(*(t.tolist() for t in (x, y, *gradients)), strict=True):
            power = mp.mpf(a) ** b
            for slope, exact in zip(got, (b * power / a, power * mp.log(a)), strict=True):
                assert ulps(slope, exact, abs(exact), dtype) <= GRADIENT_ULPS, (a, b)


@both_precisions
def test_a_tensor_exponent_at_special_points(dtype, backend):
    rows = [  # x, y, and the slopes by each
        (0, 0, 0, 0),
        (0, 0.5, 0, 0),
        (0, 1, 1, 0),
        (0, 2, 0, 0),
        (0, -1, 0, 0),
        (-2, 3, 12, NAN),
        (-2, 2, -4, NAN),
        (-2, 0, 0, NAN),
        (-2, 0.5, NAN, NAN),
        (INF, 0, 0, INF),
        (INF, 1, 1, INF),
        (INF, 2, INF, INF),
        (INF, 0.75, 0, INF),
        (INF, -1, 0, 0),
        (2, 1e30, INF, INF),
        (0.5, 1e30, 0, 0),
        (0.5, INF, 0, 0),
        (1, 1e30, 1e30, 0),
    ]
    x, y, *slopes = torch.tensor(rows, dtype=dtype).unbind(1)
    torch.testing.assert_close(list(evaluate(safefft.pow, [x, y])[1:]), slopes, equal_nan=True)
