"""What the tracer blames, beyond the riddles, and the script that it saves."""

import math
import pickle
import runpy
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import safefft

from .lines import blamed, fault_of, line, message_of


def leaf(values, dtype=None):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def hand_magnitude(x):
    return torch.sqrt(x**2 + x**2)


def masked_quotient(x):
    return torch.where(x != 0, 1.0 / x, 0)


# function, input, then the op, direction, input value and advice to be reported
FAULTS = [
    (hand_magnitude, [1.0, 0.0], "sqrt", "backward", 0, "safefft.hypot"),
    (lambda x: torch.hypot(x, x), [1.0, 0.0], "hypot", "backward", 0, "safefft.hypot"),
    (lambda x: x.arctan2(x), [1.0, 2.0**-70], "atan2", "backward", 2.0**-70, "safefft.atan2"),
    (lambda x: x.pow(0.25), [1.0, 0.0], "pow", "backward", 0, "safefft.pow(x, 0.25)"),
    (masked_quotient, [1.0, 0.0], "rdiv", "backward", 0, "safefft.div"),
    (lambda x: x.sqrt(), [1.0, -4.0], "sqrt", "forward", -4, "negative"),
    (lambda x: x.abs().log(), [1.0, 0.0], "log", "forward", 0, "safefft.log_abs"),
    (lambda x: x.softmax(0).log(), [0.0, -200.0], "log", "forward", 0, "log_softmax"),
    (lambda z: (z / z.abs()).real, [1j, 0], "div", "forward", 0, "write safefft.sgn"),
    (lambda x: x.exp() / x.exp().sum(), [1.0, 100.0], "exp", "forward", 100, "logsumexp"),
    (lambda x: x.acos(), [0.0, 1.0], "acos", "backward", 1, "safefft.acos(x.clamp(-1, 1))"),
    (lambda x: x.clone().log_(), [1.0, 0.0], "log", "forward", 0, "safefft.log_abs"),
    (lambda x: x.half() * 300, [1.0, 300.0], "mul", "forward", 300, "65504"),
    (lambda x: x.lgamma(), [1.0, -2.0], "lgamma", "forward", -2, "pole of lgamma"),
]


@pytest.mark.parametrize(("fn", "values", "op", "direction", "value", "advice"), FAULTS)
def test_any_op_is_named_and_replayed(fn, values, op, direction, value, advice):
    x = leaf(values)
    error = fault_of(lambda: fn(x).sum().backward())
    assert (error.op, error.direction, error.value) == (op, direction, value)
    assert (error.count, error.index, error.filename) == (1, (1,), __file__)
    assert advice in error.advice
    with pytest.raises(AssertionError, match="not finite"):
        runpy.run_path(error.replay)


def test_the_replay_of_a_large_tensor_is_small(tmp_path):
    z = torch.randn(64, 4096, dtype=torch.complex64)
    z[7, 11] = 3e-25
    z.requires_grad_()
    error = fault_of(lambda: z.angle().sum().backward(), replay_dir=tmp_path / "new")
    script = Path(error.replay)
    assert script.parent == tmp_path / "new"
    assert script.stat().st_size < 1000
    assert f"python {script}" in str(error)
    with pytest.raises(AssertionError, match="not finite"):
        runpy.run_path(error.replay)


def test_the_replay_of_a_layer_keeps_one_sample_and_its_autocast(tmp_path):
    layer, x = nn.Linear(100, 2), torch.randn(200, 100)
    nn.init.ones_(layer.weight)
    x[5] = 1000.0

    def step():
        with torch.autocast("cpu", torch.float16):
            layer(x).float().sum().backward()

    error = fault_of(step, replay_dir=tmp_path)
    assert (error.op, error.index, error.value) == ("linear", (5, 0), 1000)
    assert Path(error.replay).stat().st_size < x.nbytes / 10
    with pytest.raises(AssertionError, match="not finite"):
        runpy.run_path(error.replay)


