"""Compiled steps, with the same step in eager mode for the peer."""

import pytest
import torch

import safefft

from .steps import training_step

WINDOW = torch.hann_window(512)


def polar_block(x):
    magnitude, phase = safefft.to_polar(safefft.fft.rfft2(x))
    return safefft.fft.irfft2(safefft.polar(magnitude * magnitude.sigmoid(), phase + 0.1))


def enhancement(x):
    spectrum = safefft.stft(x, 512, window=WINDOW)
    mask = safefft.abs_pow(spectrum, 0.3).sigmoid()
    return safefft.istft(safefft.modulate(spectrum, mask), 512, window=WINDOW)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (safefft.angle, (2**20,), torch.complex64),
        (polar_block, (8, 3, 224, 224), torch.float32),
        (enhancement, (16, 32000), torch.float32),
    ],
)
def test_compiled(compare, function, shape, dtype):
    x = torch.randn(shape, dtype=dtype)
    compiled = training_step(torch.compile(function, fullgraph=True), x)
    title = f"compiled {function.__name__}, against eager"
    compare(title, compiled, training_step(function, x), at_least=1)
