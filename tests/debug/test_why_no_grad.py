import gc
import weakref

import pytest
import torch
from torch import nn

import safefft
from safefft import why_no_grad

from .lines import line, message_of


@pytest.fixture
def w():
    return torch.ones(3, requires_grad=True)


@pytest.fixture
def other():
    return torch.ones(3, requires_grad=True)


def test_not_a_leaf_without_a_trace(w):
    assert "not a leaf: it is the result of ToCopyBackward0" in why_no_grad(w.double())


@pytest.mark.parametrize(
    ("cut", "words"),
    [
        (torch.Tensor.detach, ".detach()"),
        (lambda h: h.data, ".data"),  # <data>
        (lambda h: h.argmax(), "argmax, which has no gradient,"),  # <argmax>
    ],
)
def test_detached(w, other, cut, words):
    with safefft.trace():
        h = 2 * w
        logged = h.detach()
        after = cut(h) + 1.0  # <cut>
        (after * other).sum().backward()
    where = {".detach()": line("cut"), ".data": line("data")}.get(words, line("argmax"))
    assert f"detached by {words} at {where};" in why_no_grad(after)
    assert f"detached by {words} at {where};" in why_no_grad(w)
    assert f"at {where};" not in why_no_grad(logged)


def test_a_trip_through_python_numbers(w, other):
    with safefft.trace():
        penalty = w.square().sum().item()  # <item>
        (other.sum() + penalty).backward()
    assert f"detached by .item() at {line('item')};" in why_no_grad(w)


def test_made_under_no_grad():
    encoder, head = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), nn.Linear(2, 1)
    with safefft.trace():
        with torch.no_grad():
            features = encoder(torch.ones(2))  # <no_grad>
        head(features).sum().backward()
    for tensor in (features, encoder[0].weight, encoder[1].bias):
        assert f"made under torch.no_grad() or inference mode at {line('no_grad')}" in (
            why_no_grad(tensor)
        )


def test_unused_though_initialised_under_no_grad_and_in_a_live_graph(w, other):
    with safefft.trace():
        with torch.no_grad():
            w.add_(1).norm()
        aside = 2 * w
        other.sum().backward()  # <backward>
    assert aside.requires_grad
    assert f"is unused: the loss of the backward call at {line('backward')} " in why_no_grad(w)


def test_never_used(w, other):
    with safefft.trace():
        other.sum().backward()
    assert "is unused" in why_no_grad(w)


def test_before_and_after_backward_and_zero_grad(w):
    with safefft.trace():
        loss = (2 * w).sum()
        loss.item()
        assert "backward has not run yet" in why_no_grad(w)
        loss.backward()  # <filled>
        assert "has a gradient" in why_no_grad(w)
        torch.optim.SGD([w]).zero_grad()
    assert f"at {line('filled')}, but its .grad has been cleared" in why_no_grad(w)


def test_used_in_one_step_and_not_in_the_next(w, other):
    with safefft.trace():
        w.sum().backward()
        w.grad = None
        other.sum().backward()  # <latest>
    assert f"unused by the latest backward call, at {line('latest')}," in why_no_grad(w)


def test_without_a_trace_unused_and_not_yet_run_are_told_apart(w, other):
    loss = (2 * w).sum()
    assert "backward has not run yet" in why_no_grad(w)
    assert "is unused" in why_no_grad(other)
    loss.backward()
    assert w.grad.tolist() == [2, 2, 2]


def test_autograd_grad_fills_nothing(w):
    with safefft.trace():
        torch.autograd.grad(w.sum(), w)
    assert "does not fill .grad" in why_no_grad(w)


def test_a_retained_gradient(w, other):
    with safefft.trace():
        h = 2 * w
        h.retain_grad()
        assert "backward has not run yet" in why_no_grad(h)
        other.sum().backward()
    assert "was unused" in why_no_grad(h)


def test_a_custom_function_is_no_cut(w, other):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

    with safefft.trace():
        Double.apply(w) * other
        other.sum().backward()
    assert "is unused" in why_no_grad(w)


def test_tensors_that_never_could_have_one():
    with torch.inference_mode():
        inferred = torch.ones(1)
    assert "inference_mode" in why_no_grad(inferred)
    assert "torch.int64" in why_no_grad(torch.arange(3))
    assert "frozen parameter" in why_no_grad(nn.Linear(1, 1).requires_grad_(False).weight)
    assert "does not require grad" in why_no_grad(torch.ones(1))
    with pytest.raises(TypeError, match="tensor must be a Tensor, not Linear"):
        why_no_grad(nn.Linear(1, 1))


def test_a_loss_with_no_graph_is_explained(w):
    def step():
        h = (2 * w).detach()  # <loss>
        h.sum().backward()

    message = message_of(step)
    assert "does not require grad and does not have a grad_fn" in message
    assert f"detached by .detach() at {line('loss')};" in message


def test_what_is_remembered_keeps_no_model_alive():
    model = nn.Linear(2, 2)
    with safefft.trace():
        model(torch.ones(2)).detach()
        model(torch.ones(2)).sum().backward()
    weight = weakref.ref(model.weight)
    del model
    gc.collect()
    assert weight() is None
