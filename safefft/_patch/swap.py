"""Replace attributes and imported names for the length of a block."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

_ABSENT = object()
_LEFT_ALONE = ("torch.", "safefft.")  # they hold torch's functions on purpose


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


class ImportedNames:
    """Finds each `from torch import angle` in the loaded modules, and remembers where to look."""

    def __init__(self, pairs: Sequence[tuple[object, object]]) -> None:
        """Each pair is a function and its replacement."""
        self._forth = {id(old): new for old, new in pairs}
        self._back = {id(new): old for old, new in pairs}
        self._either = {*self._forth, *self._back}
        self._modules: list[object] = []
        self._namespaces: list[_Namespace] = []

    @contextmanager
    def replaced(self) -> Iterator[None]:
        """Put the replacements in; then take out those, and any that were imported meanwhile."""
        self._rebind(self._forth)
        try:
            yield
        finally:
            self._rebind(self._back)

    def _rebind(self, replacements: Mapping[int, object]) -> None:
        if self._modules != list(sys.modules.values()):
            self._list_modules()
        main = getattr(sys.modules.get("__main__"), "__dict__", None)
        for space in self._namespaces:
            members = space.members
            if space.size != len(members) or members is main:
                space.size = len(members)
                space.names = [n for n, x in list(members.items()) if id(x) in self._either]
            for name in space.names:
                if replacement := replacements.get(id(members.get(name))):
                    members[name] = replacement

    def _list_modules(self) -> None:
        modules = sys.modules.copy()
        known = {id(space.members): space for space in self._namespaces}
        found = [
            object.__getattribute__(module, "__dict__")  # leaves a lazy module asleep
            for name, module in modules.items()
            if issubclass(type(module), ModuleType) and not f"{name}.".startswith(_LEFT_ALONE)
        ]
        self._modules = list(modules.values())
        self._namespaces = [known.get(id(members)) or _Namespace(members) for members in found]


@dataclass
class _Namespace:
    members: dict[str, Any]
    size: int = -1  # when it was last searched
    names: Sequence[str] = ()
