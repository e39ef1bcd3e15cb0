"""The layers' defaults where a batch, half precision or an attribute could mislead in silence."""

import copy
import math

import pytest
import torch

from safefft import nn

from .catalog import CASES, assert_near, signals, with_gradients
from .test_peers import torchaudio

MELS = {"n_fft": 64, "n_mels": 6}


def features():
    return torch.nn.Sequential(
        nn.Spectrogram(64), nn.MelScale(6, n_stft=33), nn.AmplitudeToDB(top_db=30)
    )


# Each takes (batch, samples) to (batch, ...).
AUDIO = {
    "STFT": lambda: nn.STFT(32, 8),
    "STFT, chopped": lambda: nn.STFT(22, 8, chop=True),
    "ISTFT": lambda: torch.nn.Sequential(nn.STFT(32, 8), nn.ISTFT(32, 8)),
    "Spectrogram": lambda: nn.Spectrogram(32, power=0.3),
    "InverseSpectrogram": lambda: torch.nn.Sequential(
        nn.Spectrogram(32, power=None), nn.InverseSpectrogram(32)
    ),
    "MelSpectrogram": lambda: nn.MelSpectrogram(8000, **MELS),
    "MelScale and AmplitudeToDB": features,
    "MFCC": lambda: nn.MFCC(8000, 4, melkwargs=MELS),
    "MFCC, logarithms": lambda: nn.MFCC(8000, 4, log_mels=True, melkwargs=MELS),
    "GriffinLim": lambda: torch.nn.Sequential(
        nn.Spectrogram(32), nn.GriffinLim(32, 1, rand_init=False)
    ),
}


@pytest.mark.parametrize("name", AUDIO)
@pytest.mark.parametrize("other", [0, 1e6, 1e36, math.inf, math.nan])
def test_a_clip_does_not_depend_on_its_batch(name, other, backend):
    layer, (clip, rest) = AUDIO[name](), signals(1, 200)

    def first(x):
        y = layer(x)[0]
        return torch.view_as_real(y) if y.is_complex() else y

    value, gradient = with_gradients(first, torch.cat([clip * 1e-3, rest * other]))
    assert_near(
        [value, gradient[:1]],
        with_gradients(first, clip * 1e-3),
        2e-4 if name == "GriffinLim" else 1e-5,
    )


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
def test_whose_peak_is_shared(shape):
    x = torch.randn(*shape, 400) * torch.tensor([[1], [1e-5]])
    peer = torchaudio.transforms.MFCC(8000, 4, melkwargs=MELS)
    assert_near(nn.MFCC(8000, 4, melkwargs=MELS, shared_peak=True)(x), peer(x), 1e-5)
    assert_near(nn.MFCC(8000, 4, melkwargs=MELS)(x), torch.stack([*map(peer, x)]), 1e-5)


