"""Replace attributes and imported names for the length of a block."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

_ABSENT = object()

# For each module: how many names it had when it was searched, and which of them were wanted.
_searched: dict[str, tuple[int, list[str]]] = {}


@contextmanager
def swapped(owner: object, name: str, value: object) -> Iterator[None]:
    """Set `owner.name`, then leave `owner` as it was: an inherited name is inherited again."""
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def rebind_imported_names(stack: ExitStack, replacements: Mapping[int, object]) -> None:
    """Rebind each `from torch import angle` in the loaded modules, until `stack` is closed.

    `replacements` is keyed by the id of what is replaced, and is the same on every call.
    """
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in ("torch", "safefft") or not inspect.ismodule(module):
            continue
        members = object.__getattribute__(module, "__dict__")  # leaves a lazy module asleep
        size, names = _searched.get(module_name, (-1, []))
        if size != len(members) or module_name == "__main__":
            names = [name for name, value in list(members.items()) if id(value) in replacements]
            _searched[module_name] = len(members), names
        for name in names:
            if replacement := replacements.get(id(members.get(name))):
                stack.callback(_give_back, members, name, replacement, members[name])
                members[name] = replacement


def _give_back(members: dict[str, Any], name: str, replacement: object, original: object) -> None:
    if members.get(name) is replacement:  # or the module has put the name to another use
        members[name] = original
