"""Threads and DataLoader workers neither hang nor change a result."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import safefft

from ..table import evaluate


def features(seed):
    x = torch.randn(60_000, generator=torch.Generator().manual_seed(seed))

    def function(x):
        spectrum = safefft.stft(x, 256, window=torch.hann_window(256))
        return safefft.log_abs(spectrum) * safefft.angle(spectrum)

    return list(evaluate(function, [x]))


class Features(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return features(index)


@pytest.fixture
def expected():
    """Made on two threads, so that torch's pool is alive when a worker forks."""
    torch.set_num_threads(2)
    yield [features(seed) for seed in range(4)]
    torch.set_num_threads(1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(method, expected):
    loader = torch.utils.data.DataLoader(
        Features(), batch_size=None, num_workers=2, multiprocessing_context=method, timeout=120
    )
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)


def test_many_threads(expected):
    with ThreadPoolExecutor(16) as pool:
        got = list(pool.map(features, [0, 1, 2, 3] * 12, timeout=120))
    torch.testing.assert_close(got, expected * 12, rtol=0, atol=0)
