"""The layers' values, against torch, librosa and dense matrices."""

import itertools
import math

import numpy as np
import pytest
import torch

from safefft import nn

from ..conftest import DEVICE
from .catalog import assert_near, with_gradients


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64)


def test_pointwise_layers():
    z = torch.randn(7, dtype=torch.complex128)
    assert_near(nn.Abs()(z), z.abs(), 1e-15)
    assert_near(nn.Angle()(z), z.angle(), 1e-15)
    assert_near(nn.Compress(0.5)(z), z / z.abs().sqrt(), 1e-15)
    assert_near(torch.nn.Sequential(nn.ToPolar(), nn.Polar())(z), z, 1e-15)
    # Under eps the gradient of the angle is i·z/eps².
    grad = with_gradients(nn.Angle(eps=10.0), torch.tensor([3 + 4j]))[1]
    assert_near(grad, torch.tensor([-0.04 + 0.03j]) * math.sin(1), 1e-6)


@pytest.mark.parametrize("dim", [-1, (0, 2)])
def test_fft_layers(dim):
    x, dims = doubles(3, 4, 5), (dim,) if isinstance(dim, int) else dim
    sizes = [x.shape[d] for d in dims]
    for layer, stock in (nn.FFT, "fftn"), (nn.IFFT, "ifftn"), (nn.RFFT, "rfftn"):
        assert_near(
            layer(dim, "ortho")(x), getattr(torch.fft, stock)(x, None, dims, "ortho"), 1e-14
        )
    assert_near(nn.IRFFT(dim, s=sizes)(nn.RFFT(dim)(x)), x, 1e-14)
    assert_near(nn.IRFFT(dim)(nn.RFFT(dim)(x), sizes), x, 1e-14)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("n_fft", "hop", "width"), [(64, 16, 64), (63, 20, 41), (64, 48, 64)])
def test_stft_restores_every_sample(n_fft, hop, width, center, backend):
    stft, istft = (kind(n_fft, hop, width, center=center) for kind in (nn.STFT, nn.ISTFT))
    for samples in (1, 5, 64, 95, 96, 97):
        x = doubles(2, 1, samples)
        assert_near(stft.inverse(stft(x), samples), x, 1e-12)
        assert_near(istft(stft(x))[..., :samples], x, 1e-12)


def test_stft_frames():
    x, window = doubles(2, 100), torch.hamming_window(32).double()
    for center, padding in (True, (0, 4)), (False, (24, 28)):
        padded = torch.nn.functional.pad(x, padding)
        expected = torch.stft(
            padded, 32, 8, 32, window, center, normalized=True, return_complex=True
        )
        assert_near(nn.STFT(32, 8, 32, "hamming", center, normalized=True)(x), expected, 1e-6)


def test_stft_of_a_complex_signal():
    stft, z = nn.STFT(32), torch.randn(77, dtype=torch.complex128)
    assert_near(stft.inverse(stft(z), 77, return_complex=True), z, 1e-12)


@pytest.mark.parametrize("center", [True, False])
def test_masking_leaves_no_spike_at_either_end(center):
    stft = nn.STFT(256, 128, center=center)
    spectrum = stft(torch.randn(16, 1023))
    masked = stft.inverse(spectrum * torch.rand(spectrum.shape), 1023).abs()
    assert masked.max() < 1.5 * masked[:, 256:-256].max()


def test_a_learned_window():
    window, x = torch.nn.Parameter(torch.hann_window(32)), torch.randn(96)
    stft = nn.STFT(32, window=window)
    assert list(stft.state_dict()) == ["window"]
    expected = torch.stft(x, 32, window=window, return_complex=True)
    grads = (torch.autograd.grad(z.abs().sum(), window) for z in (stft(x), expected))
    assert_near(*grads, 1e-5)


@pytest.mark.parametrize("power", [None, 0.3, 1, 2, 5.0])
@pytest.mark.parametrize("normalized", [False, True, "frame_length"])
def test_spectrogram(power, normalized, backend):
    window = torch.hamming_window(50, periodic=False).double()
    scale = {False: 1, True: window.norm(), "frame_length": 8}[normalized]

    def stock(x):
        padded = torch.nn.functional.pad(x, (3, 3))
        z = torch.stft(padded, 64, 25, 50, window, return_complex=True) / scale
        return z if power is None else z.abs() ** power

    layer = nn.Spectrogram(64, 50, None, 3, lambda n, w: w, power, normalized, {"w": window})
    x = doubles(2, 300)
    assert_near(with_gradients(layer, x), with_gradients(stock, x), 1e-11)


