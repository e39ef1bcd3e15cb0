"""Kernels that run in another process: see kernel_server.cpp."""

import ctypes
import functools
import math
import struct
import subprocess

import torch

from safefft._native.cpu import CpuKernels
from safefft._native.interface import DTYPES

CPU, DIMS = torch.device("cpu"), 8  # of a `Walk` in csrc/formulas/walk.h


class RemoteKernels(CpuKernels):
    def __init__(self, command):
        super().__init__()
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pointwise = functools.partial(self._module.pointwise, CPU, self.prepare)

    def prepare(self, name, in_double, dtypes):
        """The extension lays the operands out as for a GPU."""

        def launch(blocks, walk):
            _, dims, _, *rest = struct.unpack(f"{len(walk) // 8}q", walk)
            sizes, layout, memories = rest[:dims], rest[:dims], []
            for i, dtype in enumerate(dtypes):
                data, *strides = rest[DIMS + i * (1 + DIMS) :][: 1 + dims]
                layout += list(DTYPES).index(dtype or torch.float64), *strides
                memories.append(
                    memory(data, sizes, strides, dtype) if dtype else ctypes.c_int64(data)
                )
            self.call(name, in_double, struct.pack(f"{len(layout)}q", *layout), [], memories)

        return launch

    def launch(self, call, **tensors):
        packed, slots, memories = call.pack(CPU, tensors), [], []
        offset, scratch = len(call._packed), tensors.get("scratch")
        for name, array in call.arrays.items():
            x = tensors.get(name)
            if array.offset >= 0:
                x = scratch[array.offset :][: math.prod(array.shape)]
            if x is not None and x.numel():
                slots.append(offset)
                memories.append(memory(x.data_ptr(), x.shape, x.stride(), x.dtype))
            offset += 8 + 8 * len(array.shape) * array.is_strided
        self.call(call.name, call.dtype == torch.float64, packed, slots, memories)

    def call(self, name, in_double, packed, slots, memories):
        header, places = bytes([in_double, len(memories)]), struct.pack(f"{len(slots)}q", *slots)
        for part in (header + name.encode(), packed, places, *map(bytes, memories)):
            self.server.stdin.write(struct.pack("q", len(part)) + part)
        self.server.stdin.flush()
        for data in memories:
            assert self.server.stdout.readinto(data) == ctypes.sizeof(data), "the server died"


def memory(address, sizes, strides, dtype):
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return (ctypes.c_char * (span * dtype.itemsize)).from_address(address)
