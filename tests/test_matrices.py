"""Functions of matrices, at the points where torch's decompositions have no gradient."""

import functools
import math

import pytest
import scipy.linalg
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import jvp, vmap
from torch.utils.flop_counter import FlopCounterMode

from safefft._matrices import functions
from safefft.linalg import map_eigenvalues, map_singular_values, principal_eigh

from .nn.catalog import assert_near
from .table import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:ComplexHalf")

GAPS = [10.0**-i for i in range(2, 13)]
TIES = [[1, 1, 1], [0, 0, 0], [2, 2, 0.5], [1, 0, 0], [2, 1, 0]]
NEAR_TIES = [values for gap in GAPS for values in ([1, 1 + gap, 2], [0, gap, 1], [gap, 2 * gap, 1])]
SIGNED = [[-1, 1, 1], [-1, -1, 0]]
SHAPES = [(3, 3), (4, 3), (3, 5)]
NARROW = {torch.float64: torch.float32, torch.complex128: torch.complex64}

each_dtype = pytest.mark.parametrize("dtype", NARROW, ids=["real", "complex"])
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def basis(count, size, dtype):
    return torch.linalg.qr(torch.randn(count, size, 3, dtype=dtype)).Q


def with_values(values, dtype, shape=None):
    """Diagonal matrices, and then rotated ones, whose ties are inexact. Hermitian by default."""
    values = torch.tensor(values, dtype=dtype)
    m, n = shape or (3, 3)
    u = basis(len(values), m, dtype)
    v = basis(len(values), n, dtype) if shape else u
    diagonal = torch.nn.functional.pad(values.diag_embed(), (0, n - 3, 0, m - 3))
    return torch.cat([diagonal, u * values[:, None] @ v.mH])


def hermitian(a):
    return (a + a.mH) / 2


def eye(a):
    return torch.eye(a.shape[-1], dtype=a.dtype)


def shrink(values, by=0.5):
    return (values - by).relu()


def principal_part(a, k=1):
    w, u = principal_eigh(a, k)
    return u * w[..., None, :] @ u.mH


def assert_each_near(got, expected, tolerance):
    """The gradient of each matrix in a batch, relative to its own size, or else to 1."""
    error = (got - expected).abs().amax((-2, -1)) / expected.abs().amax((-2, -1)).clamp(min=1)
    assert error.max() < tolerance, error


