"""Every transform against scipy, and its gradient against torch's in float64."""

import inspect
import re

import numpy as np
import pytest
import scipy.fft
import torch
from torch.autograd import gradcheck, gradgradcheck

import safefft

from ..conftest import DEVICE
from ..table import evaluate

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")

KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
NAMES = [kind + suffix for kind in KINDS for suffix in ("", "2", "n")]
each_transform = pytest.mark.parametrize("name", NAMES)

# (shape, sizes, dims): odd, even, prime and unit lengths, padded and cropped, in any order.
ONE = [((3, n), None, -1) for n in (2, 3, 8, 13)] + [
    ((3, 1), 1, -1),
    ((3, 1), 4, 1),
    ((7, 2), 4, 0),
    ((4, 2, 3), 9, -3),
    ((0, 6), None, -1),
    ((2, 0), 3, -1),
]
MANY = [
    ((2, 5, 6), None, (-2, -1)),
    ((2, 4, 7), None, (2, 0)),
    ((3, 5, 6), (8, 3), (-1, 1)),
    ((3, 5, 6), (2, 11), (0, 1)),
    ((3, 1, 1), (1, 1), (1, 2)),
    ((0, 3, 4), None, (1, 2)),
]
ANY = [*MANY, ((3, 4, 5), None, None), ((3, 4, 5), (2, 4, 6), (1, 2, 0)), ((3, 4), (5,), (0,))]


def cases(name):
    return {"2": MANY, "n": ANY}.get(name[-1], ONE)


def dtypes(name):
    real_only = name.startswith(("rfft", "ihfft"))
    return [torch.float64] if real_only else [torch.float64, torch.complex128]


def test_all_names_are_there_with_torchs_arguments():
    names = [name for name in dir(torch.fft) if "fft" in name and name[0] != "_"]
    assert sorted(safefft.fft.__all__) == sorted([*names, "dct", "idct", "dctn", "idctn"])
    for name in NAMES:
        documented = re.search(r"\((.*)\) -> Tensor", getattr(torch.fft, name).__doc__)[1]
        parameters = inspect.signature(getattr(safefft.fft, name)).parameters
        assert [p for p in parameters if p not in ("centered", "chop")] == re.findall(
            r"\b[a-z]+\b", documented
        )


@each_transform
@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
def test_against_scipy_and_torch(name, norm):
    for shape, sizes, dims in cases(name):
        for dtype in dtypes(name):
            x = torch.randn(shape, dtype=dtype)  # as a spectrum, not Hermitian

            def call(library, x, sizes=sizes, dims=dims):
                return getattr(library.fft, name)(x, sizes, dims, norm)

            got = call(safefft, x)
            np.testing.assert_allclose(
                got.numpy(force=True), call(scipy, x.cpu().numpy()), atol=1e-12
            )
            grad = torch.randn_like(got)
            _, gradient = evaluate(lambda x: call(safefft, x), [x], grad)
            if x.numel():
                _, expected = evaluate(lambda x: call(torch, x.cpu()), [x], grad.cpu())
                torch.testing.assert_close(gradient, expected)
            assert gradient.shape == x.shape


@each_transform
@pytest.mark.parametrize("length", [4, 5])
def test_gradcheck_and_the_adjoint_identity(name, length):
    def call(x):
        return getattr(safefft.fft, name)(x, (3, length) if name[-1] in "2n" else length)

    for dtype in dtypes(name):
        x = torch.randn(2, 4, dtype=dtype, requires_grad=True)
        modes = ("check_forward_ad", "check_batched_grad", "check_batched_forward_grad")
        assert gradcheck(call, x, **dict.fromkeys(modes, True), fast_mode=True)
        assert gradgradcheck(call, x, check_fwd_over_rev=True, fast_mode=True)
        grad = torch.randn_like(call(x))
        y, pulled = evaluate(call, [x], grad)
        torch.testing.assert_close((grad.conj() * y).real.sum(), (pulled.conj() * x).real.sum())


