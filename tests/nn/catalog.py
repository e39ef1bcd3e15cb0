"""One small instance of every layer and loss, for the checks that all of them must pass."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from safefft import nn
from safefft._spectral import frames

RESOLUTIONS = ((64, 31), (16, 9), (48, 31))  # FFT sizes, hops, window widths
LATE_WINDOW = torch.tensor([0, 0, 0.25, 0.5, 1, 1, 0.5, 0.25])


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(0.7))

    def forward(self, magnitude, phase):
        return magnitude * self.gain, phase + self.gain


def waveform(x):
    return (x,)


def image(x):
    return (torch.unflatten(x, -1, (2, 5, -1)),)


def spectrum(x):
    return (torch.complex(*image(x.to(torch.promote_types(x.dtype, torch.float32)))[0].unbind(1)),)


def stereo(x):
    return (torch.unflatten(x, -1, (2, -1)),)


def sizes(x):
    return image(x.abs())


class Case(NamedTuple):
    build: Callable
    shape: Callable = waveform  # from (batch, samples) to the module's arguments
    keys: tuple[str, ...] = ()  # of its state_dict
    real: bool = False  # whether it returns its input's dtype
    loss: bool = False
    # Whether a true result on huge data is out of range: a power spectrogram, or the slope of
    # spectral convergence by a far smaller target.
    overflows: bool = False

    def call(self, module, x, y):
        """The module's result as a real tensor. Only a loss uses y."""
        result = module(*self.shape(x), *(self.shape(y) if self.loss else ()))
        result = torch.stack(result) if isinstance(result, tuple) else result
        return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result


def mod_relu():
    layer = nn.ModReLU(5)
    layer.bias.data.copy_(torch.tensor([-1, -0.25, 0, 0.5, 1]))
    return layer


NORM_KEYS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")

LAYERS = {
    "Abs": Case(nn.Abs, spectrum),
    "Angle": Case(nn.Angle, spectrum),
    "ToPolar": Case(nn.ToPolar, spectrum),
    "Polar": Case(nn.Polar, lambda x: (x, x.flip(-1))),
    "Compress": Case(nn.Compress, real=True),
    "FFT": Case(nn.FFT),
    "IFFT": Case(lambda: nn.IFFT((-2, -1)), spectrum),
    "RFFT": Case(lambda: nn.RFFT((-2, -1), "ortho"), image),
    "IRFFT": Case(nn.IRFFT, spectrum),
    "STFT": Case(lambda: nn.STFT(32, 8, center=False)),
    "ISTFT": Case(lambda: nn.ISTFT(8, 2), spectrum),
    "ISTFT, low delay": Case(
        lambda: nn.ISTFT(8, 4, None, "sine", False, synthesis_window=LATE_WINDOW), spectrum
    ),
    "Spectrogram": Case(lambda: nn.Spectrogram(32, power=0.3), real=True),
    "MelSpectrogram": Case(lambda: nn.MelSpectrogram(8000, 64, n_mels=6), real=True),
    "STFT, same": Case(lambda: nn.STFT(32, 7, padding="same")),
    "ISTFT, same": Case(lambda: nn.ISTFT(8, 3, padding="same"), spectrum),
    "MelSpectrogram, same": Case(
        lambda: nn.MelSpectrogram(8000, 32, n_mels=4, padding="same"), real=True
    ),
    "InverseSpectrogram": Case(lambda: nn.InverseSpectrogram(8, normalized=True), spectrum),
    "AmplitudeToDB": Case(lambda: nn.AmplitudeToDB(top_db=15), sizes, real=True),
    "MelScale": Case(lambda: nn.MelScale(2, n_stft=5), image, real=True),
    "MFCC": Case(
        lambda: nn.MFCC(8000, 4, melkwargs={"n_fft": 64, "n_mels": 6}), real=True, overflows=True
    ),
    "KaldiFbank": Case(
        lambda: nn.KaldiFbank(sample_frequency=1000, num_mel_bins=4, snip_edges=False),
        real=True,
        overflows=True,
    ),
    "ModReLU": Case(mod_relu, spectrum, ("bias",)),
    "GriffinLim": Case(
        lambda: nn.GriffinLim(8, 1, rand_init=False), lambda x: image(x.abs()), real=True
    ),
    "PolarBlock": Case(lambda: nn.PolarBlock(Gain(), norm="ortho"), image, ("fn.gain",), True),
    "FourierUnit": Case(
        lambda: nn.FourierUnit(2, 3).eval(),
        image,
        ("conv.weight", *[f"norm.{key}" for key in NORM_KEYS]),
        real=True,
    ),
    "SpectralConv": Case(
        lambda: nn.SpectralConv(2, 3, (2, 3), bias=True), image, ("weight", "bias"), real=True
    ),
    "SpectralConv, complex": Case(
        lambda: nn.SpectralConv(5, 2, 3, complex_data=True), spectrum, ("weight",)
    ),
}

