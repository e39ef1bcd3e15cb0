"""Whole functions, at the points where the chain rule through their parts loses the limit."""

import math

import mpmath as mp
import pytest
import scipy.special
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import safefft
from safefft import map_magnitude, vector_angle
from safefft.special import exprel

from ..table import evaluate
from ..ulps import ulps

pytestmark = pytest.mark.usefixtures("backend")
both_precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
EXPORT = pytest.param(
    "export",
    marks=pytest.mark.skipif(torch.__version__ < "2.13", reason="it cannot export torch.func.jvp"),
)

# Each with its slope, and its mean slope f(r)/r in a form that does not cancel.
SMOOTH = {
    "relu": (torch.relu, lambda r: 1, lambda r: 1),
    "tanh": (torch.tanh, lambda r: mp.sech(r) ** 2, lambda r: mp.tanh(r) / r),
    "1 - exp(-r)": (lambda r: 1 - (-r).exp(), lambda r: mp.exp(-r), lambda r: -mp.expm1(-r) / r),
    "log(1 + r)": (
        lambda r: 50 * (1 + r).log(),
        lambda r: 50 / (1 + r),
        lambda r: 50 * mp.log1p(r) / r,
    ),
    "sin": (torch.sin, mp.cos, mp.sinc),
    "threshold": (
        lambda r: (r - 3e-9).relu(),
        lambda r: int(r > 3e-9),
        lambda r: max(1 - 3e-9 / r, 0),
    ),
    "clip": (lambda r: r.clamp(max=3e-9), lambda r: int(r < 3e-9), lambda r: min(3e-9 / r, 1)),
}


