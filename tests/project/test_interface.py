"""What a user meets first: the import, the names, the backend switch and the command line."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import safefft

ROOT = Path(__file__).parents[2]


def python(*arguments, backend=None):
    environment = {k: v for k, v in os.environ.items() if k != "SAFEFFT_BACKEND"}
    environment |= {"SAFEFFT_BACKEND": backend} if backend else {}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_importing_is_light_and_patches_nothing():
    code = """
import sys, torch
before = torch.angle, torch.Tensor.abs, torch.fft.rfft
import safefft
safefft.hypot(torch.ones(2, 1, requires_grad=True), torch.ones(3)).sum().backward()
assert before == (torch.angle, torch.Tensor.abs, torch.fft.rfft)
print([m for m in ("torch._dynamo", "torch.distributed.tensor", "sympy") if m in sys.modules])
"""
    assert python("-c", code).stdout == "[]\n"


@pytest.mark.parametrize(
    ("backend", "line"), [("torch", "cpu: torch (SAFEFFT_BACKEND=torch is set)"), (None, "cpu: ")]
)
def test_the_report(backend, line):
    output = python("-m", "safefft", backend=backend).stdout
    assert line in output
    rows = output.split("\n\n")[1].splitlines()[1:]
    assert any("nan" in row.split()[-2] for row in rows)
    assert not any("nan" in row.split()[-1] for row in rows)
    assert "-4000+3000j" in output


def test_an_unknown_backend_is_an_error():
    assert "SAFEFFT_BACKEND must be" in python("-c", "import safefft", backend="fast").stderr


def test_devices_without_kernels_take_the_plain_path():
    assert [safefft.backend(device) for device in ("meta", "mps", "xpu")] == ["torch"] * 3


def test_editors_see_real_signatures(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "program.py"
    program.write_text(
        "import safefft, torch\n"
        "reveal_type(safefft.to_polar(torch.ones(1)).phase)\n"
        "safefft.fft.rfft(torch.ones(1), n='3')\n"
    )
    output = python("-m", "mypy", program).stdout
    assert 'Revealed type is "torch._tensor.Tensor"' in output
    assert 'Argument "n" to "rfft" has incompatible type' in output


@pytest.mark.parametrize("source", ["{}", "def test_it(): {}"])
def test_a_missing_package_can_fail_the_run(source, tmp_path):
    test = tmp_path / "test_it.py"
    test.write_text("import pytest\n" + source.format("pytest.importorskip('no_such_package')"))
    output = python("-m", "pytest", "-p", "tests.conftest", "--no-skips", test).stdout
    assert "--no-skips: " in output
    assert "skipped" not in output.splitlines()[-1]