# Each f, and the same function of a matrix with no decomposition.
OF_EIGENVALUES = {
    "exp": (torch.exp, torch.linalg.matrix_exp),
    "square": (torch.square, lambda a: a @ a),
    "inverse": (lambda w: 1 / (w + 1.5), lambda a: (a + 1.5 * eye(a)).inverse()),
    "cancelling": (lambda w: 1 - (-w).exp(), lambda a: eye(a) - (-a).matrix_exp()),
    "offset": (lambda w: 100 + w**3, lambda a: 100 * eye(a) + a @ a @ a),
}
OF_SINGULAR_VALUES = {
    "relu": (torch.relu, lambda a: a * 1),
    "abs": (torch.abs, lambda a: a * 1),
    "cube": (lambda s: s**3, lambda a: a @ a.mH @ a),
    "Tikhonov": (lambda s: s / (s * s + 0.1), lambda a: a @ (a.mH @ a + 0.1 * eye(a)).inverse()),
}
FUNCTIONS = {
    "map_eigenvalues": lambda a: map_eigenvalues(a, torch.tanh),
    "map_singular_values": lambda a: map_singular_values(a, torch.tanh),
    "principal_eigh": principal_part,
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


@pytest.fixture(params=["by derivatives", "by chords"])
def either_way(request, monkeypatch):
    """The second is how a compiled or exported graph finds the slopes."""
    if request.param == "by chords":
        monkeypatch.setattr(functions, "points_of", lambda *_: None)


def assert_like(ours, exact, a):
    grad = torch.randn_like(a)
    expected = evaluate(exact, [a], grad)
    for dtype, tolerance in (a.dtype, 1e-7), (NARROW[a.dtype], 1e-3):
        x, g = a.to(dtype), grad.to(dtype)
        for got, wanted in zip(evaluate(ours, [x], g), expected, strict=True):
            assert got.dtype == dtype
            assert_each_near(got, wanted, tolerance)
        assert_each_near(jvp(ours, (x,), (g,))[1], jvp(exact, (a,), (grad,))[1], tolerance)


@each_dtype
@pytest.mark.parametrize("name", OF_EIGENVALUES)
def test_eigenvalues_against_a_closed_form(name, dtype, either_way):
    f, exact = OF_EIGENVALUES[name]
    a = with_values(TIES + NEAR_TIES + SIGNED, dtype)
    assert_like(lambda a: map_eigenvalues(a, f), lambda a: exact(hermitian(a)), a)


@each_dtype
@each_shape
@pytest.mark.parametrize("name", OF_SINGULAR_VALUES)
def test_singular_values_against_a_closed_form(name, shape, dtype, either_way):
    f, exact = OF_SINGULAR_VALUES[name]
    a = with_values(TIES + NEAR_TIES, dtype, shape)
    assert_like(lambda a: map_singular_values(a, f), exact, a)


def test_values_against_scipy():
    a = torch.randn(5, 5, dtype=torch.complex128)
    psd = a @ a.mH
    assert_near(map_eigenvalues(psd, torch.log), torch.tensor(scipy.linalg.logm(psd.cpu())), 1e-12)
    unitary = torch.tensor(scipy.linalg.polar(a[:3].cpu())[0])
    assert_near(map_singular_values(a[:3], torch.sign), unitary, 1e-12)
    w, u = map(torch.tensor, scipy.linalg.eigh(psd.cpu(), subset_by_index=(3, 4)))
    assert_near([principal_eigh(psd, 2)[0], principal_part(psd, 2)], [w, u * w @ u.mH], 1e-12)


def check_at(function, a):
    """`gradcheck` takes a pass for each element, so the batch shares one change and one result."""
    change, grad = torch.zeros_like(a[0], requires_grad=True), torch.randn_like(a)
    assert gradcheck(lambda x: (function(a + x) * grad).sum(0), change, check_forward_ad=True)
    narrow = a.to(NARROW[a.dtype])
    got = evaluate(function, [narrow], grad.to(narrow.dtype))[1]
    assert_each_near(got, evaluate(function, [a], grad)[1], 1e-3)


@each_dtype
@pytest.mark.parametrize("f", [torch.tanh, functools.partial(shrink, by=0.7)])
def test_gradcheck_at_ties_of_eigenvalues(f, dtype):
    check_at(lambda a: map_eigenvalues(a, f), with_values(TIES + NEAR_TIES + SIGNED, dtype))


@each_dtype
@each_shape
@pytest.mark.parametrize("f", [lambda s: 1 - (-s).exp(), functools.partial(shrink, by=0.7)])
def test_gradcheck_at_ties_of_singular_values(f, shape, dtype):
    check_at(lambda a: map_singular_values(a, f), with_values(TIES + NEAR_TIES, dtype, shape))


@each_dtype
def test_gradcheck_at_ties_among_the_other_eigenvalues(dtype):
    values = [[x, x + gap, 2] for x in (0, 1) for gap in (0, *GAPS)]
    check_at(principal_part, with_values(values, dtype))


@each_dtype
@pytest.mark.parametrize("k", [1, 3])
def test_the_vectors_have_the_derivatives_of_their_phase_too(k, dtype):
    a = torch.randn(3, 3, dtype=dtype, requires_grad=True)
    assert gradcheck(lambda a: principal_eigh(a, k), a, check_forward_ad=True)
    assert gradgradcheck(lambda a: principal_eigh(a, k), a, fast_mode=True)


def test_a_tie_beside_a_returned_value_passes_no_gradient():
    a = torch.tensor([0.0, 2, 2 + 2e-7]).diag()
    grad = evaluate(lambda a: principal_eigh(a)[1], [a])[1]
    assert grad.abs().flatten().tolist() == pytest.approx([0, 0, 0.25, 0, 0, 0, 0.25, 0, 0])
    assert not evaluate(lambda a: principal_eigh(a)[1], [a * 0])[1].any()


def test_known_answers():
    thresholded = evaluate(lambda a: map_singular_values(a, shrink)[0, 1], [torch.eye(2)])[1]
    assert thresholded.tolist() == [[0, 0.75], [0.25, 0]]
    whitened = evaluate(lambda a: map_eigenvalues(a, torch.rsqrt), [torch.eye(2)])[1]
    assert whitened.tolist() == [[-0.5, -0.5], [-0.5, -0.5]]


@pytest.mark.parametrize(
    ("f", "a", "b"),
    [
        (shrink, 0.4995, 0.501),  # a kink between close values
        (lambda w: torch.nn.functional.softshrink(w, 1e-4), -2e-4, 2e-4),
        (lambda w: (w + 1e-6).rsqrt(), 1e-5, 1e-4),  # steep, far under the norm
        (lambda w: 1000 + (1000 * w).tanh(), -1e-3, 1e-3),
        (lambda w: ((w - 0.25).abs() < 0.05) * w, 0, 0.5),  # a band between them
        (torch.reciprocal, -0.5, 0.5),
    ],
)
def test_the_slope_is_the_quotient_where_f_is_not_straight(f, a, b, either_way):
    values = torch.tensor([a, b, 1])
    rise, run = (x.diff()[0].item() for x in (f(values.double()), values.double()))
    grad = evaluate(lambda x: map_eigenvalues(x, f)[0, 1], [values.diag()])[1]
    assert 2 * grad[0, 1].item() == pytest.approx(rise / run, rel=1e-3)


@each_dtype
@pytest.mark.parametrize("scale", [1e-25, 1e25])
@pytest.mark.parametrize("shape", [None, (4, 3)])
def test_the_scale_does_not_matter(shape, scale, dtype, either_way):
    a = with_values(TIES + NEAR_TIES, dtype, shape)
    function, grad = map_singular_values if shape else map_eigenvalues, torch.randn_like(a)
    expected = evaluate(lambda a: function(a, torch.tanh), [a], grad)[1]
    a, grad = (x.to(NARROW[dtype]) for x in (a * scale, grad))
    got = evaluate(lambda a: function(a, lambda x: (x / scale).tanh() * scale), [a], grad)[1]
    assert_each_near(got, expected, 1e-3)


@each_dtype
@pytest.mark.parametrize("shape", [None, *SHAPES], ids=str)
def test_parameters_and_second_derivatives(shape, dtype):
    mapping = map_singular_values if shape else map_eigenvalues

    def function(a, gain, threshold):
        return mapping(a, lambda x: gain * shrink(x, threshold) ** 2 + (gain * x).tanh())

    def inputs(values):
        a = with_values(values, dtype, shape)
        gain, threshold = torch.tensor(0.8).double(), 0.6 + 0.2 * torch.rand(len(a), 1).double()
        return [x.requires_grad_() for x in (a, gain, threshold)]

    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(function, inputs(TIES), check_forward_ad=True, **options)
    values = inputs([[0.2, 0.4, 2], [1, 1.01, 3], [1, 1 + 1e-6, 1 + 2e-6], *TIES])
    assert gradgradcheck(function, values, check_fwd_over_rev=True, **options)


@each_dtype
def test_second_derivatives_where_f_is_flat(dtype):
    a = with_values([[0.1, 0.3, 2]], dtype).requires_grad_()
    for function in map_eigenvalues, map_singular_values:
        assert gradgradcheck(functools.partial(function, f=shrink), a, fast_mode=True)


def test_f_may_be_a_module_or_work_in_place():
    a = with_values(TIES + SIGNED, torch.float64)
    expected = evaluate(lambda a: map_eigenvalues(a, torch.nn.functional.silu), [a])
    got = evaluate(lambda a: map_eigenvalues(a, torch.nn.SiLU(inplace=True)), [a])
    torch.testing.assert_close(got, expected)


@each_function
@each_dtype
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_nan_stays_nan_and_spoils_no_other_matrix(function, dtype, bad):
    a = torch.randn(3, 4, 4, dtype=dtype)
    expected = evaluate(function, [a])
    a[1, 0, 3] = bad
    for got, wanted in zip(evaluate(function, [a]), expected, strict=True):
        assert got[1].isnan().all()
        torch.testing.assert_close(got[::2], wanted[::2])


@each_function
@each_dtype
@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3, 3), (1, 1), (2, 1, 2, 2)])
def test_empty_and_small_batches(function, shape, dtype):
    value, grad = evaluate(function, [torch.randn(shape, dtype=dtype)])
    assert value.shape == grad.shape == shape
    assert grad.isfinite().all()


