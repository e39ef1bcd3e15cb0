"""What `istft` keeps between calls, and what it must work out again."""

import pytest
import torch

import safefft
from safefft._spectral import envelope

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
def test_a_window_that_is_edited_to_leave_holes_is_refused(learnt):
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
    monkeypatch.setattr(envelope, "_gains_made", {})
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
