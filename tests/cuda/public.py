"""A call of every public name. Each takes `Given` inputs, whose first dimension is the batch."""

import functools
import importlib
import inspect

import torch

import safefft
from safefft import fft, legacy, linalg, nn, signal
from safefft.nn import functional, utils
from tools.reference import MODULES


class Given:
    """Inputs that all come from x, of shape `(rows, 3, n)`. Each transform has the length n."""

    def __init__(self, n, rows=6):
        self.n, self.hop, self.bins, self.layers = n, n // 4, n // 2 + 1, {}
        self.x, self.other = torch.randn(2, rows, 3, n)
        self.target, self.window = self.other.flatten(1), torch.hann_window(n)
        self.bank = functional.melscale_fbanks(self.bins, 0, 4000, 4, 8000)
        self.weight = torch.randn(1, 2, 2, 40, 2)  # a band by a matrix, and one by an FFT

    z = property(lambda self: torch.complex(self.x, self.x.flip(-1)))
    size = property(lambda self: self.x * self.x)
    wave = property(lambda self: self.x.flatten(1))
    half = property(lambda self: self.z[..., : self.bins])
    spectrum = property(lambda self: self.half.mT)
    powers = property(lambda self: self.size[..., : self.bins].mT)
    exact = property(lambda self: self.powers.double())  # Griffin-Lim amplifies round-off

    def layer(self, kind, *args, **options):
        """Built on the first call, as a model's layers are built before it is captured."""
        if kind not in self.layers:
            self.layers[kind] = kind(*args, **options).eval()
        return self.layers[kind]

    def loss(self, kind, *args, **options):
        return self.layer(kind, *args, reduction="clip", **options)(self.wave, self.target)


def outcome(call, given):
    """The result, as real numbers, and the gradient by x of half its squared norm."""
    given.x.requires_grad_()
    y = call(given)
    y = torch.view_as_real(y.resolve_conj()) if y.is_complex() else y
    if not y.requires_grad:
        return (y,)
    return y.detach(), *torch.autograd.grad(y, given.x, y.detach() if y.ndim else None)


def _fourier(kind, suffix):
    def call(g):
        function = getattr(fft, kind + suffix)
        x = g.half if kind in ("irfft", "hfft") else g.x
        return function(x, (3, g.n), (1, 2)) if suffix else function(x, g.n)

    return call


def _cosine(name):
    dim = (1, 2) if name.endswith("n") else -1
    return lambda g: torch.cat([getattr(fft, name)(g.x, k, None, dim) for k in (1, 2, 3, 4)], 1)


def _stream(g):
    layer = g.layer(nn.STFT, g.n, g.hop, center=False)
    frames, _ = layer.step(g.wave[:, : 3 * g.hop])
    return torch.cat([layer.inverse(layer(g.wave), 3 * g.n), layer.inverse_step(frames)[0]], 1)


def _clipped(g):
    weight = torch.nn.Parameter(g.x.detach())
    weight.grad = g.x.detach() * 2
    return utils.clip_grad_norm_([weight], 1.0)


def _stereo(x):
    return torch.stack([x, x.flip(1)], 1)


def _each(module, names, arguments):
    prefix = module.__name__.removeprefix("safefft.").removeprefix("safefft")
    return {
        f"{prefix}.{name}".lstrip("."): lambda g, name=name: getattr(module, name)(*arguments(g))
        for name in names.split()
    }


_CLIPS = {"reduction": "clip"}

