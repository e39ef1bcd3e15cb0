"""The kernels' real PTX, on an emulated GPU. tests/release has the other scenarios."""

import ctypes
import re
import shutil
import warnings

import pytest
import torch

import safefft
from safefft._native.cuda.driver import Driver
from safefft._native.cuda.nvrtc import source_folder
from safefft._native.interface import Unavailable

from ..table import evaluate
from .ptx.emulator import STREAM, Emulator, Fault, library, variable
from .scenario import CPU, as_on_a_gpu
from .scenarios import QUICK, SCENARIOS

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


def choose(monkeypatch, backend):
    for module in safefft._native, safefft._native.cuda.kernels:
        monkeypatch.setattr(module, "CHOICE", backend)


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    choose(monkeypatch, "")
    with CPU:
        yield


@pytest.mark.parametrize("name", QUICK)
def test_against_plain_torch(name, emulated):
    SCENARIOS[name].check()
    assert emulated.has_launched(("Sweeper<", "OfSpectra<")) or not name.startswith("sweep")


def test_launches_go_to_the_current_stream(emulated):
    safefft.abs(torch.ones(3) * 1j)
    assert variable(ctypes.c_void_p, "last_stream").value == STREAM


def test_offsets_past_32_bits(emulated):
    x = torch.empty(2**32 + 1, dtype=torch.float16)[:: 2**31]  # only three pages are touched
    x.copy_(torch.tensor([1, 0, -1]))
    assert safefft.atan2(x, x.abs()).tolist() == pytest.approx([0.785, 0, -0.785], abs=1e-3)


@pytest.mark.parametrize("shape", [(2**32 + 5000,), (2**29 + 625, 8)], ids=["packed", "strided"])
def test_counts_past_32_bits(shape, emulated):
    y, x = torch.ones((), dtype=torch.float16).expand(shape), torch.ones(shape[1:]).half()
    safefft.atan2(y[:1], x)  # the trial needs the whole grid
    last_blocks = variable(ctypes.c_uint, "last_blocks")
    last_blocks.value = 2
    try:
        angles = safefft.atan2(y, x).view(-1)
    finally:
        last_blocks.value = 0
    assert (angles[-5000:] == torch.tensor(torch.pi / 4).half()).all()


def test_too_many_dimensions_fall_back_quietly(emulated):
    z = torch.randn([3] * 9, dtype=torch.complex64)[(slice(2),) * 9]
    torch.testing.assert_close(safefft.abs(z), z.abs())


def test_the_trial_leaves_the_random_state_alone(emulated):
    state = torch.get_rng_state()
    evaluate(safefft.angle, [torch.ones(3) * 1j])
    assert torch.equal(torch.get_rng_state(), state)


def test_a_first_call_in_a_backward_hook(emulated):
    """On a GPU, all of autograd runs on one thread; a trial that waited for it would never end."""
    x, found = torch.randn(2, 300, requires_grad=True), []
    x.register_hook(lambda grad: found.append(safefft.nn.Spectrogram(64)(grad)))
    x.square().sum().backward()
    torch.testing.assert_close(found, [safefft.nn.Spectrogram(64)(2 * x.detach())])
    assert emulated.has_launched("Sweep")


def wrong_formula(definition):
    return definition.replace("angle_forward", "abs_forward")


def no_compiler(definition):
    raise Unavailable("NVRTC cannot compile a kernel")


@pytest.mark.parametrize(
    ("edit", "reason"), [(wrong_formula, "angle_forward.*disagrees"), (no_compiler, "NVRTC cannot")]
)
def test_a_broken_kernel_falls_back_with_one_warning(edit, reason):
    z = torch.randn(5, dtype=torch.complex64)
    with as_on_a_gpu(Emulator(edit)), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.testing.assert_close(evaluate(safefft.angle, [z]), evaluate(torch.angle, [z]))
        assert safefft.backend() == "native"
    assert len(caught) == 1
    assert re.search(f"as plain torch on cpu: .*{reason}", str(caught[0].message))


