"""`MultiScaleMelLoss`, against its formula on torch's STFT and librosa's filters."""

import math

import pytest
import torch

from safefft import nn

from .catalog import assert_near, with_gradients
from .test_losses import doubles

librosa = pytest.importorskip("librosa")
pytestmark = pytest.mark.filterwarnings("ignore:Empty filters")


def mel(loss, scale, x):
    size, hop = loss.window_lengths[scale], loss.hop_lengths[scale]
    filters = librosa.filters.mel(
        sr=loss.sample_rate,
        n_fft=size,
        n_mels=loss.n_mels[scale],
        fmin=loss.f_min,
        fmax=loss.f_max,
        htk=loss.mel_scale == "htk",
        norm=loss.norm,
        dtype=float,
    )
    if loss.padding:
        x = torch.nn.functional.pad(x, [(size - hop) // 2] * 2, "reflect")
    window = torch.hann_window(size, dtype=torch.float64)
    z = torch.stft(x, size, hop, window=window, center=not loss.padding, return_complex=True)
    return torch.tensor(filters) @ z.abs()


def formula(loss, x, y):
    total = 0
    for scale in range(len(loss.n_mels)):
        a, b = mel(loss, scale, x), mel(loss, scale, y)
        logs = [
            m.clamp(min=loss.floor).pow(loss.power).log() / math.log(loss.log_base) for m in (a, b)
        ]
        total += loss.w_log * (logs[0] - logs[1]).abs().mean() + loss.w_mag * (a - b).abs().mean()
    return total


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_mels": (150, 80), "window_lengths": (2048, 128), "power": 2.0, "w_mag": 1.0},
        {"n_mels": [20], "window_lengths": [255], "hop_lengths": [100], "padding": "same"},
        {
            "log_base": math.e,
            "mel_scale": "htk",
            "norm": None,
            "f_min": 50,
            "f_max": 4000,
            "w_log": 3,
        },
    ],
)
def test_values_and_gradients(options, backend):
    loss, (x, y) = nn.MultiScaleMelLoss(22050, **options), doubles(2, 2501)
    expected = with_gradients(lambda x, y: formula(loss, x, y), x, y)
    assert_near(with_gradients(loss, x, y), expected, 1e-9)
    assert_near(with_gradients(lambda x: loss(x, y), x), expected[:2], 1e-9)
    assert_near(loss(x.float(), y.float()), expected[0], 1e-5)


def test_with_no_taper_the_gradient_is_that_of_clamp(backend):
    loss, (x, y) = nn.MultiScaleMelLoss(8000, [9], [64], w_mag=0.5, taper=False), doubles(2, 900)
    x = x * torch.exp(-torch.arange(900) / 30) * (torch.arange(900) < 700)
    expected = with_gradients(lambda x: formula(loss, x, y), x)
    assert_near(with_gradients(lambda x: loss(x, y), x), expected, 1e-9)


def test_the_taper_and_silence(backend):
    loss, (x, y) = nn.MultiScaleMelLoss(8000, [9], [64], log_base=math.e), doubles(2, 300)
    quiet = x * 1e-7
    # Under the floor the slope by a band is −A/floor²; at silence, that of −log at the target.
    for start, like, at in (
        (quiet, lambda x: -(mel(loss, 0, x) / loss.floor).square().mean() / 2, quiet),
        (x * 0, lambda x: -mel(loss, 0, x).log().mean(), y),
    ):
        got, expected = with_gradients(lambda x: loss(x, y), start), with_gradients(like, at)
        assert_near(got[1], expected[1], 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_mels": [5]}, "each scale needs one entry"),
        ({"n_mels": 80, "window_lengths": 1024}, "n_mels must be a list"),
        ({"hop_lengths": [0] * 7}, "hop_lengths must be at least 1"),
        ({"hop_lengths": [64] * 7, "padding": "same"}, "needs hop_length <= n_fft"),
        ({"n_mels": [10**9] * 7}, "over the limit"),
        ({"log_base": 1}, "log_base must be over 1"),
        ({"w_log": 0}, "one of w_log, w_mag must be positive"),
        ({"padding": "center"}, "padding must be one of"),
        ({"f_min": 9000}, "f_max must be"),
        ({"floor": 0}, "floor must be positive"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nn.MultiScaleMelLoss(16000, **options)
