"""The audio losses beside hard clips, on targets that change, and on input that is misread."""

import inspect
import math
import re

import pytest
import torch

from safefft import nn
from safefft._spectral import frames

from ..conftest import DEVICE
from .catalog import LOSSES, RESOLUTIONS, assert_near, signals, with_gradients
from .test_loss_gradients import SPEECH_LOSSES, route, voices  # noqa: F401 (a fixture)
from .test_losses import MEL, auraloss

on_every_route = pytest.mark.usefixtures("route")
OTHERS = {"silent": 0.0, "loud": 1e36, "infinite": math.inf, "NaN": math.nan}

# Spectral convergence is a ratio of sums over the batch, and so is left out.
APART = {
    **{n: c for n, c in LOSSES.items() if "STFT" not in n and "Focal" not in n},
    **{  # their mean counts the clips that have a target
        n: LOSSES[n]._replace(build=lambda n=n: getattr(nn, n)(reduction="sum"))
        for n in ("SISDRLoss", "SNRLoss")
    },
    **{
        f"{name}, {options}": LOSSES[name]._replace(
            build=lambda name=name, sizes=sizes, options=options: getattr(nn, name)(
                *sizes, w_sc=0, **options
            )
        )
        for name, sizes, options in [
            ("MultiResolutionSTFTLoss", RESOLUTIONS, {"w_lin_mag": 1, "mag_distance": "L2"}),
            ("SumAndDifferenceSTFTLoss", ([16], [4], [13]), {"w_complex": 1}),
            ("STFTLoss", (32, 8, 21), {**MEL, "n_bins": 4, "perceptual_weighting": True}),
            ("STFTLoss", (32, 8, 21), {"w_phs": 1, "scale_invariance": True, "rel_floor": 0.01}),
            ("STFTLoss", (32, 8, 21), {"reduction": "none", "w_lin_mag": 1}),
        ]
    },
}


@on_every_route
@pytest.mark.parametrize("name", APART)
def test_a_clip_does_not_depend_on_its_batch(name):
    case, (x, y) = APART[name], (s * torch.logspace(0, -6, 110) for s in signals())
    loss = case.build()

    def first_clip(x, y):
        value, *grads = with_gradients(lambda x, y: case.call(loss, x, y), x, y)
        grads.append(with_gradients(lambda x: case.call(loss, x, y), x)[1])
        return [t[0] for t in (value, *grads) if t.ndim]

    expected = first_clip(x, y)
    for level in OTHERS.values():
        gains = torch.tensor([[1], [level]])
        for pair in (x * gains, y), (x, y * gains), (x * gains, y * gains):
            assert_near(first_clip(*pair), expected, 1e-6)


@on_every_route
@pytest.mark.parametrize("options", [{}, {"reduction": "none"}, {"output": "full"}])
def test_convergence_adds_up_clips_of_any_level(options):
    ours, peer = (m.STFTLoss(32, 8, 21, **options) for m in (nn, auraloss()))
    levels = torch.tensor([1e36, 1e35, 1e20, 1e-3])[:, None, None]
    x, y = (s[:, None] * levels for s in signals(4))

    def outcome(loss, x, y):
        def value(x):
            return loss(x, y)[0] if "output" in options else loss(x, y)

        result, grad = with_gradients(value, x)
        return result, grad * levels

    assert_near(outcome(ours, x, y), outcome(peer, x.double(), y.double()), 1e-4)