def test_empty_matrices():
    for function, shape in (map_eigenvalues, (2, 0, 0)), (map_singular_values, (2, 0, 3)):
        results = evaluate(functools.partial(function, f=torch.tanh), [torch.ones(shape)])
        assert [x.shape for x in results] == [shape] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.complex32])
def test_half_precision_is_computed_in_float32(dtype):
    wide = torch.complex64 if dtype.is_complex else torch.float32
    a = torch.randn(4, 3, 3, dtype=wide).to(dtype)
    for function in *list(FUNCTIONS.values())[:2], lambda a: principal_eigh(a)[1]:
        got, expected = evaluate(function, [a]), evaluate(function, [a.to(wide)])
        assert [x.dtype for x in got] == [dtype] * 2
        assert_near([x.to(wide) for x in got], expected, torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", NARROW.values())
def test_autocast_rounds_nothing(dtype):
    a = torch.randn(4, 3, 3, dtype=dtype)
    for function in *list(FUNCTIONS.values())[:2], lambda a: principal_eigh(a)[1]:
        with torch.autocast(a.device.type):
            got = evaluate(function, [a])
        torch.testing.assert_close(got, evaluate(function, [a]))


@each_function
def test_views_are_read_rightly_and_left_alone(function):
    a = torch.randn(3, 3, dtype=torch.complex128)
    view, before = a.mH.expand(2, 3, 3), a.clone()
    expected = evaluate(function, [view.resolve_conj().contiguous()])
    torch.testing.assert_close(evaluate(function, [view]), expected)
    assert torch.equal(a, before)


@each_function
def test_complex_values_under_a_dispatch_mode(function):
    a = torch.randn(2, 3, 3, dtype=torch.complex128)
    with FlopCounterMode(display=False):
        got = evaluate(function, [a])
    torch.testing.assert_close(got, evaluate(function, [a]))


@each_function
@pytest.mark.filterwarnings("ignore:Anomaly")
def test_no_nan_arises_on_the_way(function):
    with torch.autograd.detect_anomaly():
        assert evaluate(function, [with_values(TIES, torch.complex64)])[1].isfinite().all()


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(0.8, dtype=torch.float64))

    def forward(self, a):
        y = map_singular_values(a, lambda s: (self.gain * s).tanh())
        return map_eigenvalues(a, lambda w: (self.gain * w).exp()) + y + principal_eigh(a)[0].sum()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["compile", "export", "strict export"])
