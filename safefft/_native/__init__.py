"""Chooses between native kernels and plain torch. Only this package touches `data_ptr()`."""

import os
from typing import Literal

import torch

from .cpu import CpuKernels
from .kernels import Kernels, Unavailable

_CHOICE = os.environ.get("SAFEFFT_BACKEND", "")
if _CHOICE not in ("", "native", "torch"):
    raise ValueError(f"SAFEFFT_BACKEND must be 'native' or 'torch', got {_CHOICE!r}")

# For each device seen so far, its kernels or why it has none.
_found: dict[torch.device, Kernels | str] = {}


def kernels_for(device: torch.device) -> Kernels | None:
    found = _found.get(device) or _look_up(device)
    return None if isinstance(found, str) else found


def describe(device: torch.device) -> str:
    """The backend on a device, with its instruction set or the reason for it."""
    found = _look_up(device)
    return f"torch ({found})" if isinstance(found, str) else f"native ({found.description})"


def backend(device: torch.device | str | int = "cpu") -> Literal["native", "torch"]:
    """Whether ops on `device` run on native kernels or as plain torch.

    `python -m safefft` says why, and the environment variable `SAFEFFT_BACKEND` forces either.
    """
    return "torch" if kernels_for(torch.device(device)) is None else "native"


def _look_up(device: torch.device) -> Kernels | str:
    if device not in _found:
        try:
            _found[device] = _load(device)
        except Unavailable as reason:
            if _CHOICE == "native" and device.type == "cpu":
                raise ImportError(f"SAFEFFT_BACKEND=native, but {reason}") from None
            _found[device] = str(reason)
    return _found[device]


def _load(device: torch.device) -> Kernels:
    if _CHOICE == "torch":
        raise Unavailable("SAFEFFT_BACKEND=torch is set")
    if device.type == "cpu":
        return CpuKernels()
    raise Unavailable(f"there are no kernels for {device.type} devices")


_look_up(torch.device("cpu"))
