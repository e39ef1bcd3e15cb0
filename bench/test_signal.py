"""Cosine and centred transforms, and convolution, forward and backward."""

import functools

import pytest
import torch
import torch_dct

import safefft
from tests.nn.test_peers import torchaudio

from .steps import training_step


@pytest.mark.parametrize(
    ("dim", "peer"), [((1, 2), torch_dct.dct_2d), ((0, 1, 2), torch_dct.dct_3d)]
)
def test_dctn(compare, dim, peer):
    x, ours = torch.randn(32, 256, 256), functools.partial(safefft.fft.dctn, dim=dim)
    compare(
        f"dctn, {len(dim)}-D, 32×256×256", *[training_step(f, x) for f in (ours, peer)], at_least=3
    )


@pytest.mark.parametrize(("rows", "taps", "target"), [(1, 8001, 1.2), (16, 8001, 1.2), (1, 129, 3)])
def test_fftconvolve(compare, rows, taps, target):
    inputs, owners = (
        (torch.randn(16, 48000), torch.randn(rows, taps)),
        (safefft.signal, torchaudio.functional),
    )
    steps = [training_step(m.fftconvolve, *inputs) for m in owners]
    compare(f"fftconvolve, 16×48000 with {rows}×{taps}", *steps, at_least=target)


def test_centred_fft(compare):
    def stock(z):
        return torch.fft.fftshift(torch.fft.fft2(torch.fft.ifftshift(z, (-2, -1))), (-2, -1))

    z = torch.randn(8, 15, 320, 320, dtype=torch.complex64)
    steps = [
        training_step(f, z) for f in (functools.partial(safefft.fft.fft2, centered=True), stock)
    ]
    compare("fft2(centered=True), 8×15×320×320", *steps, at_least=1.5)
