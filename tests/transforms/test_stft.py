"""`stft` and `istft` against scipy, numpy's padding and torch in float64."""

import random

import numpy as np
import pytest
import scipy.signal
import torch
from torch.autograd import gradcheck, gradgradcheck

import safefft
from safefft._spectral import frames

from ..conftest import DEVICE
from ..table import evaluate

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore:.*(window was not|return_complex=False|ComplexHalf)"),
    pytest.mark.filterwarnings("ignore:.*(foot of the window|padded with zeros)"),
]
NUMPY_MODES = {
    "reflect": "reflect",
    "constant": "constant",
    "replicate": "edge",
    "circular": "wrap",
}


@pytest.fixture(params=[None, 300], ids=["one block", "many blocks"])
def block_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(frames, "_CPU_BLOCK", request.param)
        monkeypatch.setattr(frames, "_DEVICE_BLOCK", request.param)


def hann(size):
    return torch.hann_window(size, dtype=torch.float64)


def assert_like(ours, reference, *inputs):
    grad = torch.randn_like(ours(*inputs))
    expected = evaluate(lambda *xs: reference(*[x.cpu() for x in xs]).to(DEVICE), inputs, grad)
    torch.testing.assert_close(evaluate(ours, inputs, grad), expected)


@pytest.mark.parametrize(("n_fft", "hop"), [(16, 4), (15, 5), (13, 3), (32, 31)])
def test_against_scipy(n_fft, hop):
    x, window = torch.randn(200, dtype=torch.float64), 0.2 + torch.rand(n_fft, dtype=torch.float64)
    peer = scipy.signal.ShortTimeFFT(window.cpu().numpy(), hop, fs=1, phase_shift=None)
    got = safefft.stft(x, n_fft, hop, window=window)
    expected = peer.stft(x.cpu().numpy(), 0, got.shape[1], padding="even")
    np.testing.assert_allclose(got.cpu(), expected, atol=1e-12)

    masked = peer.stft(x.cpu().numpy()) * np.random.default_rng(0).random((peer.f_pts, 1))
    signal = safefft.istft(torch.tensor(masked[:, -peer.p_min :]), n_fft, hop, window=window)
    inner = slice(n_fft, 200 - n_fft)  # the two treat the ends differently
    np.testing.assert_allclose(signal[inner].cpu(), peer.istft(masked)[inner], atol=1e-12)


def random_options(rng):
    n_fft = rng.choice([1, 2, 7, 8, 13, 16])
    width = rng.choice([n_fft, rng.randint(1, n_fft)])
    return {
        "n_fft": n_fft,
        "hop_length": rng.randint(1, width),
        "win_length": width,
        "center": rng.random() < 0.5 and n_fft > 1,  # torch's istft fails on that
        "normalized": rng.random() < 0.5,
    }