@pytest.mark.parametrize("n_fft", [64, 1024, 502, 4096])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_gain_leaves_no_phase_term(n_fft, dtype, backend):
    """The first frame is reflected, so its spectrum is real, and half its phases are ±π."""
    window = torch.hann_window(n_fft, dtype=dtype)
    loss = nn.STFTLoss(n_fft, n_fft // 4, n_fft, window, w_phs=1, output="full")
    for y in torch.randn(8, 4097), voices(1e-3, 4097)[0], 1e-9 * torch.randn(2, 4097):
        assert loss(0.7 * y.to(dtype), y.to(dtype))[4] < 1e-6


def test_phases_on_two_sides_of_the_cut_stay_a_turn_apart():
    time = torch.arange(64, dtype=torch.float64) * (math.tau / 4)
    x, y = (
        torch.cos(time + sign * 3.1415)[None, None] + torch.randn(64) * 1e-6 for sign in (1, -1)
    )
    ours, peer = (m.STFTLoss(8, 4, 7, w_phs=1, output="full") for m in (nn, auraloss()))
    assert_near(ours(x, y)[4], peer(x, y)[4], 1e-9)


@pytest.mark.parametrize("bad", [-1, 111])
@pytest.mark.parametrize("name", ["STFTLoss", "PhaseLoss, spectra"])
def test_a_bad_length_is_an_error_under_every_transform(name, bad):
    loss, (x, y) = LOSSES[name].build(), (LOSSES[name].shape(s)[0].clone() for s in signals())
    good = torch.tensor([9, 5])
    exported = torch.export.export(loss, (x, y, good)).module()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for call in exported, compiled, torch.func.grad(loss), torch.func.vmap(loss):
        call(x, y, good)
        if DEVICE.type == "cpu":  # a GPU's assertion would end all later tests
            with pytest.raises(ValueError, match=f"lengths must be between 0 and .* {bad}"):
                call(x, y, torch.tensor([9, bad]))
    torch.compiler.reset()


@pytest.mark.parametrize("shape", [(2, 257, 126, 2), (257, 126, 2), (2, 257, 1, 2), (9, 2, 2)])
@pytest.mark.parametrize("kind", SPEECH_LOSSES)
def test_real_pairs_are_refused(kind, shape):
    x, y = torch.randn(2, *shape)
    with pytest.raises(ValueError, match="view_as_complex"):
        kind()(x, y)
    assert kind()(torch.view_as_complex(x), torch.view_as_complex(y)) > 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", SPEECH_LOSSES)
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_a_jit_trace_holds_on_spectra_with_zeros(kind):
    loss, (x, y) = kind(), torch.randn(2, 2, 5, 9, dtype=torch.complex128)
    with torch.no_grad():
        traced = torch.jit.trace(loss, (x, y))
    x[0], x[1, :2], y[1, 4] = 0, 0, 0
    assert_near(with_gradients(traced, x, y), with_gradients(loss, x, y), 1e-12)


@pytest.mark.parametrize("block", [2**21, 2**10])
@pytest.mark.parametrize("name", LOSSES)
def test_a_target_may_come_from_inference_mode_and_be_refilled(name, block, backend, monkeypatch):
    monkeypatch.setattr(frames, "_CPU_BLOCK", block)
    case, (x, y) = LOSSES[name], (s.clone() for s in signals())
    loss = case.build()
    expected = torch.autograd.grad(case.call(loss, x.requires_grad_(), y), x)
    for mode, create_graph in (torch.inference_mode, False), (torch.no_grad, True):
        with mode():
            (target,) = case.shape(y.clone())
        value = loss(*case.shape(x), target)
        with mode():
            target.zero_()
        assert_near(torch.autograd.grad(value, x, create_graph=create_graph), expected, 1e-4)


BANDS = {"scale": "mel", "n_bins": 4, "sample_rate": 8000}
SIZES = {"fft_sizes": [32], "hop_sizes": [8], "win_lengths": [24]}
BUILT_WITH = {
    nn.STFTLoss: {"fft_size": 32, "hop_size": 8, "win_length": 24, **BANDS},
    nn.MultiResolutionSTFTLoss: SIZES,
    nn.SumAndDifferenceSTFTLoss: SIZES,
    nn.MultiScaleMelLoss: {"sample_rate": 8000, "n_mels": [4], "window_lengths": [32]},
    nn.CompressedSpectralLoss: {"n_fft": 32, "hop_length": 8, "win_length": 24},
    nn.PhaseLoss: {"n_fft": 32, "hop_length": 8, "win_length": 24},
    nn.FocalFrequencyLoss: {},
    nn.SISDRLoss: {},
    nn.SNRLoss: {},
}
# For each argument that may be set later, a value that is not the one above, nor its default.
NEW_VALUES = {
    **dict.fromkeys(["scale_invariance", "ave_spectrum", "log_matrix", "batch_matrix"], True),
    **{"hop_sizes": [5], "hop_lengths": [5], "n_fft": 48, "hop_length": 5},
    **{"window": torch.hamming_window(24), "reduction": "clip", "mag_distance": "L2"},
    **{"output": "full", "padding": "same", "taper": False, "log_base": 2, "patch_factor": 2},
    "zero_mean": False,
}


@pytest.mark.parametrize("kind", BUILT_WITH)
def test_an_attribute_that_is_set_is_followed_or_refused(kind):
    names = set(inspect.signature(kind).parameters)
    if "STFT" in kind.__name__:
        peers = (
            auraloss().STFTLoss(perceptual_weighting=True, **MEL),
            auraloss().MultiResolutionSTFTLoss(),
        )
        names |= {n for m in peers for n in (*vars(m), *m._modules, *m._buffers) if n[0] != "_"}
    x, y = torch.randn(2, 2, 2, 2, 100)
    x[..., :50] = 0

    def outcome(loss):
        result = loss(x.requires_grad_(), y)
        value = result[0] if isinstance(result, tuple) else result
        return type(result), value.tolist(), torch.autograd.grad(value.sum(), x)[0].tolist()

    for name in sorted(names - {"kwargs", "training", "device"}):  # constants follow the input
        loss, value = kind(**BUILT_WITH[kind]), NEW_VALUES.get(name, 0.25)
        try:
            setattr(loss, name, value)
        except AttributeError as error:
            assert re.search("make a new|; set ", str(error))  # noqa: PT017
        else:
            assert outcome(loss) == outcome(kind(**BUILT_WITH[kind] | {name: value})), name


@pytest.mark.parametrize(
    ("name", "ours"), [("hop_size", "hop_size"), ("eps", "floor"), ("window", "window_0")]
)
def test_the_error_names_our_attribute(name, ours):
    with pytest.raises(AttributeError, match=ours):
        setattr(nn.STFTLoss(), name, 1)


@on_every_route
@pytest.mark.parametrize("target", [0.0, 1.0])
def test_a_huge_input_against_a_quiet_target(target):
    x, y = 1e34 * torch.randn(2, 1, 4000), target * torch.randn(2, 1, 4000)
    options = {"w_sc": target, "w_log_mag": 1.0}  # auraloss divides by a silent target's floor
    exact = auraloss().MultiResolutionSTFTLoss(**options).double()
    got = with_gradients(lambda x: nn.MultiResolutionSTFTLoss()(x, y), x)
    expected = with_gradients(lambda x: exact(x, y.double()), x.double())
    assert_near(got[0], expected[0], 1e-5)
    assert_near(got[1], expected[1], 1e-2)  # 1/|z| multiplies the round-off of small bins
