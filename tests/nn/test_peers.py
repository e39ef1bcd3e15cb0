"""The layers that copy torchaudio's and auraloss's names, against those packages themselves."""

import copy
from pathlib import Path
from unittest import mock

import pytest
import torch

from safefft import nn

from .catalog import assert_near, with_gradients

# Its compiled libraries fit one build of torch. Where it finds none, its Python parts still work.
with mock.patch.object(Path, "glob", return_value=[]):
    torchaudio = pytest.importorskip("torchaudio")

pytestmark = pytest.mark.filterwarnings("ignore:.*(return_complex|onesided|window was not|mel)")
MEL = {"n_fft": 128, "n_mels": 12}


def both(name, *args, **options):
    return [getattr(owner, name)(*args, **options) for owner in (nn, torchaudio.transforms)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Spectrogram", {}),
        ("Spectrogram", {"n_fft": 63, "win_length": 40, "hop_length": 7, "pad": 5, "power": 1}),
        ("Spectrogram", {"power": None, "normalized": True, "return_complex": True}),
        ("Spectrogram", {"center": False, "pad_mode": None, "normalized": "frame_length"}),
        ("Spectrogram", {"onesided": False, "pad_mode": "constant", "power": 0.5}),
        (
            "Spectrogram",
            {"window_fn": torch.kaiser_window, "wkwargs": {"periodic": False, "beta": 5.0}},
        ),
        ("MelSpectrogram", {}),
        ("MelSpectrogram", {"sample_rate": 11025, "norm": "slaney", "mel_scale": "slaney", **MEL}),
        ("MelSpectrogram", {"f_min": 300, "f_max": 3400, "power": 1, "onesided": False, **MEL}),
        ("MelSpectrogram", {"center": False, "pad_mode": None, "normalized": True, **MEL}),
    ],
)
def test_values_and_gradients(name, options, backend):
    x = torch.randn(2, 3, 900)
    assert_near(*[with_gradients(layer, x) for layer in both(name, **options)], 1e-4)


def test_the_function_with_no_window():
    x, arguments = torch.randn(300), (0, None, 32, 8, 20, 2.0, False, True, "reflect", True, True)
    expected = torchaudio.functional.spectrogram(x, *arguments)
    assert_near(nn.functional.spectrogram(x, *arguments), expected, 1e-6)


@pytest.mark.parametrize("rate", [16000, 11025])
def test_mel_filters_warn_of_empty_bands(rate):
    arguments = 201, 0, rate // 2, 200, rate
    with pytest.warns(UserWarning, match="of the n_mels=200 filters cover no bin") as caught:
        filters = nn.functional.melscale_fbanks(*arguments)
    assert caught[0].filename == __file__
    assert_near(filters, torchaudio.functional.melscale_fbanks(*arguments), 1e-4)


def test_a_loud_float16_tone_under_autocast():
    tone, (ours, peer) = torch.arange(8000.0).sin().half(), both("Spectrogram", 2048)
    with torch.autocast("cpu", torch.float16):
        torch.testing.assert_close(ours(tone), peer(tone), rtol=1e-4, atol=1e-2)
    assert ours.half()(tone).dtype == torch.float16


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((64, 4), {}),
        ((64, 3), {"momentum": 0, "length": 590}),
        ((7, 0), {"hop_length": 1, "length": 18}),
    ],
)
def test_griffin_lim_from_a_seed(arguments, options):
    power, results = torch.rand(2, 19, arguments[0] // 2 + 1).mT, []
    for layer in both("GriffinLim", *arguments, **options):
        torch.manual_seed(0)
        results.append(layer(power))
    assert_near(*results, 1e-4)


def changed(module):
    for buffer in module.buffers():
        buffer.mul_(1 + torch.rand_like(buffer))
    return module


@pytest.mark.parametrize("name", ["Spectrogram", "MelSpectrogram", "GriffinLim"])
@pytest.mark.parametrize("built_on", ["cpu", "meta"])
def test_a_checkpoint_is_used_and_saved_again(name, built_on):
    options = {"GriffinLim": {"rand_init": False, "n_iter": 1}, "MelSpectrogram": MEL}.get(name, {})
    with torch.device(built_on):
        ours, again = (torch.nn.Sequential(getattr(nn, name)(**options)) for _ in range(2))
    peer = torch.nn.Sequential(changed(both(name, **options)[1]))
    checkpoint = peer.state_dict()
    keys = list(checkpoint)
    ours.load_state_dict(checkpoint, assign=built_on == "meta")
    assert list(checkpoint) == keys
    again.load_state_dict(ours.state_dict())
    x = torch.rand(201, 9) if name == "GriffinLim" else torch.randn(900)
    for model in ours, again, copy.deepcopy(ours).half().float():
        assert_near(model(x), peer(x), 1e-4)


def test_a_checkpoint_of_another_shape_is_refused():
    checkpoint = torchaudio.transforms.MelSpectrogram(n_mels=40).state_dict()
    with pytest.raises(RuntimeError, match=r"size mismatch .*\(201, 40\).*\(201, 80\)"):
        nn.MelSpectrogram(n_mels=80).load_state_dict(checkpoint, strict=False)
    with pytest.raises(RuntimeError, match="Unexpected key"):
        nn.Spectrogram().load_state_dict(checkpoint)


def test_constants_are_optional_and_saved_only_if_changed():
    layer = nn.MelSpectrogram(**MEL).double().half()
    assert not layer.state_dict()
    layer.window[3] = 2
    assert list(layer.state_dict()) == ["window"]
    assert not any(layer.load_state_dict({}))
    assert not layer.state_dict()


@pytest.mark.parametrize("name", ["Spectrogram", "MelSpectrogram"])
def test_a_learned_window_loads(name):
    def learned():
        return getattr(nn, name)(window_fn=lambda n: torch.nn.Parameter(torch.rand(n)))

    first, second, peer = learned(), learned(), both(name)[1]
    second.load_state_dict(first.state_dict())
    assert torch.equal(second.window, first.window)
    second.load_state_dict(peer.state_dict())
    assert torch.equal(second.window, torch.hann_window(400))


def test_an_auraloss_checkpoint():
    pytest.importorskip("librosa")  # for its mel filters
    auraloss = pytest.importorskip("auraloss")
    options = {"scale": "mel", "n_bins": 20, "sample_rate": 16000}
    ours, peer = (m.MultiResolutionSTFTLoss(**options) for m in (nn, auraloss.freq))
    ours.load_state_dict(changed(peer).state_dict())
    x, y = torch.randn(2, 1, 1, 3000)
    assert_near(ours(x, y), peer(x, y), 1e-5)
    with pytest.raises(RuntimeError, match="size mismatch"):
        nn.MultiResolutionSTFTLoss(**options | {"n_bins": 10}).load_state_dict(peer.state_dict())
    with pytest.raises(RuntimeError, match="Unexpected key"):
        nn.MultiResolutionSTFTLoss().load_state_dict(peer.state_dict())