def random_tensor(rng, *shape, complex_share=0.2):
    dtype = torch.complex128 if rng.random() < complex_share else torch.float64
    return torch.rand(shape, dtype=dtype) + 0.5


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize("seed", range(40))
def test_stft_against_torch(seed):
    rng = random.Random(seed)
    options = random_options(rng)
    options["hop_length"] += rng.choice([0, 0, 9])
    options["pad_mode"] = rng.choice(list(NUMPY_MODES))
    options["return_complex"] = rng.random() < 0.8
    options["onesided"] = rng.choice([None, False])
    if not options["center"]:
        options["align_to_window"] = rng.choice([None, False, True])
    x = random_tensor(rng, *rng.choice([(), (3,)]), rng.randint(20, 60))
    window = random_tensor(rng, options["win_length"])
    calls = [lambda x, w, lib=lib: lib.stft(x, window=w, **options) for lib in (safefft, torch)]
    assert_like(*calls, x, window)


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize("seed", range(40))
def test_istft_against_torch(seed):
    rng = random.Random(seed)
    options = random_options(rng)
    n_fft, count = options["n_fft"], rng.choice([3, 5, 40])
    options["win_length"] = n_fft  # torch refuses uncovered ends
    options["onesided"] = onesided = rng.random() < 0.6
    options["return_complex"] = not onesided and rng.random() < 0.6
    options["length"] = rng.choice([None, rng.randint(1, count * options["hop_length"] + n_fft)])
    if options["center"] and options["length"]:  # past the last frame, torch gives zeros
        covered = (count - 1) * options["hop_length"] + n_fft - n_fft // 2
        options["length"] = min(options["length"], covered)
    bins = n_fft // 2 + 1 if onesided else n_fft
    spectrum = torch.randn(*rng.choice([(), (3,)]), bins, count, dtype=torch.complex128)
    window = random_tensor(rng, n_fft, complex_share=0.5 * options["return_complex"])
    calls = [lambda z, w, lib=lib: lib.istft(z, window=w, **options) for lib in (safefft, torch)]
    assert_like(*calls, spectrum, window)


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize("mode", NUMPY_MODES)
@pytest.mark.parametrize("pad_end", [False, True])
@pytest.mark.parametrize(("samples", "n_fft"), [(1, 8), (2, 9), (5, 32), (10, 256), (128, 256)])
def test_a_short_clip_is_padded_as_by_numpy(mode, pad_end, samples, n_fft):
    hop, window = n_fft // 4 + 1, hann(n_fft)
    extra = -(samples + n_fft // 2 * 2 - n_fft) % hop if pad_end else 0
    # Pad the samples' numbers, with 0 for a zero.
    index = np.pad(np.pad(np.arange(1, samples + 1), (0, extra)), n_fft // 2, NUMPY_MODES[mode])

    def by_hand(x):
        padded = torch.nn.functional.pad(x, (1, 0))[:, index]
        return torch.fft.rfft(padded.unfold(1, n_fft, hop) * window.cpu()).mT

    def ours(x):
        options = {"window": window, "pad_mode": mode, "pad_end": pad_end}
        return safefft.stft(x[:, None], n_fft, hop, **options)[:, 0]

    assert_like(ours, by_hand, torch.randn(2, samples, dtype=torch.float64))


@pytest.mark.parametrize(("samples", "count"), [(3, 1), (16, 1), (17, 2), (20, 2), (21, 3)])
def test_pad_end_without_centring(samples, count):
    spectrum = safefft.stft(torch.ones(samples), 16, 4, center=False, pad_end=True)
    assert spectrum.shape == (9, count)
    assert spectrum[0, -1].real == samples - 4 * (count - 1)


@pytest.mark.parametrize("name", ["stft", "istft"])
@pytest.mark.parametrize("n_fft", [6, 7])
def test_gradcheck_with_a_learned_window(name, n_fft):
    x = torch.randn(2, 11, dtype=torch.float64)
    window = 0.5 + torch.rand(n_fft - 1, dtype=torch.float64)
    if name == "istft":
        x = torch.randn(2, 4, 8, dtype=torch.complex128)

    def call(x, window):
        return getattr(safefft, name)(x, n_fft, 2, n_fft - 1, window)

    inputs = (x.requires_grad_(), window.requires_grad_())
    assert gradcheck(call, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(call, inputs, check_fwd_over_rev=True, fast_mode=True)
    grad = torch.randn_like(call(*inputs))
    y, pulled = evaluate(lambda x: call(x, window.detach()), [x], grad)
    torch.testing.assert_close((grad.conj() * y).real.sum(), (pulled.conj() * x).real.sum())


@pytest.mark.parametrize("batch", [(), (2, 2), (0,), (3, 0, 2)])
def test_any_batch_shape(batch):
    x = torch.randn(*batch, 512, dtype=torch.float64)
    spectrum = safefft.stft(x, 64, window=hann(64))
    assert spectrum.shape == (*batch, 33, 33)
    value, gradient = evaluate(
        lambda x: safefft.istft(safefft.stft(x, 64, window=hann(64)), 64, window=hann(64)), [x]
    )
    torch.testing.assert_close((value, gradient), (x, torch.ones_like(x)))


def test_layouts():
    base, window = torch.randn(90, 6, dtype=torch.float64), hann(32)[::2]
    for x in (base.T, base[::2, 0].expand(3, -1), base[:1, :1].expand(2, 50)):
        calls = [
            lambda x, w, lib=lib: lib.stft(x, 16, window=w, return_complex=True)
            for lib in (safefft, torch)
        ]
        assert_like(*calls, x, window)
    z = torch.randn(9, 12, 3, dtype=torch.complex128)
    for spectrum in (z.permute(2, 0, 1), z[..., 0].conj(), z[:, :1, 0].expand(2, 9, 7)):
        before = spectrum.clone()
        calls = [lambda z, w, lib=lib: lib.istft(z, 16, window=w) for lib in (safefft, torch)]
        assert_like(*calls, spectrum, window)
        assert torch.equal(spectrum, before)


def test_the_thread_count_changes_nothing():
    x, window = torch.randn(1, 30000), torch.hann_window(128)
    results = []
    for threads in (3, 1):
        torch.set_num_threads(threads)
        results.append(evaluate(lambda x: safefft.stft(x, 128, 64, window=window), [x]))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_the_signal_is_not_saved_and_results_may_be_edited():
    def function(x):
        h = 2 * x
        spectrum = safefft.stft(h, 16, window=hann(16))
        spectrum *= 3
        h += safefft.istft(spectrum, 16, window=hann(16)).mul_(2)
        return h

    _, gradient = evaluate(function, [torch.randn(64, dtype=torch.float64)])
    torch.testing.assert_close(gradient, torch.full_like(gradient, 14))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_gives_the_float32_result(half, autocast):
    x, window = torch.randn(600).to(half), torch.hann_window(100).to(half)
    expected = torch.stft(x.float(), 100, window=window.float(), return_complex=True)
    rounded = expected.to(torch.complex32)
    with torch.autocast(DEVICE.type, enabled=autocast):
        torch.testing.assert_close(safefft.stft(x, 100, window=window), expected)
        signal = safefft.istft(rounded, 100, window=window)
    torch.testing.assert_close(signal, torch.istft(rounded.cfloat(), 100, window=window.float()))


def test_istft_takes_real_pairs():
    x = torch.randn(64, dtype=torch.float64)
    pairs = safefft.stft(x, 16, window=hann(16), return_complex=False)
    torch.testing.assert_close(safefft.istft(pairs, 16, window=hann(16)), x)


def test_hann_without_centring_restores_all_but_the_first_sample():
    x = torch.randn(1024, dtype=torch.float64)
    spectrum = safefft.stft(x, 256, 64, window=hann(256), center=False)
    with pytest.warns(UserWarning, match="foot of the window") as caught:
        back = safefft.istft(spectrum, 256, 64, window=hann(256), center=False)
    assert caught[0].filename == __file__
    assert back[0] == 0
    torch.testing.assert_close(back[1:], x[1:])


@pytest.mark.parametrize("scale", [1e-6, 1e-25, 1e25])
def test_the_scale_of_the_window_does_not_matter(scale):
    x, window = torch.randn(1024), torch.hann_window(256) * scale
    back = safefft.istft(safefft.stft(x, 256, window=window), 256, window=window)
    torch.testing.assert_close(back, x)


@pytest.mark.parametrize("pad_end", [False, True])
def test_pad_end_keeps_a_mask_from_blowing_up_the_tail(pad_end):
    spectrum = safefft.stft(torch.randn(1023), 256, 128, window=hann(256), pad_end=pad_end)
    masked = spectrum * torch.rand(spectrum.shape)
    y = safefft.istft(masked, 256, 128, window=hann(256), length=1023).abs()
    ratio = y[-64:].max() / y[:-128].max()
    assert ratio < 1.5 if pad_end else ratio > 20


@pytest.mark.parametrize("count", [2, 50])
@pytest.mark.parametrize(
    ("hop", "width", "works"), [(256, 256, 255), (300, 256, 255), (128, 100, 99)]
)
def test_an_uncovered_interior_names_a_hop_that_works(count, hop, width, works):
    spectrum = torch.ones(129, count, dtype=torch.complex128)
    message = f"window of {width} with hop_length={hop} .* use hop_length <= {works} "
    with pytest.raises(ValueError, match=message):
        safefft.istft(spectrum, 256, hop, width, hann(width))
    assert safefft.istft(spectrum, 256, works, width, hann(width)).isfinite().all()


X, Z = torch.ones(40), torch.ones(9, 5) * 1j


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: safefft.stft(X[0], 16), "input must have samples"),
        (lambda: safefft.stft(X, 0), "n_fft must be positive"),
        (lambda: safefft.stft(X, 16.0), "n_fft must be an integer"),
        (lambda: safefft.stft(X, 16, 0), "hop_length must be positive"),
        (lambda: safefft.stft(X, 16, 4, 17), "win_length=17 must not exceed n_fft=16"),
        (lambda: safefft.stft(X, 16, window=X), "window must be 1-D of size win_length=16"),
        (lambda: safefft.stft(X, 40, window=X.to("meta")), "window is on meta"),
        (lambda: safefft.stft(X, 16, pad_mode="mirror"), "pad_mode must be one of"),
        (lambda: safefft.stft(X, 64, center=False), "pass pad_end=True"),
        (lambda: safefft.stft(X * 1j, 16, onesided=True), "onesided"),
        (lambda: safefft.stft(X, 16, align_to_window=True), "align_to_window"),
        (lambda: safefft.istft(Z.real, 16), "last dimension of 2"),
        (lambda: safefft.istft(Z[:, :0], 16), "with a frame"),
        (lambda: safefft.istft(Z.T, 16), "needs 9 bins, but input has 5"),
        (lambda: safefft.istft(Z, 16, return_complex=True), "onesided"),
        (lambda: safefft.istft(Z, 16, length=-1), "length must not be negative"),
        (lambda: safefft.istft(Z, 16, window=X[:16] * 0), "window is zero everywhere"),
        (lambda: safefft.istft(Z, 16, window=X[:16] * 1j), "needs return_complex=True"),
    ],
)
def test_bad_input_is_a_clear_error(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_a_kernel_never_gets_an_unchecked_framing(backend):
    claims_more_samples = [8, 1, 90, 0, 99, 99, 0]
    with pytest.raises(ValueError, match=r"needs (x|signal)="):
        torch.ops.safefft.stft_analysis(X[None], X[:8], None, claims_more_samples, 1.0, 1.0)
