"""Which calls the patch takes, and that it takes them everywhere and gives them all back."""

import math
import pickle
import sys
import threading
import types
import weakref
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch import angle as imported_angle
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import safefft

TINY, ZERO = [3e-25 + 4e-25j], [0.0]
# Under the patch's eps of 1e-18, angle's gradient is i·z / eps².
TAPERED_ANGLE = -4e11 + 3e11j


def gradient(fn, values):
    x = torch.tensor(values, requires_grad=True)
    y = fn(x)
    return torch.autograd.grad(y.real.sum(), x)[0]


def spellings(values, expected, *sources):
    return [pytest.param(source, values, expected, id=source) for source in sources]


# Each is wrong or not finite in some release of torch. The gradients are from calculus.
SPELLINGS = [
    *spellings(
        [3e-40 + 4e-40j],
        [0.6 + 0.8j],
        *("torch.abs(x)", "torch.absolute(x)", "x.abs()", "x.absolute()", "abs(x)"),
        *("torch.abs(input=x)", "torch.abs(x, out=None)"),
    ),
    *spellings(TINY, [TAPERED_ANGLE], "torch.angle(x)", "x.angle()", "imported_angle(x)"),
    *spellings([3e-40 + 4e-40j], [(3.2 - 2.4j) * 1e-4], "torch.sgn(x)", "x.sgn()"),
    *spellings(
        TINY,
        [TAPERED_ANGLE],
        *("torch.atan2(x.imag, x.real)", "torch.arctan2(x.imag, other=x.real)"),
        *("x.imag.atan2(x.real)", "x.imag.arctan2(x.real)"),
    ),
    *spellings(ZERO, ZERO, "torch.hypot(x, x)", "x.hypot(x)", "torch.sqrt(x)", "x.sqrt()"),
    *spellings(ZERO, ZERO, "x**0.3", "x**0.5", "x.pow(0.3)", "torch.pow(x, exponent=0.3)"),
    *spellings(ZERO, ZERO, "pow(x, 0.3)", "0 * torch.log(x).exp()", "0 * x.log().exp()"),
    *spellings([-2.0], [math.cos(0.5)], "torch.polar(abs=x, angle=torch.tensor([0.5]))"),
    *spellings(
        [0j],
        [0j],
        *(
            f"torch.where(x != 0, {quotient}, 0)"
            for quotient in (
                *("(x + 1) / x", "2 / x", "torch.ones(1) / x", "torch.div(x + 1, x)"),
                *("torch.divide(2, x)", "torch.true_divide(x + 1, x)", "(x + 1).div(x)"),
                *("(x + 1).divide(x, rounding_mode=None)", "(x + 1).true_divide(x)"),
            )
        ),
    ),
    *spellings(
        [3e20, 4e20],
        [0.6, 0.8],
        *("x.norm()", "torch.norm(x)", "x.norm(2, 0, True)", "torch.norm(x[None], 'fro', (0, 1))"),
        *("torch.linalg.norm(x)", "torch.linalg.norm(x, 2)", "torch.linalg.norm(x[None])"),
        *("torch.linalg.norm(x[None], axis=1, keepdims=True)", "torch.linalg.vector_norm(x=x)"),
    ),
    *spellings([3e20, 4e20], [0.6, 0.8], "torch.linalg.norm(x[None], 'fro')"),
    *spellings(
        [0.0, 1.0],
        [0.0, 1.0],
        *(
            f"torch.where(x > 0, {source}, 0)"
            for source in (
                *("x.log10() * math.log(10)", "torch.log2(x) * math.log(2)", "-2 * x.rsqrt()"),
                *("-torch.reciprocal(x)", "-(x**-1)", "-1 / x", "x.square() / x", "-2 * x**-0.5"),
                *("x / x.detach().long()", "-(x ** torch.tensor(-1.0))"),
            )
        ),
    ),
    *spellings([0j], [1 + 0j], "torch.exp(x)", "x.exp()"),
    *spellings([1e-6], [-1e-6 * math.pi**2 / 3], "x.sinc()", "torch.special.sinc(x)"),
    *spellings([0j], [0j], "x.abs() ** torch.tensor(0.3)"),
    *spellings([3e19, 4e19], [0.16 / 5e19, -0.12 / 5e19], "F.normalize(x, dim=0)"),
]


@pytest.mark.parametrize(("source", "values", "expected"), SPELLINGS)
def test_every_spelling(source, values, expected):
    function = eval(f"lambda x: {source}")

    def has_our_op(node):
        return node is not None and (
            node.name().startswith("Safe") or any(has_our_op(n) for n, _ in node.next_functions)
        )

    with safefft.patch():
        got, patched = (
            gradient(function, values),
            function(torch.tensor(values, requires_grad=True)),
        )
    torch.testing.assert_close(got, torch.tensor(expected), rtol=1e-4, atol=0)
    assert has_our_op(patched.grad_fn)
    assert not has_our_op(function(torch.tensor(values, requires_grad=True)).grad_fn)