def test_graphs_keep_the_limit_and_the_parameters(how, tmp_path):
    a, layer = with_values(TIES, torch.float64), Layer()
    if how == "compile":
        graph = torch.compile(layer, fullgraph=True, backend="aot_eager")
    else:
        program = torch.export.export(layer, (torch.randn_like(a),), strict=how != "export")
        torch.export.save(program, tmp_path / "layer.pt2")
        graph = torch.export.load(tmp_path / "layer.pt2").module()

    def gradients(module):
        x = a.clone().requires_grad_()
        return torch.autograd.grad(module(x).sin().sum(), [x, *module.parameters()])

    torch.testing.assert_close(gradients(graph), gradients(layer))


def test_vmap_over_a_parameter():
    a, thresholds = with_values(TIES, torch.float64, (4, 3)), torch.tensor([0.3, 0.7]).double()

    def gradient(threshold):
        f = functools.partial(shrink, by=threshold)
        return torch.func.grad(lambda a: map_singular_values(a, f).sin().sum())(a)

    torch.testing.assert_close(
        vmap(gradient)(thresholds), torch.stack([*map(gradient, thresholds)])
    )


@pytest.mark.parametrize("function", [map_eigenvalues, map_singular_values])
@pytest.mark.parametrize(
    "f",
    [
        lambda w: w / w.sum(),
        lambda w: w / w.amax(-1, keepdim=True),
        lambda w: w - w.amin(-1, keepdim=True),
        lambda w: w * w.softmax(-1),
        lambda w: w.cumsum(-1),
        lambda w: w / w.sum(0),
    ],
)
def test_an_f_that_mixes_the_values_is_refused(function, f, on_a_cpu):
    for a in torch.eye(2).expand(2, 2, 2), torch.randn(3, 4, 4, requires_grad=True):
        for call in function, vmap(function, (0, None)):
            with pytest.raises(ValueError, match=r"^linalg.*f must be elementwise"):
                call(a if call is function else a[None], f)


