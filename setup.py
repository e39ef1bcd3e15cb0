"""Builds the CPU kernels. Without a working compiler the install goes on without them."""

import contextlib
import os
import sys
import tempfile
from glob import glob
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

# No contraction and no fast-math: every instruction set must give the same bits.
FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
    "-fvisibility=hidden",
]

# GCC only. The first four stop it from copying arithmetic into both arms of a choice, all of
# which a vector loop then runs.
TUNING = [
    "-fno-thread-jumps",
    "-fno-tree-dominator-opts",
    "-fno-tree-pre",
    "-fno-split-paths",
    "-fschedule-insns",
    "-fsched-pressure",
    "--param=vect-epilogues-nomask=0",  # a second, narrower loop would only slow the build
]

HEADERS = {f"safefft._native.csrc.{name}": f"csrc/{name}" for name in ("formulas", "cuda")}


class BuildKernels(build_ext):
    def build_extension(self, extension: Extension) -> None:
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(CompileError):
            probe = Path(folder, "probe.cpp")
            probe.touch()
            self.compiler.compile([str(probe)], folder, extra_postargs=["-Werror", *TUNING])
            extension.extra_compile_args = FLAGS + TUNING
        super().build_extension(extension)


kernels = Extension(
    "safefft._native._cpu",
    sources=sorted(glob("csrc/cpu/*.cpp")),
    depends=sorted(glob("csrc/*/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030A0000"), ("PY_SSIZE_T_CLEAN", None)],
    extra_compile_args=FLAGS,
    py_limited_api=True,
    optional=os.environ.get("SAFEFFT_BACKEND") != "native",
)

if __name__ == "__main__":
    # The headers ship too: the CUDA kernels are compiled from them on first use. An editable
    # install reads them in place. Its plain layout also puts the checkout on `sys.path`, so that
    # a script beside a clone named safefft imports the package, and not that folder.
    headers = {} if "editable_wheel" in sys.argv else HEADERS
    setup(
        packages=[*find_packages(include=["safefft*"]), *headers],
        package_dir=headers or {"": "."},
        package_data={"safefft": ["py.typed"], **{name: ["*.h", "*.cuh"] for name in headers}},
        ext_modules=[kernels],
        cmdclass={"build_ext": BuildKernels},
        options={"bdist_wheel": {"py_limited_api": "cp310"}},
    )
