"""Second derivatives of the functions of matrices, at ties, near them and at low rank."""

import functools
import math

import pytest
import torch
from torch.autograd import gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp
from torch.utils.checkpoint import checkpoint

import safefft
from safefft.linalg import map_eigenvalues, map_singular_values, principal_eigh

from .nn.catalog import assert_near
from .test_matrices import (
    FUNCTIONS,
    GAPS,
    NARROW,
    NEAR_TIES,
    OF_EIGENVALUES,
    OF_SINGULAR_VALUES,
    SIGNED,
    TIES,
    assert_each_near,
    each_dtype,
    each_function,
    hermitian,
    principal_part,
    shrink,
    with_values,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:There is a performance drop")

TRIPLES = [[1, 1 + gap, 1 + times * gap] for gap in (0.1, 0.03, *GAPS) for times in (2, 30)]
ALL = TIES + NEAR_TIES + TRIPLES
BELOW = [[x, x + gap, 2] for x in (0, 1) for gap in (0, *GAPS)]  # ties under the largest value


def second(function, a, weights, direction):
    """The Hessian of a weighted sum, times a direction."""
    x = a.clone().requires_grad_()
    (first,) = torch.autograd.grad(function(x), x, weights.to(a.dtype), create_graph=True)
    if not first.requires_grad:
        return torch.zeros_like(a)
    return torch.autograd.grad(first, x, direction.to(a.dtype), materialize_grads=True)[0]


def assert_like(ours, exact, a):
    changes = torch.randn_like(a), torch.randn_like(a)
    expected = second(exact, a, *changes)
    assert_each_near(second(ours, a, *changes), expected, 1e-6)
    assert_each_near(second(ours, a.to(NARROW[a.dtype]), *changes), expected, 3e-3)


@each_dtype
@pytest.mark.parametrize("name", OF_EIGENVALUES)
def test_eigenvalues_against_a_closed_form(name, dtype):
    f, exact = OF_EIGENVALUES[name]
    a = with_values(ALL + SIGNED, dtype)
    assert_like(lambda a: map_eigenvalues(a, f), lambda a: exact(hermitian(a)), a)


@each_dtype
@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (3, 11)], ids=str)
@pytest.mark.parametrize("name", OF_SINGULAR_VALUES)
def test_singular_values_against_a_closed_form(name, shape, dtype):
    f, exact = OF_SINGULAR_VALUES[name]
    assert_like(lambda a: map_singular_values(a, f), exact, with_values(ALL, dtype, shape))


def by_powers(a):
    """The principal part, by the power method."""
    power = a = hermitian(a)
    for _ in range(7):
        power = power @ power
        power = power / power.diagonal(0, -2, -1).sum(-1)[..., None, None]
    return a @ power


@each_dtype
def test_the_principal_part_against_the_power_method(dtype):
    assert_like(principal_part, by_powers, with_values(BELOW, dtype))
    assert_like(principal_part, by_powers, torch.tensor([0, 0, 1, 3], dtype=dtype).diag())


def check_at(function, a, step=1e-6):
    """The batch shares one change and one result, so that every element of the Hessian is tried."""
    change, weights = torch.zeros_like(a[0], requires_grad=True), torch.randn_like(a)
    assert gradgradcheck(lambda x: (function(a + x) * weights).real.sum(), change, eps=step)


@each_dtype
@pytest.mark.parametrize("f", [torch.tanh, functools.partial(shrink, by=0.7)])
def test_gradgradcheck_of_eigenvalues(f, dtype):
    check_at(lambda a: map_eigenvalues(a, f), with_values(ALL + SIGNED, dtype))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 3), torch.complex128), ((4, 3), torch.float64), ((3, 5), torch.float64)],
)
@pytest.mark.parametrize("f", [torch.tanh, functools.partial(shrink, by=0.7)])
def test_gradgradcheck_of_singular_values(f, shape, dtype):
    check_at(lambda a: map_singular_values(a, f), with_values(ALL, dtype, shape))


@each_dtype
def test_gradgradcheck_of_the_principal_part(dtype):
    # Beside a diagonal matrix, fixing the phase divides the gradient's round-off by the step.
    step = 1e-4 if dtype.is_complex else 1e-6
    check_at(principal_part, with_values(BELOW, dtype), step)
    check_at(
        lambda a: principal_part(a, 2), torch.tensor([[0, 0, 1, 3]], dtype=dtype).diag_embed(), step
    )


@pytest.mark.parametrize(
    "take",
    [
        lambda f: functools.partial(torch.autograd.functional.hessian, f),
        hessian,
        lambda f: jacfwd(jacfwd(f)),
        lambda f: jacrev(jacfwd(f)),
        lambda f: jacrev(jacrev(f)),
    ],
)
def test_every_mode_at_a_tie(take):
    found = take(lambda a: map_eigenvalues(a, torch.exp)[0, 0])(torch.eye(2))
    assert found[0, 1, 0, 1].item() == pytest.approx(math.e / 4)
    a = torch.tensor([0.0, 0, 1, 3]).double().diag()
    for ours, exact in (
        (principal_part, by_powers),
        (lambda a: map_singular_values(a, lambda s: s**3), lambda a: a @ a.mT @ a),
    ):
        assert_near(
            take(lambda a, f=ours: f(a).sin().sum())(a),
            hessian(lambda a, f=exact: f(a).sin().sum())(a),
            1e-10,
        )


