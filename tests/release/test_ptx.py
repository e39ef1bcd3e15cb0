"""The CUDA kernels' real PTX on the emulated GPU: all that tests/cuda leaves out for time."""

import sys

import pytest

from safefft._fft.lines import SIZES

from ..cuda.conftest import emulated  # noqa: F401
from ..cuda.ptx.emulator import nvrtc
from ..cuda.scenarios import QUICK, SCENARIOS, calls, sweeps_of_size
from ..cuda.sweeps import of_size
from ..cuda.test_compilation import assert_lean
from ..cuda.test_lines import check_size
from .tools import run

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")

POWERS_OF_TWO = [2**k for k in range(4, 14)]


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in QUICK])
@pytest.mark.usefixtures("emulated")
def test_against_plain_torch(name):
    SCENARIOS[name].check()


@pytest.mark.parametrize("size", [*POWERS_OF_TWO, 18, 98, 400, 960, 1764])
def test_every_task_at_a_size(size, emulated):  # noqa: F811
    for scenario in of_size(size):
        scenario.check()
    assert sum(body.startswith("Sweeper<") for body in emulated.tried) >= 9


@pytest.mark.parametrize("size", sorted(SIZES))
def test_the_lines_of_a_size(size, emulated):  # noqa: F811
    check_size(emulated, size)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_120"])
def test_every_kernel_is_lean(architecture):
    assert_lean(nvrtc(), calls(), architecture)


@pytest.mark.parametrize("architecture", ["sm_86", "sm_90"])
@pytest.mark.parametrize("size", [*POWERS_OF_TWO, 400])
def test_no_sweep_spills(size, architecture):
    assert_lean(nvrtc(), sweeps_of_size(size), architecture)


def test_the_accuracy_of_ops_and_norms():
    """These kernels do without the doubles in which a CPU's work out large powers, and sums."""
    tests = ["tests/pointwise/test_accuracy.py", "tests/test_norms.py"]
    print(run(sys.executable, "-m", "pytest", *tests, "--emulate", "-q").splitlines()[-1])
