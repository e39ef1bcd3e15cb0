"""Where in the user's program something happened: file, line and module path."""

from __future__ import annotations

import enum
import functools
import linecache
import os
import sys
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .values import storage_of


class Owner(enum.Enum):
    """Whose code a file holds."""

    USER = enum.auto()
    PACKAGE = enum.auto()  # installed, so the user cannot edit it
    FRAMEWORK = enum.auto()  # torch and the standard library
    SAFEFFT = enum.auto()
    OPTIMIZER = enum.auto()
    SCALER = enum.auto()


@functools.cache
def owner_of(filename: str) -> Owner:
    path, torch_root = Path(filename), Path(torch.__file__).parent
    if path.is_relative_to(torch_root / "optim"):
        return Owner.OPTIMIZER
    if path.is_relative_to(torch_root):
        return Owner.SCALER if path.name.endswith("grad_scaler.py") else Owner.FRAMEWORK
    if path.is_relative_to(Path(__file__).parents[1]):
        return Owner.SAFEFFT
    if {"site-packages", "dist-packages"} & set(path.parts):
        return Owner.PACKAGE
    if path.is_relative_to(Path(os.__file__).parent) or filename.startswith("<frozen"):
        return Owner.FRAMEWORK
    return Owner.USER


class Line(NamedTuple):
    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno}"

    @property
    def source(self) -> str:
        return linecache.getline(self.filename, self.lineno).strip()


class Site(NamedTuple):
    """The user's line, and the line of an installed package that it led to, if any."""

    line: Line
    module: str | None = None
    package_line: Line | None = None

    def __str__(self) -> str:
        return f"{self.line} (in {self.module})" if self.module else str(self.line)

    def quote(self, label: str) -> list[str]:
        """Lines of a report that show this site with its source."""
        lines = [f"  {label} {self}", f"      {self.line.source}"]
        if self.package_line:
            lines += [f"  inside {self.package_line}", f"      {self.package_line.source}"]
        return [line for line in lines if line.strip()]


class Scope:
    """A module whose forward is running. Its path starts at the outermost module's class."""

    def __init__(self, module: nn.Module, parent: Scope | None) -> None:
        self.module, self.parent = module, parent
        name = type(module).__name__
        self.path: str = f"{parent.path}.{parent.names.get(id(module)) or name}" if parent else name

    @functools.cached_property
    def names(self) -> dict[int, str]:
        return {id(child): name for name, child in self.module.named_modules()}

    def name_of(self, tensor: Tensor) -> str | None:
        """Name the parameter or buffer that `tensor` is, or is a view of."""
        members = {"parameter": self.module.named_parameters, "buffer": self.module.named_buffers}
        for kind, named in members.items():
            for name, member in named():
                if storage_of(member) is storage_of(tensor):
                    return f"the {kind} {self.path}.{name}"
        return self.parent.name_of(tensor) if self.parent else None


def current_site(scope: Scope | None, fallback: Site | None = None) -> Site:
    """Find the innermost frame of the user's. A worker thread may have none: hence `fallback`."""
    module = scope.path if scope else None
    package_line = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        filename = frame.f_code.co_filename
        owner = owner_of(filename)
        if owner is Owner.USER:
            return Site(Line(filename, frame.f_lineno), module, package_line)
        if owner is Owner.PACKAGE and package_line is None:
            package_line = Line(filename, frame.f_lineno)
        frame = frame.f_back
    if fallback:
        return Site(fallback.line, module, package_line)
    return Site(package_line or Line("<unknown>", 0), module)
