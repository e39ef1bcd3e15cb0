"""What a step on a GPU's route reads, makes and hands to cuFFT, seen on a CPU."""

import contextlib
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from safefft._core import torch_internals

from .scenario import as_on_a_gpu
from .scenarios import Untried


class Watcher(TorchDispatchMode):
    """Weak references to the storages that were `made`, and to the older ones that were `read`;
    and the lengths of the real transforms."""

    def __init__(self):
        super().__init__()
        self.made, self.read, self.real_lengths = weakref.WeakSet(), [], set()

    def note_reads(self, values):
        storages = [x.untyped_storage() for x in tree_leaves(values) if torch.is_tensor(x)]
        self.read += [weakref.ref(s) for s in storages if s not in self.made]
        return storages

    @contextlib.contextmanager
    def eagerly(self):
        with pytest.MonkeyPatch.context() as patch, self:
            patch.setattr(torch_internals, "dispatch_modes", lambda: 0)  # or the route would change
            yield self

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if func.namespace == "safefft":
            with self.eagerly():
                return func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        if name.startswith("fft_") and "freq" not in name:  # past autograd, they come whole
            with self:
                return func.decompose(*args, **kwargs)
        if name in ("_fft_r2c", "_fft_c2r"):
            self.real_lengths.add(args[3] if name == "_fft_c2r" else args[0].shape[args[1][-1]])
        # `torch.tensor` makes its result unseen, and then lifts it.
        given = [] if name == "lift_fresh" else self.note_reads((args, kwargs))
        result = func(*args, **kwargs)
        for x in filter(torch.is_tensor, tree_leaves(result)):
            if x.untyped_storage() not in given:
                self.made.add(x.untyped_storage())
        return result


class Watched(Untried):
    """Kernels that do nothing but tell a watcher what they are given."""

    watcher = None

    def launch(self, call, **tensors):
        if self.watcher:
            self.watcher.note_reads(tensors)

    def pointwise(self, twins, args, record):
        if self.watcher:
            self.watcher.note_reads(args)
        return super().pointwise(twins, args, record)


@contextlib.contextmanager
def like_cuda(backend):
    """Gives a function that makes a watcher."""

    def watch():
        kernels.watcher = Watcher()
        return kernels.watcher

    kernels = Watched()
    with (
        as_on_a_gpu(kernels if backend == "native" else "a test asked for it"),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(torch.Tensor, "is_cuda", property(lambda _: True), raising=False)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        yield watch
