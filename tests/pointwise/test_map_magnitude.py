"""`map_magnitude` on gains from real work, at zeros and tiny sizes, against mpmath."""

import functools
import itertools

import mpmath as mp
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import safefft
from safefft import map_magnitude

from ..table import evaluate

on_both_paths = pytest.mark.usefixtures("backend")
both_precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
HEADING, INCOMING = 0.6 + 0.8j, 1 + 2j  # the latter is along z and across it


def relu(x):
    return x.relu() if torch.is_tensor(x) else max(x, mp.mpf(0))


# Each is written for torch and for mpmath, as `m`, and has its parameters.
GAINS = {
    "Wiener": (lambda m, r, noise: r / (1 + noise / r**2), 0.1),
    "Wiener by its ratio": (lambda m, r, noise: r / (1 + 1 / (r**2 / noise)), 0.1),
    "Butterworth": (lambda m, r, knee: r / (1 + (knee / r) ** 4), 0.3),
    "garrote": (lambda m, r, t: r * relu(1 - (t / r) ** 2), 0.3),
    "spectral subtraction": (lambda m, r, noise: r * relu(r * r - noise) / (r * r), 0.1),
    "soft threshold": (lambda m, r, t: relu(r - t), 0.3),
    "PCEN's root": (lambda m, r, bias, p: (r + bias) ** p - bias**p, 0.1, 0.3),
    "PCEN's root as published": (lambda m, r, bias, p: (r + bias) ** p - bias**p, 2, 0.5),
    "1 - exp(-r)": (lambda m, r, rate: 1 - m.exp(-rate * r), 1.5),
    "tanh": (lambda m, r, top: top * m.tanh(r / top), 0.7),
    "mu-law": (lambda m, r, mu: m.log1p(mu * r) / m.log1p(mu), 255),
    "logarithm": (lambda m, r, floor: m.log(r + floor) - m.log(floor), 0.5),
    "squash": (lambda m, r, c: r * r / (c + r * r), 1),
    "Rapp": (lambda m, r, top: r / (1 + (r / top) ** 4) ** 0.25, 0.8),
    "Saleh": (lambda m, r, a, b: a * r / (1 + b * r * r), 2.1587, 1.1517),
    "pseudo-Huber": (lambda m, r, c: m.sqrt(r * r + c * c) - c, 0.3),
}


