"""`vector_norm` and `normalize`, against torch in float64, where float32's range is ordinary."""

import functools
import math

import mpmath as mp
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import safefft
from safefft._norms.operators import _Reduction
from safefft.linalg import vector_norm
from safefft.nn.functional import normalize

from .table import evaluate

each_order = pytest.mark.parametrize("ord", [2, 1, 3, 1.5, 0.5, -1, 0.3, 7, math.inf, -math.inf])
real_and_complex = pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
ULP = 2.0**-23


def double(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def extreme_vectors(dtype):
    scales = torch.exp2(torch.linspace(-146, 120, 60, dtype=torch.float64))[:, None]
    x = (double(torch.randn(60, 5, dtype=dtype)) * scales).to(dtype)
    return x[(x != 0).all(1)]


def assert_within(got, exact, ulps, size):
    fits = (size < 1e38).expand(exact.shape)
    assert ((double(got) - exact).abs() <= ulps * (ULP * size + 2.0**-149))[fits].all()


@each_order
@real_and_complex
def test_vector_norm_over_the_whole_range(ord, dtype, backend):
    x = extreme_vectors(dtype)
    grad = torch.exp2(torch.randint(-140, 120, (len(x), 1)))
    value, gradient = evaluate(lambda x: vector_norm(x, ord, 1, True, eps=0), [x], grad)
    exact = evaluate(lambda x: torch.linalg.vector_norm(x, ord, 1, True), [double(x)], double(grad))
    assert_within(value, exact[0], 4, exact[0])
    assert_within(gradient, exact[1], 8, exact[1].abs().amax(1, keepdim=True))


@each_order
@real_and_complex
@pytest.mark.parametrize("eps", [0, 1e-12])
def test_normalize_over_the_whole_range(ord, dtype, eps, backend):
    x = extreme_vectors(dtype)
    grad = torch.randn_like(x) * torch.exp2(torch.randint(-120, 120, (len(x), 1)))
    value, gradient = evaluate(lambda x: normalize(x, ord, eps=eps), [x], grad)
    stock = functools.partial(torch.nn.functional.normalize, p=ord, eps=float(torch.tensor(eps)))
    exact = evaluate(stock, [double(x)], double(grad))
    assert_within(value, exact[0], 4, exact[0].abs().amax(1, keepdim=True))
    norm = torch.linalg.vector_norm(double(x), ord, 1, True).clamp_min(eps)
    size = torch.linalg.vector_norm(double(grad), 2, 1, True) / norm
    assert_within(gradient, exact[1], 8, torch.maximum(size, exact[1].abs().amax(1, keepdim=True)))


@pytest.mark.parametrize("scale", [5e-324, 1e-200, 1e200, 1e307])
@pytest.mark.parametrize("ord", [2, 3])
def test_float64_at_both_ends(scale, ord):
    x = torch.tensor([3, 4, 12], dtype=torch.float64) * scale
    exact = mp.norm([mp.mpf(v) for v in x.tolist()], ord)
    value, gradient = evaluate(lambda x: vector_norm(x, ord), [x])
    assert value.item() == pytest.approx(float(exact), rel=9e-16, abs=5e-324)
    slopes = [float((v / exact) ** (ord - 1)) for v in x.tolist()]
    assert gradient.tolist() == pytest.approx(slopes, rel=2e-15)


def test_a_long_vector_keeps_its_digits():
    x = torch.rand(1_000_000)
    assert vector_norm(x).item() == pytest.approx(x.double().norm().item(), rel=4 * ULP)


@each_order
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("function", [vector_norm, normalize])
def test_gradcheck(function, ord, dtype):
    x = torch.randn(2, 3, dtype=dtype, requires_grad=True)
    call = lambda x: function(x, ord, 1)  # noqa: E731
    assert gradcheck(call, x, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(call, x, check_fwd_over_rev=True, fast_mode=True)


@each_order
@real_and_complex
def test_zeros(ord, dtype):
    x = torch.tensor([[0, 0, 0], [0, 3, 4]], dtype=dtype, requires_grad=True)
    (gradient,) = torch.autograd.grad(vector_norm(x, ord, 1).sum(), x, create_graph=True)
    assert (gradient[0] == 0).all()
    assert gradient.isfinite().all()
    assert torch.autograd.grad(gradient.real.sum(), x)[0].isfinite().all()
    value, gradient = evaluate(lambda x: normalize(x, ord, eps=0.5), [x[:1]])
    assert (value.tolist(), gradient.tolist()) == ([[0, 0, 0]], [[2, 2, 2]])


def test_an_order_under_one_tapers():
    x = torch.tensor([1e-4, 1.0], dtype=torch.float64)
    _, gradient = evaluate(lambda x: vector_norm(x, 0.5, eps=1e-2), [x])
    assert gradient[0].item() == pytest.approx((1e-2 / 1.01**2) ** -0.5 * 1e-2)


@pytest.mark.parametrize("shape", [(), (4,), (2, 3, 4), (0, 3)])
@pytest.mark.parametrize("dim", [None, -1, (0,), (0, -1), ()])
@pytest.mark.parametrize("keepdim", [False, True])
def test_shapes_are_torchs(shape, dim, keepdim):
    x = torch.randn(shape)
    try:
        expected = [torch.linalg.vector_norm(x, ord, dim, keepdim) for ord in (0, 2)]
    except RuntimeError:
        with pytest.raises(RuntimeError, match="dim"):
            vector_norm(x, 2, dim, keepdim)
    else:
        torch.testing.assert_close([vector_norm(x, ord, dim, keepdim) for ord in (0, 2)], expected)
        torch.testing.assert_close(normalize(x, dim=-1), torch.nn.functional.normalize(x, dim=-1))


def test_a_compiled_norm_may_be_edited_in_place():
    def scaled(x):
        return x / vector_norm(x, dim=1, keepdim=True).add_(1)

    x = torch.randn(3, 5)
    got = evaluate(torch.compile(scaled, backend="aot_eager", fullgraph=True), [x])
    torch.testing.assert_close(got, evaluate(lambda x: x / (x.norm(dim=1, keepdim=True) + 1), [x]))


def test_more_dimensions_than_a_kernel_takes():
    x = torch.randn([2] * 9)
    torch.testing.assert_close(vector_norm(x, dim=[-1]), x.norm(dim=-1))


def test_dtype_and_out():
    x = torch.tensor([300.0, 400.0]).half()
    assert (vector_norm(x).dtype, vector_norm(x).item()) == (torch.float16, 500)
    assert vector_norm(x, dtype=torch.float64).dtype == torch.float64
    out = torch.empty(0).half()
    assert normalize(x, dim=0, out=out) is out
    assert out.tolist() == pytest.approx([0.6, 0.8], rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vector_norm(torch.arange(3)), "x must be floating point or complex"),
        (lambda: vector_norm(torch.ones(3), "fro"), "ord must be a real number"),
        (lambda: vector_norm(torch.ones(3), math.nan), "ord must not be NaN"),
        (lambda: vector_norm(torch.ones(3), dim=1), "dim=1, but input has 1 dimensions"),
        (lambda: vector_norm(torch.ones(3), dtype=torch.float16), "cannot hold x"),
        (lambda: vector_norm(torch.nested.nested_tensor([torch.ones(2)])), "must be a dense"),
        (lambda: normalize(torch.ones(3, 3), eps=-1), "eps must be at least 0"),
    ],
)
def test_bad_input_is_a_clear_error(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.parametrize("order", [None, "fro", "nuc", 1, 2, 3, -1, math.inf])
@pytest.mark.parametrize("dim", [None, 0, (1,), (1, 0), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(3,), (3, 4), (2, 3, 4)])
@pytest.mark.parametrize(
    ("ours", "stock"), [(safefft.norm, torch.norm), (safefft.linalg.norm, torch.linalg.norm)]
)
def test_the_general_norms_are_torchs(ours, stock, shape, dim, order):
    x = torch.randn(shape, dtype=torch.float64)
    try:
        expected = evaluate(lambda x: stock(x, order, dim, True), [x])
    except (RuntimeError, IndexError):
        with pytest.raises((RuntimeError, IndexError)):
            ours(x, order, dim, True)
    else:
        torch.testing.assert_close(evaluate(lambda x: ours(x, order, dim, True), [x]), expected)


@pytest.mark.parametrize("norm", [safefft.norm, safefft.linalg.norm])
@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_a_frobenius_norm_whose_squares_leave_the_range(norm, scale):
    value, gradient = evaluate(lambda x: norm(x, "fro"), [torch.tensor([[3.0], [4.0]]) * scale])
    assert value.item() == pytest.approx(5 * scale, rel=1e-6, abs=0)
    assert gradient.flatten().tolist() == pytest.approx([0.6, 0.8])


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.complex128], ids=str)
@pytest.mark.parametrize("dim", [0, 1, 2, 3, (0, 1), (1, 3), (0, 2, 3), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("shape", [(2, 3, 141, 5), (300, 1, 2, 37), (1, 259, 1, 1)], ids=str)
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.permute(3, 0, 2, 1), lambda x: x.conj()[:, :, ::2]]
)
def test_the_kernel_over_any_dimensions(view, shape, dim, dtype):
    x = view(torch.randn(shape, dtype=dtype))
    stock = torch.linalg.vector_norm, torch.nn.functional.normalize
    for ours, theirs in zip((vector_norm, normalize), stock, strict=True):
        grad = torch.randn_like(theirs(x, 2, dim))
        got = evaluate(lambda x, f=ours: f(x, 2, dim), [x], grad)
        exact = evaluate(lambda x, f=theirs: f(x, 2, dim), [double(x)], double(grad))
        sizes = [b.abs() for b in exact]
        if ours is normalize and not x.is_cpu:  # a GPU's gradient is a difference of floats
            sizes[1] = sizes[1] + grad.abs().amax(dim, True) / stock[0](x, 2, dim, True)
        for a, b, size in zip(got, exact, sizes, strict=True):
            assert ((double(a) - b).abs() <= 4 * torch.finfo(dtype).eps * size + 1e-10).all()


