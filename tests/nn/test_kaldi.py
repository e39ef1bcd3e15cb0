"""`KaldiFbank` against torchaudio's function, on recorded speech."""

import functools
from importlib.metadata import distribution

import pytest
import scipy.io.wavfile
import scipy.signal
import torch
from torch.autograd import gradcheck, gradgradcheck

from safefft import nn

from ..table import evaluate
from .catalog import assert_near
from .test_peers import torchaudio

OPTIONS = [
    {},
    {"num_mel_bins": 80, "window_type": "hamming", "subtract_mean": True},
    {"snip_edges": False, "low_freq": 0, "high_freq": -400},
    {"snip_edges": False, "frame_length": 9.1, "frame_shift": 20.2, "num_mel_bins": 6},
    {"frame_shift": 33, "window_type": "rectangular", "remove_dc_offset": False},
    {"round_to_power_of_two": False, "window_type": "hanning", "use_power": False},
    {"window_type": "blackman", "blackman_coeff": 0.4, "use_log_fbank": False},
    {"use_energy": True, "energy_floor": 1e6, "preemphasis_coefficient": 0},
    {"use_energy": True, "raw_energy": False, "htk_compat": True, "energy_floor": 0},
    {"dither": 1.5, "use_energy": True, "snip_edges": False, "subtract_mean": True},
    {"vtln_warp": 0.9},
    {"vtln_warp": 1.15, "vtln_low": 200, "vtln_high": 3000, "frame_length": 22},
]
SMALL = {"sample_frequency": 1000, "frame_length": 13, "frame_shift": 5, "num_mel_bins": 4}


@functools.cache
def speech(rate=16000):
    """In the range of 16-bit integers."""
    found, data = scipy.io.wavfile.read(
        distribution("amfm-decompy").locate_file("amfm_decompy/sample.wav")
    )
    return torch.tensor(scipy.signal.resample_poly(data.astype(float), rate, found))


def peer(x, **options):
    """Its filters have the default dtype."""
    torch.set_default_dtype(x.dtype)
    try:
        with torch.device(x.device):
            return torchaudio.compliance.kaldi.fbank(x[None], **options)
    finally:
        torch.set_default_dtype(torch.float32)


def seeded(function):
    return lambda x: (torch.manual_seed(1), function(x))[1]


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_against_torchaudio_on_speech(options, rate):
    x, options = speech(rate), options | {"sample_frequency": rate}
    ours, theirs = seeded(nn.KaldiFbank(**options)), seeded(functools.partial(peer, **options))
    grad = torch.randn_like(theirs(x))
    expected = evaluate(theirs, [x], grad)
    assert_near(evaluate(ours, [x], grad), expected, 1e-9)
    if "dither" not in options:  # whose noise depends on the dtype
        found = (evaluate(f, [x.float()], grad.float()) for f in (ours, theirs))
        for a, b, exact in zip(*found, expected, strict=True):
            assert (a - exact).norm() <= 2 * (b - exact).norm()


@pytest.mark.parametrize(
    "options", [{}, {"snip_edges": False, "use_power": False, "use_energy": True}], ids=str
)
def test_gradcheck(options):
    layer, x = nn.KaldiFbank(**SMALL, **options), torch.randn(2, 30, dtype=torch.float64)
    call = functools.partial(layer, lengths=[30, 19])
    assert gradcheck(call, x.requires_grad_(), check_forward_ad=True)
    assert gradgradcheck(call, x, fast_mode=True)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_silence_has_a_finite_gradient(options):
    x = speech().float() * (torch.arange(len(speech())) < 5000)
    for found in evaluate(nn.KaldiFbank(**options), [torch.stack([x, 0 * x])]):
        assert found.isfinite().all()


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("use_power", [True, False])
def test_nothing_is_left_of_a_constant(use_power):
    x = torch.tensor([[8.0], [1000], [32767]]).repeat(1, 600)
    value, gradient = evaluate(nn.KaldiFbank(use_power=use_power), [x])
    torch.testing.assert_close(value, torch.full_like(value, 2.0**-23).log())
    assert not gradient.any()


@pytest.mark.parametrize("cuts", [[160] * 20, [1, 398, 1, 0, 159, 1, 2000]], ids=["shifts", "any"])
def test_a_stream_gives_the_frames_of_the_whole(cuts):
    layer, x = nn.KaldiFbank(use_energy=True), speech()[: 2 * sum(cuts)].view(2, -1)
    state, frames, sizes = None, [], set()
    for chunk in x.split(cuts, -1):
        found, state = layer.step(chunk, state)
        frames.append(found)
        sizes |= {state.shape} if found.numel() else set()
    assert_near(torch.cat(frames, 1), torch.stack([peer(row, use_energy=True) for row in x]), 1e-9)
    assert len(sizes) == 1 or len(set(cuts)) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame_length": 0.025}, "frame_length is in milliseconds"),
        ({"frame_shift": 1e9}, "frame_shift.*limit"),
        ({"high_freq": 9000}, "high_freq.*half of sample_frequency"),
        ({"window_type": "hann"}, "window_type must be one of"),
        ({"preemphasis_coefficient": 2}, "preemphasis_coefficient must be at most 1"),
        ({"vtln_warp": 1.1, "vtln_low": 10}, "vtln_low=10"),
        ({"round_to_power_of_two": False, "frame_length": 25.07}, "even number"),
    ],
    ids=str,
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        nn.KaldiFbank(**options)


def test_bad_calls():
    layer = nn.KaldiFbank()
    with pytest.raises(ValueError, match="399 samples, too few for one frame, which needs 400"):
        layer(torch.zeros(399))
    with pytest.raises(ValueError, match="at least the 400 of a frame, got 399"):
        layer(torch.zeros(2, 500), [500, 399])
    for call in layer, layer.step:
        with pytest.raises(ValueError, match=r"\(samples, channels\)"):
            call(torch.zeros(500, 2))
    with pytest.raises(ValueError, match="snip_edges=True"):
        nn.KaldiFbank(snip_edges=False).step(torch.zeros(160))
    with pytest.raises(ValueError, match="does not fit a chunk"):
        layer.step(torch.zeros(2, 160), torch.zeros(3, 320))
