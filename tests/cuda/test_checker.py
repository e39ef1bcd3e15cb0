"""The emulator catches faults that are planted in the real kernels."""

import re
import shutil

import pytest
import torch

import safefft
from safefft._native.cuda.nvrtc import source_folder

from .ptx.emulator import Emulator, Fault
from .scenario import CPU, as_on_a_gpu


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """plant(file, old, new) runs an `stft` and an `istft` on sources with that edit."""
    monkeypatch.setattr(safefft._native.cuda.kernels, "CHOICE", "native")

    def run(file, old, new, edit=lambda source: source):
        for folder in "cuda", "formulas":
            shutil.copytree(source_folder() / folder, tmp_path / folder)
        text = (
            path := tmp_path / ("cuda" if file.endswith("cuh") else "formulas") / file
        ).read_text()
        assert text.count(old) == 1
        path.write_text(text.replace(old, new))
        device = Emulator(lambda source: edit(source.replace('"cuda/', f'"{tmp_path}/cuda/')))
        with as_on_a_gpu(device), CPU:
            window = torch.hann_window(64)
            spectrum = safefft.stft(torch.randn(2, 3000), 64, window=window)
            safefft.istft(spectrum, 64, window=window)

    return run


PLANTED = {
    "a race in shared memory": (
        "fft.cuh",
        "__syncthreads();\n    middle_pass<false>",
        "middle_pass<false>",
    ),
    "a race in global memory": ("team.cuh", "number() * (half + 1);", "number() * half;"),
    "a stray access to global": (
        "sweep.cuh",
        "job.window + 2 * column;\n        int",
        "job.window + 2 + 2 * column;\n        int",
    ),
    "a stray access to the kernel's": ("sweep.cuh", "shared + slot *", "shared + 2 * slot *"),
    "not yet written": ("team.cuh", "unrolled<Shape::slopes>", "unrolled<0>"),
    "only some of a": ("team.cuh", "Point* out =", "if (index % 2) __syncthreads(); Point* out ="),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault(plant, fault):
    with pytest.raises(Fault, match=fault):
        plant(*PLANTED[fault])


def test_fields_in_the_wrong_order(plant):
    with pytest.raises(RuntimeError, match=r"static assertion failed.*runs?"):
        plant("sweep.h", "Index run, runs;", "Index runs, run;")


def test_a_struct_of_the_wrong_size_that_the_compiler_has_not_checked(plant):
    def unchecked(source):
        return re.sub(r"static_assert.*", "", source)

    with pytest.raises(Fault, match=r"takes a struct of \d+ bytes"):
        plant("sweep.h", "Index run, runs;", "Index run, runs, more;", unchecked)
