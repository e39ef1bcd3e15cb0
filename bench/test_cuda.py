"""The CUDA path, forward and backward. The floor is a copy of the same bytes."""

import pytest
import torch

import safefft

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


@pytest.mark.parametrize("name", WORK)
def test_against_compiled_torch(compare, name):
    work = WORK[name]
    inputs = work.data(2**24, device="cuda")
    compiled = torch.compile(lambda *xs: work.stock(*xs))
    steps = [training_step(f, *inputs) for f in (work.ours, compiled)]
    compare(f"{REPEATS} × {name}, against torch.compile", *queued(*steps), at_least=1)
    torch.compiler.reset()


def test_stft(compare):
    x, window = torch.randn(64, 2**17, device="cuda"), torch.hann_window(512, device="cuda")
    steps = [
        training_step(lambda x, m=m: m.stft(x, 512, 128, window=window, return_complex=True), x)
        for m in (safefft, torch)
    ]
    compare(f"{REPEATS} × stft, 64×131072, 512/128", *queued(*steps), at_least=2)


def test_multi_resolution_loss(compare):
    """The peer is auraloss's default loss, written out so that it need not be installed."""
    x, y = torch.randn(2, 64, 2**17, device="cuda")
    resolutions = [(1024, 120, 600), (2048, 240, 1200), (512, 50, 240)]
    windows = [torch.hann_window(width, device="cuda") for *_, width in resolutions]

    def stock(x):
        total = 0
        for sizes, window in zip(resolutions, windows, strict=True):
            spectra = (torch.stft(s, *sizes, window, return_complex=True) for s in (x, y))
            a, b = ((z.real**2 + z.imag**2).clamp(min=1e-8).sqrt() for z in spectra)
            total += (b - a).norm() / b.norm() + (a.log() - b.log()).abs().mean()
        return total / len(windows)

    loss = safefft.nn.MultiResolutionSTFTLoss().cuda()
    steps = [training_step(f, x) for f in (lambda x: loss(x, y), stock)]
    compare(f"{REPEATS} × MultiResolutionSTFTLoss, 64×131072", *queued(*steps), at_least=3)
