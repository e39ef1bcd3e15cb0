"""The layers that a release stores. An entry never changes once a release has written it."""

import torch

from safefft import nn


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(()))

    def forward(self, magnitude, phase):
        return magnitude * self.gain, phase + self.gain


MEL = {"scale": "mel", "n_bins": 4, "sample_rate": 8000}
MELKWARGS = {"n_fft": 16, "n_mels": 4}

# How each is built, and the names of its arguments in `inputs`.
LAYERS = {
    "Abs": (nn.Abs, "z"),
    "Angle": (lambda: nn.Angle(eps=0.5), "z"),
    "ToPolar": (nn.ToPolar, "z"),
    "Polar": (nn.Polar, "x y"),
    "Compress": (lambda: nn.Compress(0.4), "z"),
    "FFT": (lambda: nn.FFT(s=12), "z"),
    "IFFT": (lambda: nn.IFFT((-2, -1)), "z"),
    "RFFT": (lambda: nn.RFFT((-2, -1), "ortho"), "image"),
    "IRFFT": (lambda: nn.IRFFT(s=11), "z"),
    "STFT": (lambda: nn.STFT(16, 4, 12, "hamming", center=False), "x"),
    "STFT, learned": (lambda: nn.STFT(16, window=torch.nn.Parameter(torch.rand(16))), "x"),
    "ISTFT": (lambda: nn.ISTFT(8, 2, normalized=True), "z"),
    "Spectrogram": (lambda: nn.Spectrogram(16, pad=2, power=0.3, normalized=True), "x"),
    "Spectrogram, edited": (lambda: nn.Spectrogram(16, power=None), "x"),
    "MelSpectrogram": (lambda: nn.MelSpectrogram(8000, 32, n_mels=4, norm="slaney").half(), "x"),
    "GriffinLim": (lambda: nn.GriffinLim(8, 2, rand_init=False), "size"),
    "PolarBlock": (lambda: nn.PolarBlock(Gain(), norm="ortho"), "image"),
    "FourierUnit": (lambda: nn.FourierUnit(2, 3).eval(), "image"),
    "SpectralConv": (lambda: nn.SpectralConv(2, 3, (2, 3), bias=True), "image"),
    "SpectralConv, complex": (lambda: nn.SpectralConv(5, 2, 2, complex_data=True), "z"),
    "STFT, same": (lambda: nn.STFT(16, 4, padding="same"), "x"),
    "ISTFT, same": (lambda: nn.ISTFT(8, 2, padding="same"), "z"),
    "InverseSpectrogram": (lambda: nn.InverseSpectrogram(8, normalized=True), "z"),
    "MelSpectrogram, edited": (lambda: nn.MelSpectrogram(8000, padding="same", **MELKWARGS), "x"),
    "MelScale": (lambda: nn.MelScale(2, n_stft=5), "size"),
    "AmplitudeToDB": (lambda: nn.AmplitudeToDB("magnitude", 10), "image"),
    "MFCC": (lambda: nn.MFCC(8000, 3, melkwargs=MELKWARGS), "x"),
    "MFCC, logarithms": (lambda: nn.MFCC(8000, 3, log_mels=True, melkwargs=MELKWARGS), "x"),
    "ModReLU": (lambda: nn.ModReLU(5), "z"),
    # On inputs where a default decides the result.
    "Angle, tiny": (nn.Angle, "tiny"),
    "Spectrogram, half": (lambda: nn.Spectrogram(16), "half"),
    "AmplitudeToDB, half": (nn.AmplitudeToDB, "half"),
    "AmplitudeToDB, uneven": (lambda: nn.AmplitudeToDB(top_db=20), "uneven_size"),
    "MFCC, uneven": (lambda: nn.MFCC(8000, 3, melkwargs=MELKWARGS), "uneven"),
    "STFT, chop": (lambda: nn.STFT(16, chop=True), "x"),
    "RFFT, chop": (lambda: nn.RFFT(chop=True), "x"),
    "Spectrogram, chop": (lambda: nn.Spectrogram(16, power=0.5, chop=True), "x"),
    "PolarBlock, chop": (lambda: nn.PolarBlock(Gain(), chop=True), "image"),
    "KaldiFbank": (lambda: nn.KaldiFbank(sample_frequency=500, num_mel_bins=4), "x"),
    "MelSpectrogram, float32": (lambda: nn.MelSpectrogram(8000, power=1, **MELKWARGS), "x"),
}
LOSSES = {
    "MultiResolutionSTFTLoss": (
        lambda: nn.MultiResolutionSTFTLoss((16, 15), (4, 5), (12, 15), w_lin_mag=0.5),
        "x y",
    ),
    "MultiResolutionSTFTLoss, mel": (
        lambda: nn.MultiResolutionSTFTLoss([32], [8], [24], rel_floor=1e-3, **MEL),
        "x y lengths",
    ),
    "CompressedSpectralLoss": (lambda: nn.CompressedSpectralLoss(0.3, 16, 4), "x y"),
    "PhaseLoss": (lambda: nn.PhaseLoss(16, 4, 11), "x y lengths"),
    "FocalFrequencyLoss": (lambda: nn.FocalFrequencyLoss(alpha=2, patch_factor=2), "image other"),
    "STFTLoss": (
        lambda: nn.STFTLoss(16, 4, 12, sample_rate=8000, perceptual_weighting=True, output="full"),
        "x y",
    ),
    "STFTLoss, whole": (
        lambda: nn.STFTLoss(16, 4, 11, "hamming", w_phs=0.1, scale_invariance=True),
        "x y lengths",
    ),
    "STFTLoss, edited": (lambda: nn.STFTLoss(16, 4, 16, reduction="none", taper=False), "x y"),
    "SumAndDifferenceSTFTLoss": (lambda: nn.SumAndDifferenceSTFTLoss([16], [4], [13]), "x y"),
    "MultiScaleMelLoss": (lambda: nn.MultiScaleMelLoss(8000, (3, 4), (16, 22), w_mag=1), "x y"),
    "CompressedSpectralLoss, spectra": (nn.CompressedSpectralLoss, "z w"),
    "PhaseLoss, spectra": (lambda: nn.PhaseLoss(rel_floor=0.1), "z w"),
    "MultiResolutionSTFTLoss, complex": (
        lambda: nn.MultiResolutionSTFTLoss(
            [32, 16], [8, 4], [24, 16], w_complex=0.5, reduction="clip", **MEL | {"n_bins": [4, 3]}
        ),
        "x y lengths",
    ),
    "SISDRLoss": (nn.SISDRLoss, "uneven y lengths"),
    "SNRLoss": (lambda: nn.SNRLoss(False, 1e-8, "clip"), "x y"),
    # On inputs where a default decides the result.
    "STFTLoss, scattered": (lambda: nn.STFTLoss(32, 8, 32, floor=0.7), "x y"),
    "STFTLoss, silent": (lambda: nn.STFTLoss(16, 4, 16), "silence y"),
    "MultiScaleMelLoss, scattered": (
        lambda: nn.MultiScaleMelLoss(8000, [8], [32], floor=0.005),
        "x y",
    ),
    "CompressedSpectralLoss, uneven": (lambda: nn.CompressedSpectralLoss(0.3, 16, 4), "uneven y"),
    "PhaseLoss, uneven": (lambda: nn.PhaseLoss(16, 4, 11), "uneven y"),
    "SISDRLoss, silent target": (nn.SISDRLoss, "x muted"),
    "SNRLoss, silent target": (nn.SNRLoss, "x muted"),
    "STFTLoss, loud": (lambda: nn.STFTLoss(16, 4, 16, w_lin_mag=1e-20), "loud y"),
    "MultiScaleMelLoss, by clip": (
        lambda: nn.MultiScaleMelLoss(8000, [4], [16], padding="same", reduction="clip"),
        "x y lengths",
    ),
    "CompressedSpectralLoss, by clip": (
        lambda: nn.CompressedSpectralLoss(0.3, 16, 4, rel_floor=0.01, reduction="clip"),
        "x y lengths",
    ),
}

