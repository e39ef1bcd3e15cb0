"""Windows's Python and torch under wine, with the wheel, and with `pip install` of the source."""

import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest

from tools.wheels import ZIG_CACHE, conda_environment

from .test_packages import PROBE
from .tools import CACHE, KERNEL_TESTS, built, copy_of_tests, once, require, run, run_pytest

PREFIX = CACHE / "windows"
PYTHON = "wine", PREFIX / "python.exe"
WINE = {
    "WINEPREFIX": str(CACHE / "wine"),
    "WINEDEBUG": "-all",
    # Microsoft's libraries, since wine's lack complex functions; and no dialogs.
    "WINEDLLOVERRIDES": "ucrtbase,msvcp140=n,b;winedbg.exe,mscoree,mshtml=d",
    "KMP_AFFINITY": "disabled",  # wine cannot answer OpenMP's questions about the processor
}
# pip reads a package's requirements for the system that it runs on, and so these are spelt out.
TORCH_NEEDS = "filelock", "fsspec", "jinja2", "networkx", "setuptools", "sympy", "typing-extensions"
TOOLS = "colorama", "hypothesis", "pip", "pytest", "scikit-image"

THREADS = """
import torch, safefft
print(safefft._native.describe(torch.device("cpu")))
z, x = torch.randn(2**22, dtype=torch.complex64), torch.randn(8, 2**18)
def work():
    return safefft.angle(z), safefft.stft(x, 512, window=torch.hann_window(512))
torch.set_num_threads(1)
alone = work()
torch.set_num_threads(2)
assert torch.get_num_threads() == 2 and all(map(torch.equal, work(), alone))
"""


def pip_for_windows(command, *arguments):
    options = "--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:"
    run(sys.executable, "-m", "pip", command, *options, *arguments)


def prepare():
    require("wine")
    conda_environment("windows", "--platform", "win-64", "python=3.11")
    site = PREFIX / "Lib" / "site-packages"
    if not (site / "skimage").exists():
        pip_for_windows("install", "--upgrade", "--target", site, "--no-deps", "torch==2.13.0")
        pip_for_windows("install", "--upgrade", "--target", site, *TORCH_NEEDS, *TOOLS)
    run("wine", "winecfg", "-v", "win10", **WINE)


@pytest.fixture
def windows():
    once("windows", prepare)


@pytest.mark.usefixtures("windows")
def test_the_wheel_passes_the_kernels_tests(tmp_path):
    zipfile.ZipFile(built("win_amd64.whl")).extractall(copy_of_tests(tmp_path))
    options = {"cwd": tmp_path, "SAFEFFT_BACKEND": "native", **WINE}
    assert "one thread" not in run(*PYTHON, "-c", THREADS, **options)
    run_pytest(*PYTHON, arguments=KERNEL_TESTS, **options)


def write_relay(folder, version):
    """As a wheel of ziglang, which pip takes only if the project asks for it."""
    with zipfile.ZipFile(folder / f"ziglang-{version}-py3-none-any.whl", "w") as wheel:
        wheel.write(Path(__file__).with_name("zig_relay.py"), "ziglang/__main__.py")
        for name, text in {
            "METADATA": f"Metadata-Version: 2.1\nName: ziglang\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"ziglang-{version}.dist-info/{name}", text)


@pytest.mark.usefixtures("windows")
def test_the_source_builds_without_visual_studio(tmp_path):
    zig = distribution("ziglang")
    write_relay(tmp_path, zig.version)
    pip_for_windows("download", "--dest", tmp_path, "setuptools>=77")
    options = "--no-deps", "--no-index", "--find-links", ".", "--target", "site"
    command = *PYTHON, "-m", "pip", "--isolated", "install", *options, f"Z:{built('.tar.gz')}"
    variables = {"LINUX_ZIG": str(zig.locate_file("ziglang/zig")), **ZIG_CACHE, **WINE}
    run(*command, cwd=tmp_path, SAFEFFT_BACKEND="native", **variables)
    probe = PROBE.replace("sys.prefix", "pathlib.Path.cwd()")
    assert run(*PYTHON, "-c", probe, cwd=tmp_path / "site", **WINE).startswith("native")