@both_precisions
@pytest.mark.parametrize("name", SMOOTH)
def test_the_gradient_of_map_magnitude_at_every_size(name, dtype):
    f, along, across = SMOOTH[name]
    radius = torch.cat([torch.zeros(1), torch.logspace(-44, 1, 400)]).to(dtype)
    z, grad = (
        radius * (0.6 + 0.8j),
        torch.full(radius.shape, (0.6 + 0.8j) * (1 + 2j)).to(dtype.to_complex()),
    )
    value, got = evaluate(lambda z: map_magnitude(z, f), [z], grad)
    assert torch.equal(value, map_magnitude(z, f))
    torch.testing.assert_close(value, f(safefft.abs(z)) * safefft.sgn(z))
    sizes = [mp.mpf(max(r, 1e-300)) for r in z.cdouble().abs().tolist()]
    expected = [complex((0.6 + 0.8j) * (along(r) + 2j * across(r))) for r in sizes]
    atol = float(along(mp.mpf(1e-9)) or 1) * (1e-3 if dtype == torch.float32 else 1e-6)
    torch.testing.assert_close(
        got.cdouble(), torch.tensor(expected, dtype=torch.cdouble), rtol=0, atol=atol
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("name", ["relu", "tanh", "1 - exp(-r)"])
def test_gradcheck_at_zero_with_parameters(name, dtype):
    z = (torch.randn(2, 3, dtype=dtype) * torch.tensor([0, 1, 1])).requires_grad_()
    gains = torch.tensor([[0.7], [1.3]], dtype=torch.float64, requires_grad=True)

    def function(z, gains):
        return map_magnitude(z, lambda r: SMOOTH[name][0](gains * r))

    assert gradcheck(function, (z, gains), check_forward_ad=True, check_batched_grad=True)
    assert gradcheck(lambda gains: function(z.detach(), gains), gains)
    assert gradgradcheck(function, (z, gains), fast_mode=True)


@pytest.mark.parametrize(
    ("f", "op"),
    [
        (lambda r: r**0.3, lambda z: safefft.compress(z, 0.3)),
        (safefft.sqrt, lambda z: safefft.compress(z, 0.5)),
        (torch.ones_like, safefft.sgn),
    ],
)
def test_an_unbounded_gradient_tapers_like_the_ops(f, op):
    z = torch.cat([torch.zeros(1), torch.logspace(-30, 0, 50)]) * (0.6 + 0.8j)
    grad = torch.randn_like(z)
    got = evaluate(lambda z: map_magnitude(z, f), [z], grad)
    torch.testing.assert_close(got, evaluate(op, [z], grad), rtol=1e-5, atol=0)


def test_map_magnitude_in_float16():
    x = torch.tensor([0, 1e-7, -1e-5, 2], dtype=torch.float16)
    assert evaluate(lambda x: map_magnitude(x, torch.relu), [x])[1].tolist() == [1] * 4
    value, grad = evaluate(lambda x: map_magnitude(x, lambda r: r**0.05), [x])
    assert (value.dtype, grad.isfinite().all(), grad[0]) == (torch.float16, True, 0)


def test_a_module_with_a_parameter_for_each_channel_that_works_in_place():
    z, prelu = torch.randn(2, 3, 4, dtype=torch.complex64), torch.nn.PReLU(3)
    z[0] = 0
    value, grad = evaluate(lambda z: map_magnitude(z, lambda r: prelu(r.neg_())), [z])
    torch.testing.assert_close((value, grad), (z * -0.25, torch.full_like(z, -0.25)))


@pytest.mark.parametrize("how", ["compile", EXPORT, "vmap of grad", "checkpoint"])
@pytest.mark.filterwarnings("ignore")
def test_the_limit_is_kept_everywhere(how):
    class Mask(torch.nn.Module):
        def forward(self, x):
            return map_magnitude(torch.complex(x, x), lambda r: 1 - (-r).exp()).real

    x = torch.tensor([0, 1e-9, 1e-25])
    if how == "vmap of grad":
        grad = torch.vmap(torch.func.grad(Mask()))(x)
    else:
        function = {
            "compile": lambda: torch.compile(Mask(), backend="aot_eager", fullgraph=True),
            "export": lambda: torch.export.export(Mask(), (x + 1,)).module(),
            "checkpoint": lambda: lambda x: checkpoint(Mask(), x, use_reentrant=False),
        }[how]()
        grad = evaluate(function, [x])[1]
    assert grad.tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("how", ["compile", EXPORT])
@pytest.mark.filterwarnings("ignore")
def test_a_constant_in_f_leaves_sizes_dynamic(how):
    class Shrink(torch.nn.Module):
        def forward(self, x):
            return map_magnitude(
                x, lambda r: r - r.clamp(max=0.5) * torch.tensor([1, 0.25], device=r.device)
            )

    example = torch.ones(7, 2)
    if how == "export":
        shapes = [{0: torch.export.Dim.DYNAMIC}]
        function = torch.export.export(Shrink(), (example,), dynamic_shapes=shapes).module()
    else:
        function = torch.compile(Shrink(), backend="aot_eager", fullgraph=True, dynamic=True)
        evaluate(function, [example])
    with torch.compiler.set_stance("fail_on_recompile"):
        grad = evaluate(function, [torch.tensor([[0, 0], [0.1, -0.1], [2, 2]])])[1]
    assert grad.tolist() == [[0, 0.75], [0, 0.75], [1, 1]]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda x: map_magnitude(x, torch.sum),
            ValueError,
            r"f must keep the shape \(3,\), got \(\)",
        ),
        (lambda x: map_magnitude(x, 2.0), TypeError, "f must be callable, got float"),
        (lambda x: map_magnitude(x, lambda r: 1j), TypeError, "f's result must be a tensor"),
        (lambda x: vector_angle(x, x[:2]), ValueError, r"do not broadcast: a \(3,\), b \(2,\)"),
        (lambda x: vector_angle(x, x, 1), IndexError, "dim=1"),
        (lambda x: vector_angle(x[:0], x[:0]), ValueError, "are empty"),
        (lambda x: safefft.nn.functional.mod_relu(x, "1"), TypeError, "bias must be a real number"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.ones(3))


def test_mod_relu_takes_a_number():
    z = torch.tensor([0j, 1j, 3 + 4j])
    assert safefft.nn.functional.mod_relu(z, -2).tolist() == pytest.approx([0, 0, 1.8 + 2.4j])
    assert evaluate(lambda z: safefft.nn.functional.mod_relu(z, 0.0), [z])[1].tolist() == [1] * 3


