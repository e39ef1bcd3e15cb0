"""What only a GPU can show. `make gpu` runs this file under compute-sanitizer too."""

import threading

import pytest
import torch

import safefft

from ..table import evaluate
from .scenarios import SCENARIOS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def _on_the_gpu():
    with GPU:
        yield
    assert safefft.backend(GPU) == "native"


@pytest.mark.parametrize("name", SCENARIOS)
def test_against_plain_torch_and_itself(name):
    got, again = SCENARIOS[name].check(), SCENARIOS[name].run()
    assert all(torch.equal(a.cdouble(), b.cdouble()) for a, b in zip(got, again, strict=True))


def step(x):
    def function(x):
        spectrum = safefft.stft(x, 64, window=torch.hann_window(64, device=x.device))
        return safefft.abs_pow(safefft.polar(*safefft.to_polar(spectrum)), 0.3)

    return evaluate(function, [x])


def test_nothing_waits_for_the_device():
    x = torch.randn(4, 4000)
    expected = step(x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = step(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_capture_in_a_graph():
    """Capture also shows that launches use the current stream: any other would be an error."""
    x, graph = torch.randn(4, 4000), torch.cuda.CUDAGraph()
    step(x)
    with torch.cuda.graph(graph):
        captured = step(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, step(x), rtol=0, atol=0)


@pytest.mark.parametrize("index", range(torch.cuda.device_count()))
def test_each_device_from_a_new_thread(index):
    z, results = torch.randn(999, dtype=torch.complex64, device=f"cuda:{index}"), []
    thread = threading.Thread(target=lambda: results.append(safefft.angle(z)))
    thread.start()
    thread.join()
    torch.testing.assert_close(results, [z.angle()])
