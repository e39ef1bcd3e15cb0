"""Every kernel compiles with NVRTC, as it would for a user. No GPU is needed."""

import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from safefft._native.cuda import cache
from safefft._native.cuda.kernels import PRELUDE
from safefft._native.cuda.nvrtc import Nvrtc, source_folder
from safefft._native.interface import Unavailable
from safefft._spectral.losses.terms import Loss

from .ptx.assembler import is_double
from .scenarios import Untried, calls, definitions, sweeps_of_size

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


@pytest.fixture(scope="module")
def nvrtc():
    try:
        return Nvrtc((torch.version.cuda or "13").split(".")[0])
    except Unavailable as reason:
        pytest.skip(str(reason))


def test_the_scenarios_launch_every_kernel_in_both_precisions():
    listed = (pytest.importorskip("safefft._native._cpu")).kernel_names()
    expected = [f"::{name}<kAny, {{}}>" for name in listed]
    expected += [name + "<{}>" for name in ("Frame", "OverlapAdd", "Weigh", "Gains")]
    launched = " ".join(calls())
    tasks = ["Analysis", "Synthesis", "Powers", "PowersBackward"]
    tasks += [name for name, loss in Loss.named.items() if loss.has_task]
    others = [f"Sweeper<tasks::{task}<" for task in tasks]
    others += [
        "Norm<",
        "Angle<",
        "Measure<",
        "Scorer<",
        "Preparer<",
        "Finisher",
        "Gatherer<",
        "OfSpectra<",
    ]
    others += ["Transformer<", "Chop<", "Decibels", "Sweeper<tasks::Fbanks<"]
    assert not [name for name in others if name not in launched]
    wanted = [k.format(t) for k in expected for t in ("float", "double")]
    assert [k for k in wanted if k not in launched] == ["::float16_log_abs_forward<kAny, double>"]


SWEEPS = "Sweeper", "Preparer", "OfSpectra"  # which may use formulas/quick.h


def assert_lean(nvrtc, calls, architecture):
    """A kernel's registers are limited by its launch bounds, so a lack of them shows as spills."""
    bodies, source = list(calls), PRELUDE + definitions(calls)
    binary, ptx, log = nvrtc.compile(source, architecture, "--ptxas-options=-v")
    assert binary.startswith(b"\x7fELF")
    assert "warning" not in log
    spills = re.findall(r"for k(\d+)\n.* (\d+) bytes spill stores", log)
    assert len(spills) == len(bodies) > 0
    spills = {bodies[int(i)]: int(size) for i, size in spills}
    assert not {body: n for body, n in spills.items() if n > 16 * body.startswith("Sweeper")}
    assert not re.findall(r"\b(?<!\.)(?:atom|red)\.\S*", ptx)
    for i, entry in re.findall(r"\.entry k(\d+)\((.*?)\n}\n", ptx, re.DOTALL):
        body = bodies[int(i)]
        assert body.startswith(SWEEPS) or not re.findall(r"\S*\.(?:approx|ftz)\S*", entry), body
        if "Complex<" in body and not body.startswith(SWEEPS):
            assert re.search(r"(ld|st)\.global\.v[24]", entry), body
        if body.startswith((*SWEEPS, "Tiled", "Scorer")) and "double" not in body:
            assert not list(filter(is_double, re.findall(r"[\w.]+f64[\w.]*", entry))), body


def test_kernels_compile_exactly_with_no_spills_or_atomics(nvrtc):
    """tests/release has float64, and other architectures."""
    others = {
        body: call for body, call in calls().items() if not re.match("Sweeper|.*double", body)
    }
    assert_lean(nvrtc, others, "sm_90")


def test_the_sweeps_that_need_most_registers_have_enough(nvrtc):
    """tests/release has the other sizes and architectures."""
    assert_lean(nvrtc, sweeps_of_size(1024), "sm_90")


def test_a_loss_compiles_its_kernels_side_by_side(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 3)
    kernels, together = Untried(), threading.Barrier(3, timeout=30)
    kernels._compile = lambda definition: (together.wait(), definition)[1]
    assert kernels._compile_all(["a", "b", "c"]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("S, weight) == 40", "S, weight) == 16"),
        (".edge), double", ".edge), Index"),
        ("== 8,", "== 4,"),
    ],
    ids=["offset", "number", "element"],
)
def test_a_struct_that_differs_from_its_call_does_not_compile(nvrtc, old, new):
    checks = calls()["Weigh<float>"].layout_checks("Weigh<float>::Parameters")
    nvrtc.compile(PRELUDE + checks, "sm_80")
    with pytest.raises(Unavailable, match="static assertion failed"):
        nvrtc.compile(PRELUDE + checks.replace(old, new), "sm_80")


