"""The STFT against the fastest peer, whose own is fused too."""

import functools

import pytest
import specux
import specux.transforms
import torch

import safefft

from .steps import training_step


@pytest.mark.parametrize("n_fft", [400, 512, 1024, 2048])
@pytest.mark.parametrize("name", ["stft", "Spectrogram"])
@pytest.mark.parametrize("backward", [True, False])
def test_against_specux(compare, backward, name, n_fft):
    specux.set_num_threads(1)
    x, hop = torch.randn(16, 32000), n_fft // 4
    if name == "stft":
        ours = functools.partial(safefft.stft, n_fft=n_fft, window=torch.hann_window(n_fft))
        peer = functools.partial(specux.stft, n_fft=n_fft, hop_length=hop)
    else:
        ours, peer = (m.Spectrogram(n_fft, hop_length=hop) for m in (safefft.nn, specux.transforms))
    torch.testing.assert_close(ours(x), peer(x), rtol=1e-4, atol=1e-3)
    title = f"{name}, 16×32000, {n_fft}/{hop}, against specux"
    is_wide = "avx512" in safefft._native.describe(x.device)
    if backward:
        compare(
            title, training_step(ours, x), training_step(peer, x), at_least=1.8 if is_wide else 1.45
        )
    else:
        compare(
            f"{title}, forward", lambda: ours(x), lambda: peer(x), at_least=1.6 if is_wide else 1.3
        )
