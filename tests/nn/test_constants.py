"""The windows and filters of every layer and loss: their precision, gradients and states."""

import copy
import functools

import numpy as np
import pytest
import scipy.signal
import torch

from safefft import nn
from safefft.nn._constants import LayerWithConstants

from .catalog import CASES, assert_near, signals


def with_buffers(name):
    return any(
        isinstance(m, LayerWithConstants) and m._constants() for m in CASES[name].build().modules()
    )


each = pytest.mark.parametrize("name", [*filter(with_buffers, CASES)])


def mel():
    return nn.MelSpectrogram(8000, 64, n_mels=6)


def test_a_constant_has_two_bins_in_any_precision():
    for layer in nn.STFT(512, chop=True), nn.Spectrogram(512, power=None, chop=True):
        for dtype in torch.float64, torch.float32:
            for cast in copy.deepcopy(layer), copy.deepcopy(layer).half().to(dtype):
                assert cast(torch.ones(2048, dtype=dtype))[:, 4].count_nonzero() == 2


@pytest.mark.parametrize(
    ("window", "options", "scipys"),
    [
        *[(name, None, name) for name in ("bartlett", "blackman", "hamming", "hann")],
        ("rectangular", None, "boxcar"),
        (torch.kaiser_window, {"periodic": True, "beta": 5.0}, ("kaiser", 5.0)),
        (functools.partial(torch.hann_window, periodic=True), None, "hann"),
        (torch.signal.windows.nuttall, {"sym": False}, "nuttall"),
    ],
)
def test_torchs_windows_are_as_exact_as_the_dtype(window, options, scipys):
    layer = nn.Spectrogram(60, window_fn=window, wkwargs=options)
    exact = torch.tensor(scipy.signal.get_window(scipys, 60))
    assert_near(layer.window, exact, 1e-6)
    assert_near(layer.double().window, exact, 1e-14)


def test_other_named_windows_and_arrays():
    sine, hann = scipy.signal.windows.cosine(60), scipy.signal.windows.hann(60)
    exact = {"sine": sine, "vorbis": np.sin(np.pi / 2 * sine**2), "povey": hann**0.85}
    ramp = np.arange(60.0)[::-1]
    for window, values in [*exact.items(), (ramp, ramp), (np.hanning, hann)]:
        for layer in nn.STFT(60, window=window), nn.PhaseLoss(60, window=window):
            assert_near(layer.double().window, torch.tensor(values.copy()), 1e-14)
    assert nn.STFT(64, window=ramp).win_length == 60


def test_in_float32_a_window_is_torchs_on_the_cpu():
    for layer in nn.STFT(400), nn.Spectrogram(400).double().float():
        assert torch.equal(layer.window.cpu(), torch.hann_window(400, device="cpu"))


def test_a_supplied_or_edited_window_is_left_as_it_is():
    window = torch.hamming_window(64)
    assigned, edited = nn.STFT(64), nn.STFT(64)
    assigned.window = window.clone()
    edited.window[3] = 2
    narrow = nn.Spectrogram(64, wkwargs={"dtype": torch.float32})
    for layer in nn.STFT(64, window=window), assigned, edited, narrow:
        before = layer.window
        assert torch.equal(layer.double().window, before.double())


@each
def test_constants_do_not_depend_on_the_defaults(name):
    cast = CASES[name].build().double()
    with torch.device("meta"):
        emptied = CASES[name].build()
    torch.set_default_dtype(torch.float64)
    try:
        built = CASES[name].build()
    finally:
        torch.set_default_dtype(torch.float32)
    for other in built, emptied.to_empty(device=torch.empty(0).device).double():
        torch.testing.assert_close([*other.buffers()], [*cast.buffers()], rtol=0, atol=0)


@pytest.mark.parametrize("name", ["MelSpectrogram", "MelScale", "MFCC", "STFT"])
@pytest.mark.parametrize(
    ("built", "given"), [(torch.float32, torch.float64), (torch.float64, torch.float32)]
)
def test_constants_get_their_gradients_in_another_precision(name, built, given):
    def gradients(layer, dtype):
        constants = [x.requires_grad_() for x in layer.buffers()]
        y = CASES[name].call(layer, *[s.to(dtype) for s in pair])
        return torch.autograd.grad(y.abs().square().sum(), constants)

    pair, layer = signals(), CASES[name].build().to(built)
    expected = gradients(copy.deepcopy(layer), built)
    assert all(x.any() for x in expected)
    assert_near(gradients(layer, given), expected, 1e-3)


def test_filters_that_learn_stay_a_leaf_and_are_saved():
    layer = mel()
    layer.filters.requires_grad_()
    filters = layer.double().filters
    state = copy.deepcopy(layer.state_dict())
    optimizer = torch.optim.SGD([filters], 0.1)
    layer(torch.randn(200).double()).sum().backward()
    optimizer.step()
    assert not torch.equal(filters, state["filters"])
    layer.load_state_dict(state)
    assert layer.filters is filters
    assert torch.equal(filters, mel().double().filters)


@each
def test_loading_a_state_undoes_an_edit(name):
    model = torch.nn.Sequential(CASES[name].build())
    state, before = copy.deepcopy(model.state_dict()), [x.clone() for x in model.buffers()]
    for x in model.buffers():
        x.mul_(2)
    model.load_state_dict(state)
    torch.testing.assert_close([*model.buffers()], before, rtol=0, atol=0)


def test_loading_a_state_undoes_a_change_of_shape():
    layer = mel()
    state, layer.filters = layer.state_dict(), torch.ones(33, 2)
    layer.load_state_dict(state)
    assert torch.equal(layer.filters, mel().filters)


def test_a_partial_state_leaves_an_edit_alone():
    model = torch.nn.Sequential(mel(), torch.nn.Linear(2, 2))
    part = dict(model.state_dict())
    model.load_state_dict(part)
    model[0].filters.mul_(2)
    assert model.load_state_dict(part, strict=False).missing_keys == ["0.filters"]
    assert torch.equal(model[0].filters, 2 * mel().filters)
