"""Calls that take each task of the GPU's sweep through each of its paths."""

import math

import torch

import safefft
from safefft import nn

from .scenario import Scenario

PAD_MODES = "reflect", "constant", "replicate", "circular"


def signals(count, *shape):
    return lambda: list(torch.randn(count, *shape))


def round_trip(n_fft, hop, samples, width=None, **options):
    def function(x):
        frames = n_fft, hop, width, 0.3 + torch.hann_window(width or n_fft)
        spectrum = safefft.stft(x[:, None, ::2], *frames, **options)
        return safefft.istft(spectrum * (1 + 2j), *frames, length=samples)

    return Scenario(function, signals(1, 2, 2 * samples))


def layer(build, samples=1500):
    return Scenario(lambda x: build()(x), signals(1, 2, samples), ulps=64)


def loss(build, samples=1500, lengths=None, edit=lambda x: x, ulps=1000):
    """A gradient divides by the bins, and so multiplies the FFT's round-off at small ones."""

    def function(x):
        target = x.detach().flip(-1).roll(1, 0).sin()
        return build()(edit(x), target, lengths)

    return Scenario(function, signals(1, 3, samples), ulps=ulps)


def stft_loss(**options):
    return lambda: nn.MultiResolutionSTFTLoss([64, 64], [16, 13], [64, 41], floor=0.3, **options)


def mel_loss(**options):
    return lambda: nn.MultiScaleMelLoss(8000, [5, 9], [64, 64], hop_lengths=[16, 23], **options)


def phase_loss(n_fft=64, hop=16, **options):
    return lambda: nn.PhaseLoss(n_fft, hop, floor=0.3, **options)


def compressed_loss(n_fft=64, hop=16, **options):
    return lambda: nn.CompressedSpectralLoss(0.3, n_fft, hop, floor=0.3, **options)


def partly_silent(x):
    return x * (torch.arange(x.shape[-1]) % 700 < 400)


def off_the_ends(x, margin=64):
    """A reflected frame can have a real spectrum, whose phases lie on the loss's kinks."""
    index = torch.arange(x.shape[-1])
    return torch.where((index < margin) | (index >= len(index) - margin), x.detach(), x)


def by_bin(z):
    return safefft.istft(z, 64, window=torch.hann_window(64))


def dense_filters(x):
    filters = torch.arange(33 * 7.0).view(33, 7).sin().relu()
    return nn.functional.spectrogram(
        x, 0, torch.hann_window(64), 64, 32, 64, 2, False, filters=filters
    )


def of_spectra(build, order):
    """The target lies bin by bin, and the input in that `order`."""

    def function(z):
        x = z if order == "by bin" else z.mT.contiguous().mT
        return build()(x, z.detach().flip(-1).roll(1, 0) * (1 + 2j), [70, 1, 33])

    return Scenario(function, lambda: [torch.randn(3, 17, 70, dtype=torch.complex64)], ulps=64)


def convolutions(x, taps):
    """The second keeps samples from the middle, so that most frames lie in the padding."""
    pairs = (x, taps, "full"), (taps, x, "same"), (x, taps, "valid")
    return torch.cat([safefft.signal.fftconvolve(*pair) for pair in pairs], -1)


LENGTHS = [1500, 333, 1001]
MEL, KALDI = {"n_fft": 64, "n_mels": 7}, {"sample_frequency": 2000, "num_mel_bins": 7}

