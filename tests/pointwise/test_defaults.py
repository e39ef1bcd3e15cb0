"""The default eps: it leaves alone what torch gets right, and is the same under `patch()`."""

import contextlib
import math
import warnings

import pytest
import torch
import torch.nn.functional as F

import safefft

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

# Every 37th positive float16.
HALVES = torch.arange(1, 0x7C00, 37, dtype=torch.int16).view(torch.float16)


def gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).real.sum(), x)[0]


def test_a_softmax_of_very_negative_scores(backend):
    def entropy(scores):
        e = scores.exp()
        return -safefft.log(safefft.div(e, e.sum())[0])

    for scores in torch.tensor([-30.0, -31.0]), torch.tensor([-70.0, -71.0]):
        share = 1 / (1 + math.e)
        torch.testing.assert_close(gradient(entropy, scores), torch.tensor([-share, share]))


@pytest.mark.parametrize(("dtype", "eps"), [(torch.float32, 1e-18), (torch.float64, 1e-150)])
@pytest.mark.parametrize("patched", [False, True])
def test_the_taper_starts_at_the_default(dtype, eps, patched, backend):
    sizes = torch.tensor([0, 0.25, 1, 4, 1e4], dtype=torch.float64) * eps
    with safefft.patch() if patched else contextlib.nullcontext(), warnings.catch_warnings():
        warnings.simplefilter("error")
        got = gradient((torch if patched else safefft).angle, sizes.to(dtype) + 0j).imag
    torch.testing.assert_close(got, (sizes / sizes.clamp(min=eps) ** 2).to(dtype))


@pytest.mark.parametrize(
    ("dtype", "floor"),
    [
        (torch.float16, 2**-24),
        (torch.bfloat16, 1e-18),
        (torch.float32, 1e-18),
        (torch.float64, 1e-150),
    ],
)
def test_the_default_floor(dtype, floor, backend):
    x = torch.tensor([0, 4 * floor, 0.5], dtype=dtype)
    torch.testing.assert_close(safefft.log_abs(x), x.double().clamp(min=floor).log().to(dtype))


def turned(x):
    """i·x, in x's precision."""
    return torch.view_as_complex(torch.stack([torch.zeros_like(x), x], -1))


def full(x, value):
    return torch.full_like(x, value)


# Each op on positive x, with its derivative.
IN_FLOAT16 = {
    "angle": (
        lambda x: safefft.angle(
            torch.view_as_complex(torch.stack([x.detach(), x - x.detach()], -1))
        ),
        lambda x: 1 / x,
    ),
    "atan2": (lambda x: safefft.atan2(x - x.detach(), x.detach()), lambda x: 1 / x),
    "log_abs": (safefft.log_abs, lambda x: 1 / x),
    "complex log": (lambda x: safefft.log(turned(x)), lambda x: 1 / x),
    "complex log2": (lambda x: safefft.log2(turned(x)), lambda x: 1 / x / math.log(2)),
    "sqrt": (safefft.sqrt, lambda x: 0.5 * x**-0.5),
    "abs_pow": (lambda x: safefft.abs_pow(x, 0.3), lambda x: 0.3 * x**-0.7),
    "compress": (lambda x: safefft.compress(x, 0.1), lambda x: 0.1 * x**-0.9),
    "pow": (lambda x: safefft.pow(x, 0.1), lambda x: 0.1 * x**-0.9),
    "pow by a tensor": (lambda x: safefft.pow(x, full(x, 0.125)), lambda x: 0.125 * x**-0.875),
    "complex reciprocal": (lambda x: safefft.reciprocal(turned(x)).imag, lambda x: x**-2),
    "complex div": (lambda x: -safefft.div(full(x, 2**-10) + 0j, x), lambda x: 2**-10 * x**-2),
    "with_magnitude": (
        lambda x: safefft.with_magnitude(
            torch.view_as_complex(torch.stack([x - x.detach(), x.detach()], -1)), full(x, 0.125)
        ),
        lambda x: 0.125 / x,
    ),
    "normalize": (
        lambda x: safefft.nn.functional.normalize(torch.stack([x.detach(), x - x.detach()], 1))[
            :, 1
        ],
        lambda x: 1 / x,
    ),
    "normalize, order 3": (
        lambda x: safefft.nn.functional.normalize(torch.stack([x.detach(), x - x.detach()], 1), 3)[
            :, 1
        ],
        lambda x: 1 / x,
    ),
    "vector_norm": (
        lambda x: safefft.linalg.vector_norm(torch.stack([x, full(x, 1)]), 0.25, 0),
        lambda x: (1 + x**-0.25) ** 3,
    ),
}


@pytest.mark.parametrize("name", IN_FLOAT16)
def test_float16_tapers_only_where_a_derivative_would_pass_2_to_the_14(name, backend):
    function, slope = IN_FLOAT16[name]
    x = HALVES[HALVES < 100]
    got, exact = gradient(function, x).double(), slope(x.double())
    fits = exact <= 2**14
    torch.testing.assert_close(got[fits], exact[fits], rtol=2**-10, atol=2**-24)
    assert ((got[~fits] > 0) & (got[~fits] <= 2**14 * 1.001)).all()
    assert gradient(function, x[:1] * 0).item() == 0 or name == "complex div"


@pytest.mark.parametrize("patched", [False, True])
def test_no_value_changes_in_float16(patched, backend):
    x = torch.stack([HALVES, HALVES.flip(0).clamp(max=4e-5)], 1)
    with safefft.patch() if patched else contextlib.nullcontext():
        got = (F if patched else safefft.nn.functional).normalize(torch.cat([x, x[:1] * 0]))
    torch.testing.assert_close(got[:-1], F.normalize(x.double()).half())
    assert not got[-1].any()
    torch.testing.assert_close(safefft.log_abs(HALVES), HALVES.double().log().half())
