"""The route that a GPU's tensors take, on CPU tensors: the real launcher over a driver that does
nothing. Values are garbage, but launches and the host's time are as on a GPU."""

import contextlib
import functools
import math
import subprocess
import tempfile
import weakref

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.steps import training_step
from safefft._core import torch_internals
from safefft._native.cuda import driver

from .ptx.emulator import operands_of
from .scenario import as_on_a_gpu
from .scenarios import Untried


@functools.cache
def idle_driver():
    context = "int {}(void** context) {{ *context = (void*)8; return 0; }}"
    source = "".join(
        (
            context
            if name in ("cuDevicePrimaryCtxRetain", "cuCtxGetCurrent")
            else "int {}() {{ return 0; }}"
        ).format(name)
        for name in driver._SIGNATURES
    )
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/driver.so"]
        subprocess.run(command, input=source, text=True, check=True)
        return driver.Driver(0, f"{folder}/driver.so")


def on_the_route():
    return as_on_a_gpu(Untried(idle_driver()))


# They allocate or rename memory; or make a number that stays on the host.
FREE = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
FREE |= {"_unsafe_view", "transpose_", "resize_", "scalar_tensor"}
READS = {"_local_scalar_dense", "equal", "nonzero"}


def _bytes(sizes, strides, item_size):
    return item_size * math.prod(n for n, step in zip(sizes, strides, strict=True) if step)


def _bytes_in(values):
    tensors = [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]
    return sum(
        min(_bytes(x.shape, x.stride(), x.itemsize), x.untyped_storage().nbytes()) for x in tensors
    )


def _storages(values):
    return {x.untyped_storage() for x in tree_leaves(values) if isinstance(x, torch.Tensor)}


class Ledger(Untried):
    """The name of each launch, where a read by the host is "wait"; and the bytes that they move,
    if each reads its operands once and writes its results once; and the `peak` of the
    megabytes that are allocated."""

    def __init__(self):
        super().__init__()
        self.names, self.megabytes, self.peak, self._held = [], 0, 0, weakref.WeakSet()

    def allocate(self, results, operands):
        self._held |= _storages(results) - _storages(operands)
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self._held) / 1e6)

    def enter(self, name, size):
        self.names.append(name)
        self.megabytes += size / 1e6

    def has_launched(self, prefix):
        return any(name.startswith(prefix) for name in self.names)

    def launch(self, call, **tensors):
        call.pack(self._device, tensors)
        parts = [
            x.dtype.itemsize * math.prod(x.shape) for x in call.arrays.values() if x.offset >= 0
        ]
        self.enter(call.cpp_type, _bytes_in(tensors | {"scratch": None}) + sum(parts))

    def _try(self, bodies, *_):
        def launch(body, blocks, walk):
            self.enter(body, sum(_bytes(*layout) for _, *layout in operands_of(body, walk)))

        self.tried |= {body: functools.partial(launch, body) for body in bodies}

    @contextlib.contextmanager
    def counting_torch(self):
        with pytest.MonkeyPatch.context() as patch, _TorchsLaunches(self):
            patch.setattr(torch_internals, "dispatch_modes", lambda: 0)  # or the route would change
            yield


class _TorchsLaunches(TorchDispatchMode):
    def __init__(self, ledger):
        super().__init__()
        self.ledger = ledger

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if func.namespace == "safefft":  # count what is inside it
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        result = func(*args, **kwargs)
        self.ledger.allocate(result, (args, kwargs))
        if not func.is_view and name not in FREE:
            only_writes = name.endswith("_like") or name.startswith(
                ("new_", "copy_", "zero_", "fill_")
            )
            size = _bytes_in((args[only_writes:], kwargs, result))
            self.ledger.enter("wait" if name in READS else name, size)
            if name == "_fft_c2r":  # cuFFT overwrites its input
                self.ledger.enter("copy", 2 * _bytes_in(args[0]))
            if name.startswith("_fft_") and args[2]:  # and has no norms
                self.ledger.enter("scale", 2 * _bytes_in(result))
        return result


def count(step):
    """The `Ledger` of a step, after a first one."""
    with as_on_a_gpu(Ledger()):
        step()
    with as_on_a_gpu(Ledger()) as ledger, ledger.counting_torch():
        step()
    return ledger


def count_compiled(function, x):
    """The same for a training step's graphs, in which nothing is fused."""

    def counted(graph, _):
        def run(*args):
            with ledger.counting_torch():
                return graph(*args)

        return make_boxed_func(run)

    torch.compiler.reset()
    with as_on_a_gpu(Ledger()) as ledger:
        backend = aot_autograd(fw_compiler=counted)
        step = training_step(torch.compile(function, backend=backend, fullgraph=True), x)
        ledger.names, ledger.megabytes = [], 0
        step()
    return ledger
