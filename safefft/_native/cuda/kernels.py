"""Compiles the kernels of csrc/cuda on first use, and gives each a trial before it is trusted."""

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from ..._core import torch_internals
from ..._core.derivatives import several
from ..._core.errors import warn
from ..interface import (
    CHOICE,
    DTYPES,
    THREADS,
    Gpu,
    KernelCall,
    Kernels,
    Twins,
    Unavailable,
    extension,
)
from ..trials import agree, sample
from .cache import cached
from .driver import Driver, Launcher, OutOfMemory
from .nvrtc import Nvrtc

PRELUDE = """\
#include "cuda/decibels.cuh"
#include "cuda/frames.cuh"
#include "cuda/lines.cuh"
#include "cuda/pointwise.cuh"
#include "cuda/spectra.cuh"
#include "cuda/sweep.cuh"
#include "cuda/tiles.cuh"
#include "cuda/totals.cuh"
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
_Launchers = Mapping[str, Launcher]


class CudaKernels(Kernels):
    are_native = True

    def __init__(
        self,
        description: str,
        device: torch.device,
        compile: Callable[[str], bytes],
        driver: Driver,
        current_stream: Callable[[], int],
        gpu: Gpu,
    ) -> None:
        self.description, self._device, self._module = description, device, extension()
        self._compile, self._driver, self._current_stream = compile, driver, current_stream
        self.tried: dict[str, Launcher | None] = {}  # by C++ type; None if it has failed
        self.gpu = gpu

    @classmethod
    def on(cls, device: torch.device) -> "CudaKernels":
        nvrtc = Nvrtc(str(torch.version.cuda).split(".")[0])
        properties = torch.cuda.get_device_properties(device)
        target = nvrtc.target_for(properties.major, properties.minor)
        return cls(
            f"{target}, compiled on first use",
            device,
            lambda definition: cached(nvrtc, PRELUDE + definition, target),
            Driver(device.index),
            functools.partial(torch_internals.current_stream, device.index),
            Gpu(properties.multi_processor_count, properties.shared_memory_per_multiprocessor),
        )

    def pointwise(self, twins: Twins, args: tuple[Any, ...], record: Any) -> Any:
        def trial(loaded: _Launchers) -> _Outcome:
            (launcher,), (*tensors, eps) = loaded.values(), args[: twins.inputs + 2]
            samples = [x if x is None else sample(x, seed) for seed, x in enumerate(tensors)]
            # A kernel may be for some numbers only.
            numbers = [x if 0 < abs(x) <= 3 else 0.75 for x in args[twins.inputs + 2 :]]
            tame = (*samples, 0.25 if eps else 0.0, *numbers)
            got = self._module.pointwise(self._device, lambda *_: launcher, twins, tame, None)
            with torch.no_grad():
                return several(got), several(twins.in_torch(*tame))

        def prepare(name: str, in_double: bool, dtypes: tuple[Any, ...]) -> Launcher | None:
            if (body := _pointwise_body(name, in_double, dtypes)) not in self.tried:
                self._try({body: None}, trial)
            return self.tried.get(body)

        return self._module.pointwise(self._device, prepare, twins, args, record)

    def has(self, *calls: KernelCall) -> bool:
        found = [self.tried.get(call.cpp_type, ...) for call in calls]
        if ... in found and None not in found and (trial := calls[0].trial):
            like = torch.empty(0, dtype=calls[0].dtype, device=self._device)

            def outcome(loaded: _Launchers) -> _Outcome:
                trusting = copy.copy(self)
                trusting.tried = {**self.tried, **loaded}
                return trial(trusting.launch, like)

            new = {call.cpp_type: call for call in calls if call.cpp_type not in self.tried}
            self._try(new, outcome, calls[0].tolerance)
            found = [self.tried.get(call.cpp_type) for call in calls]
        return ... not in found and None not in found

    def launch(self, call: KernelCall, **tensors: Tensor | None) -> None:
        self.tried[call.cpp_type](call.blocks, call.pack(self._device, tensors))  # type: ignore[misc]

    def _try(
        self,
        bodies: Mapping[str, KernelCall | None],
        trial: Callable[[_Launchers], _Outcome],
        tolerance: float = 16,
    ) -> None:
        """Enter these C++ types in `tried`, unless that must wait. None is for a pointwise one."""
        if self._device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return  # a trial waits for the device
        try:
            binaries = self._compile_all([definition_of(*each) for each in bodies.items()])
            loaded = {
                body: self._load(body, binary, call.block if call else (THREADS, 0))
                for (body, call), binary in zip(bodies.items(), binaries, strict=True)
            }
            if not all(agree(*pair, tolerance) for pair in zip(*trial(loaded), strict=True)):
                raise Unavailable(f"the kernel {' or '.join(bodies)} disagrees with its reference")
        except OutOfMemory:
            return  # there may be room another time
        except Unavailable as reason:
            if CHOICE == "native":
                message = f"SAFEFFT_BACKEND=native, but on {self._device} {reason}"
                raise RuntimeError(message) from None
            if all(self.tried.values()):
                warn(f"safefft runs a kernel's work as plain torch on {self._device}: {reason}")
            loaded = {}
        for body in bodies:
            self.tried.setdefault(body, loaded.get(body))

    def _compile_all(self, definitions: list[str]) -> list[bytes]:
        if len(definitions) == 1:
            return [self._compile(definitions[0])]
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # NVRTC runs without the GIL
            return list(pool.map(self._compile, definitions))

    def _load(self, body: str, binary: bytes, block: tuple[int, int]) -> Launcher:
        try:
            function = self._driver.load(binary, "kernel")
        except OutOfMemory:
            torch.cuda.empty_cache()  # torch holds on to memory that it has freed
            function = self._driver.load(binary, "kernel")
        return self._driver.launcher(function, block, self._current_stream)


def definition_of(body: str, call: KernelCall | None, name: str = "kernel") -> str:
    """C++ for a kernel, which compiles only if its struct is what `call` declares."""
    checks = call.layout_checks(f"{body}::Parameters") if call else ""
    return f"namespace of_{name} {{\n{checks}}}\nSAFEFFT_KERNEL({name}, {body})\n"


@functools.cache
def _pointwise_body(name: str, in_double: bool, dtypes: tuple[torch.dtype | None, ...]) -> str:
    """The C++ type that runs a formula on operands of these dtypes; None stands for a number."""
    if name in _FINE_POWERS and not {torch.float64, torch.complex128} & {*dtypes}:
        in_double = False
    stored = ", ".join("Immediate" if dtype is None else DTYPES[dtype] for dtype in dtypes)
    return f"Pointwise<formulas::{name}<kAny, {'double' if in_double else 'float'}>, {stored}>"
