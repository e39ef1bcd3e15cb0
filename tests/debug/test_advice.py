"""Each piece of advice is followed, and the gradient is then the right one."""

import ast
import cmath
import inspect
import math
import operator
import re
import runpy
import shlex
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import safefft
from safefft._trace.calls import op_of

from .lines import fault_of

NAMES = {"torch": torch, "F": F, "safefft": safefft, "math": math, "pi": math.pi, "inf": math.inf}
LN2, LN10 = math.log(2), math.log(10)


class Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, guarded):
        ctx.slope = torch.from_numpy(0.5 / x.detach().numpy() ** 0.5)
        ctx.slope = ctx.slope.masked_fill(x == 0, 0) if guarded else ctx.slope
        return x.sqrt()

    @staticmethod
    def backward(ctx, grad):
        return torch.from_numpy(grad.numpy() * ctx.slope.numpy()), None


NAMES["Root"] = Root
ROTATE = "u = torch.tensor([1.0, 2, 3]); t = x.norm(); cross = torch.linalg.cross; "
UNIT = "u = torch.cat([x.cos(), x.sin()]); v = torch.tensor([1.0, 0]); "
EYE, EIGH = [[1.0, 0], [0, 1]], "w, U = torch.linalg.eigh((x + x.T) / 2); "
TONE = [math.cos(2 * math.pi * 7 * i / 61) for i in range(61)]
HALF = "torch.autocast('cpu', torch.float16)"
ROUGH = "t = torch.arange(976){}; tone = (t * (2 * pi * 7 / 61)).cos().float(); "
POLAR_MASKS = [
    "r = (x.real**2 + x.imag**2) ** 0.5; r.tanh() * x.real / (r + 1e-8)",
    "r = torch.view_as_real(x).square().sum(-1).sqrt(); r.tanh() * x.real / (r + 1e-8)",
    "r = x.abs(); (r.tanh() * x / r).real",
    "r = x.abs(); (x / r * r.tanh()).real",
    "r = x.abs(); torch.where(r > 0, r.tanh() / r, 0) * x.real",
]

