"""The rest of auraloss's STFT losses, against auraloss."""

import pytest
import torch

from safefft import nn

from .catalog import RESOLUTIONS, assert_near, with_gradients
from .test_losses import MEL, auraloss, doubles

# An odd window is not symmetric about a sample, so the first frame's phases are off the cut.
SIZES = 128, 32, 101
WEIGHTED = {"perceptual_weighting": True, "sample_rate": 16000}


def both(name, *args, **options):
    return getattr(nn, name)(*args, **options), getattr(auraloss(), name)(*args, **options).double()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"w_phs": 0.3},
        {"w_phs": 1.0, "w_sc": 0.0, "w_log_mag": 0.0},
        {"w_phs": 1.0, "reduction": "sum", "mag_distance": "L2", "w_lin_mag": 0.2, **MEL},
        {"reduction": "none", "w_lin_mag": 0.5, "w_phs": 0.1},
        {"reduction": "none", "mag_distance": "L2", **MEL},
        WEIGHTED,
    ],
)
@pytest.mark.parametrize(
    "name", ["STFTLoss", "MultiResolutionSTFTLoss", "SumAndDifferenceSTFTLoss"]
)
def test_values_and_gradients(name, options, backend):
    sizes = SIZES if name == "STFTLoss" else [[size] for size in SIZES]
    (ours, peer), (x, y) = both(name, *sizes, **options), doubles(3, 2, 701)
    x, y = x * 1e3, y * 1e3  # so that no bin lies under the floor by chance
    ours.double().load_state_dict(peer.state_dict())  # its filters are rounded to float32
    assert_near(with_gradients(ours, x, y), with_gradients(peer, x, y), 1e-9)
    assert_near(
        both(name, *sizes, **options)[0](x.float(), y.float()),
        peer(x, y),
        2e-3 if options.get("reduction") == "none" else 1e-5,
    )


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 96000])
def test_the_a_weighting_filter(rate):
    ours, peer = both("STFTLoss", **WEIGHTED | {"sample_rate": rate})
    assert_near(ours.taps, peer.prefilter.fir.weight.flatten(), 3e-7)


def test_one_filter_serves_all_resolutions():
    ours, peer = both("MultiResolutionSTFTLoss", **WEIGHTED)
    x, y = doubles(1, 1, 3000)
    assert_near(ours(x, y), peer(x, y), 1e-6)
    peer.stft_losses[1].prefilter.fir.weight.data *= 2
    with pytest.raises(RuntimeError, match=r"stft_losses\.1.* differs"):
        ours.load_state_dict(peer.state_dict())


@pytest.mark.parametrize("taps", [[2.0], [1.0, -0.85, 0.0], [*range(9)]])
def test_taps_are_those_of_conv1d(taps):
    taps, (x, y) = torch.tensor(taps).double(), doubles(2, 1, 203)
    loss, sizes = nn.functional.multi_resolution_stft_loss, ([32], [8], [32])
    filtered = [torch.conv1d(s, taps[None, None], padding="same") for s in (x, y)]
    assert_near(loss(x, y, *sizes, taps=taps), loss(*filtered, *sizes), 1e-12)
    with pytest.raises(ValueError, match="odd length"):
        loss(x, y, *sizes, taps=torch.ones(2))


@pytest.mark.parametrize("options", [{}, {"w_lin_mag": 1.0, **MEL}])
def test_scale_invariance_is_for_each_clip(options, backend):
    ours, peer = both("STFTLoss", *SIZES, scale_invariance=True, **options)
    ours.double().load_state_dict(peer.state_dict())
    x, y = doubles(3, 1, 701)
    assert_near(with_gradients(ours, x[:1], y[:1]), with_gradients(peer, x[:1], y[:1]), 1e-9)
    gains = torch.tensor([0.1, 1, 30])[:, None, None]
    assert_near(ours(x, y * gains), ours(x, y), 1e-9)
    ours.w_sc = peer.w_sc = 0
    assert_near(
        ours(x, y), sum(peer(a[None], b[None]) for a, b in zip(x, y, strict=True)) / 3, 1e-9
    )


@pytest.mark.parametrize("options", [{}, {"w_phs": 1.0, "w_lin_mag": 1.0}])
@pytest.mark.parametrize("name", ["STFTLoss", "SumAndDifferenceSTFTLoss"])
def test_full_output(name, options):
    sizes = SIZES if name == "STFTLoss" else [[size] for size in SIZES]
    x, y = doubles(2, 2, 400)
    ours, peer = (loss(x, y) for loss in both(name, *sizes, output="full", **options))
    torch.testing.assert_close(ours, peer)


@pytest.mark.parametrize("options", [{}, MEL, {"reduction": "none"}, {"w_sc": 0, "w_lin_mag": 1}])
def test_with_no_taper_the_gradient_is_auralosss(options, backend):
    x, y = doubles(2, 1, 1500)
    x = x * torch.exp(-torch.arange(1500) / 50) * (torch.arange(1500) < 1200)
    peer = both("STFTLoss", *SIZES, **options)[1]
    tapered, ours = (nn.STFTLoss(*SIZES, taper=taper, **options) for taper in (True, False))
    ours.double().load_state_dict(peer.state_dict())
    expected = with_gradients(lambda x: peer(x, y), x)
    assert_near(with_gradients(lambda x: ours(x, y), x), expected, 1e-9)
    assert_near(with_gradients(ours, x, y), with_gradients(peer, x, y), 1e-9)
    assert not expected[1][..., 1000:].any()
    assert with_gradients(lambda x: tapered(x, y), x)[1][..., 1000:].all()


