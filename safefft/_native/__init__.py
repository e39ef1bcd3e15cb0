"""Chooses each device's kernels. Only this package and the extension handle addresses."""

from typing import Literal

import torch

from .._core.errors import warn
from .cpu import CpuKernels
from .cuda.kernels import CudaKernels
from .interface import CHOICE, Kernels, Unavailable

_CPU = torch.device("cpu")


class _ByDevice(dict[torch.device, Kernels]):
    def __missing__(self, device: torch.device) -> Kernels:
        try:
            found = _load(device)
        except Unavailable as reason:
            if CHOICE == "native":
                kind = ImportError if device == _CPU else RuntimeError
                raise kind(f"SAFEFFT_BACKEND=native, but on {device} {reason}") from None
            warn(
                f"safefft runs as plain torch on {device}, which is up to ten times slower: "
                f"{reason}. To accept that in silence, set SAFEFFT_BACKEND=torch."
            )
            found = Kernels(str(reason))
        return self.setdefault(device, found)


kernels = _ByDevice()


def backend(device: torch.device | str | int = "cpu") -> Literal["native", "torch"]:
    """Whether ops on `device` run on native kernels or as plain torch.

    `python -m safefft` says why, and the environment variable `SAFEFFT_BACKEND` forces either.

    >>> safefft.backend("meta")
    'torch'
    """
    device = torch.device(device)
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    return "native" if kernels[_CPU if device.type == "cpu" else device].are_native else "torch"


def describe(device: torch.device) -> str:
    """The backend on a device, with its instruction set or the reason for it."""
    return f"{backend(device)} ({kernels[device].description})"


def _load(device: torch.device) -> Kernels:
    if CHOICE == "torch":
        return Kernels("SAFEFFT_BACKEND=torch is set")
    if device.type == "cpu":
        return CpuKernels()
    if device.type != "cuda":
        return Kernels(f"there are no kernels for {device.type} devices")
    if torch.version.hip is not None:
        raise Unavailable("there are no kernels for ROCm")
    if not torch.cuda.is_available() or torch.version.cuda is None:
        return Kernels("torch sees no NVIDIA GPU")
    return CudaKernels.on(device)


backend(_CPU)  # so that an install without kernels says so at once
