"""The kernels' arithmetic is lean, and their loads are coalesced, by the emulator's counts."""

import pytest
import torch

import safefft
from safefft import nn
from safefft._native.interface import Gpu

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


def mel(n_fft):
    return nn.MelSpectrogram(16000, n_fft, hop_length=n_fft // 4, n_mels=80, mel_scale="slaney")


def against_noise(loss):
    return lambda x: loss(x, x.detach().flip(0))


WORKS = {
    "stft": stft,
    "Spectrogram": lambda n: nn.Spectrogram(n, hop_length=n // 4),
    "MelSpectrogram": mel,
    "STFTLoss": lambda n: against_noise(nn.STFTLoss(n, n // 4, n)),
    "MultiScaleMelLoss": lambda n: against_noise(
        nn.MultiScaleMelLoss(16000, [64 if n < 512 else 80], [n])
    ),
}
# For a frame in each sweep, by kernels that were tuned on a GPU and have no options at all.
LEANEST = {
    400: [(13497, 14609), (13901, 26959), (18294, 28876), (56610,), (46863,)],
    512: [(14979, 16708), (15493, 30056), (20604, 32522), (63343,), (55824,)],
    1024: [(30287, 34308), (30207, 62112), (37740, 66946), (131567,), (107482,)],
    2048: [(63463, 70630), (63364, 129259), (79073, 138909), (275608,), (222821,)],
}


@pytest.mark.parametrize("n_fft", LEANEST)
@pytest.mark.parametrize("name", WORKS)
def test_the_instructions_for_a_frame(counts, emulated, monkeypatch, name, n_fft):
    monkeypatch.setattr(emulated, "gpu", Gpu(0, 0, longest_run=8))
    counts(WORKS[name](n_fft), torch.randn(47 * n_fft // 4))
    found = [each.instructions / 48 for body, each in emulated.launches if "Sweeper" in body]
    ratios = [a / b for a, b in zip(found, LEANEST[n_fft][[*WORKS].index(name)], strict=True)]
    assert max(ratios) <= 1.2


# Likewise for a row of `rfft`, a row of its inverse, and a column of `rfft2`.
LEANEST_LINES = {64: (1825, 2146, 2296), 320: (9874, 11961, 13264), 1024: (28951, 34462, 49728)}


@pytest.mark.parametrize("size", LEANEST_LINES)
def test_the_instructions_for_a_line(counts, size):
    rows = counts(safefft.fft.rfft, torch.randn(24, size))
    columns = counts(safefft.fft.rfft2, torch.randn(images := 4096 // size, size, 16))
    found = [rows[f"Transformer<lines::{task}"] for task in ("RealToBins<0>", "BinsToReal")]
    found.append(columns["Transformer<lines::ComplexToComplex<0>"])
    for each, lines, leanest in zip(found, (24, 24, images * 9), LEANEST_LINES[size], strict=True):
        assert each.instructions / lines <= 1.2 * leanest


def test_a_spectrum_is_written_and_read_in_whole_sectors(counts):
    assert_coalesced(counts(stft(1024), torch.randn(32000)), 1.2)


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
    del found["Preparer<float"]  # which reads the filters' columns
    assert any(name.startswith("Sweep") for name in found)
    assert_coalesced(found, 1.2)


def test_the_gains_walk_the_window_only_a_few_times(counts):
    window = torch.hann_window(2048)
    found = counts(lambda z: safefft.istft(z, 2048, window=window), torch.randn(1025, 5) * 1j)
    assert found["Gains<float>"].instructions <= 150 * 2048


def test_overlap_add_divides_in_32_bits(counts):
    found = counts(stft(4000), torch.randn(64000))
    assert found["OverlapAdd<float>"].instructions <= 300 * 64000
    assert_coalesced(found)


@pytest.mark.parametrize(
    ("shape", "dim"), [((2048, 3), 1), ((512, 40), 1), ((4, 4096), 1), ((2048, 20), 0)]
)
def test_norms_load_whole_sectors(counts, shape, dim):
    found = counts(lambda x: nn.functional.normalize(x, dim=dim), torch.randn(shape))
    assert list(found) == ["Tiled<vectors::Norm<vectors::Two<vectors::Numbers<float"]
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
