"""The calls of torch 1.7, against scipy."""

import numpy as np
import pytest
import scipy.fft
import torch
from torch.autograd import gradcheck, gradgradcheck

from safefft import legacy

from ..table import evaluate


def pairs(z):
    return torch.tensor(np.stack([z.real, z.imag], -1))


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("length", [6, 7])
def test_against_scipy(ndim, normalized, length):
    options = {"axes": range(-ndim, 0), "norm": "ortho" if normalized else None}
    x, z = torch.randn(2, 3, 4, length).double(), torch.randn(2, 3, 4, length).cdouble() * (1 + 2j)
    real, both = x.cpu().numpy(), z.cpu().numpy()
    for name in ("fft", "ifft"):
        expected = pairs(getattr(scipy.fft, name + "n")(both, **options))
        torch.testing.assert_close(getattr(legacy, name)(pairs(both), ndim, normalized), expected)
    for onesided, peer in ((True, scipy.fft.rfftn), (False, scipy.fft.fftn)):
        spectrum = legacy.rfft(x, ndim, normalized, onesided)
        assert spectrum.is_contiguous()
        torch.testing.assert_close(spectrum, pairs(peer(real, **options)))
        back = legacy.irfft(spectrum, ndim, normalized, onesided, signal_sizes=x.shape[-ndim:])
        torch.testing.assert_close(back, x)


def test_stft_has_real_pairs():
    x, window = torch.randn(2, 64), torch.hann_window(16)
    expected = torch.stft(x, 16, window=window, return_complex=True)
    spectrum = legacy.stft(x, 16, window=window)
    torch.testing.assert_close(spectrum, torch.view_as_real(expected))
    torch.testing.assert_close(legacy.istft(spectrum, 16, window=window), x)
    assert legacy.stft(x + 0j, 16, window=window).is_complex()


def test_shapes():
    spectrum = legacy.rfft(torch.randn(8, 8), 2)
    assert spectrum.shape == (8, 5, 2)
    assert legacy.irfft(spectrum, 2).shape == (8, 9)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_gradcheck(name):
    x = torch.randn(3, 4, 2, dtype=torch.float64, requires_grad=True)
    for check in (gradcheck, gradgradcheck):
        assert check(lambda x: getattr(legacy, name)(x, 2), x, fast_mode=True)


@pytest.mark.parametrize("sizes", [(4, 6), (3, 4, 5)])
def test_a_buffer_filled_and_overwritten_slice_by_slice(sizes):
    ndim, dims = len(sizes), tuple(range(-len(sizes), 0))
    k = torch.randn(3, *sizes[:-1], sizes[-1] // 2 + 1, 2, dtype=torch.float64)

    def old_code(k):
        buffer = k.new_zeros(3, *sizes)
        for i in range(3):
            buffer[i] = legacy.irfft(k[i], ndim, signal_sizes=sizes)
        spectra = [legacy.rfft(buffer[i], ndim) for i in range(3)]
        for i in range(3):
            buffer[i] = legacy.irfft(spectra[i] * k[i], ndim, signal_sizes=sizes)
        return buffer.square().sum()

    def out_of_place(k):
        spectra = torch.fft.rfftn(torch.fft.irfftn(torch.view_as_complex(k), sizes), dim=dims)
        product = torch.view_as_complex((torch.view_as_real(spectra) * k).contiguous())
        return torch.fft.irfftn(product, sizes).square().sum()

    expected = evaluate(lambda k: out_of_place(k.cpu()).to(k.device), [k])
    torch.testing.assert_close(evaluate(old_code, [k]), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: legacy.fft(torch.ones(4, 3), 1), "last dimension of 2"),
        (lambda: legacy.rfft(torch.ones(4), 4), "signal_ndim must be 1, 2 or 3"),
        (lambda: legacy.rfft(torch.ones(4), 2), "the signal has 1 dimensions"),
        (lambda: legacy.rfft(torch.ones(4) * 1j, 1), "input must be real"),
        (lambda: legacy.irfft(torch.ones(5, 2), 1, signal_sizes=(7,)), r"\(9,\) or \(8,\)"),
    ],
)
def test_bad_input_is_a_clear_error(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