def points(dtype):
    least = -44 if dtype == torch.float32 else -320
    sizes = [0, *(10.0**k for k in range(least, -20, -least // 4))]
    sizes += [10 ** (k / 2 + 0.1) for k in range(-40, 2)]
    return (torch.tensor(sizes, dtype=torch.float64) * HEADING).to(dtype.to_complex())


def parameters(name, dtype):
    return [torch.tensor(p, dtype=dtype) for p in GAINS[name][1:]]


@functools.cache
def exact(name, dtype):
    """For each point f, the gradient in the frame of z, and f's slope by each parameter."""
    f, rows = functools.partial(GAINS[name][0], mp), []
    with mp.workprec(1500 if dtype == torch.float64 else 400):
        given = [mp.mpf(p.item()) for p in parameters(name, dtype)]
        for z in points(dtype).tolist():
            r = abs(mp.mpc(z)) or mp.mpf(2) ** -200
            args, y = [r, *given], f(r, *given)
            moved = [
                [*args[:i], x * (1 + 2**-70 * mp.mpf(1)), *args[i + 1 :]]
                for i, x in enumerate(args)
            ]
            along, *by_given = [(f(*m) - y) * 2**70 / x for m, x in zip(moved, args, strict=True)]
            gradient = along * INCOMING.real + 1j * y / r * INCOMING.imag
            rows.append([complex(x) for x in (y, gradient, *by_given)])
    return torch.tensor(rows, dtype=torch.complex128).unbind(1)


def mapped(name):
    return lambda z, *given: map_magnitude(z, lambda r: GAINS[name][0](torch, r, *given))


def assert_exact(name, dtype, value, by_z, *by_given, tolerance=None):
    """Where f cancels, its value has an absolute error of an ulp, and so f(r)/r far more."""
    y, gradient, *slopes = exact(name, dtype)
    ulp = torch.finfo(dtype).eps
    tolerance = tolerance or (3e-4 if dtype == torch.float32 else 1e-7)
    torch.testing.assert_close(value.cdouble(), y * HEADING, rtol=8 * ulp, atol=4 * ulp)
    torch.testing.assert_close(by_z.cdouble(), gradient * HEADING, rtol=tolerance, atol=tolerance)
    for got, slope in zip(by_given, slopes, strict=False):
        expected = slope.real.sum().item() * INCOMING.real
        assert got.item() == pytest.approx(expected, rel=32 * ulp, abs=len(y) * 8 * ulp)


@both_precisions
@pytest.mark.parametrize("name", GAINS)
@on_both_paths
def test_real_gains(name, dtype):
    z, given = points(dtype), parameters(name, dtype)
    incoming = torch.full_like(z, HEADING * INCOMING)
    learned = evaluate(mapped(name), [z, *given], incoming)
    assert_exact(name, dtype, *learned)

    fixed = evaluate(lambda z: mapped(name)(z, *given), [z], incoming)
    assert_exact(name, dtype, *fixed)
    value, *by_given = evaluate(functools.partial(mapped(name), z), given, incoming)
    assert_exact(name, dtype, value, fixed[1], *by_given)
    for other in learned[0], fixed[0], value:
        assert torch.equal(other, mapped(name)(z, *given))


@pytest.mark.parametrize(
    ("name", "how"),
    [
        *itertools.product(["Wiener by its ratio", "PCEN's root"], ["create_graph", "torch.func"]),
        *itertools.product(["Butterworth", "PCEN's root"], ["compile", "export"]),
        ("garrote", "strict export"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_real_gains_everywhere(name, how):
    if "export" in how and torch.__version__ < "2.13":
        pytest.skip("it cannot export torch.func.jvp")

    class Gain(torch.nn.Module):
        def forward(self, z, given):
            return mapped(name)(z, *given)

    z, given = points(torch.float32), parameters(name, torch.float32)
    incoming, module = torch.full_like(z, HEADING * INCOMING), Gain()
    if how == "create_graph":
        value = module(z.requires_grad_(), given)
        got = value, *torch.autograd.grad(value, z, incoming, create_graph=True)
    elif how == "torch.func":
        value, pull_back = torch.func.vjp(mapped(name), z, *given)
        got = value, *pull_back(incoming)
    else:
        if how == "compile":
            torch.compiler.reset()
            module = torch.compile(module, backend="aot_eager", fullgraph=True)
        else:
            shapes = [{0: torch.export.Dim.DYNAMIC}, [None] * len(given)]
            options = {"dynamic_shapes": shapes, "strict": how != "export"}
            module = torch.export.export(module, (z[:5] + 1, given), **options).module()
        got = evaluate(lambda z, *given: module(z, list(given)), [z, *given], incoming)
    assert_exact(name, torch.float32, *got)


@on_both_paths
@pytest.mark.parametrize("watch", [lambda: torch.autograd.set_detect_anomaly(True), safefft.trace])
def test_one_zero_spoils_nothing(watch):
    z = torch.tensor([0, 1 + 1j])
    with watch():
        value, gradient = evaluate(lambda z: map_magnitude(z, lambda r: r / (1 + 0.1 / r**2)), [z])
    assert value.tolist() == pytest.approx([0, (1 + 1j) / 1.05])
    assert gradient[0].item() == pytest.approx(0, abs=1e-30)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
@on_both_paths
def test_a_start_that_is_only_round_off_counts_as_zero(dtype):
    z = torch.tensor([0, 1e-15, -1e-10], dtype=dtype)
    for offset in 0, 2.0**-24, -(2.0**-24):
        root = functools.partial(
            map_magnitude, f=lambda r, c=offset: (r + 0.1) ** 0.3 - 0.1**0.3 + c
        )
        gradient = evaluate(root, [z], torch.full_like(z, 1 + 1j if z.is_complex() else 1))[1]
        expected = 0.3 * 0.1**-0.7 * (1 + 1j if z.is_complex() else 1)
        assert gradient.tolist() == pytest.approx([expected] * 3, rel=1e-6)


@pytest.mark.parametrize(
    ("f", "across"),
    [
        (lambda r: r + 1e-6, lambda r: 1 + 1e-6 / r),
        (lambda r: (r * r + 1e-12).sqrt(), lambda r: (1 + 1e-12 / r**2).sqrt()),
        (lambda r: torch.full_like(r, 1e-9), lambda r: 1e-9 / r),
        (lambda r: 1e-8 * (r / 1e-8).tanh(), lambda r: (r / 1e-8).tanh() / (r / 1e-8)),
    ],
)
@on_both_paths
def test_small_data_is_not_taken_for_round_off(f, across):
    r = torch.logspace(-9, -3, 40)
    gradient = evaluate(lambda z: map_magnitude(z, f), [r + 0j], r * 0 + 1j)[1]
    torch.testing.assert_close(gradient.imag.double(), across(r.double()), rtol=1e-5, atol=0)


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize(
    ("name", "sizes", "tolerance"),
    [
        ("tanh", [0, 1e-30, 1e-15, 1e-10, 1e-7, 1e-5, 3e-4, 1e-3, 0.1], 2e-3),
        ("1 - exp(-r)", [1e-5, 1e-4, 1e-3, 1e-2, 0.1], 3e-2),
        ("Wiener", [0, 1e-20, 1e-12, 1e-5, 0.1], 1e-4),
    ],
)
@on_both_paths
def test_the_hessian_near_zero(name, sizes, tolerance, is_learned):
    given = [p.requires_grad_(is_learned) for p in parameters(name, torch.float32)]

    def function(v):
        return mapped(name)(torch.complex(v[0], v[1]), *given).real

    def in_mpmath(x, y):
        return GAINS[name][0](mp, mp.hypot(x, y), *map(float, GAINS[name][1:])) * x / mp.hypot(x, y)

    for size in sizes:
        v = torch.tensor([0.6, 0.8]) * size
        with mp.workprec(300):
            at = [mp.mpf(x or 1e-40) for x in v.tolist()]
            rows = [[mp.diff(in_mpmath, at, (2 - i - j, i + j)) for j in (0, 1)] for i in (0, 1)]
        expected = torch.tensor([[float(x) for x in row] for row in rows])
        got = torch.autograd.functional.hessian(function, v)
        torch.testing.assert_close(got, expected, rtol=0, atol=tolerance, msg=f"{size}: {got}")


@pytest.mark.parametrize("name", ["PCEN's root as published", "Wiener by its ratio"])
@on_both_paths
def test_a_gradient_penalty_reaches_the_parameters_through_zeros(name):
    z = torch.tensor([0, 0.3 + 0.4j], dtype=torch.complex128, requires_grad=True)
    given = [p.requires_grad_() for p in parameters(name, torch.float64)]
    assert gradcheck(mapped(name), (z, *given), check_forward_ad=True, atol=1e-4)
    assert gradgradcheck(mapped(name), (z, *given), atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:There is a performance drop")
@pytest.mark.parametrize("size", [0, 1e-10, 1e-4])
@pytest.mark.parametrize("modes", ["rr", "fr", "rf", "ff"])
def test_mixed_second_derivatives_near_zero(size, modes):
    """The function is rate·(x + 2y), less terms of the second order."""

    def function(v):
        result = mapped("1 - exp(-r)")(torch.complex(v[0], v[1]), v[2])
        return result.real + 2 * result.imag

    outer, inner = ({"r": torch.func.jacrev, "f": torch.func.jacfwd}[mode] for mode in modes)
    hessian = outer(inner(function))(torch.tensor([0.6 * size, 0.8 * size, 1.5]))
    for mixed in hessian[2, :2], hessian[:2, 2]:
        assert mixed.tolist() == pytest.approx([1, 2], abs=1e-6 + 6 * size)


@on_both_paths
def test_a_threshold_learns_from_zero():
    z, threshold = torch.tensor([0, 1e-25, 1e-9, 1]) + 0j, torch.zeros(())
    assert evaluate(mapped("soft threshold"), [z, threshold], z * 0 + 1)[2].item() == -3


@on_both_paths
def test_a_nan_at_an_ordinary_size_shows():
    x = torch.tensor([0.5, 2.0])
    value, gradient = evaluate(lambda x: map_magnitude(x, lambda r: (1 - r).sqrt()), [x])
    assert value.isnan().tolist() == gradient.isnan().tolist() == [False, True]


@both_precisions
@on_both_paths
def test_a_zero_gradient_stays_zero_where_f_overflows(dtype):
    """As `hypot` does on a GPU, at the largest float64."""
    most = torch.finfo(dtype).max
    z = torch.tensor([most, -most * 1j, most + 1e-20j], dtype=dtype.to_complex())
    for f in torch.square, lambda r: (r * 2).asinh():
        assert not evaluate(functools.partial(map_magnitude, f=f), [z], torch.zeros_like(z))[
            1
        ].any()


@on_both_paths
def test_a_pole_of_f_tapers():
    gradient = evaluate(lambda x: map_magnitude(x, torch.reciprocal), [torch.tensor([0, 2.0])])[1]
    assert gradient.tolist() == [0, -0.25]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@on_both_paths
def test_a_kerr_step(dtype):
    def kerr(z, gamma):
        return map_magnitude(z, lambda r: r * torch.exp(1j * (gamma * r * r + 0.5)))

    def smooth(z, gamma):
        return z * torch.exp(1j * (gamma * (z * z.conj()).real + 0.5))

    sizes = torch.tensor([0, 1e-300, 1e-20, 1e-9, 1e-3, -0.5, 2], dtype=dtype)
    z, gamma = sizes * (HEADING if dtype.is_complex else 1), torch.tensor(0.7).double()
    incoming = torch.full_like(z + 0j, INCOMING)
    expected = evaluate(smooth, [z, gamma], incoming)
    torch.testing.assert_close(evaluate(kerr, [z, gamma], incoming), expected)
    torch.testing.assert_close(evaluate(lambda z: kerr(z, gamma), [z], incoming), expected[:2])
    torch.testing.assert_close(torch.func.vjp(kerr, z, gamma)[1](incoming), expected[1:])
    assert gradgradcheck(kerr, (z.requires_grad_(), gamma.requires_grad_()), fast_mode=True)


def test_how_often_f_is_called():
    z, calls = torch.tensor([0, 1e-9, 1j]), []

    def f(r):
        calls.append(r)
        return safefft.sqrt(r + 1) - 1

    map_magnitude(z, f)
    assert len(calls) == 1
    evaluate(lambda z: map_magnitude(z, f), [z])
    assert len(calls) == 1 + 2
