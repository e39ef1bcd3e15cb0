"""Dtypes, promotion, `out=` and errors."""

import itertools
import math

import numpy as np
import pytest
import torch

import safefft

from ..conftest import DEVICE
from ..table import each_guarded_op, each_op, evaluate

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")
Z = torch.tensor([3 + 4j, -1j])
X = torch.tensor([0.5, 2.0])


@each_op
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_computed_in_float32(op, half, backend):
    if half == torch.bfloat16 and "c" in op.inputs:
        half = torch.float16  # there is no complex bfloat16
    inputs = [x.to(torch.complex32 if x.is_complex() else half) for x in op.example(9)]
    value, *gradients = evaluate(op.call, inputs)
    expected = evaluate(op.call, [x.cfloat() if x.is_complex() else x.float() for x in inputs])
    assert value.dtype == (torch.complex64 if value.is_complex() else half)
    assert [g.dtype for g in gradients] == [x.dtype for x in inputs]
    for got, exact in zip((value, *gradients), expected, strict=True):
        rounded = exact.to(got.dtype).to(exact.dtype)
        tolerance = 2 * torch.finfo(half).eps
        torch.testing.assert_close(got.to(exact.dtype), rounded, rtol=tolerance, atol=1e-6)


DTYPES = [torch.bool, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]
OPERANDS = [
    *(
        torch.ones(shape, dtype=d)
        for d in (*DTYPES, torch.cfloat, torch.cdouble)
        for shape in ((), 2)
    ),
    *(2, 0.3, 1j),
]


@pytest.mark.parametrize(
    "name", ["atan2", "hypot", "div", "pow", "arctan2", "divide", "true_divide"]
)
def test_binary_ops_promote_as_torch_does(name):
    compared = 0
    for a, b in itertools.product(OPERANDS, repeat=2):
        try:
            expected = getattr(torch, name)(a, b)
        except (TypeError, RuntimeError):
            continue
        if isinstance(a, torch.Tensor) or isinstance(b, torch.Tensor):
            got = getattr(safefft, name)(a, b)
            if expected.dtype == torch.complex32:
                expected = expected.cfloat()
            assert got.dtype == expected.dtype, (a, b)
            torch.testing.assert_close(got, expected, rtol=1e-2, atol=1e-3)
            compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    "name",
    [
        "abs",
        "angle",
        "sgn",
        "sqrt",
        "log",
        "log2",
        "log10",
        "rsqrt",
        "reciprocal",
        "sinc",
        "absolute",
    ],
)
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_unary_ops_take_real_input_as_torch_does(name, dtype):
    x = torch.tensor([-2, -0.0, 0, 3]).to(dtype)
    expected = getattr(torch, name)(x.cpu()).to(x.device)  # CUDA has no half-precision `angle`
    torch.testing.assert_close(getattr(safefft, name)(x), expected, equal_nan=True)


def test_numbers_are_not_rounded_to_half_precision():
    x = torch.tensor([6e4], dtype=torch.float16)
    assert safefft.div(x, 1e6).item() == pytest.approx(0.06, rel=1e-3)
    assert safefft.modulate(x, 1e6).item() == pytest.approx(6e10)
    assert safefft.abs_pow(Z, np.float32(2))[0].item() == pytest.approx(25)


def test_scalar_tensors_are_not_rounded_to_half_precision():
    x = torch.tensor([3e4], dtype=torch.float16)
    for count in (torch.tensor(100_000), torch.tensor(1e5)):
        assert safefft.div(x, count).item() == pytest.approx(0.3, rel=1e-3)
        assert safefft.atan2(x, count).item() == pytest.approx(math.atan(0.3), rel=1e-3)
        assert safefft.with_magnitude(x, count).item() == 1e5


def test_numbers_of_every_kind():
    assert safefft.pow(torch.tensor([3]), np.int64(39)).item() == 3**39
    assert safefft.div(3, 4).item() == 0.75
    assert safefft.div(X, 1e39).tolist() == [0, 0]
    assert safefft.pow(X, 1e39).tolist() == [0, math.inf]
    assert evaluate(lambda x: safefft.pow(x, 0.3, eps=1e20), [X])[1].isfinite().all()


def test_numpy_names_of_keywords():
    assert safefft.linalg.vector_norm(Z[:, None], axis=1, keepdims=True).tolist() == [[5], [1]]


def test_a_subclass_comes_back():
    class Tagged(torch.Tensor):
        pass

    result = safefft.to_polar(Z.as_subclass(Tagged))
    assert type(result.phase) is type(safefft.sgn(Z.as_subclass(Tagged))) is Tagged
    assert result.magnitude.tolist() == [5, 1]


def test_a_numerator_may_be_edited_unless_the_divisor_needs_it(backend):
    def function(x):
        h = 2 * x
        h += safefft.div(h, 2)
        return h

    assert evaluate(function, [X])[1].tolist() == [3, 3]


@pytest.mark.filterwarnings("ignore:Anomaly")
def test_an_unwanted_gradient_does_not_alarm_anomaly_mode():
    with torch.autograd.detect_anomaly():
        assert evaluate(lambda x: safefft.pow(x, torch.tensor(2.0)), [-X])[1].tolist() == [-1, -4]


