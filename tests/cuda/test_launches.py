"""A GPU waits for launches at training sizes, so their counts are held. No GPU is needed."""

import contextlib
import functools
import re
import sys
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

import safefft
from bench.steps import training_step

from ..nn.catalog import assert_near
from .public import EACH_NAME
from .route import count, count_compiled, on_the_route
from .works import LIMITS, QUICK, TINY, WORKS, both, public_name, work


def assert_within(ledger, limit):
    assert ledger.names.count("wait") == limit.waits
    assert len(ledger.names) <= limit.launches, ledger.names
    assert ledger.megabytes <= limit.megabytes


def test_every_public_name_has_a_row():
    assert sorted({*map(public_name, WORKS)}) == EACH_NAME


@functools.cache
def excused():
    text = (Path(__file__).parents[2] / "docs/speed.md").read_text()
    return re.findall(
        r"`([\w.]+)`", text.partition("### Launches and bytes")[2].partition("\n#")[0]
    )


@pytest.mark.parametrize("row", WORKS)
def test_no_row_costs_more_than_its_peer_unless_the_manual_says_so(row):
    if public_name(row) not in excused():
        ours, peer = (count(each.step()) for each in both(row, QUICK))
        assert len(ours.names) <= len(peer.names), (ours.names, peer.names)
        assert ours.megabytes <= 1.01 * peer.megabytes  # less tables, and partial sums


@pytest.mark.parametrize("row", WORKS)
def test_each_peer_does_the_same_work(row):
    ours, peer = (each.function(*each.inputs) for each in both(row, TINY))
    assert_near(ours, peer, 1e-2 if "bfloat16" in row else 1e-4)


@pytest.mark.parametrize("row", LIMITS)
def test_launches_and_bytes(row):
    assert_within(ledger := count(work(row).step()), LIMITS[row])
    assert ledger.has_launched(LIMITS[row].kernel)


@pytest.mark.parametrize("row", [row for row, limit in LIMITS.items() if limit.is_compiled])
def test_the_compiler_keeps_the_sweep(row):
    """A loss adds a copy of its target, one of its constants, and its seed."""
    (function, inputs, _), limit = work(row), LIMITS[row]
    limit = limit._replace(launches=limit.launches + 3 * row.endswith("Loss"))
    assert_within(ledger := count_compiled(function, *inputs), limit)
    assert ledger.has_launched("Sweep")


@pytest.mark.parametrize(
    ("options", "lengths", "launches"),
    [
        ({"w_complex": 1}, None, 10),
        ({"w_phs": 1}, None, 10),
        ({"reduction": "clip"}, None, 7),
        ({"scale": "mel", "n_bins": [40, 80, 20], "sample_rate": 16000}, None, 7),
        ({}, torch.tensor([8000, 5000]), 7),
    ],
    ids=str,
)
def test_the_options_of_a_loss_keep_the_sweep(options, lengths, launches):
    loss, (x, y) = safefft.nn.MultiResolutionSTFTLoss(**options), torch.randn(2, 2, 8000)
    names = count(training_step(lambda x: loss(x, y, lengths), x)).names
    assert not [name for name in names if "_fft_" in name or name == "wait"]
    assert len(names) <= launches, names


@pytest.mark.parametrize("loss", [safefft.nn.CompressedSpectralLoss, safefft.nn.PhaseLoss])
@pytest.mark.parametrize("lengths", [None, torch.tensor([40, 9])], ids=str)
def test_the_losses_of_spectra_are_fused(loss, lengths):
    loss, (x, y) = loss(), torch.randn(2, 2, 257, 40, dtype=torch.complex64)
    names = count(training_step(lambda x: loss(x, y, lengths), x)).names
    assert len(names) <= 5, names


@pytest.mark.parametrize("route", [contextlib.nullcontext, on_the_route])
@pytest.mark.parametrize(
    ("build", "lengths", "most"),
    [
        (safefft.nn.MultiResolutionSTFTLoss, None, 80),
        (safefft.nn.MultiResolutionSTFTLoss, torch.tensor([4000, 3000]), 90),
        (lambda: safefft.nn.MultiScaleMelLoss(16000), None, 110),
        (safefft.nn.CompressedSpectralLoss, None, 70),
    ],
    ids=["stft", "lengths", "mel", "compressed"],
)
def test_the_python_calls_of_a_forward_pass(route, build, lengths, most):
    loss, (x, y), events = build(), torch.randn(2, 2, 4000), []
    with route():
        loss(x.requires_grad_(), y, lengths)
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            loss(x, y, lengths)
        finally:
            sys.setprofile(None)
    assert 0 < events.count("call") <= most


def test_another_size_keeps_its_spectra_for_backward():
    loss, (x, y) = safefft.nn.STFTLoss(4000, 1000, 4000), torch.randn(2, 16, 32000)
    names = count(training_step(lambda x: loss(x, y), x)).names
    assert (names.count("_fft_r2c"), names.count("_fft_c2r")) == (2, 1)


@pytest.mark.parametrize("n_fft", [512, 4000])
def test_a_long_stft_moves_no_more_than_torchs(n_fft):
    x, window = torch.zeros(36, 2**17), torch.hann_window(n_fft)  # over 64 MiB of frames
    ours, peer = (
        count(functools.partial(m.stft, x, n_fft, window=window, return_complex=True))
        for m in (safefft, torch)
    )
    assert ours.megabytes <= peer.megabytes


@pytest.mark.parametrize("row", [row for row in WORKS if re.search(r"norm(alize)?\b", row)])
def test_a_norm_is_one_launch_each_way(row):
    ours, peer = (count(each.step()) for each in both(row, QUICK))
    assert len(ours.names) <= (4 if "one vector" in row or "total" in row else 2), ours.names
    assert ours.peak <= peer.peak + 1e-3  # less partial sums


def test_the_focal_frequency_loss_takes_ten_launches_at_most():
    assert len(count(work("nn.FocalFrequencyLoss").step()).names) <= 10


@pytest.mark.parametrize("shape", [(1, 2**18), (16, 32000), (3000, 100)], ids=str)
@pytest.mark.parametrize("has_lengths", [False, True])
def test_si_sdr_takes_four_launches_at_most(shape, has_lengths):
    (x, y), lengths = torch.randn(2, *shape), torch.full(shape[:1], 99) if has_lengths else None
    names = count(training_step(lambda x: safefft.nn.SISDRLoss()(x, y, lengths), x)).names
    assert len(names) <= 4, names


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
