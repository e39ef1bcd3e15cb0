"""Cosine and centred transforms and `safefft.signal`, against scipy and NumPy."""

import functools

import numpy
import pytest
import scipy.fft
import scipy.signal
import torch

import safefft.testing
from safefft import fft, signal

from ..nn.catalog import assert_near, with_gradients


def array(x):
    return x.cpu().numpy()


def tensor(a):
    return torch.tensor(a.copy())


@pytest.mark.parametrize("name", ["dct", "idct"])
@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("orthogonalize", [None, True, False])
def test_cosine_transforms(name, type, norm, orthogonalize, backend):
    options = {"type": type, "norm": norm, "orthogonalize": orthogonalize}
    for size in 1, 2, 3, 4, 7, 30:
        if (type, size) == (1, 1):
            continue
        x = torch.randn(2, size, 3, dtype=torch.float64)
        matrix = tensor(getattr(scipy.fft, name)(numpy.eye(size), axis=0, **options))
        ours = functools.partial(getattr(fft, name), dim=1, **options)
        expected = with_gradients(matrix.matmul, x)
        assert_near(with_gradients(ours, x), expected, 1e-13)
        assert_near(with_gradients(ours, x.float()), expected, 2e-6)


@pytest.mark.parametrize("type", [2, 3])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_cosine_transforms_of_many_lines(type, dtype, tolerance):
    x = torch.randn(6, 70, 42, dtype=dtype)
    assert_near(fft.dctn(x, type), tensor(scipy.fft.dctn(array(x.double()), type)), tolerance)


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize(("s", "dim"), [(None, None), ((7, 3), None), ((4, 9), (2, 0)), (None, 1)])
def test_cosine_transforms_over_several_dimensions(type, s, dim):
    z = torch.randn(4, 5, 6, dtype=torch.complex128).conj()
    for name in "dctn", "idctn":
        expected = getattr(scipy.fft, name)(array(z.resolve_conj()), type, s, dim, "ortho")
        assert_near(getattr(fft, name)(z, type, s, dim, "ortho"), tensor(expected), 1e-13)
    assert fft.dctn(z.real, type, dim=(-2, -1)).is_contiguous()
    assert_near(fft.dct(z, type, 9), tensor(scipy.fft.dct(array(z.resolve_conj()), type, 9)), 1e-13)