@pytest.mark.usefixtures("native", "on_a_cpu")
@each_order
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=str)
@pytest.mark.parametrize(("shape", "dim"), [((70, 37), 0), ((70, 37), 1), ((3, 40001), 1)], ids=str)
def test_every_order_has_a_kernel(shape, dim, dtype, ord, monkeypatch):
    monkeypatch.setattr(_Reduction, "portable", None)
    x = torch.randn(shape, dtype=dtype)
    stock = torch.linalg.vector_norm, torch.nn.functional.normalize
    for ours, theirs in zip((vector_norm, normalize), stock, strict=True):
        grad = torch.randn_like(theirs(x, ord, dim))
        got = evaluate(lambda x, f=ours: f(x, ord, dim), [x], grad)
        exact = evaluate(lambda x, f=theirs: f(x, ord, dim), [double(x)], double(grad))
        unit = ULP if dtype == torch.float32 else 1e-13  # torch's own sums lose that much
        for a, b, ulps in zip(got, exact, (4, 8), strict=True):
            assert (a - b).abs().max() <= ulps * unit * b.abs().max()


@each_order
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64], ids=str)
def test_ties_infinities_and_nan(ord, dtype, backend):
    x = torch.tensor([[2, -2, 1, 1], [math.inf, 3, 4, 5], [math.nan, 0, 1, math.inf]], dtype=dtype)
    value, gradient = evaluate(lambda x: vector_norm(x, ord, 1), [x])
    exact = evaluate(lambda x: torch.linalg.vector_norm(x, ord, 1), [x[:2]])
    torch.testing.assert_close((value[:2], gradient[0]), (exact[0], exact[1][0]))
    assert value[2].isnan()
    assert gradient[2, 0].isnan()


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("ord", [1e-2, -1e-2, 50, -50, 1e6, 1e300])
def test_extreme_orders_in_float64(ord):
    x = torch.tensor([3e-200, -4e100, 4.1e100], dtype=torch.float64)
    value, gradient = evaluate(lambda x: vector_norm(x, ord, eps=0), [x])
    with mp.workprec(1200):
        p, points = mp.mpf(ord), [mp.mpf(v) for v in x.tolist()]
        exact = mp.fsum(abs(v) ** p for v in points) ** (1 / p)
        slopes = [float(mp.sign(v) * (abs(v) / exact) ** (p - 1)) for v in points]
    assert value.item() == pytest.approx(float(exact), rel=1e-13, abs=0)
    assert gradient.tolist() == pytest.approx(slopes, rel=1e-13, abs=0)


@pytest.mark.usefixtures("native", "on_a_cpu")
@pytest.mark.parametrize("ord", [2, 3])
@pytest.mark.parametrize("dim", [0, 1, (0, 1)], ids=str)
def test_the_thread_count_changes_nothing(dim, ord):
    x, results = torch.randn(700, 900, dtype=torch.float64), []
    for threads in (3, 1):
        torch.set_num_threads(threads)
        results.append(evaluate(lambda x: normalize(x, ord, dim) * x, [x]))
    assert all(map(torch.equal, *results))
