"""What people write in plain torch where torch and torchaudio lack our name. Each has that name,
and takes the arguments that its row in works.py gives."""

import functools
import math

import torch
from torch.nn.functional import l1_loss

from safefft import nn

from ..nn.test_peers import torchaudio

SLANEY = "slaney", "slaney"  # the filters' norm, and their scale


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def _layer(function):
    return lambda *args, **options: Layer(lambda *inputs: function(*inputs, *args, **options))


# Pointwise ops, and vectors


def log_abs(z):
    return (z.abs() + 1e-8).log()


def abs_pow(z, p):
    return z.abs() ** p


def compress(z, p):
    return z.abs() ** p * z.sgn()


def to_polar(z):
    return z.abs(), z.angle()


def modulate(z, gain, phase):
    return z * torch.polar(gain, phase)


def with_magnitude(z, magnitude):
    return torch.polar(magnitude, z.angle())


def map_magnitude(z, f):
    return f(z.abs()) * z.sgn()


def wrap_phase(x):
    return (x + math.pi) % math.tau - math.pi


def exprel(x):
    return x.expm1() / x


def mod_relu(z, bias):
    return (z.abs() + bias[:, None]).relu() * z.sgn()


def unwrap(x):
    steps = x.diff(prepend=x[..., :1])
    return x + (wrap_phase(steps) - steps).detach().cumsum(-1)


def vector_angle(a, b):
    return torch.atan2(torch.linalg.cross(a, b).norm(dim=-1), (a * b).sum(-1))


Abs, Angle, Polar = map(_layer, (torch.abs, torch.angle, torch.polar))
ToPolar, Compress = _layer(to_polar), _layer(compress)


class ModReLU(nn.ModReLU):
    def forward(self, z):
        return mod_relu(z, self.bias)


# Matrices


def map_eigenvalues(a, f):
    w, u = torch.linalg.eigh(a)
    return u * f(w)[..., None, :] @ u.mH


def map_singular_values(a, f):
    u, s, vh = torch.linalg.svd(a, full_matrices=False)
    return u * f(s)[..., None, :] @ vh


def principal_eigh(a):
    w, u = torch.linalg.eigh(a)
    return w[..., -1:], u[..., -1:]


# Transforms

FFT, IFFT, RFFT, IRFFT = (_layer(getattr(torch.fft, n)) for n in ("fft", "ifft", "rfft", "irfft"))


@functools.cache
def _cosines(n, device):
    k = torch.arange(n, device=device)
    return 2 * torch.cos((2 * k[:, None] + 1) * k % (4 * n) * (math.pi / (2 * n)))


@functools.cache
def _inverse_cosines(n, device):
    return _cosines(n, device).inverse()


def dct(x, matrix=_cosines):
    return x @ matrix(x.shape[-1], x.device)


def dctn(x, dim, matrix=_cosines):
    return matrix(x.shape[-2], x.device).mT @ dct(x, matrix)


idct, idctn = (functools.partial(f, matrix=_inverse_cosines) for f in (dct, dctn))


def hilbert(x):
    n = x.shape[-1]
    weights = x.new_zeros(n)
    weights[1 : n // 2], weights[: n // 2 + 1 : n // 2] = 2, 1
    return torch.fft.ifft(torch.fft.fft(x) * weights)


def legacy(name):
    """A transform of torch 1.7, which took and gave real pairs."""

    def call(x, *args, **options):
        x = x if name in ("rfft", "stft") else torch.view_as_complex(x)
        if "stft" in name:
            y = getattr(torch, name)(x, *args, **options, return_complex=name == "stft")
        else:
            y = getattr(torch.fft, name)(x)
        return torch.view_as_real(y) if y.is_complex() else y

    return call


def padded_stft(x, window, n_fft, hop):
    return torch.stft(x, n_fft, hop, window=window, return_complex=True)


def padded_istft(z, window, n_fft, hop):
    return torch.istft(z, n_fft, hop, window=window)


@_layer
def KaldiFbank(x, **options):
    return torch.stack([torchaudio.compliance.kaldi.fbank(row[None], **options) for row in x])


def STFT(n_fft, hop):
    return _layer(padded_stft)(torch.hann_window(n_fft), n_fft, hop)


def ISTFT(n_fft, hop):
    return _layer(padded_istft)(torch.hann_window(n_fft), n_fft, hop)


def polar_block(x, fn):
    return torch.fft.irfft2(torch.polar(*fn(*to_polar(torch.fft.rfft2(x)))))


def fourier_unit(x, fn):
    parts = torch.view_as_real(torch.fft.rfft2(x, norm="ortho"))
    parts = fn(parts.permute(0, 1, 4, 2, 3).flatten(1, 2))
    pairs = parts.unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2).contiguous()
    return torch.fft.irfft2(torch.view_as_complex(pairs), norm="ortho")


