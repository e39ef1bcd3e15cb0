"""`safefft.patch()`: replace torch's attributes with stand-ins that call safefft.

A TorchFunctionMode would be tidier, but it reaches neither other threads nor the recomputation of
a checkpoint, and it slows down every op that it does not replace.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import checkpoint

from .. import fft, legacy
from .._arguments import ArgumentError, ArgumentTypeError
from .._stft.functions import istft, stft
from . import routes
from .swap import ImportedNames, swapped

if TYPE_CHECKING:
    from contextlib import _GeneratorContextManager

Function = Callable[..., Any]


class _Settings(NamedTuple):
    eps: float | None
    legacy: bool


def patch(eps: float | None = None, *, legacy: bool = False) -> _GeneratorContextManager[None]:
    """Send torch's calls to safefft's ops, in every thread. A context manager, or a decorator.

    Functions, methods, operators and aliases are covered, and so are names imported from torch
    earlier. Results have torch's dtypes. In-place and `out=` calls, integer, sparse and nested
    tensors and TorchScript stay torch's. Blocks nest, and the last to end restores torch.

    Args:
        eps: The size under which gradients taper, in place of each dtype's default. It does not
            apply to the real `log`, nor to `normalize`.
        legacy: Also bring back `torch.rfft` and `torch.irfft`, as in torch 1.7.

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
    return _patched(_Settings(eps, bool(legacy)))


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
        self.blocks: list[_Settings] | None = None


_lock = threading.RLock()
_blocks: list[_Settings] = []
_thread = _Thread()


def _open_blocks() -> list[_Settings]:
    return _blocks if _thread.blocks is None else _thread.blocks


@contextmanager
def _patched(settings: _Settings) -> Iterator[None]:
    blocks = _open_blocks()
    with _stand_ins, _legacy_names if settings.legacy else ExitStack():
        blocks.append(settings)
        try:
            yield
        finally:
            with _lock:
                del blocks[next(i for i, block in enumerate(blocks) if block is settings)]


# Stand-ins

# torch's argument parser takes numpy's names too.
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x2": "other"}
_KEYWORDS.update(dict.fromkeys(("x", "a", "x1", "A"), "input"))


# Decompositions and the compiler must get the ops that they ask for: ours are made of them.
_EXEMPT = (
    *("torch._decomp", "torch._refs", "torch._prims", "torch._meta_registrations"),
    *("torch._subclasses", "torch._dynamo", "torch._inductor", "torch.onnx"),
)


