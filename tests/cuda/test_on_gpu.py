"""What only a GPU can show. `make gpu` runs some of it under compute-sanitizer too."""

import threading

import pytest
import torch

import safefft
from bench.steps import training_step

from .scenarios import SCENARIOS
from .sweeps import of_size
from .works import LIMITS, works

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


@pytest.mark.parametrize("size", [*[2**k for k in range(5, 12)], 400])
def test_every_task_at_a_size(size):
    for scenario in of_size(size):
        scenario.check()


@pytest.mark.parametrize(
    "name",
    [
        *[f"sweep {name}" for name in ("400 points", "filters", "stft loss", "mel loss")],
        *("sweep phase loss", "stft float", "angle strided"),
        "normalize 2 (5, 17000) torch.float32",
    ],
)
def test_for_the_sanitizer(name):
    SCENARIOS[name].check()


each_work = pytest.mark.parametrize("name", [name for name in LIMITS if not LIMITS[name].waits])


@each_work
def test_nothing_waits_for_the_device(name):
    work = works()[name]
    step = training_step(work.ours, work.input)
    expected = step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@each_work
def test_capture_in_a_graph(name):
    """Capture also shows that launches use the current stream: any other would be an error."""
    work, graph = works()[name], torch.cuda.CUDAGraph()
    step = training_step(work.ours, work.input)
    step()
    with torch.cuda.graph(graph):
        captured = step()
    work.input.normal_()
    graph.replay()
    torch.testing.assert_close(captured, step(), rtol=0, atol=0)


@pytest.mark.parametrize("index", range(torch.cuda.device_count()))
def test_each_device_from_a_new_thread(index):
    z, results = torch.randn(999, dtype=torch.complex64, device=f"cuda:{index}"), []
    thread = threading.Thread(target=lambda: results.append(safefft.angle(z)))
    thread.start()
    thread.join()
    torch.testing.assert_close(results, [z.angle()])
