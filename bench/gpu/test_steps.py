"""Whole training steps on a GPU, which show what share of their time a swap saves."""

import contextlib
import random

import pytest
import torch
from torch import nn

import safefft
from tests.cuda.peers import compressed_loss
from tests.nn.test_peers import torchaudio

from ..steps import MaskNetwork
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


def trainer(model, loss_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=HAS_GPU)  # all steps are alike

    def step():
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()

    return step


@pytest.mark.parametrize("shape", [(16, 1, 16384), (64, 1, 65536)], ids=str)
def test_vocoder(race, shape):
    """13 M weights in the manner of Vocos, under autocast, with an STFT loss and a mel loss."""
    layers = [nn.Conv1d(100, 512, 7, padding=3)]
    for _ in range(8 if HAS_GPU else 0):
        layers += [nn.Conv1d(512, 512, 7, padding=3, groups=512), nn.Conv1d(512, 1536, 1)]
        layers += [nn.GELU(), nn.Conv1d(1536, 512, 1)]
    model, y = nn.Sequential(*layers, nn.Conv1d(512, 1026, 1)).to(DEVICE), noise(*shape)
    network, window = torch.autocast(DEVICE.type, torch.bfloat16)(model), hann(1024)
    our_mel, their_mel = (
        m.MelSpectrogram(24000, 1024, hop_length=256, n_mels=100, power=1.0).to(DEVICE)
        for m in (safefft.nn, torchaudio.transforms)
    )

    def step_of(library, mel, *losses):
        def loss():
            size, phase = network(mel(y[:, 0]).clamp(min=1e-5).log()).float().chunk(2, 1)
            x = library.istft(library.polar(size.exp(), phase), 1024, 256, window=window)
            return sum(each(x[:, None], y) for each in losses)

        return trainer(model, loss)

    auraloss, features = installed("auraloss.freq"), their_mel(y[:, 0])
    ours = safefft.nn.MultiResolutionSTFTLoss(), safefft.nn.MultiScaleMelLoss(16000)
    theirs = auraloss.MultiResolutionSTFTLoss() if auraloss else stft_loss(), mel_loss()
    race(
        f"a vocoder's whole step, {shape[0]}×{shape[2]}",
        [],
        backward=False,
        ours=step_of(safefft, our_mel, *ours),
        torch=step_of(torch, their_mel, *theirs),
        network=trainer(model, lambda: network(features).float().sum()),
    )


def test_denoiser(race):
    """A GRU's mask, on clips of a new length at each step."""
    model, clean, window = MaskNetwork(257, 256).to(DEVICE), noise(16, 64000), hann(512)
    compressed, si_sdr = safefft.nn.CompressedSpectralLoss(), safefft.nn.SISDRLoss()

    def their_loss(x, y):
        spectra = [spectrum(signal, 512, 128, window) for signal in (x, y)]
        x, y = (signal - signal.mean(-1, keepdim=True) for signal in (x, y))
        y = y * ((x * y).sum(-1, keepdim=True) / (y.square().sum(-1, keepdim=True) + 1e-8))
        ratio = y.square().sum(-1) / ((x - y).square().sum(-1) + 1e-8)
        return compressed_loss(*spectra) - 10 * (ratio + 1e-8).log10().mean()

    def step_of(library, feature, criterion):
        lengths = random.Random(0)

        def loss():
            y = clean[:, : lengths.randrange(48000, 64000)].contiguous()
            z = library.stft(y * 1.1, 512, 128, window=window, return_complex=True)
            x = library.istft(z * model(feature(z)), 512, 128, window=window, length=y.shape[-1])
            return criterion(x, y)

        return trainer(model, loss)

    race(
        "a denoiser's whole step, 16 clips of new lengths",
        [],
        backward=False,
        ours=step_of(
            safefft, lambda z: safefft.abs_pow(z, 0.3), lambda x, y: compressed(x, y) + si_sdr(x, y)
        ),
        torch=step_of(torch, lambda z: (z.abs() + 1e-8) ** 0.3, their_loss),
    )


def unedited_models():
    demucs, mix = torchaudio.models.hdemucs_low(["a", "b"]).to(DEVICE), noise(4, 2, 32000)
    yield "HDemucs", trainer(demucs, lambda: demucs(mix).abs().mean())
    if transformers := installed("transformers"):
        sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8}
        config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=8, **sizes)
        llama = transformers.LlamaForCausalLM(config).to(DEVICE)
        tokens = torch.randint(1000, (4, 256), device=DEVICE)
        yield "a small Llama", trainer(llama, lambda: llama(tokens, labels=tokens).loss)


def test_patched(race):
    for name, step in unedited_models():
        for who, context in ("ours", safefft.patch), ("torch", contextlib.nullcontext):
            with context():
                race(f"{name}'s whole step under patch()", [], backward=False, **{who: step})
