"""The CUDA path on CPU tensors: NVRTC, the real launcher and the trials, over driver.cpp."""

import atexit
import collections
import ctypes
import functools
import math
import os
import shutil
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from unittest import mock

import pytest
import torch

from safefft._native.cuda.driver import Driver, OutOfMemory
from safefft._native.cuda.kernels import PRELUDE, CudaKernels
from safefft._native.cuda.nvrtc import Nvrtc
from safefft._native.interface import DTYPES, Gpu, Unavailable

from ..scenario import CPU
from .assembler import Assembler

STREAM = 0x123456789A
_DIMS = 8  # of a `Walk` in csrc/formulas/walk.h
_ITEM_SIZES = {name: dtype.itemsize for dtype, name in DTYPES.items()}

Counts = collections.namedtuple("Counts", "instructions doubles sectors fewest_sectors")


class Fault(AssertionError):
    """Unlike a driver's error, this does not send a kernel's work to plain torch."""


@functools.cache
def nvrtc():
    try:
        return Nvrtc((torch.version.cuda or "13").split(".")[0])
    except Unavailable as reason:
        pytest.skip(str(reason))


@functools.cache
def library():
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    toolkit, path = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), f"{folder}/cuda.so"
    command = ["c++", "-std=c++17", "-O2", "-shared", "-fPIC", "-ffp-contract=off", "-o", path]
    source = Path(__file__).with_name("driver.cpp")
    subprocess.run([*command, f"-I{toolkit / 'include'}", source], check=True)
    return path


@functools.cache
def assembled(source):
    """The program, and the size of its parameter."""
    assembler = Assembler(nvrtc().compile(source, "compute_90").ptx)
    return assembler.program(), assembler.sizes["param"]


def variable(kind, name):
    """One of driver.cpp's."""
    return kind.in_dll(ctypes.CDLL(library()), name)


class Emulator(CudaKernels):
    def __init__(self, edit=lambda source: source, multiprocessors=1):
        """`edit` may change each kernel's source. On so small a GPU, even short clips make runs."""
        gpu = Gpu(multiprocessors, 100 * 1024)
        super().__init__("emulated", CPU, self._assemble, Driver(0, library()), lambda: STREAM, gpu)
        self._edit, self._library = edit, ctypes.CDLL(library())
        self.launches = []  # the C++ type and the counts of each

    def has_launched(self, prefix):
        return any(body.startswith(prefix) for body, _ in self.launches)

    def _try(self, bodies, trial, *rest):
        def alone(loaded):
            fault = Fault("a trial must not wait for autograd, or for another thread")
            with (
                mock.patch.object(torch.autograd, "_engine_run_backward", side_effect=fault),
                mock.patch.object(threading.Thread, "start", side_effect=fault),
            ):
                return trial(loaded)

        return super()._try(bodies, alone, *rest)

    def _assemble(self, definition):
        return assembled(self._edit(PRELUDE + definition))

    def _load(self, body, binary, block):
        program, size = binary
        launcher = _strictly(super()._load, body, program, block)

        def launch(blocks, parameters):
            if len(parameters) != size:
                raise Fault(f"{body} takes a struct of {size} bytes, not {len(parameters)}")
            if body.startswith("Pointwise"):
                self._allow(operands_of(body, parameters))
            _strictly(launcher, blocks, parameters)
            self.launches.append((body, Counts(*variable(ctypes.c_uint64 * 4, "counts"))))

        return launch

    def launch(self, call, **tensors):
        """Of the scratch, a kernel may touch only the parts that its call declares."""
        used = [x for name, x in tensors.items() if x is not None and name != "scratch"]
        arrays = [(x.data_ptr(), x.shape, x.stride(), x.itemsize) for x in used if x.numel()]
        for dtype, shape, _, _, offset, _ in call.arrays.values():
            if offset >= 0:
                address = tensors["scratch"].data_ptr() + offset * dtype.itemsize
                arrays.append((address, [math.prod(shape)], [1], dtype.itemsize))
        self._allow(arrays)
        super().launch(call, **tensors)

    def _allow(self, arrays):
        bounds = []
        for address, sizes, strides, item_size in arrays:
            span = 1 + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))
            bounds += address, address + span * item_size
        self._library.allow((ctypes.c_uint64 * len(bounds))(*bounds), len(arrays))


def _strictly(function, *args):
    try:
        return function(*args)
    except OutOfMemory:
        raise
    except Unavailable as error:
        raise Fault(str(error)) from None


def operands_of(body, walk):
    """A pointwise kernel's, in memory. The extension lays them out as it does for the CPU's."""
    _, dims, _, *rest = struct.unpack(f"{len(walk) // 8}q", walk)
    arrays = []
    for i, stored in enumerate(body[:-1].split(", ")[2:]):
        address, *strides = rest[_DIMS + i * (1 + _DIMS) :][: 1 + dims]
        if stored != "Immediate":
            arrays.append((address, rest[:dims], strides, _ITEM_SIZES[stored]))
    return arrays
