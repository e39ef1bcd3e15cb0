"""The kernels under Clang; their tests under AddressSanitizer, UBSan and, for AArch64, qemu."""

import runpy
import shlex
import sys

import pytest

from safefft._native.cpu import CpuKernels

from ..project.test_compilers import check, each_source
from .tools import ROOT, require, run

TESTS = [
    *(f"tests/pointwise/test_{name}.py" for name in ("accuracy", "backends", "cases")),
    "tests/transforms/test_chop.py",
    "tests/transforms/test_stft.py",
    "tests/transforms/test_signal.py",
    "tests/nn/test_sweep.py",
    "tests/test_norms.py",
]


def build(compiler, target, *flags):
    setup = runpy.run_path(ROOT / "setup.py")
    sources = [path for path in ROOT.glob("csrc/cpu/*.cpp") if path.name != "module.cpp"]
    sources.append(ROOT / "tests/release/kernel_server.cpp")
    run(compiler, *setup["FLAGS"], *setup["TUNING"], *flags, "-Icsrc", *sources, "-o", target)
    return str(target)


def run_tests(*server):
    options = [f"--kernel-server={shlex.join(server)}", "-q", "-x"]
    print(run(sys.executable, "-m", "pytest", *TESTS, *options).splitlines()[-1])


@each_source
def test_under_clang(source, tmp_path):
    require("clang++")
    check("clang++", source, tmp_path)


def test_under_sanitizers(tmp_path):
    require("g++")
    flags = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    server = build("g++", tmp_path / "server", *flags)
    for instruction_set in CpuKernels().instruction_sets:
        run_tests(server, instruction_set)


@pytest.mark.skipif(sys.platform != "linux", reason="qemu's user mode is for Linux")
def test_on_aarch64(tmp_path):
    require("aarch64-linux-gnu-g++", "qemu-aarch64")
    server = build("aarch64-linux-gnu-g++", tmp_path / "server", "-static")
    run_tests("qemu-aarch64", server, "neon")
