"""The CPU kernels behind spectrograms and losses, against torch's FFT and plain torch."""

import functools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import safefft
from safefft import nn
from safefft._core import plans
from safefft._native.cpu import CpuKernels, has_fft
from safefft._spectral import frames

from ..conftest import DEVICE, kernels
from .catalog import assert_near, with_gradients, without_fusing

pytestmark = pytest.mark.skipif(
    DEVICE.type != "cpu" or safefft.backend() != "native", reason="there is no sweep kernel here"
)

SIZES = sorted(
    2 ** (1 + a) * 3**b * 5**c * 7**d
    for a in range(7)
    for b in range(3)
    for c in range(3)
    for d in range(3)
    if 2 ** (1 + a) * 3**b * 5**c * 7**d < 30000
)


def modules(n_fft, hop):
    return (
        nn.Spectrogram(n_fft, None, hop, window_fn=torch.hamming_window, power=0.3),
        nn.MultiResolutionSTFTLoss([n_fft], [hop], [n_fft], "hamming", w_lin_mag=1),
        nn.CompressedSpectralLoss(0.3, n_fft, hop, window="hamming"),
        nn.PhaseLoss(n_fft, hop, window="hamming"),
    )


def step(module, x, y):
    is_layer = isinstance(module, nn.Spectrogram)
    return with_gradients(module if is_layer else lambda x: module(x, y), x)


