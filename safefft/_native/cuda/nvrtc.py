"""Compiles CUDA C++ with NVRTC. torch's wheels bring it, so a user needs no CUDA toolkit."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from ..interface import Unavailable

# Every operation is rounded as on the CPU: no contraction, no flushing, no approximations.
_EXACT = ["--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"]
OPTIONS = ["--std=c++17", "--device-as-default-execution-space", *_EXACT]


def source_folder() -> Path:
    """csrc/: inside an installed package, or beside one that runs from its checkout."""
    native = Path(__file__).resolve().parents[1]
    installed = native / "csrc"
    return installed if installed.is_dir() else native.parents[1] / "csrc"


class Compiled(NamedTuple):
    binary: bytes
    ptx: str
    log: str


class Nvrtc:
    def __init__(self, major: str) -> None:
        """Load NVRTC of a major CUDA version."""
        for path in _candidates(major):
            try:
                self._library = ctypes.CDLL(path)
            except OSError:
                continue
            if os.path.isabs(path):  # a bare name's parent would be the current folder
                # NVRTC looks for this one by name alone, which finds it only if it is loaded.
                for builtins in Path(path).parent.glob(f"libnvrtc-builtins.so.{major}.*"):
                    ctypes.CDLL(str(builtins.resolve()))
            self._library.nvrtcGetErrorString.restype = ctypes.c_char_p
            version = ctypes.c_int(), ctypes.c_int()
            self._call("Version", *map(ctypes.byref, version))
            self.version = version[0].value, version[1].value
            return
        raise Unavailable(f"NVRTC {major}, the CUDA compiler that torch's wheels bring, is missing")

    def architectures(self) -> list[int]:
        count = ctypes.c_int()
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        found = (ctypes.c_int * count.value)()
        self._call("GetSupportedArchs", found)
        return list(found)

    def target_for(self, major: int, minor: int) -> str:
        """What to compile for a GPU. Machine code runs on later GPUs of its major version; for
        others, the driver compiles PTX. Only a version x.0 stands in for a later one: some of the
        rest, such as 10.1, are for a Jetson alone."""
        own = 10 * major + minor
        older = [x for x in self.architectures() if x == own or (x < own and x % 10 == 0)]
        if not older:
            raise Unavailable(f"NVRTC {self.version[0]} cannot compile for sm_{major}{minor}")
        return f"{'sm' if max(older) // 10 == major else 'compute'}_{max(older)}"

    def compile(self, source: str, architecture: str, *options: str) -> Compiled:
        """Machine code for an architecture such as "sm_90", or PTX for one such as "compute_90"."""
        flags = [*OPTIONS, f"--gpu-architecture={architecture}", f"-I{source_folder()}", *options]
        array = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
        program = ctypes.c_void_p()
        # Headers are sought beside the program first: without a name, in the current folder.
        name = os.fsencode(source_folder() / "kernel.cu")
        self._call("CreateProgram", ctypes.byref(program), source.encode(), name, 0, None, None)
        try:
            status = self._library.nvrtcCompileProgram(program, len(flags), array)
            log = self._read("ProgramLog", program).decode(errors="replace").rstrip("\0")
            if status:
                raise Unavailable(f"NVRTC cannot compile a kernel for {architecture}: {log}")
            ptx = self._read("PTX", program)
            binary = self._read("CUBIN", program) if architecture.startswith("sm_") else ptx
            return Compiled(binary, ptx.decode(), log)
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _read(self, what: str, program: ctypes.c_void_p) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"Get{what}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call(f"Get{what}", program, buffer)
        return buffer.raw

    def _call(self, name: str, *args: object) -> None:
        status = getattr(self._library, f"nvrtc{name}")(*args)
        if status:
            error = self._library.nvrtcGetErrorString(status).decode()
            raise Unavailable(f"nvrtc{name} failed: {error}")


def _candidates(major: str) -> Iterator[str]:
    """Where wheels and conda put NVRTC; then its bare name, for the system to find."""
    name = f"nvrtc64_{major}0_0.dll" if sys.platform == "win32" else f"libnvrtc.so.{major}"
    folders = (f"nvidia/cu{major}/lib", "nvidia/cuda_nvrtc/lib", "torch/lib")
    # Python puts the current folder on its path. That is no place to take a library from.
    roots = [root for root in sys.path if os.path.isabs(root) and os.path.isdir(root)]
    roots = [root for root in roots if not os.path.samefile(root, os.curdir)]
    roots.append(str(Path(torch.__file__).parents[1]))  # except where torch itself is installed
    paths = [Path(root, folder, name) for root in roots for folder in folders]
    yield from map(str, filter(Path.exists, [*paths, Path(sys.prefix, "lib", name)]))
    yield name
