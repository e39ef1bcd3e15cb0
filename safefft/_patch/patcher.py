"""`safefft.patch()`: replace torch's attributes with stand-ins that call safefft.

A TorchFunctionMode would be tidier, but it reaches neither other threads nor the recomputation of
a checkpoint, and it slows down every op that it does not replace.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils import checkpoint

from .. import legacy
from .._core import torch_internals
from .block import Block
from .routes import Function, Settings
from .stand_ins import replacements
from .swap import ImportedNames, swapped


def patch(eps: float | None = None, *, legacy: bool = False, chop: bool = False) -> Block:
    """Send torch's calls to safefft's ops, in every thread. A context manager, or a decorator.

    Functions, methods, operators and aliases are covered, and so are names imported from torch
    earlier. Results have torch's dtypes. In-place and `out=` calls, sparse and nested
    tensors and TorchScript stay torch's. Blocks nest, and the last to end restores torch.

    Args:
        eps: The size under which gradients taper. The default is that of safefft's own
            ops: 1e-18 in float32. Real logarithms and quotients, and negative powers, never taper.
        legacy: Also bring back `torch.rfft`, `torch.irfft` and the real pairs of `torch.stft`, as
            in torch 1.7.
        chop: Give every Fourier transform and `stft` `chop=True`, which sets round-off to 0.
            `abs` then lets a bin leave 0 if its loss wants it larger.

    >>> import torch, safefft
    >>> x = torch.zeros(2, requires_grad=True)
    >>> with safefft.patch():
    ...     (x**0.3).sum().backward()
    >>> x.grad
    tensor([0., 0.])
    """
    if eps is not None and (isinstance(eps, bool) or not isinstance(eps, (int, float))):
        hint = "; as a decorator, write @safefft.patch()" if callable(eps) else ""
        raise TypeError(f"patch: eps must be a number or None, not {type(eps).__name__}{hint}")
    if eps is not None and not 0 <= eps < math.inf:
        raise ValueError(f"patch: eps must be finite and at least 0, not {eps}")
    options = eps, bool(legacy), bool(chop)
    return Block("patch", lambda: nullcontext(lambda: _patched(Settings(*options))))


class _Shared:
    """Changes to torch that are made for the first block to want them, and undone by the last."""

    def __init__(self, install: Callable[[ExitStack], None]) -> None:
        self._install, self._users, self._undo = install, 0, ExitStack()

    def __enter__(self) -> None:
        with _lock:
            if not self._users:
                with ExitStack() as stack:
                    self._install(stack)
                    self._undo = stack.pop_all()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


class _Thread(threading.local):
    def __init__(self) -> None:
        # While a checkpoint is recomputed: the blocks that its forward pass ran in.
        self.blocks: list[Settings] | None = None


_lock = threading.RLock()
_blocks: list[Settings] = []
_thread = _Thread()


def _open_blocks() -> list[Settings]:
    return _blocks if _thread.blocks is None else _thread.blocks


def is_on() -> bool:
    return bool(_open_blocks())


def in_this_thread() -> AbstractContextManager[None]:
    """A default patch that other threads do not see."""
    return _as_in([Settings(None, False, False)])


@contextmanager
def _patched(settings: Settings) -> Iterator[None]:
    blocks = _open_blocks()
    with _stand_ins, _legacy_names if settings.legacy else ExitStack():
        blocks.append(settings)
        try:
            yield
        finally:
            with _lock:
                del blocks[next(i for i, block in enumerate(blocks) if block is settings)]


@functools.cache
def _imported_names() -> ImportedNames:
    found = replacements(_open_blocks)
    return ImportedNames([(stock, new) for owner, _, stock, new in found if owner is not Tensor])


# Checkpoints


@contextmanager
def _as_in(blocks: list[Settings]) -> Iterator[None]:
    """Run this thread under `blocks`, whether or not they are still open."""
    before, _thread.blocks = _thread.blocks, list(blocks)
    try:
        with _stand_ins, _legacy_names if any(block.legacy for block in blocks) else ExitStack():
            yield
    finally:
        _thread.blocks = before


def _install_checkpoints(stack: ExitStack) -> None:
    """Make a recomputation use the ops that its forward pass used, wherever backward runs.

    Otherwise a node of ours could be handed what torch's op saved, or the other way round.
    """
    frame_init = torch_internals.CheckpointFrame.__init__
    reentrant_forward = checkpoint.CheckpointFunction.forward
    reentrant_backward = checkpoint.CheckpointFunction.backward
    hook_owner, hook_name, recomputation_hook = torch_internals.replaceable("recomputation_hook")

    def init(frame: Any, recompute: Function, *args: Any, **kwargs: Any) -> None:
        frame_init(frame, _as_in(list(_open_blocks()))(recompute), *args, **kwargs)

    def forward(ctx: Any, function: Function, *args: Any) -> Any:
        return reentrant_forward(ctx, _as_in(list(_open_blocks()))(function), *args)

    # A checkpoint made before the block has no such wrapper, and gets torch's ops from these.
    @contextmanager
    def recomputing(*args: Any, **kwargs: Any) -> Iterator[None]:
        with recomputation_hook(*args, **kwargs), _as_in([]):
            yield

    backward = _as_in([])(reentrant_backward)
    for owner, name, value in (
        (torch_internals.CheckpointFrame, "__init__", init),
        (checkpoint.CheckpointFunction, "forward", staticmethod(forward)),
        (checkpoint.CheckpointFunction, "backward", staticmethod(backward)),
        (hook_owner, hook_name, recomputing),
    ):
        stack.enter_context(swapped(owner, name, value))


# Installation


class _PatchedCompiler:
    """Dynamo reuses code only for an equal backend, and finds that by this chain of attributes."""

    def __init__(self, callback: Function, settings: Settings) -> None:
        self._callback = backend = callback
        while hasattr(backend, torch_internals.INNER_BACKEND):
            backend = getattr(backend, torch_internals.INNER_BACKEND)
        self._key = backend, settings

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._callback(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _PatchedCompiler) and self._key == other._key


@functools.cache
def _let_torch_list_its_functions() -> None:
    """torch builds these tables on first use and keeps them: they must not hold stand-ins."""
    torch_internals.torch_object_rules()
    torch_internals.tensor_method_rules()
    torch.overrides.get_overridable_functions()
    torch.overrides.get_testing_overrides()


def _install_stand_ins(stack: ExitStack) -> None:
    _let_torch_list_its_functions()
    for owner, name, _, stand_in in replacements(_open_blocks):
        stack.enter_context(swapped(owner, name, stand_in))
    stack.enter_context(_imported_names().replaced())
    _install_checkpoints(stack)
    _install_compiler(stack)


def _install_compiler(stack: ExitStack) -> None:
    """The compiler cannot tell a patched `x.sqrt()` from torch's, so keep its caches apart."""
    owner, name, choose = torch_internals.replaceable("choose_compiler")

    def callback(given: Any) -> Any:
        chosen, blocks = choose(given), _open_blocks()[-1:]
        return _PatchedCompiler(chosen, blocks[0]) if blocks and callable(chosen) else chosen

    stack.enter_context(swapped(owner, name, callback))
    config: Any = torch.compiler.config
    stack.callback(setattr, config, "cache_key_tag", config.cache_key_tag)
    config.cache_key_tag += "+safefft.patch"


def _install_legacy_names(stack: ExitStack) -> None:
    def with_settings(function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Tensor:
            return function(*args, **kwargs, chop=any(b.chop for b in _open_blocks()[-1:]))

        return call

    for owner in (torch, Tensor):
        stack.enter_context(swapped(owner, "rfft", with_settings(legacy.rfft)))
        stack.enter_context(swapped(owner, "irfft", with_settings(legacy.irfft)))


_stand_ins = _Shared(_install_stand_ins)
_legacy_names = _Shared(_install_legacy_names)
