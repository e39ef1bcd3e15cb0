"""Kernels that run in another process: see kernel_server.cpp."""

import ctypes
import struct
import subprocess

import torch

from safefft._native import cpu, layout
from safefft._native.norms import pack_vectors
from safefft._native.sweep import pack_sweep


class RemoteKernels(cpu.CpuKernels):
    description = "remote"

    def __init__(self, command):
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def pointwise(self, name, operands, results, double):
        packed = cpu._packed_layout(layout.forms(operands), results)
        numbers = [x for x in operands if isinstance(x, float)]
        return lambda inputs, results: self.call(
            name, double, packed, [*inputs, *numbers, *results]
        )

    def prepare(self, work):
        name, double = cpu.PREPARED[work.name], work.dtype == torch.float64
        return lambda *tensors: self.call(
            name, double, work.numbers + bytes(8 * len(tensors)), tensors
        )

    def sweep(self, job):
        packed, double = pack_sweep(job) + bytes(80), job.window.dtype == torch.float64
        return lambda tensors: self.call("sweep", double, packed, tensors)

    def norms(self, task, sizes, eps, taper, *tensors):
        job = pack_vectors(task, sizes, eps, taper, *tensors)
        self.call("norms", tensors[0].real.dtype == torch.float64, job, tensors)

    def call(self, name, double, packed, operands):
        data = [memory_of(x) for x in operands]
        for part in (bytes([double, len(data)]) + name.encode(), packed, *map(bytes, data)):
            self.server.stdin.write(struct.pack("q", len(part)) + part)
        self.server.stdin.flush()
        for memory in data:
            assert self.server.stdout.readinto(memory) == ctypes.sizeof(memory), "the server died"


def memory_of(x):
    if isinstance(x, float):
        return ctypes.c_double(x)
    if x is None or not x.numel():
        return (ctypes.c_char * 0)()
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return (ctypes.c_char * (span * x.element_size())).from_address(x.data_ptr())