# The input x; a program, whose last expression is summed and differentiated; words of the advice;
# the program as advised; and its gradient, from calculus.
# fmt: off
CASES = [
    ([3e-40 + 4e-40j], "x.abs()", "safefft.abs(z)", "safefft.abs(x)", [0.6 + 0.8j]),
    ([1j, 1e-25], "x.angle()", "safefft.angle(z)", "safefft.angle(x)", [-1, 1e11j]),
    ([1j, 1e-40j], "x.sgn().real", "safefft.sgn(z)", "safefft.sgn(x).real", [1, 1e-4]),
    ([1e-20], "x.atan2(torch.tensor(1e-21))", "safefft.atan2",
     "safefft.atan2(x, torch.tensor(1e-21), eps=0) / 99", [1e-21 / 1.01e-40 / 99]),
    ([0.0, 1], "x.hypot(x)", "safefft.hypot", "safefft.hypot(x, x)", [0, 2**0.5]),
    ([1e-40], "torch.polar(x, torch.ones(1)).real", "safefft.polar",
     "safefft.polar(x, torch.ones(1)).real", [math.cos(1)]),
    ([3e20, 4e20], "x.norm()", "safefft.norm", "safefft.norm(x)", [0.6, 0.8]),
    ([3e20, 4e20], "torch.linalg.vector_norm(x)", "safefft.linalg.vector_norm",
     "safefft.linalg.vector_norm(x)", [0.6, 0.8]),
    ([[0.0, 0], [0, 2]], "F.normalize(x.half())[:, 0] * torch.arange(2)", "functional.normalize(x)",
     "safefft.nn.functional.normalize(x.half())[:, 0] * torch.arange(2)", [[0, 0], [0.5, 0]]),
    ([0.0], "torch.autograd.grad(x.sinc().sum(), x, create_graph=True)[0]", "safefft.sinc",
     "torch.autograd.grad(safefft.sinc(x).sum(), x, create_graph=True)[0]", [-math.pi**2 / 3]),
    ([0.0, 4], "x.sqrt()", "safefft.sqrt(x)", "safefft.sqrt(x)", [0, 0.25]),
    ([0j, 1], "x.abs() ** 0.3", "safefft.abs_pow(z, 0.3)", "safefft.abs_pow(x, 0.3)", [0, 0.3]),
    ([0.0, 1], "x ** 0.3", "safefft.pow(x, 0.3)", "safefft.pow(x, 0.3)", [0, 0.3]),
    ([0.0, 1], "x ** torch.tensor(0.3)", "safefft.pow(x, p)", "safefft.pow(x, torch.tensor(0.3))",
     [0, 0.3]),
    ([-4.0, 4], "x.sqrt()", "safefft.sqrt(x.clamp(min=0))", "safefft.sqrt(x.clamp(min=0))",
     [0, 0.25]),
    ([-4.0, 4], "x.sqrt()", "evanescent waves, write safefft.sqrt(x + 0j)",
     "(1j * safefft.sqrt(x + 0j)).exp().real", [math.exp(-2) / 4, -math.sin(2) / 4]),
    ([4097.0, 4097.5], "(x.square().mean() - (x.mean() + 0.001) ** 2).sqrt()", "should never be",
     "(x - x.mean()).square().mean().sqrt()", [-0.5, 0.5]),
    ([-1.0, 1], "x ** 1.5", "safefft.pow(x.clamp(min=0), 1.5)", "safefft.pow(x.clamp(min=0), 1.5)",
     [0, 1.5]),
    ([-1.0, 2], "x.log()", "x.clamp(min=floor).log()", "x.clamp(min=1e-5).log()", [0, 0.5]),
    ([4097.0, 4097.5], "(x.square().mean() - (x.mean() + 0.001) ** 2).log()", "the input is wrong",
     "(x - x.mean()).square().mean().log()", [-4, 4]),
    ([1e-4], HALF + "(lambda: (x @ x).log10())()", "Run the product that made it in float32",
     "(x @ x).log10()", [2e4 / LN10]),
    ([0.0, 1], "x * (x / x.sin()) / 2", "1 / safefft.sinc(t / pi)", "x / safefft.sinc(x / pi) / 2",
     [0.5, (2 - 1 / math.tan(1)) / math.sin(1) / 2]),
    ([0.0], "x * x / (2 * x.sin())", "1 / safefft.sinc(t / pi)", "x / safefft.sinc(x / pi) / 2",
     [0.5]),
    # Two bins, each of size n / 2 = 488.
    ([1.0], ROUGH.format("") + "safefft.abs_pow(safefft.fft.fft(x * tone, chop=True), 0.5)",
     "make the signal in float64",
     ROUGH.format(".double()") + "safefft.abs_pow(safefft.fft.fft(x * tone, chop=True), 0.5)",
     [488**0.5]),
    ([-1.0, 2], "x.log2()", "safefft.log2(x + 0j)", "safefft.log2(x + 0j).real",
     [-1 / LN2, 0.5 / LN2]),
    ([0.0, 2], "x.log()", "safefft.log_abs(x, floor=...): ", "safefft.log_abs(x, floor=1e-5)",
     [0, 0.5]),
    ([0.0, 2], "x.log10()", "safefft.log_abs(x, floor=...) / math.log(10)",
     "safefft.log_abs(x, floor=1e-5) / math.log(10)", [0, 0.5 / LN10]),
    ([0.0, -200], "x.softmax(0).log2()[1]", "log_softmax(x) / math.log(2)",
     "x.log_softmax(0)[1] / math.log(2)", [-1 / LN2, 1 / LN2]),
    ([0.0, 2], "torch.where(x > 0, x.log10(), 0)", "safefft.log10(x)",
     "torch.where(x > 0, safefft.log10(x), 0)", [0, 0.5 / LN10]),
    ([0.0, 1], "x.rsqrt()", "torch.where(x != 0, safefft.rsqrt(x), 0)",
     "torch.where(x != 0, safefft.rsqrt(x), 0)", [0, -0.5]),
    ([0.0, 1], "x ** -2", "torch.where(x != 0, safefft.pow(x, -2), 0)",
     "torch.where(x != 0, safefft.pow(x, -2), 0)", [0, -2]),
    ([0.0, 2], "torch.where(x > 0, x.reciprocal(), 0)", "safefft.reciprocal(x)",
     "torch.where(x > 0, safefft.reciprocal(x), 0)", [0, -0.25]),
    ([0.0, 2], "torch.where(x > 0, x.square() / x, 0)", "safefft.div(a, b)",
     "torch.where(x > 0, safefft.div(x.square(), x), 0)", [0, 1]),
    ([0.0, 2], "1 / x", "torch.where(b != 0, safefft.div(a, b), 0)",
     "torch.where(x != 0, safefft.div(1, x), 0)", [0, -0.25]),
    ([0j, 1], "(x / x.abs() ** 0.7).real", "safefft.compress(z, p)",
     "safefft.compress(x, 0.3).real", [0, 0.3]),
    ([0j, 1j], "(x / x.abs()).real", "safefft.sgn(z)", "safefft.sgn(x).real", [0, 1]),
    ([[0.0, 0], [0, 2]],
     "(x / x.norm(dim=1, keepdim=True))[1] + 0 * (x / x.norm(dim=1, keepdim=True))",
     "normalize(v, dim=...)", "safefft.nn.functional.normalize(x, dim=1)[1]", [[0, 0], [0.5, 0]]),
    ([0.0, 0, 0],
     ROTATE + "k = x / t; (u + t.sin() * cross(k, u) + (1 - t.cos()) * cross(k, cross(k, u)))[0]",
     "loses the limit",
     ROTATE + "(u + cross(x * safefft.sinc(t / pi), u)"
     " + safefft.sinc(t / (2 * pi)) ** 2 / 2 * cross(x, cross(x, u)))[0]",
     [0, 3, -2]),
    ([1e-40j], "safefft.angle(x, eps=0)", "larger eps= to safefft.angle",
     "safefft.angle(x, eps=1e-12)", [-1e-16]),
    ([0.0, 100], "x.exp().sum().log()", "torch.logsumexp", "x.logsumexp(0)", [0, 1]),
    ([0.0, 100], "x.exp().clamp(max=100)", "clamp before exp", "x.clamp(max=math.log(100)).exp()",
     [1, 0]),
    ([1e-4], UNIT + "(u @ v).acos()", "write safefft.vector_angle(u, v)",
     UNIT + "safefft.vector_angle(u, v)", [1]),
    ([1e-4], UNIT + "(u @ v).arcsin()", "pi / 2 - safefft.vector_angle(u, v)",
     UNIT + "pi / 2 - safefft.vector_angle(u, v)", [-1]),
    ([0.6, 1 - 2**-20, 1], "x.arccos()", "safefft.acos(x.clamp(-1, 1))",
     "safefft.acos(x.clamp(-1, 1))", [-1.25, -(2**9.5), 0]),
    ([0.6, -1, 1 + 2**-20], "x.asin()", "safefft.asin(x.clamp(-1, 1))",
     "safefft.asin(x.clamp(-1, 1))", [1.25, 0, 0]),
    ([0j, -100 + 1j], "x.sigmoid().real", "safefft.sigmoid(z)", "safefft.sigmoid(x).real",
     [0.25, 0]),
    ([0.0, 1], "x.expm1() / x", "safefft.special.exprel(x)", "safefft.special.exprel(x)", [0.5, 1]),
    ([1.0, 20], "x.tanh().arctanh()", "from before the tanh", "1 * x", [1, 1]),
    ([0.5, 1], "x.atanh()", "torch.where(x.abs() < 1, x, 0).atanh()",
     "torch.where(x.abs() < 1, x, 0).atanh()", [4 / 3, 0]),
    # At the identity, f(A) has the derivative f'(1) in every symmetric direction.
    (EYE, EIGH + "(U * w @ U.T).square()[0].sum() + (U * w @ U.T).square()[1]", "eigvalsh",
     "torch.linalg.eigvalsh((x + x.T) / 2).square()", [[2, 0], [0, 2]]),
    (EYE, EIGH + "(U * w.exp() @ U.T)[0, 1]", "map_eigenvalues(A, f)",
     "safefft.linalg.map_eigenvalues((x + x.T) / 2, torch.exp)[0, 1]",
     [[0, math.e / 2], [math.e / 2, 0]]),
    (EYE, "w, U = torch.linalg.eig(x); (U / w @ U.inverse())[0, 1].real", "or solve",
     "torch.linalg.solve(x, torch.eye(2))[0, 1]", [[0, -1], [0, 0]]),
    ([[2.0, 0, 0], [0, 1, 0], [0, 0, 1]], EIGH + "U[0, -1] * U[1, -1]", "principal_eigh(A, k)",
     "v = safefft.linalg.principal_eigh((x + x.T) / 2)[1]; v[0] * v[1]",
     [[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]]),
    (EYE, "U, S, Vh = torch.linalg.svd(x); (U * (S - 0.5).relu() @ Vh)[0, 1]",
     "map_singular_values(A, f)",
     "safefft.linalg.map_singular_values(x, lambda s: (s - 0.5).relu())[0, 1]",
     [[0, 0.75], [0.25, 0]]),
    (EYE, "U, S, V = x.svd(); (U * S @ V.T).square()", "svdvals",
     "torch.linalg.svdvals(x).square()", [[2, 0], [0, 2]]),
    # Near 0 the mask is z itself; along the real axis it is tanh.
    *[([0j, 1], mask, "safefft.map_magnitude(z, f)",
       "safefft.map_magnitude(x, torch.tanh).real", [1, math.cosh(1) ** -2])
      for mask in POLAR_MASKS],
    ([[3.0, 4]], "x - x.std(0)", "only one sample. Pass correction=0", "x - x.std(0, correction=0)",
     [[1, 1]]),
    ([3.0], "x + torch.var_mean(x)[0]", "var_mean divides by",
     "x + torch.var_mean(x, correction=0)[0]", [1]),
    ([[3.0], [4]], "x + x.cov().trace()", "cov divides by", "x + x.cov(correction=0).trace()",
     [[1], [1]]),
    ([1e5], "x.half()", "does not fit float16, which ends at 65504", "(x / 16).half().float() * 16",
     [1]),
    ([1e30], "(x.double() ** 2).to(x).sqrt()", "keep the wider dtype", "(x.double() ** 2).sqrt()",
     [1]),
    ([1.0], "x.half().float() * 1e5", "cast back to the input's float16", "x * 1e5", [1e5]),
    ([100 + 0j, 100], "e = x.exp(); (e[0] / e.sum()).real", "(z - z.real.max()).exp()",
     "e = (x - x.real.max()).exp(); (e[0] / e.sum()).real", [0.25, -0.25]),
    ([100 + 0j, 1j], "x.exp().real", "real part of 88.7",
     "torch.complex(x.real.clamp(max=1), x.imag).exp().real", [0, cmath.exp(-1j)]),
    ([100 + 0j], "x.sinh().real", "too large for its dtype", "(x / 100).sinh().real",
     [math.cosh(1) / 100]),
    ([1.0], "x[x > 2].mean()", "empty selection", "x[x > 2].sum() / (x > 2).sum().clamp(min=1)",
     [0]),
    ([0.0, 0], "F.cross_entropy(x[None], torch.tensor([-100]))", "ignore_index",
     "F.cross_entropy(x[None], torch.tensor([0]))", [-0.5, 0.5]),
    ([300.0], "x.half() * 300", "in float32", "x.half().float() * 300", [300]),
    ([-2.0, 1], "x.lgamma()", "pole of lgamma", "x.clamp(min=0.5).lgamma()", [0, -0.5772157]),
    ([0.0, 2], "x.acosh()", "replace them before the op", "torch.where(x > 1, x, 2).acosh()",
     [0, 3**-0.5]),
    ([0.0, 0], "x.masked_fill(x == 0, -inf).softmax(0)", "torch.finfo(dtype).min",
     "x.masked_fill(x == 0, torch.finfo(x.dtype).min).softmax(0)", [0, 0]),
    ([0.0, 1], "x.masked_fill(x == 0, -inf)", "keep the masked positions out",
     "x.masked_fill(x == 0, -inf)[x != 0]", [0, 1]),
    ([0.0, 4], "Root.apply(x, False)", "guard Root.backward", "Root.apply(x, True)", [0, 0.25]),
    ([1.0, 1], "x * torch.tensor([2, math.nan])", "nan_to_num",
     "x * torch.tensor([2, math.nan]).nan_to_num()", [2, 0]),
    ([1.0], "m = torch.nn.Linear(1, 1); m.weight = torch.nn.Parameter(NAN); m(x)",
     "restart from finite weights", "m = torch.nn.Linear(1, 1); m.weight.data.fill_(2); m(x)", [2]),
    ([1.0],
     "w = torch.ones(1).half().requires_grad_(); w.grad = 0 * w.data; torch.optim.Adam([w]).step()"
     "; x * w",
     "keep the weights in float32",
     "w = torch.ones(1, requires_grad=True); w.grad = 0 * w.data; torch.optim.Adam([w]).step()"
     "; x * w",
     [1]),
    ([1e-10], "h = x * 1e-30; h * 3e38 + h * 3e38", "use a wider dtype",
     "h = x.double() * 1e-30; h * 3e38 + h * 3e38", [6e8]),
    ([1.0], "(2 * x).backward(NAN[0]); 0 * x", "Check the gradient argument",
     "(2 * x).backward(torch.ones(1)); 0 * x", [2]),
    ([0.0], "ROOT_OF_ZERO + x", "run the forward pass under trace() too", "safefft.sqrt(x) + x",
     [1]),
    ([0.0], "y = x.exp(); y += 1; y", "write out of place", "y = x.exp(); y = y + 1; y", [1]),
    ([1.0, 2], "h = 2 * x; y = torch.fft.rfft(h); h += 1; y.real", "Or use safefft.fft.rfft",
     "h = 2 * x; y = safefft.fft.rfft(h); h += 1; y.real", [4, 0]),
    ([3.0], "y = x * x; x.grad = 0 * x.data; torch.optim.SGD([x]).step(); y",
     "run the forward pass again", "x.grad = 0 * x.data; torch.optim.SGD([x]).step(); x * x", [6]),
    ([3.0], "x.mul_(2); x * x", "write inside `with torch.no_grad():`",
     "torch.no_grad()(x.mul_)(2); x * x", [12]),
    ([3.0], "x.mul_(2); x * x", "write to `t.clone()`", "x.clone().mul_(2) ** 2", [24]),
    ([3.0], "2 * x.detach()", "keep it in the graph", "2 * x", [2]),
    ([3.0], "torch.no_grad()(torch.mul)(x, 2)", "move that line out of the block",
     "torch.mul(x, 2)", [2]),
    ([2e-20], "safefft.angle(x + 2e-20j)", "pass eps=1e-23",
     "safefft.angle(x + 2e-20j, eps=1e-23)", [-2.5e19]),
    # A tone of n samples has two bins, each of size n / 2.
    (TONE, "safefft.abs_pow(safefft.fft.fft(x), 0.5)", "Pass chop=True to safefft.fft.fft,",
     "safefft.abs_pow(safefft.fft.fft(x, chop=True), 0.5)", [x / 30.5**0.5 for x in TONE]),
    (TONE, "safefft.abs_pow(torch.fft.fft(x), 0.5)", "run under safefft.patch(chop=True)",
     "safefft.patch(chop=True)(lambda: torch.fft.fft(x).abs().sqrt())()",
     [x / 30.5**0.5 for x in TONE]),
    (TONE, "safefft.log_abs(torch.fft.fft(x))", "or write safefft.fft.fft(..., chop=True)",
     "safefft.log_abs(safefft.fft.fft(x, chop=True))", [2 * x / 30.5 for x in TONE]),
    ([0j], "(x.abs() - 1) ** 2", "safefft.to_polar", "(safefft.to_polar(x).magnitude - 1) ** 2",
     [-2]),
    ([0j], "(safefft.abs_pow(x, 0.5) - 2) ** 2", "Start from small random values",
     "(safefft.abs_pow(x + 0.01, 0.5) - 2) ** 2", [-19]),
    ([1e-25, 1], "x.log()", "use safefft's op, with an eps", "safefft.log(x, eps=1e-6)",
     [1e-13, 1]),
    ([1e-25j], "safefft.angle(x, eps=0)", "Pass a larger eps= to safefft.angle",
     "safefft.angle(x, eps=1e-6)", [-1e-13]),
]
# fmt: on


