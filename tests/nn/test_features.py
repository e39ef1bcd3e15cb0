"""Decibels, mel bands, cepstra, inverses and "same" padding; and the layers for complex data."""

import pytest
import torch

import safefft.testing
from safefft import nn

from .catalog import CASES, assert_near, signals, with_gradients
from .test_peers import MEL, both, changed, torchaudio

pytestmark = pytest.mark.filterwarnings("ignore:.*mel")


@pytest.mark.parametrize("arguments", [(), ("magnitude",), ("power", 30), ("amplitude", 0)])
@pytest.mark.parametrize("shape", [(7, 9), (3, 7, 9), (2, 3, 7, 9)])
def test_decibels(arguments, shape):
    x = 10 ** (4 * torch.randn(shape) - 6) * (torch.rand(shape) > 0.2)
    layers = both("AmplitudeToDB", *arguments)
    layers[0].shared_peak = len(shape) == 3
    ours, peer = (with_gradients(layer, x) for layer in layers)
    torch.testing.assert_close(ours, peer, rtol=1e-5, atol=1e-30)


def test_the_functions():
    x, ours, peer = torch.rand(4, 5), nn.functional, torchaudio.functional
    assert_near(*[m.amplitude_to_DB(x, 20, 0.1, 0.5, 12) for m in (ours, peer)], 1e-6)
    assert ours.amplitude_to_DB(torch.zeros(1).half(), 10, 1e-10, 0) == -100
    for norm in None, "ortho":
        assert_near(*[m.create_dct(13, 40, norm) for m in (ours, peer)], 1e-5)


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("MelScale", {}, (2, 3, 201, 7)),
        ("MelScale", {"n_mels": 9, "n_stft": 33, "norm": "slaney", "f_max": 900}, (33, 5)),
        ("MFCC", {}, (2, 1, 1501)),
        ("MFCC", {"n_mfcc": 7, "norm": None, "log_mels": True, "melkwargs": MEL}, (3, 900)),
    ],
)
def test_against_torchaudio_and_its_checkpoint(name, options, shape, backend):
    (ours, peer), x = both(name, **options), torch.randn(shape)
    x[0, ..., shape[-1] // 2 :] = 0
    assert_near(with_gradients(ours, x), with_gradients(peer, x), 1e-4)
    ours.load_state_dict(changed(peer).state_dict())
    assert_near(ours(x), peer(x), 1e-4)


@pytest.mark.parametrize("length", [None, 601, 550])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_fft": 63, "win_length": 40, "hop_length": 7, "pad": 5, "normalized": True},
        {"normalized": "frame_length", "onesided": False},
    ],
)
def test_inverse_spectrogram(options, length, backend):
    z = torchaudio.transforms.Spectrogram(power=None, **options)(torch.randn(2, 3, 601))
    layers = both("InverseSpectrogram", **options)
    assert_near(*[with_gradients(lambda z, f=f: f(z, length), z) for f in layers], 1e-5)


@pytest.mark.parametrize(("n_fft", "hop"), [(64, 16), (64, 15), (33, 8), (16, 16)])
@pytest.mark.parametrize("center", [True, False])
def test_same_padding(n_fft, hop, center, backend):
    x, window = torch.randn(2, 401).double(), torch.hamming_window(n_fft).double()
    side = (n_fft - hop) // 2

    def analysed(x):
        padded = torch.nn.functional.pad(x, (side, side), "reflect")
        return torch.stft(padded, n_fft, hop, window=window, center=False, return_complex=True)

    def synthesised(z):
        signal = torch.istft(z, n_fft, hop, window=window, center=False)
        return signal[:, side : side + z.shape[-1] * hop]

    options = {"center": center, "padding": "same"}
    stft, istft = (kind(n_fft, hop, window=window, **options) for kind in (nn.STFT, nn.ISTFT))
    powers = nn.Spectrogram(n_fft, None, hop, window_fn=lambda _: window, **options)
    z = torch.randn_like(analysed(x))
    for ours, peer, input in (
        (stft, analysed, x),
        (powers, lambda x: analysed(x).abs() ** 2, x),
        (istft, synthesised, z),
    ):
        assert_near(with_gradients(ours, input), with_gradients(peer, input), 1e-12)
    assert_near(stft.inverse(stft(x)), x[:, : z.shape[-1] * hop], 1e-12)