@pytest.mark.parametrize("norm", [None, "slaney"])
@pytest.mark.parametrize("scale", ["htk", "slaney"])
@pytest.mark.parametrize(("rate", "low", "high"), [(16000, 0, 8000), (22050, 1200, 7600)])
def test_mel_filters_match_librosa(norm, scale, rate, low, high):
    librosa = pytest.importorskip("librosa")
    options = {"fmin": low, "fmax": high, "htk": scale == "htk", "norm": norm, "dtype": np.float64}
    expected = librosa.filters.mel(sr=rate, n_fft=512, n_mels=40, **options)
    actual = nn.functional.melscale_fbanks(
        257, low, high, 40, rate, norm, scale, dtype=torch.float64
    )
    assert_near(actual, torch.from_numpy(expected).T, 1e-12)


@pytest.mark.parametrize(("power", "n_mels"), [(1.0, 7), (2.0, 80)])
def test_mel_spectrogram_matches_librosa(power, n_mels, backend):
    librosa = pytest.importorskip("librosa")
    x, shared = (
        doubles(2, 3, 2000),
        {"n_fft": 512, "hop_length": 128, "n_mels": n_mels, "power": power},
    )
    layer = nn.MelSpectrogram(16000, norm="slaney", mel_scale="slaney", **shared)
    expected = librosa.feature.melspectrogram(
        y=x.cpu().numpy(), sr=16000, pad_mode="reflect", **shared
    )
    assert_near(layer(x), torch.from_numpy(expected), 1e-6)

    def stock(x):
        z = torch.stft(x, 512, 128, window=layer.window.double(), return_complex=True)
        return layer.filters.double().T @ z.abs() ** power

    assert_near(with_gradients(layer, x[0]), with_gradients(stock, x[0]), 1e-6)


def test_a_spectrogram_learns_its_window_and_filters():
    def ours(x, window, filters):
        return nn.functional.spectrogram(x, 0, window, 16, 4, 16, 0.5, False, filters=filters)

    def stock(x, window, filters):
        return filters.T @ torch.stft(x, 16, 4, window=window, return_complex=True).abs().sqrt()

    x, window, filters = doubles(2, 40), doubles(16), doubles(9, 3)
    expected = with_gradients(stock, x, window, filters)
    assert_near(with_gradients(ours, x, window, filters), expected, 1e-12)
    jacobians = (
        torch.autograd.functional.jacobian(lambda x, f=f: f(x, window, filters), x, vectorize=True)
        for f in (ours, stock)
    )
    assert_near(*jacobians, 1e-12)


def test_a_two_sided_spectrogram_of_a_complex_signal():
    z, layer = torch.randn(99, dtype=torch.complex64), nn.Spectrogram(16, onesided=False)
    assert_near(layer(z), torch.stft(z, 16, 8, window=layer.window).abs() ** 2, 1e-6)


def test_empty_mel_filters_warn_and_give_zeros():
    with pytest.warns(UserWarning, match="4 of the n_mels=128 filters cover no bin"):
        layer = nn.MelSpectrogram()
    assert (layer(torch.randn(800)).amax(-1) == 0).sum() == 4


@pytest.mark.parametrize("momentum", [0.0, 0.99])
def test_griffin_lim_matches_librosa(momentum):
    librosa = pytest.importorskip("librosa")
    x, window = doubles(2, 1000), {"dtype": torch.float64}
    power = nn.Spectrogram(128, None, 32, wkwargs=window)(x)
    shared = {"n_iter": 8, "hop_length": 32, "momentum": momentum, "length": 1000}
    expected = librosa.griffinlim(
        power.sqrt().cpu().numpy(), init=None, pad_mode="reflect", **shared
    )
    layer = nn.GriffinLim(128, wkwargs=window, rand_init=False, **shared)
    assert_near(layer(power), torch.from_numpy(expected), 1e-8)


def test_griffin_lim_converges_from_random_phases():
    spectrogram = nn.Spectrogram(128, None, 32, power=1)
    # One start in four ends in a poor minimum, so many are taken together.
    size = spectrogram(torch.linspace(0, 30, 2048).square().sin().expand(32, -1))
    assert (
        spectrogram(nn.GriffinLim(128, 60, None, 32, power=1)(size)) - size
    ).norm() < size.norm() / 8