@pytest.mark.parametrize(
    "fault", ["if (row == 1) sums[0] = infinity<float>() * 0;", "if (row > 1) sums[0] *= 2;"]
)
def test_a_trial_sees_a_fault_in_few_rows(fault, tmp_path):
    for folder in "cuda", "formulas":
        shutil.copytree(source_folder() / folder, tmp_path / folder)
    path, line = tmp_path / "cuda/totals.cuh", "    X* out = p.out"
    path.write_text(path.read_text().replace(line, fault + line))
    device = Emulator(lambda source: source.replace('"cuda/', f'"{tmp_path}/cuda/'))
    loss, (x, y) = safefft.nn.STFTLoss(16, 4, 16), torch.randn(2, 3, 99)
    expected = evaluate(lambda x: loss(x, y), [x])
    with as_on_a_gpu(device), pytest.warns(UserWarning, match="Gatherer.*disagrees"):
        torch.testing.assert_close(evaluate(lambda x: loss(x, y), [x]), expected)


def test_a_length_outside_the_signal_is_an_assertion(emulated):
    x = torch.randn(2, 99)
    with pytest.raises(Fault, match="assert"):
        safefft.nn.STFTLoss(16, 4, 16)(x, x, torch.tensor([99, 100]))


def test_a_broken_kernel_leaves_the_others_running():
    device, z = Emulator(wrong_formula), torch.randn(5, dtype=torch.complex64)
    with as_on_a_gpu(device), pytest.warns(UserWarning, match="disagrees"):
        evaluate(lambda z: safefft.angle(z) * safefft.abs(z), [z])
    assert {re.search(r"::(\w+)", body)[1]: bool(run) for body, run in device.tried.items()} == {
        **dict.fromkeys(["abs_forward", "abs_backward", "angle_backward"], True),
        "angle_forward": False,
    }


@pytest.mark.parametrize("failures", [1, 99])
def test_a_full_gpu_costs_no_kernel(failures, monkeypatch):
    device, emptied, z = Emulator(), [], torch.randn(5, dtype=torch.complex64)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(1))
    loads_to_fail = variable(ctypes.c_int, "loads_to_fail")
    loads_to_fail.value = failures
    with as_on_a_gpu(device), warnings.catch_warnings():
        warnings.simplefilter("error")
        torch.testing.assert_close(safefft.abs(z), z.abs())
        loads_to_fail.value = 0
        assert emptied
        assert len(device.tried) == (failures == 1)
        torch.testing.assert_close(safefft.abs(z[1:]), z[1:].abs())
    assert [bool(run) for run in device.tried.values()] == [True]


def test_a_context_that_is_current_is_used_as_it_is(emulated):
    variable(ctypes.c_int, "is_current").value = 1
    try:
        assert safefft.abs(torch.tensor([3 + 4j])).item() == 5
    finally:
        variable(ctypes.c_int, "is_current").value = 0


@pytest.mark.parametrize("choice", ["", "native"])
def test_rocm_says_that_it_has_no_kernels(choice, monkeypatch):
    choose(monkeypatch, choice)
    monkeypatch.setattr(safefft._native, "kernels", type(safefft._native.kernels)())
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(RuntimeError, match="ROCm") if choice else pytest.warns(match="ROCm"):
        assert safefft.backend("cuda:0") == "torch"


def test_a_forced_native_backend_raises_instead(monkeypatch):
    choose(monkeypatch, "native")
    with as_on_a_gpu(Emulator(no_compiler)), pytest.raises(RuntimeError, match="NVRTC"):
        safefft.abs(torch.ones(3) * 1j)


def test_driver_errors_say_what_failed():
    with pytest.raises(Unavailable, match="cuDeviceGet failed: invalid argument"):
        Driver(7, library())
    with pytest.raises(Unavailable, match="the CUDA driver does not load"):
        Driver(0, "libnothing.so")
