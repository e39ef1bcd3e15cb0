"""safefft.testing: it passes what is safe, and fails what is not for the right reason."""

import copy

import pytest
import torch
from torch import nn

import safefft
from safefft.testing import assert_safe, hard_inputs

HARD = ["zeros", "half silence", "subnormals", "tiny", "huge", "decaying"]


def complex_example(*shape):
    return torch.randn(shape or (2, 6), dtype=torch.complex64)


def report(fn, *examples, **options):
    """The report's lines, by the name of the check."""
    with pytest.raises(AssertionError, match="is not safe") as caught:
        assert_safe(fn, *examples, **options)
    lines = [line.removeprefix("- ").split(": ", 1) for line in str(caught.value).splitlines()[1:]]
    return {name: "\n".join(text for key, text in lines if key == name) for name, _ in lines}


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize(
    "fn",
    [
        lambda z: safefft.angle(z),
        lambda z: safefft.abs_pow(z, 0.3),
        lambda z: safefft.polar(*safefft.to_polar(z)),
        lambda z: safefft.log_abs(z),
    ],
)
def test_ours_pass(fn, dtype):
    assert_safe(fn, complex_example(3).to(dtype))


def test_stock_angle_fails_on_tiny_input_only():
    z = torch.tensor([3 + 4j, 0.3j])
    failures = report(torch.angle, z)
    assert {"tiny", "subnormals"} <= set(failures) <= set(HARD) - {"zeros"}
    point = dict(hard_inputs(z))["tiny"][0].item()
    assert "the gradient of input 0 is" in failures["tiny"]
    assert f"at index (0,), where input 0 is {point:.4g}" in failures["tiny"]


def test_a_stock_power_of_the_magnitude_fails_on_silence():
    failures = report(lambda z: z.abs() ** 0.3, complex_example())
    assert "at index (0, 3), where input 0 is 0+0j (6 of 12 elements)" in failures["half silence"]
    assert "zeros" in failures
    assert "gradcheck" not in failures


def cube(slope=1.0, tangent=1.0, curvature=True):
    """x³, with each derivative wrong to order."""

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return grad * 3 * x * (x if curvature else x.detach()) * slope

        @staticmethod
        def jvp(ctx, dx):
            return dx * 3 * ctx.saved_tensors[0] ** 2 * tangent

    return Cube.apply


def test_a_right_custom_function_passes():
    assert_safe(cube(), torch.randn(5))


def test_one_wrong_element_in_thousands_is_found():
    x, slope = 1 + torch.rand(40, 100), torch.ones(40, 100)
    slope[17, 58] = 1.02
    failures = report(lambda a, b: a + cube(slope, slope)(b), torch.randn(1), x, skip=HARD)
    assert set(failures) == {"gradcheck"}
    assert failures["gradcheck"].startswith(
        f"input 1 at index (17, 58), where it is {x[17, 58]:.4g}: the gradient is "
    )


@pytest.mark.parametrize(
    ("fn", "check"),
    [(cube(tangent=1.001), "forward mode"), (cube(curvature=False), "gradgradcheck")],
)
def test_each_other_derivative_is_checked(fn, check):
    failures = report(fn, torch.randn(3))
    assert set(failures) == {check}
    assert "input 0 at index (0,)" in failures[check]
    assert_safe(fn, torch.randn(3), skip=check)


def test_a_forgotten_conjugate():
    class Rotate(torch.autograd.Function):
        forward = staticmethod(lambda ctx, z: z * 1j)
        backward = staticmethod(lambda ctx, grad: grad * 1j)

    failures = report(Rotate.apply, complex_example())
    assert "(real part)" in failures["gradcheck"]
    assert "raised NotImplementedError" in failures["forward mode"]


def test_a_gradient_that_is_missing_altogether():
    assert "the gradient is 0," in report(torch.Tensor.detach, torch.randn(3))["gradcheck"]


