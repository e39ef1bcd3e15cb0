"""The losses on a GPU, against auraloss and their formulas in plain torch."""

import pytest
import torch

from safefft import nn
from tests.cuda.peers import compressed_loss, phase_gaps

from .peers import (
    DEVICE,
    HAS_GPU,
    hann,
    installed,
    mel_loss,
    noise,
    spectrum,
    stft_loss,
)

SHORT, TRAINING, LARGE = (16, 1, 8192), (16, 1, 32000), (64, 1, 131072)
CODEC = [2048, 1024, 512, 256, 128, 64, 32]


def resolutions(sizes):
    return {"fft_sizes": sizes, "hop_sizes": [n // 4 for n in sizes], "win_lengths": sizes}


def against(target, **losses):
    return {who: loss and (lambda x, loss=loss: loss(x, target)) for who, loss in losses.items()}


def with_auraloss(name, **options):
    peer = installed("auraloss.time" if name == "SISDRLoss" else "auraloss.freq")
    owners = {"ours": nn, "auraloss": peer}
    return {who: m and getattr(m, name)(**options).to(DEVICE) for who, m in owners.items()}


@pytest.mark.parametrize("shape", [SHORT, TRAINING, LARGE], ids=str)
def test_stft_loss(race, shape):
    x, y, title = noise(*shape), noise(*shape), f"MultiResolutionSTFTLoss, {shape[0]}×{shape[2]}"
    losses = with_auraloss("MultiResolutionSTFTLoss")
    if not losses["auraloss"]:
        losses["torch"] = stft_loss()
    if shape == LARGE and HAS_GPU:
        losses["compiled"] = stft_loss(torch.compile(dynamic=False))
    race(
        title,
        [x],
        **against(y, **losses),
        at_least={"auraloss": 20} if shape == LARGE else {},
        wall_at_least={"auraloss": 15} if shape == TRAINING else {},
    )
    loss, lengths = losses["ours"], torch.randint(shape[2] // 2, shape[2], [len(x)], device=DEVICE)
    race(f"{title}, lengths", [x], ours=lambda x: loss(x, y, lengths), **against(y, none=loss))


MUSIC = {
    "7 sizes, A-weighted": (
        "MultiResolutionSTFTLoss",
        resolutions(CODEC) | {"perceptual_weighting": True, "sample_rate": 44100},
    ),
    "up to 8192": ("MultiResolutionSTFTLoss", resolutions([1024, 2048, 8192])),
    "w_phs": ("MultiResolutionSTFTLoss", {"w_phs": 1.0}),
    "7 sizes": ("SumAndDifferenceSTFTLoss", resolutions(CODEC)),
    "defaults": ("SISDRLoss", {}),
}


@pytest.mark.parametrize("case", MUSIC)
def test_music(race, case):
    (name, options), x, y = MUSIC[case], noise(8, 2, 65536), noise(8, 2, 65536)
    race(f"{name}, {case}, 8×2×65536", [x], **against(y, **with_auraloss(name, **options)))


@pytest.mark.parametrize("shape", [TRAINING, LARGE], ids=str)
def test_mel_loss(race, shape):
    losses = against(noise(*shape), ours=nn.MultiScaleMelLoss(16000).to(DEVICE), torch=mel_loss())
    targets = {"torch": 8} if shape == LARGE else {}
    race(f"MultiScaleMelLoss, {shape[0]}×{shape[2]}", [noise(*shape)], **losses, at_least=targets)


@pytest.mark.parametrize(
    ("name", "peer"), [("CompressedSpectralLoss", compressed_loss), ("PhaseLoss", phase_gaps)]
)
def test_speech_losses(race, name, peer):
    ours, window = getattr(nn, name)().to(DEVICE), hann(512)

    def spectra(*signals):
        return [spectrum(signal, 512, 128, window) for signal in signals]

    for shape in TRAINING, LARGE:
        losses = against(noise(*shape), ours=ours, torch=lambda x, y: peer(*spectra(x, y)))
        race(f"{name}, {shape[0]}×{shape[2]}", [noise(*shape)], **losses, at_least={"torch": 3})
    a, b = spectra(noise(*TRAINING), noise(*TRAINING))
    race(f"{name} of spectra, 16×257×251", [a], **against(b, ours=ours, torch=peer))


def test_a_table_of_pairs(race):
    x, y, peer = noise(8, 4, 1, 32000), noise(8, 1, 4, 32000), installed("auraloss.time")
    losses = {"ours": nn, "auraloss": peer}
    losses = {who: m and m.SISDRLoss(reduction="none") for who, m in losses.items()}
    race("4×4 SI-SDRs, 8×32000", [x], **against(y, **losses))


def test_focal_frequency_loss(race):
    def peer(x, y):
        gap = torch.fft.fft2(x, norm="ortho") - torch.fft.fft2(y, norm="ortho")
        squares = torch.view_as_real(gap).square().sum(-1)
        weights = squares.detach().sqrt()
        return (weights / weights.amax((-2, -1), keepdim=True) * squares).mean()

    x, y = noise(32, 3, 256, 256), noise(32, 3, 256, 256)
    losses = against(y, ours=nn.FocalFrequencyLoss(), torch=peer)
    race("FocalFrequencyLoss, 32×3×256×256", [x], **losses)