@pytest.mark.parametrize("name", ["fft", "ifft", "fft2", "ifft2", "fftn", "ifftn"])
@pytest.mark.parametrize("shape", [(2, 4, 6), (3, 5, 7), (1, 6, 1), (6, 10, 3)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_centred_transforms(name, shape, dtype):
    dims, x = {"t": -1, "2": (-2, -1), "n": None}[name[-1]], torch.randn(shape, dtype=dtype)

    def stock(x):
        shifted = torch.fft.ifftshift(x, dims)
        return torch.fft.fftshift(getattr(torch.fft, name)(shifted, norm="ortho"), dims)

    ours = functools.partial(getattr(fft, name), norm="ortho", centered=True)
    assert_near(with_gradients(ours, x), with_gradients(stock, x), 1e-14)


@pytest.mark.parametrize("shape", [(2, 2), (4, 6), (6, 5)])
def test_a_centred_transform_of_silence_has_the_phase_zero(shape):
    assert not fft.fft2(torch.zeros(shape, dtype=torch.complex64), centered=True).angle().any()


@pytest.mark.parametrize(("size", "n"), [(5, 8), (6, 9), (8, 5), (7, 4)])
def test_a_centred_transform_resizes_about_the_centre(size, n):
    impulse = (torch.arange(size) == size // 2).float()
    torch.testing.assert_close(fft.fft(impulse, n, centered=True), torch.ones(n) + 0j)


@pytest.mark.parametrize("N", [None, 1, 2, 5, 12])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_hilbert(N, dim):
    x = torch.randn(3, 8, 7, dtype=torch.float64)
    assert_near(signal.hilbert(x, N, dim), tensor(scipy.signal.hilbert(array(x), N, dim)), 1e-14)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("dtypes", ["rr", "rc", "cc"])
@pytest.mark.parametrize(
    ("a", "b", "dim"),
    [
        ((3, 101), (3, 10), -1),
        ((3, 6), (1, 23), 1),
        ((1,), (1,), 0),
        ((2, 1500), (1, 6), -1),  # in blocks, like the next three
        ((3, 1), (1, 1024), 1),
        ((4100, 2), (65, 2), 0),
        ((34,), (2100,), 0),
        ((9, 2, 11), (4, 2, 11), (2, 0)),
        ((2, 4, 3), (1, 7, 8), (-2, -1)),
    ],
)
def test_fftconvolve(mode, dtypes, a, b, dim):
    kinds = {"r": torch.float64, "c": torch.complex128}
    x, y = (torch.randn(shape, dtype=kinds[k]) for shape, k in zip((a, b), dtypes, strict=True))
    expected = tensor(scipy.signal.fftconvolve(array(x), array(y), mode, dim))
    torch.testing.assert_close(signal.fftconvolve(x, y, mode, dim), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("samples", [50, 1300])
@pytest.mark.parametrize("order", [1, -1])
def test_fftconvolve_broadcasts_as_torchaudios_does(order, samples, mode, backend):
    from ..nn.test_peers import torchaudio

    x, y = [torch.randn(3, 1, samples), torch.randn(1, 4, 8)][::order]
    ours = with_gradients(functools.partial(signal.fftconvolve, mode=mode), x, y)
    peer = with_gradients(functools.partial(torchaudio.functional.fftconvolve, mode=mode), x, y)
    assert_near(ours, peer, 1e-5)


@pytest.mark.parametrize("options", [{}, {"discont": 5}, {"discont": 1}, {"period": 4}])
@pytest.mark.parametrize("dim", [0, -1])
def test_unwrap(options, dim):
    p = torch.randn(30, 40, dtype=torch.float64) * 5
    p = p.round() if "period" in options else p  # steps of exactly half a period
    p[3, 20] = torch.nan
    got, grad = with_gradients(functools.partial(signal.unwrap, dim=dim, **options), p)
    expected = tensor(numpy.unwrap(array(p), axis=dim, **options))
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-12, equal_nan=True)
    assert torch.equal(grad, with_gradients(torch.clone, p)[1])


@pytest.mark.parametrize("period", [1, 7, 8, numpy.int32(4096), 2**55 + 1, 7.0, 6.5])
@pytest.mark.parametrize("discont", [None, 1, 5.5, 2**24 + 1, 1e30])
@pytest.mark.parametrize("size", [20, 2**56])
def test_unwrap_of_integers(period, discont, size):
    p = torch.randint(-size, size, (9, 40))
    p[1, :3] = torch.tensor([0, 2**24, -1])  # float32 cannot tell these two steps apart
    if isinstance(period, float):
        p = p.fmod(2**30)
    for dim in 0, 1:
        expected = tensor(numpy.unwrap(array(p), discont, dim, period=period))
        got = signal.unwrap(p, discont, dim, period=period)
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
    assert signal.unwrap(p[:, :0], period=period).dtype == expected.dtype


@pytest.mark.parametrize(
    ("dtype", "period"),
    [(torch.int64, 4096), (torch.int16, 4096), (torch.uint16, 2**16), (torch.uint8, 256)],
)
def test_a_counter_unwraps_past_its_dtype(dtype, period):
    counts = torch.arange(200000) * (period // 4 - 23)
    got = signal.unwrap((counts % period).to(dtype), period=period)
    torch.testing.assert_close(got, counts, rtol=0, atol=0)


@pytest.mark.parametrize("period", [4096, 4096.0])
def test_unwrap_of_integers_compiles_exports_and_maps(period):
    class Unwrap(torch.nn.Module):
        def forward(self, p):
            return signal.unwrap(p, 3, period=period)

    p = torch.randint(-8, 8, (3, 50)) * 1024 + 2**40 + 1
    expected = tensor(numpy.unwrap(array(p), 3, period=period))
    for call in (
        torch.compile(Unwrap(), fullgraph=True, dynamic=True, backend="aot_eager"),
        torch.export.export(Unwrap(), (p,)).module(),
        torch.vmap(Unwrap()),
    ):
        torch.testing.assert_close(call(p), expected, rtol=0, atol=0)


def test_unwrap_of_a_long_float32_signal_is_rounded_only_at_the_end():
    p = (torch.arange(10**6, dtype=torch.float64) * 2.5 % (2 * torch.pi)).float()
    expected = tensor(numpy.unwrap(array(p.double()))).float()
    torch.testing.assert_close(signal.unwrap(p), expected, rtol=2**-22, atol=0)


def test_unwrap_of_large_float32_steps_beside_a_tie():
    p = torch.tensor([[0.0, 360 * k + 180 + j] for k in range(45000, 46000) for j in (-1, 0, 1)])
    expected = tensor(numpy.unwrap(array(p.double()), period=360)).float()
    assert torch.equal(signal.unwrap(p, period=360), expected)


def test_large_integers_keep_their_digits_beside_float64():
    x, y = torch.randint(-(2**31), 2**31, (2, 500)), torch.randint(-9, 9, (2, 7))
    exact = tensor(scipy.signal.fftconvolve(array(x), array(y), axes=-1))
    for got, expected in (
        (signal.fftconvolve(x, y.double()), exact),
        (signal.fftconvolve(y.to(torch.complex128), x), exact + 0j),
    ):
        torch.testing.assert_close(got, expected, rtol=0, atol=1e-3)
    assert signal.fftconvolve(x, y).dtype == torch.float32  # as in torchaudio


def test_polar_takes_a_number(backend):
    x = torch.randn(5, dtype=torch.float64)
    for ours, stock in (
        (lambda x: safefft.polar(1.0, x), lambda x: torch.exp(1j * x)),
        (lambda x: safefft.polar(x, 2), lambda x: x * numpy.exp(2j)),
    ):
        assert_near(with_gradients(ours, x), with_gradients(stock, x), 1e-15)


CALLS = {
    **{f"dct {type}": functools.partial(fft.dct, type=type) for type in (1, 2, 3, 4)},
    "long dct": functools.partial(fft.dct, n=70),
    "idctn": functools.partial(fft.idctn, dim=(1, 2)),
    "centred": functools.partial(fft.ifft2, centered=True),
    "hilbert": signal.hilbert,
    "fftconvolve": lambda x: signal.fftconvolve(x, x.new_tensor([1, -2, 0.5]), "same"),
    "unwrap": signal.unwrap,
    "phasor": lambda x: safefft.polar(1.0, x),
}


@pytest.mark.parametrize("name", CALLS)
def test_hard_inputs(name, backend):
    call, x = CALLS[name], torch.randn(2, 3, 7)
    safefft.testing.assert_safe(call, x)
    expected = call(x)
    result, grad = with_gradients(call, x[:0])
    assert (result.shape, grad.shape) == (expected[:0].shape, x[:0].shape)
    assert call(x.to("meta")).shape == expected.shape
    for dtype in torch.float16, torch.bfloat16:
        narrow = x.to(dtype)
        with torch.autocast(x.device.type, dtype):
            assert_near(call(narrow), call(narrow.double()), 2**-7 if name == "unwrap" else 1e-5)


ONES = torch.ones(2, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fft.dct(ONES, 5), "dct: type must be one of"),
        (lambda: fft.dct(ONES, 1, 1), "type 1 needs at least 2 points"),
        (lambda: fft.idct(ONES, n=0), "Invalid number of data points"),
        (lambda: fft.dctn(ONES, norm="unit"), "norm must be"),
        (lambda: fft.dctn(ONES, dim=(0, 0)), "dims must be unique"),
        (lambda: signal.hilbert(ONES * 1j), "x must be real"),
        (lambda: signal.hilbert(ONES, 0), "N must be at least 1"),
        (lambda: signal.fftconvolve(ONES, ONES, "circular"), "mode must be one of"),
        (
            lambda: signal.fftconvolve(ONES, ONES.T),
            r"must broadcast, got x \(2, 5\) and y \(5, 2\)",
        ),
        (lambda: signal.fftconvolve(ONES, ONES.T, "valid", (0, 1)), "one must fit within"),
        (lambda: signal.fftconvolve(ONES, ONES[:, :0]), "there must be samples"),
        (lambda: signal.fftconvolve(ONES, [1, 2]), "y must be a tensor"),
        (lambda: signal.unwrap(ONES, period=0), "period must be positive"),
        (lambda: signal.unwrap(ONES.long(), period=2**63), "period must fit in int64"),
        (lambda: signal.unwrap(ONES, dim=2), "Dimension out of range"),
        (lambda: safefft.polar(1.0, 2.0), "must be a tensor"),
        (lambda: safefft.polar(1j, ONES), "abs must be real"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
