"""What to say of a name that torch has and safefft lacks."""

import functools
import sys
from typing import NoReturn

import torch

_MODULES = "fft", "signal", "linalg", "special", "nn", "nn.functional", "nn.utils", "legacy"


def explain_missing_names() -> None:
    """Give each public module a `__getattr__`, unseen by type checkers, which trust one."""
    for module in _MODULES:
        hook = functools.partial(refuse, f"safefft.{module}")
        vars(sys.modules[f"safefft.{module}"])["__getattr__"] = hook


def refuse(module: str, name: str) -> NoReturn:
    places = "safefft", *[f"safefft.{each}" for each in _MODULES]
    found = [place for place in places if name in vars(sys.modules[place]).get("__all__", ())]
    if not found and not name.startswith("_"):
        twin = sys.modules.get(module.replace("safefft", "torch", 1), torch)
        found = [owner.__name__ for owner in (twin, torch) if name in vars(owner)][:1]
    advice = " or ".join(f"{place}.{name}" for place in found)
    raise AttributeError(
        f"module {module!r} has no attribute {name!r}" + (f"; use {advice}" if advice else "")
    )
