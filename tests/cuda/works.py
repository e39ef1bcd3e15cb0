"""The work by which the GPU's route is judged: every public name with its usual options.

A row is named "public name" or "public name, its case". From `f`, which is that name or its peer in
peers.py, and from the `Inputs`, it makes a function and its arguments. Those that need a gradient
come first.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

import torch

import safefft
from bench.steps import training_step

from . import peers


class Limit(NamedTuple):
    """Of a forward and a backward pass at 16×32000."""

    kernel: str
    launches: int
    megabytes: float
    host_time: float  # over the peer's
    waits: int = 0  # for the host, to check a window as torch does; they count as launches
    is_compiled: bool = False  # whether the counts are held under the compiler too


LIMITS = {
    "abs": Limit("Pointwise", 2, 35, 1.3),
    "angle": Limit("Pointwise", 2, 35, 1),
    "to_polar, and back": Limit("Pointwise", 4, 85, 1),
    "fft.irfft": Limit("Transformer", 2, 34, 1.3),
    "stft": Limit("Sweep", 3, 40, 0.8, is_compiled=True),
    "istft": Limit("Sweep", 4, 40, 0.8),
    "istft, a new window each call": Limit("Sweep", 6, 40, 1.2, waits=1),
    "nn.Spectrogram": Limit("Sweep", 3, 35, 0.8),
    "nn.MelSpectrogram": Limit("Sweep", 4, 25, 0.6, is_compiled=True),
    "nn.MFCC": Limit("Sweep", 10, 35, 1),
    "nn.KaldiFbank": Limit("Sweep", 5, 25, 1, is_compiled=True),
    "nn.MultiResolutionSTFTLoss": Limit("Sweep", 7, 120, 0.4, is_compiled=True),
    "nn.MultiScaleMelLoss": Limit("Sweep", 11, 200, 0.6, is_compiled=True),
    "nn.CompressedSpectralLoss": Limit("Sweep", 5, 50, 0.8, is_compiled=True),
    "nn.PhaseLoss": Limit("Sweep", 5, 50, 0.8, is_compiled=True),
}


class Size(NamedTuple):
    clips: int
    samples: int
    side: int  # of an image


TINY = Size(2, 44, 8)  # so that the CPU's arithmetic does not count
QUICK, TRAINING, HUGE = Size(4, 8192, 32), Size(16, 32000, 128), Size(64, 2**18, 256)


def _input(make, needs_gradient=True):
    return cached_property(lambda g: make(g).detach().requires_grad_(needs_gradient))


class Inputs:
    """Each is made when it is first used, and has about as many elements as the clips."""

    def __init__(self, size):
        self.clips, self.samples, self.side = size
        self.count, is_tiny = self.clips * self.samples, size == TINY
        self.n, self.hop = self.framing = (16, 4) if is_tiny else (512, 128)
        self.mel = {"n_fft": 2 * self.n, "hop_length": 2 * self.hop, "n_mels": 3 if is_tiny else 80}
        self.resolutions = [1024, 2048, 512], [120, 240, 50], [600, 1200, 240]
        self.scales = [[k << i for i in range(7)] for k in (5, 32)]
        if is_tiny:
            self.resolutions = [16, 32, 16], [4, 8, 2], [10, 20, 6]
            self.scales = [3] * 7, [16] * 7
        self.modes = min(self.side // 4, 12)

    def rows(self, *shape, dtype=None):
        return torch.randn(max(self.count // math.prod(shape), 2), *shape, dtype=dtype)

    window = _input(lambda g: torch.hann_window(g.n), False)
    wave = _input(lambda g: torch.randn(g.clips, g.samples))
    target = _input(lambda g: torch.randn(g.clips, g.samples), False)
    taps = _input(lambda g: torch.randn(g.clips, g.hop + 1))
    z = _input(lambda g: peers.spectrum(g.wave, g.n, g.hop, g.window))  # (clips, bins, frames)
    w = _input(lambda g: torch.randn_like(g.z))
    x = _input(lambda g: torch.rand_like(g.z.real) * 0.8 + 0.1)
    y = _input(lambda g: torch.rand_like(g.z.real) * 0.8 + 0.1)
    frames = _input(lambda g: g.rows(g.n))
    half = _input(lambda g: g.z.mT)
    image = _input(lambda g: g.rows(4, g.side, g.side))
    other_image = _input(lambda g: torch.randn_like(g.image), False)
    field = _input(lambda g: g.rows(4, g.side, g.side, dtype=torch.complex64))
    half_field = _input(lambda g: torch.fft.rfft2(g.image))
    vectors = _input(lambda g: g.rows(4 * g.n))
    points = _input(lambda g: g.rows(3))
    other_points = _input(lambda g: g.rows(3))
    matrices = _input(lambda g: (a := g.rows(8, 8)[:4096]) + a.mT)


def leaf(x):
    return x.detach().requires_grad_()


def _each(prefix, names, row, case=""):
    return {prefix + name + (case and f", {case}"): row for name in names.split()}


def _clipping(f, g):
    weights = [leaf(x) for x in g.rows(g.count // 16)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return f, weights, 1e9


def _there_and_back(f, g):
    polar = safefft.polar if f is safefft.to_polar else torch.polar
    return lambda z: polar(*f(z)), g.z


def _halved(size, phase):
    return size / 2, phase


def _stft(g):
    """The arguments of torchaudio's functions."""
    return g.window, g.n, g.hop, g.n


