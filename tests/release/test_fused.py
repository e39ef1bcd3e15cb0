"""The formulas that the compiler traces, as inductor builds them, at the plain path's budgets."""

import functools
import itertools
import math

import pytest
import torch

from safefft.linalg import vector_norm
from safefft.nn.functional import normalize

from ..conftest import kernels
from ..table import OPS, evaluate
from ..test_norms import assert_within, double, extreme_vectors
from ..ulps import PLAIN_ULPS, worst

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = "abs", "hypot", "sqrt", "rsqrt", "log", "log2", "log10", "div", "reciprocal", "pow"
FUSED = [
    op
    for op in OPS
    if op.name.split()[0] in NAMES and "c" not in op.inputs
    if not op.name.startswith("pow") or op.inputs == "r"
]


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True)


@pytest.mark.parametrize("op", FUSED, ids=lambda op: op.name)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_pointwise_op(op, dtype):
    info = torch.finfo(dtype)
    special = [0.0, -0.0, 1, -2, info.tiny * info.eps, info.max, math.inf, -math.inf, math.nan]
    grid = torch.tensor(list(itertools.product(special, repeat=len(op.inputs) + 1)), dtype=dtype)
    grad, *inputs = [column.clone() for column in grid.T]
    for eps in (0, None) if op.pole else (0,):
        eager = functools.partial(op.call, eps=eps) if op.pole else op.call
        function = compiled(lambda *xs, eager=eager: eager(*xs))
        for error, at in worst(op, dtype, eps, 300, function, plain=True):
            assert error <= PLAIN_ULPS, f"{error:.3g} ulps at inputs, grad = {at}"
        with kernels("the reference is the plain path"):
            expected = evaluate(eager, inputs, grad)
        got = evaluate(function, inputs, grad)
        torch.testing.assert_close(got, expected, equal_nan=True, rtol=2e-6, atol=4 * info.tiny)


def test_vector_norm():
    x = extreme_vectors(torch.float32)
    grad = torch.exp2(torch.randint(-140, 120, (len(x), 1)))
    value, gradient = evaluate(compiled(lambda x: vector_norm(x, 2, 1, True)), [x], grad)
    exact = evaluate(lambda x: torch.linalg.vector_norm(x, 2, 1, True), [double(x)], double(grad))
    assert_within(value, exact[0], 4, exact[0])
    assert_within(gradient, exact[1], 8, exact[1].abs().amax(1, keepdim=True))


@pytest.mark.parametrize("eps", [0, 2.0**-40])
def test_normalize(eps):
    x = extreme_vectors(torch.float32)
    grad = torch.randn_like(x) * torch.exp2(torch.randint(-120, 120, (len(x), 1)))
    value, gradient = evaluate(compiled(lambda x: normalize(x, eps=eps)), [x], grad)
    exact = evaluate(lambda x: torch.nn.functional.normalize(x, eps=eps), [double(x)], double(grad))
    assert_within(value, exact[0], 4, exact[0].abs().amax(1, keepdim=True))
    size = double(grad).norm(2, 1, True) / double(x).norm(2, 1, True).clamp_min(eps)
    assert_within(gradient, exact[1], 8, size)


@pytest.mark.parametrize("name", ["linalg.vector_norm", "nn.functional.normalize"])
def test_norms_of_zeros_infinities_and_nan(name):
    ours = {"linalg.vector_norm": vector_norm, "nn.functional.normalize": normalize}[name]
    stock = functools.reduce(getattr, name.split("."), torch)
    x = torch.tensor([[0, 0, 0], [0, 3, 4], [math.inf, 0, 1], [math.nan, 0, 1]])
    got = evaluate(compiled(lambda x: ours(x, 2, 1)), [x])
    torch.testing.assert_close(got, evaluate(lambda x: stock(x, 2, 1), [x]), equal_nan=True)


def test_a_long_vector_keeps_its_digits():
    x = torch.rand(1_000_000)
    exact = x.double().norm().item()
    assert compiled(vector_norm)(x).item() == pytest.approx(exact, rel=PLAIN_ULPS * 2.0**-23)
