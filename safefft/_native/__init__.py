"""Chooses between native kernels and plain torch. Only this package passes addresses on."""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypeVar

import torch
from torch import Tensor

from .._core.arguments import warn
from .cpu import CpuKernels
from .cuda.kernels import CudaKernels
from .kernels import Declined, Kernels, Unavailable
from .work import Prepared, Work

_T = TypeVar("_T")
Trial = Callable[[Kernels], tuple[Sequence[Tensor], Sequence[Tensor]]]

_CHOICE = os.environ.get("SAFEFFT_BACKEND", "")
if _CHOICE not in ("", "native", "torch"):
    raise ValueError(f"SAFEFFT_BACKEND must be 'native' or 'torch', got {_CHOICE!r}")

_CPU = torch.device("cpu")

# For each device seen so far, its kernels or why it has none.
_found: dict[torch.device, Kernels | str] = {}


def backend(device: torch.device | str | int = "cpu") -> Literal["native", "torch"]:
    """Whether ops on `device` run on native kernels or as plain torch.

    `python -m safefft` says why, and the environment variable `SAFEFFT_BACKEND` forces either.

    >>> safefft.backend("meta")
    'torch'
    """
    return "torch" if isinstance(_look_up(torch.device(device)), str) else "native"


def describe(device: torch.device) -> str:
    """The backend on a device, with its instruction set or the reason for it."""
    found = _look_up(device)
    return f"torch ({found})" if isinstance(found, str) else f"native ({found.description})"


def cpu_kernels() -> CpuKernels | None:
    """The compiled CPU kernels, if they are in use. They need no trial, and have a sweep."""
    found = _found[_CPU]
    return found if isinstance(found, CpuKernels) else None


def attempt(
    device: torch.device, key: Hashable, use: Callable[[Kernels], _T], trial: Trial
) -> _T | None:
    """`use` a kernel, or return None: then the caller runs plain torch.

    A kernel that is compiled at run time must first pass a trial, which gives its results on a
    small input and those of plain torch. `key` names the kernel and its dtypes.
    """
    kernels = _found.get(device) or _look_up(device)
    if isinstance(kernels, str):
        return None
    trials = kernels.trials
    try:
        if trials is not None and not trials.get(key):
            if key in trials or (
                device.type == "cuda" and torch.cuda.is_current_stream_capturing()
            ):
                return None  # it has failed; or its trial, which waits for the device, must wait
            _compare(key, *trial(kernels))
            trials[key] = True
        return use(kernels)
    except Declined:
        return None
    except Unavailable as reason:
        if _CHOICE == "native" or trials is None:
            raise RuntimeError(f"SAFEFFT_BACKEND=native, but on {device} {reason}") from None
        if all(trials.values()):
            warn(f"safefft runs a kernel's work as plain torch on {device}: {reason}")
        trials[key] = False
        return None


def prepare(work: Work, trial: Trial) -> Prepared | None:
    """An `attempt` to prepare that kernel."""
    first = work.tensors[0]
    assert first is not None
    return attempt(first.device, (work.name, work.dtype), lambda k: k.prepare(work), trial)


def sample(like: Tensor, seed: int) -> Tensor:
    """An input for a trial: long enough for vector loads and a ragged end, and made without
    touching the user's random state."""
    index = torch.arange(4500, dtype=torch.float32, device=like.device)
    values = 1.5 + torch.sin(index * (seed + 1) + seed)
    if like.is_complex():
        values = torch.complex(values, torch.cos(index * (seed + 0.7)))
    return values.to(like.dtype)


def _compare(key: Hashable, got: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for ours, plain in zip(got, expected, strict=True):
        tolerance = 16 * torch.finfo(ours.dtype).eps
        a, b = (torch.view_as_real(x.to(torch.complex128)) for x in (ours, plain))
        if not torch.allclose(a, b, rtol=tolerance, atol=tolerance * b.abs().amax().item()):
            raise Unavailable(f"the kernel {key} disagrees with plain torch")


def _look_up(device: torch.device) -> Kernels | str:
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    elif device.type == "cpu":
        device = _CPU
    if device not in _found:
        try:
            _found[device] = _load(device)
        except Unavailable as reason:
            if device.type != "cpu":
                _give_up(device, reason)
            elif _CHOICE == "native":
                raise ImportError(f"SAFEFFT_BACKEND=native, but {reason}") from None
            else:
                warn(
                    f"safefft runs as plain torch on the CPU, which is up to ten times slower: "
                    f"{reason}. To accept that in silence, set SAFEFFT_BACKEND=torch."
                )
            _found[device] = str(reason)
    return _found[device]


def _load(device: torch.device) -> Kernels | str:
    if _CHOICE == "torch":
        return "SAFEFFT_BACKEND=torch is set"
    if device.type == "cpu":
        return CpuKernels()
    if device.type != "cuda":
        return f"there are no kernels for {device.type} devices"
    if torch.version.hip is not None:
        raise Unavailable("there are no kernels for ROCm")
    if not torch.cuda.is_available() or torch.version.cuda is None:
        return "torch sees no NVIDIA GPU"
    return CudaKernels.on(device)


def _give_up(device: torch.device, reason: Unavailable) -> None:
    if _CHOICE == "native":
        raise RuntimeError(f"SAFEFFT_BACKEND=native, but on {device} {reason}") from None
    if not isinstance(_found.get(device), str):
        warn(f"safefft runs as plain torch on {device}: {reason}")
    _found[device] = str(reason)


_look_up(_CPU)
