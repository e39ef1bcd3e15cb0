"""Inputs on which torch's own ops give NaN, infinity, zero or an error."""

import math

import pytest
import skimage.data
import torch

import safefft
from safefft.linalg import vector_norm
from safefft.nn.functional import normalize

from ..table import evaluate

pytestmark = pytest.mark.usefixtures("backend")


def near(expected, rel=1e-6):
    return pytest.approx(expected, rel=rel, abs=0)


def test_a_blurred_photograph_survives_the_polar_round_trip():
    photo = torch.tensor(skimage.data.camera()).float() / 255
    f = torch.fft.fftfreq(512)
    blur = torch.exp(-2 * (math.pi * 3) ** 2 * (f[:, None] ** 2 + f**2))

    def loss(x, library, middle):
        y = library.fft.ifft2(middle(library.fft.fft2(x) * blur)).real
        return (y - photo).square().mean()

    def round_trip(library):
        return lambda x: loss(x, library, lambda z: library.polar(library.abs(z), library.angle(z)))

    _, expected = evaluate(lambda x: loss(x, torch, lambda z: z), [photo.double()])
    _, got = evaluate(round_trip(safefft), [photo])
    assert (got - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize(
    ("scale", "eps", "expected"),
    [
        (1e-21, 0, -1.6e20 + 1.2e20j),
        (1e-21, None, -4e15 + 3e15j),
        (1e-21, 1e-12, -4000 + 3000j),
        (1e20, None, -1.6e-21 + 1.2e-21j),
    ],
)
def test_angle_at_both_ends(scale, eps, expected):
    _, gradient = evaluate(lambda z: safefft.angle(z, eps=eps), [torch.tensor((3 + 4j) * scale)])
    assert gradient.item() == near(expected)


def test_a_masked_phase_of_a_decaying_tone():
    t = torch.arange(16000.0)
    x, window = torch.sin(0.3 * t) * torch.exp(-t / 150), torch.hann_window(256)
    _, gradient = evaluate(
        lambda x: 0 * safefft.angle(safefft.stft(x, 256, 64, window=window)), [x]
    )
    assert (gradient == 0).all()


@pytest.mark.parametrize("length", [1, 8, 33])
def test_subnormal_abs_and_sgn_in_every_position(length):
    z = torch.full((length,), (3 + 4j) * 1e-40)
    assert evaluate(safefft.abs, [z])[1].tolist() == near([0.6 + 0.8j] * length, rel=1e-5)
    assert safefft.sgn(z).tolist() == near([0.6 + 0.8j] * length, rel=1e-5)


@pytest.mark.parametrize("s", [2e-4, 100])
def test_atan2_in_float16(s):
    _, by_y, by_x = evaluate(safefft.atan2, torch.tensor([4 * s, 3 * s]).half())
    assert [by_x.item(), by_y.item()] == near([-0.16 / s, 0.12 / s], rel=2e-3)


def test_hand_written_magnitudes_at_zero():
    for function in (safefft.hypot, lambda x, y: safefft.sqrt(x * x + y * y)):
        assert [x.item() for x in evaluate(function, torch.zeros(2))] == [0, 0, 0]


def test_compressed_spectra_of_a_padded_batch():
    batch = torch.randn(2, 4000)
    batch[1, 1500:] = 0
    window = torch.hann_window(256)
    _, gradient = evaluate(
        lambda x: safefft.abs_pow(safefft.stft(x, 256, window=window), 0.3), [batch]
    )
    assert gradient.isfinite().all()
    assert (gradient[1, 1800:] == 0).all()
    assert (gradient[1, :1500] != 0).all()


def test_compress_at_zero():
    outputs = evaluate(lambda z: safefft.compress(z, 0.3), [torch.tensor(0j)])
    assert [x.item() for x in outputs] == [0, 0]
    assert evaluate(lambda z: safefft.compress(z, 1), [torch.tensor(0j)])[1].item() == 1


def test_log_abs_of_a_float16_zero():
    assert safefft.log_abs(torch.zeros(1).half(), 1e-8).item() == near(-18.42, rel=1e-3)


@pytest.mark.parametrize("r", [0.0, -2.0])
def test_polar_at_a_magnitude_that_is_not_positive(r):
    _, gradient = evaluate(lambda r: safefft.polar(r, torch.tensor(0.5)).real, [torch.tensor(r)])
    assert gradient.item() == near(math.cos(0.5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_a_masked_division_by_zero(dtype):
    a, b = torch.tensor([[1, 0, 6], [0, 0, 2]], dtype=dtype)
    _, by_a, by_b = evaluate(lambda a, b: torch.where(b != 0, safefft.div(a, b), 0), [a, b])
    assert (by_a.tolist(), by_b.tolist()) == ([0, 0, 0.5], [0, 0, -1.5])
    assert safefft.div(a, b)[1].isnan()


@pytest.mark.parametrize("s", [1e20, 1e-25])
def test_vector_norm_whose_squares_leave_the_range(s):
    value, gradient = evaluate(vector_norm, [torch.tensor([3 * s, 4 * s])])
    assert (value.item(), gradient.tolist()) == (near(5 * s), near([0.6, 0.8]))


def test_normalize_at_both_ends():
    value, gradient = evaluate(normalize, [torch.zeros(1, 2).half()])
    assert (value.tolist(), gradient.tolist()) == ([[0, 0]], [[0, 0]])
    assert normalize(torch.tensor([3e19, 4e19]), dim=0).tolist() == near([0.6, 0.8])


def test_ordinary_uses_of_log_and_sqrt_are_as_in_torch():
    def cross_entropy(library):
        return evaluate(lambda x: -library.log(x.softmax(0)[1]), [torch.tensor([40.0, 0])])

    def in_place(library):
        def function(x):
            h = 2 * x
            h += library.sqrt(h)
            return h

        return evaluate(function, [torch.tensor([0.3, 8.0])])

    for case in (cross_entropy, in_place):
        torch.testing.assert_close(case(safefft), case(torch), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["hypot", "div"])
@pytest.mark.parametrize("grad", [2.0**120, 2.0**-120])
def test_extreme_incoming_gradients(name, grad, backend):
    a, b = torch.randn(2, 5000) * torch.exp2(torch.randint(-100, 100, (2, 5000)))
    function = safefft.hypot if name == "hypot" else lambda a, b: safefft.div(a, b, eps=0)
    grads = torch.full_like(a, grad)
    _, *got = evaluate(function, [a, b], grads)
    _, *exact = evaluate(getattr(torch, name), [a.double(), b.double()], grads.double())
    for ours, theirs in zip(got, exact, strict=True):
        assert not ours.isnan().any()
        if backend == "torch":  # whose digits are promised well inside the range
            sizes = torch.stack([theirs, theirs / grad]).abs()
            inside = ((sizes > 2.0**-124) & (sizes < 2.0**126)).all(0)
            ours, theirs = ours[inside], theirs[inside]
            assert len(ours) > 500
        torch.testing.assert_close(ours, theirs.float(), rtol=1e-6, atol=3e-45)


def test_polar_of_bfloat16():
    z = safefft.polar(*torch.tensor([2.0, 0.5]).bfloat16())
    assert (z.dtype, z.item()) == (torch.complex64, near(2 * complex(math.cos(0.5), math.sin(0.5))))


def test_a_signal_of_zeros_learns():
    target, x = torch.randn(64), torch.zeros(64, requires_grad=True)
    optimizer = torch.optim.SGD([x], lr=0.25)
    for _ in range(40):
        y = safefft.fft.irfft(safefft.polar(*safefft.to_polar(safefft.fft.rfft(x))))
        optimizer.zero_grad()
        (y - target).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(x.detach(), target)


def test_a_quotient_of_two_subnormals():
    a, b = torch.tensor([3 * 2.0**-149, 2.0**-133])
    assert evaluate(lambda b: safefft.div(a, b, eps=0), [b])[1].item() == near(-3 * 2.0**117)
