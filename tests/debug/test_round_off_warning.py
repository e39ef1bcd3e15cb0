"""`trace()` warns of a gradient that comes from an FFT's round-off, and of no other."""

import math
import warnings
from contextlib import nullcontext

import pytest
import torch

import safefft

from .lines import line

NAMES = {"torch": torch, "safefft": safefft, "window": torch.hann_window(64)}


def tone(dtype=torch.float32):
    """Whole periods in each frame, and in the whole."""
    return ((torch.arange(960) % 64).double() * (2 * math.pi * 5 / 64) + 0.3).cos().to(dtype)


def speech():
    """Harmonics under a falling envelope over a noise floor, in 16 bits, with a pause of zeros."""
    t, k = torch.arange(16000).double() / 16000, torch.arange(1, 30)[:, None]
    voice = (2 * math.pi * k * (120 * t + 2 * (7 * t).sin())).sin().div(k**2).sum(0)
    clip = 0.3 * voice * (9 * t).sin().clamp(min=0) + 1e-4 * torch.randn(16000)
    return ((clip * 2**15).round() / 2**15 * (t < 0.9)).float()


def round_off_warnings(x, source, context=nullcontext):
    *statements, last = source.split("; ")
    names = NAMES | {"x": x.clone().requires_grad_()}
    with warnings.catch_warnings(record=True) as caught, context(), safefft.trace():
        warnings.simplefilter("always")
        exec("\n".join(statements), names)
        eval(last, names).sum().backward()
    return [str(w.message) for w in caught if "round-off" in str(w.message)]


POLES = [
    ("z.abs().sqrt()", "sqrt"),
    ("(z.real**2 + z.imag**2) ** 0.15", "pow"),
    ("torch.view_as_real(z).square().sum(-1).log10()", "log10"),
    ("(z * z.conj()).real.sqrt()", "sqrt"),
    ("(torch.fft.fftshift(z).abs()[5:-5] + 1e-9).log()", "log"),
    ("(1e4 * z).abs().log()", "log"),
    ("z[200:300].abs().log()", "log"),
    ("z.angle()", "angle"),
    ("(torch.eye(len(z))[::2] @ z.abs().square()).log()", "log"),
    ("torch.atan2(z.imag, z.real)", "atan2"),
    ("(z / z.abs()).real", "div"),
    ("z.sgn().real", "sgn"),
    ("z.abs()", "abs"),
    ("safefft.abs_pow(z, 0.3)", "safefft.abs_pow"),
    ("safefft.compress(z, 0.3).real", "safefft.compress"),
    ("safefft.log_abs(z)", "safefft.log_abs"),
    ("safefft.to_polar(z).phase", "safefft.to_polar"),
    ("safefft.nn.AmplitudeToDB()(z.abs().square())", "abs"),
]


def without_zeros(transform):
    """torch's poles fail outright at the few bins that happen to be exact."""
    return f"z = {transform}; z = z[z != 0]; "


@pytest.mark.parametrize(("pole", "name"), POLES)
def test_every_pole_through_the_usual_steps(pole, name):
    source = without_zeros("torch.fft.fft(x)") + pole
    (message,) = round_off_warnings(tone(), source)
    assert f"most of the gradient of {name} at " in message
    assert "patch(chop=True)" in message
    assert "run --chop" in message
    assert not round_off_warnings(torch.randn(960), source)