def test_div_leaves_rounding_to_torch():
    assert safefft.div(torch.tensor([7, -7]), 2, rounding_mode="floor").tolist() == [3, -4]


def test_pow_of_one_half_is_sqrt(backend):
    x = torch.tensor([0, 1e-30, 1e-20, 4])
    assert all(
        map(torch.equal, evaluate(safefft.sqrt, [x]), evaluate(lambda x: safefft.pow(x, 0.5), [x]))
    )


def test_a_tensor_exponent_is_guarded_like_a_number(backend):
    x = torch.tensor([0, 1e-30, 1e-10, 3], dtype=torch.float64)
    for p, eps in itertools.product((-1.0, 0.0, 0.3, 0.7, 1.0, 2.0), (None, 1e-3)):
        expected = evaluate(lambda x, p=p, e=eps: safefft.pow(x, p, eps=e), [x])
        got = evaluate(lambda x, p=p, e=eps: safefft.pow(x, torch.full_like(x, p), eps=e), [x])
        torch.testing.assert_close(got, expected, rtol=1e-13, atol=0)


def test_out_is_resized_and_returned():
    out = torch.empty(0, dtype=torch.float64)
    assert safefft.abs(Z, out=out) is out
    assert out.tolist() == [5, 1]
    x = X.clone()
    assert safefft.hypot(x, x, out=x).tolist() == pytest.approx([0.5 * 2**0.5, 2 * 2**0.5])


@each_op
def test_inputs_are_left_alone_and_results_may_be_edited(op, backend):
    inputs = [x.requires_grad_() for x in op.example(4)]
    before = [x.detach().clone() for x in inputs]
    value = op.call(*inputs)
    if not op.name.startswith(("sqrt", "exp ")):  # which keep their results, as in torch
        value.mul_(2)
    value.real.sum().backward()
    assert all(map(torch.equal, inputs, before))


@each_guarded_op
@pytest.mark.parametrize(
    ("eps", "message"),
    [
        (-1e-9, "at least 0"),
        (math.nan, "at least 0"),
        (math.inf, "finite"),
        ("1e-3", "real number"),
        (1j, "real number"),
        (torch.ones(2, 3), "does not broadcast"),
        (torch.ones(3, dtype=torch.complex64), "must be real"),
        (torch.ones(3, device="meta"), "is on meta"),
    ],
)
def test_a_bad_eps_is_an_error(op, eps, message):
    with pytest.raises((TypeError, ValueError), match=f"(eps|floor).*{message}"):
        op.call(*op.example(3), eps=eps)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: safefft.abs([1.0]), TypeError, "abs: input must be a tensor, got list"),
        (lambda: safefft.abs(X.to_sparse()), TypeError, "input must be a dense tensor"),
        (lambda: safefft.abs(X.to(torch.float8_e5m2)), TypeError, "unsupported dtype"),
        (lambda: safefft.atan2(Z, X), TypeError, "atan2: input must be real"),
        (lambda: safefft.polar(X, [1.0]), TypeError, "polar: angle must be a tensor"),
        (lambda: safefft.modulate(Z, 1, 1j), TypeError, "modulate: phase must be real"),
        (lambda: safefft.with_magnitude(Z, Z), TypeError, "magnitude must be real"),
        (lambda: safefft.wrap_phase(Z), TypeError, "angle must be real"),
        (lambda: safefft.pow(1.0, 2), TypeError, "one of input, exponent must be a tensor"),
        (lambda: safefft.hypot(X, torch.ones(3)), ValueError, r"input \(2,\), other \(3,\)"),
        (lambda: safefft.hypot(X, X.to("meta")), ValueError, f"other is on meta.*{DEVICE}"),
        (lambda: safefft.abs_pow(Z, 0), ValueError, "p must be positive"),
        (lambda: safefft.compress(Z, X), TypeError, "p must be a real number"),
        (lambda: safefft.log_abs(Z, 1e-60), ValueError, "too small for torch.complex64"),
        (lambda: safefft.angle(Z, eps=1e60), ValueError, "finite in torch.float32"),
        (lambda: safefft.sgn(Z, out=X.clone()), TypeError, "can't be cast"),
        (lambda: safefft.abs(Z.clone().requires_grad_(), out=X.clone()), ValueError, "out="),
    ],
)
def test_bad_input_is_a_clear_error(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, RuntimeError)  # what code written for torch catches


@pytest.mark.parametrize("p", [-3, -2, -1, 2, 3, 4, 0.3, 2.5, -1.5, 1 + 1e-9])
def test_pow_of_a_negative_base(p, backend):
    x = torch.tensor([-1.5] * 20, dtype=torch.float64)
    got, expected = (evaluate(lambda x, m=m: m.pow(x, p), [x]) for m in (safefft, torch))
    torch.testing.assert_close(got, expected, equal_nan=True)


def test_pow_keeps_its_limits_at_infinity(backend):
    """y·x^(y−1) as x grows, and at the pole."""
    x = torch.tensor([math.inf] * 5 + [0])
    y = torch.tensor([-1, 0.3, 0.5, 1, 2, -math.inf])
    assert evaluate(safefft.pow, [x, y])[1].tolist() == [0, 0, 0, 1, math.inf, 0]