def test_cancellation_in_float32():
    failures = report(
        lambda x: (x + 1e6) - 1e6, torch.randn(4), skip=("gradcheck", "gradgradcheck")
    )
    assert set(failures) == {"float32"}
    assert "output 0 is" in failures["float32"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_an_infinity_fails_unless_it_is_the_true_result(dtype):
    x = torch.tensor([3.0, 4.0], dtype=dtype)
    assert_safe(torch.square, x)
    assert_safe(safefft.log, x, skip=["subnormals", "decaying"] * (dtype == torch.float16))
    assert "output 0 is inf" in report(lambda x: (x * x).sum().sqrt(), x)["huge"]
    assert "the gradient of input 0 is" in report(torch.sqrt, x)["zeros"]


def test_each_input_is_made_hard_alone():
    failures = report(lambda a, b: (b - a + 1).log(), torch.ones(2), torch.full((2,), 2.0))
    assert "in input 0 alone, output 0 is nan" in failures["huge"]


def test_skip_names_what_is_outside_the_domain():
    x = 1 + torch.rand(4)
    assert set(report(lambda x: safefft.div(x, x), x)) >= {"zeros", "half silence"}
    assert_safe(
        lambda x: x * (1 if x.all() else torch.nan), x, skip=["zeros", "half_silence", "decaying"]
    )


def test_a_module_is_checked_with_its_parameters_and_left_alone():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Tanh())
    x = torch.randn(6, 3)
    before, random_state = copy.deepcopy((model.state_dict(), x)), torch.get_rng_state()
    with torch.no_grad():
        assert_safe(model, x, skip="huge")
    torch.testing.assert_close((model.state_dict(), x), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_parameter_is_named():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(2))

        def forward(self, x):
            return x * cube(2.0, 2.0)(self.gain)

    assert report(Scale(), torch.randn(2))["gradcheck"].startswith("parameter gain at index (0,)")


def test_other_arguments_and_results_pass_through():
    def fn(pair, index, scale):
        pair[0].mul_(scale)
        return {"picked": (pair[0] + pair[1])[index], "index": index}

    first = torch.ones(3)
    assert_safe(fn, [first, torch.tensor(2.0)], torch.tensor([0, 2]), 0.5)
    assert first.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.complex128])
def test_hard_inputs_are_what_their_names_say(dtype):
    like = (1 + torch.rand(2, 64)).to(dtype)
    hard, info = dict(hard_inputs(like)), torch.finfo(dtype)
    assert list(hard) == HARD
    for x in hard.values():
        assert (x.shape, x.dtype) == (like.shape, like.dtype)
        assert x.isfinite().all()
    hard = {name: x.real for name, x in hard.items()}
    assert not hard["zeros"].any()
    assert torch.equal(hard["half silence"], like.real * (torch.arange(64) < 32))
    assert ((hard["subnormals"] > 0) & (hard["subnormals"] < info.smallest_normal)).all()
    assert (hard["tiny"] > info.smallest_normal).all()
    assert (hard["tiny"] ** 2 < info.smallest_normal).all()
    assert (hard["huge"] ** 2).isinf().all()
    assert (hard["decaying"][:, 0] >= 0.5).all()
    assert not hard["decaying"][:, -1].any()


@pytest.mark.parametrize("like", [torch.tensor(2.0), torch.zeros(0, 3), torch.zeros(2)])
def test_scalar_empty_and_zero_examples(like):
    assert [x.shape for _, x in hard_inputs(like)] == [like.shape] * len(HARD)
    assert_safe(torch.tanh, like)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: assert_safe(torch.ones(1)), TypeError, "fn must be callable"),
        (lambda: assert_safe(torch.sin, torch.arange(2)), ValueError, "example_inputs must"),
        (lambda: assert_safe(torch.argmax, torch.ones(2)), ValueError, "fn must return"),
        (lambda: assert_safe(torch.sin, torch.ones(1) / 0), ValueError, "input 0 must be finite"),
        (lambda: assert_safe(torch.sin, torch.ones(1), skip=["big"]), ValueError, "no 'big'"),
        (lambda: hard_inputs(torch.arange(2)), TypeError, "like must be a floating"),
        (lambda: hard_inputs(torch.ones(1) / 0), ValueError, "like must be finite"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()
