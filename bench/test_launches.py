"""Launches, bytes and host time, which decide a GPU's speed at training sizes. It needs no GPU."""

import time

import pytest
import torch

from tests.cuda.route import count, count_compiled, on_the_route
from tests.cuda.works import LIMITS, TINY, TRAINING, WORKS, both, public_name


def host_times(steps, rounds=20):
    """Of one step each, in µs."""
    best = [float("inf")] * len(steps)
    torch.set_flush_denormal(True)  # the results of kernels that do nothing are garbage
    for _ in range(rounds):
        for index, step in enumerate(steps):
            start = time.perf_counter()
            for _ in range(5):
                step()
            best[index] = min(best[index], (time.perf_counter() - start) * 2e5)
    torch.set_flush_denormal(False)
    return best


def most_host_time(row, peer):
    """Over the peer's, if there is a target."""
    name = public_name(row).rpartition(".")[2]
    if row in LIMITS:
        return LIMITS[row].host_time
    if name in ("norm", "vector_norm", "normalize"):
        return 1.3
    return 1 if row.startswith("nn.") and len(peer.names) > 6 else None


@pytest.mark.filterwarnings("ignore")
def test_the_walk(note):
    header = "work: ours / peer", "launches", "MB moved", "MB at the peak", "host time", "at most"
    table = [header, ["---"] * len(header)]

    def counts(ours, peer):
        sizes = (f"{getattr(ours, n):.0f} / {getattr(peer, n):.0f}" for n in ("megabytes", "peak"))
        return f"{len(ours.names)} / {len(peer.names)}", *sizes

    for row in WORKS:
        works = both(row, TRAINING)
        ours, peer = (count(each.step()) for each in works)
        with on_the_route():
            times = host_times([each.step() for each in both(row, TINY)])
        ratio, most = times[0] / times[1], most_host_time(row, peer)
        target = f"{most}×" + ", missed" * (ratio > most) if most else ""
        table.append((row, *counts(ours, peer), f"{ratio:.2f}× of {times[1]:.0f} µs", target))
        if row in LIMITS and LIMITS[row].is_compiled:
            compiled = count_compiled(works[0].function, *works[0].inputs)
            table.append((f"{row}, compiled", *counts(compiled, peer), "", ""))
    note("\n".join(f"| {' | '.join(cells)} |" for cells in table))
