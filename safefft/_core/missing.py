"""What to say of a name that torch has and safefft lacks."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

import torch

_PLACES = (
    "",
    ".fft",
    ".signal",
    ".linalg",
    ".special",
    ".nn",
    ".nn.functional",
    ".nn.utils",
    ".legacy",
)


def hook_for(module: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a public module."""

    def refuse(name: str) -> NoReturn:
        raise missing(module, name)

    return refuse


def missing(module: str, name: str) -> AttributeError:
    found = [f"safefft{p}" for p in _PLACES if name in _exports(sys.modules.get(f"safefft{p}"))]
    if not found and not name.startswith("_"):
        twin = sys.modules.get(module.replace("safefft", "torch", 1), torch)
        found = [owner.__name__ for owner in (twin, torch) if name in vars(owner)][:1]
    advice = " or ".join(f"{place}.{name}" for place in found)
    return AttributeError(
        f"module {module!r} has no attribute {name!r}" + (f"; use {advice}" if advice else "")
    )


def _exports(module: ModuleType | None) -> list[str]:
    return vars(module).get("__all__", []) if module else []
