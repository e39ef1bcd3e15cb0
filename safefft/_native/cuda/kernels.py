"""Compiles the kernels of csrc/cuda on first use, and gives each a trial before it is trusted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import torch_internals
from ..._core.derivatives import several
from ..._core.errors import warn
from ..interface import CHOICE, DTYPES, KernelCall, Kernels, Twins, Unavailable, extension
from .cache import cached
from .driver import Driver, Launcher, OutOfMemory
from .nvrtc import Nvrtc

PRELUDE = """\
#include "cuda/frames.cuh"
#include "cuda/norms.cuh"
#include "cuda/pointwise.cuh"
#include "cuda/spectra.cuh"
#include "cuda/sweep_losses.cuh"
using namespace safefft;
using namespace safefft::cuda;
"""

# On a GPU these are accurate in float at any power; see `pow` in csrc/formulas/elementary.h.
_FINE_POWERS = {
    f"{op}_{way}"
    for op in ("abs_pow", "compress", "pow", "slope")
    for way in ("forward", "backward")
}

_Outcome = tuple[Sequence[Tensor], Sequence[Tensor]]


class CudaKernels(Kernels):
    are_native = True

    def __init__(
        self,
        description: str,
        device: torch.device,
        compile: Callable[[str], bytes],
        driver: Driver,
        current_stream: Callable[[], int],
    ) -> None:
        self.description, self._device, self._module = description, device, extension()
        self._compile, self._driver, self._current_stream = compile, driver, current_stream
        self.tried: dict[str, Launcher | None] = {}  # by C++ type; None if it has failed

    @classmethod
    def on(cls, device: torch.device) -> "CudaKernels":
        nvrtc = Nvrtc(str(torch.version.cuda).split(".")[0])
        target = nvrtc.target_for(*torch.cuda.get_device_capability(device))
        return cls(
            f"{target}, compiled on first use",
            device,
            lambda definition: cached(nvrtc, PRELUDE + definition, target),
            Driver(device.index),
            functools.partial(torch_internals.current_stream, device.index),
        )

    def pointwise(self, twins: Twins, args: tuple[Any, ...], record: Any) -> Any:
        def trial(launcher: Launcher) -> _Outcome:
            *tensors, eps = args[: twins.inputs + 2]
            samples = [x if x is None else sample(x, seed) for seed, x in enumerate(tensors)]
            # A kernel may be for some numbers only.
            numbers = [x if 0 < abs(x) <= 3 else 0.75 for x in args[twins.inputs + 2 :]]
            tame = (*samples, 0.25 if eps else 0.0, *numbers)
            got = self._module.pointwise(self._device, lambda *_: launcher, twins, tame, None)
            with torch.no_grad():
                return several(got), several(twins.in_torch(*tame))

        def prepare(name: str, in_double: bool, dtypes: tuple[Any, ...]) -> Launcher | None:
            body = _pointwise_body(name, in_double, dtypes)
            return self.tried[body] if body in self.tried else self._try(body, "", trial)

        return self._module.pointwise(self._device, prepare, twins, args, record)

    def has(self, call: KernelCall) -> bool:
        if (body := call.cpp_type) not in self.tried and call.trial:
            like, trial = torch.empty(0, dtype=call.dtype, device=self._device), call.trial
            checks = call.layout_checks(f"{body}::Parameters")

            def outcome(launcher: Launcher) -> _Outcome:
                return trial(lambda call, **tensors: self._send(launcher, call, tensors), like)

            self._try(body, checks, outcome, call.tolerance)
        return self.tried.get(body) is not None

    def launch(self, call: KernelCall, **tensors: Tensor | None) -> None:
        self._send(self.tried[call.cpp_type], call, tensors)

    def _send(self, launcher: Any, call: KernelCall, tensors: dict[str, Tensor | None]) -> None:
        launcher(call.blocks, call.pack(self._device, tensors))

    def _try(
        self, body: str, checks: str, trial: Callable[[Launcher], _Outcome], tolerance: float = 16
    ) -> Launcher | None:
        if self._device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return None  # a trial waits for the device
        try:
            launcher = self._load(self._compile(f"{checks}SAFEFFT_KERNEL(kernel, {body})\n"))
            if not all(_agree(*pair, tolerance) for pair in zip(*trial(launcher), strict=True)):
                raise Unavailable(f"the kernel {body} disagrees with its reference")
        except OutOfMemory:
            return None  # there may be room another time
        except Unavailable as reason:
            if CHOICE == "native":
                message = f"SAFEFFT_BACKEND=native, but on {self._device} {reason}"
                raise RuntimeError(message) from None
            if all(self.tried.values()):
                warn(f"safefft runs a kernel's work as plain torch on {self._device}: {reason}")
            return self.tried.setdefault(body, None)
        return self.tried.setdefault(body, launcher)

    def _load(self, binary: bytes) -> Launcher:
        try:
            function = self._driver.load(binary, "kernel")
        except OutOfMemory:
            torch.cuda.empty_cache()  # torch holds on to memory that it has freed
            function = self._driver.load(binary, "kernel")
        return self._driver.launcher(function, self._current_stream)


def sample(like: Tensor, seed: int) -> Tensor:
    """An input for a trial: long enough for vector loads and a ragged end, and made without
    touching the user's random state."""
    index = torch.arange(4500, dtype=torch.float32, device=like.device)
    values = 1.5 + torch.sin(index * (seed + 1) + seed)
    if like.is_complex():
        values = torch.complex(values, torch.cos(index * (seed + 0.7)))
    return values.to(like.dtype)


def _agree(ours: Tensor, plain: Tensor, ulps: float) -> bool:
    tolerance = ulps * torch.finfo(ours.dtype).eps
    a, b = (torch.view_as_real(x.to(torch.complex128)) for x in (ours, plain))
    largest = b.nan_to_num(0).abs().amax().item()  # a sample may lie outside an op's domain
    return torch.allclose(a, b, rtol=tolerance, atol=tolerance * largest, equal_nan=True)


@functools.cache
def _pointwise_body(name: str, in_double: bool, dtypes: tuple[torch.dtype | None, ...]) -> str:
    """The C++ type that runs a formula on operands of these dtypes; None stands for a number."""
    if name in _FINE_POWERS and not {torch.float64, torch.complex128} & {*dtypes}:
        in_double = False
    stored = ", ".join("Immediate" if dtype is None else DTYPES[dtype] for dtype in dtypes)
    return f"Pointwise<formulas::{name}<kAny, {'double' if in_double else 'float'}>, {stored}>"