@pytest.mark.parametrize(("function", "sign"), [(safefft.asin, 1), (safefft.acos, -1)])
def test_arcs_at_their_ends_and_under_a_mask(function, sign):
    x = torch.tensor([-1, 1, 0.6, 1.5])
    masked = evaluate(lambda x: torch.where(x <= 1, function(x), 0), [x])[1]
    assert masked.tolist() == pytest.approx([0, 0, sign * 1.25, 0])
    assert evaluate(function, [x])[1].isnan().tolist() == [False, False, False, True]
    second = torch.func.vmap(torch.func.grad(torch.func.grad(function)))(x[:3])
    assert second.tolist() == pytest.approx([0, 0, sign * 0.6 / 0.8**3])
    z = torch.tensor([2 + 1j])
    assert function(z) == getattr(torch, function.__name__)(z)


@both_precisions
def test_sigmoid_far_from_the_imaginary_axis(dtype):
    z = torch.complex(torch.linspace(-900, 900, 181, dtype=dtype), torch.tensor(1, dtype=dtype))
    values, grads = evaluate(safefft.sigmoid, [z])
    with mp.workprec(100):
        for t, value, grad in zip(
            map(mp.mpc, z.tolist()), values.tolist(), grads.tolist(), strict=True
        ):
            slope = mp.conj(mp.sigmoid(t) * mp.sigmoid(-t))
            assert ulps(value, mp.sigmoid(t), abs(mp.sigmoid(t)), dtype) <= 4, t
            assert ulps(grad, slope, abs(slope), dtype) <= 8, t
    assert torch.equal(safefft.sigmoid(z.real), torch.sigmoid(z.real))


@both_precisions
@pytest.mark.parametrize("direction", [1, -1, 1j, 0.6 + 0.8j, -0.8 + 0.6j])
def test_exprel_at_every_size(dtype, direction, backend):
    edge = math.log(torch.finfo(dtype).max)
    sizes = torch.cat(
        [torch.logspace(-44, 37, 150), torch.logspace(-1, 1, 50), torch.arange(5) + edge]
    )
    z = sizes.to(dtype) * direction
    values, grads = evaluate(exprel, [z])
    with mp.workprec(500):
        for t, value, grad in zip(
            map(mp.mpmathify, z.tolist()), values.tolist(), grads.tolist(), strict=True
        ):
            exact = mp.expm1(t) / t
            slope = mp.conj((mp.exp(t) - exact) / t)
            budgets = (4, 8) if backend == "native" else (16, 16)
            if abs(exact) > 2 * torch.finfo(dtype).max:
                assert math.isinf(abs(value)), t
                continue
            assert ulps(value, exact, abs(exact), dtype) <= budgets[0], t
            assert ulps(grad, slope, abs(slope), dtype) <= budgets[1], t


def test_exprel_at_special_points():
    x = torch.tensor([-math.inf, -1e-5, 0, 1, math.inf, math.nan], dtype=torch.float64)
    value, grad = evaluate(exprel, [x])
    torch.testing.assert_close(
        value.cpu(), torch.from_numpy(scipy.special.exprel(x.cpu().numpy())), equal_nan=True
    )
    assert grad[:5].tolist() == pytest.approx([0, 0.5 - 1e-5 / 3, 0.5, 1, math.inf])
    for dtype in torch.float64, torch.complex128:
        zero = torch.zeros(1, dtype=dtype, requires_grad=True)
        assert gradcheck(exprel, zero, check_forward_ad=True)
        assert gradgradcheck(exprel, zero)


def test_the_known_vector_angle():
    a, b = torch.tensor([1, 1e-4]), torch.tensor([1.0, 0])
    value, by_a, _ = evaluate(vector_angle, [a, b])
    assert [value.item(), *by_a.tolist()] == pytest.approx([1e-4, -1e-4, 1], rel=1e-5)


