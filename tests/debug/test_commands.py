"""`python -m safefft trace` and `run`."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

import safefft
import safefft.__main__

SCRIPT = """\
import sys
import torch
from sibling import root

if __name__ == "__main__":
    x = torch.zeros(1, requires_grad=True)
    root(x).backward()
    print(x.grad.item(), sys.argv[1:])
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "sibling.py").write_text("def root(x):\n    return x.sqrt()\n")
    (tmp_path / "train.py").write_text(SCRIPT)
    yield tmp_path / "train.py"
    sys.modules.pop("sibling", None)


def main(*argv):
    return safefft.__main__.main([*map(str, argv)])


def test_trace_from_the_shell(script):
    command = [sys.executable, "-m", "safefft", "trace", "--replay-dir", script.parent, script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "sqrt made infinity in the backward pass" in done.stderr
    assert f"at {script.with_name('sibling.py')}:2\n      return x.sqrt()" in done.stderr
    (replay,) = script.parent.glob("safefft_replay_*.py")
    assert f"Replay: python {replay}" in done.stderr


def test_trace_can_warn(script, capsys):
    with pytest.warns(RuntimeWarning, match="safefft.sqrt"):
        assert main("trace", "--warn", script) == 0
    assert capsys.readouterr().out == "inf []\n"


def test_a_clean_exit_does_not_hide_a_fault(script, capsys):
    script.write_text("import sys, torch\ntorch.zeros(1) / 0\nsys.exit()")
    assert main("trace", script) == 1
    assert f"at {script}:2" in capsys.readouterr().err


def test_run_patches_and_passes_arguments_on(script, capsys):
    before = list(sys.argv), list(sys.path), torch.sqrt
    assert main("run", script, "--eps", "3", "-v") == 0
    assert capsys.readouterr().out == "0.0 ['--eps', '3', '-v']\n"
    assert (sys.argv, sys.path, torch.sqrt) == before


@pytest.fixture
def package(script, monkeypatch):
    folder = script.with_name("trainer")
    folder.mkdir()
    (folder / "__init__.py").write_text("from torch import sqrt as root\n")
    for name in "__main__.py", "train.py":
        (folder / name).write_text(SCRIPT.replace("from sibling", "from ."))
    monkeypatch.chdir(script.parent)
    yield folder
    sys.modules.pop("trainer", None)


@pytest.mark.parametrize("module", ["trainer", "trainer.train"])
def test_run_takes_a_module(module, package, capsys):
    before = list(sys.argv), list(sys.path), sys.modules["__main__"]
    assert main("run", "--eps", "0", "-m", module, "-m", "3") == 0
    assert capsys.readouterr().out == "0.0 ['-m', '3']\n"
    assert (sys.argv, sys.path, sys.modules["__main__"]) == before


def test_a_modules_own_failed_import_keeps_its_traceback(package):
    (package / "train.py").write_text("import absent")
    with pytest.raises(ModuleNotFoundError, match="absent"):
        main("run", "-m", "trainer.train")


def test_trace_takes_a_module(package, capsys):
    assert main("trace", "--replay-dir", package, "-m", "trainer") == 1
    assert f"{os.path.join('trainer', '__main__.py')}:7" in capsys.readouterr().err


def test_an_unbuilt_clone_says_that_it_hides_the_installed_package(tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    binaries = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(safefft.__path__[0], clone / "safefft", ignore=binaries)
    (clone / "csrc" / "cpu").mkdir(parents=True)
    (site / "safefft").mkdir(parents=True)
    (site / "safefft" / "__init__.py").touch()
    variables = os.environ | {"PYTHONPATH": str(site), "SAFEFFT_BACKEND": ""}
    command = [sys.executable, "-m", "safefft"]
    done = subprocess.run(command, cwd=clone, env=variables, capture_output=True, text=True)
    assert f"hides the installed package in {site / 'safefft'}; run from another" in done.stdout
    assert "reinstall" not in done.stdout + done.stderr


def test_the_options_of_run(script, capsys):
    script.write_text(
        "import torch\n"
        "z = torch.tensor([0.5j], requires_grad=True)\n"
        "z.angle().backward()\n"
        "print(z.grad.real.item(), list(torch.rfft(torch.ones(8, 8), 2).shape))"
    )
    assert main("run", "--eps", "1", "--legacy", script) == 0
    assert capsys.readouterr().out == "-0.5 [8, 5, 2]\n"


@pytest.mark.parametrize("command", ["trace", "run"])
def test_the_scripts_exit_status_is_kept(command, script):
    script.write_text("raise SystemExit(7)")
    with pytest.raises(SystemExit, match="7"):
        main(command, script)


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["run", "absent.py"], "no such file: absent.py"),
        (["run", "-m", "absent.train"], "No module named 'absent'"),
        (["trace", "-m", "json.tool.py"], "for 'json.tool.py'"),
        (["run", "-m", "email"], "No module named email.__main__"),
        (["run", "-m", ".train"], "Relative module names not supported"),
        (["run", "--eps", "-1", "-m", "x"], "at least 0"),
    ],
)
def test_bad_arguments(argv, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(*argv)
    assert words in capsys.readouterr().err
