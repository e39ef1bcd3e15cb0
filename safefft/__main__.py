"""The command line: `python -m safefft [trace | run]`."""

import argparse
import sys

from ._commands import add_commands
from ._report import report


def _print_report(args: argparse.Namespace) -> int:
    print(report())
    return 0


def _main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m safefft",
        description="With no command: versions, the backend, and gradients at hard points.",
    )
    parser.set_defaults(main=_print_report)
    add_commands(parser.add_subparsers(title="commands"))
    args = parser.parse_args()
    return args.main(args)


if __name__ == "__main__":
    sys.exit(_main())
