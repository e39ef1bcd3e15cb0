"""What is kept between calls is bounded, and never changes an answer."""

import gc

import numpy
import pytest
import scipy.fft
import torch

import safefft
from safefft import fft


def bytes_in_tensors():
    gc.collect()
    tensors = [x for x in gc.get_objects() if type(x) is torch.Tensor and x.layout == torch.strided]
    plain = [x for x in tensors if torch._C._has_storage(x) and not x.is_meta]
    return sum({x.untyped_storage()._cdata: x.untyped_storage().nbytes() for x in plain}.values())


@pytest.mark.release
def test_all_caches_together_are_bounded():
    before = bytes_in_tensors()
    lengths = sorted({scipy.fft.next_fast_len(n, True) for n in range(1_000_000, 1_500_000, 9000)})
    assert len(lengths) >= 20
    for n in lengths[:20]:
        x, window = torch.ones(n, requires_grad=True), torch.ones(n)
        fft.rfft(x).real.sum().backward()
        if n in lengths[:6]:
            fft.dct(x).sum().backward()
            safefft.istft(fft.rfft(window)[:, None], n, n, window=window, center=False)
    del x, window
    assert 50e6 < bytes_in_tensors() - before < 100e6


@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: (n,), lambda n: [n]])
@pytest.mark.parametrize("make", [torch.tensor, numpy.array])
def test_a_size_that_is_edited_in_place_is_read_again(wrap, make):
    x, n, lengths = torch.ones(8), make(8), []
    for _ in range(3):
        lengths.append(len(fft.fftn(x, s=wrap(n))))
        n -= 2
    assert lengths == [8, 6, 4]


def test_a_float_is_no_size_even_after_an_equal_integer():
    x = torch.ones(9)
    for _ in range(3):
        fft.fftn(x, s=(9,))
    with pytest.raises(TypeError, match="s must be an integer"):
        fft.fftn(x, s=(9.0,))


@pytest.mark.parametrize("make", [numpy.array, torch.tensor])
def test_sizes_and_dimensions_may_be_arrays(make):
    x = torch.randn(5, 5, dtype=torch.float64)
    for ours, peer in (fft.dctn, scipy.fft.dctn), (fft.rfftn, scipy.fft.rfftn):
        expected = peer(x.numpy(force=True), s=[4, 6], axes=[0, 1])
        numpy.testing.assert_allclose(
            ours(x, s=make([4, 6]), dim=make([0, 1])).cpu(), expected, atol=1e-12
        )
