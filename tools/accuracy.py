"""Measure each op's worst error, and write the table at the end of docs/accuracy.md."""

import math
from pathlib import Path

import torch

import safefft
from tests.conftest import kernels
from tests.table import OPS, Op
from tests.ulps import worst

POINTS = 3000
HEADING = "## Measured\n"
KINDS = {"c": "complex", "r": "real", "p": "positive", "u": "within ±1"}


def cell(op: Op, dtype: torch.dtype, stock: bool = False) -> str:
    plain = not stock and not (safefft.backend() == "native" and op.has_kernels(dtype))
    errors = [error for error, _ in worst(op, dtype, 0, POINTS, op.stock if stock else None, plain)]
    return " / ".join(
        "NaN" if e == math.inf else f"{e:.1f}" if e < 1000 else "wrong" for e in errors
    )


def table(dtype: torch.dtype) -> list[str]:
    lines = [f"### {str(dtype).removeprefix('torch.')}", ""]
    lines += ["| op | inputs | native | plain torch | stock torch |", "|---|---|---|---|---|"]
    for op in OPS:
        native = cell(op, dtype)
        with kernels("measuring"):
            plain = cell(op, dtype)
        name = op.name.removesuffix(f" {op.inputs}") + ("" if op.whole_range else " †")
        inputs = ", ".join(KINDS[kind] for kind in op.inputs)
        lines.append(f"| {name} | {inputs} | {native} | {plain} | {cell(op, dtype, True)} |")
    return [*lines, ""]


def main() -> None:
    if safefft.backend() != "native":
        raise SystemExit("build the native kernels first")
    path = Path(__file__).parents[1] / "docs" / "accuracy.md"
    method = (
        f"Worst error in ULP, as value / gradient, over {POINTS:,} points a row, with `eps=0` and "
        f"torch {torch.__version__}.\nWritten by `make docs`."
    )
    lines = [HEADING, method, "", *table(torch.float32), *table(torch.float64)]
    path.write_text(path.read_text().split(HEADING)[0] + "\n".join(lines))


if __name__ == "__main__":
    main()