# What is changed after a layer is built, and so must come from the stored file.
EDITED = {
    "Spectrogram, edited": ["window"],
    "MelSpectrogram, edited": ["window", "filters"],
    "STFTLoss, edited": ["window_0"],
    "ModReLU": ["bias"],
}


def inputs():
    x, y = torch.randn(2, 2, 40)
    image, other = torch.randn(2, 1, 2, 4, 6)
    z = torch.randn(2, 5, 6, dtype=torch.complex64)
    found = {"x": x, "y": y, "image": image, "other": other, "z": z, "size": z.abs()}
    levels = torch.tensor([[1.0], [1e-5]])
    found |= {"w": torch.randn_like(z), "tiny": z * 1e-14, "half": x.abs().half()}
    found |= {"uneven": x * levels, "uneven_size": z.abs() * levels[..., None], "silence": x * 0}
    found |= {"muted": y * torch.tensor([[1.0], [0.0]]), "loud": x * 1e20}
    return {name: t.clone() for name, t in found.items()} | {"lengths": torch.tensor([40, 27])}


def outcome(function, given):
    """The results on a dict of tensors, then the gradients of a fixed projection of them."""
    given = {name: t.clone().requires_grad_(name != "lengths") for name, t in given.items()}
    results = function(given)
    weights = [torch.arange(1, y.numel() + 1).sin().view(y.shape).to(y.dtype) for y in results]
    leaves = [t for t in given.values() if t.requires_grad]
    grads = torch.autograd.grad(results, leaves, weights, allow_unused=True)
    return [t.detach().clone() for t in (*results, *grads) if t is not None]


class Called(torch.nn.Module):
    """A layer of the tables above, as a function of all `inputs`."""

    def __init__(self, name, layer):
        super().__init__()
        self.layer, self.names = layer, (LAYERS | LOSSES)[name][1].split()

    def forward(self, given):
        result = self.layer(*[given[name] for name in self.names])
        return [
            y for y in (result if isinstance(result, tuple) else [result]) if torch.is_tensor(y)
        ]
