"""Layers and losses, forward and backward, against auraloss or the same maths in stock torch."""

import itertools
import math

import auraloss
import pytest
import torch

from safefft import nn
from tests.nn.test_peers import torchaudio

from .steps import training_step

HANN = torch.hann_window(512)


def stock_stft(x, window=HANN, hop=128):
    return torch.stft(x, len(window), hop, window=window, return_complex=True)


def ffts(shapes, forward, inverse):
    """Bare real FFTs of frames of these shapes, in blocks that fit the cache."""
    frames = [(torch.randn(2**17 // size, size), count * size / 2**17) for count, size in shapes]
    work = [(x, torch.fft.rfft(x), math.floor(repeats + 0.5)) for x, repeats in frames]

    def step():
        for x, spectrum, repeats in work:
            for _ in range(forward * repeats):
                torch.fft.rfft(x)
            for _ in range(inverse * repeats):
                torch.fft.irfft(spectrum, norm="forward")

    return step


def loss_steps(shape, *losses):
    x, y = torch.randn(2, *shape)
    return [training_step(lambda x, loss=loss: loss(x, y), x) for loss in losses]


@pytest.mark.parametrize("options", [{}, {"scale": "mel", "n_bins": 64, "sample_rate": 16000}])
def test_multi_resolution(compare, options):
    """The floor is auraloss's FFTs: two forward and one back at each resolution."""
    ours, peer = (m.MultiResolutionSTFTLoss(**options) for m in (nn, auraloss.freq))
    sizes = zip(ours.hop_sizes, ours.fft_sizes, strict=True)
    floor = ffts([(8 * (32000 // hop + 1), size) for hop, size in sizes], 2, 1)
    title = f"MultiResolutionSTFTLoss{', mel' if options else ''}, 8×1×32000"
    targets = {} if options else {"at_least": 6.5}
    compare(title, *loss_steps((8, 1, 32000), ours, peer), floor, **targets)


@pytest.mark.usefixtures("plain")
@pytest.mark.parametrize(("shape", "target"), [((2, 1, 16000), 1), ((8, 1, 32000), None)])
def test_multi_resolution_on_the_plain_path(compare, shape, target):
    steps = loss_steps(shape, *[m.MultiResolutionSTFTLoss() for m in (nn, auraloss.freq)])
    title = f"MultiResolutionSTFTLoss, {'×'.join(map(str, shape))}, plain path"
    compare(title, *steps, at_least=target)


def test_lengths(compare):
    """The floor is the same loss with no lengths."""
    loss, lengths = nn.MultiResolutionSTFTLoss(), torch.randint(16000, 32000, (8,))
    ours, floor = loss_steps((8, 1, 32000), lambda x, y: loss(x, y, lengths), loss)
    compare("MultiResolutionSTFTLoss with lengths, against none", ours, floor=floor)


def peak_bytes(step):
    """The most that a step's tensors hold at once."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))


def test_multi_resolution_memory(note):
    losses = (m.MultiResolutionSTFTLoss() for m in (nn, auraloss.freq))
    ours, peer = (peak_bytes(step) / 2**20 for step in loss_steps((8, 1, 32000), *losses))
    note(
        f"MultiResolutionSTFTLoss, 8×1×32000: a step's tensors peak at {ours:.0f} MiB, and "
        f"auraloss's at {peer:.0f} MiB: {ours / peer:.2f} of it (target 0.25)."
    )


def test_spectrogram(compare):
    x, window = torch.randn(16, 32000), torch.hann_window(400)
    ours = training_step(nn.Spectrogram(power=0.3), x)
    peer = training_step(lambda x: stock_stft(x, window, 200).abs() ** 0.3, x)
    floor = ffts([(16 * 161, 400)], 1, 1)
    compare("Spectrogram(power=0.3), 16×32000", ours, peer, floor, at_least=4.5)


@pytest.mark.filterwarnings("ignore:MelSpectrogram")
@pytest.mark.parametrize(("n_fft", "hop", "n_mels"), [(400, 200, 128), (1024, 256, 80)])
def test_mel_spectrogram(compare, n_fft, hop, n_mels):
    x, layer = torch.randn(16, 32000), nn.MelSpectrogram(16000, n_fft, None, hop, n_mels=n_mels)

    def stock(x):
        return ((stock_stft(x, layer.window, hop).abs() ** 2).mT @ layer.filters).mT

    steps = training_step(layer, x), training_step(stock, x)
    floor = ffts([(16 * (32000 // hop + 1), n_fft)], 1, 1)
    compare(f"MelSpectrogram, {n_fft}/{hop}, {n_mels} mels, 16×32000", *steps, floor, at_least=4)


def stock_compressed_loss(x, y):
    spectra = stock_stft(x), stock_stft(y)
    sizes = [z.abs() + 1e-8 for z in spectra]
    a, b = (size**0.3 for size in sizes)
    gap = spectra[0] * (a / sizes[0]) - spectra[1] * (b / sizes[1])
    return 0.7 * (a - b).square().mean() + 0.3 * (gap.real.square() + gap.imag.square()).mean()


def stock_phase_loss(x, y):
    a, b = (torch.atan2(z.imag, z.real + 1e-8) for z in (stock_stft(x), stock_stft(y)))
    gap = a - b
    errors = gap, gap.diff(dim=1), gap.diff(dim=2)
    return sum((e - math.tau * (e / math.tau).round()).abs().sum() for e in errors) / gap.numel()


@pytest.mark.parametrize(
    ("loss", "stock"),
    [(nn.CompressedSpectralLoss(), stock_compressed_loss), (nn.PhaseLoss(), stock_phase_loss)],
)
def test_speech_losses(compare, loss, stock):
    x, y = torch.randn(2, 2, 8000)
    torch.testing.assert_close(loss(x, y), stock(x, y), rtol=1e-4, atol=0)
    steps = *loss_steps((16, 32000), loss, stock), ffts([(16 * 251, 512)], 2, 1)
    compare(f"{type(loss).__name__}, 16×32000", *steps, at_least=4)


def module_steps(x, module, *functions):
    """Steps that take the gradients of the module's weights too."""
    leaves = [x.requires_grad_(), *module.parameters()]
    grad = torch.randn_like(module(x))
    for function in functions:
        torch.testing.assert_close(function(x), module(x), rtol=0, atol=1e-4)
    return [lambda f=f: torch.autograd.grad(f(x), leaves, grad) for f in (module, *functions)]


@pytest.mark.parametrize(
    ("batch", "size", "m", "target"),
    [(32, 64, 12, 1.6), (32, 64, 32, 1), (32, 85, 12, 2.5), (4, 256, 72, 1)],
)
def test_spectral_conv(compare, batch, size, m, target):
    layer = nn.SpectralConv(32, 32, (m, m))

    def stock(x):
        spectrum, weight = torch.fft.rfft2(x), torch.view_as_complex(layer.weight)
        mixed = torch.zeros_like(spectrum)
        for rows in (slice(m), slice(-m, None)):
            corner = spectrum[:, :, rows, :m]
            mixed[:, :, rows, :m] = torch.einsum("bixy,ioxy->boxy", corner, weight[:, :, rows])
        return torch.fft.irfft2(mixed, x.shape[-2:])

    steps = module_steps(torch.randn(batch, 32, size, size), layer, stock)
    compare(f"SpectralConv, {m}×{m} modes, {batch}×32×{size}×{size}", *steps, at_least=target)


def test_fourier_unit(compare):
    layer = nn.FourierUnit(32, 32)

    def stock(x):
        spectrum = torch.fft.rfft2(x, norm="ortho")
        parts = torch.stack([spectrum.real, spectrum.imag], 2).flatten(1, 2)
        parts = layer.activation(layer.norm(layer.conv(parts))).unflatten(1, (-1, 2))
        return torch.fft.irfft2(torch.complex(*parts.unbind(2)), x.shape[-2:], norm="ortho")

    steps = module_steps(torch.randn(8, 32, 64, 64), layer, stock)
    compare("FourierUnit, 8×32×64×64", *steps, at_least=1.2)


def test_multi_scale_mel_loss(compare, note):
    """The peer is the same formula on torchaudio's layers."""
    ours, options = nn.MultiScaleMelLoss(16000), {"norm": "slaney", "mel_scale": "slaney"}
    scales = [
        torchaudio.transforms.MelSpectrogram(16000, n, n, n // 4, n_mels=m, power=1, **options)
        for n, m in zip(ours.window_lengths, ours.n_mels, strict=True)
    ]

    def peer(x, y):
        logs = [[mel(s).clamp(min=1e-5).log10() for s in (x, y)] for mel in scales]
        return sum((a - b).abs().mean() for a, b in logs)

    x, y = torch.randn(2, 2, 1, 8000)
    torch.testing.assert_close(ours(x, y), peer(x, y))
    steps = loss_steps((8, 1, 32000), ours, peer)
    compare("MultiScaleMelLoss, 8×1×32000", *steps, at_least=4)
    a, b = (peak_bytes(step) / 2**20 for step in steps)
    note(f"MultiScaleMelLoss: {a:.0f} MiB against {b:.0f} MiB: {a / b:.2f} of it (target 0.25).")


@pytest.mark.filterwarnings("ignore:.*mel")
def test_mfcc(compare):
    x = torch.randn(16, 32000)
    compare(
        "MFCC, 16×32000",
        *[training_step(m.MFCC(), x) for m in (nn, torchaudio.transforms)],
        at_least=3,
    )


@pytest.mark.parametrize("backward", [True, False])
def test_kaldi_fbank(compare, backward):
    x, ours = torch.randn(16, 160000), nn.KaldiFbank(num_mel_bins=80)

    def peer(x):
        fbank = torchaudio.compliance.kaldi.fbank
        return torch.stack([fbank(row[None], num_mel_bins=80) for row in x])

    title = "KaldiFbank, 16×160000, against a loop over torchaudio's"
    if backward:
        compare(title, training_step(ours, x), training_step(peer, x), at_least=5)
    else:
        compare(f"{title}, forward", lambda: ours(x), lambda: peer(x), at_least=4)


def test_a_padded_batch(compare):
    x, layer = torch.randn(16, 32000), nn.MelSpectrogram(n_fft=512, hop_length=128, n_mels=80)
    steps = (training_step(lambda x, n=n: layer(x, n), x) for n in (32000 - torch.arange(16), None))
    compare("MelSpectrogram with lengths, 16×32000, against none", *steps, at_least=0.9)


def test_the_inverse_of_a_padded_batch(compare):
    stft, lengths = nn.STFT(512, 128), 32000 - torch.arange(16)
    z = stft(torch.randn(16, 32000))
    steps = (
        training_step(lambda z, n=n: stft.inverse(z, 32000, lengths=n), z) for n in (lengths, None)
    )
    compare("STFT.inverse with lengths, 16×32000, against none", *steps)


@pytest.mark.parametrize(("option", "target"), [("perceptual_weighting", 4), ("w_phs", 1)])
def test_auralosss_options(compare, option, target):
    options = {option: True, "sample_rate": 16000}
    losses = (m.MultiResolutionSTFTLoss(**options) for m in (nn, auraloss.freq))
    title = f"MultiResolutionSTFTLoss, {option}, 8×1×32000"
    compare(title, *loss_steps((8, 1, 32000), *losses), at_least=target)
