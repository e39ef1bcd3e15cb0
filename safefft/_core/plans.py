"""The cache of plans: what a call works out from sizes and options alone, such as where its frames
lie. A plan never sees a tensor, so it cannot skip a check of one. What follows from a window is put
here by `keep`, and its user must see that the window is unchanged.

The cache is bounded in entries, and in the bytes of the tensors on all devices together. A plan
with tensors on a GPU must come from `tables`, which knows what a CUDA graph needs.
"""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

_P = ParamSpec("_P")
_T = TypeVar("_T")

_MOST_ENTRIES, _MOST_BYTES = 512, 96 * 10**6
_IMMUTABLE = {type(None), bool, int, float, str, torch.dtype, torch.device}

_entries: OrderedDict[Hashable, Any] = OrderedDict()
_bytes: dict[Hashable, int] = {}  # of those that hold tensors
_lock = threading.Lock()
_captured: dict[Hashable, Any] = {}  # tables that a CUDA graph reads, and may replay at any time

find = _entries.get


def planned(make: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keep what a function of positional arguments returns.

    9 and 9.0 count as different arguments; but not inside a tuple, which must come checked.
    """

    @functools.wraps(make)
    def look_up(*args: Any) -> Any:
        if is_dynamo_compiling():
            return make(*args)  # type: ignore[call-arg]
        key = make, args, *map(type, args)
        try:
            plan = find(key)
        except TypeError:  # a size that is being traced has no hash
            plan = None
        if plan is None:
            plan = make(*args)  # type: ignore[call-arg]
            if _is_immutable(args):
                keep(key, plan)
        return plan

    return look_up  # type: ignore[return-value]


def tables(make: Callable[..., _T], like: Tensor, *args: Hashable) -> _T:
    """The tensors `make(*args, dtype, device)` for an eager call on `like`. On a GPU, `make` must
    not copy from the host, which a CUDA graph cannot record.

    What a graph reads is kept for ever. What it makes is its own: that memory is reused between
    replays. `torch.compile` may turn any of its graphs into a CUDA graph, so on a GPU a registered
    op must not call this.
    """
    key = make, args, like.dtype, like.device
    is_captured = like.is_cuda and torch.cuda.is_current_stream_capturing()
    if (found := find(key)) is not None or (found := _captured.get(key)) is not None:
        return _captured.setdefault(key, found) if is_captured else found
    with torch.inference_mode(False):  # a later call may save them for backward
        made = make(*args, like.dtype, like.device)
    return made if is_captured else keep(key, made)


def keep(key: Hashable, plan: _T) -> _T:
    """Keep a plan if it fits, in place of the oldest. Its tensors are it, or items of it."""
    size = 0
    for x in plan if isinstance(plan, tuple) else (plan,):
        size += x.untyped_storage().nbytes() if type(x) is Tensor else 0
    if size > _MOST_BYTES:
        return plan
    with _lock:
        _entries[key] = plan
        if size:
            _bytes[key] = size
            while sum(_bytes.values()) > _MOST_BYTES:
                del _bytes[oldest := next(iter(_bytes))], _entries[oldest]
        if len(_entries) > _MOST_ENTRIES:
            _bytes.pop(_entries.popitem(last=False)[0], None)
    return plan


def forget() -> None:
    with _lock:
        _entries.clear()
        _bytes.clear()


def _is_immutable(values: tuple[Any, ...]) -> bool:
    for x in values:  # noqa: SIM110 (a generator takes twice as long)
        if not (type(x) in _IMMUTABLE or (isinstance(x, tuple) and _is_immutable(x))):
            return False
    return True