def test_decibels_take_tensors_as_torchaudio_does():
    x, reference = torch.rand(2, 1, 5, 6) ** 9, torch.tensor(0.3)

    def call(function):
        return lambda x, ref: function(x, 10, torch.tensor(1e-4), ref.log10(), torch.tensor(30))

    ours, peer = map(call, (nn.functional.amplitude_to_DB, torchaudio.functional.amplitude_to_DB))
    assert_near(with_gradients(ours, x, reference), with_gradients(peer, x, reference), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_audio_gives_float32_unless_the_layer_was_cast(dtype, backend):
    time = torch.arange(8192)
    x = ((time * 0.3).sin() * torch.where(time < 4096, 1, 1e-5)).to(dtype)
    for name, options in (
        ("Spectrogram", {"n_fft": 2048}),
        ("MelSpectrogram", MELS),
        ("MFCC", {"melkwargs": MELS, "n_mfcc": 4}),
    ):
        layer = getattr(nn, name)(**options)
        expected = getattr(torchaudio.transforms, name)(**options).double()(x.double())
        assert layer(x).dtype == torch.float32
        assert_near(layer(x), expected, 1e-4)
        assert copy.deepcopy(layer.to(dtype)).cpu()(x).dtype == dtype
        assert layer.float()(x).dtype == torch.float32
    assert nn.MelScale(2, n_stft=9)(torch.full((9, 3), 6e4, dtype=dtype)).isfinite().all()


FILTERED = [
    "MelSpectrogram",
    "MelScale",
    "MFCC",
    "SpectralConv",
    "MultiResolutionSTFTLoss, mel",
    "MultiScaleMelLoss",
    "STFTLoss",
]


@pytest.mark.parametrize("name", FILTERED)
@pytest.mark.parametrize("scale", [1e-5, 3e3])
def test_backward_inside_autocast_keeps_its_precision(name, scale, backend):
    case, (x, y) = CASES[name], signals()
    layer = case.build()

    def run():
        return with_gradients(lambda x, y: case.call(layer, x, y) * scale**2, x * scale, y * scale)

    expected = run()
    with torch.autocast(x.device.type, torch.float16):
        assert_near(run(), expected, 1e-6)


@pytest.mark.parametrize("scale", [1e-5, 3e3])
def test_compiled_features_under_autocast(scale, backend):
    layer, x = features(), signals(2, 400)[0] * scale
    expected = with_gradients(layer, x.double())
    torch.compiler.reset()
    with torch.autocast(x.device.type, torch.float16):
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        result = compiled(x := x.requires_grad_())
    assert_near(result.detach(), expected[0], 1e-5)
    weights = torch.arange(1, result.numel() + 1).sin().view(result.shape)
    assert_near(torch.autograd.grad(result, x, weights), expected[1:], 1e-4)


@pytest.mark.parametrize(
    ("layer", "name", "message"),
    [
        (nn.MelScale(4), "fb", "set filters"),
        (nn.MelScale(4), "f_max", "make a new MelScale"),
        (nn.MelSpectrogram(n_mels=4), "n_mels", "make a new MelSpectrogram"),
        (nn.MelSpectrogram(n_mels=4), "spectrogram", "set window"),
        (nn.Spectrogram(), "window_fn", "set window"),
        (nn.AmplitudeToDB(), "stype", "make a new"),
        (nn.MFCC(n_mfcc=4, melkwargs=MELS), "top_db", "set amplitude_to_DB.top_db"),
        (nn.SpectralConv(1, 1, 2), "n_modes", "make a new"),
    ],
)
def test_an_attribute_that_would_be_ignored_is_refused(layer, name, message):
    for value in 3, torch.ones(201, 4), torch.nn.Parameter(torch.ones(201, 4)):
        with pytest.raises(AttributeError, match=message):
            setattr(layer, name, value)
    with pytest.raises(AttributeError, match=message):
        layer.register_buffer(name, torch.ones(201, 4))


def test_our_own_attributes_are_followed():
    layer, bank, x = nn.MelScale(4), torch.rand(201, 4), torch.rand(201, 3)
    layer.filters = bank
    torch.testing.assert_close(layer(x), bank.T @ x)


@pytest.mark.parametrize("channels", [1, 2, 4, 32])
@pytest.mark.parametrize(
    "call",
    [
        *[nn.STFT(512, pad_mode=mode) for mode in ("constant", "replicate", "circular")],
        nn.STFT(512, pad_mode="constant", padding="same"),
        nn.Spectrogram(512, pad=300),
        nn.MelSpectrogram(n_mels=20, pad_mode="constant"),
        lambda x: nn.SISDRLoss()(x, x),
        lambda x: nn.SNRLoss()(x, x),
    ],
)
def test_samples_by_channels_is_refused(call, channels):
    with pytest.raises(ValueError, match=r"looks like \(samples, channels\)"):
        call(torch.ones(16000, channels))


def test_a_batch_of_short_clips_is_taken():
    assert nn.STFT(64, pad_mode="constant")(torch.ones(100, 20)).shape[0] == 100
    x = torch.randn(999, 1, 4)
    assert nn.SISDRLoss()(x, x) == nn.SISDRLoss()(x[:50, 0], x[:50, 0]) == -120
