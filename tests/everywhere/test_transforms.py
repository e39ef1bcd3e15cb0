"""torch.func and other eager transforms. Their failures raise nothing, so values are compared."""

import functools

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vjp, vmap
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import safefft

from ..table import evaluate
from .functions import each_function, scalar

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:There is a performance drop")


def pulled_without_grad_mode(function, x):
    y, pull = vjp(function, x)
    with torch.no_grad():  # so that the backward kernel itself is batched
        return vmap(pull)(torch.stack([y, y.cos()]))


def under_a_dispatch_mode(function, x):
    with FlopCounterMode(display=False):
        return evaluate(lambda x: function(x).sin(), [x])


FIRST = {
    "vmap": lambda f, x: vmap(f, in_dims=1)(torch.stack([x, x * 1.1], 1)),
    "vmap of grad": lambda f, x: vmap(grad(scalar(f)))(x[:, None]),
    "grad of vmap": lambda f, x: grad(scalar(vmap(f)))(x[:, None]),
    "jvp": lambda f, x: jvp(f, (x,), (x.cos(),)),
    "jacrev": lambda f, x: jacrev(f)(x),
    "vmap of vjp": pulled_without_grad_mode,
    "checkpoint": lambda f, x: evaluate(
        lambda x: checkpoint(scalar(f), x, use_reentrant=False), [x]
    ),
    "dispatch mode": under_a_dispatch_mode,
    "inference_mode": lambda f, x: torch.inference_mode()(f)(x),
    "autocast": lambda f, x: evaluate(torch.autocast(x.device.type)(scalar(f)), [x]),
}
SECOND = {
    "hessian": hessian,
    "jacfwd of jacfwd": lambda f: jacfwd(jacfwd(f)),
    "jacrev of jacfwd": lambda f: jacrev(jacfwd(f)),
}


@each_function
@pytest.mark.parametrize("name", FIRST)
def test_first_order(f, name):
    x = f.example(2)
    torch.testing.assert_close(FIRST[name](f.ours, x), FIRST[name](f.stock, x))


@each_function
@pytest.mark.parametrize("name", SECOND)
def test_second_order(f, name):
    x = f.example(1)
    expected = torch.autograd.functional.hessian(scalar(f.stock), x)
    torch.testing.assert_close(SECOND[name](scalar(f.ours))(x), expected)


@each_function
def test_meta_and_fake_tensors(f):
    x = f.example(2)
    expected = [(y.shape, y.dtype) for y in evaluate(f.stock, [x])]
    assert [(y.shape, y.dtype) for y in evaluate(f.ours, [x.to("meta")])] == expected
    with FakeTensorMode() as mode:
        assert [(y.shape, y.dtype) for y in evaluate(f.ours, [mode.from_tensor(x)])] == expected


def test_the_guard_holds_under_torch_func():
    x = torch.tensor([[3e-21, 4e-21], [0, 0]])
    expected = torch.tensor([[-4e15, 3e15], [0, 0]])
    for transform in (grad, jacfwd):
        got = vmap(transform(lambda p: safefft.angle(torch.complex(p[0], p[1]))))(x)
        torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("name", ["angle", "sgn", "log", "linalg.vector_norm"])
def test_conjugate_views_under_vmap(name):
    def gradient(library, conjugate):
        op = functools.reduce(getattr, name.split("."), library)
        return vmap(grad(lambda z: conjugate(op(conjugate(z)) * (1 + 2j)).real.sum()))

    z = torch.randn(3, 2, dtype=torch.complex128)
    expected = gradient(torch, lambda z: torch.complex(z.real, -z.imag))(z)
    torch.testing.assert_close(gradient(safefft, torch.conj)(z), expected)


def test_vmap_over_eps_and_windows():
    z, sizes = torch.tensor([3 + 4j]), torch.tensor([1.0, 10.0])
    got = vmap(lambda eps: grad(lambda z: safefft.angle(z, eps=eps).sum())(z))(sizes)
    torch.testing.assert_close(got, 1j * z / torch.tensor([[25], [100]]))

    x, windows = torch.randn(40), 0.5 + torch.rand(3, 8)
    spectra = vmap(lambda w: safefft.stft(x, 8, window=w))(windows)
    expected = [torch.stft(x, 8, window=w, return_complex=True) for w in windows]
    torch.testing.assert_close(spectra, torch.stack(expected))
    signals = vmap(lambda z, w: safefft.istft(z, 8, window=w))(spectra, windows)
    torch.testing.assert_close(signals, x.expand(3, 40))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_a_trace_does_not_freeze_the_result():
    traced = torch.jit.trace(lambda z: safefft.angle(z), torch.ones(3) * 1j)
    z = torch.randn(5, dtype=torch.complex64)
    torch.testing.assert_close(traced(z), z.angle())
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        torch.jit.trace(lambda x: safefft.fft.rfft(x), torch.ones(4))