# Each has `{}` where chop goes, and the name in the advice.
TRANSFORMS = [
    ("safefft.fft.rfft(x{})", "safefft.fft.rfft"),
    ("safefft.fft.ifft(x.view(5, 192).T, dim=0{})", "safefft.fft.ifft"),
    ("safefft.fft.fft2(x.view(5, 192), centered=True{})", "safefft.fft.fft2"),
    ("safefft.fft.rfftn(x.view(1, 5, 192), s=(5, 192){})", "safefft.fft.rfftn"),
    (
        "safefft.stft(x, 64, window=window.to(x), center=False, return_complex=True{})",
        "safefft.stft",
    ),
    (
        "safefft.stft(x, 64, window=window.to(x), center=False, return_complex=False{})",
        "safefft.stft",
    ),
    ("safefft.legacy.rfft(x.view(5, 192), 2{})", "safefft.legacy.rfft"),
    ("safefft.legacy.stft(x, 64, center=False{})", "safefft.legacy.stft"),
    (
        "safefft.nn.functional.padded_stft(x, window.to(x), 64, center=False{})",
        "safefft.nn.functional.padded_stft",
    ),
    ("safefft.nn.STFT(64, center=False{})(x)", "safefft.nn.STFT"),
    ("safefft.nn.FFT(dim=-1{})(x)", "safefft.nn.FFT"),
    ("safefft.nn.Spectrogram(64, center=False{})(x)", "safefft.nn.Spectrogram"),
]


