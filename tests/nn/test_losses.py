"""The losses' values and gradients, against their peers and their formulas in float64."""

import functools
import inspect
import math
from types import SimpleNamespace

import pytest
import torch

import safefft
from safefft import nn

from ..conftest import DEVICE
from .catalog import AUDIO_LOSSES, LOSSES, RESOLUTIONS, assert_near, signals, with_gradients

MEL = {"scale": "mel", "n_bins": 20, "sample_rate": 16000}


def auraloss():
    """Its losses, with windows that are as exact as their input. Its own are float32."""
    pytest.importorskip("librosa")  # for its mel filters
    freq = pytest.importorskip("auraloss").freq

    def build(kind, *args, **options):
        loss = kind(*args, **options)
        name = inspect.signature(kind).bind(*args, **options).arguments.get("window", "hann_window")

        def set_window(part, inputs):
            part.window = getattr(torch, name)(part.win_length, dtype=inputs[0].dtype)

        for part in loss.modules():
            if isinstance(part, freq.STFTLoss):
                part.register_forward_pre_hook(set_window)
        return loss

    names = "STFTLoss", "MultiResolutionSTFTLoss", "SumAndDifferenceSTFTLoss"
    return SimpleNamespace(**{n: functools.partial(build, getattr(freq, n)) for n in names})


def doubles(*shape):
    return torch.randn(2, *shape, dtype=torch.float64).unbind()


def stft(x, n_fft=32, hop=8):
    return torch.stft(
        x, n_fft, hop, window=torch.hann_window(n_fft, dtype=torch.float64), return_complex=True
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        MEL,
        {"w_sc": 0.0, "w_lin_mag": 2.0, "window": "hamming_window"},
        {"w_log_mag": 0.0, "w_sc": 0.5, "eps": 1e-10},
        {"w_lin_mag": 0.1, "mag_distance": "L2", "reduction": "sum"},
        {"fft_sizes": [255], "hop_sizes": [300], "win_lengths": [100], "w_lin_mag": 1.0, **MEL},
    ],
)
def test_multi_resolution_matches_auraloss(options, backend):
    ours, peer = (m.MultiResolutionSTFTLoss(**options) for m in (nn, auraloss()))
    x, y = doubles(2, 2, 1500)
    assert_near(ours(x.float(), y.float()), peer(x.float(), y.float()), 1e-5)
    peer = peer.double()
    tolerance = 1e-6 if "scale" in options else 1e-10  # auraloss's filters are float32
    assert_near(with_gradients(ours, x, y), with_gradients(peer, x, y), tolerance)


@pytest.mark.parametrize("options", [{}, MEL])
def test_values_match_auraloss_under_the_floor(options, backend):
    x, y = (s.float() * torch.exp(-torch.arange(3000) / 100) for s in doubles(1, 1, 3000))
    ours, peer = (m.MultiResolutionSTFTLoss(**options) for m in (nn, auraloss()))
    assert_near(ours(x, y), peer(x, y), 1e-5)


@pytest.mark.parametrize("weights", [(1.0, 1.0, 0.0), (0.0, 0.0, 2.0), (0.5, 2.0, 3.0)])
def test_full_output_matches_auraloss(weights):
    def flat(module, x, y):
        loss, *lists = module.MultiResolutionSTFTLoss(
            *RESOLUTIONS, "hann_window", *weights, output="full"
        )(x, y)
        return torch.stack([loss + 0, *[loss * 0 + term for terms in lists for term in terms]])

    x, y = doubles(2, 1, 200)
    ours, peer = (with_gradients(lambda x, m=m: flat(m, x, y), x) for m in (nn, auraloss()))
    assert_near(ours, peer, 1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-13)])
def test_the_functions_have_the_modules_defaults(dtype, tolerance):
    x, y = signals(samples=1500, dtype=dtype)
    mel = nn.MultiScaleMelLoss(16000, [20], [256]).to(dtype)
    for module, function in (
        (mel, lambda x, y: nn.functional.multi_scale_mel_loss(x, y, [mel.filters_0], [256])),
        (nn.MultiResolutionSTFTLoss(), nn.functional.multi_resolution_stft_loss),
        (nn.CompressedSpectralLoss(), nn.functional.compressed_spectral_loss),
        (nn.PhaseLoss(), nn.functional.phase_loss),
    ):
        assert_near(function(x, y), module(x, y), tolerance)