F, NORMS = "nn.functional.", "linalg.vector_norm nn.functional.normalize"

# fmt: off
WORKS = {
    **_each("", "abs absolute angle sgn log_abs to_polar sigmoid exp", lambda f, g: (f, g.z)),
    **_each("", "sqrt rsqrt reciprocal log log2 log10 sinc acos arccos asin arcsin wrap_phase "
            "special.exprel signal.unwrap", lambda f, g: (f, g.x)),
    **_each("", "sqrt log reciprocal", lambda f, g: (f, g.z), "complex"),
    **_each("", "atan2 arctan2 hypot div divide true_divide polar", lambda f, g: (f, g.x, g.y)),
    **_each("", "abs_pow compress", lambda f, g: (f, g.z, 0.3)),
    "pow": lambda f, g: (f, g.x, 0.3),
    "div, complex": lambda f, g: (f, g.z, g.w),
    "to_polar, and back": _there_and_back,
    "modulate": lambda f, g: (f, g.z, g.x, g.y),
    "with_magnitude": lambda f, g: (f, g.z, g.x),
    "map_magnitude": lambda f, g: (f, g.z, torch.tanh),
    **_each("nn.", "Abs Angle ToPolar", lambda f, g: (f(), g.z)),
    "nn.Polar": lambda f, g: (f(), g.x, g.y),
    "nn.Compress": lambda f, g: (f(0.3), g.z),
    "nn.ModReLU": lambda f, g: (f(g.z.shape[1]), g.z),
    F + "mod_relu": lambda f, g: (f, g.z, leaf(torch.randn(g.z.shape[1]))),

    **_each("", f"norm linalg.norm {NORMS}", lambda f, g: (f, g.vectors, 2, 1)),
    **_each("", NORMS, lambda f, g: (f, g.vectors, 1, 1), "order 1"),
    **_each("", NORMS, lambda f, g: (f, g.vectors, 3, 1), "order 3"),
    **_each("", NORMS, lambda f, g: (f, g.vectors, 0.5, 1), "order 0.5"),
    **_each("", NORMS, lambda f, g: (f, g.vectors, math.inf, 1), "order inf"),
    **_each("", NORMS, lambda f, g: (f, g.points, 2, 1), "rows of 3"),
    **_each("", NORMS, lambda f, g: (f, g.field, 2, 1), "complex channels"),
    **_each("", NORMS, lambda f, g: (f, leaf(g.wave.flatten()), 2, 0), "one vector"),
    **_each("", NORMS, lambda f, g: (f, leaf(g.vectors.bfloat16()), 2, 1), "bfloat16"),
    **_each("", NORMS, lambda f, g: (f, leaf(g.vectors.double()), 2, 1), "float64"),
    "vector_angle": lambda f, g: (f, g.points, g.other_points),
    "nn.utils.get_total_norm": lambda f, g: (f, list(g.rows(g.count // 16))),
    "nn.utils.clip_grad_norm_": _clipping,
    **_each("linalg.", "map_eigenvalues map_singular_values",
            lambda f, g: (f, g.matrices, torch.tanh)),
    "linalg.principal_eigh": lambda f, g: (lambda a: f(a)[1].square(), g.matrices),

    **_each("fft.", "fft ifft hfft irfft", lambda f, g: (f, g.half)),
    **_each("fft.", "rfft ihfft dct idct fftshift ifftshift", lambda f, g: (f, g.frames)),
    **_each("fft.", "fft2 ifft2", lambda f, g: (f, g.field)),
    **_each("fft.", "rfft2 ihfft2", lambda f, g: (f, g.image)),
    **_each("fft.", "irfft2 hfft2", lambda f, g: (f, g.half_field)),
    **_each("fft.", "fftn ifftn", lambda f, g: (partial(f, dim=(2, 3)), g.field)),
    **_each("fft.", "rfftn ihfftn dctn idctn", lambda f, g: (partial(f, dim=(2, 3)), g.image)),
    **_each("fft.", "irfftn hfftn", lambda f, g: (partial(f, dim=(2, 3)), g.half_field)),
    **_each("fft.", "fftfreq rfftfreq", lambda f, g: (f, g.n)),
    **_each("nn.", "FFT IFFT IRFFT", lambda f, g: (f(), g.half)),
    "nn.RFFT": lambda f, g: (f(), g.frames),
    **_each("legacy.", "fft ifft", lambda f, g: (f, leaf(torch.view_as_real(g.half)), 1)),
    "legacy.rfft": lambda f, g: (f, g.frames, 1),
    "legacy.irfft": lambda f, g: (f, leaf(torch.view_as_real(g.half)), 1, False, True, [g.n]),
    "signal.hilbert": lambda f, g: (f, g.frames),
    "signal.fftconvolve": lambda f, g: (f, g.wave, g.taps),
    "nn.PolarBlock": lambda f, g: (f(_halved), g.image),
    F + "polar_block": lambda f, g: (f, g.image, _halved),
    "nn.FourierUnit": lambda f, g: (f(4, 4), g.image),
    F + "fourier_unit": lambda f, g: (f, g.image, torch.relu),
    "nn.SpectralConv": lambda f, g: (f(4, 4, (g.modes, g.modes)), g.image),
    F + "spectral_conv": lambda f, g: (f, g.image, leaf(torch.randn(4, 4, *[g.modes] * 2, 2))),

    "stft": lambda f, g: (partial(f, window=g.window, return_complex=True), g.wave, *g.framing),
    "istft": lambda f, g: (partial(f, window=g.window), g.z, *g.framing),
    "istft, a new window each call": lambda f, g: (
        lambda z: f(z, *g.framing, window=torch.hann_window(g.n, device=z.device)), g.z),
    "legacy.stft": lambda f, g: (f, g.wave, *g.framing, g.n, g.window),
    "legacy.istft": lambda f, g: (f, leaf(torch.view_as_real(g.z)), *g.framing, g.n, g.window),
    "nn.STFT": lambda f, g: (f(*g.framing), g.wave),
    "nn.ISTFT": lambda f, g: (f(*g.framing), g.z),
    F + "padded_stft": lambda f, g: (f, g.wave, g.window, *g.framing),
    F + "padded_istft": lambda f, g: (f, g.z, g.window, *g.framing),
    "nn.Spectrogram": lambda f, g: (f(g.n, hop_length=g.hop), g.wave),
    F + "spectrogram": lambda f, g: (f, g.wave, 0, *_stft(g), 2.0, False),
    "nn.InverseSpectrogram": lambda f, g: (f(g.n, hop_length=g.hop), g.z),
    F + "inverse_spectrogram": lambda f, g: (f, g.z, None, 0, *_stft(g), False),
    "nn.GriffinLim": lambda f, g: (f(g.n, 2, hop_length=g.hop, rand_init=False), g.x),
    F + "griffinlim": lambda f, g: (f, g.x, *_stft(g), 2.0, 2, 0.99, None, False),
    "nn.MelSpectrogram": lambda f, g: (f(**g.mel), g.wave),
    "nn.MelScale": lambda f, g: (f(g.mel["n_mels"] // 2, n_stft=g.z.shape[1]), g.x),
    "nn.MFCC": lambda f, g: (f(n_mfcc=g.mel["n_mels"] // 2, melkwargs=g.mel), g.wave),
    "nn.KaldiFbank": lambda f, g: (
        f(sample_frequency=g.n * 32, num_mel_bins=g.mel["n_mels"] + 1), g.wave),
    "nn.AmplitudeToDB": lambda f, g: (f(top_db=80), g.x),
    F + "amplitude_to_DB": lambda f, g: (f, g.x, 10, 1e-10, 0, 80),

    "nn.STFTLoss": lambda f, g: (f(*g.framing, g.n), g.wave, g.target),
    "nn.MultiResolutionSTFTLoss": lambda f, g: (f(*g.resolutions), g.wave, g.target),
    "nn.SumAndDifferenceSTFTLoss": lambda f, g: (
        f(*g.resolutions), leaf(g.wave.unflatten(0, (-1, 2))), g.target.unflatten(0, (-1, 2))),
    F + "multi_resolution_stft_loss": lambda f, g: (
        f, g.wave, g.target, *g.resolutions[:2], [*map(torch.hann_window, g.resolutions[2])]),
    "nn.MultiScaleMelLoss": lambda f, g: (f(16000, *g.scales), g.wave, g.target),
    F + "multi_scale_mel_loss": lambda f, g: (f, g.wave, g.target, *peers.mel_scales(*g.scales)),
    "nn.CompressedSpectralLoss": lambda f, g: (f(0.3, *g.framing), g.wave, g.target),
    F + "compressed_spectral_loss": lambda f, g: (f, g.wave, g.target, 0.3, *g.framing, g.window),
    "nn.PhaseLoss": lambda f, g: (f(*g.framing), g.wave, g.target),
    F + "phase_loss": lambda f, g: (f, g.wave, g.target, *g.framing, g.window),
    **_each("nn.", "SISDRLoss SNRLoss", lambda f, g: (f(), g.wave, g.target)),
    "nn.SISDRLoss, a table": lambda f, g: (
        f(reduction="clip"), leaf(g.wave[:, None]), g.target[None, :4]),
    **_each(F, "si_sdr_loss snr_loss", lambda f, g: (f, g.wave, g.target)),
    "nn.FocalFrequencyLoss": lambda f, g: (f(), g.image, g.other_image),
    F + "focal_frequency_loss": lambda f, g: (f, g.image, g.other_image),
}
# fmt: on


class Work(NamedTuple):
    function: Callable  # of the inputs
    inputs: list  # which need a gradient, as the weights do
    weights: list

    def step(self):
        """A forward pass, and a backward pass if there is one."""
        if not self.inputs:
            return self.function
        return training_step(self.function, *self.inputs, weights=self.weights)


def public_name(row):
    return row.partition(",")[0]


def work(row, size=TRAINING, *, of_peer=False):
    """Ours and the peer's have the same inputs and weights."""
    torch.manual_seed(0)
    name = public_name(row)
    function, *args = WORKS[row](
        peers.named(name) if of_peer else attrgetter(name)(safefft), Inputs(size)
    )
    count = sum(getattr(x, "requires_grad", False) for x in args)
    weights = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    rest = args[count:]
    return Work(lambda *inputs: function(*inputs, *rest), args[:count], weights)


def both(row, size):
    return work(row, size), work(row, size, of_peer=True)
