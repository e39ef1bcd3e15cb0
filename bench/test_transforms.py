"""Transforms, forward and backward, against torch's. The floor is the bare FFTs of the step."""

import subprocess
import sys

import pytest
import torch

import safefft

from .steps import training_step


def both(call, x):
    return [training_step(lambda x, lib=library: call(lib, x), x) for library in (safefft, torch)]


def stft_floor(frames):
    x = torch.randn(frames, 512)
    return lambda: torch.fft.irfft(torch.fft.rfft(x))


def test_stft(compare):
    x, window = torch.randn(16, 32000), torch.hann_window(512)
    steps = both(lambda lib, x: lib.stft(x, 512, 128, window=window, return_complex=True), x)
    compare("stft, 16×32000, 512/128", *steps, stft_floor(16 * 251), at_least=4, within=1.7)


def test_istft(compare):
    window = torch.hann_window(512)
    spectrum = safefft.stft(torch.randn(16, 32000), 512, 128, window=window)
    steps = both(lambda lib, z: lib.istft(z, 512, 128, window=window), spectrum)
    compare("istft of that", *steps, stft_floor(16 * 251), at_least=3.5, within=1.7)


def test_rfft(compare):
    x = torch.randn(512, 1024)
    steps = *both(lambda lib, x: lib.fft.rfft(x), x), lambda: torch.fft.irfft(torch.fft.rfft(x))
    compare("rfft, 512×1024", *steps, at_least=1.5, within=1.2)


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
        output = subprocess.check_output([sys.executable, "-c", LONG_CLIP, str(minutes)], text=True)
        return map(float, output.split())

    (short, _), (long, memory) = run(6), run(60)
    note(
        f"stft and istft of an hour at 48 kHz, 1024/256: {long:.1f} s, {long / short:.1f}× the "
        f"time of 6 minutes; peak memory {memory:.2f}× input plus output (target 1.3×)."
    )