@pytest.mark.parametrize("p", [0.3, 1.0, 2.0])
def test_compressed_loss(p, backend):
    def formula(x, y):
        a, b = stft(x), stft(y)
        complex_error = (a * a.abs() ** (p - 1) - b * b.abs() ** (p - 1)).abs() ** 2
        return (0.7 * (a.abs() ** p - b.abs() ** p) ** 2 + 0.3 * complex_error).mean()

    loss, (x, y) = nn.CompressedSpectralLoss(p, 32, 8), doubles(3, 150)
    expected = with_gradients(formula, x, y)
    assert_near(with_gradients(loss, x, y), expected, 1e-11)
    assert_near(with_gradients(loss, x.float(), y.float()), expected, 1e-4)
    if p < 1:  # the floor leaves values alone, and no square leaves the range
        for scale in 1e-30, 1e25:
            assert_near(
                loss(x.float() * scale, y.float() * scale), expected[0] * scale ** (2 * p), 1e-5
            )


def test_phase_loss(backend):
    def formula(x, y):
        a, b = stft(x).angle(), stft(y).angle()
        errors = a - b, a.diff(dim=1) - b.diff(dim=1), a.diff(dim=2) - b.diff(dim=2)
        arcs = [torch.atan2(e.sin(), e.cos()).abs().sum() for e in errors]
        return (arcs[0] + 2 * arcs[1] + 3 * arcs[2]) / a.numel()

    # A reflected end makes a frame real, and puts its phases on the loss's kinks; so avoid one.
    x, y = doubles(3, 150)
    loss = nn.PhaseLoss(32, 8, w_group_delay=2, w_frequency=3)
    actual, expected = with_gradients(loss, x, y), with_gradients(formula, x, y)
    assert_near(actual[0], expected[0], 1e-12)
    assert_near([g[:, 24:] for g in actual[1:]], [g[:, 24:] for g in expected[1:]], 1e-10)
    assert_near(loss(x.float(), y.float()), expected[0], 1e-5)
    assert_near(nn.PhaseLoss(32, 8)(x, -x), torch.tensor(math.pi, dtype=x.dtype), 1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.0},
        {"alpha": 2.0, "loss_weight": 3.0, "patch_factor": 3},
        {"alpha": 0.5, "log_matrix": True, "ave_spectrum": True},
        {"batch_matrix": True, "patch_factor": 2},
    ],
)
def test_focal_frequency_loss_matches_its_package(options):
    ours, peer = (
        nn.FocalFrequencyLoss(**options),
        pytest.importorskip("focal_frequency_loss").FocalFrequencyLoss(**options),
    )
    x, y = doubles(2, 3, 12, 18)
    assert_near(with_gradients(ours, x, y), with_gradients(peer, x, y), 1e-12)
    assert_near(ours(x.float(), y.float()), peer(x.float(), y.float()), 1e-5)
    parts = options.get("patch_factor", 1)
    matrix = torch.rand(parts**2, 3, 12 // parts, 18 // parts)
    assert_near(ours(x, y, matrix), peer(x, y, matrix), 1e-12)


@pytest.mark.parametrize("name", [n for n in LOSSES if not n.startswith(("SISDR", "SNR"))])
def test_equal_signals_give_zero_and_no_gradient(name, backend):
    case, (x, _) = LOSSES[name], signals()
    module = case.build()
    for part in with_gradients(lambda x, y: case.call(module, x, y), x, x):
        assert not part.any()


@pytest.mark.parametrize("size", [1e19, 1e25, 1e30])
@pytest.mark.parametrize(
    ("loss", "degree"),
    [
        (nn.MultiResolutionSTFTLoss(*RESOLUTIONS), 0),
        (nn.MultiResolutionSTFTLoss(*RESOLUTIONS, w_sc=0, w_log_mag=0, w_lin_mag=1), 1),
        (nn.PhaseLoss(32, 8), 0),
    ],
)
def test_a_huge_signal_is_like_one_of_size_one(loss, degree, size, backend):
    size = 2.0 ** round(math.log2(size))  # so that each rounding is the same
    x, y = signals()
    for lengths in None, [110, 50]:
        value, *grads = with_gradients(lambda x, y, n=lengths: loss(x, y, n), x * size, y * size)
        scaled = [value / size**degree, *[grad / size ** (degree - 1) for grad in grads]]
        assert_near(scaled, with_gradients(lambda x, y, n=lengths: loss(x, y, n), x, y), 1e-5)


def test_the_floor_holds_beside_a_huge_clip(backend):
    x, y = (s * torch.tensor([[1e25], [1e-3]]) for s in signals())
    x[:, 60:] = 0
    loss, peer = (m.MultiResolutionSTFTLoss(*RESOLUTIONS) for m in (nn, auraloss()))
    assert_near(loss(x, y), peer(x.double()[None], y.double()[None]), 1e-5)


def test_spectral_rmse_of_equal_signals():
    loss, (x, _) = nn.CompressedSpectralLoss(1.0, 32, 8), signals()
    value, grad = with_gradients(lambda a: safefft.sqrt(loss(a, x)), x)
    assert value == 0
    assert not grad.any()


@pytest.mark.parametrize("options", [{}, {**MEL, "n_bins": 3}])
def test_convergence_is_zero_for_a_silent_target(options, backend):
    loss = nn.MultiResolutionSTFTLoss(*RESOLUTIONS, w_log_mag=0, **options)
    x, y = signals()
    for target in y * 0, y * 1e-7:
        assert not any(part.any() for part in with_gradients(loss, x, target))
    assert loss(x, y * torch.tensor([[0], [1]])) > 0.5  # one ratio serves the whole batch


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_bad_samples_are_not_hidden(name, side, value, backend):
    case, pair = LOSSES[name], [s.clone() for s in signals()]
    pair[side][0, 50] = math.nan if name == "PhaseLoss, spectra" else value  # ∞ has a phase
    module = case.build()
    result, grad = with_gradients(lambda x: case.call(module, x, pair[1]), pair[0])
    assert not result.isfinite()
    assert not grad.isfinite().all()


def test_gradients_taper_under_the_floor(backend):
    """Under the floor each slope is the one at the floor, times |X|/floor."""
    x, y = doubles(2, 150)
    floor, quiet = 1e-4, x * 1e-7
    a, b = stft(quiet), stft(y)
    along = (a.sgn().conj() * b.sgn()).conj()
    gap = a.abs() ** 0.3 - b.abs() ** 0.3 * along.conj()
    local = torch.complex(0.3 * gap.real, gap.imag)
    resolution = [32], [8], [32]
    for loss, slope in (
        (nn.MultiResolutionSTFTLoss(*resolution, w_sc=0), -a / floor**2),
        (nn.MultiResolutionSTFTLoss(*resolution, "hann", 0, 0, 1), -a / floor),
        (
            nn.CompressedSpectralLoss(0.3, 32, 8, w_mag=0, w_complex=1, floor=floor),
            2 * a * local * floor**-1.7,
        ),
        (
            nn.PhaseLoss(32, 8, w_group_delay=0, w_frequency=0, floor=floor),
            1j * a * along.imag.sign() / floor**2,
        ),
    ):
        expected = torch.autograd.functional.vjp(stft, quiet, slope / a.numel())[1]
        actual = torch.autograd.functional.vjp(lambda x, loss=loss: loss(x, y), quiet)[1]
        assert_near(actual[:, 24:], expected[:, 24:], 1e-9)


def test_silence_takes_its_slopes_at_the_target(backend):
    _, y = doubles(2, 150)
    b = stft(y)
    for loss, slope in (
        (nn.MultiResolutionSTFTLoss([32], [8], [32], w_sc=0), -b / b.abs() ** 2),
        (nn.CompressedSpectralLoss(0.3, 32, 8), -0.6 * b * b.abs() ** -1.4),
    ):
        expected = torch.autograd.functional.vjp(stft, y, slope / b.numel())[1]
        actual = torch.autograd.functional.vjp(lambda x, loss=loss: loss(x, y), y * 0)[1]
        assert_near(actual, expected, 1e-10)


@pytest.mark.parametrize("name", AUDIO_LOSSES[:3])
def test_a_network_whose_last_layer_starts_at_zero_learns(name):
    with torch.device("cpu"):  # the same start on any device, whose random numbers differ
        x = torch.randn(2, 1, 400).to(DEVICE)
        model = torch.nn.Sequential(torch.nn.Conv1d(1, 4, 3, padding=1), torch.nn.Conv1d(4, 1, 1))
    y, loss = torch.conv1d(x, torch.tensor([[[0.5, -0.3, 0.1]]]), padding=1), LOSSES[name].build()
    model.to(DEVICE)
    for weight in model[1].parameters():
        torch.nn.init.zeros_(weight)
    optimizer, first = torch.optim.Adam(model.parameters(), 0.01), loss(model(x), y)
    for _ in range(80):
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()
    assert loss(model(x), y) < first / 20


@pytest.mark.parametrize("name", AUDIO_LOSSES)
def test_padding_changes_neither_loss_nor_gradient(name, backend):
    loss, (x, y) = LOSSES[name].build(), doubles(1, 2, 1, 150)
    least = 8 if name.endswith("same") else 1
    assert_near(loss(x, y, [least]), loss(x[..., :least], y[..., :least]), 1e-12)
    for length in 10, 63, 64, 100, 150:
        expected = with_gradients(loss, x[..., :length], y[..., :length])
        padding = torch.arange(150) >= length
        padded = x.masked_fill(padding, math.nan), y.masked_fill(padding, 1e3)
        value, *grads = with_gradients(lambda x, y, n=length: loss(x, y, [n]), *padded)
        assert_near([value, *[g[..., :length] for g in grads]], expected, 1e-12)
        assert not any(g[..., length:].any() for g in grads)


@pytest.mark.parametrize("kind", [nn.CompressedSpectralLoss, nn.PhaseLoss])
def test_a_padded_batch_is_the_mean_over_all_its_frames(kind):
    loss, (x, y), lengths = kind(n_fft=32, hop_length=8), doubles(3, 150), [150, 0, 43]
    expected = (19 * loss(x[0], y[0]) + 6 * loss(x[2, :43], y[2, :43])) / 25
    assert_near(loss(x, y, torch.tensor(lengths, dtype=torch.int32)), expected, 1e-12)
    assert loss(x, y, [0, 0, 0]) == 0


def test_a_relative_floor_follows_each_clips_peak(backend):
    x, y = doubles(2, 150)
    y = y * torch.tensor([[1e3], [1e-6]])

    def loss(**floors):
        return nn.MultiResolutionSTFTLoss([32], [8], [32], w_sc=0, reduction="sum", **floors)

    def apart(x):
        loud = loss(floor=0.1 * stft(y[0]).abs().max().item())
        return loud(x[0], y[0]) + loss()(x[1], y[1])

    assert_near(
        with_gradients(lambda x: loss(rel_floor=0.1)(x, y), x), with_gradients(apart, x), 1e-12
    )


@pytest.mark.parametrize("name", AUDIO_LOSSES)
def test_an_empty_batch_with_its_lengths(name):
    assert LOSSES[name].build()(*[s[:0] for s in signals()], lengths=[]) == 0


ONES = torch.ones(2, 99)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.MultiResolutionSTFTLoss(perceptual_weighting=True), "needs sample_rate"),
        (lambda: nn.MultiResolutionSTFTLoss(scale="chroma"), "scale must be one of"),
        (lambda: nn.MultiResolutionSTFTLoss(reduction="none"), "needs a single resolution"),
        (lambda: nn.MultiResolutionSTFTLoss(log_fac=2), "unexpected keyword argument 'log_fac'"),
        (lambda: nn.MultiResolutionSTFTLoss(scale="mel"), "needs sample_rate and n_bins"),
        (lambda: nn.MultiResolutionSTFTLoss(**MEL | {"n_bins": 400}), "cover no bin"),
        (lambda: nn.MultiResolutionSTFTLoss([512]), "one entry in each list"),
        (lambda: nn.MultiResolutionSTFTLoss(512, 128, 512), "fft_sizes must be a list"),
        (lambda: nn.MultiResolutionSTFTLoss(eps=1e-6, floor=1e-3), "only one of them"),
        (lambda: nn.MultiResolutionSTFTLoss(w_sc=0, w_log_mag=0), "must be positive"),
        (lambda: nn.CompressedSpectralLoss(p=-1), "p must be positive"),
        (lambda: nn.CompressedSpectralLoss(512, 128), "p must be under 16.* before n_fft"),
        (lambda: nn.functional.compressed_spectral_loss(ONES, ONES, 16), "p must be under 16"),
        (
            lambda: nn.functional.multi_resolution_stft_loss(
                ONES.cpu(), ONES.cpu(), [8], [2], [8], filters=[torch.eye(5, 6).cpu()]
            ),
            "1 of the 6 filters cover no bin",
        ),
        (lambda: nn.CompressedSpectralLoss(floor=0), "floor must be positive"),
        (lambda: nn.CompressedSpectralLoss(floor=1e-30)(ONES, ONES), "floor must be between"),
        (lambda: nn.PhaseLoss(rel_floor=2), "share of the peak"),
        (lambda: nn.PhaseLoss()(ONES, ONES[:1]), r"one shape, got \(2, 99\) and \(1, 99\)"),
        (lambda: nn.PhaseLoss()(ONES + 0j, ONES), "two waveforms or two complex spectra"),
        (lambda: nn.PhaseLoss()(ONES[0] + 0j, ONES[0] + 0j), r"must be \(..., bins, frames\)"),
        (lambda: nn.STFTLoss()(ONES + 0j, ONES), "input must be real"),
        (lambda: nn.PhaseLoss()(ONES[:, :0], ONES[:, :0]), "must have samples"),
        (lambda: nn.PhaseLoss()(ONES, ONES, [99, 100]), "between 0 and the input's 99"),
        (lambda: nn.PhaseLoss()(ONES, ONES, [1.0, 0.5]), "counts of samples"),
        (lambda: nn.PhaseLoss()(ONES, ONES, [9]), "does not match the leading dimensions"),
        (lambda: nn.PhaseLoss(window=torch.nn.Parameter(ONES[0]))(ONES, ONES), "gets no gradient"),
        (lambda: nn.FocalFrequencyLoss()(ONES, ONES), "batch, channels, height, width"),
        (lambda: nn.FocalFrequencyLoss(patch_factor=2)(*[ONES[None, None]] * 2), "patch_factor=2"),
        (lambda: nn.FocalFrequencyLoss()(*[ONES[None, None]] * 2, ONES.T), "does not broadcast"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