def test_which_sizes_it_takes():
    assert [n for n in range(-2, 50) if has_fft(n)] == [n for n in SIZES if n < 50]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_the_transform_and_its_adjoint(dtype, tolerance):
    for size in SIZES:
        x, window = torch.randn(2, 2 * size, dtype=dtype), torch.rand(size, dtype=dtype)

        def ours(x, size=size, window=window):
            return nn.functional.spectrogram(x, 0, window, size, size // 2, size, 2.0, False)

        def stock(x, size=size, window=window.double()):  # noqa: B008
            z = torch.stft(x, size, size // 2, window=window, return_complex=True)
            return z.real**2 + z.imag**2

        assert_near(with_gradients(ours, x), with_gradients(stock, x.double()), tolerance)


@settings(max_examples=25)
@given(st.sampled_from(SIZES[:12]), st.integers(1, 40), st.integers(30, 700), st.integers(1, 3))
def test_any_geometry_agrees_with_plain_torch(n_fft, hop, samples, rows):
    # Silence at both ends keeps reflected frames, which are real, off the phase loss's kinks.
    x, y = torch.nn.functional.pad(torch.randn(2, rows, samples, dtype=torch.float64), (40, 40))
    for module in modules(n_fft, hop):
        actual = step(module, x, y)
        with kernels("the reference"):
            expected = step(module, x, y)
        assert_near(actual[0], expected[0], 1e-9)
        if not isinstance(module, nn.PhaseLoss):  # a frame with one sample in it is on a kink too
            assert_near(actual[1], expected[1], 1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_long_clips_agree_with_blocks_of_torchs_fft(dtype, monkeypatch):
    x, y = torch.randn(2, 2, 3001, dtype=dtype)
    for module in modules(64, 5)[1:]:
        actual = step(module, x, y)
        with monkeypatch.context() as patch:
            without_fusing(patch)
            patch.setattr(safefft._spectral.sweep_plan.SweepPlan, "launch", pytest.fail)
            patch.setattr(frames, "_CPU_BLOCK", 2**16)
            plans.forget()
            expected = step(module, x.double(), y.double())
        assert_near(actual[0], expected[0], 1e-6)
        if dtype == torch.float64:
            assert_near(actual[1][:, 64:-64], expected[1][:, 64:-64], 1e-9)


def assert_steady(function, x):
    """On each instruction set it is right, with the same bits on any number of threads."""
    with kernels("the reference"):
        expected = with_gradients(function, x.double())
    try:
        for instruction_set in CpuKernels().instruction_sets:
            CpuKernels(instruction_set)
            torch.set_num_threads(1)
            assert_near(alone := with_gradients(function, x), expected, 1e-4)
            torch.set_num_threads(3)
            assert all(map(torch.equal, with_gradients(function, x), alone))
    finally:
        torch.set_num_threads(1)
        CpuKernels()


@pytest.mark.parametrize(("n_fft", "hop"), [(240, 7), (512, 50), (1024, 301), (2048, 512)])
def test_each_instruction_set_and_number_of_threads(n_fft, hop):
    """The losses have options that keep them smooth, since round-off picks the slope at a kink."""
    (x, y), sizes = torch.randn(2, 2, 140 * hop + 1000), (n_fft, hop, n_fft)
    options = {"w_log_mag": 0, "w_lin_mag": 1, "w_complex": 1, "mag_distance": "L2"}
    for loss in nn.STFTLoss(*sizes, **options), nn.CompressedSpectralLoss(0.3, *sizes, floor=3):
        assert_steady(lambda x, loss=loss: loss(x, y.to(x.dtype)), x)
    for power in 0.3, 1, 2:
        assert_steady(nn.Spectrogram(n_fft, None, hop, power=power, eps=3), x)
    layer = nn.STFT(n_fft, hop)
    assert_steady(lambda x: layer.inverse(layer(x) * 1j), x)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular", None])
@pytest.mark.parametrize("samples", [3, 41, 999])
def test_padding_modes(mode, samples):
    layer = nn.Spectrogram(
        24, 20, 7, 0 if mode else 11, center=bool(mode), pad_mode=mode or "reflect"
    )
    x = torch.randn(2, 2 * samples, dtype=torch.float64)[:, ::2]
    actual = with_gradients(layer, x)
    with kernels("the reference"):
        assert_near(actual, with_gradients(layer, x), 1e-13)


def test_a_nan_stays_in_its_own_frames():
    x, layer = torch.randn(3, 500), modules(32, 8)[0]
    expected = step(layer, x, None)
    x[0, 100] = math.nan
    output, grad = step(layer, x, None)
    assert output[0].isnan().any(0).nonzero().flatten().tolist() == [11, 12, 13, 14]
    assert torch.equal(grad[0, 200:], expected[1][0, 200:])
    assert torch.equal(grad[1:], expected[1][1:])


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("power", [0.3, 1.0])
def test_spectrograms_keep_the_whole_range(scale, power):
    x, layer = torch.randn(300), nn.Spectrogram(40, power=power, eps=0)

    def stock(x):
        return (
            torch.stft(x, 40, 20, window=layer.window.double(), return_complex=True).abs() ** power
        )

    assert_near(with_gradients(layer, x * scale), with_gradients(stock, x.double() * scale), 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_stft_and_istft_at_every_size(dtype, tolerance):
    for size in [size for size in SIZES if 2 < size < 2000]:
        x, window = torch.randn(2, 5 * size + 3, dtype=dtype), 0.5 + torch.rand(size, dtype=dtype)

        def both(library, x, size=size, window=window):
            options = {"n_fft": size, "hop_length": size // 4 + 1, "window": window.to(x.dtype)}
            z = library.stft(x, **options, return_complex=True)
            mask = torch.arange(z.shape[-2])[:, None].double().sin().to(x.dtype) + 1j
            return torch.cat([z.real.flatten() / size**0.5, library.istft(z * mask, **options)[1]])

        got = with_gradients(functools.partial(both, safefft), x)
        assert_near(got, with_gradients(functools.partial(both, torch), x.double()), 2 * tolerance)


@pytest.mark.parametrize(
    "view",
    [
        lambda z: z.contiguous(),
        lambda z: z.mT.contiguous().mT,
        lambda z: z.repeat_interleave(2, -1)[..., ::2],
        lambda z: z[:1, :, :1].expand(z.shape),
    ],
    ids=["by bin", "by frame", "strided", "expanded"],
)
def test_istft_reads_any_layout(view):
    z, window = view(torch.randn(3, 15, 61, dtype=torch.complex128)), torch.hann_window(28).double()
    assert_near(safefft.istft(z, 28, window=window), torch.istft(z, 28, window=window), 1e-14)
