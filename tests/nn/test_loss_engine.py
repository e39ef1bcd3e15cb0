"""The losses' engine: blocks of frames change no result, and bound the memory."""

import pytest
import torch

import safefft
from safefft import nn
from safefft._spectral.losses import engine
from safefft._spectral.losses.clips import waveform_clips
from safefft._spectral.losses.terms import Loss
from safefft._spectral.sweep import Levels

from .catalog import (
    AUDIO_LOSSES,
    LOSSES,
    assert_near,
    limit_blocks,
    signals,
    with_gradients,
    without_fusing,
)
from .test_losses import doubles


@pytest.mark.parametrize("name", AUDIO_LOSSES)
@pytest.mark.parametrize("lengths", [None, [300, 111, 7]])
def test_blocks_do_not_show(name, lengths, backend, monkeypatch):
    loss, (x, y) = LOSSES[name].build(), doubles(3, 300)
    expected = with_gradients(lambda x, y: loss(x, y, lengths), x, y)
    without_fusing(monkeypatch)
    limit_blocks(monkeypatch, 2048)
    assert_near(with_gradients(lambda x, y: loss(x, y, lengths), x, y), expected, 1e-12)


@pytest.mark.parametrize("name", [name for name in AUDIO_LOSSES if "whole" not in name])
def test_backward_keeps_no_spectrogram_larger_than_a_block(name, backend, monkeypatch):
    limit_blocks(monkeypatch, 2**13)
    loss, (x, y), sizes = LOSSES[name].build(), signals(samples=8000), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), lambda t: t):
        loss(x.requires_grad_(), y)
    # One allocation holds the sums, the target, and up to three slopes for each resolution.
    resolutions = sum("window" in name for name, _ in loss.named_buffers())
    assert x.nbytes <= max(sizes) <= (1.5 + 3 * resolutions) * x.nbytes


@pytest.mark.parametrize("view", [torch.clone, torch._neg_view], ids=["plain", "negative view"])
def test_the_targets_gradient_is_taken_block_by_block(view, backend, monkeypatch):
    limit_blocks(monkeypatch, 2**13)
    (x, y), sizes = signals(samples=8000), []
    loss = nn.STFTLoss(64, 16, 64)(view(x.requires_grad_()), view(y.requires_grad_()))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.nbytes) or t, lambda t: t
    ):
        loss.backward()
    assert max(sizes) <= x.nbytes


def test_a_loss_with_no_task_gets_everything_from_the_engine(backend, monkeypatch):
    @Loss("Cubes", context=1)
    def cubes(s, share):
        size = safefft.abs(s.x - s.y)
        return [share * size**3 + torch.nn.functional.pad(size[:, 1:] * size[:, :-1], (0, 0, 1, 0))]

    def loss(x, y, lengths=None):
        clips = waveform_clips("loss", x, y, lengths, [16], [4], [None], Levels(1e-4, 1e-4))
        return engine.evaluate(clips, (cubes.term(share=0.5),))

    def stock(x, y):
        window = torch.hann_window(16, dtype=torch.float64)
        size = torch.stft(x - y, 16, window=window, return_complex=True).abs()
        return ((size**3).sum() / 2 + (size[..., 1:] * size[..., :-1]).sum()) / size.numel()

    limit_blocks(monkeypatch, 2048)
    x, y = doubles(2, 150)
    assert_near(with_gradients(loss, x, y), with_gradients(stock, x, y), 1e-12)
    assert_near(loss(x, y, [90, 90]), stock(x[:, :90], y[:, :90]), 1e-12)
    assert_near(loss(x.half(), y.half()), stock(x.half().double(), y.half().double()), 1e-5)
    for derivative in torch.func.hessian, torch.func.jacfwd:
        assert_near(derivative(loss)(x[:1], y[:1]), derivative(stock)(x[:1], y[:1]), 1e-10)