@each_function
def test_a_product_by_three_backward_passes(function):
    a, (direction, weights) = with_values(BELOW, torch.float64)[0], torch.randn(2, 3, 3).double()
    got = torch.autograd.functional.hvp(lambda a: (function(a) * weights).sum(), a, direction)[1]
    assert_near(got, second(function, a, weights, direction), 1e-12)


@pytest.mark.parametrize("samples", [80, 1000])
def test_the_logarithm_of_a_covariance_in_float32(samples):
    x, (weights, direction) = torch.randn(4, 64, samples), torch.randn(2, 4, 64, 64)
    a, log = x @ x.mT / samples, functools.partial(map_eigenvalues, f=torch.log)

    def gradient(a):  # by the Daleckii–Krein formula
        w, u = torch.linalg.eigh(hermitian(a))
        ratios = w[..., None] / w[..., None, :] - 1
        slopes = torch.where(ratios == 0, 1, ratios.log1p() / ratios) / w[..., None, :]
        return u @ (slopes * (u.mT @ hermitian(weights.double()) @ u)) @ u.mT

    step = 1e-8 * direction.double()
    expected = (gradient(a + step) - gradient(a - step)) / 2e-8
    assert_each_near(second(log, a, weights, direction), expected, 2e-4)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
@pytest.mark.parametrize("shape", [None, (4, 3)])
@pytest.mark.parametrize("f", [torch.tanh, functools.partial(shrink, by=0.7)])
def test_the_scale_does_not_matter(f, shape, scale):
    a = with_values(ALL, torch.float64, shape)
    function, changes = map_singular_values if shape else map_eigenvalues, torch.randn(2, *a.shape)
    expected = second(lambda a: function(a, f), a, *changes)
    got = second(
        lambda a: function(a, lambda x: f(x / scale) * scale), (a * scale).float(), *changes
    )
    assert_each_near(got * scale, expected, 3e-3)


@pytest.mark.parametrize("f", [torch.abs, torch.relu, torch.cos, torch.sign])
def test_values_that_lie_evenly_about_a_kink_or_a_peak(f):
    check_at(
        lambda a: map_eigenvalues(a, f), with_values([[-1, 1, 1], [-0.1, 0.1, 3]], torch.float64)
    )


@pytest.mark.parametrize("k", [1, 2])
def test_a_tie_beside_a_returned_value_has_no_second_derivative(k, on_a_cpu):
    def size(a):
        return principal_eigh(a, k)[1].square()[0].sum()

    a = torch.tensor([0.0, 2, 2]).diag()
    assert grad(size)(a).isfinite().all()
    for take in hessian(size), functools.partial(torch.autograd.functional.hessian, size):
        with pytest.raises(ValueError, match="principal_eigh: a returned eigenvalue is repeated"):
            take(a)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_third_derivative_is_an_error(name, on_a_cpu):
    def function(t):
        return FUNCTIONS[name](a + t * a.flip(0))[0, 0]

    a, t = torch.tensor([0.0, 0, 1]).diag(), torch.tensor(0.0)
    for third in grad(grad(grad(function))), jacfwd(jacfwd(jacfwd(function))):
        with pytest.raises(ValueError, match=f"{name}: derivatives above the second"):
            third(t)


@pytest.mark.filterwarnings("ignore:Anomaly", "error::RuntimeWarning")
def test_an_f_with_no_second_derivative_keeps_its_first():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return g * torch.nextafter(2 * ctx.saved_tensors[0], g.new_zeros(()))

    a = torch.eye(2, requires_grad=True)
    for f, slope in (Square.apply, 2), (lambda w: (w - 1) ** 1.5, 0):
        with torch.autograd.detect_anomaly(), safefft.trace("warn"):
            (got,) = torch.autograd.grad(map_eigenvalues(a, f).sum(), a)
        assert_near(got, torch.full((2, 2), 1.0 * slope), 1e-6)


def test_the_whitening_of_too_few_samples():
    """Round-off puts the eigenvalues of 0 on both sides of the kink."""

    def whiten(x, clamp):
        return map_eigenvalues(x @ x.mT, lambda w: (clamp(w) + 0.1).rsqrt()) @ x

    x, *changes = torch.randn(3, 20, 6, 2).double()
    got, expected = (
        second(functools.partial(whiten, clamp=c), x, *changes) for c in (torch.relu, torch.clone)
    )
    assert_each_near(got, expected, 1e-8)


def test_a_checkpoint_runs_twice_and_no_more():
    runs = []

    def function(a):
        runs.append(None)
        return map_eigenvalues(a, torch.exp).sum()

    checkpoint(function, torch.eye(2, requires_grad=True), use_reentrant=False).backward()
    assert len(runs) == 2


class Exponential(torch.nn.Module):
    def forward(self, a):
        return map_eigenvalues(a, torch.exp)


@pytest.mark.filterwarnings("ignore")
def test_in_graphs():
    a = with_values(TIES, torch.float64)
    weights, direction = torch.randn_like(a), torch.randn_like(a)
    expected = second(lambda a: hermitian(a).matrix_exp(), a, weights, direction)

    def product(a):
        return jvp(grad(lambda a: (Exponential()(a) * weights).sum()), (a,), (direction,))[1]

    assert_near(torch.compile(product, fullgraph=True, backend="aot_eager")(a), expected, 1e-10)
    program = torch.export.export(Exponential(), (torch.randn_like(a),)).module()
    with pytest.raises(RuntimeError, match="outside any exported graph"):
        second(program, a, weights, direction)
