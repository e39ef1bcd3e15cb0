"""What every layer and loss must survive: hard data, casts, copies and construction on meta."""

import copy
import pickle

import pytest
import torch

from safefft import nn

from ..conftest import DEVICE, kernels
from .catalog import CASES, assert_near, signals, waveform, with_gradients

each = pytest.mark.parametrize("name", CASES)


def test_the_catalog_is_complete():
    assert {name.split(",")[0] for name in CASES} == set(nn.__all__) - {"functional", "utils"}


def hard_pairs():
    x, y = signals(samples=410)
    zero, time = torch.zeros_like(x), torch.arange(410)
    padded, decay = time < torch.tensor([[410], [100]]), torch.exp2(-time * 0.4)
    return {
        "silent input": (zero, y),
        "silent target": (x, zero),
        "both silent": (zero, zero),
        "equal": (x, x),
        "zero-padded": (x * padded, y * padded),
        "decaying through the subnormals": (x * decay, y * decay),
        "decaying input": (x * decay, y),
        "shorter than the window": (x[:, :20], y[:, :20]),
        "quiet": (x * 1e-6, y * 1e-6),
        "loud": (x * 1e4, y * 1e4),
    }


@each
def test_hard_data_gives_finite_values_and_gradients(name, backend):
    case = CASES[name]
    module = case.build()
    for label, pair in hard_pairs().items():
        x, y = (s.clone().requires_grad_() for s in pair)
        result = case.call(module, x, y)
        leaves = [x, y, *module.parameters()]
        grads = torch.autograd.grad(result, leaves, torch.randn_like(result), allow_unused=True)
        assert all(t.isfinite().all() for t in (result, *grads) if t is not None), label
        assert grads[0] is not None
        assert torch.equal(x, pair[0])
        assert torch.equal(y, pair[1])


@each
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(name, dtype):
    case = CASES[name]
    module, (x, y) = case.build(), (s.bfloat16().float() for s in signals())
    expected = with_gradients(lambda x: case.call(module, x, y), x)

    def autocast(x):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            return case.call(module, x, y)

    actual = with_gradients(autocast, x.to(dtype))
    if name == "FourierUnit":  # its convolution is rounded, and the ReLU after it may flip
        assert actual[1].isfinite().all()
        assert_near(actual[0], expected[0], 2**-6)
    else:
        assert_near(actual, expected, 2**-6 if dtype == torch.bfloat16 else 1e-6)
    is_feature = name.startswith(("Spectrogram", "Mel", "MFCC", "Kaldi"))
    assert actual[0].dtype == (dtype if case.real and not is_feature else torch.float32)


@each
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_casts(name, dtype):
    case = CASES[name]
    module, (x, y) = case.build(), (s.to(dtype) for s in signals())
    cast = copy.deepcopy(module).to(dtype)
    result, grad = with_gradients(lambda x: case.call(cast, x, y), x)
    assert result.dtype == (dtype if case.real else torch.promote_types(dtype, torch.float32))
    assert grad.isfinite().all()
    assert_near(
        result, case.call(module, x.float(), y.float()), max(4 * torch.finfo(dtype).eps, 1e-5)
    )
    assert not any(t.is_complex() for t in (*cast.parameters(), *cast.buffers()))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.keys])
def test_half_precision_does_not_round_constants(name):
    case, (x, y) = CASES[name], signals()
    expected = case.call(case.build(), x, y)
    assert torch.equal(case.call(case.build().half().double().bfloat16().float(), x, y), expected)


@each
def test_copies(name):
    case, (x, y) = CASES[name], signals()
    module = case.build()
    assert tuple(module.state_dict()) == case.keys

    loaded = case.build()
    loaded.load_state_dict(module.state_dict())
    with torch.device("meta"):
        emptied, assigned = case.build(), case.build()
        assert all(t.is_meta for t in (*emptied.parameters(), *emptied.buffers()))
    emptied.to_empty(device=DEVICE).load_state_dict(module.state_dict())
    assigned.load_state_dict(module.state_dict(), assign=True)

    expected = case.call(module, x, y)
    for twin in (
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        loaded,
        emptied,
        assigned,
    ):
        assert torch.equal(case.call(twin, x, y), expected)