def spectral_conv(x, weight):
    z, (rows, columns) = torch.fft.rfft2(x), (weight.shape[2] // 2, weight.shape[3])
    weight, out = torch.view_as_complex(weight), z.new_zeros(len(z), weight.shape[1], *z.shape[2:])
    for ends in slice(rows), slice(-rows, None):
        corner = z[..., ends, :columns]
        out[..., ends, :columns] = torch.einsum("bixy,ioxy->boxy", corner, weight[:, :, ends])
    return torch.fft.irfft2(out)


PolarBlock = _layer(polar_block)


class FourierUnit(nn.FourierUnit):
    def forward(self, x):
        return fourier_unit(x, self._mix)


class SpectralConv(nn.SpectralConv):
    def forward(self, x):
        return spectral_conv(x, self.weight)


# Losses, by the formulas of auraloss and focal-frequency-loss, which a machine with a GPU may lack


def spectrum(x, n_fft, hop, window):
    return torch.stft(x, n_fft, hop, len(window), window, return_complex=True)


def multi_resolution_stft_loss(x, y, sizes, hops, windows):
    total = 0
    for resolution in zip(sizes, hops, windows, strict=True):
        spectra = (spectrum(signal, *resolution) for signal in (x, y))
        a, b = ((z.real**2 + z.imag**2).clamp(min=1e-8).sqrt() for z in spectra)
        total = total + (b - a).norm() / b.norm() + l1_loss(a.log(), b.log())
    return total / len(sizes)


def MultiResolutionSTFTLoss(sizes, hops, widths):
    return _layer(multi_resolution_stft_loss)(sizes, hops, [*map(torch.hann_window, widths)])


def STFTLoss(*resolution):
    return MultiResolutionSTFTLoss(*[[n] for n in resolution])


def SumAndDifferenceSTFTLoss(*resolutions):
    loss = MultiResolutionSTFTLoss(*resolutions)
    return Layer(
        lambda x, y: (
            (
                loss(x[:, 0] + x[:, 1], y[:, 0] + y[:, 1])
                + loss(x[:, 0] - x[:, 1], y[:, 0] - y[:, 1])
            )
            / 2
        )
    )


def mel_scales(bands, sizes, dtype=torch.float32):
    """The filters, and the windows."""
    banks = [
        nn.functional.melscale_fbanks(n // 2 + 1, 0, 8000, m, 16000, *SLANEY).to(dtype)
        for m, n in zip(bands, sizes, strict=True)
    ]
    return banks, [torch.hann_window(n, dtype=dtype) for n in sizes]


def multi_scale_mel_loss(x, y, banks, windows):
    total = 0
    for bank, window in zip(banks, windows, strict=True):
        n = len(window)
        mels = (spectrum(signal, n, n // 4, window).abs().mT @ bank for signal in (x, y))
        total = total + l1_loss(*[mel.clamp(min=1e-5).log10() for mel in mels])
    return total


def MultiScaleMelLoss(sample_rate, *scales):
    return _layer(multi_scale_mel_loss)(*mel_scales(*scales))


def compressed_loss(a, b):
    sizes = [z.abs().clamp(min=1e-4) for z in (a, b)]
    powers = [size**0.3 for size in sizes]
    gap = a * (powers[0] / sizes[0]) - b * (powers[1] / sizes[1])
    by_size = (powers[0] - powers[1]).square().mean()
    return 0.7 * by_size + 0.6 * torch.view_as_real(gap).square().mean()


def phase_gaps(a, b):
    gap = a.angle() - b.angle()
    steps = gap, gap.diff(dim=1), gap.diff(dim=2)
    arcs = [(step - math.tau * (step.detach() / math.tau).round()).abs().sum() for step in steps]
    return sum(arcs[1:], arcs[0]) / gap.numel()


def compressed_spectral_loss(x, y, p, *framing):
    return compressed_loss(spectrum(x, *framing), spectrum(y, *framing))


def phase_loss(x, y, *framing):
    return phase_gaps(spectrum(x, *framing), spectrum(y, *framing))


def CompressedSpectralLoss(p, n_fft, hop):
    return _layer(compressed_spectral_loss)(p, n_fft, hop, torch.hann_window(n_fft))


def PhaseLoss(n_fft, hop):
    return _layer(phase_loss)(n_fft, hop, torch.hann_window(n_fft))


def snr_loss(x, y, reduction="mean", fits=False):
    x, y = (signal - signal.mean(-1, keepdim=True) for signal in (x, y))
    if fits:
        y = y * ((x * y).sum(-1) / ((y**2).sum(-1) + 1e-8)).unsqueeze(-1)
    losses = 10 * torch.log10((y**2).sum(-1) / (((x - y) ** 2).sum(-1) + 1e-8) + 1e-8)
    return -(losses.mean() if reduction == "mean" else losses)


def focal_frequency_loss(x, y):
    a, b = (torch.fft.fft2(image, norm="ortho") for image in (x, y))
    squares = (torch.stack([a.real, a.imag], -1) - torch.stack([b.real, b.imag], -1)) ** 2
    squares = squares[..., 0] + squares[..., 1]
    weights = squares.detach().sqrt()
    weights = (weights / weights.amax((-2, -1), keepdim=True)).nan_to_num().clamp(0, 1)
    return (weights * squares).mean()


si_sdr_loss = functools.partial(snr_loss, fits=True)
SNRLoss, SISDRLoss, FocalFrequencyLoss = map(_layer, (snr_loss, si_sdr_loss, focal_frequency_loss))


def named(name):
    """The peer of a public name: from here, or else torch's or torchaudio's."""
    *path, last = name.split(".")
    if path == ["legacy"]:
        return legacy(last)
    owners = torchaudio.functional, torchaudio.transforms, functools.reduce(getattr, path, torch)
    return globals().get(last) or next(getattr(m, last) for m in owners if hasattr(m, last))
