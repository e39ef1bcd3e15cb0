import os
import shutil
import subprocess
import uuid

import filelock
import pytest

from tools.wheels import CACHE, DIST, ROOT

# The tests of the kernels, which each build of them must pass.
KERNEL_TESTS = [
    *(f"tests/pointwise/test_{name}.py" for name in ("accuracy", "backends", "cases")),
    *(f"tests/transforms/test_{name}.py" for name in ("chop", "stft", "signal")),
    *(f"tests/nn/test_{name}.py" for name in ("sweep", "streaming", "kaldi", "padded_batches")),
    "tests/test_norms.py",
    *("-m", "not plain_path"),
]
RUN = os.environ.get("PYTEST_XDIST_TESTRUNUID") or uuid.uuid4().hex
SETTINGS = {
    "OMP_NUM_THREADS": "1",  # the checks run side by side
    # A source is compiled again only after it has changed, wherever pip unpacks it.
    "CCACHE_DIR": str(CACHE / "ccache"),
    "CCACHE_NOHASHDIR": "1",
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
}


def run(*command, cwd=ROOT, **variables):
    """The output of a command that must succeed."""
    own = "PYTHONPATH", "SAFEFFT_BACKEND", "PYTEST_"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(own)}
    result = subprocess.run(
        command,
        cwd=cwd,
        env=environment | SETTINGS | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stdout[-20000:]
    return result.stdout


def run_pytest(*python, arguments, **options):
    """Prints the summary."""
    output = run(*python, "-m", "pytest", "-q", "--tb=short", "--color=no", *arguments, **options)
    print(output.splitlines()[-1])


def once(name, prepare):
    """Do some work for the first test of this run that needs it, in whichever process."""
    stamp = CACHE / f"{name}.run"
    with filelock.FileLock(CACHE / f"{name}.lock"):
        if not stamp.exists() or stamp.read_text() != RUN:
            prepare()
            stamp.write_text(RUN)


def require(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        pytest.fail(f"a release check needs {', '.join(missing)}; see docs/development.md")


def built(ending):
    found = list(DIST.glob(f"*{ending}"))
    assert len(found) == 1, "run `make wheels` first"
    return found[0]


def copy_of_tests(folder):
    """Outside the checkout, they import the installed package."""
    for name in "csrc", "docs", "tests", "tools":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    return folder