@pytest.mark.parametrize(("transform", "name"), TRANSFORMS)
def test_chop_on_our_transform_ends_it(transform, name):
    source = f"safefft.abs_pow({transform}, 0.3)"
    (message,) = round_off_warnings(tone(), source.format(""))
    assert f"Pass chop=True to {name}," in message
    assert not round_off_warnings(tone(), source.format(", chop=True"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_patch_with_chop_ends_it(dtype):
    source = "safefft.log_abs(torch.stft(x, 64, center=False, return_complex=True))"
    for context in nullcontext, safefft.patch:
        (message,) = round_off_warnings(tone(dtype), source, context)
        assert "patch(chop=True)" in message
    assert not round_off_warnings(tone(dtype), source, lambda: safefft.patch(chop=True))


def test_a_polar_block():
    source = "safefft.nn.PolarBlock(lambda m, p: (m + 1, p), dim=-1{})(x)[::7]"
    (message,) = round_off_warnings(tone(), source.format(""))
    assert "Pass chop=True to safefft.nn.PolarBlock," in message
    assert not round_off_warnings(tone(), source.format(", chop=True"))


def test_a_few_bins_of_round_off_among_exact_zeros():
    x = tone()[:64, None].expand(64, 64)
    assert 0 < torch.fft.fft2(x).count_nonzero() <= 64
    assert round_off_warnings(x, "safefft.log_abs(torch.fft.fft2(x))")


def test_a_spectrogram_of_magnitudes_is_its_own_pole():
    source = "safefft.nn.Spectrogram(64, center=False, power={})(x)"
    assert round_off_warnings(tone(), source.format(0.3))
    assert not round_off_warnings(tone(), source.format(2))


@pytest.mark.parametrize("pole", ["safefft.log_abs", "safefft.angle", "safefft.abs"])
@pytest.mark.parametrize("n_fft", [4, 64, 1024])
@pytest.mark.parametrize("make", [speech, lambda: torch.randn(8, 16000), lambda: torch.zeros(2000)])
def test_ordinary_data_and_exact_zeros_pass(make, n_fft, pole):
    stft = f"torch.stft(x, {n_fft}, window=torch.hann_window({n_fft}), return_complex=True)"
    assert not round_off_warnings(make(), f"{pole}({stft})")


@pytest.mark.parametrize(
    "loss",
    [
        "z.abs().square()",
        "(z - torch.randn_like(z)).abs().sqrt()",
        "(z.abs().square() + 1).log()",
        "z.abs().clamp(min=1e-2).log()",
        "(z / (1 + x.square())).real",
        "z.abs().square() + (z * torch.randn_like(z)).real",
        "(z * torch.randn_like(z)).real + safefft.sqrt(x.abs() * (1e-9 + (x > 0)))",
        "safefft.log_abs(torch.fft.ifft(z) + 2)",
        "safefft.nn.FocalFrequencyLoss()(x.view(1, 1, 5, 192), torch.randn(1, 1, 5, 192))",
    ],
)
def test_round_off_that_meets_no_pole_passes(loss):
    assert not round_off_warnings(tone(), f"z = torch.fft.fft(x); {loss}")


@pytest.mark.parametrize(("ordinary", "tones"), [(0, 2), (20, 1), (100, 3)])
def test_later_batches_are_seen_and_each_line_speaks_once(ordinary, tones):
    gain = torch.ones((), requires_grad=True)
    with pytest.warns(RuntimeWarning) as caught, safefft.trace():  # noqa: PT031
        for x in [*torch.randn(ordinary, 960), *[tone()] * tones]:
            z = safefft.fft.rfft(gain * x)  # <transform>
            safefft.log_abs(z).sum().backward()  # <pole>
    (warning,) = caught
    assert f"{warning.filename}:{warning.lineno}" == line("transform")
    assert f"safefft.log_abs at {line('pole')}" in str(warning.message)


def ptychography(width, smoothness):
    """The gradient of the amplitude error at a flat object, as a function of the transform."""
    r = torch.fft.fftfreq(48, 1 / 48, dtype=torch.float64)
    squares = r[:, None] ** 2 + r**2
    probe = torch.fft.fftshift((-squares / (2 * width**2)).exp())
    noise = torch.randn(4, 48, 48, dtype=torch.float64)
    phase = torch.fft.ifft2(noise * (-squares / (2 * smoothness**2)).exp()).real
    measured = torch.fft.fft2(probe * (0.5j * phase / phase.std()).exp()).abs()

    def gradient(fft2, sqrt=safefft.sqrt):
        flat = torch.ones(4, 48, 48, dtype=torch.complex64, requires_grad=True)
        with safefft.trace():
            intensity = fft2(probe.float() * flat).abs() ** 2
            (sqrt(intensity) - measured.float()).square().sum().backward()
        return flat.grad

    return gradient, probe, measured


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("width", "smoothness"), [(4, 3), (4, 20), (5, 6)])
def test_ptychography_from_a_flat_start(width, smoothness):
    gradient, probe, measured = ptychography(width, smoothness)
    with pytest.warns(RuntimeWarning, match=r"round-off.*safefft\.sqrt at.*chop=True"):
        noisy = gradient(safefft.fft.fft2)
    chopped = gradient(lambda x: safefft.fft.fft2(x, chop=True))
    with safefft.patch(chop=True):
        patched = gradient(torch.fft.fft2, torch.sqrt)

    # By calculus in float64, with no gradient from the bins that float32 cannot resolve.
    z = torch.fft.fft2(probe)
    is_resolved = z.abs() > 2**-24 * max(4 * z.abs().max(), 128 * z.abs().square().mean().sqrt())
    pull = 2 * (z.abs() - measured) * z.sgn() * is_resolved
    expected = probe * torch.fft.ifft2(pull, norm="forward")
    errors = [(got - expected).norm() / expected.norm() for got in (noisy, chopped, patched)]
    assert max(errors[1:]) < 0.01 < errors[0]


@pytest.mark.filterwarnings("error")
def test_an_epsilon_that_drowns_the_round_off_passes():
    gradient, *_ = ptychography(4, 6)
    assert gradient(torch.fft.fft2, lambda x: (x + 1e-6).sqrt()).isfinite().all()


def test_looking_changes_no_gradient():
    def gradients(context):
        x = tone().requires_grad_()
        with warnings.catch_warnings(), context():
            warnings.simplefilter("ignore")
            z = torch.fft.fft(x).conj()
            z = z[z != 0]
            loss = safefft.log_abs(z).sum() + safefft.angle(z).sum()
            (first,) = torch.autograd.grad(loss, x, create_graph=True)
            seeds = torch.ones(2)
            (batched,) = torch.autograd.grad(loss, x, seeds, True, is_grads_batched=True)
            return first, batched, torch.autograd.grad(first.sum(), x)[0]

    torch.testing.assert_close(gradients(safefft.trace), gradients(nullcontext), rtol=0, atol=0)
