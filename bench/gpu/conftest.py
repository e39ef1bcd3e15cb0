"""The harness for a GPU. A row gives each contender's time in kernels, the wall time of an eager
step with many queued, its launches, and its peak memory over the inputs'.

A profiler slows all later launches of its process. So every row runs twice: first all for their
wall times, and then all under the profiler.
"""

import dataclasses
import statistics
import time
from collections import defaultdict

import pytest
import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

import safefft

from ..steps import training_step
from .peers import DEVICE, HAS_GPU

RIVALS = "specux", "flashmel"  # a row goes on without one that refuses its work


@dataclasses.dataclass
class Figures:
    gpu: float = float("nan")  # µs, as is the next
    wall: float = float("nan")
    launches: float = float("nan")
    mebibytes: float = float("nan")


@dataclasses.dataclass
class Row:
    figures: dict = dataclasses.field(default_factory=lambda: defaultdict(Figures))
    targets: list = dataclasses.field(default_factory=list)  # of (measure, peer, speed-up)
    refusals: dict = dataclasses.field(default_factory=dict)

    def speed_up(self, measure, peer):
        return getattr(self.figures[peer], measure) / getattr(self.figures["ours"], measure)

    def cells(self):
        """In full against the first peer, and as speed-ups against the others."""
        peer, *others = [name for name in self.figures if name != "ours"] or [""]
        shown = [self.figures[name] for name in ("ours", peer) if name]

        def cell(measure, with_ratio=False):
            text = " / ".join(f"{getattr(each, measure):.0f}" for each in shown)
            return f"{text} = {self.speed_up(measure, peer):.2f}×" if with_ratio and peer else text

        notes = [
            f"{name} {self.speed_up('gpu', name):.2f}×, wall {self.speed_up('wall', name):.2f}×"
            for name in others
        ]
        notes += [f"{name} refuses: {why}" for name, why in self.refusals.items()]
        notes += [
            f"missed {least:g}× {name} in {measure} time"
            for measure, name, least in self.targets
            if name in self.figures and self.speed_up(measure, name) < least
        ]
        figures = cell("gpu", True), cell("wall", True), cell("launches"), cell("mebibytes")
        return [peer, *figures, "; ".join(notes)]


_rows = defaultdict(Row)


def _time_on_the_wall(step, figures):
    def seconds_each(count):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    count = max(2, min(40, int(0.008 / seconds_each(2))))
    figures.mebibytes = (torch.cuda.max_memory_allocated() - before) / 2**20
    figures.wall = 1e6 * statistics.median(seconds_each(count) for _ in range(5))


def _time_in_kernels(step, figures, count=3):
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(count):
            step()
        torch.cuda.synchronize()
    times = [
        event.duration_ns()
        for event in profiler.profiler.kineto_results.events()
        if event.device_type() == DeviceType.CUDA and not event.is_user_annotation()
    ]
    assert times, "the profiler saw no kernel"
    figures.gpu, figures.launches = sum(times) / 1e3 / count, len(times) / count


def pytest_generate_tests(metafunc):
    if "race" in metafunc.fixturenames:
        measures = {"wall": _time_on_the_wall, "kernels": _time_in_kernels}
        measures = {"untimed": lambda *_: None} if metafunc.config.option.untimed else measures
        metafunc.parametrize("measure", measures.values(), ids=measures)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def is_profiled(item):
        return hasattr(item, "callspec") and item.callspec.params.get("measure") is _time_in_kernels

    items.sort(key=is_profiled)


@pytest.fixture
def race(measure, request):
    """race(work, inputs, ours=…, peer=…, …) times a forward and a backward pass of each function,
    or with `backward=False` just the call. A peer that is None is not installed. `at_least` and
    `wall_at_least` give the speed-up that is wanted over each peer."""
    if not (HAS_GPU or request.config.option.untimed):
        pytest.skip("there is no GPU")

    def run(work, inputs, *, backward=True, at_least=None, wall_at_least=None, **contenders):
        row = _rows[work]
        row.targets = [
            (name, *target)
            for name, targets in (("gpu", at_least), ("wall", wall_at_least))
            for target in (targets or {}).items()
        ]
        for name, function in contenders.items():
            if function is None:
                continue
            try:
                step = training_step(function, *inputs) if backward else _call(function, inputs)
                step()
            except Exception as error:
                if name not in RIVALS:
                    raise
                row.refusals[name] = repr(error)[:80]
            else:
                measure(step, row.figures[name])

    # A real step wakes autograd's thread once, and not for each op.
    with torch.autograd.set_multithreading_enabled(False):
        yield run


def _call(function, inputs):
    return lambda: function(*inputs)


def pytest_terminal_summary(terminalreporter, config):
    if not _rows or config.option.untimed:
        return
    write = terminalreporter.write_line
    write(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}, {safefft.backend(DEVICE)}")
    write("Each cell is ours / the peer's. A step is forward plus backward, unless it says so.\n")
    header = ["work", "peer", "GPU, µs", "wall, µs", "launches", "MiB", "others; targets missed"]
    rows = [[work, *row.cells()] for work, row in _rows.items() if "ours" in row.figures]
    for cells in header, ["---"] * len(header), *rows:
        write("| " + " | ".join(cells) + " |")