def test_stereo_takes_lengths_and_refuses_mono():
    loss, (x, y) = nn.SumAndDifferenceSTFTLoss([32], [8], [32]), doubles(1, 2, 300)
    assert_near(loss(x, y, [200]), loss(x[..., :200], y[..., :200]), 1e-12)
    with pytest.raises(ValueError, match=r"stereo.*\(1, 1, 300\)"):
        loss(x[:, :1], y[:, :1])


def test_no_reduction_gives_zeros_past_a_length():
    loss, (x, y) = nn.STFTLoss(32, 8, 32, w_sc=0, reduction="none"), doubles(1, 300)
    errors = loss(x, y, [100])
    assert_near(errors[..., :13], loss(x[:, :100], y[:, :100]), 1e-12)
    assert not errors[..., 13:].any()


@pytest.mark.parametrize("kind", [nn.CompressedSpectralLoss, nn.PhaseLoss])
@pytest.mark.parametrize("rel_floor", [None, 0.1])
def test_spectra_give_what_their_waveforms_do(kind, rel_floor, backend):
    """The losses of waveforms are held to their formulas elsewhere."""
    loss, (x, y) = (
        kind(n_fft=32, hop_length=8, win_length=21, rel_floor=rel_floor),
        doubles(2, 2, 150),
    )

    def of_spectra(x, y, lengths=None):
        window = torch.hann_window(21, dtype=torch.float64)
        spectra = [
            torch.stft(s.flatten(0, 1), 32, 8, 21, window, return_complex=True) for s in (x, y)
        ]
        return loss(*[z.unflatten(0, (2, 2)) for z in spectra], lengths)

    assert_near(with_gradients(of_spectra, x, y), with_gradients(loss, x, y), 1e-9)
    a, b = torch.randn(2, 2, 5, 9, dtype=torch.complex128)
    expected = (9 * loss(a[0], b[0]) + 4 * loss(a[1, :, :4], b[1, :, :4])) / 13
    a[1, :, 4:] = torch.nan
    assert_near(loss(a, b, [9, 4]), expected, 1e-12)


def mean_difference(x, y):
    """The mean over the resolutions of mean|X − Y|."""
    means = []
    for n_fft, hop, width in zip(*RESOLUTIONS, strict=True):
        window = torch.hann_window(width, dtype=torch.float64)
        a, b = (torch.stft(s, n_fft, hop, width, window, return_complex=True) for s in (x, y))
        means.append((a - b).abs().mean())
    return sum(means) / len(means)


@pytest.mark.parametrize(
    "options",
    [{}, {"w_phs": 0.1}, {"reduction": "sum"}, {"scale": "mel", "n_bins": 4, "sample_rate": 8000}],
)
def test_w_complex_adds_the_mean_difference(options, backend):
    loss, without = (
        nn.MultiResolutionSTFTLoss(*RESOLUTIONS, w_complex=w, **options) for w in (0.5, 0)
    )
    x, y = doubles(2, 150)
    expected = with_gradients(lambda x, y: without(x, y) + 0.5 * mean_difference(x, y), x, y)
    assert_near(with_gradients(loss, x, y), expected, 1e-12)
    assert_near(with_gradients(lambda x: loss(x, y), x), expected[:2], 1e-12)
    loss.output = "full"
    value, *_, differences = loss(x, y)
    assert_near([value, sum(differences) / 2], [expected[0], mean_difference(x, y)], 1e-12)


@pytest.mark.parametrize("level", [1e-30, 1, 1e30])
def test_w_complex_alone_at_any_scale_and_where_the_signals_agree(level, backend):
    loss = nn.MultiResolutionSTFTLoss(*RESOLUTIONS, w_sc=0, w_log_mag=0, w_complex=1)
    x, y = torch.randn(2, 2, 300) * level
    x[0, :150], x[1] = y[0, :150], 0
    got = with_gradients(lambda x: loss(x, y), x)
    assert_near(got, with_gradients(lambda x: mean_difference(x, y.double()), x.double()), 2e-3)
    assert not got[1][0, :80].any()


def test_each_resolution_may_have_its_own_bands():
    mel, bands, (x, y) = {"scale": "mel", "sample_rate": 8000}, [8, 3], doubles(2, 1, 150)
    loss = nn.MultiResolutionSTFTLoss(*RESOLUTIONS, n_bins=bands, **mel)
    peers = [
        auraloss().STFTLoss(*r, **mel, n_bins=n) for *r, n in zip(*RESOLUTIONS, bands, strict=True)
    ]
    assert_near(loss(x, y), sum(peer(x.float(), y.float()) for peer in peers) / 2, 1e-5)
    with pytest.raises(ValueError, match=r"one entry in each list.*'n_bins': 3"):
        nn.MultiResolutionSTFTLoss(*RESOLUTIONS, n_bins=[8, 3, 2], **mel)
