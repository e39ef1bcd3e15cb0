"""A GPU waits for launches at training sizes, so their counts are held. No GPU is needed."""

import functools
from operator import attrgetter

import pytest
import torch
from torch.overrides import TorchFunctionMode

import safefft
from bench.steps import training_step

from .route import NAMES, launches, on_the_route, works


@pytest.mark.parametrize("name", NAMES)
def test_launches(name):
    work = works()[name]
    with on_the_route() as device:
        names = launches(training_step(work.ours, work.input), device)
    assert "ours" in names
    assert "wait" not in names
    assert len(names) <= work.launches, names


@pytest.mark.parametrize(("shape", "dim"), [((16, 320, 320), 0), ((256, 512), 1)])
@pytest.mark.parametrize("name", ["linalg.vector_norm", "nn.functional.normalize"])
def test_norms_launch_no_more_than_torch(name, shape, dim):
    functions = (functools.partial(attrgetter(name)(m), dim=dim) for m in (safefft, torch))
    with on_the_route() as device:
        ours, peer = (launches(training_step(f, torch.randn(shape)), device) for f in functions)
    assert "ours" in ours
    assert len(ours) <= len(peer), ours


@pytest.mark.parametrize(
    "build",
    [
        lambda: safefft.nn.MelSpectrogram(n_mels=20),
        lambda: safefft.nn.MultiResolutionSTFTLoss(scale="mel", n_bins=8, sample_rate=8000),
        lambda: safefft.nn.functional.melscale_fbanks(201, 0, 8000, 20, 16000),
    ],
)
def test_no_float64_goes_to_the_default_device(build):
    """MPS refuses it."""
    moved = set()

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.is_meta:
                moved.add(result.dtype)
            return result

    with torch.device("meta"), Watcher():
        build()
    assert torch.float32 in moved
    assert torch.float64 not in moved
