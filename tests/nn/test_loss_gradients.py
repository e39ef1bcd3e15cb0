"""Where the audio losses' gradients taper, and where they are the plain formula's."""

import math
from functools import partial

import pytest
import torch

from safefft import nn

from .catalog import assert_near, limit_blocks, with_gradients, without_fusing
from .test_losses import MEL, auraloss, doubles, stft
from .test_multi_scale_mel import formula, mel

SPEECH_LOSSES = [nn.CompressedSpectralLoss, nn.PhaseLoss]


@pytest.fixture(params=["whole", "blocks"])
def route(request, backend, monkeypatch):
    """Both backends, each also with frames that go through torch's FFT a few at a time."""
    if request.param == "blocks":
        without_fusing(monkeypatch)
        limit_blocks(monkeypatch, 2**14)


def voices(noise, samples=4000):
    """Two takes of a vowel that swells and fades, over faint noise."""
    time = torch.arange(samples, dtype=torch.float64)
    orders = torch.arange(1, 13, dtype=torch.float64)[:, None]
    phases = math.tau * torch.rand(2, 2, 1, 12, 1, dtype=torch.float64)
    vowel = (torch.sin(orders * (0.05 + 1e-6 * time) * time + phases) / orders**2).sum(-2)
    swell = torch.sin(math.pi * time / samples) ** 4
    return (0.1 * vowel * swell + noise * torch.randn_like(vowel)).unbind()


@pytest.mark.parametrize("options", [{}, MEL, {"w_lin_mag": 1.0, "w_phs": 0.1}])
def test_scattered_quiet_bins_leave_auralosss_gradient(options, backend):
    sizes = [1024, 512], [120, 50], [601, 241]
    ours, peer = (m.MultiResolutionSTFTLoss(*sizes, **options).double() for m in (nn, auraloss()))
    ours.load_state_dict(peer.state_dict())
    x, y = voices(8e-5)
    for signal in x, y:
        assert (peer.stft_losses[1].stft(signal[:, 0])[0] <= 1e-4).sum() > 100
    expected = with_gradients(peer, x, y)
    assert_near(with_gradients(ours, x, y), expected, 1e-9)
    assert_near(with_gradients(lambda x: ours(x, y), x), expected[:2], 1e-9)


@pytest.mark.filterwarnings("ignore:Empty filters")
def test_scattered_quiet_bands_leave_the_mel_formulas_gradient(backend):
    loss, (x, y) = nn.MultiScaleMelLoss(16000, (160, 320), (1024, 2048)), voices(1.5e-5)
    x, y = x[:, 0], y[:, 0]
    for signal in x, y:
        assert (mel(loss, 0, signal) < loss.floor).sum() > 50
    expected = with_gradients(lambda x, y: formula(loss, x, y), x, y)
    assert_near(with_gradients(loss, x, y), expected, 1e-9)
    assert_near(with_gradients(lambda x: loss(x, y), x), expected[:2], 1e-9)


def floored(size, other, floor, widths=1):
    """max(size, floor), with a slope of size/floor under the floor in frames that are stuck."""
    heard = other > floor
    lost = heard & (size < floor)
    shares = [
        (lost * w).sum(1, keepdim=True) / (heard * w).sum(1, keepdim=True) for w in (1, widths)
    ]
    share = torch.maximum(*shares)
    assert (share > 0.25).any()
    assert (share == 0.25).any()
    fading = (share > 0.25) * size.square() / (2 * floor)
    return torch.where(size > floor, size, floor + (fading - fading.detach()))


def about_the_floor():
    """Signals whose levels wander, so that any share of a frame's bins may be under 1."""
    x, y = doubles(3, 1200)
    time = torch.arange(1200)
    return x * (0.5 + 0.4 * torch.sin(time / 40)), y * (0.5 + 0.4 * torch.cos(time / 70))