@pytest.mark.parametrize("shape", [(3, 8, 101), (7, 6)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_polar_block(shape, dtype, backend):
    x = torch.randn(shape, dtype=dtype)
    assert_near(with_gradients(nn.PolarBlock(), x), with_gradients(lambda x: x * 1, x), 1e-12)
    block = nn.PolarBlock(lambda magnitude, phase: (2 * magnitude, phase + math.pi), dim=-1)
    assert_near(block(x), -2 * x, 1e-12)


def test_fourier_unit():
    layer = nn.FourierUnit(3, 2, dtype=torch.float64)

    def stock(x):
        z = torch.fft.rfft2(x, norm="ortho")
        parts = torch.stack([part for c in z.unbind(1) for part in (c.real, c.imag)], 1)
        parts = layer.norm(layer.conv(parts)).relu()
        return torch.fft.irfft2(parts[:, ::2] + 1j * parts[:, 1::2], (6, 101), norm="ortho")

    x = doubles(2, 3, 6, 101)
    assert_near(with_gradients(layer, x), with_gradients(stock, x), 1e-12)
    assert layer(x).is_contiguous()
    bare = nn.FourierUnit(3, 3, 3, norm_layer=None, activation_layer=None).double()
    torch.nn.init.dirac_(bare.conv.weight, groups=3)
    assert_near(bare(x), x, 1e-12)


def dense_spectral_conv(x, weight, modes):
    """A sum of plane waves, with no FFT."""
    sizes = x.shape[2:]
    grids = torch.meshgrid(*[torch.arange(n, dtype=x.dtype) / n for n in sizes], indexing="ij")
    ranges = [
        range(-min(m, n // 2), min(m, (n + 1) // 2)) for m, n in zip(modes, sizes, strict=True)
    ]
    ranges[-1] = range(min(modes[-1], sizes[-1] // 2 + 1))
    total = 0
    for k in itertools.product(*ranges):
        wave = torch.exp(2j * math.pi * sum(f * grid for f, grid in zip(k, grids, strict=True)))
        amplitudes = (x * wave.conj()).flatten(2).mean(2) @ torch.view_as_complex(weight)[(..., *k)]
        mirrors = 1 if 2 * k[-1] % sizes[-1] == 0 else 2
        total = total + mirrors * (amplitudes[(..., *[None] * len(sizes))] * wave).real
    return total


@pytest.mark.parametrize(
    ("modes", "sizes"),
    [
        ((5,), (101,)),
        ((9,), (8,)),
        ((3, 4), (9, 10)),
        ((3, 4), (6, 7)),
        ((4, 4), (5, 4)),
        ((2, 3, 2), (6, 5, 7)),
        ((70,), (150,)),  # by FFTs
        ((33, 2), (70, 5)),
        ((2, 65), (5, 8)),
    ],
)
def test_spectral_conv(modes, sizes):
    layer = nn.SpectralConv(2, 3, modes if len(modes) > 1 else modes[0], dtype=torch.float64)
    inputs = doubles(2, 2, *sizes), layer.weight
    expected = with_gradients(lambda x, w: dense_spectral_conv(x, w, modes), *inputs)
    assert_near(with_gradients(nn.functional.spectral_conv, *inputs), expected, 1e-12)
    bias = doubles(3)
    shifted = nn.functional.spectral_conv(*inputs, bias) - layer(inputs[0])
    assert_near(shifted.movedim(1, -1), bias.expand(2, *sizes, 3), 1e-12)


def test_complex_weights_take_the_unscaled_step_under_grad_scaler():
    layer, x = nn.SpectralConv(2, 2, (3, 3)), torch.randn(2, 2, 8, 8)
    loss = dense_spectral_conv(x, layer.weight, (3, 3)).square().mean()
    expected = layer.weight - 0.5 * torch.autograd.grad(loss, layer.weight)[0]
    optimizer, scaler = torch.optim.SGD(layer.parameters(), 0.5), torch.amp.GradScaler(DEVICE.type)
    with torch.autocast(DEVICE.type, torch.float16):
        loss = layer(x).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    assert_near(layer.weight, expected, 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Compress(0), "Compress: p must be positive"),
        (lambda: nn.Angle(eps=-1), "Angle: eps must be at least 0"),
        (lambda: nn.Polar()(torch.ones(2)), "angle must be a tensor or a number"),
        (lambda: nn.FFT(norm="none"), "FFT: norm must be one of"),
        (lambda: nn.STFT(64, 0), "STFT: hop_length must be positive"),
        (lambda: nn.STFT(64, window="han"), "window must be one of"),
        (lambda: nn.STFT(64, window=3), "window must be a name, a function or a tensor"),
        (lambda: nn.STFT(64, 16, 32, torch.ones(30)), "size win_length=32"),
        (lambda: nn.STFT(8, window=torch.ones(8, device="meta")), "on meta has no values"),
        (lambda: nn.STFT(64)([1.0]), "input must be a tensor"),
        (lambda: nn.STFT(64, center=False)(torch.ones(0)), "input must have samples"),
        (lambda: nn.ISTFT(64, 64)(torch.ones(33, 4) + 0j), "leaves samples uncovered"),
        (lambda: nn.ISTFT(64)(torch.ones(33, 4) + 0j, -1), "length must be at least 0"),
        (lambda: nn.Spectrogram(power=0), "power must be positive"),
        (lambda: nn.Spectrogram(normalized="yes"), "normalized must be one of"),
        (lambda: nn.MelSpectrogram(f_min=9000), "f_max must be finite and above"),
        (lambda: nn.MelSpectrogram(mel_scale="bark"), "mel_scale must be one of"),
        (lambda: nn.MelSpectrogram(power=None), "power must be a real number"),
        (lambda: nn.GriffinLim(momentum=1), "momentum must be under 1"),
        (lambda: nn.GriffinLim()(torch.ones(200, 5)), "201 bins"),
        (lambda: nn.GriffinLim(length=99)(torch.ones(201, 5)), "800 to 999 samples"),
        (lambda: nn.PolarBlock(lambda m, p: m)(torch.ones(2, 2)), "must return .magnitude, phase."),
        (lambda: nn.PolarBlock()(torch.ones(4)), "Dimension out of range"),
        (lambda: nn.FourierUnit(2, 2)(torch.ones(1, 3, 4, 4)), "in_channels=2"),
        (lambda: nn.FourierUnit(2, 2)(torch.ones(2, 4, 4)), "batch, channels, height, width"),
        (lambda: nn.SpectralConv(2, 2, (4, 0)), "modes must be at least 1"),
        (lambda: nn.SpectralConv(2, 2, 4)(torch.ones(1, 2, 8, 8)), "1 more dimensions"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("how", ["assign", "edit", "parameter"])
def test_a_changed_window_stays_changed(how):
    layer, window, x = nn.STFT(16, 4), torch.rand(16), torch.randn(64, dtype=torch.float64)
    if how == "edit":
        layer.window.copy_(window)
    else:
        layer.window = torch.nn.Parameter(window) if how == "parameter" else window
    expected = torch.stft(x, 16, 4, window=window.double(), return_complex=True)
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(layer.double()(x), expected)
    assert layer(x).requires_grad == (how == "parameter")


def test_a_model_with_a_spectral_conv_goes_channels_last():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 3), nn.SpectralConv(3, 2, (2, 2)))
    x = torch.randn(2, 3, 9, 9)
    expected = model(x)
    torch.testing.assert_close(model.to(memory_format=torch.channels_last)(x), expected)


def test_a_gradient_penalty_under_saved_tensor_hooks():
    layer, x = nn.Spectrogram(16), torch.randn(64, dtype=torch.float64, requires_grad=True)

    def penalty(spectrogram):
        with torch.autograd.graph.save_on_cpu():
            (slope,) = torch.autograd.grad(spectrogram(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    def stock(x):
        return torch.stft(x, 16, 8, window=layer.double().window, return_complex=True).abs() ** 2

    torch.testing.assert_close(penalty(layer), penalty(stock))


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_a_matrix_product_keeps_float32_where_torchs_would_not(precision, monkeypatch):
    """No processor here rounds, so torch's product is made to, as a GPU's does."""

    def rounding_product(a, b):
        if a.dtype == torch.float32:
            a, b = a.bfloat16().float(), b.bfloat16().float()
        return torch.matmul(a, b)

    layer, x = nn.SpectralConv(2, 3, (3, 4)), torch.randn(2, 2, 9, 10)
    expected = with_gradients(
        lambda x: dense_spectral_conv(x, layer.weight.double(), (3, 4)), x.double()
    )
    monkeypatch.setattr(torch.Tensor, "__matmul__", rounding_product)
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(DEVICE.type, torch.bfloat16):
            got = with_gradients(layer, x)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_near(got, expected, 2e-6)


def test_a_spectrogram_normalises_a_complex_window():
    x, window = doubles(200), torch.randn(16, dtype=torch.complex128)
    got = nn.functional.spectrogram(x, 0, window, 16, 4, 16, 2, True, onesided=False)
    expected = torch.stft(x, 16, 4, window=window / window.norm(), return_complex=True)
    assert_near(got, expected.abs().square(), 1e-12)