def test_a_name_imported_earlier_is_given_back():
    with safefft.patch():
        assert imported_angle is torch.angle
    assert imported_angle is torch._C._VariableFunctions.angle


def test_a_name_put_to_another_use_in_the_block_is_left_so(monkeypatch):
    module = types.ModuleType("fickle")
    module.angle = torch.angle
    monkeypatch.setitem(sys.modules, "fickle", module)
    with safefft.patch():
        assert module.angle is torch.angle
        module.angle = 90
    assert module.angle == 90


def test_a_name_imported_inside_the_block_follows_the_patch(monkeypatch):
    module = types.ModuleType("late")
    monkeypatch.setitem(sys.modules, "late", module)
    with safefft.patch():
        exec("from torch import sqrt", vars(module))
        assert pickle.loads(pickle.dumps(module.sqrt)) is torch.sqrt
    assert pickle.loads(pickle.dumps(module.sqrt)) is torch._C._VariableFunctions.sqrt
    assert gradient(module.sqrt, ZERO) == math.inf
    with safefft.patch():
        assert gradient(module.sqrt, ZERO) == 0


FFTS = [name for name in torch.fft.__all__ if name.endswith(("fft", "fft2", "fftn"))]


@pytest.mark.parametrize("name", FFTS)
def test_every_transform(name):
    x = torch.randn(4, 6, requires_grad=True)
    expected = getattr(torch.fft, name)(x.detach().bfloat16().float())
    with safefft.patch():
        torch.testing.assert_close(getattr(torch.fft, name)(x.bfloat16()), expected)


@pytest.mark.parametrize("owner", [torch, Tensor])
def test_stft_and_istft(owner):
    x, window = torch.randn(2, 2, 64), torch.hann_window(16)
    expected = torch.stft(x.flatten(0, 1), 16, window=window, return_complex=True)
    with safefft.patch():
        spectrum = owner.stft(x, 16, window=window, return_complex=True)
        torch.testing.assert_close(owner.istft(spectrum, 16, window=window), x)
    torch.testing.assert_close(spectrum.flatten(0, 1), expected)


