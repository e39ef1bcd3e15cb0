"""A GPU waits for launches at training sizes, so their counts are held. No GPU is needed."""

import functools
from operator import attrgetter

import pytest
import torch
from torch.overrides import TorchFunctionMode

import safefft
from bench.steps import training_step

from ..nn.catalog import assert_near
from .route import count, count_compiled
from .works import LIMITS, works


def assert_within(ledger, limit):
    assert ledger.names.count("wait") == limit.waits
    assert len(ledger.names) <= limit.launches, ledger.names
    assert ledger.megabytes <= limit.megabytes


@pytest.mark.parametrize("name", LIMITS)
def test_launches_and_bytes(name):
    work = works()[name]
    ours, limit = count(training_step(work.ours, work.input)), LIMITS[name]
    if limit.launches is None:
        peer = count(training_step(work.peer, work.input))
        limit = limit._replace(launches=len(peer.names), megabytes=peer.megabytes)
    assert_within(ours, limit)
    assert ours.has_launched(limit.kernel)


@pytest.mark.parametrize("name", [name for name, limit in LIMITS.items() if limit.is_compiled])
def test_the_compiler_keeps_the_sweep(name):
    work = works()[name]
    assert_within(ledger := count_compiled(work.ours, work.input), LIMITS[name])
    assert ledger.has_launched("Sweep")


@pytest.mark.parametrize("name", LIMITS)
def test_each_peer_does_the_same_work(name):
    work = works(small=True)[name]
    assert_near(work.ours(work.input), work.peer(work.input), 1e-4)


@pytest.mark.parametrize(
    ("options", "lengths", "launches"),
    [
        ({"w_complex": 1}, None, 30),
        ({"reduction": "clip"}, None, 20),
        ({"scale": "mel", "n_bins": [40, 80, 20], "sample_rate": 16000}, None, 24),
        ({}, torch.tensor([8000, 5000]), 200),
    ],
    ids=str,
)
def test_the_options_of_a_loss_keep_the_sweep(options, lengths, launches):
    loss, (x, y) = safefft.nn.MultiResolutionSTFTLoss(**options), torch.randn(2, 2, 8000)
    names = count(training_step(lambda x: loss(x, y, lengths), x)).names
    assert not [name for name in names if "_fft_" in name or name == "wait"]
    assert len(names) <= launches, names


def test_another_size_keeps_its_spectra_for_backward():
    loss, (x, y) = safefft.nn.STFTLoss(4096, 1024, 4096), torch.randn(2, 16, 32000)
    names = count(training_step(lambda x: loss(x, y), x)).names
    assert (names.count("_fft_r2c"), names.count("_fft_c2r")) == (2, 1)


@pytest.mark.parametrize("n_fft", [512, 4096])
def test_a_long_stft_moves_no_more_than_torchs(n_fft):
    x, window = torch.zeros(36, 2**17), torch.hann_window(n_fft)  # over 64 MiB of frames
    ours, peer = (
        count(functools.partial(m.stft, x, n_fft, window=window, return_complex=True))
        for m in (safefft, torch)
    )
    assert ours.megabytes <= peer.megabytes


@pytest.mark.parametrize(
    ("shape", "dim"), [((16, 320, 320), 0), ((4096, 16), 1), ((2**20,), 0), ((2**15, 20), 0)]
)
@pytest.mark.parametrize("name", ["linalg.vector_norm", "nn.functional.normalize"])
@pytest.mark.parametrize("ord", [1, 2])
def test_norms_of_any_shape_cost_no_more_than_torchs(name, ord, shape, dim):
    functions = [attrgetter(name)(m) for m in (safefft, torch)]
    ours, peer = (
        count(training_step(lambda x, f=f: f(x, ord, dim), torch.randn(shape))) for f in functions
    )
    assert ours.has_launched("Norms")
    assert len(ours.names) <= len(peer.names), ours.names
    assert ours.megabytes <= peer.megabytes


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
