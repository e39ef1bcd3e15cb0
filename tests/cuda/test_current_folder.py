"""NVRTC takes no library and no header from the current folder."""

import ctypes
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from safefft._native.cuda.cache import cached
from safefft._native.cuda.kernels import PRELUDE
from safefft._native.cuda.nvrtc import Nvrtc
from safefft._native.interface import Unavailable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the names are Linux's")

LIBRARIES = ["libnvrtc.so.99", "libnvrtc-builtins.so.99.0"]


@pytest.fixture
def loaded(monkeypatch, tmp_path):
    """What is loaded, from a current folder with empty files in the places of NVRTC 99."""
    for folder in ".", "nvidia/cu99/lib", "packages/nvidia/cu99/lib":
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name in LIBRARIES:
            (tmp_path / folder / name).touch()
    monkeypatch.chdir(tmp_path)
    names = []

    def load(name):
        names.append(name)
        return mock.Mock(**{"nvrtcVersion.return_value": 0})

    monkeypatch.setattr(ctypes, "CDLL", load)
    return names


@pytest.mark.parametrize("entry", ["", ".", "packages", "{}", "{}/packages/..", "{}/missing"])
def test_no_library_comes_from_the_current_folder(entry, loaded, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [entry.format(tmp_path), *sys.path])
    Nvrtc("99")
    assert loaded == ["libnvrtc.so.99"]


def test_an_installed_compiler_is_loaded_with_its_builtins(loaded, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path / "packages")
    Nvrtc("99")
    assert loaded == [str(tmp_path / "packages/nvidia/cu99/lib" / name) for name in LIBRARIES]


def test_the_compiler_beside_torch_is_found_from_any_folder(loaded, monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "torch/__init__.py"))
    Nvrtc("99")
    assert loaded == [str(tmp_path / "nvidia/cu99/lib" / name) for name in LIBRARIES]


def test_no_cached_kernel_comes_from_the_current_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.chdir(tmp_path)
    nvrtc = mock.Mock(version=(99, 0), **{"compile.return_value.binary": b"kernel"})
    assert cached(nvrtc, "source", "sm_80") == b"kernel"
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_no_header_comes_from_the_current_folder(monkeypatch, tmp_path):
    try:
        nvrtc = Nvrtc((torch.version.cuda or "13").split(".")[0])
    except Unavailable as reason:
        pytest.skip(str(reason))
    monkeypatch.chdir(tmp_path)
    Path("cuda").mkdir()
    Path("cuda/frames.cuh").write_text("#error this is not our header\n")
    source = PRELUDE + "SAFEFFT_KERNEL(kernel, Weigh<float>)\n"
    assert ".entry kernel" in nvrtc.compile(source, "compute_80").ptx
