"""A kernel gets only what its call declares, and the declaration is its C++ struct."""

import math
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import safefft
from safefft._native.cpu import CpuKernels
from safefft._native.interface import extension

from .conftest import kernels
from .nn.catalog import AUDIO_LOSSES, CASES
from .table import evaluate

pytestmark = pytest.mark.skipif(safefft.backend() != "native", reason="there are no kernels here")
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def launches():
    """Each kernel's call and tensors, by its name and dtype."""
    found = {}

    class Recorder(CpuKernels):
        def launch(self, call, **tensors):
            found[call.name, call.dtype] = call, tensors
            super().launch(call, **tensors)

    with kernels(Recorder(), CPU), CPU:
        for dtype in torch.float32, torch.float64:
            x, y = torch.randn(2, 4, 600, dtype=dtype)
            for name in "Spectrogram", "KaldiFbank", *AUDIO_LOSSES:
                evaluate(lambda x, c=CASES[name], y=y: c.call(c.build(), x, y), [x])
            evaluate(lambda x, y=y: safefft.nn.STFTLoss(w_phs=1, w_complex=1)(x, y), [x])
            a, b = torch.randn(2, 2, 5, 6, dtype=dtype.to_complex())
            for loss in safefft.nn.CompressedSpectralLoss(), safefft.nn.PhaseLoss():
                evaluate(lambda a, b=b, loss=loss: loss(a, b), [a])
            for n_fft in 16, 17:
                evaluate(safefft.nn.STFT(n_fft, 4), [x])
            safefft.fft.fft(safefft.nn.functional.normalize(safefft.fft.dct(x)), chop=True)
            safefft.linalg.vector_norm(a)
    with kernels(Recorder(), CPU):  # a default device is a mode, which these two decline
        for dtype in torch.float32, torch.float64:
            stft = safefft.nn.STFT(16, 4, center=False).to(CPU, dtype)
            x, state = torch.ones(2, 2, 12, dtype=dtype, device=CPU)
            stft.inverse_step(stft.step(x, state)[0], state)
    assert {name for name, _ in found} == set(extension().struct_kernel_names())
    return found


def compiles(calls):
    lines = ['#include "cpu/struct_kernels.h"', "using namespace safefft; using namespace cpu;"]
    for i, call in enumerate(calls):
        struct = {"Frame": "FrameBlock", "OverlapAdd": "FrameBlock"}.get(call.name, call.name)
        real = "double" if call.dtype == torch.float64 else "float"
        lines.append(f"namespace n{i} {{\n{call.layout_checks(f'{struct}<{real}>')}}}")
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-", "-Icsrc"]
    root, source = Path(__file__).parents[1], "\n".join(lines)
    return subprocess.run(command, input=source, text=True, capture_output=True, cwd=root).stderr


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_each_call_has_the_layout_of_its_struct(launches):
    assert not compiles([call for call, _ in launches.values()])
    call = launches["Chop", torch.float32][0]
    swapped = type(call)(call.name, call.dtype, call.numbers, dict(reversed(call.arrays.items())))
    assert "static assertion failed" in compiles([swapped]).replace("_assert", " assertion")


def freed(x):
    x = x.clone()
    x.untyped_storage().resize_(0)
    return x


MISFITS = {
    "missing": lambda x: None,
    "longer": lambda x: torch.cat([torch.atleast_1d(x)] * 2),
    "shorter": lambda x: torch.atleast_1d(x)[1:],
    "of another dtype": lambda x: x.to(
        torch.float16 if x.is_floating_point() else torch.complex128
    ),
    "elsewhere": lambda x: x.to("meta"),
    "negative": torch._neg_view,
    "freed": freed,
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_a_tensor_that_does_not_fit_is_refused(launches, misfit):
    for call, tensors in [found for key, found in launches.items() if key[1] == torch.float32]:
        assert call.pack(CPU, tensors)
        for name in [name for name, x in tensors.items() if x is not None and name != "scratch"]:
            with pytest.raises(ValueError, match=f"needs {re.escape(name)}=|freed or resized"):
                call.pack(CPU, tensors | {name: MISFITS[misfit](tensors[name].detach())})


@pytest.mark.parametrize("misfit", [name for name in MISFITS if name != "longer"])
def test_a_scratch_that_does_not_hold_every_part_is_refused(launches, misfit):
    call, tensors = launches["Magnitudes", torch.float32]
    end = max(x.offset + math.prod(x.shape) for x in call.arrays.values() if x.offset >= 0)
    scratch = tensors["scratch"].detach()[:end].clone()
    assert call.pack(CPU, tensors | {"scratch": scratch})
    scratch = scratch[:-1] if misfit == "shorter" else MISFITS[misfit](scratch)
    with pytest.raises(ValueError, match=r"needs \w+=|freed or resized"):
        call.pack(CPU, tensors | {"scratch": scratch})


def test_a_dense_array_is_dense_and_an_unused_one_is_missing(launches):
    call, tensors = launches["Analysis", torch.float32]
    x = tensors["x"].detach()
    for name, misfit in ("x", x.mT.contiguous().mT), ("y", x):
        with pytest.raises(ValueError, match=f"needs {name}="):
            call.pack(CPU, tensors | {name: misfit})


@pytest.mark.parametrize("size", [16, 17])
@pytest.mark.parametrize(
    "rest",
    [(8, 4, 0, 41, 41, 0), (8, 4, -1, 40, 40, 0), (0, 4, 0, 40, 40, 0), (8, 4, 0, 40, 40, 5)],
)
def test_a_framing_that_does_not_fit_is_refused(size, rest):
    x, window = torch.ones(2, 40), torch.ones(size)
    torch.ops.safefft.stft_analysis(x, window, None, (size, 8, 4, 0, 40, 40, 0), 1.0, 1.0)
    with pytest.raises(ValueError, match=r"does not fit|needs"):
        torch.ops.safefft.stft_analysis(x, window, None, (size, *rest), 1.0, 1.0)
