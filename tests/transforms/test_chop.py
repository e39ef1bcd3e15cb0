"""`chop=True` sets an FFT's round-off to 0, and nothing else."""

import math

import pytest
import torch

import safefft
from safefft import fft, nn

KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def by_the_rule(z, dims):
    size = z.to(torch.complex128).abs()
    rms = size.square().mean(dims, keepdim=True).sqrt()
    u = torch.finfo(z.dtype).eps / 2
    return torch.where(size < u * torch.maximum(4 * size.amax(dims, keepdim=True), 128 * rms), 0, z)


def supports(shape):
    """Where the spectra of a constant, some tones and band-limited fields are not empty."""
    grids = torch.meshgrid(*[torch.fft.fftfreq(n) for n in shape], indexing="ij")
    radius = torch.stack(grids).abs().amax(0)
    for count in 1, 3:
        yield torch.zeros(shape, dtype=torch.bool).put_(
            torch.randint(radius.numel(), (count,)), torch.ones(count, dtype=torch.bool)
        )
    yield from (radius <= share for share in (0, 0.02, 0.25, 0.45))


@pytest.mark.parametrize(
    "shape",
    [
        (7,),
        (400,),
        (1009,),
        (4096,),
        (65537,),
        (2**20,),
        (31, 47),
        (320, 320),
        (509, 1021),
        (1024, 1024),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_real", [False, True])
def test_every_empty_bin_is_zero(shape, is_real, backend):
    for support in supports(shape):
        phases = torch.rand(shape, dtype=torch.float64) * math.tau
        signal = torch.fft.ifftn(torch.polar(support.double(), phases))
        signal = signal.real if is_real else signal
        exact = (torch.fft.rfftn if is_real else torch.fft.fftn)(signal).abs()
        rounded = signal.to(torch.float32 if is_real else torch.complex64)
        got = (fft.rfftn if is_real else fft.fftn)(rounded, chop=True)
        assert not got[exact < 1e-10].any()
        assert got[exact > 1e-3].all()


@pytest.mark.parametrize("name", [kind + suffix for kind in KINDS for suffix in ("", "2", "n")])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_transform_follows_the_rule_and_passes_the_gradient(name, dtype, backend):
    dims = {"2": (0, 2), "n": (1, 2)}.get(name[-1], (1,))
    options = {"dim": dims if len(dims) > 1 else 1}
    x = (
        torch.ones(7, 11, 13, dtype=dtype) * 0.7
        + torch.randn(7, 11, 13, dtype=dtype) * torch.finfo(dtype).eps * 40
    )
    x = (x if name.startswith(("rfft", "ihfft")) else x * (0.6 + 0.8j)).requires_grad_()
    plain, got = (getattr(fft, name)(x, **options, chop=chop) for chop in (False, True))
    assert torch.equal(got, by_the_rule(plain, dims))
    assert 0 < got.count_nonzero() < plain.count_nonzero()
    assert got.stride() == plain.stride()
    grad = torch.randn_like(plain)
    assert torch.equal(*[torch.autograd.grad(y, x, grad)[0] for y in (got, plain)])
    with safefft.patch(chop=True):
        assert torch.equal(getattr(torch.fft, name)(x, **options), got)


@pytest.mark.parametrize("length", [97, 9001])
@pytest.mark.parametrize(
    ("dtype", "exponents"), [(torch.float32, (-100, -50, 0, 90)), (torch.float64, (-900, 0, 900))]
)
def test_each_row_has_its_own_level(length, dtype, exponents, backend):
    x = torch.full((length,), 0.3, dtype=dtype)
    rows = [x * 2.0**k for k in exponents] + [
        x * 0,
        x * math.nan,
        x.index_fill(0, torch.tensor(3), math.inf),
    ]
    got, plain = (fft.rfft(torch.stack(rows), chop=chop) for chop in (True, False))
    assert plain[0, 1:].any()
    assert not got[:-2, 1:].any()
    assert torch.equal(got[:-2, 0], plain[:-2, 0])
    torch.testing.assert_close(got[-2:], plain[-2:], rtol=0, atol=0, equal_nan=True)


def test_centred_transforms_and_empty_batches(backend):
    got = fft.fft2(torch.full((2, 15, 14), 0.3), centered=True, chop=True)
    assert got.nonzero().tolist() == [[0, 7, 7], [1, 7, 7]]
    assert fft.rfft(torch.ones(0, 8), chop=True).shape == (0, 5)
    assert fft.rfft(torch.ones(2, 8, device="meta"), chop=True).shape == (2, 5)


# A tone in bin 5 that dies by 240 dB, in steps: a Hann window puts it in bins 4 to 6.
TONE = torch.arange(56 * 9, dtype=torch.float64).mul(math.tau * 5 / 56).cos()
TONE = (TONE * torch.tensor([1, 1e-6, 1e-12]).repeat_interleave(56 * 3)).float()
HANN = torch.hann_window(56)


def patched_stft(x, **options):
    with safefft.patch(chop=True, **options):
        z = torch.stft(
            x, 56, 56, window=HANN, center=False, return_complex=None if options else True
        )
    return torch.view_as_complex(z) if options else z


@pytest.mark.parametrize(
    "call",
    [
        lambda x: safefft.stft(x, 56, 56, window=HANN, center=False, chop=True),
        lambda x: safefft.stft(x, 56, 56, None, HANN, False, onesided=False, chop=True)[:29],
        patched_stft,
        lambda x: patched_stft(x, legacy=True),
        nn.STFT(56, 56, center=False, chop=True),
        nn.Spectrogram(56, None, 56, center=False, power=0.3, chop=True),
        nn.Spectrogram(56, None, 56, center=False, power=None, chop=True),
        lambda x: nn.RFFT(chop=True)(x.view(9, 56) * HANN).T,
        lambda x: nn.FFT(chop=True)(x.view(9, 56) * HANN).T[:29],
    ],
)
def test_frame_by_frame(call, backend):
    is_full = call(TONE) != 0
    assert is_full.shape == (29, 9)
    assert is_full[4:7].all()
    assert is_full.sum() == 3 * 9


def test_a_polar_block_sees_no_phase_in_empty_bins(backend):
    seen = []
    nn.PolarBlock(lambda *pair: seen.extend(pair) or pair, chop=True)(torch.full((15, 14), 0.3))
    assert [part.count_nonzero() for part in seen] == [1, 0]


def test_the_legacy_names_under_a_patch():
    with safefft.patch(legacy=True, chop=True):
        assert torch.rfft(torch.full((15, 14), 0.3), 2).count_nonzero() == 1


def test_compiled_exported_and_transformed(backend):
    layer, x = nn.RFFT(chop=True), torch.full((3, 35), 0.3) * torch.rand(3, 1)
    expected = torch.fft.rfft(x) * (torch.arange(18) == 0)
    for call in (
        torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager"),
        torch.export.export(layer, (x,)).module(),
        torch.vmap(layer),
    ):
        torch.testing.assert_close(call(x), expected, rtol=1e-6, atol=0)

    def loss(transform):
        return lambda x: torch.view_as_real(transform(x)).sub(1).pow(3).sum()

    for derivative in torch.func.jacrev, torch.func.jacfwd, torch.func.hessian:
        ours, theirs = (derivative(loss(f))(x[0].double()) for f in (layer, torch.fft.rfft))
        torch.testing.assert_close(ours, theirs)
