"""docs/recipes.md, against the formulas that its recipes replace."""

import functools
import math
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import pad

from safefft import nn

from ..nn.catalog import assert_near, with_gradients
from ..nn.test_peers import torchaudio
from . import ptychography
from .test_docs import ROOT, samples

librosa = pytest.importorskip("librosa")
X, Y = torch.randn(2, 2, 4096, generator=torch.Generator().manual_seed(0))


def read_recipes():
    names = {}
    exec("\n".join(samples(ROOT / "docs/recipes.md")), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def recipes():
    return read_recipes()


def spectrum(x, size, hop, center=True):
    x = x if center else pad(x, [(size - hop) // 2] * 2, "reflect")
    return torch.stft(
        x, size, hop, window=torch.hann_window(size), center=center, return_complex=True
    )


def mel(sizes, rate, bands, **options):
    n_fft = 2 * sizes.shape[-2] - 2
    return torch.tensor(librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=bands, **options)) @ sizes


def log_mel(x, **options):
    return mel(spectrum(x, 1024, 256, False).abs(), 22050, 80, **options).clamp(min=1e-5).log()


def test_nemos_features(recipes):
    x, lengths = X.double().clone(), torch.tensor([4096, 1500])
    x[1, 1500:] = torch.nan
    found, counts = recipes.nemo_features(x, lengths)
    for clip, n, own, count in zip(x, lengths, found, counts, strict=True):
        clip = clip[:n] - 0.97 * pad(clip[: n - 1], (1, 0))
        z = torch.stft(clip, 512, 160, 400, torch.hann_window(400).double(), return_complex=True)
        logs = torch.log(mel(z.abs().square().float(), 16000, 80) + 2**-24)
        expected = (logs - logs.mean(1, keepdim=True)) / (logs.std(1, keepdim=True) + 1e-5)
        assert_near(own[:, :count].float(), expected, 1e-5)
        assert not own[:, count:].any()


def test_a_speaker_models_features(recipes):
    found, counts = recipes.speaker_features(X, [4096, 1500])
    fbank = torchaudio.compliance.kaldi.fbank
    for clip, own, count in zip((X[:1], X[1:, :1500]), found, counts, strict=True):
        expected = fbank(clip * 2**15, num_mel_bins=80, window_type="hamming")
        assert_near(own[:count], expected - expected.mean(0), 1e-4)


def test_log_mel(recipes):
    x = X * (torch.arange(4096) < 2000)
    assert_near(recipes.LogMel()(x), log_mel(x, fmax=8000), 1e-5)


def test_the_inverse_head(recipes):
    head, z = recipes.InverseHead(1026), spectrum(X, 1024, 256, False)
    head.out = torch.nn.Identity()
    assert_near(head(torch.cat([z.abs().log(), z.angle()], 1).mT), X, 1e-5)


@pytest.mark.filterwarnings("ignore:Empty filters")
def test_mel_losses(recipes):
    def codec(x, rate):
        scales = [mel(spectrum(x, 32 << i, 8 << i).abs(), rate, 5 << i) for i in range(7)]
        return [scale.clamp(min=1e-5).log10() for scale in scales]

    def vocos(x):
        layer = torchaudio.transforms.MelSpectrogram(24000, 1024, None, 256, n_mels=100, power=1)
        return [layer(x).clamp(min=1e-7).log()]

    for loss, weight, features in (
        (recipes.dac, 1, lambda x: codec(x, 44100)),
        (recipes.bigvgan, 15, lambda x: codec(x, 24000)),
        (recipes.hifi_gan, 45, lambda x: [log_mel(x)]),
        (recipes.vocos, 45, vocos),
    ):
        pairs = zip(features(X), features(Y), strict=True)
        assert_near(loss(X, Y), weight * sum((a - b).abs().mean() for a, b in pairs), 1e-5)


def test_whispers_features(recipes):
    x = X * torch.tensor([[1], [1e-3]]) * torch.exp(-torch.arange(4096) / 300)
    logs = mel(spectrum(x, 400, 160)[..., :-1].abs() ** 2, 16000, 80).clamp(min=1e-10).log10()
    expected = (logs.maximum(logs.amax((1, 2), keepdim=True) - 8) + 4) / 4
    assert_near(recipes.whisper_features(x), expected, 1e-5)
    assert_near(recipes.whisper_features(x[1]), expected[1], 1e-5)


def test_senets_loss(recipes):
    x = X[:, :4000]
    z = spectrum(x, 400, 100)
    size, phase = z.abs() ** 0.3, z.angle()
    assert recipes.senet_loss(size, phase, x) < 1e-4
    expected = size.square().mean() + 0.2 * (2 ** (1 / 0.3) - 1) * x.abs().mean()
    assert_near(recipes.senet_loss(2 * size, phase, x), expected, 1e-4)


def test_the_low_delay_pair(recipes):
    stft, past, tail, heard = recipes.low_delay_stft(), None, None, []
    for chunk in X[:, :1024].split(32, 1):
        frame, past = stft.step(chunk, past)
        audio, tail = stft.inverse_step(frame, tail)
        heard.append(audio)
    assert_near(torch.cat(heard, 1), pad(X[:, :992], (32, 0)), 1e-5)
    assert_near(stft.inverse(stft(X), 4096), X, 1e-5)


def test_root_sum_of_squares(recipes):
    coils = torch.randn(2, 4, 7, 6, dtype=torch.complex128)
    kspace = torch.fft.fft2(torch.fft.ifftshift(coils, (-2, -1)), norm="ortho")
    image = recipes.root_sum_of_squares(torch.fft.fftshift(kspace, (-2, -1)))
    assert_near(image, coils.abs().square().sum(1).sqrt(), 1e-14)


@pytest.mark.parametrize(("cycles", "factor"), [(3, -1), (5, math.exp(-0.75 * math.tau / 2))])
def test_propagation_of_a_plane_wave(recipes, cycles, factor):
    """The frequency 3 at 1/λ = 5 leaves 4 along the axis; and 5 at 1/λ = 4 leaves 3i."""
    wave = torch.exp(1j * math.tau * cycles * torch.arange(16) / 16).expand(4, 16)
    wavelength = 1 / 5 if cycles == 3 else 1 / 4
    assert_near(recipes.propagate(wave, 1 / 8, wavelength, 1 / 16), wave * factor, 1e-4)


def test_backward_propagation(recipes):
    """A travelling wave is turned back, and an evanescent one still decays."""
    travelling, evanescent = torch.exp(
        1j * math.tau * torch.tensor([[3], [7]]) * torch.arange(16) / 16
    )
    for distance in -1 / 16, -100 - 1 / 16:
        decay = math.exp(math.tau * 24**0.5 * distance)
        got = recipes.propagate((travelling + evanescent).expand(4, 16), distance, 1 / 5, 1 / 16)
        assert_near(got, (travelling * -1j + evanescent * decay).expand(4, 16), 1e-4)


def test_a_hologram_learns_from_a_flat_start(recipes):
    target, phase = torch.zeros(30, 30), torch.zeros(30, 30, requires_grad=True)
    target[3:12, 5:8] = target[9:12, 5:14] = 1
    target /= target.square().mean().sqrt()
    optimizer = torch.optim.Adam([phase], lr=0.2)
    for _ in range(60):
        optimizer.zero_grad()
        recipes.hologram_loss(phase, target).backward()
        optimizer.step()
    power = torch.fft.fftshift(torch.fft.fft2(torch.exp(1j * phase))).abs().square()
    assert power[target > 0].sum() > 0.8 * power.sum()


def test_the_l1_loss_on_a_spectrum(recipes):
    def by_hand(output, target):
        return (torch.fft.fft2(output) - torch.fft.fft2(target)).abs().mean() / math.sqrt(15 * 14)

    images = torch.rand(2, 3, 15, 14, dtype=torch.float64)
    assert_near(
        with_gradients(recipes.spectrum_l1, *images), with_gradients(by_hand, *images), 1e-12
    )
    flat = torch.full((15, 14), 0.3, requires_grad=True)  # only its mean differs from the target
    recipes.spectrum_l1(flat, torch.zeros(15, 14)).backward()
    assert_near(flat.grad, torch.full_like(flat, (15 * 14) ** -1.5), 1e-5)


def test_ptychography_needs_chop_in_place_of_its_epsilon(recipes):
    def error(loss, scale):
        return ptychography.phase_error(loss, 0, scale, steps=100)

    assert error(functools.partial(recipes.poisson_loss, chop=False), 1) > 0.4
    for scale in 1, 1e-5:
        assert error(recipes.poisson_loss, scale) < min(
            0.1, error(ptychography.loss_with_an_epsilon, scale)
        )


@pytest.mark.parametrize("size", [0, 1e-20, 1, 5])
def test_the_rotation(recipes, size):
    point, vector = torch.randn(2, 3, dtype=torch.float64)

    def by_matrix(vector):
        generator = torch.linalg.cross(vector.expand(3, 3), torch.eye(3).double()).T
        return torch.linalg.matrix_exp(generator) @ point

    ours = with_gradients(lambda v: recipes.rotate(point, v), vector * size)
    assert_near(ours, with_gradients(by_matrix, vector * size), 1e-9)


def test_singular_value_thresholding(recipes):
    def by_svd(a, threshold):
        u, s, vh = torch.linalg.svd(a, full_matrices=False)
        return u * (s - threshold).relu() @ vh

    inputs = torch.randn(4, 6, dtype=torch.complex128), torch.tensor(2.0).double()
    ours = recipes.threshold_singular_values
    assert_near(with_gradients(ours, *inputs), with_gradients(by_svd, *inputs), 1e-10)
    tied = torch.eye(4, 6).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda a: ours(a, 0.5), tied)


def test_whitening(recipes):
    x = torch.randn(3, 3, dtype=torch.complex128) @ torch.randn(3, 50, dtype=torch.complex128)
    assert_near(recipes.whiten(x + 1, 0).cov(correction=0), torch.eye(3), 1e-10)
    white = recipes.whiten(x[:, :6], 0)
    for tied in white, white * torch.tensor([[1], [0], [0]]):
        assert torch.autograd.gradcheck(lambda x: recipes.whiten(x, 0.1), tied.requires_grad_())


def test_the_steering_vector(recipes):
    psd = torchaudio.functional.psd(torch.randn(2, 4, 5, 20, dtype=torch.complex128))
    assert_near(recipes.steering_vector(psd), torchaudio.functional.rtf_evd(psd), 1e-12)


@pytest.mark.parametrize("kind", ["dead", "duplicated", "silent"])
def test_the_beamformer_has_finite_gradients(recipes, kind):
    z = torch.randn(4, 5, 20, dtype=torch.complex128)
    dead = z * torch.tensor([1, 0, 1, 0])[:, None, None]
    z = {"dead": dead, "duplicated": z[[0, 0, 1, 1]], "silent": z * 0}[kind]
    noise = torch.eye(4, dtype=z.dtype).expand(5, 4, 4)

    def enhance(z):
        vector = recipes.steering_vector(torchaudio.functional.psd(z))
        weights = torchaudio.functional.mvdr_weights_rtf(vector, noise.to(z.dtype), 0)
        return torchaudio.functional.apply_beamforming(weights, z)

    assert with_gradients(enhance, z.cfloat())[1].isfinite().all()
    if kind != "silent":  # where no direction is the principal one
        assert torch.autograd.gradcheck(enhance, z.requires_grad_(), fast_mode=True)


def test_neuraloperators_weights(recipes):
    weight, bias = torch.randn(2, 3, 16, 9, dtype=torch.complex64), torch.randn(3, 1, 1)
    layer, x = nn.SpectralConv(2, 3, (8, 9), bias=True), torch.randn(4, 2, 32, 32)
    layer.load_state_dict(recipes.from_neuraloperator({"weight.tensor": weight, "bias": bias}))
    kept = torch.fft.fftshift(torch.fft.rfft2(x), 2)[:, :, 8:24, :9]
    mixed = pad(torch.einsum("bixy,ioxy->boxy", kept, weight), (0, 8, 8, 8))
    assert_near(layer(x), torch.fft.irfft2(torch.fft.ifftshift(mixed, 2)) + bias, 1e-5)


def test_lamas_weights(recipes):
    parts = {"conv_layer": torch.nn.Conv2d(4, 6, 1, bias=False), "bn": torch.nn.BatchNorm2d(6)}
    lama, layer, x = torch.nn.ModuleDict(parts), nn.FourierUnit(2, 3), torch.randn(4, 2, 8, 9)
    layer.load_state_dict(recipes.from_lama(lama.state_dict()))
    channels = torch.view_as_real(torch.fft.rfft2(x, norm="ortho")).movedim(-1, 2).flatten(1, 2)
    mixed = lama.bn(lama.conv_layer(channels)).relu().unflatten(1, (3, 2))
    assert_near(
        layer(x), torch.fft.irfft2(torch.complex(*mixed.unbind(2)), (8, 9), norm="ortho"), 1e-5
    )


def test_soft_threshold_and_clip(recipes):
    z = torch.tensor([0j, 0.3j, 3 + 4j], dtype=torch.complex128, requires_grad=True)
    level = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    assert recipes.soft_threshold(z, level).tolist() == pytest.approx([0, 0, 2.4 + 3.2j])
    assert recipes.clip_magnitude(z, level).tolist() == pytest.approx([0, 0.3j, 0.6 + 0.8j])
    for recipe in recipes.soft_threshold, recipes.clip_magnitude:
        assert torch.autograd.gradcheck(recipe, (z, level))
    assert torch.autograd.gradcheck(lambda z: recipes.soft_threshold(z, 0.0), z)


def test_a_polar_mask_learns_from_zero(recipes):
    spectrum = torch.randn(2, 5, dtype=torch.complex128)
    mask = (torch.randn_like(spectrum) * torch.tensor([[0], [1]])).requires_grad_()
    usual = torch.polar(spectrum.abs() * mask.abs().tanh(), spectrum.angle() + mask.angle())
    torch.testing.assert_close(recipes.apply_polar_mask(spectrum, mask), usual)
    assert torch.autograd.gradcheck(lambda mask: recipes.apply_polar_mask(spectrum, mask), mask)


def test_permutation_invariant_si_sdr(recipes):
    peer = pytest.importorskip("auraloss").time.SISDRLoss(eps=0.0)
    sources, noise = torch.randn(2, 2, 3, 500, dtype=torch.float64)

    def shuffled(x):
        return torch.stack([x[0, [2, 0, 1]], x[1, [0, 2, 1]]])

    x = sources + 0.5 * noise
    got = with_gradients(lambda x: recipes.permutation_invariant_si_sdr(shuffled(x), sources), x)
    assert_near(got, with_gradients(lambda x: peer(x, sources), x), 1e-10)
