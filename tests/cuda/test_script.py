"""`make gpu`, over stand-ins for Python and the sanitizer."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/check_gpu.sh"


def run(folder, python, sanitizer):
    for name, body in ("python", python), ("compute-sanitizer", sanitizer):
        (folder / name).write_text(f'#!/bin/sh\necho "$@"\n{body}\n')
        (folder / name).chmod(0o755)
    names = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHON": "python", "OUT": str(folder)}
    return subprocess.run([SCRIPT], env=os.environ | names, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("sanitizer", "status", "words"),
    [
        ("exit 1", 0, "refuses this device"),
        ('case "$*" in *pytest*) exit 1; esac', 1, "failed: sanitizer"),
        ("", 0, "failed: nothing"),
    ],
)
def test_only_a_sanitizer_that_runs_can_fail(tmp_path, sanitizer, status, words):
    done = run(tmp_path, "", sanitizer)
    assert (done.returncode, words in done.stdout) == (status, True)
