"""With `lengths`, each clip gives what it gives alone, whatever its padding holds."""

import numpy as np
import pytest
import torch

from safefft import nn

from ..table import evaluate
from .catalog import assert_near
from .test_kaldi import SMALL

MEL = {"n_fft": 64, "n_mels": 7}
SAMPLES = 1100
LAYERS = {
    "STFT": lambda: nn.STFT(64, 16),
    "STFT, one frame in the lanes": lambda: nn.STFT(512, 100, pad_mode="circular", chop=True),
    "STFT, causal": lambda: nn.STFT(64, 40, 50, center=False),
    "STFT, same": lambda: nn.STFT(64, 16, padding="same", pad_mode="replicate"),
    "STFT, odd and two-sided": lambda: nn.STFT(37, 10, onesided=False, pad_mode="constant"),
    "STFT, learned": lambda: nn.STFT(64, 16, window=torch.nn.Parameter(torch.hamming_window(64))),
    "Spectrogram": lambda: nn.Spectrogram(64, power=0.5, pad=5),
    "Spectrogram, uncentred": lambda: nn.Spectrogram(64, hop_length=70, center=False),
    "Spectrogram, complex": lambda: nn.Spectrogram(64, power=None, normalized=True),
    "Spectrogram, 512": lambda: nn.Spectrogram(512),
    "MelSpectrogram": lambda: nn.MelSpectrogram(8000, **MEL),
    "MFCC": lambda: nn.MFCC(8000, 5, melkwargs=MEL),
    "MFCC, log_mels": lambda: nn.MFCC(8000, 5, log_mels=True, melkwargs=MEL | {"pad": 9}),
    "KaldiFbank": lambda: nn.KaldiFbank(**SMALL, subtract_mean=True, use_energy=True),
    "KaldiFbank, mirrored": lambda: nn.KaldiFbank(**SMALL, snip_edges=False),
    "KaldiFbank, gaps": lambda: nn.KaldiFbank(**SMALL | {"frame_shift": 30}, snip_edges=False),
}
LOW_DELAY = torch.constant_pad_nd(torch.hann_window(32), (32, 0))
INVERSES = {
    "centred": lambda: (stft := nn.STFT(64, 16), stft.inverse),
    "causal": lambda: (nn.STFT(64, 24, center=False), nn.ISTFT(64, 24, center=False)),
    "low delay": lambda: (
        stft := nn.STFT(64, 16, window="sine", center=False, synthesis_window=LOW_DELAY),
        stft.inverse,
    ),
    "windows of unlike scales": lambda: (
        stft := nn.STFT(64, 16, window=torch.hann_window(64) * 1e12, synthesis_window="sine"),
        stft.inverse,
    ),
    "spectrogram": lambda: (nn.Spectrogram(64, power=None), nn.InverseSpectrogram(64)),
    "spectrogram, padded": lambda: tuple(
        build(64, 50, 9, 7, normalized=True, **more)
        for build, more in ((nn.Spectrogram, {"power": None}), (nn.InverseSpectrogram, {}))
    ),
}


def some_lengths(fewest=64):
    return torch.cat([torch.tensor([SAMPLES, 0, fewest]), torch.randint(fewest, SAMPLES, (3,))])


def with_nans(x, counts):
    return x.masked_fill(torch.arange(x.shape[-1]) >= counts[:, None, None], torch.nan)


def check_forward(name, dtype=torch.float64, tolerance=1e-10):
    layer, lengths = LAYERS[name](), some_lengths()
    by_frame = (lambda y: y.mT) if "Kaldi" in name else (lambda y: y)
    x = torch.randn(6, 2, SAMPLES, dtype=dtype) * torch.logspace(0, -5, SAMPLES, dtype=dtype)
    counts, grad = layer.frame_counts(lengths), torch.randn_like(by_frame(layer(x)))
    x, grad = with_nans(x, lengths), with_nans(grad.flatten(1, 2), counts).view(grad.shape)
    value, gradient = evaluate(lambda x: by_frame(layer(x, lengths)), [x], grad)
    for i, (n, count) in enumerate(zip(lengths, counts, strict=True)):
        assert not value[i, ..., count:].any()
        assert not gradient[i, :, n:].any()
        assert bool(count) == bool(n)
        if n:
            own = x[i, None, :, :n], grad[i, None, ..., :count]
            alone = evaluate(lambda x: by_frame(layer(x)), own[:1], own[1])
            assert_near([value[i, None, ..., :count], gradient[i, None, :, :n]], alone, tolerance)


def check_inverse(name, dtype=torch.float64, tolerance=1e-10):
    (forward, inverse), lengths = INVERSES[name](), some_lengths(5)
    counts, grad = forward.frame_counts(lengths), torch.randn(6, 1, SAMPLES, dtype=dtype)
    z = torch.randn_like(forward(grad))
    z = with_nans(z[:, 0], counts)[:, None]
    value, gradient = evaluate(lambda z: inverse(z, SAMPLES, lengths=lengths), [z], grad)
    assert_near(inverse(z, lengths=lengths)[..., :SAMPLES], value, tolerance)
    for i, (n, count) in enumerate(zip(lengths.tolist(), counts, strict=True)):
        assert not value[i, :, n:].any()
        assert not gradient[i, ..., count:].any()
        if n:
            alone = evaluate(lambda z, n=n: inverse(z, n), [z[i, ..., :count]], grad[i, :, :n])
            assert_near([value[i, :, :n], gradient[i, ..., :count]], alone, tolerance)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", LAYERS)
