"""The CUDA path, all but NVRTC, on CPU tensors: the real launcher, over a simulated grid."""

import ctypes
import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest
import torch

import safefft
from safefft._native.cuda.driver import Driver
from safefft._native.cuda.kernels import PRELUDE, CudaKernels
from safefft._native.cuda.nvrtc import source_folder
from safefft._native.interface import Unavailable

from ..conftest import kernels
from ..table import evaluate
from .scenarios import CPU, SCENARIOS, as_on_a_gpu, assert_agree, bodies, definitions

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")
STREAM = 0x123456789A


def choose(monkeypatch, backend):
    for module in safefft._native, safefft._native.cuda.kernels:
        monkeypatch.setattr(module, "CHOICE", backend)


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    choose(monkeypatch, "")
    with CPU, as_on_a_gpu():
        yield


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    folder = tmp_path_factory.mktemp("host_driver")
    source = f'#include "host_driver.h"\n{PRELUDE}{definitions("HOST_KERNEL")}'
    (folder / "kernels.cpp").write_text(source)
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    command = ["c++", "-std=c++17", "-Og", "-shared", "-fPIC", "-ffp-contract=off", "-w"]
    # A GPU faults on a misaligned vector load, where a CPU would not mind.
    command += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    command += [f"-I{path}" for path in (source_folder(), Path(__file__).parent, toolkit)]
    subprocess.run([*command, "kernels.cpp", "-ldl", "-o", "driver.so"], cwd=folder, check=True)
    return str(folder / "driver.so")


def simulator(library, edit=lambda definition: definition):
    def compile(definition):
        body = edit(definition).rpartition("SAFEFFT_KERNEL(kernel, ")[2].removesuffix(")\n")
        return f"run_k{bodies().index(body)}".encode()

    return CudaKernels("simulated", CPU, compile, Driver(0, library), lambda: STREAM)


@pytest.fixture
def simulated(library):
    with kernels(device := simulator(library), CPU):
        yield ctypes.CDLL(library)
        assert all(device.tried.values())


@pytest.mark.parametrize("name", SCENARIOS)
def test_against_plain_torch(name, simulated):
    got = SCENARIOS[name].run()
    with kernels("the reference", CPU):
        assert_agree(got, SCENARIOS[name].run())


def test_launches_go_to_the_current_stream(simulated):
    safefft.abs(torch.ones(3) * 1j)
    assert ctypes.c_void_p.in_dll(simulated, "last_stream").value == STREAM


def test_offsets_past_32_bits(simulated):
    x = torch.empty(2**32 + 1, dtype=torch.float16)[:: 2**31]  # only three pages are touched
    x.copy_(torch.tensor([1, 0, -1]))
    assert safefft.atan2(x, x.abs()).tolist() == pytest.approx([0.785, 0, -0.785], abs=1e-3)


@pytest.mark.parametrize("shape", [(2**32 + 5000,), (2**29 + 625, 8)], ids=["packed", "strided"])
def test_counts_past_32_bits(shape, simulated):
    y, x = torch.ones((), dtype=torch.float16).expand(shape), torch.ones(shape[1:]).half()
    safefft.atan2(y[:1], x)  # the trial needs the whole grid
    last_blocks = ctypes.c_uint.in_dll(simulated, "last_blocks")
    last_blocks.value = 2
    try:
        angles = safefft.atan2(y, x).view(-1)
    finally:
        last_blocks.value = 0
    assert (angles[-5000:] == torch.tensor(torch.pi / 4).half()).all()


def test_too_many_dimensions_fall_back_quietly(simulated):
    z = torch.randn([3] * 9, dtype=torch.complex64)[(slice(2),) * 9]
    torch.testing.assert_close(safefft.abs(z), z.abs())


def test_the_trial_leaves_the_random_state_alone(simulated):
    state = torch.get_rng_state()
    evaluate(safefft.angle, [torch.ones(3) * 1j])
    assert torch.equal(torch.get_rng_state(), state)


def wrong_formula(definition):
    return definition.replace("angle_forward", "abs_forward")


def no_compiler(definition):
    raise Unavailable("NVRTC cannot compile a kernel")


@pytest.mark.parametrize(
    ("edit", "reason"), [(wrong_formula, "angle_forward.*disagrees"), (no_compiler, "NVRTC cannot")]
)
def test_a_broken_kernel_falls_back_with_one_warning(library, edit, reason):
    z = torch.randn(5, dtype=torch.complex64)
    with kernels(simulator(library, edit), CPU), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.testing.assert_close(evaluate(safefft.angle, [z]), evaluate(torch.angle, [z]))
        assert safefft.backend() == "native"
    assert len(caught) == 1
    assert re.search(f"as plain torch on cpu: .*{reason}", str(caught[0].message))


def test_a_broken_kernel_leaves_the_others_running(library):
    device, z = simulator(library, wrong_formula), torch.randn(5, dtype=torch.complex64)
    with kernels(device, CPU), pytest.warns(UserWarning, match="disagrees"):
        evaluate(lambda z: safefft.angle(z) * safefft.abs(z), [z])
    assert {re.search(r"::(\w+)", body)[1]: bool(run) for body, run in device.tried.items()} == {
        **dict.fromkeys(["abs_forward", "abs_backward", "angle_backward"], True),
        "angle_forward": False,
    }


@pytest.mark.parametrize("failures", [1, 99])
def test_a_full_gpu_costs_no_kernel(library, failures, monkeypatch):
    device, emptied, z = simulator(library), [], torch.randn(5, dtype=torch.complex64)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(1))
    loads_to_fail = ctypes.c_int.in_dll(ctypes.CDLL(library), "loads_to_fail")
    loads_to_fail.value = failures
    with kernels(device, CPU), warnings.catch_warnings():
        warnings.simplefilter("error")
        torch.testing.assert_close(safefft.abs(z), z.abs())
        loads_to_fail.value = 0
        assert emptied
        assert len(device.tried) == (failures == 1)
        torch.testing.assert_close(safefft.abs(z[1:]), z[1:].abs())
    assert [bool(run) for run in device.tried.values()] == [True]


def test_a_context_that_is_current_is_used_as_it_is(simulated):
    ctypes.c_int.in_dll(simulated, "is_current").value = 1
    try:
        assert safefft.abs(torch.tensor([3 + 4j])).item() == 5
    finally:
        ctypes.c_int.in_dll(simulated, "is_current").value = 0


@pytest.mark.parametrize("choice", ["", "native"])
def test_rocm_says_that_it_has_no_kernels(choice, monkeypatch):
    choose(monkeypatch, choice)
    monkeypatch.setattr(safefft._native, "kernels", type(safefft._native.kernels)())
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(RuntimeError, match="ROCm") if choice else pytest.warns(match="ROCm"):
        assert safefft.backend("cuda:0") == "torch"


def test_a_forced_native_backend_raises_instead(library, monkeypatch):
    choose(monkeypatch, "native")
    with kernels(simulator(library, no_compiler), CPU), pytest.raises(RuntimeError, match="NVRTC"):
        safefft.abs(torch.ones(3) * 1j)


def test_driver_errors_say_what_failed(library):
    with pytest.raises(Unavailable, match="cuDeviceGet failed: invalid argument"):
        Driver(7, library)
    with pytest.raises(Unavailable, match="the CUDA driver does not load"):
        Driver(0, "libnothing.so")
