"""`make gpu`, over stand-ins for Python and the sanitizer."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/check_gpu.sh"


def run(folder, python, sanitizer="", script=SCRIPT, **variables):
    for name, body in ("python", python), ("compute-sanitizer", sanitizer):
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    names = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHON": "python", "OUT": str(folder)}
    names |= {"STEPS": "", "ONLY": "", **variables}
    return subprocess.run([script], env=os.environ | names, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("python", "sanitizer", "status", "words"),
    [
        ("", "", 0, "failed: nothing"),
        ("", "exit 1", 0, "refuses this device"),
        ("", 'case "$*" in *racecheck*) exit 1; esac', 1, "failed: racecheck"),
        ('case "$*" in *bench/*) echo 16 skipped; esac', "", 1, "failed: benchmarks (skipped"),
        ('case "$*" in *test_on_gpu*) exit 1; esac', "", 1, "== benchmarks ended"),
        ('case "$*" in *tests/nn*) exit 5; esac', "", 1, "failed: tests (found no tests)"),
    ],
    ids=["all is well", "no sanitizer", "a race", "a skip", "later steps still run", "no tests"],
)
def test_the_verdict(tmp_path, python, sanitizer, status, words):
    done = run(tmp_path, python, sanitizer)
    assert (done.returncode, words in done.stdout) == (status, True)


def test_a_choice_of_steps_and_tests(tmp_path):
    python = 'case "$*" in *pytest*) echo "$*"; esac; case "$*" in *tests/nn*) exit 5; esac'
    assert run(tmp_path, python, STEPS="tests kernels", ONLY="stft or dct").returncode == 0
    assert {log.name for log in tmp_path.glob("*.log")} == {"tests.log", "kernels.log"}
    assert "-k stft or dct" in (tmp_path / "kernels.log").read_text()
    assert "no 'kernel'" in run(tmp_path, "", STEPS="kernel").stdout


def test_the_benchmarks_run_alone(tmp_path):
    python = (
        f'case "$*" in *bench/gpu) ls {tmp_path};; *tests/nn*) sleep 0.3; touch "$0.ended"; esac'
    )
    run(tmp_path, python)
    assert "python.ended" in (tmp_path / "benchmarks.log").read_text()


@pytest.mark.parametrize(("built", "builds"), [(None, True), (1, True), (3, False)])
def test_it_builds_only_kernels_that_are_missing_or_stale(tmp_path, built, builds):
    times = {"setup.py": 0, "csrc/cpu/a.cpp": 0, "csrc/formulas/a.h": 2, "csrc/cuda/a.cuh": 4}
    times |= {"tools/a": 0} | ({"safefft/_native/_cpu.abi3.so": built} if built else {})
    for name, time in times.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time, time))
    done = run(tmp_path, "", script=shutil.copy(SCRIPT, tmp_path / "tools"), STEPS="kernels")
    assert ("== build" in done.stdout) == builds
