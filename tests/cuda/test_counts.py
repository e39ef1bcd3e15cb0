"""The kernels' arithmetic is lean, and their loads are coalesced, by the emulator's counts."""

import pytest
import torch

import safefft
from safefft import nn

from ..table import evaluate
from .scenario import CPU


@pytest.fixture
def counts(emulated):
    """counts(function, x) gives those of a training step's kernels, by name, after their trials."""

    def run(function, x):
        evaluate(function, [x])
        emulated.launches.clear()
        evaluate(function, [x])
        return {body.partition(",")[0]: found for body, found in emulated.launches[::-1]}

    with CPU:
        yield run


def stft(n_fft):
    return lambda x: safefft.stft(x, n_fft, window=torch.hann_window(n_fft))


def assert_coalesced(found, waste=1.1):
    for name, each in found.items():
        assert each.sectors <= waste * each.fewest_sectors, name


def test_a_frame_of_1024_points(counts):
    found = counts(stft(1024), torch.randn(32000))
    assert found["Sweep<Analysis<1024>>"].instructions <= 74_000 * 126
    assert_coalesced(found)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.STFTLoss(1024, 256, 1024),
        lambda: nn.MultiScaleMelLoss(16000, [80], [1024]),
        lambda: nn.CompressedSpectralLoss(0.3, 1024, 256),
        lambda: nn.PhaseLoss(1024, 256),
    ],
    ids=["stft", "mel", "compressed", "phase"],
)
def test_the_losses_load_whole_sectors(counts, build):
    loss, (x, y) = build(), torch.randn(2, 8192)
    found = counts(lambda x: loss(x, y), x)
    assert any(name.startswith("Sweep") for name in found)
    assert_coalesced(found, 1.2)


def test_the_gains_walk_the_window_only_a_few_times(counts):
    window = torch.hann_window(2048)
    found = counts(lambda z: safefft.istft(z, 2048, window=window), torch.randn(1025, 5) * 1j)
    assert found["Gains<float>"].instructions <= 150 * 2048


def test_overlap_add_divides_in_32_bits(counts):
    found = counts(stft(4096), torch.randn(64000))
    assert found["OverlapAdd<float>"].instructions <= 300 * 64000
    assert_coalesced(found)


@pytest.mark.parametrize(
    ("shape", "dim"), [((512, 16), 1), ((512, 32), 1), ((4, 4096), 1), ((2048, 20), 0)]
)
def test_norms_load_whole_sectors(counts, shape, dim):
    found = counts(lambda x: nn.functional.normalize(x, dim=dim), torch.randn(shape))
    assert list(found) == ["Norms<float"]
    assert_coalesced(found)


@pytest.mark.parametrize("name", ["pow", "abs_pow", "compress"])
@pytest.mark.parametrize("p", [0.3, 7.3])
def test_powers_of_floats_use_no_doubles(counts, name, p):
    x = torch.rand(4096, dtype=torch.float32 if name == "pow" else torch.complex64)
    found = counts(lambda x: getattr(safefft, name)(x, p), x)
    assert [each.doubles for each in found.values()] == [0, 0]


def test_float16_costs_no_more_than_float32(counts):
    x = torch.rand(8192)
    half, single = (counts(lambda x: safefft.hypot(x, x), y) for y in (x.half(), x))
    for a, b in zip(half.values(), single.values(), strict=True):
        assert a.instructions <= 1.05 * b.instructions
