"""One whole step of a speech denoiser, which shows what share of its time a swap saves.

The peer is the same step in torch and auraloss. The floor is the network and Adam alone.
"""

import auraloss
import pytest
import torch

import safefft

from .steps import MaskNetwork

N_FFT, HOP, BINS = 512, 128, 257
WINDOW = torch.hann_window(N_FFT)


def denoising_loss(library, criterion, network, noisy, clean):
    spectrum = library.stft(noisy, N_FFT, HOP, window=WINDOW, return_complex=True)
    mask = network(library.abs(spectrum).log1p())
    audio = library.istft(spectrum * mask, N_FFT, HOP, window=WINDOW, length=noisy.shape[-1])
    return criterion(audio[:, None], clean[:, None])


@pytest.mark.parametrize("width", [128, 512])
def test_a_denoisers_step(compare, width):
    network, (clean, noise) = MaskNetwork(BINS, width), torch.randn(2, 4, 32000) / 10
    noisy, features = clean + noise, torch.rand(4, BINS, 32000 // HOP + 1)
    optimizer = torch.optim.Adam(network.parameters(), lr=0)  # so that every step is the same
    ours, peer = safefft.nn.MultiResolutionSTFTLoss(), auraloss.freq.MultiResolutionSTFTLoss()

    def step_of(forward):
        def step():
            optimizer.zero_grad()
            (loss := forward()).backward()
            optimizer.step()
            return loss

        return step

    steps = [
        step_of(lambda: denoising_loss(safefft, ours, network, noisy, clean)),
        step_of(lambda: denoising_loss(torch, peer, network, noisy, clean)),
        step_of(lambda: network(features).mean()),
    ]
    torch.testing.assert_close(steps[0](), steps[1]())
    weights = sum(weight.numel() for weight in network.parameters())
    compare(f"a denoiser's whole step, 4×32000, GRU of {weights / 1e6:.1f} M weights", *steps)
