"""Instantiates, caches and launches the kernels of csrc/cuda: one for each formula and dtypes."""

import functools
import math
import struct
from array import array
from collections.abc import Callable, Hashable, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import torch_internals
from .. import layout
from ..kernels import Declined, Launch
from ..work import Prepared, Work
from .cache import cached
from .driver import Driver, OutOfMemory
from .nvrtc import Nvrtc

# As in csrc/cuda.
_THREADS, _PACKS, _MAX_DIMS, _PACK_BYTES = 256, 2, 8, 16
_MOST_BLOCKS = 2**31 - 1

_TYPES = {
    None: "Immediate",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.complex32: "Complex<Half>",
    torch.complex64: "Complex<float>",
    torch.complex128: "Complex<double>",
}

PRELUDE = """\
#include "cuda/frames.cuh"
#include "cuda/norms.cuh"
#include "cuda/pointwise.cuh"
#include "cuda/spectra.cuh"
using namespace safefft;
using namespace safefft::cuda;
"""


class CudaKernels:
    def __init__(
        self,
        description: str,
        compile: Callable[[str], bytes],
        driver: Driver,
        current_stream: Callable[[], int],
    ) -> None:
        self.description = description
        self.trials: dict[Hashable, bool] = {}
        self._compile, self._driver, self._current_stream = compile, driver, current_stream
        self._functions: dict[str, c_void_p] = {}

    @classmethod
    def on(cls, device: torch.device) -> "CudaKernels":
        nvrtc = Nvrtc(str(torch.version.cuda).split(".")[0])
        target = nvrtc.target_for(*torch.cuda.get_device_capability(device))
        return cls(
            f"{target}, compiled on first use",
            lambda definition: cached(nvrtc, PRELUDE + definition, target),
            Driver(device.index),
            functools.partial(torch_internals.current_stream, device.index),
        )

    def pointwise(
        self, name: str, operands: Sequence[layout.Operand], results: int, double: bool
    ) -> Launch:
        dtypes = tuple([None if isinstance(x, float) else x.dtype for x in operands])
        plan = _plan(layout.forms(operands), dtypes, results)
        send = self._sender(pointwise_body(name, dtypes, double), plan.blocks)
        numbers, start = [x for x in operands if isinstance(x, float)], Tensor.data_ptr
        pack, alignments = plan.format.pack, plan.alignments

        def launch(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
            data: list[Any] = [*map(start, inputs), *numbers, *map(start, results)]
            fields = plan.fields.copy()
            fields[_OPERANDS] = data
            for index, size in alignments:
                if data[index] % size:
                    fields[_PACKED] = False
            send(pack(*fields))

        return launch

    def prepare(self, work: Work) -> Prepared:
        # These kernels stride over their work, so any number of blocks would be right.
        blocks = min(-(-work.items // _THREADS), _MOST_BLOCKS)
        return work.sent_to(self._sender(f"{work.name}<{_TYPES[work.dtype]}>", blocks))

    def _sender(self, body: str, blocks: int) -> Callable[[bytes], None]:
        return self._driver.launcher(self._function(body), blocks, _THREADS, self._current_stream)

    def _function(self, body: str) -> c_void_p:
        if body not in self._functions:
            self._functions[body] = self._load(self._compile(f"SAFEFFT_KERNEL(kernel, {body})\n"))
        return self._functions[body]

    def _load(self, binary: bytes) -> c_void_p:
        try:
            return self._driver.load(binary, "kernel")
        except OutOfMemory:
            torch.cuda.empty_cache()  # torch holds on to memory that it has freed
        try:
            return self._driver.load(binary, "kernel")
        except OutOfMemory as reason:
            raise Declined(str(reason)) from None  # there may be room another time


@functools.cache
def pointwise_body(name: str, dtypes: tuple[torch.dtype | None, ...], double: bool) -> str:
    """The C++ type that runs a formula on operands of these dtypes; None stands for a number."""
    stored = ", ".join(_TYPES[dtype] for dtype in dtypes)
    return f"Pointwise<formulas::{name}<kAny, {'double' if double else 'float'}>, {stored}>"


class _Plan(NamedTuple):
    blocks: int
    format: struct.Struct  # of `Parameters` in csrc/cuda/pointwise.cuh
    fields: list[Any]  # its values, of which each launch sets `_OPERANDS`, and may clear `_PACKED`
    # The alignment that vector loads need of each dense operand.
    alignments: list[tuple[int, int]]


_PACKED, _OPERANDS = 2, slice(4, None, 2)


@functools.lru_cache(maxsize=1024)
def _plan(
    forms: tuple[layout.Form, ...], dtypes: tuple[torch.dtype | None, ...], results: int
) -> _Plan:
    sizes, strides = layout.plan(forms, results)
    itemsizes = [dtype.itemsize if dtype else 0 for dtype in dtypes]
    width = _PACK_BYTES // max(itemsizes)
    count = math.prod(sizes)
    blocks = -(-count // (_THREADS * _PACKS * width))
    if len(sizes) > _MAX_DIMS or blocks > _MOST_BLOCKS:
        raise Declined("too many dimensions or elements for one launch")
    is_packed = all(own in ([0], [1]) for own in strides)
    alignments = [(i, n * width) for i, n in enumerate(itemsizes) if is_packed and strides[i][0]]
    fields: list[Any] = [count, len(sizes), is_packed, array("q", sizes).tobytes()]
    for own in strides:
        fields += 0, array("q", own).tobytes()
    dimensions = f"{8 * _MAX_DIMS}s"  # which pads with zeros
    operands = "".join(("P" if dtype else "d") + dimensions for dtype in dtypes)
    return _Plan(blocks, struct.Struct(f"3q{dimensions}{operands}"), fields, alignments)
