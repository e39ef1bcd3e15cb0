"""What a user installs: the wheels, the sdist and a git URL, outside the checkout."""

import shutil
import sys
import zipfile

import pytest

from tools.wheels import PLATFORMS, conda_environment

from ..project.test_docs import samples
from .tools import CACHE, ROOT, built, copy_of_tests, once, require, run, run_pytest

PROBE = """
import pathlib, sys, torch, safefft
from safefft._native.cuda.nvrtc import source_folder
assert pathlib.Path(safefft.__file__).is_relative_to(sys.prefix)
assert (source_folder() / "cuda" / "pointwise.cuh").is_file()
z = torch.tensor([3e-21 + 4e-21j], requires_grad=True)
safefft.angle(z).backward()
torch.testing.assert_close(z.grad, torch.tensor([-4e15 + 3e15j]))
print(safefft.backend(), torch.__version__)
"""
LINUX = "manylinux_2_28_x86_64.whl"
OLDEST, NEWEST = ("3.10", "2.10"), ("3.13", "2.16")  # of Python, and of torch
TOOLS = "pytest", "hypothesis", "expecttest", "scikit-image", "onnxscript", "onnxruntime"
PEERS = "auraloss==0.4.0", "focal-frequency-loss", "librosa", "torchaudio==2.11.0"

# The quick tests, and the slow ones that vary with torch's tracers.
PARTS = {
    "quick": ["@tests/quick.txt", "tests/stored"],
    "ops": [
        *(f"tests/everywhere/test_{name}.py" for name in ("compile", "distributed", "fusing")),
        "tests/everywhere/test_onnx.py::test_a_speech_model",
        "tests/everywhere/test_onnx.py::test_a_stream_carries_its_state",
        "tests/pointwise/test_limits_kept.py::test_the_limit_is_kept_everywhere",
    ],
    "layers": ["tests/nn/test_transforms.py", "-k", "not inductor and not finite_differences"],
}


def with_the_wheel(python, torch):
    """A Python that has this torch, and the wheel for Linux."""
    name = f"python{python}-torch{torch}"
    command = CACHE / name / "bin" / "python"

    def prepare():
        if (python, torch) == NEWEST:  # which conda-forge lacks
            conda_environment(name, f"python={python}", "pip")
            run(command, "-m", "pip", "install", f"torch=={torch}.*")
        else:  # PyPI's torch would bring gigabytes of CUDA
            conda_environment(name, f"python={python}", "pip", f"pytorch-cpu={torch}")
        if (python, torch) in (OLDEST, NEWEST):
            run(command, "-m", "pip", "install", *TOOLS, *PEERS)
        assert install(command, built(LINUX), CACHE) == "native"

    once(name, prepare)
    return command


def install(python, source, folder, **variables):
    """Install safefft, check that nothing else came with it, and return its backend."""
    run(python, "-m", "pip", "uninstall", "-y", "safefft", cwd=folder)
    log = run(
        python, "-m", "pip", "install", "-v", "--no-cache-dir", source, cwd=folder, **variables
    )
    assert "Collecting torch" not in log  # -v shows the build environment too
    assert "Installing collected packages: safefft\n" in log
    return run(python, "-W", "ignore", "-c", PROBE, cwd=folder).split()[0]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_wheel_is_abi3_and_whole(platform):
    names = zipfile.ZipFile(built(f"-cp310-abi3-{platform}.whl")).namelist()
    binaries = [name for name in names if name.startswith("safefft/_native/_cpu")]
    assert binaries == [f"safefft/_native/_cpu.{'pyd' if platform == 'win_amd64' else 'abi3.so'}"]
    assert {"safefft/py.typed", "safefft/_native/csrc/cuda/pointwise.cuh"} <= set(names)


def test_each_way_to_install(tmp_path):
    """One test, since they share an environment."""
    require("ccache")
    python, sdist = CACHE / "venv" / "bin" / "python", built(".tar.gz")
    if not python.exists():
        run(sys.executable, "-m", "venv", CACHE / "venv")
    run(python, "-m", "pip", "install", "torch==2.13.0")
    (tmp_path / "readme.py").write_text("\n".join(samples(ROOT / "README.md")))
    for source in built(LINUX), sdist, f"git+{ROOT.as_uri()}":
        assert install(python, source, tmp_path, CC="ccache gcc", CXX="ccache g++") == "native"
        run(python, "readme.py", cwd=tmp_path)

    clone = tmp_path / "clone"
    shutil.unpack_archive(sdist, clone)
    assert "hides the installed" in run(python, "-m", "safefft", cwd=next(clone.iterdir()))

    missing = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
    assert install(python, sdist, tmp_path, **missing) == "torch"
    assert "were not built; reinstall" in run(python, "-m", "safefft", cwd=tmp_path)
    with pytest.raises(AssertionError, match="ImportError: SAFEFFT_BACKEND=native, but"):
        run(python, "-c", "import safefft", cwd=tmp_path, SAFEFFT_BACKEND="native")
    with pytest.raises(AssertionError, match="no-such-compiler"):
        install(python, sdist, tmp_path, **missing, SAFEFFT_BACKEND="native")


# Threads that start together, and share layers, tensors and a cache that keeps overflowing.
WITH_NO_GIL = """
import sys, threading, torch, safefft
from concurrent.futures import ThreadPoolExecutor
from safefft._core import plans
assert not sys._is_gil_enabled()
torch.set_num_threads(1)
plans._MOST_ENTRIES = 16
signal, start = torch.randn(2, 900), threading.Barrier(8)
layer, loss = safefft.nn.STFT(64), safefft.nn.MultiResolutionSTFTLoss([64], [16], [48])

def gradient(samples):
    x = signal[:, :samples].clone().requires_grad_()
    y = layer.inverse(safefft.compress(layer(safefft.fft.dct(x)), 0.5), samples)
    return torch.autograd.grad(loss(y, x.detach()) + safefft.linalg.vector_norm(y), x)[0]

def gradients(_):
    start.wait()
    return [gradient(samples) for samples in range(500, 900, 4)]

results = list(ThreadPoolExecutor(8).map(gradients, range(8)))
expected = [gradient(samples) for samples in range(500, 900, 4)]
torch.testing.assert_close(results, [expected] * 8, rtol=0, atol=0)
"""


def test_a_free_threaded_python_builds_its_own_kernels(tmp_path):
    require("ccache")
    python = conda_environment("python3.14t", "python-freethreading=3.14", "pip") / "bin/python"
    run(python, "-m", "pip", "install", f"torch=={NEWEST[1]}.*")
    missing = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
    assert install(python, built(".tar.gz"), tmp_path, **missing) == "torch"
    compilers = {"CC": "ccache gcc", "CXX": "ccache g++"}
    assert install(python, built(".tar.gz"), tmp_path, **compilers) == "native"
    run(python, "-c", WITH_NO_GIL, cwd=tmp_path)


@pytest.mark.parametrize("versions", [("3.11", "2.12"), ("3.12", "2.13")], ids="-".join)
def test_one_wheel_serves_each_python_and_torch(versions, tmp_path):
    python = with_the_wheel(*versions)
    assert run(python, "-W", "ignore", "-c", PROBE, cwd=tmp_path).startswith(
        f"native {versions[1]}"
    )


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("versions", [OLDEST, NEWEST], ids="-".join)
def test_on_the_oldest_and_newest_torch(versions, part, tmp_path):
    run_pytest(with_the_wheel(*versions), arguments=PARTS[part], cwd=copy_of_tests(tmp_path))
