import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CACHE = ROOT / "build" / "release"  # environments are kept here between runs


def run(*command, cwd=ROOT, **variables):
    """The output of a command that must succeed."""
    environment = {
        k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "SAFEFFT_BACKEND")
    }
    result = subprocess.run(
        command,
        cwd=cwd,
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-20000:]
    return result.stdout


def require(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        pytest.fail(f"a release check needs {', '.join(missing)}; see docs/development.md")