@pytest.mark.parametrize("scale", [1e-15, 1, 1e30])
@pytest.mark.parametrize("side", [1, -1])
def test_vector_angle_near_both_ends(scale, side, backend):
    b, gaps = torch.randn(6, 5), torch.logspace(-6 if backend == "native" else -3, 0, 6)[:, None]
    a = (side * b + gaps * torch.randn(6, 5)) * scale
    value, by_a, _ = evaluate(vector_angle, [a, b])
    with mp.workprec(200):
        for x, y, got, grad in zip(
            a.tolist(), b.tolist(), value.tolist(), by_a.tolist(), strict=True
        ):
            x, y = mp.matrix(x), mp.matrix(y)
            u, v = x / mp.norm(x), y / mp.norm(y)
            cosine = mp.fdot(u, v)
            slope = (cosine * u - v) / mp.sqrt(1 - cosine**2) / mp.norm(x)
            tolerance = 1e-6 if backend == "native" else 1e-3
            assert got == pytest.approx(float(mp.acos(cosine)), rel=tolerance)
            assert mp.norm(mp.matrix(grad) - slope) <= tolerance * mp.norm(slope)


def test_vector_angle_at_its_kinks_and_poles():
    a = torch.tensor([[1.0, 2], [-1, -2], [0, 0], [0, 0], [1e-20, 0], [math.nan, 0]])
    b = torch.tensor([[2.0, 4], [1, 2], [1, 2], [0, 0], [0, 1], [1, 1]])
    value, by_a, by_b = evaluate(vector_angle, [a, b])
    assert value[:5].tolist() == pytest.approx([0, math.pi, *[math.pi / 2] * 3])
    torch.testing.assert_close(torch.cat([by_a[:4], by_b[:4]]), torch.zeros(8, 2))
    assert by_a[4].tolist() == pytest.approx([0, -1e16], abs=1e10)  # 1/eps times |a|/eps
    assert value[5].isnan()
    assert by_a[5].isnan().all()


def test_vector_angle_broadcasts_and_takes_any_dtype():
    a, b = torch.randn(3, 4, 2, dtype=torch.complex128), torch.randn(4, 1, dtype=torch.float64)
    cosine = (a.real * b).sum(1) / a.norm(dim=1) / b.norm()
    torch.testing.assert_close(vector_angle(a, b, 1), cosine.acos())
    assert gradcheck(lambda a, b: vector_angle(a, b, 1), (a.requires_grad_(), b.requires_grad_()))
    assert vector_angle(b.half(), b.half(), 0).dtype == torch.float16
    assert vector_angle(torch.ones(0, 3), torch.ones(3)).shape == (0,)
    assert vector_angle(*torch.ones(2, 5, 3, device="meta")).shape == (5,)


@pytest.mark.parametrize(("shape", "dim"), [((70, 37), 0), ((70, 37), 1), ((2, 40001), 1)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_vector_angle_along_any_dimension(shape, dim, dtype):
    def by_cosine(a, b):
        return ((a * b.conj()).real.sum(dim) / a.norm(dim=dim) / b.norm(dim=dim)).acos()

    a, b = torch.randn(2, *shape, dtype=dtype)
    exact = evaluate(by_cosine, [x.to(torch.promote_types(dtype, torch.float64)) for x in (a, b)])
    with torch.inference_mode():
        fixed = b.clone()
    got = (
        *evaluate(lambda a, b: vector_angle(a, b, dim), [a, b]),
        *evaluate(lambda a: vector_angle(fixed, a, dim), [a]),
    )
    for x, y in zip(got, [*exact, *exact[:2]], strict=True):
        assert (x - y).abs().max() <= 5e-7 * y.abs().max()


@pytest.mark.parametrize("backend", ["native"], indirect=True)
def test_parallel_vectors_have_no_angle_and_no_gradient():
    a = torch.tensor([3.0, 6, -9]) * torch.tensor([[1], [2.0**-70]])
    assert not any(x.any() for x in evaluate(vector_angle, [a, torch.tensor([7.0, 14, -21])]))
