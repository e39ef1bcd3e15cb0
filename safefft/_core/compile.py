"""The way into torch.compile. Importing this module imports Dynamo."""

import hashlib
from pathlib import Path
from typing import Any

import torch

from .registry import operators
from .torch_internals import allow_caching


# Dynamo refuses a Function with its own jvp, and the bare op would make compile(jvp(f)) silently
# zero. So Dynamo records this call unread, and the backend traces through it.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def apply_in_graph(name: str, *args: Any) -> Any:
    # An op's formula may depend on its numbers, so the graph is for these alone.
    fixed = [float(x) if isinstance(x, torch.SymFloat) else x for x in args]
    return operators[name].apply(*fixed)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting_with_dynamo() -> bool:
    """Run, not traced: older torch's Dynamo answers yes whenever it compiles."""
    return torch.compiler.is_exporting()


# A cached graph holds the rules and formulas that were traced, so any change to them must miss.
_sources = sorted(Path(__file__).parents[1].rglob("*.py"))
allow_caching(apply_in_graph, hashlib.sha256(b"".join(map(Path.read_bytes, _sources))).hexdigest())
