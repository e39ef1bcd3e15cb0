"""First and second derivatives, in both modes: at ordinary points, under eps, and at hard ones."""

import functools

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import safefft

from ..table import OPS, each_guarded_op, each_op, evaluate


def leaves(inputs):
    return [x.requires_grad_() for x in inputs]


@each_op
def test_gradcheck(op, backend):
    modes = ("check_forward_ad", "check_batched_grad", "check_batched_forward_grad")
    assert gradcheck(op.call, leaves(op.example(2)), **dict.fromkeys(modes, True))


@each_op
def test_gradgradcheck(op, backend):
    inputs = leaves(op.example(2))
    is_thorough = backend == "native"  # both paths share the rules for tangents and for None
    modes = dict.fromkeys(("check_fwd_over_rev", "check_undefined_grad"), is_thorough)
    assert gradgradcheck(op.call, inputs, fast_mode=True, **modes)


@each_op
def test_gradcheck_with_broadcasting(op):
    shapes = [(2, 1), (3,), ()]
    inputs = [op.example(*shape)[i] for i, shape in enumerate(shapes[: len(op.inputs)])]
    assert gradcheck(op.call, leaves(inputs), check_forward_ad=True, fast_mode=True)


@each_guarded_op
def test_the_tapered_gradient_has_the_right_derivative(op):
    def gradient(*inputs):
        value = op.call(*inputs, eps=3.0)
        return torch.autograd.grad(value, inputs, torch.ones_like(value), create_graph=True)

    inputs = op.example(2)
    if op.name.startswith("sqrt"):  # it keeps its result, whose own derivative is tapered too
        return check_second_derivative_is_finite(functools.partial(op.call, eps=3.0), inputs)
    assert gradcheck(gradient, leaves(inputs), fast_mode=True)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda z: safefft.angle(z, eps=0.5), 4j),
        (lambda z: safefft.log_abs(z, 0.5), 4),
        (lambda z: safefft.abs_pow(z, 2), 2),
        (lambda z: safefft.abs_pow(z, 3), 0),
        (lambda z: safefft.abs_pow(z, 0.5, eps=0.25), 4),
        (lambda z: safefft.angle(z, eps=0), 0),
        (safefft.abs, 0),
    ],
)
def test_second_derivative_at_zero(function, slope, backend):
    z = torch.zeros(1, dtype=torch.complex128, requires_grad=True)
    (gradient,) = torch.autograd.grad(function(z).sum(), z, create_graph=True)
    (second,) = torch.autograd.grad(gradient, z, torch.ones_like(z))
    assert second.item() == pytest.approx(complex(slope).conjugate())


@pytest.mark.parametrize(
    "function",
    [
        lambda v, **k: safefft.abs(torch.complex(v[0], v[1]), **k),
        lambda v, **k: safefft.hypot(v[0], v[1], **k),
        safefft.linalg.vector_norm,
    ],
    ids=["abs", "hypot", "vector_norm"],
)
@pytest.mark.parametrize(("scale", "eps"), [(1e-40, None), (1e-15, None), (1e-15, 0), (1, None)])
def test_the_hessian_of_a_magnitude_tapers(function, scale, eps, backend):
    v = torch.tensor([3.0, 4.0]) * scale
    radius = v.double().norm()
    u = v.double() / radius
    expected = (torch.eye(2) - u[:, None] * u) * radius / max(radius, 1e-18 * (eps is None)) ** 2
    call = functools.partial(function, eps=eps)
    for hessian in torch.autograd.functional.hessian(call, v), torch.func.hessian(call)(v):
        torch.testing.assert_close(hessian, expected.float(), rtol=1e-4, atol=0)


@each_op
def test_third_derivatives(op):
    def gradient(*inputs):
        value = op.call(*inputs)
        return torch.autograd.grad(value, inputs, value.sin(), create_graph=True)

    assert gradgradcheck(gradient, leaves(op.example(2)), fast_mode=True)


def second_derivatives(function, inputs):
    inputs = leaves([x.detach() for x in inputs])
    value = function(*inputs)
    first = torch.autograd.grad(value, inputs, torch.ones_like(value), create_graph=True)
    total = sum(g.real.sum() for g in first)
    if not total.requires_grad:
        return first, [torch.zeros_like(x) for x in inputs]
    return first, torch.autograd.grad(total, inputs, materialize_grads=True)


def check_second_derivative_is_finite(function, inputs):
    assert all(second.isfinite().all() for second in second_derivatives(function, inputs)[1])


