"""A row's result never depends on the rest of its batch. cuFFT's real transforms break that rule
at odd lengths, by packing two rows into one."""

import functools

import pytest
import torch

from ..cuda.public import CALLS, EACH_NAME, OTHERS, TRANSFORMS, Given, outcome, step_of
from ..cuda.scenario import as_on_a_gpu
from ..cuda.watch import like_cuda
from ..nn.catalog import assert_near

SILENT, ORDINARY = [1, 3], 4


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", [name for name in EACH_NAME if name not in OTHERS])
def test_beside_a_nan_row_and_a_loud_row(name):
    for length in 255, 254, 256, 251:
        given = Given(length)
        given.x[SILENT] = 0
        calm = given.x.clone()
        calm[[0, 2, 5]] = 0
        given.x[0, :, 7] = given.x[5] = torch.nan
        given.x[2] *= 1e7
        results = outcome(TRANSFORMS[name], given)
        given.x = calm
        for got, expected in zip(results, outcome(TRANSFORMS[name], given), strict=True):
            for row in [*SILENT, ORDINARY] if got.ndim else []:
                assert_near(got[row], expected[row], 1e-5)  # so a row of zeros must be exact


@pytest.mark.usefixtures("on_a_cpu")
@pytest.mark.parametrize("name", EACH_NAME)
def test_no_real_transform_of_odd_length_reaches_cufft(name, backend):
    step = step_of(name, 105)
    with like_cuda(backend) as watch:
        with watch().eagerly() as eager:
            step()
        with watch() as registered:
            step()
    lengths = eager.real_lengths | registered.real_lengths
    assert not [n for n in lengths if n % 2]
    assert not (lengths and name in OTHERS), "it belongs among the transforms"


@pytest.mark.usefixtures("on_a_cpu")
@pytest.mark.parametrize("function", [torch.fft.fft, functools.partial(torch.fft.irfft, n=5)])
@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_the_watcher_finds_torchs_own(function, context):
    with like_cuda("torch") as watch, context(), watch() as watcher:
        function(torch.ones(5))
    assert watcher.real_lengths == {5}


@pytest.mark.usefixtures("on_a_cpu")
@pytest.mark.parametrize("length", [1, 3, 105])
@pytest.mark.parametrize("name", [name for name in TRANSFORMS if "fft" in name.split(".")[-1]])
def test_the_complex_way_gives_what_a_real_transform_does(name, length):
    given = Given(105)
    given.n, given.bins, given.x = length, length // 2 + 1, given.x[..., :length].double()
    expected = outcome(CALLS[name], given)
    with as_on_a_gpu("a test asked for it"):
        assert_near(outcome(CALLS[name], given), expected, 1e-13)
