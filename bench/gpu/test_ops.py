"""Pointwise ops, norms and whole transforms on a GPU, against torch."""

import functools

import pytest
import torch

import safefft
from safefft import nn
from tests.conftest import kernels
from tests.nn.test_peers import torchaudio

from ..steps import copy_step
from ..test_pointwise import COMPLEX, ROUND_TRIP, WORK, Work
from .peers import DEVICE, HAS_GPU, both, noise

POINTWISE = {
    **WORK,
    **COMPLEX,
    **{n: Work(getattr(safefft, n), getattr(torch, n), "r") for n in ("sqrt", "log", "rsqrt")},
    **{n: Work(getattr(safefft, n), getattr(torch, n), "rr") for n in ("atan2", "hypot", "div")},
    "pow(x, 0.3)": Work(lambda x: safefft.pow(x, 0.3), lambda x: x**0.3, "r"),
    "map_magnitude(z, tanh)": Work(
        lambda z: safefft.map_magnitude(z, torch.tanh), lambda z: z.sgn() * z.abs().tanh()
    ),
}


@pytest.mark.parametrize("power", [24, 20])
@pytest.mark.parametrize("name", POINTWISE)
def test_pointwise(race, name, power):
    """At 2^24 the floor is a copy of the same bytes. At 2^20 the host decides."""
    work, title = POINTWISE[name], f"{name}, 2^{power}"
    inputs = work.data(2**power if HAS_GPU else 64, device=DEVICE)
    if power == 20:
        return race(title, inputs, ours=work.ours, torch=work.stock)
    targets = {"torch": {"angle": 2.5, ROUND_TRIP: 3}.get(name, 0)}
    targets |= {"copy": 0.8} if name in WORK and name != ROUND_TRIP else {}
    race(title, inputs, ours=work.ours, torch=work.stock)
    race(title, [], backward=False, copy=copy_step(work.ours, *inputs), at_least=targets)


def test_layouts_and_dtypes(race):
    x, z = noise(4096, 4096).abs() + 0.1, noise(64, 1024, 257, dtype=torch.complex64)
    race("div by a column, 2^24", [x, x[:, :1].clone()], **both(lambda m, a, b: m.div(a, b)))
    race("sqrt, bfloat16, 2^24", [x.bfloat16()], **both(lambda m, x: m.sqrt(x)))
    race("abs, transposed, 2^24", [z.mT], **both(lambda m, z: m.abs(z).contiguous()))
    race("angle, sliced, 2^24", [z[..., 1:]], **both(lambda m, z: m.angle(z)))
    race("angle, complex128, 2^24", [z.cdouble()], **both(lambda m, z: m.angle(z)))
    with kernels("a benchmark asked for it", DEVICE):
        race("angle, plain path, 2^24", [z], **both(lambda m, z: m.angle(z)))


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((256, 4096), 1), ((8192, 4096), 1), ((2**22, 3), 1), ((8, 16, 320, 320), 1), ((2**25,), 0)],
    ids=str,
)
def test_norms(race, shape, dim):
    x, size = noise(*shape), "×".join(map(str, shape))
    race(f"vector_norm, {size}", [x], **both(lambda m, x: m.linalg.vector_norm(x, dim=dim)))
    race(f"normalize, {size}", [x], **both(lambda m, x: m.nn.functional.normalize(x, dim=dim)))


@pytest.mark.parametrize("order", [1, 3, 1.5, torch.inf])
def test_other_orders(race, order):
    contenders = both(lambda m, x: m.linalg.vector_norm(x, order, dim=1))
    race(f"vector_norm of order {order}, 8192×4096", [noise(8192, 4096)], **contenders)


def test_clipping(race):
    weights = [torch.nn.Parameter(noise(512, 512)) for _ in range(300)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    contenders = both(lambda m: m.nn.utils.clip_grad_norm_(weights, 1e9))
    race("clip_grad_norm_, 300 tensors", [], backward=False, **contenders)


@pytest.mark.parametrize("n", [64, 256, 400, 1000, 1023, 1024, 4096])
def test_rfft(race, n):
    x, has_kernel = noise(2**25 // n, n), n not in (1000, 1023)
    for name, given, options, target in [
        ("rfft", x, {}, 2.2),
        ("irfft", torch.fft.rfft(x), {}, 2.7),
        ("rfft", x, {"chop": True}, 2),
    ]:
        race(
            f"{name}{', chopped' * len(options)}, 2^25 in rows of {n}",
            [given],
            ours=functools.partial(getattr(safefft.fft, name), n=n, **options),
            torch=functools.partial(getattr(torch.fft, name), n=n),
            at_least={"torch": target} if has_kernel else {},
        )


def test_a_small_rfft(race):
    x = noise(64, 1024)
    race("rfft, 64×1024", [x], **both(lambda m, x: m.fft.rfft(x)))
    race("irfft, 64×1024", [torch.fft.rfft(x)], **both(lambda m, z: m.fft.irfft(z)))


@pytest.mark.parametrize("side", [64, 128, 320, 512, 1024])
def test_rfft2(race, side):
    x, size = noise(2**25 // side**2, side, side), f"2^25 in squares of {side}"
    race(f"rfft2, {size}", [x], **both(lambda m, x: m.fft.rfft2(x)), at_least={"torch": 1.5})
    inverses = both(lambda m, z: m.fft.irfft2(z))
    race(f"irfft2, {size}", [torch.fft.rfft2(x)], **inverses, at_least={"torch": 1.6})


def test_images(race):
    x, size = noise(32, 64, 128, 128), "32×64×128×128"

    def polar_block(x):
        z = torch.fft.rfft2(x)
        return torch.fft.irfft2(torch.polar(z.abs() * 2, z.angle()))

    ours = nn.PolarBlock(lambda size, phase: (size * 2, phase))
    race(f"PolarBlock, {size}", [x], ours=ours, torch=polar_block)

    basis = torch.randn(128, 128, device=DEVICE)
    race(
        f"dctn, {size}",
        [x],
        ours=lambda x: safefft.fft.dctn(x, dim=(-2, -1)),
        matmul=lambda x: basis @ x @ basis.T,
        at_least={"matmul": 1.5},
    )

    weight = torch.randn(2, 64, 64, 16, 16, dtype=torch.complex64, device=DEVICE)

    def spectral_conv(x):
        z = torch.fft.rfft2(x)
        out = torch.zeros_like(z)
        for rows, corner in zip((slice(16), slice(-16, None)), weight, strict=True):
            out[..., rows, :16] = torch.einsum("bixy,ioxy->boxy", z[..., rows, :16], corner)
        return torch.fft.irfft2(out)

    ours = nn.SpectralConv(64, 64, (16, 16)).to(DEVICE).requires_grad_(False)
    race(f"SpectralConv, 16 modes, {size}", [x], ours=ours, torch=spectral_conv)


def test_centred(race):
    dims, fft = (-2, -1), torch.fft
    race(
        "fft2(centered=True), 8×15×320×320",
        [noise(8, 15, 320, 320, dtype=torch.complex64)],
        ours=lambda z: safefft.fft.fft2(z, centered=True),
        torch=lambda z: fft.fftshift(fft.fft2(fft.ifftshift(z, dims)), dims),
    )


@pytest.mark.parametrize("taps", [129, 8001])
def test_convolution(race, taps):
    race(
        f"fftconvolve, 64×131072, {taps} taps",
        [noise(64, 131072), noise(64, taps)],
        ours=safefft.signal.fftconvolve,
        torchaudio=torchaudio.functional.fftconvolve,
    )
