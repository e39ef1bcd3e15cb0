"""The few calls of the CUDA driver that load and launch a kernel. torch allocates everything."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_uint, c_void_p

from ..interface import Unavailable, extension

Launcher = Callable[[int, bytes], None]  # of the number of blocks, and the struct

_HANDLE = POINTER(c_void_p)
_SIGNATURES: dict[str, list[type]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [_HANDLE, c_int],
    "cuCtxGetCurrent": [_HANDLE],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [_HANDLE],
    "cuModuleLoadData": [_HANDLE, c_char_p],
    "cuModuleGetFunction": [_HANDLE, c_void_p, c_char_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_char_p), _HANDLE],
}
# In the order of `GpuKernel` in csrc/cpu/gpu_launch.h.
_TO_LAUNCH = "cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel"
_MOST_SHARED_BYTES = 8  # an attribute of a function, without which it gets 48 KB at most


class OutOfMemory(Unavailable):
    status = 2


class Driver:
    """One device, through the primary context that torch uses too."""

    def __init__(self, index: int, library: str | None = None) -> None:
        try:
            default = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
            self._library = ctypes.CDLL(library or default)
            for name, arguments in _SIGNATURES.items():
                getattr(self._library, name).argtypes = arguments
        except (OSError, AttributeError) as error:
            raise Unavailable(f"the CUDA driver does not load: {error}") from None
        device, self._context = c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), index)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), device)

    def load(self, binary: bytes, name: str) -> c_void_p:
        module, function = c_void_p(), c_void_p()
        self._call_on_device("cuModuleLoadData", byref(module), binary)
        self._call_on_device("cuModuleGetFunction", byref(function), module, name.encode())
        return function

    def launcher(
        self, function: c_void_p, block: tuple[int, int], current_stream: Callable[[], int]
    ) -> Launcher:
        """What queues a kernel that takes one struct. The driver copies it, and nothing waits."""
        self._call_on_device("cuFuncSetAttribute", function, _MOST_SHARED_BYTES, block[1])
        calls = [ctypes.cast(self._library[name], c_void_p) for name in _TO_LAUNCH]
        fields = [*calls, self._context, function, *map(c_int64, block)]
        addresses, send = b"".join(map(bytes, fields)), extension().launch

        def launch(blocks: int, parameters: bytes) -> None:
            if status := send(addresses, blocks, current_stream(), parameters):
                self._fail("cuLaunchKernel", status)

        return launch

    def _call_on_device(self, name: str, *args: object) -> None:
        """The calling thread may have another device's context, or none yet."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            self._call(name, *args)
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _call(self, name: str, *args: object) -> None:
        if status := getattr(self._library, name)(*args):
            self._fail(name, status)

    def _fail(self, name: str, status: int) -> None:
        text = c_char_p()
        self._library.cuGetErrorString(status, byref(text))
        kind = OutOfMemory if status == OutOfMemory.status else Unavailable
        raise kind(f"{name} failed: {(text.value or b'').decode()} ({status})")
