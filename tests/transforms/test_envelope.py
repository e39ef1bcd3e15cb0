"""What `istft` keeps between calls, and what it must work out again."""

import contextlib

import pytest
import torch

import safefft
from safefft._core import plans
from safefft._spectral import envelope
from safefft._spectral.framing import Framing

pytestmark = pytest.mark.usefixtures("backend")


def spectrum(bins, frames):
    return torch.randn(2, bins, frames, dtype=torch.complex128)


@pytest.mark.parametrize("learnt", [False, True])
def test_values_follow_an_edit_that_autograd_cannot_see(learnt):
    z, window = spectrum(9, 20), (0.5 + torch.rand(16).double()).requires_grad_(learnt)
    for _ in range(3):
        got, expected = (library.istft(z, 16, window=window) for library in (safefft, torch))
        torch.testing.assert_close(got, expected)
        window.data[3:7] *= 2


@pytest.mark.parametrize("learnt", [False, True])
def test_a_window_that_is_edited_to_leave_holes_is_refused(learnt, request):
    if learnt:
        request.getfixturevalue("on_a_cpu")
    z, window = spectrum(9, 20), torch.ones(16).double().requires_grad_(learnt)
    safefft.istft(z, 16, window=window)
    with torch.no_grad():
        window[::4] = 0
    with pytest.raises(ValueError, match="uncovered"):
        safefft.istft(z, 16, window=window)


@pytest.mark.parametrize("learnt", [False, True])
def test_a_window_is_checked_once_for_clips_of_any_length(learnt, monkeypatch):
    window, checks, check = (
        (1 + torch.rand(16).double()).requires_grad_(learnt),
        [],
        envelope._check,
    )
    plans.forget()
    monkeypatch.setattr(envelope, "_check", lambda *args: checks.append(1) or check(*args))
    for frames in (20, 20, 33, 500):
        z = spectrum(9, frames)
        got, expected = (library.istft(z, 16, window=window) for library in (safefft, torch))
        torch.testing.assert_close(got, expected)
    assert len(checks) == 1


def test_a_first_call_in_inference_mode_spoils_no_later_gradient():
    z, window = spectrum(9, 20), 1 + torch.rand(16).double()
    with torch.inference_mode():
        safefft.istft(z, 16, window=window)
    assert torch.autograd.gradcheck(
        lambda z: safefft.istft(z, 16, window=window), z.requires_grad_(), fast_mode=True
    )


@pytest.mark.parametrize("frames", [1, 2, 40, 3000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_hop_of_one(frames, dtype):
    z, window = spectrum(513, frames)[:1], torch.hamming_window(1024, dtype=torch.float64)
    options = {"n_fft": 1024, "hop_length": 1, "length": frames + 500}
    got = safefft.istft(z.to(dtype.to_complex()), window=window.to(dtype), **options)
    expected = torch.istft(z, window=window, **options)
    assert (got - expected).abs().max() < 30 * torch.finfo(dtype).eps * expected.abs().max()


def test_the_envelope_is_no_larger_than_two_windows():
    assert envelope._envelope(torch.ones(4096), 1, 10**9).numel() < 2 * 4096


@pytest.mark.parametrize("compiled", [False, True])
def test_a_lost_last_sample_is_an_error_unless_uncentred(compiled, backend):
    x, inverse = torch.randn(16383), safefft.nn.InverseSpectrogram(4096)
    if compiled:
        inverse = torch.compile(inverse, fullgraph=True, backend="aot_eager")
    z = safefft.nn.Spectrogram(4096, power=None)(x)
    for _ in range(2):
        torch.testing.assert_close(inverse(z, 15000), x[:15000], rtol=0, atol=1e-4)
        with pytest.raises(ValueError, match=r"pad_end=True.*nn\.STFT"):
            inverse(z, 16383)


@pytest.mark.parametrize("way", ["eager", "compiled", "exported"])
@pytest.mark.parametrize(("hop", "window"), [(300, torch.hann_window), (400, torch.ones)])
def test_a_centred_length_past_the_last_frame_is_an_error(way, hop, window):
    z, covered = spectrum(201, 54), 53 * hop + 200

    def inverse(length):
        layer = safefft.nn.InverseSpectrogram(400, hop_length=hop, window_fn=window)
        if way == "exported":
            layer = torch.export.export(layer, (z, length)).module()
        elif way == "compiled":
            layer = torch.compile(layer, fullgraph=True, backend="aot_eager")
        return layer(z, length)

    assert inverse(covered).all()
    with pytest.raises(ValueError, match=f"length={covered + 90} uncovered"):
        inverse(covered + 90)


@pytest.mark.filterwarnings("ignore:.*istft", "ignore:The length")
def test_under_the_patch_a_length_past_the_last_frame_stays_torchs():
    z, window = spectrum(9, 20), torch.hann_window(16).double()
    with safefft.patch():
        got = torch.istft(z, 16, window=window, length=100)
    torch.testing.assert_close(got, torch.istft(z, 16, window=window, length=100))


@pytest.mark.filterwarnings("ignore:istft")
def test_uncentred_ends_are_zeros_but_not_under_the_patch():
    window = torch.hann_window(64)
    z = torch.stft(torch.ones(256), 64, window=window, center=False, return_complex=True)
    assert safefft.istft(z, 64, window=window, center=False)[0] == 0
    with pytest.raises(ValueError, match="uncovered"):
        safefft.istft(z, 64, window=window, center=False, strict=True)
    with safefft.patch(), pytest.raises(RuntimeError, match="window overlap add min"):
        torch.istft(z, 64, window=window, center=False)


def test_same_padding_refuses_a_length_that_its_frames_do_not_cover():
    layer, x = safefft.nn.STFT(512, 256, padding="same"), torch.randn(2048 + 254)
    torch.testing.assert_close(
        layer.inverse(layer(x), 2048 + 64), x[: 2048 + 64], rtol=0, atol=1e-4
    )
    with pytest.raises(ValueError, match="length=2302 uncovered"):
        layer.inverse(layer(x), len(x))


@pytest.mark.usefixtures("on_a_cpu")
@pytest.mark.parametrize("learned", [False, True])
def test_a_hole_made_through_data_is_found(learned):
    window, z = torch.ones(16, requires_grad=learned), torch.ones(9, 20) + 0j
    for _ in range(3):
        safefft.istft(z, 16, 8, window=window)
    window.data[[3, 11]] = 0
    with pytest.raises(RuntimeError, match="leaves samples uncovered"):
        safefft.istft(z, 16, 8, window=window)


@pytest.mark.parametrize(
    ("zeros", "needed", "is_covered"),
    [([0], 0, True), ([0], 168, False), ([3, 11], 0, False), ([], 168, True)],
)
def test_the_assertion_that_a_gpu_makes(zeros, needed, is_covered):
    window = torch.ones(16, device="cpu")
    window[zeros] = 0
    gains, framing = envelope._gains(window, 8, 20)[1], Framing(16, 8, 20, 0, 168, 168, 0)
    with contextlib.nullcontext() if is_covered else pytest.raises(RuntimeError, match="uncovered"):
        envelope._assert_coverage(gains, framing, 168, needed)