# fmt: off
TRANSFORMS = {
    **{f"fft.{kind}{suffix}": _fourier(kind, suffix)
       for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for suffix in ("", "2", "n")},
    **{f"fft.{name}": _cosine(name) for name in ("dct", "idct", "dctn", "idctn")},
    "stft": lambda g: safefft.stft(g.wave, g.n, window=g.window),
    "istft": lambda g: safefft.istft(g.spectrum, g.n, window=g.window),
    "signal.hilbert": lambda g: signal.hilbert(g.x),
    "signal.fftconvolve": lambda g: signal.fftconvolve(g.x, g.other),
    **_each(legacy, "fft ifft", lambda g: (torch.view_as_real(g.z), 1)),
    "legacy.rfft": lambda g: legacy.rfft(g.x, 1, onesided=False),
    "legacy.irfft": lambda g: legacy.irfft(torch.view_as_real(g.half), 1, signal_sizes=[g.n]),
    "legacy.stft": lambda g: legacy.stft(g.wave, g.n, window=g.window),
    "legacy.istft": lambda g: legacy.istft(torch.view_as_real(g.spectrum), g.n, window=g.window),
    "nn.FFT": lambda g: g.layer(nn.FFT, chop=True)(g.x),
    "nn.IFFT": lambda g: g.layer(nn.IFFT)(g.z),
    "nn.RFFT": lambda g: g.layer(nn.RFFT, chop=True)(g.x),
    "nn.IRFFT": lambda g: g.layer(nn.IRFFT, s=g.n)(g.half),
    "nn.STFT": _stream,
    "nn.ISTFT": lambda g: g.layer(nn.ISTFT, g.n, synthesis_window="sine")(g.spectrum),
    "nn.Spectrogram": lambda g: g.layer(nn.Spectrogram, g.n)(g.wave),
    "nn.InverseSpectrogram": lambda g: g.layer(nn.InverseSpectrogram, g.n)(g.spectrum),
    "nn.MelSpectrogram": lambda g: g.layer(nn.MelSpectrogram, 8000, g.n, n_mels=4)(g.wave),
    "nn.MFCC": lambda g: g.layer(nn.MFCC, 8000, 3, melkwargs={"n_fft": g.n, "n_mels": 5})(g.wave),
    "nn.KaldiFbank": lambda g: g.layer(nn.KaldiFbank, frame_length=4, num_mel_bins=4)(g.wave),
    "nn.GriffinLim": lambda g: g.layer(nn.GriffinLim, g.n, 1, rand_init=False).double()(g.exact),
    "nn.PolarBlock": lambda g: g.layer(nn.PolarBlock, dim=-1)(g.x),
    "nn.FourierUnit": lambda g: g.layer(nn.FourierUnit, 1, 2)(g.x[:, None]),
    "nn.SpectralConv": lambda g: g.layer(nn.SpectralConv, 1, 2, (1, 40))(g.x[:, None]),
    "nn.STFTLoss": lambda g: g.loss(
        nn.STFTLoss, g.n, g.hop, g.n, w_phs=0.1, sample_rate=8000, perceptual_weighting=True),
    "nn.MultiResolutionSTFTLoss": lambda g: g.loss(
        nn.MultiResolutionSTFTLoss, [g.n], [g.hop], [g.n]),
    "nn.SumAndDifferenceSTFTLoss": lambda g: g.layer(
        nn.SumAndDifferenceSTFTLoss, [g.n], [g.hop], [g.n], **_CLIPS
    )(_stereo(g.wave), _stereo(g.target)),
    "nn.MultiScaleMelLoss": lambda g: g.loss(nn.MultiScaleMelLoss, 8000, [4], [g.n]),
    "nn.CompressedSpectralLoss": lambda g: g.loss(nn.CompressedSpectralLoss, 0.3, g.n, g.hop),
    "nn.PhaseLoss": lambda g: g.loss(nn.PhaseLoss, g.n, g.hop),
    "nn.FocalFrequencyLoss": lambda g: g.layer(nn.FocalFrequencyLoss)(
        g.x[:, None], g.other[:, None]),
    **_each(functional, "padded_stft", lambda g: (g.wave, g.window, g.n)),
    **_each(functional, "padded_istft", lambda g: (g.spectrum, g.window, g.n)),
    **_each(functional, "spectrogram", lambda g: (g.wave, 0, g.window, g.n, g.hop, g.n, 1, False)),
    **_each(functional, "inverse_spectrogram",
            lambda g: (g.spectrum, None, 0, g.window, g.n, g.hop, g.n, False)),
    **_each(functional, "griffinlim",
            lambda g: (g.exact, g.window, g.n, g.hop, g.n, 2, 1, 0.5, None, False)),
    **_each(functional, "polar_block", lambda g: (g.x,)),
    **_each(functional, "fourier_unit", lambda g: (g.x[:, None], torch.tanh)),
    **_each(functional, "spectral_conv", lambda g: (g.x[:, None], g.weight)),
    **_each(functional, "focal_frequency_loss", lambda g: (g.x[:, None], g.other[:, None])),
    "nn.functional.multi_resolution_stft_loss": lambda g: functional.multi_resolution_stft_loss(
        g.wave, g.target, [g.n], [g.hop], [g.n], **_CLIPS),
    "nn.functional.multi_scale_mel_loss": lambda g: functional.multi_scale_mel_loss(
        g.wave, g.target, [g.bank], [g.n], **_CLIPS),
    "nn.functional.compressed_spectral_loss": lambda g: functional.compressed_spectral_loss(
        g.wave, g.target, 0.3, g.n, g.hop, **_CLIPS),
    "nn.functional.phase_loss": lambda g: functional.phase_loss(
        g.wave, g.target, g.n, g.hop, **_CLIPS),
}