@pytest.mark.parametrize("dtype", [torch.complex128, torch.float64])
def test_mod_relu(dtype, backend):
    def formula(z, bias):
        return (z.abs() + bias[:, None]).relu() * z.sgn()

    z, bias = torch.randn(4, 3, 5, dtype=dtype), torch.tensor([-0.7, 0, 0.4]).double()
    assert_near(
        with_gradients(nn.functional.mod_relu, z, bias), with_gradients(formula, z, bias), 1e-12
    )
    at_zero = [with_gradients(f, z * 0) for f in (nn.ModReLU(3), torch.nn.Identity())]
    torch.testing.assert_close(*at_zero)
    assert not nn.functional.mod_relu(z * 0, bias).any()


@pytest.mark.parametrize("size", [1e-40, 1e-25, 1e-10, 1, 1e30])
def test_mod_relu_at_any_size(size, backend):
    """Across z the slope is 1 + bias/|z|, of which the second term tapers; along z it is 1."""
    bias = torch.tensor([-2 * size, -size / 2, 0, 3])
    z = torch.full((1, 4), size * (0.6 + 0.8j), requires_grad=True)
    y = nn.functional.mod_relu(z, bias.requires_grad_())
    by_z, by_bias = torch.autograd.grad(y, (z, bias), torch.full_like(y, (2 + 1j) * (0.6 + 0.8j)))
    radius, u, b = z[0].detach().cdouble().abs(), z[0].detach().cdouble().sgn(), bias.detach()
    is_on, across = radius + b > 0, 1 + b * radius / radius.clamp(min=1e-18) ** 2
    expected = (radius + b).relu() * u, is_on * (2 + 1j * across) * u, is_on * 2.0
    for got, wanted in zip((y[0], by_z[0], by_bias), expected, strict=True):
        torch.testing.assert_close(got.cdouble(), wanted.cdouble(), rtol=1e-4, atol=1e-44)


@pytest.mark.parametrize("sizes", [(12, 9), (3, 4), (4, 71)])
@pytest.mark.parametrize("modes", [(2, 3), (2, 33)])
def test_spectral_conv_of_complex_data(modes, sizes):
    layer = nn.SpectralConv(2, 3, modes, complex_data=True).double()

    def formula(z):
        weight, mixed = torch.view_as_complex(layer.weight), z.new_zeros(4, 3, *sizes)
        rows, columns = (
            torch.arange(-min(m, n // 2), min(m, (n + 1) // 2))
            for m, n in zip(modes, sizes, strict=True)
        )
        index = ..., rows[:, None], columns
        mixed[index] = torch.einsum("bixy,ioxy->boxy", torch.fft.fft2(z)[index], weight[index])
        return torch.fft.ifft2(mixed)

    z = torch.randn(4, 2, *sizes, dtype=torch.complex128)
    assert_near(with_gradients(layer, z), with_gradients(formula, z), 1e-12)
    assert_near(layer(z.real), formula(z.real + 0j), 1e-12)


@pytest.mark.parametrize(
    "name", [name for name in CASES if "Focal" not in name and "Griffin" not in name]
)
def test_assert_safe(name):
    case, module = CASES[name], CASES[name].build()
    inputs = [part for x in signals(1, 40)[: 1 + case.loss] for part in case.shape(x)]
    safefft.testing.assert_safe(module, *inputs, skip=["huge"] if case.overflows else [])


ONES = torch.ones(2, 5, 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.AmplitudeToDB("energy"), "stype must be one of"),
        (lambda: nn.AmplitudeToDB(top_db=-1), "top_db must be at least 0"),
        (lambda: nn.AmplitudeToDB()(ONES * 1j), "x must be real"),
        (lambda: nn.MelScale(20)(ONES), r"specgram must be \(..., 201 bins, frames\).*\(2, 5, 9\)"),
        (lambda: nn.MFCC(n_mfcc=41, melkwargs={"n_mels": 40}), "n_mfcc=41 must not exceed"),
        (lambda: nn.MFCC(dct_type=3), "dct_type must be one of"),
        (lambda: nn.InverseSpectrogram(8)(ONES), "must be complex.*GriffinLim"),
        (lambda: nn.InverseSpectrogram()(ONES * 1j), "needs 201 bins"),
        (lambda: nn.STFT(8, padding="valid"), "padding must be one of"),
        (lambda: nn.Spectrogram(8, hop_length=9, padding="same"), "needs hop_length <= n_fft"),
        (
            lambda: nn.STFT(64, 16, padding="same")(ONES),
            "has 9 samples, but padding='same' needs 16",
        ),
        (lambda: nn.ModReLU(4)(ONES), r"got shapes \(2, 5, 9\) and \(4,\)"),
        (lambda: nn.SpectralConv(5, 1, 2)(ONES * 1j), "pass complex_data=True"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