@pytest.mark.parametrize("name", ["eigh", "svd"])
@pytest.mark.parametrize("scale", [1e-40, 1e-25, 1e37])
def test_the_solver_gets_numbers_near_1(name, scale, monkeypatch):
    """A GPU's does not converge on tiny ones."""
    solver, peaks = getattr(torch.linalg, name), []

    def watched(a, **options):
        peaks.extend(a.abs().amax((-2, -1)).tolist())
        return solver(a, **options)

    monkeypatch.setattr(torch.linalg, name, watched)
    a = hermitian(torch.randn(2, 3, 3, dtype=torch.complex64)) * torch.tensor([[[scale]], [[1]]])
    got = (map_eigenvalues if name == "eigh" else map_singular_values)(a, torch.clone)
    assert 1e-3 < min(peaks) <= max(peaks) < 10
    assert_near([*got], [*a], 1e-3)


def test_a_device_with_no_solver_borrows_the_cpus(monkeypatch):
    """As an Apple GPU must for `eigh` before torch 2.14."""
    solver, devices = torch.linalg.eigh, []

    def lacking(a):
        devices.append(a.device.type)
        if len(devices) == 1:
            raise NotImplementedError("The operator 'aten::_linalg_eigh' is not implemented")
        return solver(a)

    monkeypatch.setattr(torch.linalg, "eigh", lacking)
    a = hermitian(torch.randn(3, 3))
    assert_near(map_eigenvalues(a, torch.exp), a.matrix_exp(), 1e-5)
    assert devices == [a.device.type, "cpu"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: map_eigenvalues(a[:2], torch.exp), r"A must be a square matrix.*\(2, 3\)"),
        (lambda a: principal_eigh(a[:2]), r"A must be a square matrix.*\(2, 3\)"),
        (lambda a: map_singular_values(a[0], shrink), r"A must be a matrix.*\(3,\)"),
        (lambda a: map_eigenvalues(a.tolist(), shrink), "A must be a tensor"),
        (lambda a: map_eigenvalues(a, 2), "f must be callable"),
        (lambda a: map_eigenvalues(a, torch.sum), r"f must be elementwise.*\(3,\) to \(\)"),
        (lambda a: map_singular_values(a, torch.diag), "f must be elementwise"),
        (lambda a: map_eigenvalues(a, lambda w: w * 1j), "result of f must be real"),
        (lambda a: map_eigenvalues(a, lambda w: 1.0), "result of f must be a tensor"),
        (lambda a: map_singular_values(a, torch.exp), r"f\(0\) must be 0, got 1"),
        (lambda a: map_singular_values(a, torch.reciprocal), r"f\(0\) must be 0, got inf"),
        (lambda a: vmap(lambda a: map_singular_values(a, torch.cos))(a[None]), r"f\(0\) must be"),
        (lambda a: principal_eigh(a, 0), "k must be from 1 to the size of A, 3, got 0"),
        (lambda a: principal_eigh(a, 4), "k must be from 1 to the size of A, 3, got 4"),
        (lambda a: principal_eigh(a, 1.5), "k must be an integer"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=f"^linalg.*{message}"):
        call(torch.eye(3))
