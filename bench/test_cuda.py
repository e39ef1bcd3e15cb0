"""The CUDA path, forward and backward. The floor is a copy of the same bytes."""

import pytest
import torch

import safefft
from tests.cuda.works import LIMITS, stft_loss, works

from .steps import copy_step, training_step
from .test_pointwise import WORK

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
REPEATS = 10  # queued at once, so that the device is timed and not the launches


def queued(*steps):
    def repeated(step):
        def run():
            for _ in range(REPEATS):
                step()

        return run

    return map(repeated, steps)


def captured(step):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.parametrize("way", ["eager", "CUDA graph"])
def test_training_size(compare, name, way):
    with torch.device("cuda"):
        work = works()[name]
    steps = [training_step(f, work.input) for f in work[:2]]
    if way != "eager":  # torch's istft waits for the host, and cannot be captured
        steps = [captured(steps[0]), steps[1] if "istft" in name else captured(steps[1])]
    compare(f"{REPEATS} × {name}, 16×32000, {way}", *queued(*steps), at_least=LIMITS[name].speed_up)


def ours_and_stock(name):
    inputs = WORK[name].data(2**24, device="cuda")
    return inputs, [training_step(f, *inputs) for f in (WORK[name].ours, WORK[name].stock)]


@pytest.mark.parametrize(("name", "target"), [("angle", 2.5), ("to_polar, polar", 3)])
def test_against_torch(compare, name, target):
    compare(f"{REPEATS} × {name}, 2^24", *queued(*ours_and_stock(name)[1]), at_least=target)


@pytest.mark.parametrize("name", [name for name in WORK if name != "to_polar, polar"])
def test_bandwidth(compare, name):
    """80% of the bandwidth is 1.25 times a copy."""
    inputs, steps = ours_and_stock(name)
    floor = copy_step(WORK[name].ours, *inputs)
    compare(f"{REPEATS} × {name}, 2^24, against a copy", *queued(*steps, floor), within=1.25)


def test_stft(compare):
    x, window = torch.randn(64, 2**17, device="cuda"), torch.hann_window(512, device="cuda")
    steps = [
        training_step(lambda x, m=m: m.stft(x, 512, 128, window=window, return_complex=True), x)
        for m in (safefft, torch)
    ]
    compare(f"{REPEATS} × stft, 64×131072, 512/128", *queued(*steps), at_least=2)


def test_multi_resolution_loss(compare):
    x, y = torch.randn(2, 64, 1, 2**17, device="cuda")
    with torch.device("cuda"):
        losses = safefft.nn.MultiResolutionSTFTLoss(), stft_loss()
    steps = [training_step(lambda x, loss=loss: loss(x, y), x) for loss in losses]
    compare(f"{REPEATS} × MultiResolutionSTFTLoss, 64×131072", *queued(*steps), at_least=3)