@each_op
@pytest.mark.parametrize("scale", [0, 1e-42, 1e-30, 1e-13, 1e-9, 1e11, 1e25, 1e38])
@pytest.mark.parametrize("eps", [1e-12, 1e-18])
def test_second_derivatives_are_finite_wherever_they_fit(op, scale, eps, backend):
    """Whether they fit is judged in float64, to which these sizes are ordinary."""
    inputs = op.example(4, dtype=torch.float32)
    for i in op.pole or (0,):
        inputs[i] = inputs[i] * scale
    function = op.call
    if op.pole and op.default_eps:
        function = functools.partial(op.call, eps=eps)
    doubles = [x.to(torch.complex128 if x.is_complex() else torch.float64) for x in inputs]
    first, exact = second_derivatives(function, doubles)
    if op.whole_range and all(x.isfinite().all() for x in first):
        assert not any(second.isnan().any() for second in exact)
    fits = functools.reduce(torch.logical_and, [x.abs() < 1e37 for x in (*first, *exact)])
    for second in second_derivatives(function, inputs)[1]:
        assert second[fits].isfinite().all()
    if (scale, eps) == (0, 1e-12) and not op.name.startswith(("div", "pow 0.3")):  # 1/0, and 2e40
        assert fits.all()


@each_op
@pytest.mark.parametrize("scale", [1e-41, 1e-14, 1, 1e3])
def test_forward_mode_is_the_transpose_of_reverse_mode(op, scale):
    inputs, scale = op.example(5, dtype=torch.float32), min(scale, 1) if op.inputs == "u" else scale
    for i in op.pole or (0,):
        inputs[i] = inputs[i] * (scale if op.whole_range and "pow -" not in op.name else 1)
    if (
        op.name.startswith(("div", "log p", "log2 p", "log10 p", "reciprocal r", "rsqrt p"))
        and scale < 1e-30
    ):
        inputs = op.example(5, dtype=torch.float32)  # the derivative itself is out of range
    tangents = [torch.randn_like(x) for x in inputs]
    with forward_ad.dual_level():
        value, pushed = forward_ad.unpack_dual(
            op.call(*map(forward_ad.make_dual, inputs, tangents))
        )
    grad = torch.randn_like(value)
    _, *pulled = evaluate(op.call, inputs, grad)

    def inner(a, b):
        return (a.to(torch.complex128).conj() * b.to(torch.complex128)).real

    size = sum(p.abs().double() * t.abs() for p, t in zip(pulled, tangents, strict=True))
    size = size + grad.abs() * pushed.abs().double()
    error = inner(grad, pushed) - sum(map(inner, pulled, tangents))
    assert (error.abs() <= 2e-6 * size + 1e-44).all()


@each_guarded_op
def test_eps_may_differ_by_sample(op, backend):
    inputs = op.example(3, 4)
    eps = torch.tensor([[0.0], [1.0], [5.0]], dtype=torch.float64, requires_grad=True)
    together = evaluate(functools.partial(op.call, eps=eps), inputs)
    for row, size in enumerate(eps.flatten().tolist()):
        alone = evaluate(functools.partial(op.call, eps=size), [x[row] for x in inputs])
        torch.testing.assert_close([x[row] for x in together], list(alone))
    assert not op.call(*inputs, eps=eps).requires_grad


@each_guarded_op
def test_the_gradient_at_the_pole_is_zero(op, backend):
    inputs = op.example(2)
    for i in op.pole:
        inputs[i] = torch.zeros_like(inputs[i])
    for eps in (0, None, 1.0):
        _, *gradients = evaluate(functools.partial(op.call, eps=eps), inputs)
        assert all((gradients[i] == 0).all() for i in op.pole)


# `map_magnitude` keeps what its function does.
@pytest.mark.parametrize(
    "op", [op for op in OPS if "map_magnitude" not in op.name], ids=lambda o: o.name
)
def test_backward_keeps_only_the_inputs(op):
    inputs, saved = leaves(op.example(7)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        value = op.call(*inputs)
    kept = [value] if op.name.startswith(("sqrt", "exp ")) else inputs
    if op.name == "reciprocal c":
        saved.pop(0)  # the numerator, 1
    if op.name in ("pow pr", "pow cc"):
        saved.pop()  # the threshold, which depends on the exponent
    assert [x.data_ptr() for x in saved] == [x.data_ptr() for x in kept]
