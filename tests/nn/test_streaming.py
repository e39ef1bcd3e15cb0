"""A signal that is cut anywhere gives the frames, audio and gradients of the whole."""

import copy
import itertools
import random
import tracemalloc

import pytest
import torch

import safefft
from safefft.nn import ISTFT, STFT

LAYERS = {
    "512/128": {"n_fft": 512, "hop_length": 128},
    "uneven hops": {"n_fft": 400, "hop_length": 160, "window": "hamming"},
    "odd": {"n_fft": 17, "hop_length": 5, "normalized": True},
    "narrow window": {"n_fft": 32, "hop_length": 4, "win_length": 21, "normalized": True},
    "no overlap": {"n_fft": 8, "hop_length": 8, "window": torch.ones},
    "long hops": {"n_fft": 20, "hop_length": 15},
    "two-sided": {"n_fft": 16, "hop_length": 4, "onesided": False},
    "chop": {"n_fft": 16, "hop_length": 4, "chop": True},
}
FRAMES = 40


def streamed(step, x, unit, seed, state=None):
    """`x` in random chunks of whole units, some of none."""
    count = x.shape[-1] // unit
    cuts = sorted(random.Random(seed).choices(range(count + 1), k=count // 2))
    results = []
    for start, end in itertools.pairwise([0, *cuts, count]):
        result, state = step(x[..., start * unit : end * unit], state)
        results.append(result)
    return torch.cat(results, -1)


def enhanced_in_steps(stft, x, mask, seed):
    hop, late = stft.hop_length, stft.n_fft - stft.hop_length
    flushed = torch.nn.functional.pad(x, (0, mask.shape[-1] * hop - x.shape[-1]))
    spectrum = streamed(stft.step, flushed, hop, seed)
    audio = streamed(stft.inverse_step, spectrum * mask, 1, seed + 1)
    return spectrum, audio[..., late : late + x.shape[-1]]


def enhanced_by_torch(stft, x, mask):
    """In float64, on a signal with so many zeros before it that torch's inverse takes it."""
    n_fft, hop, width = stft.n_fft, stft.hop_length, stft.win_length
    extra = n_fft // hop + 1
    before = n_fft - hop + extra * hop
    options = {"window": stft.window.double(), "normalized": stft.normalized}
    options |= {"onesided": stft.onesided is None}
    after = (mask.shape[-1] + extra) * hop - x.shape[-1]
    padded = torch.nn.functional.pad(x.double(), (before, after)).reshape(
        -1, before + after + x.shape[-1]
    )
    whole = torch.stft(padded, n_fft, hop, width, center=False, return_complex=True, **options)
    masked = whole * torch.nn.functional.pad(mask, (extra, extra))
    audio = torch.istft(masked, n_fft, hop, width, **options)[:, before - n_fft // 2 :]
    spectrum = whole[..., extra:-extra].reshape(*x.shape[:-1], *mask.shape)
    return spectrum, audio[:, : x.shape[-1]].reshape(x.shape)


def signal_and_mask(stft, batch, dtype):
    x = torch.randn(*batch, FRAMES * stft.hop_length, dtype=dtype)
    mask = torch.randn(stft(x).shape[-2:], dtype=dtype.to_complex())
    if stft.onesided is False:  # torch wants the spectrum of a real signal
        mask = mask + mask.flip(0).roll(1, 0).conj()
    return x, mask


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_the_frames_and_audio_are_those_of_the_whole(name, dtype, backend):
    stft = STFT(**LAYERS[name], center=False)
    tolerance = {"rtol": 0, "atol": 1e-4 if dtype == torch.float32 else 1e-12}
    for seed, batch in enumerate([(), (3,), (2, 1)]):
        x, mask = signal_and_mask(stft, batch, dtype)
        got = enhanced_in_steps(stft, x, mask, seed)
        offline = stft(x), stft.inverse(stft(x) * mask, x.shape[-1])
        torch.testing.assert_close(got, offline, **tolerance)
        by_torch = enhanced_by_torch(copy.deepcopy(stft).to(dtype), x, mask)
        torch.testing.assert_close(got, by_torch, check_dtype=False, **tolerance)


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_flow_through_the_state(name, backend):
    stft = STFT(**LAYERS[name], center=False).double()
    stft.window = torch.nn.Parameter(stft.window + 0.1)
    x, mask = (t.requires_grad_() for t in signal_and_mask(stft, (2,), torch.float64))
    expected = enhanced_by_torch(stft, x, mask)
    grads = [torch.randn_like(y) for y in expected]
    got, wanted = (
        torch.autograd.grad(results, (x, mask, stft.window), grads)
        for results in (enhanced_in_steps(stft, x, mask, 0), expected)
    )
    torch.testing.assert_close(got[::2], wanted[::2], rtol=1e-9, atol=1e-9)
    if stft.onesided is None:  # the half of a spectrum that a real inverse ignores is ours to pick
        torch.testing.assert_close(got[1], wanted[1], rtol=1e-9, atol=1e-9)


def low_delay(n_fft, hop, support, **options):
    """A learned pair whose products do not sum to 1, and of which some are negative."""
    window, synthesis = torch.rand(2, n_fft, dtype=torch.float64) + 0.5
    synthesis[: n_fft - support], synthesis[-1] = 0, -synthesis[-1] / 20
    window, synthesis = map(torch.nn.Parameter, (window, synthesis))
    return STFT(n_fft, hop, window=window, synthesis_window=synthesis, **options)


def overlap_added(stft, spectrum, lead, left, length):
    n_fft, hop, frames = stft.n_fft, stft.hop_length, spectrum.shape[-1]
    synthesis = stft.synthesis_window * (torch.arange(n_fft) >= lead)
    waves, signal, envelope = torch.fft.irfft(spectrum.mT, n_fft) * synthesis, 0, 0
    for t in range(frames):
        place = t * hop, (frames - 1 - t) * hop
        signal = signal + torch.nn.functional.pad(waves[..., t, :], place)
        envelope = envelope + torch.nn.functional.pad(stft.window * synthesis, place)
    return signal[..., left : left + length] / envelope[left : left + length]


@pytest.mark.parametrize(("n_fft", "hop", "support"), [(32, 4, 8), (17, 3, 10), (16, 4, 16)])
def test_a_low_delay_pair(n_fft, hop, support, backend):
    stft, late = low_delay(n_fft, hop, support, center=False), support - hop
    assert stft.delay == late
    x = torch.randn(2, 20 * hop, dtype=torch.float64)
    z = torch.randn_like(stft(x)).requires_grad_()
    for learns in True, False:
        stft.requires_grad_(learns)
        leaves = [z, *stft.parameters()] if learns else [z]
        expected = overlap_added(stft, z, n_fft - support, n_fft - hop, 20 * hop)
        wanted = expected, *torch.autograd.grad(expected, leaves, x)
        live = streamed(stft.inverse_step, z, 1, 0)[:, late : late + 20 * hop]
        for y in live, stft.inverse(z, 20 * hop):
            torch.testing.assert_close((y, *torch.autograd.grad(y, leaves, x)), wanted)
    restored = streamed(stft.inverse_step, streamed(stft.step, x, hop, 1), 1, 2)
    torch.testing.assert_close(restored, torch.nn.functional.pad(x, (late, -late)))


@pytest.mark.parametrize("way", ["edited", "loaded", "learned and loaded"])
def test_the_delay_follows_the_synthesis_window(way):
    def build(window):
        window = torch.nn.Parameter(window) if "learned" in way else window
        return STFT(16, 4, window="sine", center=False, synthesis_window=window)

    whole = torch.hamming_window(16)
    stft, other = build(whole * (torch.arange(16) >= 8)), build(whole)
    assert (stft.delay, other.delay) == (4, 12)
    if way == "edited":
        stft.synthesis_window.copy_(whole)
    else:
        stft.load_state_dict({"synthesis_window": whole})
    z = torch.randn(9, 20, dtype=torch.complex64)
    torch.testing.assert_close(stft.inverse_step(z), other.inverse_step(z))
    torch.testing.assert_close(stft.inverse(z), other.inverse(z))
    assert stft.delay == 12


def test_a_pair_with_centred_frames(backend):
    stft, x = low_delay(16, 4, 12).requires_grad_(False), torch.randn(2, 40, dtype=torch.float64)
    z = torch.randn_like(stft(x))
    torch.testing.assert_close(stft.inverse(z), overlap_added(stft, z, 0, 8, 40))
    narrow = STFT(16, 4, 12, synthesis_window="rectangular", center=False)
    assert narrow.delay == 12
    torch.testing.assert_close(narrow.inverse_step(narrow.step(x)[0])[0][:, 12:], x[:, :-12])


def test_a_complex_signal_comes_back():
    stft, x = STFT(16, 4, center=False), torch.randn(2, 64, dtype=torch.complex64)
    spectrum = streamed(stft.step, x, 4, 0)
    audio = streamed(lambda z, s: stft.inverse_step(z, s, return_complex=True), spectrum, 1, 1)
    torch.testing.assert_close(audio[:, 12:], x[:, :-12])


def test_zeros_start_a_stream_and_no_argument_changes():
    stft, istft, x = STFT(16, 4, center=False), ISTFT(16, 4, center=False), torch.randn(2, 8)
    state, before = torch.zeros(2, 12), x.clone()
    spectrum = stft.step(x, state)[0]
    torch.testing.assert_close(stft.step(x, state), stft.step(x))
    torch.testing.assert_close(istft.inverse_step(spectrum, state), stft.inverse_step(spectrum))
    assert torch.equal(x, before)
    assert not state.any()


@pytest.mark.usefixtures("on_a_cpu")
def test_an_edited_window_is_read_again():
    stft, state = STFT(16, 4, center=False), torch.zeros(12)
    spectrum = torch.randn(9, 1, dtype=torch.complex64)
    first = stft.inverse_step(spectrum, state)
    stft.window.data *= 2
    torch.testing.assert_close(stft.inverse_step(spectrum, state), [y / 2 for y in first])
    stft.window.data[1::4] = 0
    with pytest.raises(ValueError, match="leaves samples uncovered"):
        stft.inverse_step(spectrum, state)


def both_steps(stft):
    def run(chunk, past, tail):
        spectrum, past = stft.step(chunk, past)
        return *stft.inverse_step(spectrum * spectrum.real.tanh(), tail), past

    return run


@pytest.mark.filterwarnings("ignore")
def test_a_step_works_under_torchs_tools():
    run = both_steps(STFT(8, 2, center=False).double())
    inputs = [torch.randn(3, n, dtype=torch.float64) for n in (4, 6, 6)]
    expected = run(*inputs)
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), expected)
    torch.testing.assert_close(torch.vmap(run)(*inputs), expected)
    with safefft.trace():
        torch.testing.assert_close(run(*inputs), expected)
    with torch.inference_mode(), torch.autocast("cpu"):
        torch.testing.assert_close(run(*inputs), expected)
    assert [y.shape for y in run(*[x.to("meta") for x in inputs])] == [y.shape for y in expected]
    assert [y.shape for y in run(*[x[:0] for x in inputs])] == [(0, 4), (0, 6), (0, 6)]
    leaves = [x[0].clone().requires_grad_() for x in inputs]
    assert torch.autograd.gradcheck(run, leaves, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, leaves)


def test_half_precision_and_views_give_what_plain_float32_does():
    stft = STFT(8, 2, center=False)
    inputs = [torch.randn(n, 3).half().T for n in (4, 6, 6)]
    plain = [x.float().contiguous() for x in inputs]
    torch.testing.assert_close(both_steps(stft)(*inputs), both_steps(stft)(*plain))
    z = torch.randn(3, 5, 2, dtype=torch.complex64).conj()
    expected = stft.inverse_step(z.resolve_conj(), plain[1])
    torch.testing.assert_close(stft.inverse_step(z, plain[1]), expected)
    torch.testing.assert_close(
        stft.inverse_step(torch.view_as_real(z.resolve_conj()), plain[1]), expected
    )


@pytest.mark.usefixtures("on_a_cpu")
def test_a_long_stream_holds_no_more_memory():
    """bench/test_shipping.py takes a million steps."""
    run, chunk = both_steps(STFT(16, 4, center=False)), torch.randn(4)
    past = tail = None
    sizes = []
    tracemalloc.start()
    try:
        for steps in 100, 3000:
            for _ in range(steps):
                _, tail, past = run(chunk, past, tail)
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 3000  # under a byte a step
    assert [x.untyped_storage().nbytes() <= 16 * 4 for x in (past, tail)] == [True, True]


STREAM, STATE = STFT(16, 4, center=False), torch.zeros(2, 12)
FRAME = torch.zeros(2, 9, 1, dtype=torch.complex64)
CANCELS = torch.tensor([1, 0.3, 1, -0.3000001])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda: STREAM.step(torch.zeros(2, 6), STATE),
            r"whole hops of 4 samples, got shape \(2, 6",
        ),
        (lambda: STREAM.step(torch.zeros(()), STATE), "whole hops"),
        (lambda: STREAM.step([0.0] * 4, STATE), "chunk must be a tensor"),
        (lambda: STREAM.step(torch.zeros(2, 4).to_sparse(), STATE), "chunk must be a dense"),
        (lambda: STREAM.step(torch.zeros(3, 4), STATE), r"here \(3, 12\), got \(2, 12\)"),
        (lambda: STREAM.step(torch.zeros(2, 4), STATE.T), r"here \(2, 12\), got \(12, 2\)"),
        (lambda: STREAM.step(torch.zeros(2, 4), (STATE,)), "state must be a tensor"),
        (lambda: STREAM.step(torch.zeros(2, 4), STATE.to("meta")), "state is on meta"),
        (lambda: STREAM.inverse_step(FRAME, STATE[:, 1:]), r"here \(2, 12\), got \(2, 11\)"),
        (lambda: STREAM.inverse_step(FRAME, STATE + 0j), "state must be real"),
        (lambda: STREAM.inverse_step(FRAME.mT, STATE), "needs 9 bins"),
        (lambda: STREAM.inverse_step(FRAME[0, :, 0]), r"must be \(..., bins, frames\)"),
        (lambda: STFT(16, 4).step(torch.zeros(4)), "make the STFT with center=False"),
        (lambda: ISTFT(16, 4, center=False, padding="same").inverse_step(FRAME), "no padding"),
        (lambda: ISTFT(16, 16, center=False).inverse_step(FRAME), "use hop_length <= 15"),
        (lambda: ISTFT(16, 20, center=False).inverse_step(FRAME), "leaves samples uncovered"),
        (lambda: STFT(16, 4, synthesis_window=torch.arange(16) > 12), "cannot invert window"),
        (lambda: STFT(4, 2, None, "rectangular", synthesis_window=CANCELS), "cannot invert"),
        (lambda: STFT(16, 4, synthesis_window=torch.ones(8)), "synthesis_window must be 1-D of"),
        (lambda: low_delay(16, 2, 4).inverse(FRAME.expand(2, 9, 9)), "pair needs center=False"),
        (lambda: STREAM.inverse(FRAME.expand(2, 9, 3)), "needs 4 frames, but input has 3; to inv"),
        (lambda: ISTFT(16, 4)(FRAME), "needs 2 frames, but input has 1"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
