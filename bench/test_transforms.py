"""Transforms, forward and backward, against torch's. The floor is the bare FFTs of the step."""

import os
import subprocess
import sys

import pytest
import torch

import safefft

from .steps import penalty_step, training_step


def both(call, x):
    return [training_step(lambda x, lib=library: call(lib, x), x) for library in (safefft, torch)]


def stft_floor(frames, size=512):
    x = torch.randn(frames, size)
    return lambda: torch.fft.irfft(torch.fft.rfft(x))


def stft_steps(shape, n_fft):
    x, window = torch.randn(shape), torch.hann_window(n_fft)
    return both(lambda lib, x: lib.stft(x, n_fft, window=window, return_complex=True), x)


def istft_steps(shape, n_fft):
    window = torch.hann_window(n_fft)
    spectrum = safefft.stft(torch.randn(shape), n_fft, window=window)
    return both(lambda lib, z: lib.istft(z, n_fft, window=window), spectrum)


@pytest.mark.parametrize(("n_fft", "target"), [(512, 3.5), (400, 3), (882, 3)])
def test_stft(compare, n_fft, target):
    floor = stft_floor(16 * (32000 // (n_fft // 4) + 1), n_fft)
    title = f"stft, 16×32000, {n_fft}/{n_fft // 4}"
    compare(title, *stft_steps((16, 32000), n_fft), floor, at_least=target)


def test_istft(compare):
    steps = istft_steps((16, 32000), 512)
    compare("istft, 16×32000, 512/128", *steps, stft_floor(16 * 251), at_least=3.2)


@pytest.mark.parametrize(("name", "steps"), [("stft", stft_steps), ("istft", istft_steps)])
def test_sixteen_samples(compare, name, steps):
    compare(f"{name}, 16 samples, 8/2", *steps((16,), 8), at_least=1)


@pytest.mark.usefixtures("plain")
@pytest.mark.parametrize(("name", "steps"), [("stft", stft_steps), ("istft", istft_steps)])
def test_plain_path(compare, name, steps):
    compare(f"{name}, 16×32000, 512/128, plain path", *steps((16, 32000), 512))


def test_two_threads(compare):
    """The peer is the same step on one thread."""
    step = stft_steps((16, 32000), 512)[0]
    steps = [lambda n=n: (torch.set_num_threads(n), step()) for n in (2, 1)]
    compare("stft, 2 threads against 1", *steps, at_least=1.6)


def test_gradient_penalty(compare):
    x, window = torch.randn(16, 32000), torch.hann_window(512)
    steps = [
        penalty_step(lambda x, m=m: m.abs(m.stft(x, 512, window=window, return_complex=True)), x)
        for m in (safefft, torch)
    ]
    compare("a gradient penalty through stft and abs", *steps, at_least=1)


@pytest.mark.parametrize(("kind", "size", "target"), [("rfft", 1024, 1.05), ("irfft", 513, 0.95)])
def test_real_transforms(compare, kind, size, target):
    x = torch.randn(64, size, dtype=torch.float32 if kind == "rfft" else torch.complex64)
    compare(f"{kind}, 64×1024", *both(lambda lib, x: getattr(lib.fft, kind)(x), x), at_least=target)


def test_rfft2_round_trip(compare):
    x = torch.randn(8, 32, 128, 128)
    steps = both(lambda lib, x: lib.fft.irfft2(lib.fft.rfft2(x)), x)

    def floor():
        return [torch.fft.irfft2(torch.fft.rfft2(x)) for _ in range(2)]

    compare("rfft2, irfft2, 8×32×128×128", *steps, floor, at_least=1.3, within=1.1)


@pytest.mark.parametrize("suffix", ["", "2", "n"])
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("power", [16, 20])
def test_other_transforms(compare, kind, suffix, power):
    shape = (2**power // 4096, 64, 65 if kind in ("irfft", "hfft") else 64)
    x = torch.randn(shape, dtype=torch.float32 if kind in ("rfft", "ihfft") else torch.complex64)
    steps = both(lambda lib, x: getattr(lib.fft, kind + suffix)(x), x)
    compare(f"{kind}{suffix}, 2^{power}", *steps, at_least=0.95)


LONG_CLIP = """
import sys, time, torch, safefft
torch.set_num_threads(1)
peak = lambda: 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
window = torch.hann_window(1024)
safefft.istft(safefft.stft(torch.randn(9999), 1024, window=window), 1024, window=window)
base = peak()
x = torch.randn(48000 * 60 * int(sys.argv[1]))
start = time.perf_counter()
spectrum = safefft.stft(x, 1024, window=window)
size = x.nbytes + spectrum.nbytes
del x
safefft.istft(spectrum, 1024, window=window)
print(time.perf_counter() - start, (peak() - base) / size)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_an_hour_of_audio(note):
    def run(minutes):
        # With the allocator as users have it, which gives freed memory back.
        env = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
        command = [sys.executable, "-c", LONG_CLIP, str(minutes)]
        output = subprocess.check_output(command, text=True, env=env)
        return map(float, output.split())

    (short, _), (long, memory) = run(6), run(60)
    note(
        f"stft and istft of an hour at 48 kHz, 1024/256: {long:.1f} s, {long / short:.1f}× the "
        f"time of 6 minutes; peak memory {memory:.2f}× input plus output (target 1.2×)."
    )
