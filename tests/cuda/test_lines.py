"""The GPU's own real and cosine transforms on the emulator, against scipy and torch in float64."""

import functools

import pytest
import scipy.fft
import torch

import safefft
from bench.steps import training_step

from ..table import evaluate
from .route import count
from .scenario import CPU, as_on_a_gpu

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")

REAL_KINDS = ["rfft", "irfft", "hfft", "ihfft"]
NORMS = ["backward", "ortho", "forward"]
LAYOUTS = {
    "dense": lambda x: x,
    "channels last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "transposed": lambda x: x.mT.contiguous().mT,
    "reversed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "every other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "misaligned": lambda x: torch.constant_pad_nd(x, [1, 0] * 4)[1:, 1:, 1:, 1:],
    "expanded": lambda x: x[:1, :, :1].expand(x.shape),
    "conjugated": lambda x: x.conj(),
}


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with CPU:
        yield


def wide(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def error(got, expected):
    return ((wide(got) - expected).norm() / expected.norm()).item()


def input_of(name, *shape):
    return torch.randn(shape, dtype=torch.complex64 if name[:2] in ("ir", "hf") else torch.float32)


def check(device, name, x, *args, layout=lambda x: x):
    """As exact as torch's float32, with the same strides, and by our kernels alone."""
    ours, theirs = (getattr(m.fft, name) for m in (safefft, torch))
    x, before = layout(x), layout(x).clone()
    value = torch.from_numpy(getattr(scipy.fft, name)(wide(x).numpy(force=True), *args))
    grad = torch.randn_like(theirs(x, *args)).contiguous()
    grad = layout(grad) if grad.ndim == 4 else grad
    expected = value, evaluate(lambda x: theirs(x, *args), [wide(x)], wide(grad))[1]
    device.launches.clear()
    got, peer = (evaluate(lambda x, f=f: f(x, *args), [x], grad) for f in (ours, theirs))
    assert device.has_launched("Transformer")
    assert not device.has_launched("Weigh")
    for a, b, exact in zip(got, peer, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert error(a, exact) <= max(1.5 * error(b, exact), 1.5e-7)
    assert got[0].is_contiguous() or not peer[0].is_contiguous()
    assert torch.equal(x, before)


@pytest.mark.parametrize("name", REAL_KINDS)
@pytest.mark.parametrize("norm", NORMS)
def test_each_norm_padded_and_cropped(emulated, name, norm):
    for length in 1, 7, 9, 16, 21:
        check(emulated, name, input_of(name, 3, 7, length), 16, -1, norm)
        check(emulated, name + "2", input_of(name, 3, 24 - length, length), (16, 16), (1, 2), norm)


@pytest.mark.parametrize("name", REAL_KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_and_dimension(emulated, name, layout):
    for dims in [3], [1], [2, 3], [3, 1], [1, 2, 3]:
        shape = [2, 3, 3, 5]
        for d in dims:
            shape[d] = 9 if d == dims[-1] and name in ("irfft", "hfft") else 16
        check(emulated, name + "n", input_of(name, *shape), None, dims, layout=LAYOUTS[layout])


def test_more_scattered_dimensions_than_a_kernel_takes(emulated):
    x = torch.randn(3, 3, 3, 3, 3, 16)[1:, 1:, 1:, 1:, 1:]
    check(emulated, "rfft", x)


def check_size(device, size):
    check(device, "rfft", torch.randn(5, size))
    if size <= 1024:
        check(device, "rfft2", torch.randn(2, size, 16))
    x = torch.randn(3, size)
    for name in "dct", "idct":
        expected = torch.from_numpy(getattr(scipy.fft, name)(wide(x).numpy()))
        assert error(getattr(safefft.fft, name)(x), expected) < 2e-7


def test_another_size(emulated):
    """tests/release has them all."""
    check_size(emulated, 320)


def test_the_imaginary_parts_of_dc_and_nyquist(emulated):
    z = safefft.fft.rfft(torch.randn(3, 16))
    assert not z.imag[:, ::8].any()
    expected = safefft.fft.irfft(z)
    z.imag[:, ::8] = torch.tensor([torch.nan, torch.inf])
    assert torch.equal(safefft.fft.irfft(z), expected)


def test_half_precision_is_read_and_written_as_it_is(emulated):
    x, grad = torch.randn(3, 13).bfloat16(), torch.randn(3, 9, dtype=torch.complex64)
    value, gradient = evaluate(lambda x: safefft.fft.rfft(x, 16), [x], grad)
    expected = evaluate(lambda x: torch.fft.rfft(x, 16), [wide(x)], wide(grad))
    assert error(value, expected[0]) < 2e-7
    torch.testing.assert_close(gradient, expected[1].bfloat16())


def test_a_second_derivative(emulated):
    def penalty(library, x):
        size = library.fft.rfft2(x, (16, 16)).abs().pow(3).sum()
        return torch.autograd.grad(size, x, create_graph=True)[0].square().sum()

    x = torch.randn(2, 11, 13)
    got = evaluate(functools.partial(penalty, safefft), [x])[1]
    assert error(got, evaluate(functools.partial(penalty, torch), [wide(x)])[1]) < 1e-6


@pytest.mark.parametrize(("name", "size"), [("rfft", 64), ("fft", 64), ("fft", 1100)])
def test_chop_leaves_exact_zeros_at_any_scale(emulated, name, size):
    tone = torch.cos(torch.arange(size).double() * 2 * torch.pi * 5 / size).float()
    x = tone * torch.tensor([[1], [1e-30], [1e30], [0], [torch.nan]])
    x = torch.cat([x, torch.randn(1, size)])
    z, whole = (getattr(safefft.fft, name)(x, chop=chop) for chop in (True, False))
    is_kept = torch.zeros(z.shape, dtype=torch.bool)
    is_kept[4:] = is_kept[:3, [5, size - 5 if name == "fft" else 5]] = True
    assert torch.equal(z != 0, is_kept)
    torch.testing.assert_close(z[is_kept], whole[is_kept], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", ["dctn", "idctn"])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("layout", ["dense", "misaligned", "transposed"])
def test_the_cosine_transforms(emulated, name, norm, layout):
    x, grad = (LAYOUTS[layout](t) for t in torch.randn(2, 2, 3, 16, 8))
    got = evaluate(lambda x: getattr(safefft.fft, name)(x, 2, None, (2, 3), norm), [x], grad)
    left, right = (
        torch.from_numpy(getattr(scipy.fft, name)(torch.eye(n).double().numpy(), 2, None, 0, norm))
        for n in (16, 8)
    )
    assert error(got[0], left @ wide(x) @ right.T) < 2e-7
    assert error(got[1], left.T @ wide(grad) @ right) < 2e-7
    assert all(body.startswith("Transformer") for body, _ in emulated.launches)


@pytest.mark.parametrize("kernels", ["emulated", "plain"])
@pytest.mark.parametrize("sizes", [(6,), (5, 6), (4, 7), (4, 3, 6), (2, 3, 4, 6)])
def test_other_sizes_give_cufft_a_hermitian_spectrum(kernels, sizes, request, monkeypatch):
    def strictly(z, s, dims, norm):
        y = torch.fft.irfftn(z, s, dims, norm)
        torch.testing.assert_close(torch.fft.rfftn(y, s, dims, "backward") / y[0].numel(), z)
        return y

    z = torch.randn(2, *sizes[:-1], sizes[-1] // 2 + 1, dtype=torch.complex128)
    monkeypatch.setattr(
        safefft._core.stock, "irfftn", strictly if len(sizes) < 4 else torch.fft.irfftn
    )
    with as_on_a_gpu(request.getfixturevalue(kernels) if kernels == "emulated" else "plain"):
        got = evaluate(lambda z: safefft.fft.irfftn(z, sizes), [z])
    torch.testing.assert_close(got, evaluate(lambda z: torch.fft.irfftn(z, sizes), [z]))


@pytest.mark.parametrize(
    ("name", "shape", "options", "launches"),
    [
        ("rfft", (64, 64), {"norm": "ortho"}, 2),
        ("rfft", (4, 3000), {"n": 4096, "chop": True}, 2),
        ("irfft", (4, 2049), {}, 2),
        ("hfft", (4, 100, 7), {"n": 400, "dim": 1}, 2),
        ("rfft2", (4, 320, 512), {}, 4),
        ("rfft2", (4, 33, 33), {"s": (64, 64)}, 4),
        ("irfft2", (4, 1024, 33), {}, 4),
        ("dctn", (4, 128, 128), {"dim": (1, 2)}, 4),
    ],
    ids=str,
)
def test_each_launch_moves_its_input_and_output_once(name, shape, options, launches):
    x, function = input_of(name, *shape), functools.partial(getattr(safefft.fft, name), **options)
    ledger = count(training_step(function, x))
    assert [body.partition("<")[0] for body in ledger.names] == ["Transformer"] * launches
    assert ledger.megabytes <= launches * 2 * max(x.nbytes, function(x).nbytes) / 1e6


@pytest.mark.parametrize("name", ["rfft", "irfft", "rfft2", "irfft2", "rfftn", "irfftn"])
def test_other_sizes_take_no_more_passes_than_torch(name):
    x = input_of(name, 6, 10, 26)
    ours, peer = (count(training_step(getattr(m.fft, name), x)) for m in (safefft, torch))
    assert len(ours.names) <= len(peer.names), (ours.names, peer.names)
    assert ours.megabytes <= 1.05 * peer.megabytes
