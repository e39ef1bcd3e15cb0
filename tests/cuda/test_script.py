"""`make gpu`, over stand-ins for Python and the sanitizer."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/check_gpu.sh"


def run(folder, python, sanitizer=""):
    for name, body in ("python", python), ("compute-sanitizer", sanitizer):
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    names = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHON": "python", "OUT": str(folder)}
    return subprocess.run([SCRIPT], env=os.environ | names, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("python", "sanitizer", "status", "words"),
    [
        ("", "", 0, "failed: nothing"),
        ("", "exit 1", 0, "refuses this device"),
        ("", 'case "$*" in *racecheck*) exit 1; esac', 1, "failed: racecheck"),
        ('case "$*" in *bench/*) echo 16 skipped; esac', "", 1, "failed: benchmarks (skipped"),
        ('case "$*" in *test_on_gpu*) exit 1; esac', "", 1, "== racecheck"),
    ],
    ids=["all is well", "no sanitizer", "a race", "a skipped benchmark", "later steps still run"],
)
def test_the_verdict(tmp_path, python, sanitizer, status, words):
    done = run(tmp_path, python, sanitizer)
    assert (done.returncode, words in done.stdout) == (status, True)