SWEEPS = {
    **{
        f"{mode} {samples}": round_trip(64, 10, samples, 50, pad_mode=mode, pad_end=samples < 10)
        for mode in PAD_MODES
        for samples in (1, 7, 2500)
    },
    "a hop as long as the frame": round_trip(64, 64, 9000, pad_end=True),
    "istft of contiguous bins": Scenario(by_bin, lambda: [torch.randn(2, 33, 150) * (1 + 1j)]),
    "convolution in blocks": Scenario(
        convolutions, lambda: [torch.randn(2, 2500), torch.randn(17)]
    ),
    "400 points": round_trip(400, 160, 8000),
    "1024 points": round_trip(1024, 256, 8000),
    **{f"power {p}": layer(lambda p=p: nn.Spectrogram(64, power=p, eps=0.3)) for p in (0.3, 1, 2)},
    "filters": layer(lambda: nn.MelSpectrogram(8000, 64, n_mels=9, padding="same")),
    "stft loss": loss(stft_loss(w_lin_mag=1), edit=partly_silent),
    "stft loss, untapered": loss(stft_loss(w_sc=0, taper=False, mag_distance="L2")),
    "stft loss, by clip": loss(stft_loss(w_complex=2, reduction="clip")),
    "stft loss, lengths": loss(stft_loss(w_complex=2), lengths=LENGTHS),
    "stft loss, bands": loss(
        stft_loss(scale="mel", n_bins=[5, 9], sample_rate=8000), edit=partly_silent
    ),
    "stft loss, beside a loud clip": loss(
        stft_loss(reduction="clip"), edit=lambda x: x * torch.tensor([[1], [1e15], [1]])
    ),
    "mel loss": loss(mel_loss(w_mag=1), edit=partly_silent),
    "mel loss, lengths": loss(mel_loss(taper=False, reduction="clip"), lengths=LENGTHS),
    "compressed loss": loss(compressed_loss(), edit=partly_silent),
    "compressed loss, lengths": loss(compressed_loss(reduction="clip"), lengths=LENGTHS),
    "mel loss, loud": loss(mel_loss(w_mag=1e-30), edit=lambda x: x * 1e30),
    "stft loss, phases": loss(stft_loss(w_phs=1), edit=partly_silent, lengths=LENGTHS),
    "stft loss, gaps between frames": loss(
        lambda: nn.STFTLoss(64, 50, 41, floor=0.3, rel_floor=0.1)
    ),
    "stft loss, very short clips": loss(stft_loss(), lengths=[1, 0, 9]),
    "stft loss, 400 points": loss(lambda: nn.STFTLoss(400, 160, 400, floor=0.3), lengths=LENGTHS),
    "stft loss, bfloat16": Scenario(
        lambda x: stft_loss()()(x, x.detach().flip(-1).float() / 3).bfloat16(),
        lambda: [torch.randn(2, 900).bfloat16()],
    ),
    "filters, float16": Scenario(
        lambda x: nn.MelSpectrogram(8000, 64, n_mels=9)(x).half(),
        lambda: [torch.randn(2, 901).half()],
    ),
    "padded, causal": layer(lambda: lambda x: nn.STFT(64, center=False)(x, [1500, 333])),
    "padded, cepstra": layer(lambda: lambda x: nn.MFCC(8000, 5, melkwargs=MEL)(x, [1500, 333])),
    "kaldi": layer(lambda: lambda x: nn.KaldiFbank(**KALDI, snip_edges=False)(x, [1500, 333])),
    "filters, three frames to a warp": layer(
        lambda: lambda x: nn.MelSpectrogram(n_mels=40)(x, [1500, 777])
    ),
    "dense filters": layer(lambda: dense_filters),
    **{
        f"{name} of spectra {order}": of_spectra(build, order)
        for name, build in (("compressed loss", compressed_loss()), ("phase loss", nn.PhaseLoss))
        for order in ("by bin", "by frame")
    },
    "phase loss": loss(phase_loss(), edit=off_the_ends),
    "phase loss, lengths": loss(phase_loss(), lengths=[1500, 1490, 1470], edit=off_the_ends),
}


def of_size(n):
    """Every task, on frames of this size."""
    hop, samples, bands = n // 4 + 1, 5 * n + 500, int(math.log2(n)) - 1
    scenarios = [
        round_trip(n, hop, samples),
        layer(lambda: nn.MelSpectrogram(8000, n, hop_length=hop, n_mels=bands), samples),
        loss(lambda: nn.STFTLoss(n, hop, n - 3, floor=0.3, w_complex=1), samples),
        loss(lambda: nn.MultiScaleMelLoss(8000, [bands], [n]), samples),
        loss(compressed_loss(n, hop), samples),
        loss(phase_loss(n, hop), samples, edit=lambda x: off_the_ends(x, n)),
    ]
    return [scenario._replace(seeds=4) for scenario in scenarios]