@pytest.mark.parametrize("options", [{}, {**MEL, "n_bins": 4}, {"reduction": "none"}])
def test_the_stft_loss_tapers_in_stuck_frames_alone(options, route):
    loss = nn.STFTLoss(32, 8, 32, w_lin_mag=0.5, floor=1.0, **options).double()

    def expected(x, y):
        a, b = stft(x).abs(), stft(y).abs()
        a, b = floored(a, b, 1.0), floored(b, a, 1.0)
        if loss.scale:
            a, b = loss.filters_0.T @ a, loss.filters_0.T @ b
        errors = (a.log() - b.log()).abs() + 0.5 * (a - b).abs()
        return (a - b).norm() / b.norm() + (errors if "reduction" in options else errors.mean())

    x, y = about_the_floor()
    assert_near(with_gradients(loss, x, y), with_gradients(expected, x, y), 1e-10)
    ours, theirs = (with_gradients(lambda x, f=f: f(x, y), x) for f in (loss, expected))
    assert_near(ours, theirs, 1e-10)


def test_the_mel_loss_tapers_in_stuck_frames_alone(route):
    loss = nn.MultiScaleMelLoss(8000, [8], [32], floor=0.002, w_mag=9, log_base=math.e)

    def expected(x, y):
        a, b = mel(loss, 0, x), mel(loss, 0, y)
        limits = loss.floor, loss.filters_0.count_nonzero(0)[:, None]
        gap = floored(a, b, *limits).log() - floored(b, a, *limits).log()
        return gap.abs().mean() + 9 * (a - b).abs().mean()

    x, y = about_the_floor()
    assert_near(with_gradients(loss, x, y), with_gradients(expected, x, y), 1e-9)
    ours, theirs = (with_gradients(lambda x, f=f: f(x, y), x) for f in (loss, expected))
    assert_near(ours, theirs, 1e-9)


@pytest.mark.parametrize(("silent", "learns"), [(0.5, True), (0.2, False)])
@pytest.mark.parametrize(
    "build", [partial(nn.STFTLoss, 256, 64, 256), partial(nn.MultiScaleMelLoss, 44100, [40], [256])]
)
def test_a_silent_top_of_the_spectrum_learns_if_it_is_wide(build, silent, learns, backend):
    """Its upper half holds a sixth of the mel bands."""
    y = torch.randn(256, dtype=torch.float64)
    is_low = torch.arange(129) < 129 * (1 - silent)
    # Even and periodic, so that nothing leaks from the ends.
    low, high = (torch.fft.irfft(y[:129] * part).repeat(5)[:1025] for part in (is_low, ~is_low))
    x = 0.9 * low + 1e-7 * high  # equal bands would lie on a kink, where round-off picks the slope
    tapered, plain = (
        torch.autograd.functional.vjp(lambda x, f=f: f(x, low + high), x)[1]
        for f in (build(), build(taper=False))
    )
    if learns:
        assert (plain - tapered) @ high > 0
    else:  # a GPU cannot look whether any frame tapers, and so rounds differently
        assert_near(tapered, plain, 0 if y.is_cpu else 1e-12)


def test_the_phase_term_tapers_in_stuck_frames(backend):
    loss, (x, y) = nn.STFTLoss(32, 8, 32, w_sc=0, w_log_mag=0, w_phs=1), doubles(2, 150)
    x = x * 1e-7
    a, b = stft(x), stft(y)
    slope = 2 * (a.angle() - b.angle()) * 1j * a / loss.floor**2
    expected = torch.autograd.functional.vjp(stft, x, slope / a.numel())[1]
    actual = torch.autograd.functional.vjp(lambda x: loss(x, y), x)[1]
    assert_near(actual[:, 24:], expected[:, 24:], 1e-9)


