"""The CUDA path on CPU tensors: NVRTC, the real launcher and the trials, over driver.cpp."""

import atexit
import collections
import ctypes
import functools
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
from safefft._native.interface import DTYPES, Unavailable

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
    def __init__(self, edit=lambda source: source):
        """`edit` may change each kernel's source."""
        super().__init__("emulated", CPU, self._assemble, Driver(0, library()), lambda: STREAM)
        self._edit, self._library = edit, ctypes.CDLL(library())
        self.launches = []  # the C++ type and the counts of each

    def has_launched(self, prefix):
        return any(body.startswith(prefix) for body, _ in self.launches)

    def _try(self, *args):
        fault = Fault("a trial must not wait for autograd, or for another thread")
        with (
            mock.patch.object(torch.autograd, "_engine_run_backward", side_effect=fault),
            mock.patch.object(threading.Thread, "start", side_effect=fault),
        ):
            return super()._try(*args)

    def _assemble(self, definition):
        program, size = assembled(self._edit(PRELUDE + definition))
        self._loading = definition.rpartition("SAFEFFT_KERNEL(kernel, ")[2][:-2], size
        return program

    def _load(self, binary):
        body, size = self._loading
        launcher = _strictly(super()._load, binary)

        def launch(blocks, parameters):
            if len(parameters) != size:
                raise Fault(f"{body} takes a struct of {size} bytes, not {len(parameters)}")
            if body.startswith("Pointwise"):
                self._allow(operands_of(body, parameters))
            _strictly(launcher, blocks, parameters)
            self.launches.append((body, Counts(*variable(ctypes.c_uint64 * 4, "counts"))))

        return launch

    def _send(self, launcher, call, tensors):
        used = [x for x in tensors.values() if x is not None and x.numel()]
        self._allow([(x.data_ptr(), x.shape, x.stride(), x.itemsize) for x in used])
        super()._send(launcher, call, tensors)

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
