"""The kernels build without a warning, and every loop marked `// hot` is vectorised.

A loop that the compiler gives up on is still right, and up to 17 times slower.
"""

import re
import runpy
import subprocess
import sysconfig

import pytest

from .tools import ROOT, require

SETUP = runpy.run_path(ROOT / "setup.py")
SOURCES = sorted(path.name for path in ROOT.glob("csrc/cpu/*.cpp"))


def hot_lines(source):
    """Those in a source file and in the headers that only it includes."""
    headers = {
        "sweep.cpp": ["lanes.h", "sweep_frames.h", "sweep_worker.h"],
        "norms.cpp": ["tiles.h"],
    }
    paths = [ROOT / "csrc/cpu" / name for name in (source, *headers.get(source, ()))]
    return {
        (path.name, number)
        for path in paths
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if line.endswith("// hot")
    }


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_source(compiler, source, tmp_path):
    require(compiler)
    is_clang = compiler == "clang++"
    flags = (
        ["-Rpass=loop-vectorize", "-Rpass-missed=loop-vectorize", "-fno-caret-diagnostics"]
        if is_clang
        else [*SETUP["TUNING"], "-fopt-info-vec-optimized-missed"]
    )
    flags += [*SETUP["FLAGS"], "-Wall", "-Wextra", "-Werror", f"-I{sysconfig.get_path('include')}"]
    command = [compiler, *flags, "-c", ROOT / "csrc/cpu" / source, "-o", tmp_path / "a.o"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, re.findall(r".*error.*", result.stderr)

    def reported(pattern):
        found = re.findall(rf"([\w.]+):(\d+):\d+: \w+: (?:{pattern})", result.stderr)
        return {(name, int(number)) for name, number in found}

    hot = hot_lines(source)
    assert hot or source == "module.cpp"
    assert not hot - reported("loop vectorized|vectorized loop")
    assert not hot & reported("couldn't vectorize loop|loop not vectorized")
