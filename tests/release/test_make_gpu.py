"""A rehearsal of `make gpu`, which collects each step's tests without the packages that a GPU's
machine may lack."""

import re
import sys

from ..cuda.test_script import run
from .tools import run_pytest

HIDDEN = [
    *("asteroid_filterbanks", "auraloss", "expecttest", "focal_frequency_loss"),
    *("flashmel", "julius", "librosa", "soundfile", "specux", "torch_dct"),
]


def test_every_step_finds_its_tests(tmp_path):
    start = f"import sys, pytest; sys.modules |= dict.fromkeys({HIDDEN}); sys.exit(pytest.main())"
    python = (
        f'[ "$2" = pytest ] || exit 0; shift 2; exec {sys.executable} -c "{start}" "$@" --co -q'
    )
    python = f"unset SAFEFFT_TEST_DEVICE; {python}"
    sanitizer = 'while [ "$1" != python ]; do shift; done; exec "$@"'
    done = run(tmp_path, python, sanitizer)
    assert done.returncode == 0, done.stdout
    for step in "kernels", "warm-up", "benchmarks", "tests", "memcheck", "racecheck":
        assert re.search(
            r"[1-9]\d* tests collected|test_\w+\.py: \d", (tmp_path / f"{step}.log").read_text()
        )


def test_every_row_of_the_benchmarks_runs():
    run_pytest(sys.executable, arguments=["bench/gpu", "--untimed"])
