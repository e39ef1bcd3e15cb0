"""Spectrograms on a GPU, against specux and flashmel, whose own are fused too, and torchaudio."""

import pytest
import torch

import safefft
from safefft import nn
from tests.nn.test_peers import torchaudio

from .peers import DEVICE, HAS_GPU, both, hann, installed, noise

SMALL = 16, 32000, 512, 128  # rows, samples, n_fft and hop
LARGE = [(32, 480000, 400, 160), *[(64, 131072, n, n // 4) for n in (512, 1024, 2048, 4096)]]


def layers(name, **options):
    owners = {
        "ours": nn,
        "specux": installed("specux.transforms"),
        "torchaudio": torchaudio.transforms,
    }
    return {who: m and getattr(m, name)(**options).to(DEVICE) for who, m in owners.items()}


@pytest.mark.parametrize("sizes", [SMALL, *LARGE, (64, 131072, 16, 4)], ids=str)
@pytest.mark.parametrize("name", ["stft", "istft", "Spectrogram", "MelSpectrogram"])
def test_spectrograms(race, name, sizes):
    rows, samples, n_fft, hop = sizes
    x, title = noise(rows, samples), f"{name}, {rows}×{samples}, {n_fft}/{hop}"
    bands = {400: 128, 16: 4}.get(n_fft, 80)
    kind, options = {
        "stft": ("Spectrogram", {"power": None}),
        "istft": ("InverseSpectrogram", {}),
        "Spectrogram": (name, {}),
        "MelSpectrogram": (name, {"n_mels": bands, "norm": "slaney", "mel_scale": "slaney"}),
    }[name]
    options |= {"n_fft": n_fft, "hop_length": hop}
    if name == "istft":
        x = torch.stft(x, n_fft, hop, window=hann(n_fft), return_complex=True)
    contenders, has_targets = layers(kind, **options), sizes in LARGE and name != "istft"
    targets = {"specux": 1.6 if name == "stft" else 2} if has_targets else {}
    race(title, [x], **contenders, at_least=targets)
    if sizes not in LARGE:
        return
    if name == "MelSpectrogram" and HAS_GPU and (flashmel := installed("flashmel")):
        contenders["flashmel"] = flashmel.MelSpectrogram(**options)  # it has no backward
    targets = {"specux": 1.1, "flashmel": 1.1} if has_targets else {}
    race(f"{title}, forward", [x], backward=False, **contenders, at_least=targets)


def test_features(race):
    x, owners = noise(16, 32000), {"ours": nn, "torchaudio": torchaudio.transforms}
    race("MFCC, 16×32000", [x], **{who: m.MFCC().to(DEVICE) for who, m in owners.items()})
    powers = nn.Spectrogram(1024, hop_length=256).to(DEVICE)(x)
    inverses = {who: m.GriffinLim(1024, hop_length=256).to(DEVICE) for who, m in owners.items()}
    race("GriffinLim, 16×32000, forward", [powers], backward=False, **inverses)


def test_the_hosts_time(race):
    """On tensors so small that nothing else counts."""
    x, window = noise(2, 4096).abs(), hann(512)
    z = safefft.stft(x, 512, window=window)
    for name, inputs, contenders in [
        ("sqrt", [x], both(lambda m, x: m.sqrt(x))),
        ("stft", [x], both(lambda m, x: m.stft(x, 512, window=window, return_complex=True))),
        ("istft", [z], both(lambda m, z: m.istft(z, 512, window=window))),
        ("MelSpectrogram", [x], layers("MelSpectrogram", n_mels=40)),
    ]:
        race(f"{name}, 2×4096", inputs, **contenders)
        race(f"{name}, 2×4096, forward", inputs, backward=False, **contenders)
