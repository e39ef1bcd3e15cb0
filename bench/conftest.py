"""The benchmark harness: each row times our code, its peer and a floor, and reports the ratios.

The contenders of a row take turns, so that a busy spell of the machine slows them all.
"""

import gc
import platform
import time
from dataclasses import dataclass

import pytest
import torch

import safefft
from tests.conftest import kernels

SECONDS_PER_ROW = 1.5


@dataclass
class Row:
    work: str
    seconds: dict  # the best time of "ours", and of "peer" and "floor" if there are any
    at_least: float | None  # the target for peer/ours
    within: float | None  # the target for ours/floor; meeting either target will do

    def cells(self):
        ours, peer, floor = (self.seconds.get(name) for name in ("ours", "peer", "floor"))
        targets, met = [], False
        if self.at_least:
            targets.append(f"{self.at_least:g}×")
            met |= peer / ours >= self.at_least
        if self.within:
            targets.append(f"{self.within:g}× floor")
            met |= ours / floor <= self.within
        return [
            self.work,
            *(f"{t * 1e3:.3g}" if t else "" for t in (ours, peer)),
            f"{peer / ours:.2f}×" if peer else "",
            f"{floor * 1e3:.3g}" if floor else "",
            f"{ours / floor:.2f}×" if floor else "",
            " or ".join(targets) + (", missed" if targets and not met else ""),
        ]


_rows = []


def pytest_addoption(parser):
    parser.addoption(
        "--untimed",
        action="store_true",
        help="run the GPU's rows once: to fill the compilers' caches, or on a CPU to rehearse",
    )


@pytest.fixture(autouse=True)
def _one_seeded_thread():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def plain():
    with kernels("a benchmark asked for it"):
        yield


@pytest.fixture
def compare(benchmark):
    """compare(work, ours, peer=None, floor=None, at_least=None, within=None) times callables."""

    def run(work, ours, peer=None, floor=None, *, at_least=None, within=None):
        others = {name: step for name, step in (("peer", peer), ("floor", floor)) if step}
        best = dict.fromkeys(others, float("inf"))

        def timed(step):
            start = time.perf_counter()
            step()
            return time.perf_counter() - start

        def others_turn():
            for name, step in others.items():
                step()  # each is timed on a second run, with its own data in the cache
                best[name] = min(best[name], timed(step))
            timed(ours)

        others_turn()
        rounds = int(SECONDS_PER_ROW / (2 * (sum(best.values()) + timed(ours))))
        gc.collect()
        benchmark.pedantic(
            timed, setup=lambda: others_turn() or ((ours,), {}), rounds=max(rounds, 7)
        )
        best["ours"] = benchmark.stats.stats.min
        benchmark.extra_info.update(best)
        _rows.append(Row(work, best, at_least, within))
        print(" | ".join(_rows[-1].cells()))  # with -s, a run that is cut short keeps its rows

    return run


_notes = []


@pytest.fixture
def note():
    """note(text) prints a figure that is not a time, such as peak memory, under the table."""
    return _notes.append


def pytest_terminal_summary(terminalreporter):
    if not (_rows or _notes):
        return
    header = ["work", "ours, ms", "peer, ms", "speed-up", "floor, ms", "over floor", "target"]
    table = [header, ["---"] * len(header), *(row.cells() for row in _rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    write = terminalreporter.write_line
    write(f"\ntorch {torch.__version__}, {platform.machine()}, backend {safefft.backend()}\n")
    for cells in table:
        write("| " + " | ".join(map(str.ljust, cells, widths)) + " |")
    for text in _notes:
        write(f"\n{text}")
