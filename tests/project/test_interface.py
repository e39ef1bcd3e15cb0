"""What a user meets first: the import, the names, the backend switch and the command line."""

import operator
import os
import subprocess
import sys
from pathlib import Path

import pytest

import safefft
from safefft.__main__ import report

ROOT = Path(__file__).parents[2]


def python(*arguments, backend=None):
    environment = {k: v for k, v in os.environ.items() if k != "SAFEFFT_BACKEND"}
    environment |= {"SAFEFFT_BACKEND": backend} if backend else {}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_importing_is_light_and_patches_nothing():
    code = """
import sys, torch
state = lambda: (torch.angle, torch.fft.rfft, dict(vars(torch.Tensor)), torch.nn.Module._call_impl)
before = state()
import safefft
safefft.hypot(torch.ones(2, 1, requires_grad=True), torch.ones(3)).sum().backward()
heavy = "torch._dynamo", "torch.distributed.tensor", "sympy", "safefft._trace", "safefft._patch"
print([m for m in heavy if m in sys.modules])
import safefft.testing
print([m for m in ("pytest", "torch._dynamo") if m in sys.modules], before == state())
"""
    assert python("-c", code).stdout == "[]\n[] True\n"


@pytest.mark.parametrize("backend", ["torch", None])
def test_the_report(backend):
    output = python("-m", "safefft", backend=backend).stdout if backend else report()
    assert ("cpu: torch (SAFEFFT_BACKEND=torch is set)" if backend else "cpu: ") in output
    rows = output.split("\n\n")[1].splitlines()[1:]
    assert any("nan" in row.split()[-2] for row in rows)
    assert not any("nan" in row.split()[-1] for row in rows)
    assert "-4e+15+3e+15j" in output


def test_the_tools_load_on_first_use_even_under_a_patch():
    code = """
import torch, safefft
z = torch.tensor([3e-25j], requires_grad=True)
with safefft.patch():
    safefft.trace, safefft.testing.assert_safe
try:
    with safefft.trace():
        torch.angle(z).backward()
except safefft.NonFiniteError as error:
    print(error.op, "patch" in dir(safefft))
"""
    assert python("-c", code).stdout == "angle True\n"


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("rfft", "; use safefft.fft.rfft or safefft.legacy.rfft"),
        ("hann_window", "; use torch.hann_window"),
        ("fft.stft", "; use safefft.stft or safefft.legacy.stft"),
        ("linalg.svd", "; use torch.linalg.svd"),
        ("nn.Linear", "; use torch.nn.Linear"),
        ("nn.functional.relu", "; use torch.nn.functional.relu"),
        ("signal.windows", "; use torch.signal.windows"),
        ("nonsense", "'nonsense'"),
    ],
)
def test_a_missing_name_says_what_to_use(path, advice):
    with pytest.raises(AttributeError, match=f"{advice}$"):
        operator.attrgetter(path)(safefft)


@pytest.mark.parametrize(("backend", "warnings"), [(None, 1), ("torch", 0)])
def test_an_install_without_kernels_warns_once(backend, warnings):
    code = """
import sys, torch, warnings
warnings.simplefilter("always")
sys.modules["safefft._native._cpu"] = None
import safefft
print(safefft.abs(torch.tensor(3 + 4j)).item(), safefft.backend())
"""
    done = python("-c", code, backend=backend)
    assert done.stdout == "5.0 torch\n"
    assert done.stderr.count("not built in the clone") == warnings


def test_a_script_beside_the_clone_gets_the_package(tmp_path):
    (tmp_path / "safefft").symlink_to(ROOT)
    (tmp_path / "script.py").write_text("import safefft\nprint(safefft.__version__)")
    assert python(tmp_path / "script.py").stdout == f"{safefft.__version__}\n"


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