LOSSES = {
    "MultiResolutionSTFTLoss": Case(
        lambda: nn.MultiResolutionSTFTLoss(*RESOLUTIONS, w_lin_mag=0.5), loss=True, overflows=True
    ),
    "MultiResolutionSTFTLoss, mel": Case(
        lambda: nn.MultiResolutionSTFTLoss(
            [64], [16], [48], scale="mel", n_bins=5, sample_rate=8000, rel_floor=1e-7
        ),
        loss=True,
        overflows=True,
    ),
    "CompressedSpectralLoss": Case(lambda: nn.CompressedSpectralLoss(0.3, 32, 8), loss=True),
    "PhaseLoss": Case(lambda: nn.PhaseLoss(32, 8, 21), loss=True),
    "PhaseLoss, by blocks": Case(lambda: nn.PhaseLoss(26, 8), loss=True),
    "MultiScaleMelLoss": Case(
        lambda: nn.MultiScaleMelLoss(8000, (5, 20), (16, 22), w_mag=0.5), loss=True
    ),
    "MultiScaleMelLoss, same": Case(
        lambda: nn.MultiScaleMelLoss(8000, [6], [32], padding="same", taper=False), loss=True
    ),
    "STFTLoss": Case(
        lambda: nn.STFTLoss(32, 8, 21, sample_rate=8000, perceptual_weighting=True, taper=False),
        loss=True,
        overflows=True,
    ),
    "STFTLoss, whole": Case(
        lambda: nn.STFTLoss(32, 8, 21, w_lin_mag=0.5, w_phs=0.1, scale_invariance=True),
        loss=True,
        overflows=True,
    ),
    "SumAndDifferenceSTFTLoss": Case(
        lambda: nn.SumAndDifferenceSTFTLoss([16], [4], [13]), stereo, loss=True, overflows=True
    ),
    "CompressedSpectralLoss, spectra": Case(nn.CompressedSpectralLoss, spectrum, loss=True),
    "PhaseLoss, spectra": Case(lambda: nn.PhaseLoss(rel_floor=1e-7), spectrum, loss=True),
    "FocalFrequencyLoss": Case(nn.FocalFrequencyLoss, image, loss=True),
    "MultiResolutionSTFTLoss, complex": Case(
        lambda: nn.MultiResolutionSTFTLoss([32], [8], [21], w_complex=0.5),
        loss=True,
        overflows=True,
    ),
    "SISDRLoss": Case(nn.SISDRLoss, loss=True),
    "SNRLoss": Case(nn.SNRLoss, loss=True),
    "SISDRLoss, eps": Case(lambda: nn.SISDRLoss(False, 1e-8, "sum"), loss=True),
}

CASES = LAYERS | LOSSES
AUDIO_LOSSES = [name for name, case in LOSSES.items() if case.shape is waveform]


def signals(batch=2, samples=110, dtype=torch.float32):
    return torch.randn(2, batch, samples, dtype=dtype).unbind()


def without_fusing(monkeypatch):
    monkeypatch.setattr("safefft._spectral.losses.engine.fused_for", lambda *_: None)


def limit_blocks(monkeypatch, nbytes):
    for budget in "_CPU_BLOCK", "_DEVICE_BLOCK":
        monkeypatch.setattr(frames, budget, nbytes)


def with_gradients(function, *inputs):
    """The result, then the gradient of a fixed projection of it by each input."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    result = function(*leaves)
    weights = torch.arange(1, result.numel() + 1).sin().reshape(result.shape).to(result.dtype)
    grads = torch.autograd.grad(result, leaves, weights, materialize_grads=True)
    return result.detach(), *grads


def assert_near(actual, expected, tolerance):
    """Each tensor agrees to `tolerance` of its largest element."""
    if isinstance(expected, torch.Tensor):
        actual, expected = [actual], [expected]
    for a, e in zip(actual, expected, strict=True):
        atol = tolerance * e.abs().max().item()
        torch.testing.assert_close(a, e.to(a.device), rtol=0, atol=atol, check_dtype=False)
