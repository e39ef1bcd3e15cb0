"""Builds the CPU kernels. Without a working compiler the install goes on without them.

On Windows the compiler is Zig's Clang, which pip fetches, since the kernels are not for MSVC.
tools/wheels.py builds with it for every platform.
"""

import contextlib
import os
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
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

# For each platform tag of a wheel, Zig's target and its flags for linking.
ZIG_TARGETS = {
    "manylinux_2_28_x86_64": ["x86_64-linux-gnu.2.28"],
    "manylinux_2_28_aarch64": ["aarch64-linux-gnu.2.28"],
    "macosx_11_0_arm64": ["aarch64-macos.11.0", "-undefined", "dynamic_lookup"],
    "win_amd64": ["x86_64-windows-gnu"],
}
# For another platform: its tag, and the folder of its Python's headers.
PLATFORM = os.environ.get("SAFEFFT_PLATFORM") or {"win-amd64": "win_amd64"}.get(
    sysconfig.get_platform()
)
INCLUDE = Path(os.environ.get("SAFEFFT_PYTHON_INCLUDE") or sysconfig.get_path("include"))
# A free-threaded Python has no stable ABI, so there the kernels are built for that version alone.
IS_ABI3 = "SAFEFFT_PLATFORM" in os.environ or not sysconfig.get_config_var("Py_GIL_DISABLED")
# Windows's headers do not know which kind of Python they belong to.
ABI = ("Py_LIMITED_API", "0x030A0000") if IS_ABI3 else ("Py_GIL_DISABLED", "1")

HEADERS = {f"safefft._native.csrc.{name}": f"csrc/{name}" for name in ("formulas", "cuda")}


class BuildKernels(build_ext):
    def get_ext_filename(self, name: str) -> str:
        if not (PLATFORM and IS_ABI3):
            return super().get_ext_filename(name)
        return os.path.join(*name.split(".")) + (".pyd" if "win" in PLATFORM else ".abi3.so")

    def build_extension(self, extension: Extension) -> None:
        if PLATFORM:
            return self.build_with_zig(extension)
        if sys.platform == "darwin":  # an older target has no aligned `new`
            extension.extra_compile_args = [*FLAGS, "-mmacosx-version-min=11.0"]
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(CompileError):
            probe = Path(folder, "probe.cpp")
            probe.touch()
            self.compiler.compile([str(probe)], folder, extra_postargs=["-Werror", *TUNING])
            extension.extra_compile_args = FLAGS + TUNING
        compile_all = self.compiler.compile

        def side_by_side(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(
                os.cpu_count()
            ) as pool:  # backwards, so that sweep.cpp is early
                return [
                    *pool.map(lambda source: compile_all([source], **options)[0], sources[::-1])
                ]

        self.compiler.compile = side_by_side
        super().build_extension(extension)

    def build_with_zig(self, extension: Extension) -> None:
        target, *link = ZIG_TARGETS[PLATFORM]
        command = [sys.executable, "-m", "ziglang", "c++", "-target", target, *FLAGS, "-w", "-s"]
        command += [f"-D{name}={value or ''}" for name, value in extension.define_macros]
        command += [f"-I{INCLUDE}", *extension.sources, "-shared", *link]
        if PLATFORM == "win_amd64":
            library = "python3" if IS_ABI3 else f"python3{sys.version_info.minor}t"
            command += [f"-l{library}", f"-L{INCLUDE.with_name('libs')}"]
        path = Path(self.get_ext_fullpath(extension.name))
        with tempfile.TemporaryDirectory() as folder:  # the linker leaves other files too
            if subprocess.call([*command, "-o", Path(folder, path.name)]):
                raise CompileError("ziglang could not build the kernels")
            self.mkpath(str(path.parent))
            self.copy_file(str(Path(folder, path.name)), str(path))


kernels = Extension(
    "safefft._native._cpu",
    sources=sorted(glob("csrc/cpu/*.cpp")),
    depends=sorted(glob("csrc/*/*.h")),
    define_macros=[ABI, ("PY_SSIZE_T_CLEAN", None)],
    extra_compile_args=FLAGS,
    py_limited_api=IS_ABI3,
    optional=os.environ.get("SAFEFFT_BACKEND") != "native",
)

if __name__ == "__main__":
    # The headers ship too: the CUDA kernels are compiled from them on first use. An editable
    # install reads them in place. Its plain layout also puts the checkout on `sys.path`, so that
    # a script beside a clone named safefft imports the package, and not that folder.
    headers = {} if "editable_wheel" in sys.argv else HEADERS
    wheel = {"plat_name": PLATFORM} if PLATFORM else {}
    setup(
        packages=[*find_packages(include=["safefft*"]), *headers],
        package_dir=headers or {"": "."},
        package_data={"safefft": ["py.typed"], **{name: ["*.h", "*.cuh"] for name in headers}},
        ext_modules=[kernels],
        cmdclass={"build_ext": BuildKernels},
        options={"bdist_wheel": {"py_limited_api": IS_ABI3 and "cp310", **wheel}},
    )
