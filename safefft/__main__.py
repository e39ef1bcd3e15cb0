"""The command line: `python -m safefft [trace | run]`."""

import argparse
import os
import platform
import runpy
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import safefft

from ._native import describe
from ._patch.block import Block
from ._patch.swap import swapped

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


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    if args.command is None:
        print(report())
    elif not (args.is_module or os.path.isfile(args.script)):
        args.fail(f"no such file: {args.script}; for a module, pass -m")
    elif args.command == "run":
        try:
            patch = safefft.patch(args.eps, legacy=args.legacy, chop=args.chop)
        except ValueError as error:
            args.fail(str(error))
        _execute(args, patch)
    else:
        trace = safefft.trace("warn" if args.warn else "raise", replay_dir=args.replay_dir)
        try:
            _execute(args, trace)
        except safefft.NonFiniteError as error:  # its text has the line; a traceback would bury it
            print(f"safefft.NonFiniteError: {error}", file=sys.stderr)
            return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m safefft",
        description="With no command: versions, the backend, and gradients at hard points.",
    )
    commands = parser.add_subparsers(title="commands", dest="command")

    summary = "run a script, and name the op that first makes a NaN or an infinity"
    tracing = commands.add_parser("trace", help=summary, description=summary)
    tracing.add_argument("--warn", action="store_true", help="warn and go on, rather than stop")
    tracing.add_argument("--replay-dir", metavar="DIR", help="where to save the replay script")

    summary = "run a script with torch's ops replaced by safefft's"
    running = commands.add_parser("run", help=summary, description=summary)
    running.add_argument("--eps", type=float, help="the size under which gradients taper")
    running.add_argument("--legacy", action="store_true", help="bring back torch.rfft and irfft")
    running.add_argument("--chop", action="store_true", help="set each FFT's round-off to 0")

    for each in tracing, running:
        each.add_argument("-m", dest="is_module", action="store_true", help="as in `python -m`")
        each.add_argument("script", help="a Python file, or with -m the name of a module")
        arguments = each.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")
        arguments.required = False
        each.set_defaults(fail=each.error)
    return parser


def _execute(args: argparse.Namespace, context: Block) -> None:
    """Run the script as `python script.py` or `python -m script` would, inside `context`."""
    folder = os.getcwd() if args.is_module else os.path.dirname(os.path.realpath(args.script))
    argv = [args.script, *args.arguments]
    with swapped(sys, "argv", argv), swapped(sys, "path", [folder, *sys.path]), context:
        try:
            if args.is_module:
                runpy.run_module(args.script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(args.script, run_name="__main__")
        except ImportError as error:
            if "runpy" in os.path.basename(traceback.extract_tb(error.__traceback__)[-1].filename):
                args.fail(str(error))  # it is the module that is missing, not one of its imports
            raise
        except SystemExit as stop:
            if stop.code:  # a clean exit still ends the block, which may have a fault to report
                raise


def report() -> str:
    """Versions, backends, and gradients at hard points."""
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


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