@each
def test_meta_tensors_and_empty_batches(name):
    case, (x, y) = CASES[name], signals()
    shape = case.call(case.build(), x, y).shape
    module = case.build().to("meta")
    x_meta = x.to("meta").requires_grad_()
    result = case.call(module, x_meta, y.to("meta"))
    assert result.shape == shape
    assert torch.autograd.grad(result.sum(), x_meta)[0].shape == x.shape

    module = case.build()
    result, grad = with_gradients(lambda x: case.call(module, x, y[:0]), x[:0])
    assert grad.shape == x[:0].shape
    assert result == 0 if case.loss else result.numel() == 0


class SquareRoot(nn.Compress):
    def __init__(self):
        super().__init__(0.5)


@pytest.mark.parametrize(
    ("module", "text"),
    [
        (nn.Compress(0.5, eps=1e-6), "Compress(p=0.5, eps=1e-06)"),
        (nn.RFFT((1, 2), "ortho"), "RFFT(dim=(1, 2), norm='ortho', chop=False)"),
        (nn.STFT(512), "STFT(n_fft=512, hop_length=128, win_length=512, center=True"),
        (nn.MelSpectrogram(n_mels=40), "f_min=0.0, f_max=8000.0, pad=0, n_mels=40"),
        (nn.GriffinLim(), "n_iter=32"),
        (nn.SpectralConv(2, 3, 8), "out_channels=3, modes=(8,), complex_data=False, bias=False"),
        (SquareRoot(), "SquareRoot(p=0.5)"),
        (nn.MultiResolutionSTFTLoss(eps=1e-6), "floor=0.001"),
        (nn.PhaseLoss(rel_floor=1e-4), "rel_floor=0.0001"),
        (nn.FocalFrequencyLoss(alpha=2), "alpha=2.0"),
    ],
)
def test_repr(module, text):
    assert text in repr(module)


@each
@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("size", [1e-15, 1e-9, 1e-3, 1e6, 1e12, 1e19, 1e25])
def test_both_backends_agree_at_any_size(name, size):
    """Whether a result fits, and how well it is conditioned, is judged in float64."""
    case, (x, y) = CASES[name], (s * size for s in signals())
    module = case.build()
    if (
        "Phase" in name and case.shape is waveform
    ):  # a reflected frame is real, and so lies on its kinks
        x, y = (torch.nn.functional.pad(s, (32, 32)) for s in (x, y))

    def run(module, x, y):
        return with_gradients(lambda x, y: case.call(module, x, y), x, y)

    got, exact = run(module, x, y), run(copy.deepcopy(module).double(), x.double(), y.double())
    with kernels("the reference"):
        plain = run(module, x, y)
    if exact[0].abs().max() > 1e38 or (
        name in ("MFCC", "KaldiFbank") and size > 1e18
    ):  # its powers must fit too
        for value, *_ in got, plain:
            assert not value.isfinite().all() or (value / exact[0] - 1).abs().max() < 1e-4
    else:
        for a, b, c in zip(
            got, plain, exact, strict=True
        ):  # the plain path rounds subnormals often
            is_subnormal = 1e-40 < c.abs().max() < 1e-38
            assert_near(a, c if is_subnormal else b, 2e-3 if "Phase" in name else 1e-4)
        assert_near(got[0], exact[0], 1e-4)


def test_a_constant_moved_under_inference_mode_still_trains():
    with torch.device("meta"):
        loss = nn.CompressedSpectralLoss(n_fft=32, hop_length=8)
    x, y = signals()
    with torch.inference_mode():
        expected = loss(x, y)
    assert with_gradients(lambda x: loss(x, y), x)[0] == expected


def test_a_half_default_dtype_does_not_round_the_window():
    torch.set_default_dtype(torch.bfloat16)
    try:
        layer = nn.Spectrogram(64)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_near(layer.window, torch.hann_window(64), 1e-7)


def test_a_spectral_conv_of_one_number():
    """Only DC is kept, so the result is the weight's real part times the mean."""
    layer, x = nn.SpectralConv(1, 1, 1), torch.randn(1, 1, 5, requires_grad=True)
    (gradient,) = torch.autograd.grad(layer(x).sum(), x)
    torch.testing.assert_close(gradient, layer.weight.detach()[..., 0].expand(1, 1, 5))
