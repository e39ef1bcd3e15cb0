"""torch.compile and torch.export: one graph, any batch size, and the guards intact."""

import functools

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, jvp, vmap

import safefft

from ..conftest import slow_rows_at_release
from ..table import evaluate
from .functions import FUNCTIONS, each_function, scalar

pytestmark = pytest.mark.filterwarnings("ignore")
FEW = [f for f in FUNCTIONS if f.name in ("angle", "polar", "irfft", "stft", "istft", "normalize")]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def assert_like_stock(function, f, batches):
    for batch in batches:
        x = f.example(batch)
        torch.testing.assert_close(evaluate(scalar(function), [x]), evaluate(scalar(f.stock), [x]))


SLOW = ["map_magnitude with complex f", "map_singular_values c"]


@pytest.mark.parametrize("f", slow_rows_at_release(FUNCTIONS, SLOW, lambda f: f.name))
def test_compile_with_dynamic_shapes(f):
    compiled = torch.compile(f.ours, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_like_stock(compiled, f, [7])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_like_stock(compiled, f, [11])


@each_function
def test_export(f):
    if "map_magnitude" in f.name and torch.__version__ < "2.13":
        with pytest.raises(RuntimeError, match=r"cannot export the slope of f; use torch 2\.13"):
            torch.export.export(Module(f.ours), (f.example(7),))
        return
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(Module(f.ours), (f.example(7),), dynamic_shapes=shapes)
    assert_like_stock(program.module(), f, [11])


@pytest.mark.parametrize("f", FEW, ids=lambda f: f.name)
def test_an_exported_program_keeps_every_derivative(f):
    x = f.example(2)
    exported = torch.export.export(Module(f.ours), (x,)).module()

    def derivatives(function):
        return tangent(function, x), jvp(function, (x,), (x.cos(),)), grad(scalar(function))(x)

    torch.testing.assert_close(derivatives(exported), derivatives(f.stock))


def test_a_dynamic_size_is_a_number():
    mean = Module(lambda x: safefft.div(x, x.shape[0]))
    program = torch.export.export(
        mean, (torch.ones(3),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    assert program.module()(torch.ones(4)).tolist() == [0.25] * 4


@pytest.mark.parametrize("f", FEW, ids=lambda f: f.name)
@pytest.mark.parametrize("name", ["jvp", "dual", "vmap of grad"])
def test_compile_around_torch_func(f, name):
    def transformed(function):
        if name == "jvp":
            return lambda x: jvp(function, (x,), (x.cos(),))
        if name == "dual":
            return functools.partial(tangent, function)
        return lambda x: vmap(grad(lambda x: function(x).sin().sum()))(x[:, None])

    x = f.example(2)
    compiled = torch.compile(transformed(f.ours), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), transformed(f.stock)(x))


def enhance(x):
    window = torch.hann_window(64, dtype=x.dtype)
    spectrum = safefft.compress(safefft.stft(x, 64, window=window, pad_end=True), 0.3)
    magnitude, phase = safefft.to_polar(spectrum)
    spectrum = safefft.polar(safefft.sqrt(magnitude * 2), phase + 1)
    y = safefft.istft(spectrum, 64, window=window, length=x.shape[-1])
    y = safefft.fft.irfft2(safefft.fft.rfft2(y) * 2, y.shape)
    return safefft.nn.functional.normalize(y)


def half_silent(*shape):
    x = torch.randn(shape, dtype=torch.float64)
    x[:, shape[1] // 2 :] = 0
    return x


@pytest.mark.parametrize("how", ["inductor", "export", "strict export"])
def test_the_guards_survive_at_any_length(how, tmp_path):
    if how == "inductor":
        uncached = {"fx_graph_cache": False}  # a cached graph keeps the guards of older code
        function = torch.compile(enhance, fullgraph=True, dynamic=True, options=uncached)
    else:
        shapes = [dict.fromkeys((0, 1), torch.export.Dim.AUTO)]
        program = torch.export.export(
            Module(enhance), (half_silent(3, 700),), dynamic_shapes=shapes, strict=how != "export"
        )
        torch.export.save(program, tmp_path / "model.pt2")
        function = torch.export.load(tmp_path / "model.pt2").module()
    for i, shape in enumerate([(3, 700), (5, 1024), (2, 333)]):
        x, incoming = half_silent(*shape), torch.randn(shape, dtype=torch.float64)
        with torch.compiler.set_stance(
            "fail_on_recompile" if i and how == "inductor" else "default"
        ):
            got = evaluate(function, [x], incoming)
        assert got[1].isfinite().all()
        for a, b in zip(got, evaluate(enhance, [x], incoming), strict=True):
            assert (a - b).norm() < 1e-8 * b.norm()


def test_many_public_functions_compile_directly():
    """They share a wrapper, and would share its limit of recompilations."""
    z = torch.randn(2, 4, dtype=torch.complex64)
    for name in (
        "fft",
        "ifft",
        "fft2",
        "ifft2",
        "fftn",
        "ifftn",
        "irfft",
        "irfft2",
        "hfft",
        "hfft2",
    ):
        compiled = torch.compile(getattr(safefft.fft, name), fullgraph=True, backend="eager")
        torch.testing.assert_close(compiled(z), getattr(torch.fft, name)(z))


def test_backward_inside_a_compiled_step():
    @torch.compile(backend="aot_eager")
    def step(z):
        torch._dynamo.graph_break()
        (gradient,) = torch.autograd.grad(torch.compiler.disable(safefft.angle)(z).sum(), z)
        return gradient

    got = step(torch.tensor([3e-21 + 4e-21j], requires_grad=True))
    torch.testing.assert_close(got, torch.tensor([-4e15 + 3e15j]))


def test_a_compiled_istft_still_checks_its_window():
    compiled = torch.compile(safefft.istft, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="uncovered"):
        compiled(torch.ones(9, 5) * 1j, 16, 16, window=torch.hann_window(16))


def test_inductor_on_an_inner_dimension():
    def function(z):
        with_patch = torch.fft.ihfft2(z.real, dim=(2, 0))
        return safefft.fft.fft(z, dim=2), with_patch

    z = torch.randn(5, 2, 16, 9, dtype=torch.complex64)
    expected = torch.fft.fft(z, dim=2), torch.fft.ihfft2(z.real, dim=(2, 0))
    with safefft.patch():
        torch.testing.assert_close(torch.compile(function, dynamic=True)(z), expected)