def test_a_compile_error_carries_the_log(nvrtc):
    with pytest.raises(Unavailable, match=r"(?s)sm_80.*nonsense"):
        nvrtc.compile("nonsense;", "sm_80")


def test_a_missing_compiler_is_named():
    with pytest.raises(Unavailable, match="NVRTC 99"):
        Nvrtc("99")


SOURCE = PRELUDE + "SAFEFFT_KERNEL(kernel, Weigh<float>)\n"


@pytest.mark.parametrize(
    ("gpu", "target"),
    [
        *[((8, 9), "sm_89"), ((10, 3), "sm_100"), ((12, 1), "sm_120")],
        *[((11, 0), "compute_100"), ((13, 0), "compute_120")],
    ],
)
def test_a_gpu_newer_than_the_compiler(nvrtc, gpu, target, monkeypatch):
    assert {80, 90, 100, 120} <= set(nvrtc.architectures())
    monkeypatch.setattr(
        nvrtc, "architectures", lambda: [75, 80, 86, 87, 89, 90, 100, 101, 120]
    )  # 12.8's
    assert nvrtc.target_for(*gpu) == target
    binary = nvrtc.compile(SOURCE, target).binary
    assert binary.startswith(b"\x7fELF") if target.startswith("sm") else b".entry kernel" in binary
    with pytest.raises(Unavailable, match="sm_61"):
        nvrtc.target_for(6, 1)


@pytest.mark.parametrize(("architecture", "has_it"), [(500, False), (610, False), (700, True)])
def test_old_gpus_get_no_grid_constant(architecture, has_it):
    """By the preprocessor, since NVRTC 13 has dropped them."""
    command = ["c++", "-E", "-xc++", "-", f"-D__CUDA_ARCH__={architecture}", f"-I{source_folder()}"]
    text = subprocess.check_output(command, input=SOURCE, text=True)
    assert ("__grid_constant__" in text) == has_it


@pytest.fixture
def compiled(nvrtc, tmp_path, monkeypatch):
    """The sources that get compiled, with an empty cache."""
    sources, compile = [], nvrtc.compile
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(nvrtc, "compile", lambda *args: sources.append(args) or compile(*args))
    return sources


def test_the_cache_is_keyed_by_all_that_matters(nvrtc, compiled, monkeypatch):
    first = cache.cached(nvrtc, SOURCE, "sm_80")
    assert (cache.cached(nvrtc, SOURCE, "sm_80"), len(compiled)) == (first, 1)
    cache.cached(nvrtc, SOURCE, "sm_90")
    cache.cached(nvrtc, SOURCE + "\n", "sm_80")
    for owner, name, value in (
        (nvrtc, "version", (13, 99)),
        (cache, "OPTIONS", []),
        (cache, "_headers", lambda: b"edited"),
    ):
        monkeypatch.setattr(owner, name, value)
        cache.cached(nvrtc, SOURCE, "sm_80")
    assert len(compiled) == 6


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], bytes.swapcase])
def test_a_corrupt_entry_is_replaced(nvrtc, compiled, tmp_path, damage):
    first = cache.cached(nvrtc, SOURCE, "sm_80")
    (entry,) = (tmp_path / "safefft").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [cache.cached(nvrtc, SOURCE, "sm_80") for _ in range(2)] == [first] * 2
    assert len(compiled) == 2


@pytest.mark.usefixtures("compiled")
def test_many_ranks_at_once(nvrtc, tmp_path):
    with ThreadPoolExecutor(6) as pool:
        binaries = set(pool.map(lambda _: cache.cached(nvrtc, SOURCE, "sm_80"), range(12)))
    assert (len(binaries), len(list((tmp_path / "safefft").iterdir()))) == (1, 1)


@pytest.mark.usefixtures("compiled")
def test_a_home_that_cannot_be_written(nvrtc, tmp_path):
    (tmp_path / "safefft").touch()  # which stops root too, as permissions would not
    assert cache.cached(nvrtc, SOURCE, "sm_80").startswith(b"\x7fELF")