def gradient(values, source, context=nullcontext):
    x = torch.tensor(values, requires_grad=True)
    outside = {"NAN": torch.tensor([[math.nan]]), "ROOT_OF_ZERO": x.sqrt()}
    *statements, last = source.split("; ")
    names = NAMES | outside | {"x": x}
    with context():
        exec("\n".join(statements), names)
        eval(last, names).sum().backward()
    return x.grad


def told(step):
    """All that `trace()` says of a step, by an error or by warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            step()
        except RuntimeError as error:
            return str(error)
    return "\n".join(str(warning.message) for warning in caught)


def is_right_in_torch(values, source, expected):
    """A later release may mend a fault, and there is then nothing to say."""
    got = gradient(values, source)
    return torch.allclose(got, torch.tensor(expected).to(got), rtol=1e-4, atol=1e-30)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("values", "faulty", "words", "mended", "expected"), CASES, ids=[case[2] for case in CASES]
)
def test_advice_works(values, faulty, words, mended, expected):
    said = told(lambda: gradient(values, faulty, safefft.trace))
    assert words in said if said else is_right_in_torch(values, faulty, expected)
    got = gradient(values, mended)
    torch.testing.assert_close(got, torch.tensor(expected).to(got), rtol=1e-4, atol=1e-30)


def documented_aliases():
    """Each function whose docstring calls it an alias, and the function that it stands for."""
    for module in torch, torch.special, torch.linalg:
        for name, function in vars(module).copy().items():
            text = function.__doc__ if inspect.isroutine(function) else None
            if found := re.search(r"Alias (?:for|of) :func:`torch\.([\w.]+)`", text or ""):
                yield name, function, operator.attrgetter(found[1])(torch)


def test_an_alias_is_its_op():
    aliases = list(documented_aliases())
    assert len(aliases) > 40
    assert not [name for name, alias, op in aliases if op_of(alias) != op_of(op)]


@pytest.mark.parametrize(
    ("alias", "op", "value"),
    [
        (torch.arccos, torch.acos, 1.0),
        (torch.Tensor.arcsin_, torch.asin, 1.0),
        (torch.ops.aten.arctanh.default, torch.atanh, 1.0),
        (torch.special.gammaln, torch.lgamma, 0.0),
    ],
)
def test_an_alias_gets_the_report_of_its_op(alias, op, value):
    x = torch.tensor([value], requires_grad=True)
    got, expected = (fault_of(lambda f=f: f(x.clone()).backward()) for f in (alias, op))
    assert (got.op, got.value, got.advice) == (op.__name__, value, expected.advice)


def test_an_infinite_exponent_is_reported():
    x = torch.tensor([0.5], requires_grad=True)
    assert fault_of(lambda: (x**math.inf).backward()).op == "pow"


@pytest.fixture
def package(tmp_path):
    """Makes a function of x that lies in an installed package."""

    def install(source):
        path = tmp_path / "site-packages" / "theirs.py"
        path.parent.mkdir()
        path.write_text(f"import torch\ndef function(x): return {source}\n")
        return runpy.run_path(str(path))["function"]

    return install


@pytest.mark.parametrize(
    ("source", "mended"),
    [
        ("x.sqrt()", [0, 0.25]),
        ("torch.where(x > 0, x.square() / x, 0)", [0, 1]),
        ("x / x", None),
        ("x.log()", None),
        ("(x - 1).sqrt()", None),
        ("x.clone().sqrt_()", None),
    ],
)
def test_the_patch_is_advised_only_where_it_mends(source, mended, package):
    function, x = package(source), torch.tensor([0.0, 4], requires_grad=True)

    def step():
        x.grad = None
        function(x).sum().backward()

    assert ("safefft.patch()" in fault_of(step).advice) == bool(mended)
    with safefft.patch():
        if mended:
            step()
            assert x.grad.tolist() == mended
        else:
            assert "safefft.patch()" not in fault_of(step).advice


def summed_phases(eps=None, clip=torch.nn.utils.clip_grad_norm_):
    """The gradient after clipping. Each element's square fits, and their sum does not."""
    z = torch.full((4000,), 1e-18j, requires_grad=True)
    with safefft.patch(eps), safefft.trace():
        z.angle().sum().backward()
    clip([z], 1.0)
    return z.grad


