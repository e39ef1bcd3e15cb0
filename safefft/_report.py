"""What `python -m safefft` prints: versions, backends, and gradients at hard points."""

import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import safefft

from ._native import describe

# Each takes torch or safefft, and the point.
_POINTS: list[tuple[str, complex, Callable[[Any, Tensor], Tensor]]] = [
    ("abs(z)", 3e-40 + 4e-40j, lambda m, z: m.abs(z)),
    ("angle(z)", 3e-21 + 4e-21j, lambda m, z: m.angle(z)),
    ("angle(z)", 3e20 + 4e20j, lambda m, z: m.angle(z)),
    ("sgn(z).real", 3e-40 + 4e-40j, lambda m, z: m.sgn(z).real),
    ("pow(abs(z), 0.3)", 0j, lambda m, z: m.pow(m.abs(z), 0.3)),
    ("sqrt(z * z)", 0.0, lambda m, x: m.sqrt(x * x)),
    ("hypot(z, z)", 0.0, lambda m, x: m.hypot(x, x)),
    ("polar(z, 0.5).real", -2.0, lambda m, x: m.polar(x, torch.tensor(0.5)).real),
    ("vector_norm([z, z])", 1e-25, lambda m, x: m.linalg.vector_norm(x.expand(2))),
]


def report() -> str:
    devices = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    lines = [
        f"safefft {safefft.__version__}, torch {torch.__version__}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}",
        *(f"{device}: {describe(torch.device(device))}" for device in devices),
        "",
    ]
    rows = [("gradient of", "at z, in float32", "torch", "safefft")]
    for name, point, function in _POINTS:
        gradients = (_gradient(function, library, point) for library in (torch, safefft))
        rows.append((name, f"{point:.4g}", *gradients))  # type: ignore[arg-type]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return "\n".join(lines + ["".join(map(str.ljust, row, widths)).rstrip() for row in rows])


def _gradient(function: Callable[[Any, Tensor], Tensor], library: Any, point: complex) -> str:
    z = torch.tensor(point, requires_grad=True)
    function(library, z).backward()
    assert z.grad is not None
    return f"{z.grad.item() + 0:.4g}"
