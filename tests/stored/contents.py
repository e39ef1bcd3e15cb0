"""What a release stores. An entry never changes once a release has written it."""

import torch

import safefft
from safefft import nn


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(()))

    def forward(self, magnitude, phase):
        return magnitude * self.gain, phase + self.gain


def with_edited_window(layer):
    layer.window.mul_(torch.linspace(1, 2, len(layer.window)))
    return layer


MEL = {"scale": "mel", "n_bins": 4, "sample_rate": 8000}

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
    "Spectrogram, edited": (lambda: with_edited_window(nn.Spectrogram(16, power=None)), "x"),
    "MelSpectrogram": (lambda: nn.MelSpectrogram(8000, 32, n_mels=4, norm="slaney").half(), "x"),
    "GriffinLim": (lambda: nn.GriffinLim(8, 2, rand_init=False), "size"),
    "PolarBlock": (lambda: nn.PolarBlock(Gain(), norm="ortho"), "image"),
    "FourierUnit": (lambda: nn.FourierUnit(2, 3).eval(), "image"),
    "SpectralConv": (lambda: nn.SpectralConv(2, 3, (2, 3), bias=True), "image"),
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
}


def inputs():
    x, y = torch.randn(2, 2, 40)
    image, other = torch.randn(2, 1, 2, 4, 6)
    z = torch.randn(2, 5, 6, dtype=torch.complex64)
    found = {"x": x, "y": y, "image": image, "other": other, "z": z, "size": z.abs()}
    return {name: t.clone() for name, t in found.items()} | {"lengths": torch.tensor([40, 27])}


class Modules(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.members = torch.nn.ModuleList(build() for build, _ in table.values())
        self.arguments = [names.split() for _, names in table.values()]

    def forward(self, given):
        pairs = zip(self.members, self.arguments, strict=True)
        results = [member(*[given[name] for name in names]) for member, names in pairs]
        return [y for ys in results for y in (ys if isinstance(ys, tuple) else [ys])]


class Functions(torch.nn.Module):
    def forward(self, given):
        z, size = given["z"][0, :2, :4], given["size"][0, :2, :4]
        x, signal, window = given["x"][:, :4], given["y"], torch.hann_window(8)
        unary = [safefft.abs, safefft.angle, safefft.sgn, safefft.log_abs]
        transforms = [
            getattr(safefft.fft, kind + suffix)(x if kind in ("rfft", "ihfft") else z)
            for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
            for suffix in ("", "2", "n")
        ]
        return [
            *[function(t) for function in unary for t in (z, x)],
            *[function(t) for function in (safefft.sqrt, safefft.log) for t in (z, size)],
            *[function(x, size) for function in (safefft.atan2, safefft.hypot, safefft.polar)],
            *[safefft.pow(t, p) for t in (z, size) for p in (0.3, -2, x)],
            *[safefft.div(a, b) for a, b in ((x, size), (z, size), (x, z))],
            *safefft.to_polar(z, eps=size),
            safefft.abs_pow(z, 0.3),
            safefft.compress(z, 0.3),
            safefft.modulate(z, size, x),
            safefft.with_magnitude(z, size),
            safefft.wrap_phase(x * 9),
            *[safefft.linalg.vector_norm(z, order, 1) for order in (2, 0.5, torch.inf)],
            *[safefft.nn.functional.normalize(x, order) for order in (1, 2)],
            *transforms,
            safefft.stft(signal, 8, window=window, pad_end=True),
            safefft.istft(given["z"], 8, window=window),
            safefft.legacy.irfft(safefft.legacy.rfft(x, 1), 1),
            safefft.legacy.ifft(safefft.legacy.fft(torch.view_as_real(z), 2), 1),
        ]


PROGRAMS = {
    "functions": Functions,
    "layers": lambda: Modules(LAYERS),
    "losses": lambda: Modules(LOSSES),
}


def outcome(function, given):
    """The results on a dict of tensors, then the gradients of a fixed projection of them."""
    given = {name: t.clone().requires_grad_(name != "lengths") for name, t in given.items()}
    results = function(given)
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    weights = [torch.arange(1, y.numel() + 1).sin().view(y.shape).to(y.dtype) for y in results]
    leaves = [t for t in given.values() if t.requires_grad]
    grads = torch.autograd.grad(results, leaves, weights, allow_unused=True)
    return [t.detach().clone() for t in (*results, *grads) if t is not None]


def layer_outcome(name, layer, given):
    names = (LAYERS | LOSSES)[name][1].split()
    return outcome(lambda given: layer(*[given[name] for name in names]), given)