def test_a_sum_of_squares_that_ruins_clipping():
    clipped = pytest.approx([-(4000**-0.5)] * 4000, rel=1e-4)
    with pytest.warns(RuntimeWarning, match=r"clip_grad_norm_.*larger eps= to safefft\.patch"):
        assert not summed_phases().any()
    with pytest.warns(RuntimeWarning, match=r"Clip with safefft\.nn\.utils\.clip_grad_norm_"):
        assert summed_phases(clip=safefft.nn.utils.clip_grad_norm_).tolist() == clipped
    under_patch = safefft.patch()(lambda *args: torch.nn.utils.clip_grad_norm_(*args))
    with pytest.warns(RuntimeWarning, match=r"patch\(\) puts it in the place of torch's"):
        assert summed_phases(clip=under_patch).tolist() == clipped
    with pytest.warns(RuntimeWarning, match="lie under its eps"):
        assert summed_phases(1e-12).tolist() == clipped


@pytest.mark.filterwarnings("error")
def test_zeros_that_are_no_fault_get_no_warning():
    for source in "x**2", "x.abs()", "(x + 0j).abs() ** 2", "(x + torch.arange(2) * 1j).abs()":
        assert not gradient([0.0, 0], source, safefft.trace).any()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (HALF + "(lambda: (x @ x).log10())()", "in float32"),
        (HALF + "(lambda: (x @ x).float().log10())()", "in float32"),
        (HALF + "(lambda: (x.detach() @ x.detach()).log10())() + x", "in float32"),
        ("1 / (x.half() * x.half())", "in float32"),
        ("(x.half() ** 2).rsqrt()", "in float32"),
        ("(x * x - x).log10()", "input is wrong"),
        ("(x.detach() - 1).log() + x", "input is wrong"),
        ("t = x * 0; t / t.sin()", "1 / safefft.sinc(t / pi)"),
        ("t = x * 0; t.sin() / t", "safefft.sinc(t / pi) for sin(t) / t"),
        ("t = x * 0; torch.where(t != 0, t / t.sin(), 1)", "1 / safefft.sinc(t / pi)"),
    ],
)
def test_no_advice_to_hide_a_wrong_value(source, words):
    advice = fault_of(lambda: gradient([1e-4], source)).advice
    assert words in advice
    assert not re.search("log_abs|clamp|where|mask", advice)


