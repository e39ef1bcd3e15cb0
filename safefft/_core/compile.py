"""The way into torch.compile. Importing this module imports Dynamo."""

from typing import Any

import torch

from .autograd import Operator


# Dynamo refuses a Function with its own jvp, and the bare op would make compile(jvp(f)) silently
# zero. So Dynamo records this call unread, and the backend traces through it.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def apply_in_graph(name: str, *args: Any) -> Any:
    return Operator.named[name].apply(*args)
