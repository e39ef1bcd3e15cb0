"""Padded batches, Kaldi's frames and decibels, on the emulator."""

import pytest
import torch

from bench.steps import training_step
from safefft import nn

from ..nn.catalog import assert_near
from ..nn.test_kaldi import peer, speech
from ..nn.test_padded_batches import LAYERS, check_forward, check_inverse
from ..nn.test_peers import torchaudio
from ..table import evaluate
from .ptx.emulator import Fault
from .route import count
from .scenario import CPU


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with CPU:
        yield


@pytest.mark.parametrize(
    "name", [name for name in LAYERS if "512" not in name and "lanes" not in name]
)
def test_each_clip_is_framed_alone(emulated, name):
    check_forward(name, torch.float32, 1e-4)
    assert emulated.has_launched("Sweeper") or "odd" in name


@pytest.mark.usefixtures("emulated")
def test_each_clip_comes_back_as_it_would_alone():
    check_inverse("causal", torch.float32, 1e-5)


@pytest.mark.parametrize(
    "options", [{"num_mel_bins": 80}, {"snip_edges": False, "use_power": False}], ids=str
)
def test_kaldi_on_speech(emulated, options):
    x, layer = speech()[3000:6000].clone(), nn.KaldiFbank(**options)
    grad = torch.randn_like(layer(x))
    expected = evaluate(lambda x: peer(x, **options), [x], grad)
    found = (evaluate(f, [x.float()], grad.float()) for f in (layer, lambda x: peer(x, **options)))
    for a, b, exact in zip(*found, expected, strict=True):
        assert (a - exact).norm() <= 2 * (b - exact).norm()
    assert emulated.has_launched("Sweeper<tasks::Fbanks")


@pytest.mark.parametrize("top_db", [None, 20])
def test_decibels_with_ties_silence_and_a_nan(emulated, top_db):
    x = torch.rand(4, 1, 40, 70).pow(9).repeat(1, 2, 1, 1)
    x[1], x[2, 0, 3, 3] = 0, torch.nan
    layers = nn.AmplitudeToDB(top_db=top_db), torchaudio.transforms.AmplitudeToDB(top_db=top_db)
    for y in x, x.mT:
        got, expected = (
            evaluate(f, [t], t.nan_to_num() + 1)
            for f, t in zip(layers, (y, y.double()), strict=True)
        )
        assert torch.equal(got[0].isnan(), expected[0].isnan())
        assert_near(*[[t[[0, 1, 3]].double() for t in each] for each in (got, expected)], 1e-5)
    assert emulated.has_launched("Decibels")


@pytest.mark.usefixtures("emulated")
@pytest.mark.parametrize("length", [100, -1, 12])
def test_a_bad_length_is_an_assertion(length):
    with pytest.raises(Fault, match="assert"):
        LAYERS["Spectrogram, uncentred"]()(torch.randn(2, 99), torch.tensor([99, length]))


@pytest.mark.parametrize(
    ("build", "most"),
    [
        (lambda: nn.STFT(512, center=False), 3),
        (nn.Spectrogram, 3),
        (lambda: nn.MelSpectrogram(n_mels=40), 4),
        (lambda: nn.MFCC(melkwargs={"n_mels": 40}), 10),
        (lambda: nn.MFCC(log_mels=True, melkwargs={"n_mels": 40}), 10),
        (nn.KaldiFbank, 5),
        (lambda: nn.KaldiFbank(snip_edges=False), 5),
    ],
)
def test_lengths_add_no_launch_and_no_wait(build, most):
    layer, x = build(), torch.randn(2, 8000)
    without, padded = (
        count(training_step(lambda x, n=n: layer(x, n), x)).names
        for n in (None, torch.tensor([8000, 5000]))
    )
    assert len(padded) == len(without) <= most, padded
    assert "wait" not in padded
