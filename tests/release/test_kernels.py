"""The kernels' tests under AddressSanitizer, UBSan and, for AArch64, qemu."""

import runpy
import shlex
import sys
import zipfile

from safefft._native.cpu import CpuKernels
from tools.wheels import conda_environment

from .tools import CACHE, KERNEL_TESTS, ROOT, built, once, require, run, run_pytest


def build(name, compiler, *flags):
    """The kernels with tests/release/kernel_server.cpp in the place of the Python module."""
    require(compiler, "ccache")
    setup, folder = runpy.run_path(ROOT / "setup.py"), CACHE / name
    sources = [path for path in ROOT.glob("csrc/cpu/*.cpp") if path.name != "module.cpp"]
    sources.append(ROOT / "tests/release/kernel_server.cpp")
    objects = [folder / f"{source.stem}.o" for source in sources]
    command = ["ccache", compiler, *setup["FLAGS"], *setup["TUNING"], *flags, "-Icsrc"]

    def compile_and_link():
        folder.mkdir(exist_ok=True)
        for source, target in zip(sources, objects, strict=True):
            run(*command, "-c", source.relative_to(ROOT), "-o", target)
        run(compiler, *flags, *objects, "-o", folder / "server")

    once(name, compile_and_link)
    return str(folder / "server")


def run_tests(*server):
    run_pytest(sys.executable, arguments=[*KERNEL_TESTS, f"--kernel-server={shlex.join(server)}"])


def test_under_sanitizers():
    flags = "-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    server = build("sanitized", "g++", *flags)
    for instruction_set in CpuKernels().instruction_sets:
        run_tests(server, instruction_set)


def test_on_aarch64():
    require("qemu-aarch64")
    run_tests("qemu-aarch64", build("aarch64", "aarch64-linux-gnu-g++", "-static"), "neon")


def test_the_wheel_for_aarch64_loads(tmp_path):
    """Without torch, which is too slow under qemu."""
    require("qemu-aarch64", "aarch64-linux-gnu-g++")  # the second brings the system's libraries
    prefix = conda_environment("python-aarch64", "--platform", "linux-aarch64", "python=3.10")
    zipfile.ZipFile(built("aarch64.whl")).extractall(tmp_path)
    python = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", prefix / "bin" / "python3.10"
    code = "import _cpu; print(*_cpu.instruction_sets())"
    assert run(*python, "-c", code, cwd=tmp_path / "safefft" / "_native") == "neon\n"
