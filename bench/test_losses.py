"""The losses of source separation, forward and backward."""

import auraloss
import torch

from safefft import nn

from .test_nn import loss_steps


def test_si_sdr(compare):
    steps = loss_steps((16, 32000), nn.SISDRLoss(), auraloss.time.SISDRLoss())
    compare("SISDRLoss, 16×32000", *steps, at_least=1)


def test_multi_resolution_with_a_complex_term(compare):
    """The peer is a loop over the resolutions, in which all three terms share two spectra."""
    ours = nn.MultiResolutionSTFTLoss(w_complex=1)
    windows = [torch.hann_window(width) for width in ours.win_lengths]

    def loop(x, y):
        total = 0
        for n_fft, hop, window in zip(ours.fft_sizes, ours.hop_sizes, windows, strict=True):
            p, q = (
                torch.stft(s, n_fft, hop, len(window), window, return_complex=True) for s in (x, y)
            )
            a, b = (z.abs().clamp(min=1e-4) for z in (p, q))
            total += (a - b).norm() / b.norm() + (a.log() - b.log()).abs().mean()
            total += (p - q).abs().mean()
        return total / len(windows)

    x, y = torch.randn(2, 2, 4000)
    torch.testing.assert_close(ours(x, y), loop(x, y))
    title = "MultiResolutionSTFTLoss with w_complex, 8×32000"
    compare(title, *loss_steps((8, 32000), ours, loop), at_least=3)
