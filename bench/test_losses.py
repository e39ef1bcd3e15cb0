"""The losses of source separation, forward and backward."""

import auraloss
import pytest
import torch

from safefft import nn

from .steps import training_step
from .test_nn import loss_steps


@pytest.mark.parametrize(("name", "target"), [("SISDRLoss", 2), ("SNRLoss", 1.5)])
def test_ratio(compare, name, target):
    steps = loss_steps((12, 24000), getattr(nn, name)(), getattr(auraloss.time, name)())
    compare(f"{name}, 12×24000", *steps, at_least=target)


def test_a_table_of_pairs(compare):
    x, y = torch.randn(8, 4, 1, 32000), torch.randn(8, 1, 4, 32000)
    ours, peer = (m.SISDRLoss(reduction="none") for m in (nn, auraloss.time))
    steps = (lambda x: ours(x, y)), (lambda x: peer(*torch.broadcast_tensors(x, y)))
    compare("4×4 SI-SDRs, 8×32000", *[training_step(f, x) for f in steps], at_least=4)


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
