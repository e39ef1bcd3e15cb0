"""Write docs/reference.md from the public names' signatures and docstrings."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

MODULES = [
    "",
    ".fft",
    ".signal",
    ".linalg",
    ".special",
    ".legacy",
    ".nn",
    ".nn.functional",
    ".nn.utils",
    ".testing",
]


class _Named:
    """A default value that prints as its name, not its address."""

    def __init__(self, value: Any) -> None:
        self.name = value.__name__

    def __repr__(self) -> str:
        return self.name


def signature(name: str, function: Any) -> str:
    parameters = [
        p.replace(
            annotation=p.empty,
            default=_Named(p.default)
            if callable(p.default) and p.default is not p.empty
            else p.default,
        )
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return textwrap.fill(f"{name}{inspect.Signature(parameters)}", 100, subsequent_indent="    ")


def entry(name: str, item: Any) -> Iterator[str]:
    yield f"### {name}\n"
    if inspect.isbuiltin(item):
        yield f"`torch.fft.{name}` itself.\n"
        return
    lines = []
    if not inspect.isclass(item):
        lines.append(signature(name, item))
    elif issubclass(item, torch.nn.Module):
        has_arguments = item.__init__ is not torch.nn.Module.__init__
        lines.append(signature(name, item) if has_arguments else f"{name}()")
        methods = [method for method in ("forward", "inverse") if hasattr(item, method)]
        lines += [signature(f"{name}.{method}", getattr(item, method)) for method in methods]
    if lines:
        yield "```text\n{}\n```\n".format("\n".join(lines))
    yield from description(item)
    for method in "step", "inverse_step":
        if hasattr(item, method):
            yield from entry(f"{name}.{method}", getattr(item, method))


def description(item: Any) -> Iterator[str]:
    for text in inspect.getdoc(item).split("\n\n"):
        if text.startswith(">>>"):
            yield f"```pycon\n{text}\n```\n"
        elif text.startswith(("Args:", "Attributes:")):
            entries = text.partition("\n")[2]
            yield (
                re.sub(r"(?m)^    (\w[\w, ]*):", r"- `\1`:", entries).replace(" " * 8, "  ") + "\n"
            )
        else:
            yield f"{text}\n"


def page() -> str:
    parts = [
        "# API reference\n",
        "Written by `make docs` from the docstrings. `out`, `device` and `dtype` are as in torch, "
        "and\n[the guard](guard.md) explains `eps`.\n",
    ]
    for suffix in MODULES:
        module = importlib.import_module("safefft" + suffix)
        parts.append(f"## {module.__name__}\n")
        for name in sorted(module.__all__, key=str.lower):
            if not inspect.ismodule(item := getattr(module, name)):
                parts += entry(name, item)
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).parents[1].joinpath("docs", "reference.md").write_text(page())
