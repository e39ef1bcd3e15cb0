"""The compiled CPU kernels."""

import ctypes
import functools

import torch
from torch import Tensor

from .._core import torch_internals
from .interface import KernelCall, Kernels, Unavailable, extension


class CpuKernels(Kernels):
    are_native = True

    def __init__(self, instruction_set: str | None = None) -> None:
        """Select an instruction set for the whole process: by default, the processor's best."""
        self._module = module = extension()
        self.instruction_sets: list[str] = module.instruction_sets()
        if not self.instruction_sets:
            raise Unavailable("this processor lacks AVX2 or FMA")
        self.description = instruction_set or self.instruction_sets[0]
        module.configure(self.description, threads := _torch_parallel_for())
        if not threads:
            self.description += ", on one thread: this torch exports no torch_parallel_for"
        self._names = frozenset(module.struct_kernel_names())
        self.pointwise = functools.partial(module.pointwise, None, None)  # type: ignore[method-assign]

    def has(self, *calls: KernelCall) -> bool:
        return calls[0].name in self._names

    def launch(self, call: KernelCall, **tensors: Tensor | None) -> None:
        self._module.run(call.name, call.dtype is torch.float64, call.pack(None, tensors))


def run_as_reference(call: KernelCall, **tensors: Tensor | None) -> None:
    """Runs the CPU's kernel, against which a GPU's is tried."""
    if not extension().instruction_sets():
        raise Unavailable("this processor lacks AVX2 or FMA, which the kernel's trial needs")
    extension().run(call.name, call.dtype is torch.float64, call.pack(torch.device("cpu"), tensors))


def has_fft(size: int) -> bool:
    """Whether csrc/cpu/lanes.h has a transform of this size: even, with no prime factor over 7."""
    return size > 0 and size % 2 == 0 and pow(210, size.bit_length(), size) == 0


def _torch_parallel_for() -> int:
    """The address of torch's stable C entry to its thread pool, or 0."""
    try:
        function = ctypes.CDLL(torch_internals.LIBRARY).torch_parallel_for
    except (OSError, AttributeError, TypeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0
