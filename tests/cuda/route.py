"""The route that a GPU's tensors take, on CPU tensors: the real launcher over a driver that does
nothing. Values are garbage, but launches and the host's time are as on a GPU."""

import contextlib
import functools
import subprocess
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import safefft
from safefft._core import torch_internals
from safefft._native.cuda import driver

from ..conftest import kernels
from .scenarios import CPU, Untried, as_on_a_gpu


class Work(NamedTuple):
    ours: Callable
    peer: Callable
    input: torch.Tensor
    launches: int  # at most
    host_time: float  # at most, over the peer's


NAMES = [
    *("abs", "angle", "to_polar, polar", "stft", "istft", "irfft"),
    *("Spectrogram", "MultiResolutionSTFTLoss"),
]


def peer_loss(device, *sizes):
    loss = pytest.importorskip("auraloss").freq.MultiResolutionSTFTLoss(*sizes)
    for resolution in loss.stft_losses:  # its windows are not buffers
        resolution.window = resolution.window.to(device)
    return loss


def works(small=False):
    """At training sizes; or so `small` that the CPU's arithmetic does not count."""
    n, hop, *shape = (16, 4, 2, 40) if small else (512, 128, 16, 32000)
    x, y = torch.randn(2, *shape)
    frames = {"n_fft": n, "hop_length": hop, "window": torch.hann_window(n)}
    z = torch.stft(x, **frames, return_complex=True)
    sizes = ([16, 32, 8], [4, 8, 2], [10, 20, 6]) if small else ()

    def both(call, input, launches, host_time):
        return Work(
            *[functools.partial(call, m) for m in (safefft, torch)], input, launches, host_time
        )

    def stft(library, x):
        return library.stft(x, **frames, return_complex=True)

    losses = safefft.nn.MultiResolutionSTFTLoss(*sizes), peer_loss(x.device, *sizes)
    return {
        "abs": both(lambda m, z: m.abs(z), z, 2, 1.3),
        "angle": both(lambda m, z: m.angle(z), z, 2, 1),
        "to_polar, polar": Work(
            lambda z: safefft.polar(*safefft.to_polar(z)),
            lambda z: torch.polar(z.abs(), z.angle()),
            z,
            4,
            1,
        ),
        "stft": both(stft, x, 7, 1),
        "istft": both(lambda m, z: m.istft(z, **frames), z, 9, 1),
        "irfft": both(lambda m, z: m.fft.irfft(z), z.mT, 5, 1.3),
        "Spectrogram": Work(
            safefft.nn.Spectrogram(n, hop_length=hop),
            lambda x: stft(torch, x).abs().pow(2.0),
            x,
            9,
            1,
        ),
        "MultiResolutionSTFTLoss": Work(
            *[lambda x, f=f: f(x, y[:, None]) for f in losses], x[:, None], 58, 0.5
        ),
    }


@functools.cache
def idle_driver():
    context = "int {}(void** context) {{ *context = (void*)8; return 0; }}"
    source = "".join(
        (
            context
            if name in ("cuDevicePrimaryCtxRetain", "cuCtxGetCurrent")
            else "int {}() {{ return 0; }}"
        ).format(name)
        for name in driver._SIGNATURES
    )
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/driver.so"]
        subprocess.run(command, input=source, text=True, check=True)
        return driver.Driver(0, f"{folder}/driver.so")


@contextlib.contextmanager
def on_the_route():
    with kernels(device := Untried(idle_driver()), CPU), as_on_a_gpu():
        yield device


# They allocate or rename memory.
FREE = {
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "_unsafe_view",
    "transpose_",
}
READS = {"_local_scalar_dense", "equal", "nonzero"}


def launches(step, device):
    """The names of a step's launches, after a first step; a read by the host is "wait"."""
    names = []

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            name = func.overloadpacket.__name__
            if not func.is_view and name not in FREE:
                names.append("wait" if name in READS else name)
                if name == "_fft_c2r":  # cuFFT overwrites its input
                    names.append("copy")
            return func(*args, **(kwargs or {}))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "tried", {})
        patch.setattr(device, "_load", lambda _: lambda *_: names.append("ours"))
        step()
        names.clear()
        patch.setattr(torch_internals, "dispatch_modes", lambda: 0)  # or counting changes the route
        with Counter():
            step()
    return names