def test_each_clip_is_framed_alone(name):
    check_forward(name)
    check_forward(name, torch.float32, 1e-4)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", INVERSES)
def test_each_clip_comes_back_as_it_would_alone(name):
    check_inverse(name)


@pytest.mark.usefixtures("backend")
def test_a_learned_window_sees_no_padding():
    layer, x = LAYERS["STFT, learned"]().double(), torch.randn(2, 1, 300, dtype=torch.float64)

    def gradient(x, lengths=None):
        z = layer(x, lengths)
        y = layer.inverse(z * z.abs(), x.shape[-1], lengths=lengths)
        return torch.autograd.grad(y.square().sum(), layer.window)[0]

    lengths = torch.tensor([300, 77])
    assert_near(
        gradient(with_nans(x, lengths), lengths), gradient(x[0]) + gradient(x[1, :, :77]), 1e-10
    )


@pytest.mark.filterwarnings("ignore:istft")
def test_uncentred_clips_lose_only_the_samples_under_no_window():
    x, lengths = torch.randn(2, 100, dtype=torch.float64), torch.tensor([100, 42])
    z = nn.Spectrogram(16, hop_length=4, power=None, center=False)(x, lengths)
    restored = nn.InverseSpectrogram(16, hop_length=4, center=False)(z, 100, lengths=lengths)
    x[:, 0], x[1, 40:] = 0, 0  # a Hann window starts with 0, and the last whole frame ends at 40
    assert_near(restored, x, 1e-10)


def test_an_inverse_under_vmap():
    stft, x, lengths = nn.STFT(16, 4), torch.randn(3, 1, 90), torch.tensor([90, 0, 37])
    restored = torch.vmap(lambda z, n: stft.inverse(z, 90, lengths=n))(stft(x, lengths), lengths)
    assert_near(restored, with_nans(x, lengths).nan_to_num(), 1e-6)


def test_mfcc_calls_the_modules_that_it_has():
    layer, x = LAYERS["MFCC"](), torch.randn(2, 300)
    layer.amplitude_to_DB.register_forward_hook(lambda module, args, result: result + 10)
    assert_near(layer(x, [300, 300]), layer(x), 1e-6)
    layer.amplitude_to_DB = torch.nn.Sigmoid()
    assert_near(layer(x, [300, 95])[1], torch.constant_pad_nd(layer(x[1, :95]), (0, 7)), 1e-6)


def test_what_may_hold_lengths():
    stft = nn.STFT(16, 4)
    assert stft.frame_counts(np.array([4, 9])[::-1]).tolist() == [4, 2]
    for lengths in "ab", [None, 3], [2**70, 1], [[1], [1, 2]], {1, 2}, [1.5, 2]:
        with pytest.raises(TypeError, match="lengths must be counts of samples"):
            stft(torch.zeros(2, 99), lengths)


def test_dither_leaves_the_later_frames_at_zero():
    layer = nn.KaldiFbank(**SMALL, dither=1)
    found = layer(with_nans(torch.zeros(2, 1, 99), torch.tensor([99, 40])), [99, 40])
    assert (found[:, 0] != 0).all(-1).sum(-1).tolist() == [18, 6]


@pytest.mark.parametrize("name", ["STFT", "MFCC", "KaldiFbank"])
def test_transforms_and_tracers(name):
    layer, x, lengths = (
        LAYERS[name](),
        torch.randn(3, 2, 200),
        torch.tensor([[200, 90]] * 3).cummin(0)[0],
    )
    lengths[1] -= 20
    expected = torch.stack([layer(*each) for each in zip(x, lengths, strict=True)])
    assert_near(torch.vmap(layer)(x, lengths), expected, 1e-5)
    assert_near(
        torch.export.export(layer, (x[0], lengths[0])).module()(x[1], lengths[1]), expected[1], 1e-5
    )
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    results = (evaluate(lambda x, f=f: f(x, lengths), [x]) for f in (compiled, layer))
    assert_near(*results, 1e-5)
    assert layer.to("meta")(x.to("meta"), lengths).shape == expected.shape
    assert LAYERS[name]()(x[:0, 0], []).shape == (0, *expected.shape[2:])


@pytest.mark.usefixtures("on_a_cpu")
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("lengths", [[700, 701], [-1, 700]], ids=str)
def test_a_length_outside_the_signal(name, lengths):
    with pytest.raises(ValueError, match="lengths must be between 0 and the input's 700 samples"):
        LAYERS[name]()(torch.zeros(2, 700), lengths)


@pytest.mark.usefixtures("on_a_cpu")
def test_other_errors():
    with pytest.raises(ValueError, match="at least the 64 of a frame, got 63"):
        LAYERS["Spectrogram, uncentred"]()(torch.zeros(2, 700), [700, 63])
    with pytest.raises(ValueError, match="does not match the leading dimensions"):
        nn.STFT(64)(torch.zeros(2, 700), [700] * 3)
    z = torch.zeros(2, 33, 9, dtype=torch.complex64)
    with pytest.raises(ValueError, match="between 0 and the input's 128 samples"):
        nn.ISTFT(64)(z, lengths=[128, 129])
    with pytest.raises(ValueError, match="last samples of a clip in lengths are uncovered"):
        nn.InverseSpectrogram(64, 40, 30)(z, 240, lengths=[240, 89])
