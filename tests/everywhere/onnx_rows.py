"""A call of every public function and layer, in groups that are each exported as one model."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import hann_window as hann

import safefft
from safefft import fft, legacy, linalg, nn, signal
from safefft.nn import functional

from ..nn.catalog import mod_relu


def on_x(f, x):
    return f(x)


def on_z(f, z):
    return f(z)


def lengths_of(x):
    """They follow from the values, so that they are no constants in the graph."""
    return 30 + (x > 0).sum(-1) // 2


class Row(NamedTuple):
    target: Any  # a public function, or an instance of a public layer
    call: Callable = on_x  # takes the target, and then some of its group's tensors by name

    @property
    def name(self):
        return getattr(self.target, "__name__", type(self.target).__name__)

    @property
    def tensors(self):
        parameters = [*inspect.signature(self.call).parameters.values()][1:]
        return [p.name for p in parameters if p.default is p.empty]


class Group(NamedTuple):
    rows: list[Row]
    inputs: Callable  # gives a list, with the example for the export first
    unpack: Callable = lambda x: {"x": x}  # from an input to the tensors that rows name
    dynamic: tuple[int, ...] = ()


def each(targets, call=on_x):
    return [Row(target, call) for target in targets]


def noise(*shapes, scales=(0, 1e-15, 1e15), dtype=torch.float32):
    """At each shape; and at the first, silent, tiny and huge, with squares still in range."""

    def inputs():
        first, *others = [torch.randn(shape, dtype=dtype) for shape in shapes]
        return [first, *others, *[first * scale + 0.0 for scale in scales]]

    return inputs


def numbers():
    """Rows of real parts, imaginary parts, other numbers and angles."""
    inputs = noise((4, 9), scales=(0, 1e-30, 1e-8, 1e-7, 1e-3, 30, 1e30))()
    for x in inputs[1:]:
        x[3] = inputs[0][3] * 5
    axes = [[-1, -1, 0, 0, 1, 0, -0.0, 3, 1], [0, -0.0, 0, -2, 0, 2, 0, 3, 1], range(9), range(9)]
    return [*inputs, torch.tensor(axes)]


def parts(x):
    return {"z": torch.complex(x[0], x[1]), "x": x[0], "y": x[2], "t": x[3], "size": x[0].abs()}


def planes(x):
    return {"x": x, "z": torch.complex(x, x.flip(0))}


def there_and_back(stft, x):
    return stft.inverse(stft(x), x.shape[-1])


def spectra(x):
    """Of 9 bins and 6 frames."""
    bins = x[:, :54].reshape(2, 9, 6)
    return planes(bins) | {"x": x, "size": bins.abs()}


# fmt: off
MAGNITUDES = [
    *each([safefft.abs, safefft.angle, safefft.sgn, safefft.log_abs, nn.Abs(), nn.Angle()], on_z),
    *each([safefft.abs, safefft.angle, safefft.sgn, safefft.log_abs, nn.Compress()]),
    *each([safefft.hypot, safefft.atan2, safefft.div], lambda f, x, y: f(x, y)),
    *each([safefft.to_polar, nn.ToPolar()], lambda f, z: f(z).magnitude),
    *each([safefft.to_polar, nn.ToPolar()], lambda f, z: f(z).phase),
    *each([safefft.polar, nn.Polar()], lambda f, size, t: f(size, t)),
    *each([safefft.abs_pow, safefft.compress], lambda f, z: f(z, 0.3)),
    Row(safefft.abs_pow, lambda f, z: f(z, 2)),
    Row(safefft.abs_pow, lambda f, z: f(z, 1 / 0.3)),
    Row(safefft.modulate, lambda f, z, t: f(z, t.cos(), t)),
    Row(safefft.with_magnitude, lambda f, z, y: f(z, y)),
    Row(safefft.modulate, lambda f, z, t: f(z, safefft.polar(t.cos(), t), t)),
    Row(safefft.exp, lambda f, z: f(safefft.sgn(z))),
    Row(safefft.map_magnitude, lambda f, z: f(z, lambda r: r / (1 + r))),
    Row(safefft.map_magnitude, lambda f, z: f(z, lambda r: safefft.polar(r.tanh(), r.tanh()))),
    Row(safefft.wrap_phase, lambda f, t: f(t)),
    Row(mod_relu(), lambda f, z: f(z[:5].view(1, 5))),
    Row(functional.mod_relu, lambda f, x: f(x, -0.5)),
]

REAL_FUNCTIONS = [
    *each([safefft.sqrt, safefft.rsqrt, safefft.log, safefft.log2, safefft.log10],
          lambda f, size: f(size)),
    *each([safefft.reciprocal, safefft.sinc, safefft.sigmoid, safefft.special.exprel]),
    *each([safefft.asin, safefft.acos], lambda f, y: f(y.clamp(-1.0, 1.0))),
    *[Row(safefft.pow, lambda f, size, p=p: f(size, p)) for p in (0.3, -0.7, 3, -2)],
    Row(safefft.pow, lambda f, size, t: f(size, t / 20)),
    Row(signal.unwrap, lambda f, t: f(t)),
    Row(nn.AmplitudeToDB(top_db=30), lambda f, size: f(size[None])),
    Row(functional.amplitude_to_DB, lambda f, size: f(size, 20, 1e-5, 0.5)),
]

NORMS = [
    *each([safefft.norm, linalg.norm, linalg.vector_norm]),
    *[Row(linalg.vector_norm, lambda f, z, p=p: f(z, p)) for p in (2, 3)],
    Row(functional.normalize, lambda f, x: f(x, dim=0)),
    Row(functional.normalize, lambda f, z: f(z, 1, dim=0)),
    Row(safefft.vector_angle, lambda f, x, y: f(x, y)),
    Row(safefft.vector_angle, lambda f, z, y: f(z, y)),
]

FIXED_SIZES = [
    *each([fft.rfft, fft.ihfft, fft.rfft2, fft.irfft, fft.dct, nn.RFFT()]),
    *each([fft.fft, fft.ifft, fft.hfft, fft.fft2, fft.irfft2], on_z),
    *each([nn.FFT(), nn.IFFT(), nn.IRFFT()], on_z),
    *each([fft.rfftn, fft.ihfftn, fft.dctn, fft.idctn], lambda f, x: f(x, s=(16,), dim=(1,))),
    *each([fft.fftn, fft.ifftn, fft.irfftn, fft.hfftn], lambda f, z: f(z, (5,), (0,), "ortho")),
    Row(fft.ihfft2, lambda f, x: f(x, norm="forward")),
    Row(fft.hfft2, lambda f, z: f(z, (6, 7))),
    Row(fft.ifft2, lambda f, z: f(z, (6, 141), norm="forward", centered=True)),
    *each([legacy.fft, legacy.ifft, legacy.irfft], lambda f, z: f(torch.view_as_real(z), 1)),
    Row(legacy.rfft, lambda f, x: f(x, 1, onesided=False)),
    *[Row(fft.dct, lambda f, x, type=type: f(x, type, norm="ortho")) for type in (1, 4)],
    Row(signal.fftconvolve, lambda f, x: f(x, torch.complex(*x[:, :2, :5]), "same", (1, 2))),
    Row(functional.spectral_conv, lambda f, x: f(x, torch.arange(560.0).view(7, 1, 40, 2))),
    Row(functional.polar_block, lambda f, x: f(x, lambda size, phase: (size / 2, -phase), -1)),
    Row(functional.fourier_unit, lambda f, x: f(x[None], torch.relu)),
]

# The other inputs are shorter and longer than a given length, and than a layer's modes.
DYNAMIC_SIZES = [
    Row(fft.rfft, lambda f, x: f(x, 30)),
    Row(fft.ifft, lambda f, z: f(z, 12, 2, centered=True)),
    Row(fft.fft, lambda f, z: f(z, centered=True)),
    Row(fft.idct, lambda f, x: f(x, 1, norm="ortho")),
    Row(signal.fftconvolve, lambda f, x: f(x, torch.arange(9.0), "valid")),
    *each([nn.SpectralConv(3, 2, (4, 40), bias=True), nn.FourierUnit(3, 4), nn.PolarBlock()]),
]

LONG = [
    Row(signal.fftconvolve, lambda f, x: f(x, x[:, :999])),
    Row(signal.hilbert, lambda f, x: f(x[:, :48000])),
    Row(fft.fft, lambda f, x: f(x[:, :100003])),
    Row(fft.dct, lambda f, x: f(x[:, :48000], 4)),
    Row(fft.idct, lambda f, x: f(x[:, :1031])),
    Row(nn.STFT(1536), lambda f, x: there_and_back(f, x[:, :20000])),
]

DYNAMIC_LENGTHS = [
    *each([signal.hilbert, fft.dct, nn.KaldiFbank(sample_frequency=1000, num_mel_bins=4)]),
    Row(nn.STFT(1100, 500), there_and_back),
    Row(safefft.stft, lambda f, x: f(x[:, None], 64, window=hann(64), center=False, pad_end=True)),
]

SHORT_TIME = [
    *[Row(safefft.stft, lambda f, x, mode=mode: f(x, 15, 4, window=hann(15), pad_mode=mode))
      for mode in ("constant", "replicate", "circular")],
    Row(safefft.stft, lambda f, x: f(x[None], 8, 11, window=hann(8), center=False)),
    Row(safefft.stft, lambda f, x: f(x[0], 12, 3, 7, hann(7), False, align_to_window=True)),
    Row(safefft.stft, lambda f, z: f(z, 4, window=hann(4), normalized=True)),
    Row(safefft.istft, lambda f, z: f(z, 17, 4, window=hann(17), length=26)),
    Row(safefft.istft, lambda f, z: f(z[..., :2], 16, 3, window=hann(16) + 1, center=False,
                                      length=30)),
    Row(safefft.istft, lambda f, z: f(z, 9, 3, window=hann(9), return_complex=True)),
    Row(legacy.stft, lambda f, x: f(x, 8, window=hann(8))),
    Row(legacy.istft, lambda f, z: f(torch.view_as_real(z), 16, window=hann(16))),
    Row(functional.padded_stft, lambda f, x: f(x, hann(8), 8)),
    Row(functional.padded_istft, lambda f, z: f(z, hann(16), 16)),
    Row(nn.STFT(8, 2, padding="same")),
    Row(nn.ISTFT(16, center=False, synthesis_window=hann(16) * (torch.arange(16) > 7)), on_z),
    *each([nn.ISTFT(16, padding="same"), nn.InverseSpectrogram(16, 16, 4, normalized=True)], on_z),
    Row(functional.inverse_spectrogram, lambda f, z: f(z, 14, 0, hann(16), 16, 4, 16, False)),
]

FEATURES = [
    *each([nn.Spectrogram(16), nn.MFCC(8000, 3, melkwargs={"n_fft": 16, "n_mels": 4})]),
    Row(nn.KaldiFbank(sample_frequency=1000, num_mel_bins=4, snip_edges=False, use_energy=True)),
    *each([nn.STFT(16), nn.MFCC(8000, 3, melkwargs={"n_fft": 16, "n_mels": 4}),
           nn.KaldiFbank(sample_frequency=1000, num_mel_bins=4, subtract_mean=True)],
          lambda f, x: f(x, lengths_of(x))),
    Row(nn.STFT(16), lambda f, x: f.inverse(f(x, lengths_of(x)), lengths=lengths_of(x))),
    Row(functional.spectrogram, lambda f, x: f(x, 1, hann(8), 8, 3, 8, 1, True)),
    *each([nn.MelScale(3, n_stft=9), nn.GriffinLim(16, 2, rand_init=False)],
          lambda f, size: f(size)),
    Row(functional.griffinlim, lambda f, size: f(size, hann(16), 16, 4, 16, 1, 0, 0, None, False)),
    Row(functional.melscale_fbanks, lambda f, size: size.mT @ f(9, 0, 4000, 3, 8000)),
    Row(functional.create_dct, lambda f, size: size.mT @ f(4, 9, "ortho")),
]

LOSSES = each(
    [nn.SISDRLoss(), nn.SNRLoss(), functional.si_sdr_loss, functional.snr_loss,
     functional.phase_loss, nn.PhaseLoss(32, 8, 21), nn.STFTLoss(32, 8, 21, taper=False)],
    lambda f, x: f(x[0], x[1]),
)

IN_DOUBLE = [
    Row(nn.STFT(400, 160).double(), there_and_back),
    *each([nn.MelSpectrogram(8000, 64, n_mels=8).double(), fft.dct]),
]

GROUPS = {
    "magnitudes": Group(MAGNITUDES, numbers, parts),
    "real functions": Group(REAL_FUNCTIONS, numbers, parts),
    "norms": Group(NORMS, numbers, parts),
    "fixed sizes": Group(FIXED_SIZES, noise((2, 7, 101)), planes),
    "dynamic sizes": Group(
        DYNAMIC_SIZES, noise((2, 3, 16, 24), (1, 3, 21, 45), (3, 3, 5, 6), (1, 3, 2, 3)), planes,
        dynamic=(0, 2, 3),
    ),
    "long": Group(LONG, noise((1, 480000), scales=())),
    "dynamic lengths": Group(
        DYNAMIC_LENGTHS, noise((2, 3000), (1, 48017), (3, 256), (1, 40)), dynamic=(0, 1)
    ),
    "short-time": Group(SHORT_TIME, noise((2, 61)), spectra),
    "features": Group(FEATURES, noise((2, 61)), spectra),
    "losses": Group(LOSSES, noise((2, 2, 110))),
    "float64": Group(IN_DOUBLE, noise((2, 1001), dtype=torch.float64)),
}
# fmt: on
