"""`make gpu`, over stand-ins for Python and the sanitizer."""

import os
import re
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


def test_a_step_that_overruns_does_not_cost_the_others(tmp_path):
    done = run(tmp_path, 'case "$*" in *test_on_gpu.py) exit 124; esac', "")
    assert re.search(r"failed: kernels \(over \d+ s\)$", done.stdout)
    steps = re.findall(r"^== (\w+), at", done.stdout, re.MULTILINE)
    assert steps[2:] == ["kernels", "benchmarks", "tests", "sanitizer"]
    assert "bench/test_cuda.py" in (tmp_path / "benchmarks.log").read_text()


def test_the_limits_add_up_to_under_eight_minutes():
    limits = re.findall(r"^ *(?:step \w+|if timeout) (\d+)", SCRIPT.read_text(), re.MULTILINE)
    assert len(limits) == 7
    assert sum(int(limit) + 3 for limit in limits) < 480
