"""What only a GPU can show. `make gpu` runs some of it under compute-sanitizer too."""

import subprocess
import sys
import threading

import pytest
import torch

import safefft
from safefft._core import plans

from ..nn.catalog import assert_near
from .public import CALLS, EACH_NAME, Given, outcome
from .scenarios import SCENARIOS
from .sweeps import of_size
from .works import LIMITS, work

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


@pytest.mark.parametrize("size", [*[2**k for k in range(4, 14)], 400, 960])
def test_every_task_at_a_size(size):
    for scenario in of_size(size):
        scenario.check()


@pytest.mark.parametrize(
    "name",
    [
        *[f"sweep {name}" for name in ("400 points", "filters", "stft loss", "mel loss")],
        *("sweep phase loss", "stft float", "angle strided"),
        *("normalize 2 (5, 17000) torch.float32", "vector_norm 2 (301, 3) torch.float32"),
        *("sweep kaldi", "sweep padded, cepstra", "decibels torch.float32", "ratios, in pieces"),
        *(name for name in SCENARIOS if name.startswith("lines ")),
    ],
)
def test_for_the_sanitizer(name):
    SCENARIOS[name].check()


each_work = pytest.mark.parametrize("name", [name for name in LIMITS if not LIMITS[name].waits])


@each_work
def test_nothing_waits_for_the_device(name):
    step = work(name).step()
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
    ours, graph = work(name), torch.cuda.CUDAGraph()
    step = ours.step()
    step()
    with torch.cuda.graph(graph):
        captured = step()
    ours.inputs[0].detach().normal_()
    graph.replay()
    torch.testing.assert_close(captured, step(), rtol=0, atol=0)


# torch's own decompositions wait for the host, to see whether they have converged.
WAITS = {"linalg.map_eigenvalues", "linalg.map_singular_values", "linalg.principal_eigh"}


@pytest.mark.parametrize("name", sorted({*EACH_NAME} - WAITS))
def test_a_replay_after_the_cache_has_moved_on(name):
    given, graph = Given(100), torch.cuda.CUDAGraph()
    outcome(CALLS[name], given)
    with torch.cuda.graph(graph):
        captured = outcome(CALLS[name], given)
    plans.forget()
    litter = [torch.full((n,), torch.nan) for n in (2**14, 2**10, 2**7) for _ in range(100)]
    given.x.detach().normal_()
    graph.replay()
    del litter
    assert_near(captured, outcome(CALLS[name], given), 1e-5)


@pytest.mark.parametrize("name", ["fft.dct", "nn.SpectralConv"])
def test_a_first_call_inside_a_capture(name):
    """Its tables hold nothing until the graph is replayed, so no other call may see them."""
    given, graph = Given(90), torch.cuda.CUDAGraph()
    expected = outcome(CALLS[name], given)
    plans.forget()
    with torch.cuda.graph(graph):
        captured = outcome(CALLS[name], given)
    assert_near(outcome(CALLS[name], given), expected, 0)
    graph.replay()
    assert_near(captured, expected, 0)


def test_a_replay_after_the_layer_has_run_on_the_cpu():
    layer, x, graph = safefft.nn.Spectrogram(64), torch.randn(2, 500), torch.cuda.CUDAGraph()
    expected = layer(x)
    with torch.cuda.graph(graph):
        captured = layer(x)
    assert_near(layer(x.cpu()), expected, 1e-5)
    litter = [torch.full((64,), torch.nan) for _ in range(1000)]
    graph.replay()
    del litter
    assert_near(captured, expected, 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    ["fft.dct", "istft", "nn.SpectralConv", "nn.MelSpectrogram", "nn.MultiResolutionSTFTLoss"],
)
def test_compiled_to_reduce_overhead(name):
    given, counters = Given(96), torch._dynamo.utils.counters
    outcome(CALLS[name], given)  # which builds its layer
    plans.forget()
    torch.compiler.reset()
    counters.clear()
    compiled = torch.compile(CALLS[name], mode="reduce-overhead", fullgraph=True)
    for _ in range(4):  # a warm-up, the capture, and replays
        torch.compiler.cudagraph_mark_step_begin()
        given.x = torch.randn_like(given.x)
        got = [y.clone() for y in outcome(compiled, given)]
        assert_near(got, outcome(CALLS[name], given), 1e-4)
        plans.forget()
    assert not counters["inductor"]["cudagraph_skips"]


ASSERTED = {
    "lengths must be between": "nn.SNRLoss()(x, x, torch.tensor([9, 21], device='cuda'))",
    "safefft: lengths must": "nn.STFTLoss(16, 4, 16)(x, x, torch.tensor([9, 21], device='cuda'))",
    "f must be elementwise": "linalg.map_eigenvalues(x[:, :2], lambda w: w / w.sum())",
    "leaves samples uncovered": """
window = torch.ones(16, device="cuda", requires_grad=True)
istft(x[0, :9, None].expand(9, 20) + 0j, 16, 8, window=window).sum().item()
window.data[[3, 11]] = 0
istft(x[0, :9, None].expand(9, 20) + 0j, 16, 8, window=window)""",
}


@pytest.mark.parametrize("words", ASSERTED)
def test_a_device_assertion(words):
    """In a process of its own, since none can use the GPU afterwards."""
    start = "import torch; from safefft import istft, linalg, nn\n"
    start += "x = torch.randn(2, 20, device='cuda')"
    program = f"{start}\n{ASSERTED[words]}\ntorch.cuda.synchronize()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode != 0
    assert words in done.stdout + done.stderr


@pytest.mark.parametrize("index", range(torch.cuda.device_count()))
def test_each_device_from_a_new_thread(index):
    z, results = torch.randn(999, dtype=torch.complex64, device=f"cuda:{index}"), []
    thread = threading.Thread(target=lambda: results.append(safefft.angle(z)))
    thread.start()
    thread.join()
    torch.testing.assert_close(results, [z.angle()])
