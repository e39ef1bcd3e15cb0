"""A call must notice all that tells it from an earlier one."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import safefft
from safefft._core.context import is_eager

from ..table import each_op, evaluate
from .functions import each_function

pytestmark = pytest.mark.usefixtures("backend")


def warmed_up(function, inputs):
    for _ in range(3):
        evaluate(function, [x.clone() for x in inputs])


# Each keeps the values, and all of the form but one thing.
DISGUISES = {
    "none": lambda x: x,
    "conjugate view": lambda x: x.conj_physical().conj(),
    "negative view": lambda x: torch._neg_view(-x),
    "transposed": lambda x: x.mT.contiguous().mT,
    "offset": lambda x: torch.cat([x, x])[len(x) :],
}


@each_op
@pytest.mark.parametrize("name", DISGUISES)
def test_a_repeated_call_with_other_data(op, name):
    warmed_up(op.call, op.example(3, 3))
    inputs = op.example(3, 3)
    grad = torch.randn_like(op.stock(*inputs))
    expected, disguise = evaluate(op.stock, inputs, grad), DISGUISES[name]
    torch.testing.assert_close(evaluate(op.call, inputs, disguise(grad)), expected)
    torch.testing.assert_close(evaluate(op.call, [*map(disguise, inputs)], grad), expected)


def test_options_that_compare_equal_but_differ():
    x = torch.tensor([-2.0])
    warmed_up(lambda x: safefft.pow(x, 2), [x])
    assert safefft.pow(x, 2 + 0j).dtype == torch.complex64
    warmed_up(lambda x: safefft.atan2(input=x, other=x + 1), [x])
    assert safefft.atan2(other=x, input=x + 1) == torch.atan2(x + 1, x)
    warmed_up(lambda x: safefft.div(x, x), [x])
    assert safefft.div(x, 2 * x) == 0.5


def test_a_gradient_for_only_one_input_after_both():
    a, b = torch.randn(2, 5)
    warmed_up(safefft.div, [a, b])
    torch.testing.assert_close(evaluate(lambda a: safefft.div(a, b), [a])[1], 1 / b)
    torch.testing.assert_close(evaluate(lambda b: safefft.div(a, b), [b])[1], -a / b**2)


@pytest.mark.parametrize("freed", ["input", "saved input", "gradient"])
def test_a_storage_that_shrinks_later(freed):
    z, grad = torch.randn(5000, dtype=torch.complex64, requires_grad=True), torch.ones(5000)
    warmed_up(safefft.abs, [z])
    value = safefft.abs(z)
    (grad if freed == "gradient" else z).untyped_storage().resize_(64)
    with pytest.raises(RuntimeError, match="freed or resized"):
        safefft.abs(z) if freed == "input" else value.backward(grad)


def test_a_mode_that_starts_later_sees_both_directions():
    z, seen = torch.randn(4, dtype=torch.complex64), []
    warmed_up(safefft.angle, [z])
    value = safefft.angle(z.requires_grad_())

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **(kwargs or {}))

    with Recorder():
        safefft.angle(z)
        value.backward(torch.ones(4))
    assert {"safefft.angle.default", "safefft.angle_backward.default"} <= set(seen)


def test_a_second_derivative_after_first_ones():
    z = torch.randn(4, dtype=torch.complex128, requires_grad=True)
    warmed_up(safefft.angle, [z.detach()])
    assert torch.autograd.gradgradcheck(safefft.angle, z)


def traced(**options):
    return lambda function, x: make_fx(function, **options)(x)


@pytest.mark.filterwarnings("ignore:.*(jit|trace)")
@pytest.mark.parametrize(
    "run",
    [
        *(traced(), traced(pre_dispatch=True)),
        *([torch.jit.trace] if hasattr(torch.jit, "trace") else []),
        *[
            lambda f, x, t=t: t(f)(x)
            for t in (torch.vmap, torch.func.jacrev, torch.func.functionalize)
        ],
        lambda f, x: torch.func.jvp(f, (x,), (x,)),
        lambda f, x: torch.autograd.forward_ad.dual_level()(f)(x),
        lambda f, x: torch.compile(f, backend="eager", fullgraph=True)(x),
    ],
)
def test_the_quick_way_is_closed_to_all_that_watches_a_thread(run):
    answers = []
    run(lambda x: answers.append(is_eager()) or x * 2, torch.ones(2))
    assert answers[0] is False
    assert is_eager()


@each_function
def test_every_function_on_a_negative_view(f):
    x = f.example(2)
    torch.testing.assert_close(evaluate(f.ours, [torch._neg_view(-x)]), evaluate(f.stock, [x]))
