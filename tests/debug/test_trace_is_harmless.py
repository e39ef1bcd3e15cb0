"""The tracer is silent on healthy code, changes no result, and leaves nothing behind."""

import gc
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.optim import optimizer as optimizers
from torch.overrides import _get_current_function_mode_stack
from torch.utils.checkpoint import checkpoint

import safefft

from .lines import fault_of
from .models import classifier, train, transformer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("make", [classifier, transformer])
def test_training_is_silent_and_bit_identical(make):
    expected = train(make, steps=5)
    with safefft.trace():
        got = train(make, steps=5)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_infinities_that_never_reach_the_loss():
    x = torch.tensor([0.0, 1.0, 2.0])
    w = torch.ones(3, requires_grad=True)
    with safefft.trace():
        terms = [
            (w + x.log()).logsumexp(0),
            (w * torch.nan_to_num(x / x)).sum(),
            w.clamp(max=math.inf).norm(math.inf),
            w.masked_fill(x == 0, -math.inf).max(),
            (w * (1 / x).clamp(max=2)).sum(),
        ]
        assert math.isnan((x[0] / x[0]).item())  # a metric with nothing to count yet
        sum(terms).backward()
    assert w.grad.isfinite().all()


def test_a_nan_that_is_masked_out_in_a_block_with_no_backward():
    x = torch.tensor([0.0, 2.0])
    with safefft.trace(), torch.inference_mode():
        quotient = x / x
        result = torch.where(x != 0, quotient, 0)
        cleaned = (x / x).nan_to_num_()
    assert result.tolist() == cleaned.tolist() == [0, 1]


def scaled_training(tail, reentrant=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scaler, scales = torch.amp.GradScaler("cpu", init_scale=2.0**22), []
    for _ in range(10):
        optimizer.zero_grad()
        x = torch.randn(8, 4, requires_grad=True)
        with torch.autocast("cpu", torch.float16):
            y = checkpoint(model, x, use_reentrant=True) if reentrant else model(x)
            loss = tail(y.float()).mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return scales, model.state_dict()


@pytest.mark.parametrize("reentrant", [False, True])
def test_grad_scaler_may_overflow(reentrant):
    expected = scaled_training(torch.square, reentrant)
    assert expected[0][-1] == expected[0][-2] < 2.0**20  # it overflowed, and then settled
    with safefft.trace():
        got = scaled_training(torch.square, reentrant)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_a_pole_is_still_found_under_grad_scaler():
    error = fault_of(lambda: scaled_training(lambda y: (0 * y).abs().sqrt()))
    assert (error.op, error.direction, error.value) == ("sqrt", "backward", 0)


def forward_mode(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, x).sin()).tangent


def lbfgs(x):
    w = x.clone().requires_grad_()

    def closure():
        w.grad = None
        loss = (w - 1).square().sum()
        loss.backward()
        return loss

    torch.optim.LBFGS([w]).step(closure)
    return w


def sparse_gradient(x):
    table = x.clone().requires_grad_()
    nn.functional.embedding(torch.tensor([1]), table, sparse=True).sum().backward()
    return table.grad.to_dense()


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "fn",
    [
        torch.vmap(torch.func.grad(lambda x: x.sin().sum())),
        lambda x: torch.autograd.functional.jacobian(torch.sin, x, vectorize=True),
        forward_mode,
        lbfgs,
        sparse_gradient,
        lambda x: (2 * x.to_sparse()).to_dense(),
        lambda x: torch.nested.as_nested_tensor(list(x), layout=torch.jagged).sin().values(),
        lambda x: torch.tensor((x.to("meta") @ x.to("meta").T).shape),
        lambda x: x.as_subclass(Subclass).exp().as_subclass(torch.Tensor),
        lambda x: (1j * x).conj().imag.exp(),
        lambda x: torch.add(x, 1, out=torch.empty(0)),
        lambda x: x[:0].exp(),
        lambda x: x.max(0).values + x.sort(0)[0][0],
        lambda x: x.to(torch.float8_e4m3fn).float(),
        lambda x: torch.ops.aten.sin.default(x),
        lambda x: torch.cat(torch._foreach_add_([x.clone(), x.clone()], 1) or [x]),
        lambda x: nn.LazyLinear(2)(x).mul(0).abs(),
        lambda x: torch.fx.symbolic_trace(nn.Sequential(nn.Tanh()))(x),
    ],
)
def test_the_rest_of_torch_still_works(fn):
    x = torch.randn(2, 3)
    with safefft.trace():
        got = fn(x)
    torch.testing.assert_close(got, fn(x), rtol=0, atol=0)


def installed():
    return (
        _get_current_function_mode_stack(),
        torch.autograd._engine_run_backward,
        dict(vars(nn.Module)),
        dict(vars(torch.autograd.function._SingleLevelFunction)),
        threading.Thread.start,
        ThreadPoolExecutor.submit,
        dict(optimizers._global_optimizer_pre_hooks),
        dict(optimizers._global_optimizer_post_hooks),
        torch._dynamo.eval_frame._stance.stance,
    )


@pytest.mark.parametrize("error", [safefft.NonFiniteError, ZeroDivisionError, KeyboardInterrupt])
def test_nothing_is_left_behind_after_an_exception(error, monkeypatch):
    with safefft.trace():  # its first use imports torch's compiler, which changes nn.Module
        pass
    x = torch.zeros(1, requires_grad=True)
    before, losses, fail = installed(), [], [error is not safefft.NonFiniteError]

    def interrupt(gradient):
        if fail.pop() if fail else False:
            raise error

    def step():
        with safefft.trace():
            y = pool.submit(nn.Identity(), x.sqrt()).result()
            y.register_hook(interrupt)
            losses.append(y.sum())
            losses[0].backward(retain_graph=True)

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(error):
            step()
        assert pool.submit(_get_current_function_mode_stack).result() == []
    assert installed() == before

    # A hook left on a node would look at this gradient.
    monkeypatch.setattr("safefft._trace.backward.peak", pytest.fail)
    losses[0].backward()
    assert x.grad == math.inf


@pytest.mark.parametrize("backward", [False, True])
def test_activations_are_freed_without_the_garbage_collector(backward):
    w = torch.ones(3, requires_grad=True)
    gc.disable()
    try:
        with safefft.trace():
            h = 2 * w
            loss = h.add_(h.detach().sin()).exp().sum()
            storage = weakref.ref(h.untyped_storage())
            del h
            if backward:
                loss.backward()
            else:
                del loss
            assert storage() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("error")
def test_views_edited_under_no_grad():
    with safefft.trace():
        table = nn.Embedding(4, 2, padding_idx=0)
        with torch.no_grad():
            table.weight[1] *= 2
            rows = table.weight.unbind()
            table.weight.fill_(3)
            rows[0].zero_().sum().item()
        table(torch.arange(4)).square().sum().backward()
    assert table.weight.grad.tolist() == [[0, 0], *[[6, 6]] * 3]