@pytest.mark.parametrize(
    "loss",
    [
        nn.STFTLoss(256, 64, 256),
        nn.STFTLoss(256, 64, 256, **MEL),
        nn.MultiScaleMelLoss(16000, [40], [256]),
        nn.CompressedSpectralLoss(0.3, 256, 64),
    ],
)
def test_silence_learns_a_pure_tone(loss, route):
    """The tone fills 3 of 129 bins, and the others hold round-off."""
    tone = torch.cos(torch.arange(1025, dtype=torch.float64) * (math.tau * 16 / 256)).float()
    gain = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.Adam([gain], 0.1)
    for _ in range(10):
        optimizer.zero_grad()
        loss(gain * tone, tone).backward()
        optimizer.step()
    assert loss(gain * tone, tone) < loss(0 * tone, tone) / 2
    assert gain > 0


def as_spectra(x):
    return stft(x.double(), 64, 16).to(x.dtype.to_complex())


@pytest.mark.parametrize("scale", [1e-6, 1e4])
@pytest.mark.parametrize("form", [torch.clone, as_spectra])
@pytest.mark.parametrize(("kind", "degree"), [(nn.CompressedSpectralLoss, 0.6), (nn.PhaseLoss, 0)])
def test_scaling_both_signals_only_scales_the_gradient(kind, degree, form, scale, route):
    loss = kind(n_fft=64, hop_length=16, win_length=61)
    x, y = (form(s[:, 0]) for s in voices(1e-6, 1000))
    value, *grads = with_gradients(loss, x * scale, y * scale)
    scaled = [value / scale**degree, *[grad / scale ** (degree - 1) for grad in grads]]
    assert_near(scaled, with_gradients(loss, x, y), 1e-7)
    scaled = with_gradients(lambda x: loss(x, y * scale), x * scale)[1] / scale ** (degree - 1)
    assert_near(scaled, with_gradients(loss, x, y)[1], 1e-7)


@pytest.mark.parametrize(("form", "share"), [(torch.clone, 1e-4), (as_spectra, 2e-6)])
@pytest.mark.parametrize("kind", SPEECH_LOSSES)
def test_each_signal_of_each_clip_has_its_own_floor(kind, form, share, route):
    """A given floor is held to its formula elsewhere."""
    sizes = {"n_fft": 64, "hop_length": 16, "win_length": 61}
    # The last clip's floor would be under eps.
    levels = torch.tensor([[1e-5, 1, 0, 3, 1e-148], [1, 1e-3, 1e-2, 0, 1]], dtype=torch.float64)
    x, y = (form(s[0] * level[:, None]) for s, level in zip(voices(1e-7, 500), levels, strict=True))
    _, by_x, by_y = with_gradients(kind(**sizes), x, y)
    only_x = with_gradients(lambda x: kind(**sizes)(x, y), x)[1]
    for i in range(5):
        peaks = x[i].abs().max().item(), y[i].abs().max().item()
        for side, grad in (0, by_x), (0, only_x), (1, by_y):
            floor = max(share * (peaks[side] or peaks[1 - side]), 1e-150)
            alone = with_gradients(kind(**sizes, floor=floor), x[i], y[i])[1 + side]
            assert_near(5 * grad[i], alone, 1e-9)


@pytest.mark.parametrize("kind", SPEECH_LOSSES)
def test_a_faint_half_precision_output_has_a_finite_gradient(kind, backend):
    x, y = torch.randn(2, 200)
    x = (x * 1e-7).half()
    assert with_gradients(lambda x: kind(n_fft=32, hop_length=8)(x, y), x)[1].isfinite().all()


def test_an_infinite_bin_leaves_the_other_bins_their_gradient(backend):
    x, y = torch.randn(2, 5, 9, dtype=torch.complex64)
    loss, spoiled = nn.PhaseLoss(), x.clone()
    spoiled[0, 0] = math.inf
    got, expected = (with_gradients(lambda z: loss(z, y), z)[1] for z in (spoiled, x))
    assert_near(got[2:], expected[2:], 1e-6)
