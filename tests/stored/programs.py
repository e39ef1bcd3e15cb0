"""Calls of every public function, for a release to export. Each takes some of `inputs` by name."""

import inspect

import torch

import safefft
from safefft import fft, legacy, linalg, signal
from safefft.nn import functional


def magnitudes_and_phases(z, size, x):
    z, size, x = z[0, :2, :4], size[0, :2, :4], x[:, :4]
    unary = safefft.abs, safefft.angle, safefft.sgn, safefft.log_abs
    return [
        *[function(t) for function in unary for t in (z, x)],
        *[function(x, size) for function in (safefft.atan2, safefft.hypot, safefft.polar)],
        *safefft.to_polar(z, eps=size),
        *[function(t, 0.3) for function in (safefft.abs_pow, safefft.compress) for t in (z, x)],
        safefft.modulate(z, size, x),
        safefft.with_magnitude(z, size),
        safefft.wrap_phase(x * 9),
    ]


def arithmetic(z, size, x):
    z, size, x = z[0, :2, :4], size[0, :2, :4], x[:, :4]
    logarithms = safefft.log, safefft.log2, safefft.log10
    unary = safefft.sqrt, safefft.rsqrt, safefft.reciprocal, safefft.sinc, *logarithms
    return [
        *[function(t) for function in unary for t in (z, size)],
        *[safefft.pow(t, p) for t in (z, size) for p in (0.3, -2, 3, x)],
        *[safefft.div(a, b) for a, b in ((x, size), (z, size), (x, z), (x, 3))],
    ]


def whole_functions(z, x):
    z, x = z[0, :2, :4], x[:, :4]
    return [
        *[function(x.tanh()) for function in (safefft.asin, safefft.acos)],
        *[function(t) for function in (safefft.sigmoid, safefft.special.exprel) for t in (z, x)],
        safefft.map_magnitude(z, torch.tanh),
        safefft.vector_angle(x, x.flip(0)),
    ]


def under_the_default_eps(tiny):
    return [safefft.angle(tiny), safefft.log_abs(tiny), safefft.div(tiny.real, tiny.imag)]


def norms(z, x):
    return [
        *[linalg.vector_norm(z, order, 1) for order in (2, 1, 3, 0.5, -1, torch.inf)],
        *[functional.normalize(x, order) for order in (1, 2)],
        safefft.norm(z),
        linalg.norm(x),
    ]


def matrices(z, x):
    return [
        linalg.map_eigenvalues(z[..., :5], torch.tanh),
        linalg.map_singular_values(z, torch.tanh),
        linalg.map_singular_values(x.view(2, 8, 5), torch.tanh),
        linalg.principal_eigh(z[..., :5], 2)[0],
        linalg.principal_eigh(z[..., :5])[1].abs(),  # its sign depends on the LAPACK
    ]


def transforms(z, x):
    z, x = z[0, :3, :4], x[:, :6]
    return [
        *[
            getattr(fft, kind + suffix)(x if kind in ("rfft", "ihfft") else z)
            for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
            for suffix in ("", "2", "n")
        ],
        fft.fft2(z, centered=True),
        fft.ifft(z, 7, centered=True),
        *[function(x, type) for function in (fft.dct, fft.idct) for type in (1, 2, 3, 4)],
        *[function(x, norm="ortho") for function in (fft.dctn, fft.idctn)],
        legacy.irfft(legacy.rfft(x, 1), 1),
        legacy.ifft(legacy.fft(torch.view_as_real(z), 2), 1),
        signal.hilbert(x),
        signal.fftconvolve(x, z[0], "same"),
        signal.unwrap(x * 4),
    ]


def short_time_transforms(z, size, x):
    window = torch.hann_window(8)
    return [
        safefft.stft(x, 8, window=window, pad_end=True),
        safefft.stft(x, 8, window=x[0, :8], onesided=False),
        safefft.istft(z, 8, window=window),
        legacy.istft(legacy.stft(x, 8, window=window), 8, window=window),
        functional.padded_istft(functional.padded_stft(x, window, 8), window, 8),
        functional.spectrogram(x, 1, window, 8, 3, 8, 0.5, True),
        functional.inverse_spectrogram(z, 14, 0, window, 8, 3, 8, False),
        functional.griffinlim(size, window, 8, 4, 8, 2, 1, 0.5, None, False),
    ]


def features(z, size, image):
    bank = functional.melscale_fbanks(5, 0, 4000, 2, 8000) @ functional.create_dct(2, 2, "ortho")
    weight = torch.arange(48.0).cos().view(2, 3, 2, 2, 2)
    return [
        functional.amplitude_to_DB(size, 20, 1e-5, 0.5, 12),
        size.mT @ bank,
        functional.mod_relu(z, size[0, :, 0] - 1),
        functional.polar_block(image, lambda magnitude, phase: (magnitude / 2, phase)),
        functional.fourier_unit(image, torch.tanh),
        functional.spectral_conv(image, weight),
    ]


def loss_functions(x, y, image, other):
    bank = functional.melscale_fbanks(9, 0, 4000, 3, 8000)
    return [
        functional.multi_resolution_stft_loss(x, y, [16], [4], [12], mag_distance="L2"),
        functional.multi_scale_mel_loss(x, y, [bank], [16], padding="same"),
        functional.compressed_spectral_loss(x, y, 0.5, 16, 4),
        functional.phase_loss(x, y, 16, 4, 11),
        functional.focal_frequency_loss(image, other),
        functional.si_sdr_loss(x, y),
        functional.snr_loss(x, y),
    ]


def options(z, x, image):
    window, bank = torch.hann_window(8), functional.melscale_fbanks(5, 0, 4000, 2, 8000)
    return [
        fft.rfft(x, chop=True),
        fft.fft2(z, chop=True),
        fft.irfft2(z, (5, 7)),
        safefft.stft(x, 8, window=window, padding="same", chop=True),
        safefft.istft(z, 8, window=window, padding="same"),
        functional.spectrogram(x, 0, window, 8, 2, 8, 2, False, filters=bank),
        signal.fftconvolve(x, x[:1, :3]),
        safefft.map_magnitude(z, lambda r: r * r / (r + image[0, 0, 0, 0].abs())),
        safefft.vector_angle(z, z.flip(0)),
    ]


def fields(z, x):
    z, x = z[0, :2, :4], x[:, :4]
    return [safefft.exp(z), safefft.modulate(z, z.flip(0), x)]


def streams(x):
    layer = safefft.nn.STFT(8, 2, center=False)
    frames, state = layer.step(x[:, :4])
    later, _ = layer.step(x[:, 4:10], state)
    return [frames, later, layer.inverse_step(later)[0]]


ALL = [
    *(magnitudes_and_phases, arithmetic, whole_functions, under_the_default_eps, norms, matrices),
    *(transforms, short_time_transforms, features, loss_functions, options, streams, fields),
]


class Program(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.names = function, list(inspect.signature(function).parameters)

    def forward(self, given):
        return self.function(*[given[name] for name in self.names])