def test_a_replay_that_cannot_be_saved_does_not_hide_the_fault(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(RuntimeWarning, match="could not save a replay"):
        error = fault_of(lambda: leaf(0.0).sqrt().backward(), replay_dir=tmp_path / "file")
    assert (error.op, error.replay) == ("sqrt", None)


def test_the_error_can_cross_to_another_process():
    error = fault_of(lambda: leaf(0.0).sqrt().backward())
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_a_discarded_nan_is_not_blamed_for_a_later_one():
    x = torch.tensor([0.0, 1.0])
    w = leaf([1.0, 1.0])

    def step():
        harmless = x / x
        harmful = (x - 2).sqrt()  # <harmful>
        (w * torch.where(x != 0, harmless, harmful)).sum().backward()

    assert blamed(fault_of(step)) == line("harmful")


def test_a_nan_written_through_a_view_is_followed():
    def step():
        buffer = torch.zeros(2, 2)
        buffer[1] = leaf([1.0, -1.0]).log()  # <through>
        buffer.T.sum().backward()

    assert blamed(fault_of(step)) == line("through")


def test_a_row_that_is_all_mask():
    def step():
        mask = torch.tensor([[False, True], [True, True]])
        scores = leaf([[1.0, 2.0], [3.0, 4.0]]).masked_fill(mask, -math.inf)  # <mask>
        scores.softmax(-1).sum().backward()  # <softmax>

    error = fault_of(step)
    assert (error.op, blamed(error), error.index) == ("softmax", line("softmax"), (1, 0))
    assert line("mask") in str(error)
    assert "one position unmasked" in error.advice


def test_infinity_in_the_data_is_no_mask():
    layer, x = nn.GRU(3, 4), torch.randn(5, 2, 3)
    x[2, 1, 1] = math.inf
    error = fault_of(lambda: layer(x)[0].sum().backward())
    assert (error.op, error.index, error.value) == (None, (2, 1, 1), math.inf)
    assert "infinity was already in the data" in str(error)


def test_an_op_with_several_results_is_replayed():
    error = fault_of(lambda: torch.linalg.svd(leaf([[0.0, 0.0], [0.0, 0.0]])).U.sum().backward())
    assert (error.op, error.value) == ("linalg_svd", 0)
    with pytest.raises(AssertionError, match="not finite"):
        runpy.run_path(error.replay)


def test_nan_labels_masked_too_late():
    target = torch.tensor([1.0, math.nan])

    def step():
        squared = (leaf([0.0, 0.0]) - target) ** 2  # <late>
        squared[~target.isnan()].sum().backward()

    error = fault_of(step)
    assert (error.op, blamed(error), error.index) == (None, line("late"), (1,))
    assert "mask before it" in str(error)


def test_overflow_in_the_sum_of_finite_gradients():
    def step():
        h = leaf(1e-10) * 1.0  # <shared>
        (h * 3e38 + h * 3e38).backward()

    error = fault_of(step)
    assert (error.op, error.direction, blamed(error)) == ("accumulate", "backward", line("shared"))


def test_autograd_grad_and_second_derivatives():
    x = leaf([1.0, 0.0])

    def step():
        y = x**1.5  # <first>
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        torch.autograd.grad(slope.sum(), x)

    error = fault_of(step)
    assert (error.op, blamed(error), error.index, error.value) == ("pow", line("first"), (1,), 0)


def test_a_gradient_given_to_backward():
    gradient = torch.tensor([1, math.nan])
    error = fault_of(lambda: (2 * leaf([1.0, 2.0])).backward(gradient))
    assert (error.op, error.direction, error.index) == (None, "backward", (1,))


def test_a_graph_made_before_the_block():
    error = fault_of(leaf(0.0).sqrt().backward)
    assert (error.op, error.lineno) == ("SqrtBackward0", None)


class Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, opaque):
        ctx.opaque = opaque
        ctx.save_for_backward(x)
        return x.sqrt()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        if ctx.opaque:  # as a compiled kernel would
            return torch.from_numpy(grad.numpy() * math.inf), None
        return grad / (2 * x.sqrt()), None  # <inner>


root = Root.apply
HAS_PYTHON_APPLY = torch.__version__ < "2.14"


@pytest.mark.parametrize(
    ("opaque", "op", "where"), [(False, "div", "inner"), (True, "Root", "use")]
)
@pytest.mark.parametrize("bound_early", [False, True])
def test_a_custom_function(opaque, op, where, bound_early):
    x = leaf([0.0])
    error = fault_of(lambda: (root if bound_early else Root.apply)(x, opaque).backward())  # <use>
    if bound_early and not HAS_PYTHON_APPLY:  # the call cannot be seen, but its node can
        assert (error.op, error.direction) == ("RootBackward", "backward")
        return
    assert (error.op, error.direction, blamed(error)) == (op, "backward", line(where))
    assert error.value == 0


@pytest.mark.parametrize("reentrant", [False, True])
def test_inside_a_checkpoint(reentrant):
    def block(x):
        return (2 * x).sqrt()  # <checkpointed>

    x = leaf([1.0, 0.0])
    error = fault_of(lambda: checkpoint(block, 3 * x, use_reentrant=reentrant).sum().backward())
    assert (error.op, blamed(error), error.value) == ("sqrt", line("checkpointed"), 0)


def test_inside_a_compiled_function():
    @torch.compile(backend="aot_eager")
    def fn(x):
        return x.sqrt()  # <compiled>

    assert blamed(fault_of(lambda: fn(leaf(0.0)).backward())) == line("compiled")


def test_a_module_in_a_thread_older_than_the_block():
    layer, go, results = nn.Sequential(nn.LogSoftmax(0)), threading.Event(), []
    x = leaf([3e38, -3e38])
    thread = threading.Thread(target=lambda: go.wait() and results.append(layer(x)))
    thread.start()

    def step():
        go.set()
        thread.join()
        results[0].sum().backward()

    error = fault_of(step)
    assert (error.op, error.module) == ("log_softmax", "Sequential.0")


def test_a_line_of_an_installed_package_comes_with_the_users():
    auraloss = pytest.importorskip("auraloss")
    loss, x = auraloss.freq.STFTLoss(eps=0.0), torch.randn(1, 1, 2048, requires_grad=True)
    error = fault_of(lambda: loss(0 * x, x.detach()).backward())  # <package>
    assert (blamed(error), error.module) == (line("package"), "STFTLoss.logstft")
    assert f"inside {auraloss.freq.__file__}:" in str(error)


