"""The one cache of tensors, such as a transform's factors. It is bounded in bytes, over all
devices together, and drops what was used longest ago."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

from torch import Tensor

_P = ParamSpec("_P")
_Tables = TypeVar("_Tables", bound=tuple[Any, ...])

_MOST_BYTES, _MOST_ENTRIES = 96 * 10**6, 256

_entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()  # each with its bytes
_lock = threading.Lock()


def find(key: Hashable) -> Any:
    """What was kept under `key`, or None."""
    with _lock:
        if key not in _entries:
            return None
        _entries.move_to_end(key)
        return _entries[key][0]


def keep(key: Hashable, tables: _Tables) -> _Tables:
    """Keep a tuple that holds tensors, if it fits."""
    size = sum(x.untyped_storage().nbytes() for x in tables if isinstance(x, Tensor))
    with _lock:
        _entries.pop(key, None)
        if size <= _MOST_BYTES:
            _entries[key] = tables, size
        while len(_entries) > _MOST_ENTRIES or sum(n for _, n in _entries.values()) > _MOST_BYTES:
            _entries.popitem(last=False)
    return tables


def cached(make: Callable[_P, _Tables]) -> Callable[_P, _Tables]:
    """For a function of positional arguments."""

    @functools.wraps(make)
    def look_up(*args: _P.args, **kwargs: _P.kwargs) -> _Tables:
        return find((make, args)) or keep((make, args), make(*args, **kwargs))

    return look_up
