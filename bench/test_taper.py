"""What the losses' tapers do to training, and how far the STFT loss's gradient is from auraloss's.

It uses the speech example's clips, and is skipped without pocketsphinx-testdata.
"""

import contextlib
import functools
import statistics

import auraloss
import pytest
import torch

import safefft
from examples import speech_enhancement as example
from safefft import nn
from tests.cuda import peers
from tests.cuda.ptx.emulator import Emulator
from tests.cuda.scenario import as_on_a_gpu

pytestmark = pytest.mark.skipif(not example.SPEECH.exists(), reason="there is no speech")

SEEDS, STEPS, EXCERPT, BINS = 8, 100, 4096, 257
STARTS = "ordinary", "zero", "quiet", "half band"
# Each loss, and the option that it is compared with.
LOSSES = {
    "STFTLoss": (nn.STFTLoss, {"taper": False}),
    "MultiScaleMelLoss": (
        functools.partial(nn.MultiScaleMelLoss, 16000, (20, 80), (128, 512)),
        {"taper": False},
    ),
    "CompressedSpectralLoss": (nn.CompressedSpectralLoss, {"floor": 1e-4}),
}


class Denoiser(torch.nn.Module):
    """A mask on the noisy spectrum: a network's sigmoid, times a gain for each bin."""

    def __init__(self, start):
        super().__init__()
        self.stft = nn.STFT(2 * BINS - 2, 128)
        self.network = torch.nn.Sequential(
            torch.nn.Linear(BINS, 32), torch.nn.GELU(), torch.nn.Linear(32, BINS)
        )
        audible = {"quiet": 0, "half band": BINS // 2}.get(start, BINS)
        self.offset = -18.0 * (torch.arange(BINS) >= audible)  # a mask of 1.5e-8
        self.gain = torch.nn.Parameter(torch.full((BINS,), float(start != "zero")))

    def forward(self, noisy):
        spectrum = self.stft(noisy)
        logits = self.network(safefft.abs_pow(spectrum, 0.3).mT) + self.offset
        return self.stft.inverse(spectrum * (logits.sigmoid() * self.gain).mT, noisy.shape[-1])


@functools.cache
def speech():
    """Clean and noisy: all clips but the last, joined; and the last, which is held out."""
    *clips, last = (clip.samples for clip in example.files.clips(example.SPEECH))
    generator = torch.Generator().manual_seed(0)
    return [torch.stack([s, example.with_noise(s, generator)]) for s in (torch.cat(clips), last)]


def trained(loss, start, seed):
    """Its output on the held-out clip."""
    torch.manual_seed(seed)
    model, (data, held_out) = Denoiser(start), speech()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(STEPS):
        firsts = torch.randint(data.shape[1] - EXCERPT, (2, 1))
        clean, noisy = data[:, firsts + torch.arange(EXCERPT)]
        optimizer.zero_grad()
        loss(model(noisy), clean).backward()
        optimizer.step()
    return model(held_out[1]).detach()


@pytest.mark.parametrize("name", LOSSES)
def test_silent_starts_learn(name, note):
    (build, other), clean = LOSSES[name], speech()[1][0]
    for options in {}, other:
        loss, scores = build(**options), {}
        for start in STARTS:
            scores[start] = [loss(trained(loss, start, s), clean).item() for s in range(SEEDS)]
        cells = [f"{statistics.mean(s):.3g} ± {statistics.stdev(s):.1g}" for s in scores.values()]
        note(f"{name} {options}, held out: {dict(zip(STARTS, cells, strict=True))}")
        for start in () if options else STARTS:
            assert max(scores[start]) < loss(Denoiser(start)(speech()[1][1]), clean)


def test_the_distance_from_auralosss_gradient(note):
    """Between the held-out clip and itself a second later. Both get auraloss's float32 windows,
    since their rounding alone moves the gradient by 1%."""
    windows = [torch.hann_window(width) for width in (600, 1200, 240)]
    own = functools.partial(nn.functional.multi_resolution_stft_loss, windows=windows)
    losses = own, auraloss.freq.MultiResolutionSTFTLoss()
    for gain in 1, 0.1:
        y = speech()[1][:1, None].double() * gain
        x = y.roll(16000, -1).requires_grad_()
        ours, peer = (torch.autograd.grad(loss(x, y), x)[0] for loss in losses)
        note(f"At a gain of {gain}, {(ours - peer).norm() / peer.norm():.1g} from auraloss's.")


def test_how_far_the_compressed_loss_tapers(note):
    losses = nn.CompressedSpectralLoss(), nn.CompressedSpectralLoss(floor=1e-18)
    for snr in 5, 40:
        moved = []
        for clip in example.files.clips(example.SPEECH):
            y = clip.samples.double()
            x = (y + torch.randn_like(y) * y.std() * 10 ** (-snr / 20)).requires_grad_()
            ours, exact = (torch.autograd.grad(loss(x, y), x)[0] for loss in losses)
            moved.append((ours - exact).norm() / exact.norm())
        note(f"At {snr} dB, the taper moves the gradient by {min(moved):.0%} to {max(moved):.0%}.")


def mel_peer(x, y):
    scales = [5 << i for i in range(7)], [32 << i for i in range(7)]
    return peers.multi_scale_mel_loss(x, y, *peers.mel_scales(*scales, x.dtype))


def of_spectra(loss):
    def run(*signals):
        window = torch.hann_window(512, dtype=signals[0].dtype)
        return loss(*[peers.spectrum(signal, 512, 128, window) for signal in signals])

    return run


PEERS = {
    "MultiResolutionSTFTLoss": (
        nn.MultiResolutionSTFTLoss(),
        lambda x, y: auraloss.freq.MultiResolutionSTFTLoss()(x[:, None], y[:, None]),
    ),
    "MultiScaleMelLoss": (nn.MultiScaleMelLoss(16000), mel_peer),
    "CompressedSpectralLoss": (nn.CompressedSpectralLoss(), of_spectra(peers.compressed_loss)),
    "PhaseLoss": (nn.PhaseLoss(), of_spectra(peers.phase_gaps)),
}


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("device", ["CPU", "emulated GPU"])
def test_the_round_off_of_the_gradient(note, name, device):
    """Each against its own float64: the median over pieces, as one bin on a kink can decide."""
    clean, noisy = speech()[0][:, : 12 * 8000].view(2, 12, 8000)

    def error(loss, context):
        x, y = noisy.clone().requires_grad_(), clean
        exact = torch.autograd.grad(loss(x.double(), y.double()), x)[0]
        with context:
            got = torch.autograd.grad(loss(x, y), x)[0]
        return ((got - exact).norm(dim=1) / exact.norm(dim=1)).median()

    route = contextlib.nullcontext() if device == "CPU" else as_on_a_gpu(Emulator())
    ours, peer = error(PEERS[name][0], route), error(PEERS[name][1], contextlib.nullcontext())
    note(f"{name}, {device}: {ours:.1e} from float64, and its peer {peer:.1e}.")
    assert ours <= 2 * peer
