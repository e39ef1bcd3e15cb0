"""Loads and launches the compiled CPU kernels."""

import ctypes
import functools
import importlib
import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import torch_internals
from . import layout
from .kernels import Declined, Launch, Unavailable
from .norms import pack_vectors
from .sweep import Job, pack_sweep
from .work import Prepared, Work

PREPARED = {"Frame": "frame", "OverlapAdd": "overlap_add", "Cosines": "cosines", "Chop": "chop"}


class CpuKernels:
    trials = None  # compiled at install, so they need no trial

    def __init__(self, instruction_set: str | None = None) -> None:
        """Select an instruction set for the whole process: by default, the processor's best."""
        try:
            self._module = importlib.import_module("._cpu", __package__)
        except ModuleNotFoundError:
            raise Unavailable(
                "the kernels were not built; reinstall with a C++17 compiler (GCC or Clang)"
            ) from None
        except ImportError as error:
            raise Unavailable(f"the kernels do not load: {error}") from None
        self.instruction_sets: list[str] = self._module.instruction_sets()
        if not self.instruction_sets:
            raise Unavailable("this processor lacks AVX2 or FMA")
        self.description = instruction_set or self.instruction_sets[0]
        threads = _torch_parallel_for()
        self._module.configure(self.description, threads)
        if not threads:
            self.description += ", on one thread: this torch exports no torch_parallel_for"
        self._indices = {name: i for i, name in enumerate(self._module.kernel_names())}

    def pointwise(
        self, name: str, operands: Sequence[layout.Operand], results: int, double: bool
    ) -> Launch:
        if name not in self._indices:
            raise RuntimeError(
                f"safefft was built without the kernel {name}. List it in csrc/formulas/catalog.h, "
                "and run `python setup.py build_ext --inplace`."
            )
        packed = _packed_layout(layout.forms(operands), results)
        run = functools.partial(self._module.pointwise, self._indices[name], double, packed)
        numbers, start = [x for x in operands if isinstance(x, float)], Tensor.data_ptr
        return lambda inputs, results: run(*map(start, inputs), *numbers, *map(start, results))

    def prepare(self, work: Work) -> Prepared:
        if work.name not in PREPARED:
            raise Declined("a CPU has no launches to save")
        kernel = getattr(self._module, PREPARED[work.name])
        return work.sent_to(functools.partial(kernel, work.dtype == torch.float64))

    def sweep(self, job: Job) -> Callable[[Sequence[Tensor | None]], None]:
        """Prepare a job, for tensors like `job.tensors()`. Only the CPU has this kernel."""
        header, double = pack_sweep(job), job.window.dtype == torch.float64

        def launch(tensors: Sequence[Tensor | None]) -> None:
            starts = [0 if x is None else x.data_ptr() for x in tensors]
            self._module.sweep(double, header + struct.pack("10P", *starts))

        return launch

    def norms(
        self, task: str, sizes: tuple[int, int, int], eps: float, taper: float, *tensors: Any
    ) -> None:
        """Run a task on the arguments of `pack_vectors`."""
        job = pack_vectors(task, sizes, eps, taper, *tensors)
        self._module.norms(tensors[0].dtype in (torch.float64, torch.complex128), job)


@functools.lru_cache(maxsize=1024)
def _packed_layout(forms: tuple[layout.Form, ...], results: int) -> bytes:
    sizes, strides = layout.plan(forms, results)
    words = array("q", sizes)
    for (dtype, _, _), own in zip(forms, strides, strict=True):
        words.extend([layout.DTYPES.index(dtype), *own])
    return words.tobytes()


def _torch_parallel_for() -> int:
    """The address of torch's stable C entry to its thread pool, or 0."""
    try:
        function = ctypes.CDLL(torch_internals.LIBRARY).torch_parallel_for
    except (OSError, AttributeError, TypeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0
