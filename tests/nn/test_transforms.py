"""Every layer and loss under torch's compilers and transforms, against its eager gradient."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from ..conftest import slow_rows_at_release
from .catalog import AUDIO_LOSSES, CASES, assert_near, signals, with_gradients

each = pytest.mark.parametrize("name", CASES)
# The rest only pass their arguments to an op, whose own tests compile it.
COMPOSITE = list(CASES)[list(CASES).index("STFT") :]


class Call(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.case, self.module = CASES[name], CASES[name].build().double()

    def forward(self, x, y):
        return self.case.call(self.module, x, y)


def doubles(batch=2, samples=110):
    return signals(batch, samples, torch.float64)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    yield
    torch.compiler.reset()


# Each traces much the same calls as a row that is not here.
ALIKE = [
    "ISTFT",
    "MultiResolutionSTFTLoss, complex",
    "MultiResolutionSTFTLoss, mel",
    "MultiScaleMelLoss",
    "PhaseLoss, by blocks",
    "PhaseLoss, spectra",
    "SISDRLoss, eps",
    "SNRLoss",
    "STFTLoss",
    "STFTLoss, whole",
    "SpectralConv, complex",
    "SumAndDifferenceSTFTLoss",
]


@pytest.mark.parametrize("name", slow_rows_at_release(COMPOSITE, ALIKE))
def test_compile_with_dynamic_shapes(name):
    call = Call(name)
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, shape in (("default", (3, 170)), ("fail_on_recompile", (4, 250))):
        x, y = (s.clone() for s in doubles(*shape))
        with torch.compiler.set_stance(stance):
            assert_near(with_gradients(compiled, x, y), with_gradients(call, x, y), 1e-10)


@pytest.mark.parametrize("name", COMPOSITE)
def test_export(name):
    call, auto = Call(name), torch.export.Dim.DYNAMIC
    example = tuple(s.clone() for s in doubles(3))
    exported = torch.export.export(call, example, dynamic_shapes=[{0: auto}] * 2).module()
    x, y = doubles(4)
    assert_near(with_gradients(exported, x, y), with_gradients(call, x, y), 1e-10)


@pytest.mark.parametrize("name", AUDIO_LOSSES[1:])
def test_lengths_are_traced_as_data(name):
    loss, (x, y) = CASES[name].build(), (s.clone() for s in doubles())
    first, second = torch.tensor([110, 40]), torch.tensor([3, 77])
    expected = with_gradients(lambda x: loss(x, y, second), x)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    with_gradients(lambda x: compiled(x, y, first), x)
    exported = torch.export.export(loss, (x, y, first)).module()
    with torch.compiler.set_stance("fail_on_recompile"):
        for traced in compiled, exported:
            assert_near(with_gradients(lambda x, f=traced: f(x, y, second), x), expected, 1e-10)
    alone = torch.stack([loss(a, b, n) for a, b, n in zip(x, y, second, strict=True)])
    assert_near(func.vmap(loss)(x, y, second), alone, 1e-12)


@each
def test_function_transforms(name):
    call, (x, y), (u, v) = Call(name), doubles(), doubles()
    weights = torch.randn_like(call(x, y))

    def scalar(x, y):
        return (call(x, y) * weights).sum()

    def gradients(x, y, function=scalar):
        leaves = x.clone().requires_grad_(), y.clone().requires_grad_()
        return torch.autograd.grad(function(*leaves), leaves, materialize_grads=True)

    expected = gradients(x, y)
    slope = (expected[0] * u).sum() + (expected[1] * v).sum()
    assert_near(func.jvp(scalar, (x, y), (u, v))[1], slope, 1e-10)
    with forward_ad.dual_level():
        dual = scalar(
            forward_ad.make_dual(x.clone().requires_grad_(), u), forward_ad.make_dual(y, v)
        )
        assert_near(forward_ad.unpack_dual(dual).tangent, slope, 1e-10)

    batched = func.vmap(func.grad(scalar, (0, 1)), (0, None))(torch.stack([x, u]), y)
    assert_near([grad[0] for grad in batched], expected, 1e-10)
    assert_near([grad[1] for grad in batched], gradients(u, y), 1e-10)
    recomputed = gradients(x, y, lambda *args: checkpoint(scalar, *args, use_reentrant=False))
    assert_near(recomputed, expected, 1e-12)


# FocalFrequencyLoss holds its weights constant, so its gradient is not that of its value.
@pytest.mark.parametrize("name", [name for name in COMPOSITE if name != "FocalFrequencyLoss"])
def test_derivatives_against_finite_differences(name):
    call = Call(name)
    inputs = [s.clone().requires_grad_() for s in doubles(1, 70)]
    checks = {"fast_mode": True, "eps": 1e-7}
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(call, inputs, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("name", AUDIO_LOSSES)
def test_second_derivatives_are_finite_on_silence(name):
    loss, (x, y) = CASES[name].build(), signals(samples=400)
    x = (x * torch.exp2(-0.5 * torch.arange(400))).requires_grad_()
    for target in y, y * 0, x.detach():
        (grad,) = torch.autograd.grad(loss(x, target), x, create_graph=True)
        assert torch.autograd.grad(grad, x, y)[0].isfinite().all()


@pytest.mark.parametrize("name", AUDIO_LOSSES)
def test_forward_over_forward_equals_reverse_over_reverse(name):
    loss, (x, y), (u, v) = CASES[name].build(), doubles(), doubles()

    def slope(x):
        return func.jvp(lambda x: loss(x, y), (x,), (u,))[1]

    _, product = torch.autograd.functional.vhp(lambda x: loss(x, y), x, u)
    assert_near(func.jvp(slope, (x,), (v,))[1], (product * v).sum(), 1e-9)


def test_compiled_jvp():
    loss, (x, y), (u, _) = CASES["CompressedSpectralLoss"].build(), doubles(), doubles()
    x, y, u = x.clone(), y.clone(), u.clone()

    def slope(x):
        return func.jvp(lambda x: loss(x, y), (x,), (u,))[1]

    expected = (torch.autograd.functional.vjp(lambda x: loss(x, y), x)[1] * u).sum()
    assert_near(torch.compile(slope, fullgraph=True, backend="eager")(x), expected, 1e-10)


def test_an_ensemble_of_losses_with_their_own_windows():
    loss, (x, y) = CASES["CompressedSpectralLoss"].build(), signals()
    windows = torch.stack([torch.hann_window(32), torch.hamming_window(32)])

    def with_window(window):
        return func.functional_call(loss, {"window": window}, (x, y))

    expected = torch.stack([with_window(window) for window in windows])
    assert expected[0] != expected[1]
    assert_near(func.vmap(with_window)(windows), expected, 1e-6)


@each
def test_negative_views(name):
    """As `z.conj().imag` is one."""
    call, (x, y) = Call(name), doubles()
    views = torch._neg_view(-x), torch._neg_view(-y)
    assert_near(with_gradients(call, *views), with_gradients(call, x, y), 1e-10)