def all_advice():
    """Each run of words in advice.py, and in the constants of the tracer's other files."""
    for path in Path(safefft.__path__[0], "_trace").glob("*.py"):
        tops = ast.parse(path.read_text()).body
        tops = [top for top in tops if path.stem == "advice" or isinstance(top, ast.Assign)]
        nodes = [node for top in tops for node in ast.walk(top)]
        docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and node not in docstrings
            if is_text and str(node.value).count(" ") > 3:
                yield node.value


def test_no_advice_goes_untried(package):
    function = package("x.sqrt()")
    steps = [lambda c=case: gradient(*c[:2], safefft.trace) for case in CASES]
    steps.append(safefft.trace()(lambda: function(torch.zeros((), requires_grad=True)).backward()))
    steps.append(lambda: gradient([1e38] * 20, "x.cumsum(0)", safefft.trace))
    steps.append(lambda: gradient([1.0], "x.argmax()", safefft.trace))
    messages = list(map(told, steps))
    needless = [case[2] for case, said in zip(CASES, messages, strict=False) if not said]
    said = "\n".join([*messages, safefft.why_no_grad(torch.ones(1))])
    patterns = {text: re.sub(r"\\{\w*\\}", ".*", re.escape(text)) for text in all_advice()}
    assert len(patterns) > 40
    untried = [text for text, pattern in patterns.items() if not re.search(pattern, said)]
    assert not [text for text in untried if not any(words in text for words in needless)]


@pytest.mark.skipif(sys.platform == "win32", reason="such a name is not allowed there")
def test_a_replay_quotes_names_as_text_and_loads_only_tensors(tmp_path):
    name = f"a\n__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()\r# coding: utf-7"
    x = torch.zeros(3, 99, requires_grad=True)
    code = compile("x.add(3e38).cumsum(1).cumsum(0).sum().backward()", name, "exec")
    error = fault_of(lambda: exec(code, {"x": x}), replay_dir=tmp_path / "it's here")
    with pytest.raises(AssertionError, match="not finite"):
        runpy.run_path(error.replay)
    assert not (tmp_path / "ran").exists()
    assert shlex.split(str(error).rpartition("Replay: ")[2]) == ["python", error.replay]
    assert "weights_only=True" in Path(error.replay).read_text()
