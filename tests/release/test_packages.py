"""What a user installs: the wheel, the sdist and a git URL, outside the checkout."""

import shutil
import sys
import zipfile

import pytest

from ..project.test_docs import samples
from .tools import CACHE, ROOT, require, run

PROBE = """
import pathlib, sys, torch, safefft
from safefft._native.cuda.nvrtc import source_folder
assert pathlib.Path(safefft.__file__).is_relative_to(sys.prefix)
assert (source_folder() / "cuda" / "pointwise.cuh").is_file()
z = torch.tensor([3e-21 + 4e-21j], requires_grad=True)
safefft.angle(z).backward()
torch.testing.assert_close(z.grad, torch.tensor([-4000 + 3000j]))
print(safefft.backend(), torch.__version__)
"""
OLDEST, NEWEST = ("3.10", "2.10"), ("3.13", "2.16")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, SAFEFFT_BACKEND="native")
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


@pytest.fixture(scope="module")
def clean_python():
    python = CACHE / "venv" / "bin" / "python"
    if not python.exists():
        run(sys.executable, "-m", "venv", CACHE / "venv")
    run(python, "-m", "pip", "install", "torch==2.13.0")
    return python


def conda_python(python, torch):
    """conda-forge has torch for CPUs alone, but is late. PyPI's brings gigabytes of CUDA."""
    require("micromamba")
    prefix, is_newest = CACHE / f"python{python}-torch{torch}", (python, torch) == NEWEST
    if not prefix.exists():
        packages = [f"python={python}", "pip", *([] if is_newest else [f"pytorch-cpu={torch}"])]
        run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *packages)
    if is_newest:
        run(prefix / "bin" / "python", "-m", "pip", "install", f"torch=={torch}.*")
    return prefix / "bin" / "python"


def install(python, source, folder, **variables):
    """Install safefft, check that nothing else came with it, and return its backend."""
    run(python, "-m", "pip", "uninstall", "-y", "safefft", cwd=folder)
    log = run(
        python, "-m", "pip", "install", "-v", "--no-cache-dir", source, cwd=folder, **variables
    )
    assert "Collecting torch" not in log  # -v shows the build environment too
    assert "Installing collected packages: safefft\n" in log
    return run(python, "-W", "ignore", "-c", PROBE, cwd=folder).split()[0]


def test_the_wheel_is_abi3_and_typed(built):
    assert "-cp310-abi3-" in built["wheel"].name
    assert "safefft/py.typed" in zipfile.ZipFile(built["wheel"]).namelist()


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_install_runs_natively(source, built, clean_python, tmp_path):
    assert install(clean_python, built.get(source, f"git+{ROOT.as_uri()}"), tmp_path) == "native"
    (tmp_path / "readme.py").write_text("\n".join(samples(ROOT / "README.md")))
    run(clean_python, "readme.py", cwd=tmp_path)


def test_an_install_without_a_compiler(built, clean_python, tmp_path):
    missing = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
    assert install(clean_python, built["sdist"], tmp_path, **missing) == "torch"
    assert "were not built" in run(clean_python, "-m", "safefft", cwd=tmp_path)
    with pytest.raises(AssertionError, match="ImportError: SAFEFFT_BACKEND=native, but"):
        run(clean_python, "-c", "import safefft", cwd=tmp_path, SAFEFFT_BACKEND="native")
    with pytest.raises(AssertionError, match="no-such-compiler"):
        install(clean_python, built["sdist"], tmp_path, **missing, SAFEFFT_BACKEND="native")


@pytest.mark.parametrize("versions", [OLDEST, ("3.11", "2.12"), ("3.12", "2.13"), NEWEST], ids=str)
def test_one_wheel_serves_each_python_and_torch(versions, built, tmp_path):
    assert install(conda_python(*versions), built["wheel"], tmp_path) == "native"


@pytest.mark.parametrize("versions", [OLDEST, NEWEST], ids=str)
def test_the_suite_on_the_oldest_and_newest_torch(versions, built, tmp_path):
    python = conda_python(*versions)
    install(python, built["wheel"], tmp_path)
    tools = "pytest-xdist", "hypothesis", "expecttest", "scikit-image", "onnxscript", "onnxruntime"
    peers = "auraloss==0.4.0", "focal-frequency-loss", "librosa", "torchaudio==2.11.0"
    run(python, "-m", "pip", "install", *tools, *peers)
    shutil.copytree(ROOT / "tests", tmp_path / "tests")
    # These are about the checkout, and do not vary with torch.
    skipped = [
        "--ignore=tests/project",
        "--ignore=tests/cuda",
        "--ignore=tests/nn/test_examples.py",
    ]
    command = [python, "-m", "pytest", "-q", "-n", "auto", "--dist=loadfile", "tests", *skipped]
    print(run(*command, cwd=tmp_path).splitlines()[-1])
