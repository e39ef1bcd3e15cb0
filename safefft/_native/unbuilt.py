"""What to say when there is no compiled extension."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path


def why_unbuilt() -> str:
    root = Path(__file__).resolve().parents[2]
    if not (root / "csrc" / "cpu").is_dir():
        return "the kernels were not built; reinstall with a C++17 compiler (GCC or Clang)"
    others = [folder for folder in sys.path if Path(folder).resolve() != root]
    installed = PathFinder.find_spec("safefft", others)
    if installed and installed.origin:
        return (
            f"the folder {root / 'safefft'}, which has no built kernels, hides the installed "
            f"package in {Path(installed.origin).parent}; run from another folder"
        )
    return f"the kernels were not built in the clone {root}; run `pip install -e .` there"
