"""Builds the CPU kernels. Without a working compiler the install goes on without them."""

import os
from glob import glob

from setuptools import Extension, find_packages, setup

# No contraction and no fast-math: every instruction set must give the same bits.
FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
    "-fvisibility=hidden",
    "--param=vect-epilogues-nomask=0",  # blocks are long: a second, narrower loop only slows the build
]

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
    setup(
        packages=find_packages(include=["safefft*"]),
        package_data={"safefft": ["py.typed"]},
        ext_modules=[kernels],
        options={"bdist_wheel": {"py_limited_api": "cp310"}},
    )