OTHERS = {
    **_each(safefft, "abs absolute angle sgn log_abs sqrt rsqrt reciprocal log log2 log10 exp "
            "sigmoid "
            "sinc norm", lambda g: (g.z,)),
    **_each(safefft, "acos arccos asin arcsin wrap_phase", lambda g: (g.x.tanh(),)),
    **_each(safefft, "atan2 arctan2 hypot div divide true_divide polar vector_angle",
            lambda g: (g.x, g.other)),
    **_each(safefft, "abs_pow compress pow", lambda g: (g.z, 0.3)),
    **_each(safefft, "modulate", lambda g: (g.z, g.x, g.other)),
    **_each(safefft, "with_magnitude", lambda g: (g.z, g.size)),
    **_each(safefft, "map_magnitude", lambda g: (g.z, torch.tanh)),
    "to_polar": lambda g: torch.stack(safefft.to_polar(g.z)),
    **_each(fft, "fftshift ifftshift", lambda g: (g.x,)),
    **_each(fft, "fftfreq rfftfreq", lambda g: (g.n,)),
    **_each(signal, "unwrap", lambda g: (g.x,)),
    **_each(safefft.special, "exprel", lambda g: (g.z,)),
    **_each(linalg, "norm vector_norm", lambda g: (g.x, 2, -1)),
    **_each(linalg, "map_eigenvalues map_singular_values", lambda g: (g.x[..., :3], torch.tanh)),
    "linalg.principal_eigh": lambda g: linalg.principal_eigh(g.x[..., :3])[0],
    **{f"nn.{name}": lambda g, name=name: g.layer(getattr(nn, name))(g.z)
       for name in ("Abs", "Angle", "Compress")},
    "nn.ToPolar": lambda g: torch.stack(g.layer(nn.ToPolar)(g.z)),
    "nn.Polar": lambda g: g.layer(nn.Polar)(g.x, g.other),
    "nn.ModReLU": lambda g: g.layer(nn.ModReLU, 3)(g.z),
    "nn.AmplitudeToDB": lambda g: g.layer(nn.AmplitudeToDB, top_db=20)(g.size),
    "nn.MelScale": lambda g: g.layer(nn.MelScale, 4, n_stft=g.bins)(g.powers),
    "nn.SISDRLoss": lambda g: g.loss(nn.SISDRLoss),
    "nn.SNRLoss": lambda g: g.loss(nn.SNRLoss),
    **_each(functional, "si_sdr_loss snr_loss", lambda g: (g.wave, g.target)),
    **_each(functional, "amplitude_to_DB", lambda g: (g.size, 10, 1e-10, 0, 20)),
    **_each(functional, "mod_relu", lambda g: (g.z, g.other[0, :, 0])),
    **_each(functional, "normalize", lambda g: (g.x,)),
    **_each(utils, "get_total_norm", lambda g: ([g.x.detach(), g.other],)),
    "nn.utils.clip_grad_norm_": _clipped,
}
# fmt: on

CALLS = TRANSFORMS | OTHERS

# These are no part of a training step: tools, and tables that are made on the host for a layer.
NOT_IN_A_STEP = {
    *("NonFiniteError", "backend", "patch", "trace", "why_no_grad"),
    *("testing.assert_safe", "testing.hard_inputs"),
    *("nn.functional.create_dct", "nn.functional.melscale_fbanks"),
}


@functools.cache
def public_names():
    modules = {path: importlib.import_module("safefft" + path) for path in MODULES}
    return {
        f"{path}.{name}".lstrip(".")
        for path, module in modules.items()
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }


def step_of(name, n):
    """A forward and a backward pass, which raises a KeyError for a name that has no row."""
    return functools.partial(outcome, CALLS[name], Given(n))


EACH_NAME = sorted(public_names() - NOT_IN_A_STEP)
