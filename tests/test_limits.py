"""Input that would crash, hang or exhaust the machine, and mistakes that would pass in silence."""

import signal

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import safefft
from safefft import nn

from .nn.catalog import AUDIO_LOSSES, CASES, signals
from .table import each_op

X, Z = torch.ones(4000), torch.ones(129, 5) * 1j


class Largest(TorchDispatchMode):
    """The most bytes in the result of any one op."""

    bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.bytes = max(self.bytes, result.untyped_storage().nbytes())
        return result


def patched_stft():
    with safefft.patch():
        torch.stft(X, 2**27, pad_mode="constant", return_complex=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.MelSpectrogram(n_mels=10**9), "n_mels=1000000000 .* limit of 65536"),
        (lambda: nn.functional.melscale_fbanks(9, 0, 1, 10**9, 2), "limit of 65536"),
        (
            lambda: nn.MultiResolutionSTFTLoss(scale="mel", n_bins=10**9, sample_rate=2),
            "n_bins=1000000000 .* limit of 65536",
        ),
        (lambda: safefft.stft(X, 2**27), "n_fft=134217728 .* limit of 4194304"),
        (patched_stft, "limit of 4194304"),
        (lambda: nn.STFT(2**27, 4, 8, center=False)(X), "limit of 4194304"),
        (lambda: nn.Spectrogram(2**27, 8)(X), "limit of 4194304"),
        (lambda: nn.functional.phase_loss(X, X, 2**27), "limit of 4194304"),
        (lambda: safefft.istft(Z, 2**31), "needs 1073741825 bins, but input has 129"),
        (lambda: safefft.istft(Z, 256, 2**62, window=X[:256]), "leaves samples uncovered"),
    ],
)
def test_an_absurd_size_is_refused_before_anything_is_allocated(call, message):
    with Largest() as largest, pytest.raises(ValueError, match=message):
        call()
    assert largest.bytes < 2**20


@pytest.mark.parametrize("pad_end", [False, True])
def test_a_hop_beyond_the_end(pad_end, backend):
    x, window = torch.randn(100), torch.hamming_window(16)
    spectrum = safefft.stft(x, 16, 2**62, window=window, pad_end=pad_end)
    first = torch.stft(x, 16, 200, window=window, return_complex=True)
    torch.testing.assert_close(spectrum, torch.nn.functional.pad(first, (0, int(pad_end))))
    torch.testing.assert_close(safefft.istft(first, 16, 2**62, window=window, length=8), x[:8])
    for build in (lambda hop: nn.Spectrogram(16, None, hop)), (lambda hop: nn.STFT(16, hop)):
        torch.testing.assert_close(build(2**62)(x), build(200)(x))
    assert nn.PhaseLoss(16, 2**62)(x, -x, 50) == nn.PhaseLoss(16, 200)(x, -x, 50)


def test_few_frames_at_a_short_hop_take_little_memory():
    z, window = torch.randn(2049, 40, dtype=torch.complex64), torch.hann_window(4096)
    with Largest() as largest:
        got = safefft.istft(z, 4096, 1, window=window)
    assert largest.bytes < 4 * z.nbytes
    torch.testing.assert_close(got, torch.istft(z, 4096, 1, window=window))


@each_op
@pytest.mark.parametrize("kept", [0, 64])
@pytest.mark.parametrize("when", ["forward", "backward"])
def test_freed_storage_under_an_op(op, when, kept, backend):
    inputs = [x.requires_grad_() for x in op.example(5000)]
    value = op.call(*inputs)
    grad = torch.ones_like(value)
    for x in (*inputs, value) if when == "backward" else inputs[-1:]:
        x.untyped_storage().resize_(kept)
    with pytest.raises(RuntimeError, match="freed or resized"):
        op.call(*inputs) if when == "forward" else value.backward(grad)


@pytest.mark.parametrize("name", ["Spectrogram", "MelSpectrogram", "STFT", "RFFT", *AUDIO_LOSSES])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:, ::2], lambda x: x.half()])
def test_freed_storage_under_a_layer(name, view, backend):
    case, (x, y) = CASES[name], (view(s.clone()) for s in signals(samples=40000))
    module = case.build()
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"freed or resized|out of bounds for storage"):
        case.call(module, x, y)


@pytest.mark.parametrize("layer", [nn.Spectrogram(64), nn.STFT(64)])
def test_a_freed_gradient(layer, backend):
    output = layer(torch.randn(40000, requires_grad=True))
    grad = torch.ones_like(output)
    grad.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"freed or resized|out of bounds for storage"):
        output.backward(grad)


@pytest.mark.usefixtures("native")
def test_a_long_kernel_lets_signal_handlers_run():
    """Ctrl-C is such a handler. Were they held back, several ticks would arrive as one."""
    x, loss, ticks = torch.randn(2**17), nn.PhaseLoss(1024, 1), []

    def tick(_, frame):
        ticks.append(frame.f_code.co_name == "launch")
        if sum(ticks) == 3:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            loss(x, -x)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("shape", [(6000, 2), (6000, 16), (256, 2), (1, 33, 32)])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: safefft.stft(x, 80, window=torch.ones(80)),
        lambda x: safefft.stft(x, 80, window=torch.ones(80), center=False, pad_end=True),
        nn.STFT(80, center=False),
        nn.Spectrogram(80),
        nn.Spectrogram(80, pad=2),
        nn.Spectrogram(80, power=None),
        nn.MFCC(n_mfcc=2, melkwargs={"n_fft": 80, "n_mels": 3}),
        lambda x: nn.CompressedSpectralLoss(0.3, 80, 20)(x, x),
        lambda x: nn.MultiResolutionSTFTLoss([8, 80], [2, 20], [8, 80])(x, x),
    ],
)
def test_audio_with_its_channels_last_is_refused(call, shape):
    with pytest.raises(ValueError, match=r"transpose\(-1, -2\).*\(batch, 1, time\)"):
        call(torch.ones(shape))
    assert call(torch.ones(shape).mT).isfinite().all()
    assert call(torch.ones(shape)[..., :40, None, :]).isfinite().all()


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("pad_mode", ["reflect", "constant", "replicate", "circular"])
def test_short_clips_are_refused_only_where_torch_refuses_them(pad_mode, center):
    def is_refused(stft, samples):
        options = {"window": X[:16], "center": center, "pad_mode": pad_mode}
        try:
            stft(torch.ones(40, samples), 16, return_complex=True, **options)
        except RuntimeError:
            return True
        return False

    for samples in range(1, 20):
        assert is_refused(safefft.stft, samples) == is_refused(torch.stft, samples), samples
