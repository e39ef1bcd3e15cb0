"""The `trace` and `run` commands of `python -m safefft`."""

from __future__ import annotations

import argparse
import math
import os
import runpy
import sys
from contextlib import AbstractContextManager
from typing import Any

from ._patch.patcher import patch
from ._patch.swap import swapped
from ._trace.faults import NonFiniteError
from ._trace.tracer import trace


def add_commands(subparsers: argparse._SubParsersAction[Any]) -> None:
    """Add both commands. Each sets `main`, which takes the arguments and returns a status."""
    summary = "run a script, and name the op that first makes a NaN or an infinity"
    parser = subparsers.add_parser("trace", help=summary, description=summary)
    parser.add_argument("--warn", action="store_true", help="warn and go on, rather than stop")
    parser.add_argument("--replay-dir", metavar="DIR", help="where to save the replay script")
    _add_script(parser)
    parser.set_defaults(main=_trace)

    summary = "run a script with torch's ops replaced by safefft's"
    parser = subparsers.add_parser("run", help=summary, description=summary)
    parser.add_argument("--eps", type=_eps, help="the size under which gradients taper")
    parser.add_argument("--legacy", action="store_true", help="bring back torch.rfft and irfft")
    parser.add_argument("--chop", action="store_true", help="set each FFT's round-off to 0")
    _add_script(parser)
    parser.set_defaults(main=_run)


def _add_script(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=_script, help="a Python file")
    arguments = parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")
    arguments.required = False


def _script(path: str) -> str:
    if not os.path.isfile(path):
        raise argparse.ArgumentTypeError(f"no such file: {path}")
    return path


def _eps(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a finite number of at least 0, not {text}")


def _trace(args: argparse.Namespace) -> int:
    try:
        _execute(args, trace("warn" if args.warn else "raise", replay_dir=args.replay_dir))
    except NonFiniteError as error:  # its text has the line; a traceback would bury it
        print(f"safefft.NonFiniteError: {error}", file=sys.stderr)
        return 1
    return 0


def _run(args: argparse.Namespace) -> int:
    _execute(args, patch(args.eps, legacy=args.legacy, chop=args.chop))
    return 0


def _execute(args: argparse.Namespace, context: AbstractContextManager[None]) -> None:
    """Run the script as `python script.py` would, inside `context`."""
    path = [os.path.dirname(os.path.realpath(args.script)), *sys.path]
    argv = [args.script, *args.arguments]
    with swapped(sys, "argv", argv), swapped(sys, "path", path), context:
        try:
            runpy.run_path(args.script, run_name="__main__")
        except SystemExit as stop:
            if stop.code:  # a clean exit still ends the block, which may have a fault to report
                raise
