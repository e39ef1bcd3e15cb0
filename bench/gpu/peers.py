"""The device, inputs on it, the packages that race if they are installed, and losses in torch."""

import functools
import importlib

import torch
from torch.nn.functional import l1_loss

import safefft
from tests.cuda import peers

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if HAS_GPU else torch.device("cpu")


@functools.cache
def installed(name):
    """The module, or None."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def noise(*shape, dtype=torch.float32):
    """With no GPU, for a rehearsal, it is one row of the batch, or a short vector."""
    first = shape[0] if HAS_GPU else min(shape[0], 1 if shape[1:] else 4096)
    return torch.randn(first, *shape[1:], dtype=dtype, device=DEVICE)


def hann(size):
    return torch.hann_window(size, device=DEVICE)


def both(call):
    """The contenders for a function whose first argument is the library."""
    return {"ours": functools.partial(call, safefft), "torch": functools.partial(call, torch)}


def spectrum(x, n_fft, hop, window):
    return torch.stft(x.flatten(0, -2), n_fft, hop, len(window), window, return_complex=True)


def stft_loss(compile=lambda function: function):
    """auraloss's default, written so that the compiler can fuse all but the transforms."""
    resolutions = (1024, 120, hann(600)), (2048, 240, hann(1200)), (512, 50, hann(240))

    @compile
    def terms(*pairs):
        a, b = (pair.square().sum(-1).clamp(min=1e-8).sqrt() for pair in pairs)
        return (b - a).square().sum().sqrt() / b.square().sum().sqrt() + l1_loss(a.log(), b.log())

    def loss(*signals):
        pairs = ([torch.view_as_real(spectrum(x, *each)) for x in signals] for each in resolutions)
        return sum(terms(*pair) for pair in pairs) / len(resolutions)

    return loss


def mel_loss():
    with DEVICE:
        peer = peers.MultiScaleMelLoss(
            16000, *[[first << i for i in range(7)] for first in (5, 32)]
        )
    return lambda x, y: peer(x.flatten(0, -2), y.flatten(0, -2))