def test_an_optimizer_that_spoils_a_weight():
    w = leaf([1.0, 1.0], torch.float16)
    optimizer = torch.optim.Adam([w])

    def train():
        for _ in range(2):
            (w * torch.tensor([1.0, 0.0])).sum().backward()
            optimizer.step()  # <step>

    error = fault_of(train)
    assert (error.op, blamed(error), error.index) == ("Adam.step", line("step"), (1,))


def test_a_weight_that_was_bad_before_any_step():
    table = nn.Embedding(2, 1)
    table.weight.data[1] = math.nan
    optimizer = torch.optim.SGD(table.parameters())

    def train():
        for row in range(2):
            table(torch.tensor(row)).backward()
            optimizer.step()

    assert "already in the parameter Embedding.weight" in str(fault_of(train))


def test_tracing_goes_on_after_a_step_that_raised():
    model = nn.Embedding(2, 1, sparse=True)
    optimizer = torch.optim.Adam(model.parameters())

    def train():
        model(torch.tensor(0)).backward()
        with pytest.raises(RuntimeError, match="sparse"):
            optimizer.step()
        (0 * model(torch.tensor(0))).log().backward()

    assert fault_of(train).op == "log"


def test_a_step_between_forward_and_backward():
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())

    def train():
        y = model(torch.ones(1, 2, requires_grad=True))  # <forward>
        y.sum().backward(retain_graph=True)
        optimizer.step()  # <early>
        y.sum().backward()

    message = message_of(train)
    assert f"saved at {line('forward')} (in Linear)" in message
    assert f"overwritten at {line('early')}\n" in message
    assert "before the optimizer's step()" in message


@pytest.mark.parametrize("make", [torch.sigmoid, lambda x: F.relu((2 * x)[:1], inplace=True)])
def test_an_overwritten_result(make):
    def step():
        y = make(leaf([1.0, 2.0]))
        y += 1  # <result>
        y.sum().backward()

    assert f"overwritten at {line('result')}\n" in message_of(step)


def test_a_loss_that_the_program_checks_itself():
    def step():
        leaf(1.0).backward()
        loss = leaf(-1.0).log()  # <checked>
        if torch.isnan(loss):
            return

    assert blamed(fault_of(step)) == line("checked")


def test_a_program_that_dies_of_the_nan_first():
    def step():
        with safefft.trace():
            torch.distributions.Normal(leaf([-1.0]).sqrt(), 1.0, validate_args=True)

    with (
        pytest.warns(RuntimeWarning, match="sqrt made NaN"),
        pytest.raises(ValueError, match="loc"),
    ):
        step()


def test_warn_goes_on_and_speaks_once_for_each_line():
    x = leaf(0.0)
    with pytest.warns(RuntimeWarning) as caught, safefft.trace(action="warn"):  # noqa: PT031
        for _ in range(3):
            x.sqrt().backward()  # <again>
        (x**0.25).backward()  # <another>
    assert [f"{w.filename}:{w.lineno}" for w in caught] == [line("again"), line("another")]
    assert x.grad == math.inf


def test_a_finite_gradient_that_ruins_adam():
    x = leaf([1.0, 1e-25])
    with pytest.warns(RuntimeWarning) as caught, safefft.trace():  # noqa: PT031
        for _ in range(2):
            x.grad = None
            y = (2 * x).log()  # <spike>
            (3 * y).sum().backward()
    (warning,) = caught
    assert f"{warning.filename}:{warning.lineno}" == line("spike")
    assert "a gradient of 3e+25" in str(warning.message)
    assert "was log, here" in str(warning.message)


def test_the_inner_of_two_blocks_decides():
    with safefft.trace():
        with pytest.warns(RuntimeWarning, match="sqrt"), safefft.trace("warn"):
            leaf(0.0).sqrt().backward()
        with pytest.raises(safefft.NonFiniteError):
            leaf(0.0).sqrt().backward()


def test_as_a_decorator():
    step = safefft.trace()(lambda x: leaf(x).sqrt().backward())
    step(1.0)
    with pytest.raises(safefft.NonFiniteError):
        step(0.0)


def test_bad_arguments():
    with pytest.raises(ValueError, match="action must be 'raise' or 'warn', not 'log'"):
        safefft.trace("log")
    with pytest.raises(ValueError, match=r"write @safefft.trace\(\)"):
        safefft.trace(leaf)
    with pytest.raises(TypeError, match="replay_dir must be a path"):
        safefft.trace(replay_dir=True)


def test_a_fault_in_one_of_our_ops_has_our_name():
    z = leaf([1, 1e-40j])
    error = fault_of(lambda: safefft.angle(z, eps=0).sum().backward())  # <ours>
    assert (error.op, blamed(error), error.index) == ("safefft.angle", line("ours"), (1,))
    assert "larger eps" in error.advice
    with pytest.raises(AssertionError, match="not finite"):
        runpy.run_path(error.replay)