@each_transform
def test_layouts(name):
    base = torch.randn(5, 6, 4, dtype=dtypes(name)[-1])
    for x in (base.permute(2, 0, 1), base[:1].expand(3, 6, 4), base[..., ::2], base.conj()):
        before = x.clone()
        got = evaluate(getattr(safefft.fft, name), [x])
        expected = evaluate(lambda x: getattr(torch.fft, name)(x.cpu()).to(DEVICE), [before])
        torch.testing.assert_close(got, expected)
        assert torch.equal(x, before)


@each_transform
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16, torch.complex32], ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_gives_the_float32_result(name, half, autocast):
    if half.is_complex and len(dtypes(name)) == 1:
        half = torch.float16
    full = torch.complex64 if half.is_complex else torch.float32
    x = torch.randn(3, 600, dtype=full).to(half)
    with torch.autocast(DEVICE.type, enabled=autocast):
        value, gradient = evaluate(getattr(safefft.fft, name), [x])
    expected = evaluate(getattr(safefft.fft, name), [x.to(full)])
    assert gradient.dtype == half
    torch.testing.assert_close(
        (value, gradient.to(full)), (expected[0], expected[1].to(half).to(full))
    )
    assert value.dtype in (torch.float32, torch.complex64)


@each_transform
def test_nothing_is_saved(name):
    saved = []
    x = torch.randn(4, 6, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x):
        y = getattr(safefft.fft, name)(x, (7, 3) if name[-1] in "2n" else 9)
    assert y.requires_grad
    assert not saved
    y.mul_(2).real.sum().backward()


def test_the_input_may_be_edited_afterwards():
    def function(x):
        h = 2 * x
        h += safefft.fft.irfft(safefft.fft.rfft(h))
        return h.sum()

    torch.testing.assert_close(evaluate(function, [torch.randn(16)])[1], torch.full((16,), 4.0))


def test_an_empty_batch():
    assert safefft.fft.rfft(torch.zeros(0, 512)).shape == (0, 257)


def test_integers_and_out():
    out = torch.empty(0, dtype=torch.complex64)
    assert safefft.fft.rfft(torch.tensor([1, 0, 0, 0]), out=out) is out
    assert out.tolist() == [1, 1, 1]


def test_shifts_and_frequencies():
    x = torch.randn(3, 4, dtype=torch.complex64).to(torch.complex32)
    for name in ("fftshift", "ifftshift"):
        expected = getattr(scipy.fft, name)(x.cfloat().cpu().numpy())
        np.testing.assert_equal(getattr(safefft.fft, name)(x).cfloat().cpu().numpy(), expected)
    for name in ("fftfreq", "rfftfreq"):
        got = getattr(safefft.fft, name)(7, 0.5, dtype=torch.float64)
        np.testing.assert_allclose(got.cpu(), getattr(scipy.fft, name)(7, 0.5))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("rfft", {"input": torch.ones(3) * 1j}, "rfft expects a real input"),
        ("fft", {"input": [1.0]}, "input must be a tensor"),
        ("fft", {"n": 0}, r"Invalid number of data points \(0\) specified by n"),
        ("fft", {"n": -1}, "specified by n"),
        ("fft", {"n": 2.5}, "n must be an integer"),
        ("fft", {"dim": 2}, "dim=2, but input has 2 dimensions"),
        ("fft", {"norm": "unit"}, "norm must be"),
        ("fft", {"out": torch.ones(1)}, "out is torch.float32"),
        ("irfft", {"input": torch.ones(1)}, "specified by the input's shape"),
        ("fft2", {"dim": (1, -1)}, "dims must be unique"),
        ("fftn", {"s": (1, 2, 3)}, "s has 3 sizes"),
        ("fftn", {"s": (2,), "dim": (0, 1)}, "same length"),
        ("rfftn", {"dim": ()}, "at least one axis"),
    ],
)
def test_bad_input_is_a_clear_error(name, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        getattr(safefft.fft, name)(**{"input": torch.ones(3, 4), **arguments})