class Picky(Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if getattr(func, "__module__", "") and func.__module__.startswith("safefft"):
            return NotImplemented
        return super().__torch_function__(func, types, args, kwargs)


@pytest.mark.parametrize(
    "source",
    [
        *(
            "x.abs()",
            "x / 2",
            "2**x",
            "x**2",
            "x**1.5",
            "x.detach() / x.detach()",
            "2 / x.detach()",
        ),
        *("x.clone().sqrt_()", "x.clone().pow_(0.3)", "torch.div(x, x, rounding_mode='floor')"),
        *("torch.linalg.norm(x, 2)", "torch.norm(x, 'nuc')"),
        *("torch.angle(x.detach(), out=torch.empty(2, 2))", "x.long().sqrt()", "x.long().angle()"),
        *("x.detach().sqrt()", "x.detach().log()", "x.detach() ** 0.3"),
        *("x.to_sparse().sqrt().to_dense()", "x.as_subclass(Picky).sqrt()"),
        "torch.nested.as_nested_tensor(list(x), layout=torch.jagged).sqrt().values()",
    ],
)
def test_what_stays_torchs(source, monkeypatch):
    fn, x = eval(f"lambda x: {source}"), (1 + torch.rand(2, 2)).requires_grad_()
    expected = fn(x)
    monkeypatch.setattr(
        "safefft._pointwise.formula.Formula.launch", lambda *_: pytest.fail("it came to us")
    )
    with safefft.patch():
        got = fn(x)
    assert torch.equal(got, expected)
    assert type(got.grad_fn) is type(expected.grad_fn)


@pytest.mark.parametrize(
    "source",
    ["torch.angle()", "torch.angle(x, x)", "x.sqrt(bogus=1)", "x / 'two'", "torch.hypot(x, 1.0)"],
)
def test_a_wrong_call_gets_torchs_own_error(source):
    fn, x = eval(f"lambda x: {source}"), torch.ones(2, requires_grad=True) * 1j
    with pytest.raises(TypeError) as expected:
        fn(x)
    with safefft.patch(), pytest.raises(TypeError) as got:
        fn(x)
    # Python 3.10 names a method's class by how it was called.
    assert (
        len({str(error.value).replace("TensorBase.", "Tensor.") for error in (got, expected)}) == 1
    )


def scripted(x: Tensor) -> Tensor:
    return torch.sqrt(x) + x.sqrt() + F.normalize(x, dim=0) + torch.norm(x) + torch.fft.fft(x).real


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_torchscript_compiles_and_stays_torchs():
    x = torch.rand(3, requires_grad=True)
    with safefft.patch():
        compiled = [torch.jit.script(scripted), torch.jit.trace(scripted, x)]
    for fn in compiled:
        assert not any(word in str(fn.graph) for word in ("safefft::", "PythonOp"))
        torch.testing.assert_close(fn(x), scripted(x))


def everything():
    owners = [torch, Tensor, torch.fft, torch.linalg, F, torch.utils.checkpoint]
    owners += [torch.utils.checkpoint.CheckpointFunction, torch.utils.checkpoint._CheckpointFrame]
    return [{name: id(value) for name, value in vars(owner).items()} for owner in owners]


@pytest.mark.parametrize("fails", [False, True])
def test_leaving_restores_torch_exactly(fails):
    with safefft.patch():  # its first use imports parts of torch, which adds names
        pass
    before = everything()
    with pytest.raises(ZeroDivisionError) if fails else nullcontext(), safefft.patch(legacy=True):
        assert everything() != before
        assert 1 / (not fails)
    assert everything() == before


def test_blocks_nest():
    def angle_gradient():
        return gradient(torch.angle, TINY).item()

    with safefft.patch():
        with safefft.patch(eps=1e-10):
            assert angle_gradient() == pytest.approx(TAPERED_ANGLE * 1e-16)
            with safefft.patch(eps=0):
                assert angle_gradient() == pytest.approx((-1.6 + 1.2j) * 1e24)
        assert angle_gradient() == pytest.approx(TAPERED_ANGLE)
    assert not gradient(torch.angle, TINY).isfinite()


def test_blocks_may_end_in_any_order():
    first, second = safefft.patch(eps=0), safefft.patch()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert gradient(torch.angle, TINY).item() == pytest.approx(TAPERED_ANGLE)
    second.__exit__(None, None, None)
    assert torch.angle is torch._C._VariableFunctions.angle


def test_eps_spares_the_real_log():
    with safefft.patch(eps=1e-3):
        assert gradient(torch.log, [1e-6]).item() == pytest.approx(1e6)


def test_eps_reaches_only_the_roots_among_a_tensor_of_exponents():
    with safefft.patch(eps=1e-3):
        got = gradient(lambda x: x ** torch.tensor([0.5, -1.0]), [1e-8, 1e-8])
    # The root's slope at eps² is 500, and it falls in a straight line from there.
    assert got.tolist() == pytest.approx([500 * 1e-8 / 1e-6, -1e16], rel=1e-5)


def test_as_a_decorator():
    root_gradient = safefft.patch()(lambda: gradient(torch.sqrt, ZERO))
    assert root_gradient() == root_gradient() == 0
    assert gradient(torch.sqrt, ZERO) == math.inf


def test_in_a_thread_older_than_the_block():
    go, results = threading.Event(), []
    thread = threading.Thread(
        target=lambda: go.wait() and results.append(gradient(torch.sqrt, ZERO))
    )
    thread.start()
    with safefft.patch():
        go.set()
        thread.join()
    assert results == [0]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("forward_inside", [False, True])
def test_a_checkpoint_recomputes_with_the_ops_of_its_forward(
    reentrant, forward_inside, backward_inside
):
    # Our x**0.5 saves its result and torch's its input, so a mix-up shows at 16.
    x = torch.tensor([0.0, 16.0], requires_grad=True)
    with safefft.patch() if forward_inside else nullcontext():
        y = checkpoint(lambda x: x**0.5, x, use_reentrant=reentrant)
    with safefft.patch() if backward_inside else nullcontext():
        y.sum().backward()
    assert x.grad.tolist() == [0 if forward_inside else math.inf, 0.125]
    assert torch.sqrt is torch._C._VariableFunctions.sqrt


def test_derivatives_that_requires_grad_does_not_show():
    x = torch.zeros(2)
    with safefft.patch():
        assert not torch.func.grad(lambda x: torch.vmap(torch.sqrt)(x).sum())(x).any()
        assert not torch.func.jvp(torch.sqrt, (x,), (x + 1,))[1].any()
        with forward_ad.dual_level():
            assert not forward_ad.unpack_dual(forward_ad.make_dual(x, x + 1).sqrt()).tangent.any()


def test_code_compiled_in_the_block():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def fn(x):
        z = torch.fft.fft(x)
        return torch.sqrt(x) + x.sqrt() + x**0.3 + (z.abs() ** 0.3 / (z + 1)).real + x.norm()

    with safefft.patch():
        assert gradient(fn, ZERO) == 0


@pytest.mark.parametrize("source", ["torch.sqrt(x)", "x.sqrt()", "x**0.5"])
def test_compiled_code_follows_the_block(source):
    fn = torch.compile(eval(f"lambda x: {source}"), backend="aot_eager", fullgraph=True)
    assert gradient(fn, ZERO) == math.inf
    with safefft.patch():
        assert gradient(fn, ZERO) == 0
    assert gradient(fn, ZERO) == math.inf


def test_a_block_for_each_step_compiles_once():
    graphs = []
    fn = torch.compile(lambda x: x.sqrt(), backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(3):
        with safefft.patch():
            assert gradient(fn, ZERO) == 0
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("source", "values", "expected"),
    [
        ("x.angle()", [3e-16 + 4e-16j], [-1.6e15 + 1.2e15j]),
        ("(x**4).sum() ** 0.25", [1e-7], [1.0]),
        ("(x**8).sum() ** 0.125", [1e-4], [1.0]),
        ("x.double().mul(1e-110).sqrt() * 1e55", [1.0], [0.5]),
        ("1e-15 / x", [1e-15j], [1e15 + 0j]),
        ("x**-1 * 1e-30", [1e-25], [-1e20]),
    ],
)
def test_a_small_input_keeps_its_gradient(source, values, expected):
    with safefft.patch():
        got = gradient(eval(f"lambda x: {source}"), values)
    assert got.tolist() == pytest.approx(expected, rel=1e-5)


def test_the_ops_own_default_may_be_asked_for():
    with safefft.patch(eps=1e-12):
        assert gradient(torch.angle, [3e-16 + 4e-16j]).item() == pytest.approx(-4e8 + 3e8j)


def test_phase_correlation_of_faint_images():
    def correlation_gradient(a, b):
        a = a.clone().requires_grad_()
        product = torch.fft.fft2(a) * torch.fft.fft2(b).conj()
        return torch.autograd.grad(torch.fft.ifft2(product / product.abs()).real[3, 5], a)[0]

    a, b = torch.rand(2, 64, 64) * 1e-9
    expected = correlation_gradient(a.double(), b.double())
    with safefft.patch():
        assert (correlation_gradient(a, b) - expected).norm() < 1e-3 * expected.norm()


def test_a_learned_exponent_at_zero():
    z, p = torch.tensor([0, 2j], requires_grad=True), torch.tensor(0.3, requires_grad=True)
    with safefft.patch():
        (z.abs() ** p).sum().backward()
    assert z.grad.tolist() == pytest.approx([0, 0.3j * 2**-0.7])
    assert p.grad.item() == pytest.approx(2**0.3 * math.log(2))


def test_old_code_gets_real_pairs_from_stft_or_an_error():
    x, window = torch.randn(1000), torch.hann_window(256)
    expected = torch.stft(x, 256, window=window, return_complex=True)
    with safefft.patch(legacy=True):
        pairs = torch.stft(x, 256, window=window)
        torch.testing.assert_close(pairs.pow(2).sum(-1).sqrt(), expected.abs())
        torch.testing.assert_close(torch.istft(pairs, 256, window=window, length=1000), x)
        torch.testing.assert_close(x.stft(256, window=window, return_complex=True), expected)
    with safefft.patch(), pytest.raises(RuntimeError, match=r"return_complex.*legacy=True"):
        torch.stft(x, 256, window=window)


@pytest.mark.parametrize("name", ["patch", "trace"])
def test_a_block_that_is_never_entered_warns(name):
    with pytest.warns(UserWarning, match=f"`with safefft.{name}") as caught:
        getattr(safefft, name)()
    assert caught[0].filename == __file__


def test_a_block_entered_by_hand_stays_on():
    leave = weakref.ref(block := safefft.patch())
    block.__enter__()
    del block
    assert gradient(torch.sqrt, ZERO) == 0
    leave().__exit__(None, None, None)


def test_legacy_names():
    x = torch.randn(8, 8)
    expected = torch.view_as_real(torch.fft.rfft2(x))
    with safefft.patch(legacy=True):
        with safefft.patch():
            torch.testing.assert_close(torch.rfft(x, 2), expected)
        torch.testing.assert_close(torch.irfft(x.rfft(2), 2, signal_sizes=x.shape), x)
    with safefft.patch():
        assert not hasattr(torch, "rfft")


def test_under_trace_the_taper_of_patched_code_is_told():
    with (
        pytest.warns(RuntimeWarning, match="safefft.angle: 100%"),
        safefft.trace(),
        safefft.patch(),
    ):
        assert gradient(Tensor.angle, TINY).item() == pytest.approx(TAPERED_ANGLE)


@pytest.mark.parametrize(
    ("eps", "error", "words"),
    [
        (-1, ValueError, "eps must be finite and at least 0"),
        (math.nan, ValueError, "eps must be finite and at least 0"),
        ("1e-6", TypeError, "eps must be a number or None, not str"),
        (gradient, TypeError, r"write @safefft.patch\(\)"),
    ],
)
def test_bad_eps(eps, error, words):
    with pytest.raises(error, match=words):
        safefft.patch(eps)
