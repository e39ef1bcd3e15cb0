import contextlib
import gc
import os
import shlex
import sys
from pathlib import Path

import hypothesis
import pytest
import torch

import safefft
from safefft._native.interface import Kernels

from .release.remote import RemoteKernels

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)
# The compiler and the exporter make millions of objects, which Python would scan again and again.
gc.set_threshold(100_000, 20, 100)

RELEASE = Path(__file__).with_name("release")

# `make gpu` sets this to "cuda": tensors are then made there unless a test says otherwise.
DEVICE = torch.empty(0, device=os.environ.get("SAFEFFT_TEST_DEVICE", "cpu")).device
if DEVICE.type != "cpu":
    torch.set_default_device(DEVICE)


def pytest_addoption(parser):
    parser.addoption("--release", action="store_true", help="run the slow checks too")
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks a package")
    parser.addoption("--emulate", action="store_true", help="run on the emulated GPU's kernels")
    parser.addoption("--kernel-server", help="a command that runs the CPU kernels elsewhere")


def pytest_configure(config):
    if command := config.getoption("--kernel-server"):
        safefft._native.kernels[DEVICE] = RemoteKernels(shlex.split(command))


def pytest_ignore_collect(collection_path, config):
    return (collection_path == RELEASE and not config.option.release) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent == RELEASE:
            item.add_marker("release")
    if not config.option.release:
        items[:] = [item for item in items if not item.get_closest_marker("release")]


def slow_rows_at_release(rows, slow, name=str):
    """Rows for `parametrize`, of which those named in `slow` run only under `--release`."""
    assert set(slow) <= set(map(name, rows))
    return [
        pytest.param(row, id=name(row), marks=pytest.mark.release if name(row) in slow else ())
        for row in rows
    ]


def without_skips(report, config):
    if config.option.no_skips and report.skipped and "there is no GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return without_skips((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return without_skips((yield), item.config)


def pytest_runtest_logreport(report):
    """A run on a GPU may be cut short, and then prints no summary. So failures come at once."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ and torch.cuda.is_available():
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """After a device assertion or a broken capture, every later test would fail too. So the
    process ends, and xdist starts another."""
    result = yield
    if torch.cuda.is_initialized():
        try:
            torch.rand(1, device="cuda").item()
        except RuntimeError as error:
            message = f"{item.nodeid} left the GPU unusable: {error}"
            if not hasattr(item.config, "workerinput"):
                pytest.exit(message, returncode=1)
            print(message, file=sys.__stderr__, flush=True)
            os._exit(1)
    return result


@contextlib.contextmanager
def kernels(replacement, device=DEVICE):
    """Run a device's ops on other kernels; a string means on plain torch."""
    safefft.backend(device)
    replacement = Kernels(replacement) if isinstance(replacement, str) else replacement
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(safefft._native.kernels, device, replacement)
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _emulate(request):
    from .cuda.ptx.emulator import Emulator
    from .cuda.scenario import as_on_a_gpu

    with as_on_a_gpu(Emulator()) if request.config.option.emulate else contextlib.nullcontext():
        yield


@pytest.fixture
def native():
    if safefft.backend(DEVICE) != "native":
        pytest.skip("there are no native kernels here")


@pytest.fixture
def on_a_cpu():
    """For what a GPU does not promise; or says by an assertion, which would end all later tests."""
    if not torch.empty(0).is_cpu:
        pytest.skip("this is for a CPU")


@pytest.fixture(params=["native", pytest.param("torch", marks=pytest.mark.plain_path)])
def backend(request):
    """Runs a test on the native kernels, and again on plain torch."""
    if request.param == "native":
        request.getfixturevalue("native")
    with kernels("a test asked for it") if request.param == "torch" else contextlib.nullcontext():
        yield request.param
