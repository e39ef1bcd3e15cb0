"""Every kernel compiles with NVRTC, as it would for a user. No GPU is needed."""

import re

import pytest
import torch

from safefft._native.cuda.kernels import PRELUDE
from safefft._native.cuda.nvrtc import Nvrtc
from safefft._native.kernels import Unavailable

from .scenarios import bodies

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


@pytest.fixture(scope="module")
def nvrtc():
    try:
        return Nvrtc((torch.version.cuda or "13").split(".")[0])
    except Unavailable as reason:
        pytest.skip(str(reason))


def test_the_scenarios_launch_every_kernel_in_both_precisions():
    listed = (pytest.importorskip("safefft._native._cpu")).kernel_names()
    expected = [f"::{name}<kAny, {{}}>" for name in listed] + ["Frame<{}>", "OverlapAdd<{}>"]
    launched = " ".join(bodies())
    assert not [k for k in expected for t in ("float", "double") if k.format(t) not in launched]


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_kernels_compile_exactly_and_without_spills(nvrtc, architecture):
    source = "".join(f"SAFEFFT_KERNEL(k{i}, {body})\n" for i, body in enumerate(bodies()))
    binary, ptx, log = nvrtc.compile(PRELUDE + source, architecture, "--ptxas-options=-v")
    assert binary.startswith(b"\x7fELF")
    assert "warning" not in log
    spills = re.findall(r"for k(\d+)\n.* (\d+) bytes spill stores, (\d+) bytes spill loads", log)
    assert len(spills) == len(bodies())
    assert not [bodies()[int(i)] for i, stores, loads in spills if (stores, loads) != ("0", "0")]
    assert not re.findall(r"\S*\.(?:approx|ftz)\S*|\b(?:atom|red|bar)\.\S*", ptx)
    for i, entry in re.findall(r"\.entry k(\d+)\((.*?)\n}\n", ptx, re.DOTALL):
        if "Complex<" in bodies()[int(i)]:
            assert re.search(r"(ld|st)\.global\.v[24]", entry), bodies()[int(i)]


def test_a_compile_error_carries_the_log(nvrtc):
    with pytest.raises(Unavailable, match=r"(?s)sm_80.*nonsense"):
        nvrtc.compile("nonsense;", "sm_80")


def test_a_missing_compiler_is_named():
    with pytest.raises(Unavailable, match="NVRTC 99"):
        Nvrtc("99")
