"""The command line: `python -m safefft [trace | run]`."""

import argparse
import importlib.util
import math
import os
import runpy
import sys

from ._patch.block import Block
from ._patch.patcher import patch
from ._patch.swap import swapped
from ._report import report
from ._trace.faults import NonFiniteError
from ._trace.tracer import trace


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    if args.command is None:
        print(report())
    elif not (args.is_module or os.path.isfile(args.script)):
        args.fail(f"no such file: {args.script}; for a module, pass -m")
    elif args.command == "run":
        _execute(args, patch(args.eps, legacy=args.legacy, chop=args.chop))
    else:
        try:
            _execute(args, trace("warn" if args.warn else "raise", replay_dir=args.replay_dir))
        except NonFiniteError as error:  # its text has the line; a traceback would bury it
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
    running.add_argument("--eps", type=_eps, help="the size under which gradients taper")
    running.add_argument("--legacy", action="store_true", help="bring back torch.rfft and irfft")
    running.add_argument("--chop", action="store_true", help="set each FFT's round-off to 0")

    for each in tracing, running:
        each.add_argument("-m", dest="is_module", action="store_true", help="as in `python -m`")
        each.add_argument("script", help="a Python file, or with -m the name of a module")
        arguments = each.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")
        arguments.required = False
        each.set_defaults(fail=each.error)
    return parser


def _eps(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a finite number of at least 0, not {text}")


def _execute(args: argparse.Namespace, context: Block) -> None:
    """Run the script as `python script.py` or `python -m script` would, inside `context`."""
    folder = os.getcwd() if args.is_module else os.path.dirname(os.path.realpath(args.script))
    argv = [args.script, *args.arguments]
    with swapped(sys, "argv", argv), swapped(sys, "path", [folder, *sys.path]), context:
        if args.is_module and (missing := _missing_module(args.script)):
            args.fail(f"no such module: {missing}")
        try:
            if args.is_module:
                runpy.run_module(args.script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(args.script, run_name="__main__")
        except SystemExit as stop:
            if stop.code:  # a clean exit still ends the block, which may have a fault to report
                raise


def _missing_module(name: str) -> str | None:
    """The module that `python -m name` would not find. Looking imports the packages above it."""
    parts = name.split(".")
    if not all(parts):
        return repr(name)
    for depth, _ in enumerate(parts, 1):
        spec = importlib.util.find_spec(".".join(parts[:depth]))
        if spec is None or (spec.submodule_search_locations is None and depth < len(parts)):
            return name
        if spec.submodule_search_locations is None:
            return None
    return _missing_module(f"{name}.__main__")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