def _stand_in(stock: Function, route: routes.Route, owner: Any, name: str) -> Function:
    parameters = list(inspect.signature(route).parameters.values())[2:]
    is_open = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    names = tuple(p.name for p in parameters)
    required = tuple(p.name for p in positional if p.default is p.empty)
    most = len(positional)
    passes_by = routes.PASSES_BY.get(route)

    def keywords(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        """`kwargs` under the route's names; None if the call is torch's to run, or to refuse."""
        if kwargs.get("out") is not None:
            return None
        kwargs = {_KEYWORDS.get(key, key): x for key, x in kwargs.items() if key != "out"}
        if not is_open and (len(args) > most or any(k not in names[len(args) :] for k in kwargs)):
            return None
        return kwargs if all(key in kwargs for key in required[len(args) :]) else None

    def ours(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
        newest = _open_blocks()[-1:]  # a copy, since another thread may end the block
        if not newest or (not torch.compiler.is_dynamo_compiling() and _caller_is_exempt()):
            return None
        is_simple = not kwargs and len(required) <= len(args) <= most
        named = kwargs if is_simple else keywords(args, kwargs)
        try:
            return None if named is None else route(newest[0].eps, stock, *args, **named)
        except (ArgumentError, ArgumentTypeError):  # torch may take what we refuse
            return None

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        result = None if passes_by is not None and passes_by(args) else ours(args, kwargs)
        # One line calls torch, because `torch.jit.trace` checks that its runs took the same lines.
        return stock(*args, **kwargs) if result is None else result

    # These let pickle find it, and TorchScript compile torch's function in its place.
    stand_in.__name__, stand_in.__doc__ = name, stock.__doc__
    stand_in.__module__ = owner.__module__ if owner is Tensor else owner.__name__
    stand_in.__qualname__ = f"Tensor.{name}" if owner is Tensor else name
    if builtin := torch.jit._builtins._find_builtin(stock):
        torch.jit._builtins._register_builtin(stand_in, builtin)
    vars(stand_in)["__prepare_scriptable__"] = lambda: stock
    return stand_in


def _caller_is_exempt() -> bool:
    module = sys._getframe(3).f_globals.get("__name__") or ""
    return module.startswith(_EXEMPT) or torch._C._get_tracing_state() is not None


@functools.cache
def _replacements() -> list[tuple[Any, str, Function, Function]]:
    """Each attribute to replace: its owner, its name, torch's function and the stand-in."""
    functions_and_methods: dict[str, routes.Route] = {
        **dict.fromkeys(("abs", "absolute"), routes.abs),
        **dict.fromkeys(("atan2", "arctan2"), routes.atan2),
        **dict.fromkeys(("div", "divide", "true_divide"), routes.div),
        **{name: getattr(routes, name) for name in ("angle", "sgn", "hypot")},
        **{name: getattr(routes, name) for name in ("sqrt", "pow", "log")},
        "stft": routes.transform(stft),
        "istft": routes.transform(istft),
    }
    operators = {
        "__abs__": routes.abs,
        "__pow__": routes.pow,
        "__truediv__": routes.div,
        "__rtruediv__": routes.rdiv,
    }
    transforms = {name: routes.transform(getattr(fft, name)) for name in routes.TRANSFORMS}
    owners: dict[Any, dict[str, Any]] = {
        torch: {**functions_and_methods, "polar": routes.polar},
        Tensor: {**functions_and_methods, **operators},
        torch.fft: transforms,
        # `torch.norm` and `Tensor.norm` are written in Python, and end in `vector_norm`.
        torch.linalg: {"norm": routes.linalg_norm, "vector_norm": routes.vector_norm},
        torch.nn.functional: {"normalize": routes.normalize},
    }
    return [
        (owner, name, getattr(owner, name), _stand_in(getattr(owner, name), route, owner, name))
        for owner, table in owners.items()
        for name, route in table.items()
    ]


@functools.cache
def _imported_names() -> ImportedNames:
    return ImportedNames(
        {id(stock): new for owner, _, stock, new in _replacements() if owner is not Tensor}
    )


# Checkpoints


@contextmanager
def _as_in(blocks: list[_Settings]) -> Iterator[None]:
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
    frame_init = checkpoint._CheckpointFrame.__init__
    reentrant_forward = checkpoint.CheckpointFunction.forward
    reentrant_backward = checkpoint.CheckpointFunction.backward
    recomputation_hook = checkpoint._recomputation_hook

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
        (checkpoint._CheckpointFrame, "__init__", init),
        (checkpoint.CheckpointFunction, "forward", staticmethod(forward)),
        (checkpoint.CheckpointFunction, "backward", staticmethod(backward)),
        (checkpoint, "_recomputation_hook", recomputing),
    ):
        stack.enter_context(swapped(owner, name, value))


# Installation


@functools.cache
def _let_torch_list_its_functions() -> None:
    """torch builds these tables on first use and keeps them: they must not hold stand-ins."""
    from torch._dynamo import trace_rules

    trace_rules.get_torch_obj_rule_map()
    trace_rules.get_tensor_method()
    torch.overrides.get_overridable_functions()
    torch.overrides.get_testing_overrides()


def _install_stand_ins(stack: ExitStack) -> None:
    _let_torch_list_its_functions()
    for owner, name, _, stand_in in _replacements():
        stack.enter_context(swapped(owner, name, stand_in))
    _imported_names().rebind(stack)
    _install_checkpoints(stack)

    # The compiler's cache on disk cannot tell a patched `x.sqrt()` from torch's.
    config: Any = torch.compiler.config
    stack.callback(setattr, config, "cache_key_tag", config.cache_key_tag)
    config.cache_key_tag += "+safefft.patch"


def _install_legacy_names(stack: ExitStack) -> None:
    for owner in (torch, Tensor):
        stack.enter_context(swapped(owner, "rfft", legacy.rfft))
        stack.enter_context(swapped(owner, "irfft", legacy.irfft))


_stand_ins = _Shared(_install_stand_ins)
_legacy_names = _Shared(_install_legacy_names)
