"""The work by which the GPU's route is judged, each with a peer in plain torch or torchaudio."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn.functional import l1_loss

import safefft
from safefft import nn

from ..nn.test_peers import torchaudio

SLANEY = "slaney", "slaney"  # the filters' norm, and their scale


class Limit(NamedTuple):
    """Of a forward and a backward pass at 16×32000. None stands for the peer's own figure."""

    kernel: str
    launches: int | None
    megabytes: float | None
    host_time: float  # over the peer's
    waits: int = 0  # for the host, to check a window as torch does; they count as launches
    is_compiled: bool = False  # whether the counts are held under the compiler too


LIMITS = {
    "abs": Limit("Pointwise", 2, 35, 1.3),
    "angle": Limit("Pointwise", 2, 35, 1),
    "to_polar, polar": Limit("Pointwise", 4, 85, 1),
    "irfft": Limit("Weigh", 5, 85, 1.3),
    "stft": Limit("Sweep", 3, 40, 0.8, is_compiled=True),
    "istft": Limit("Sweep", 4, 40, 0.8),
    "istft, a new window each call": Limit("Sweep", 6, 40, 1.2, waits=1),
    "Spectrogram": Limit("Sweep", 3, 35, 0.8),
    "MelSpectrogram": Limit("Sweep", 4, 25, 0.6, is_compiled=True),
    "MultiResolutionSTFTLoss": Limit("Sweep", 7, 120, 0.4, is_compiled=True),
    "MultiScaleMelLoss": Limit("Sweep", 11, 200, 0.6, is_compiled=True),
    "CompressedSpectralLoss": Limit("Sweep", 5, 50, 0.8, is_compiled=True),
    "PhaseLoss": Limit("Sweep", 5, 50, 0.8, is_compiled=True),
    "vector_norm": Limit("Norms", None, None, 1.5),
    "normalize": Limit("Norms", None, None, 1.5),
}


class Work(NamedTuple):
    ours: Callable
    peer: Callable
    input: torch.Tensor


def spectrum(x, n_fft, hop, window):
    return torch.stft(x, n_fft, hop, len(window), window, return_complex=True)


def stft_loss(sizes=(1024, 2048, 512), hops=(120, 240, 50), widths=(600, 1200, 240)):
    """The loss of auraloss, which a machine with a GPU may lack."""
    resolutions = list(zip(sizes, hops, map(torch.hann_window, widths), strict=True))

    def loss(x, y):
        total = 0
        for resolution in resolutions:
            spectra = (spectrum(signal, *resolution) for signal in (x, y))
            a, b = ((z.real**2 + z.imag**2).clamp(min=1e-8).sqrt() for z in spectra)
            total = total + (b - a).norm() / b.norm() + l1_loss(a.log(), b.log())
        return total / len(resolutions)

    return loss


def mel_loss(bands, sizes, dtype=torch.float32):
    scales = [
        (
            n,
            torch.hann_window(n, dtype=dtype),
            nn.functional.melscale_fbanks(n // 2 + 1, 0, 8000, m, 16000, *SLANEY).to(dtype),
        )
        for m, n in zip(bands, sizes, strict=True)
    ]

    def loss(x, y):
        total = 0
        for n, window, bank in scales:
            mels = (spectrum(signal, n, n // 4, window).abs().mT @ bank for signal in (x, y))
            total = total + l1_loss(*[mel.clamp(min=1e-5).log10() for mel in mels])
        return total

    return loss


def compressed_loss(a, b):
    sizes = [z.abs().clamp(min=1e-4) for z in (a, b)]
    powers = [size**0.3 for size in sizes]
    gap = a * (powers[0] / sizes[0]) - b * (powers[1] / sizes[1])
    by_size = (powers[0] - powers[1]).square().mean()
    return 0.7 * by_size + 0.6 * torch.view_as_real(gap).square().mean()


def phase_loss(a, b):
    gap = a.angle() - b.angle()
    steps = gap, gap.diff(dim=1), gap.diff(dim=2)
    arcs = [(step - math.tau * (step.detach() / math.tau).round()).abs().sum() for step in steps]
    return sum(arcs[1:], arcs[0]) / gap.numel()


def works(small=False):
    """At training sizes; or so `small` that the CPU's arithmetic does not count."""
    n, hop, *shape = (16, 4, 2, 40) if small else (512, 128, 16, 32000)
    x, y = torch.randn(2, *shape)
    window, vectors = torch.hann_window(n), torch.randn((4, 64) if small else (256, 4096))
    z = spectrum(x, n, hop, window)
    sizes = ([16, 32, 16], [4, 8, 2], [10, 20, 6]) if small else ()
    scales = ([3] * 7, [16] * 7) if small else [[k << i for i in range(7)] for k in (5, 32)]
    mel = {"n_fft": 16, "hop_length": 4, "n_mels": 3}
    mel = mel if small else {"n_fft": 1024, "hop_length": 256, "n_mels": 80}

    def both(call, input):
        return Work(*[functools.partial(call, library) for library in (safefft, torch)], input)

    def layers(name, **options):
        return Work(*[getattr(m, name)(**options) for m in (nn, torchaudio.transforms)], x)

    def losses(ours, peer):
        return Work(lambda x: ours(x, y), lambda x: peer(x, y), x)

    def of_spectra(loss):
        return lambda *signals: loss(*[spectrum(signal, n, hop, window) for signal in signals])

    return {
        "abs": both(lambda m, z: m.abs(z), z),
        "angle": both(lambda m, z: m.angle(z), z),
        "to_polar, polar": Work(
            lambda z: safefft.polar(*safefft.to_polar(z)),
            lambda z: torch.polar(z.abs(), z.angle()),
            z,
        ),
        "irfft": both(lambda m, z: m.fft.irfft(z), z.mT),
        "stft": both(lambda m, x: m.stft(x, n, hop, window=window, return_complex=True), x),
        "istft": both(lambda m, z: m.istft(z, n, hop, window=window), z),
        "istft, a new window each call": both(
            lambda m, z: m.istft(z, n, hop, window=torch.hann_window(n, device=z.device)), z
        ),
        "Spectrogram": layers("Spectrogram", n_fft=n, hop_length=hop),
        "MelSpectrogram": layers("MelSpectrogram", **mel),
        "MultiResolutionSTFTLoss": losses(nn.MultiResolutionSTFTLoss(*sizes), stft_loss(*sizes)),
        "MultiScaleMelLoss": losses(nn.MultiScaleMelLoss(16000, *scales), mel_loss(*scales)),
        "CompressedSpectralLoss": losses(
            nn.CompressedSpectralLoss(0.3, n, hop), of_spectra(compressed_loss)
        ),
        "PhaseLoss": losses(nn.PhaseLoss(n, hop), of_spectra(phase_loss)),
        "vector_norm": both(lambda m, x: m.linalg.vector_norm(x, dim=1), vectors),
        "normalize": both(lambda m, x: m.nn.functional.normalize(x, dim=1), vectors),
    }
