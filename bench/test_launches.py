"""Launches, bytes and host time, which decide a GPU's speed at training sizes. It needs no GPU."""

import time

import torch

from tests.cuda.route import count, count_compiled, on_the_route
from tests.cuda.works import LIMITS, works

from .steps import training_step


def host_times(steps):
    best = [float("inf")] * len(steps)
    for _ in range(60):
        for index, step in enumerate(steps):
            start = time.perf_counter()
            for _ in range(10):
                step()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def test_launches_and_host_time(note):
    header = "work", "launches: ours / peer", "MB: ours / peer", "host time over the peer's"
    table = [(header[0], *[cell for name in header[1:] for cell in (name, "at most")]), ["---"] * 7]
    large, small = works(), works(small=True)

    def row(name, ours, peer, limit, host_time):
        launches = f"{len(ours.names)} / {len(peer.names)}", limit.launches or "the peer's"
        size = f"{ours.megabytes:.0f} / {peer.megabytes:.0f}", limit.megabytes or "the peer's"
        table.append((name, *launches, *size, *host_time))

    torch.set_flush_denormal(True)  # the results of kernels that do nothing are garbage
    for name, limit in LIMITS.items():
        ours, peer = (count(training_step(f, large[name].input)) for f in large[name][:2])
        with on_the_route():
            times = host_times([training_step(f, small[name].input) for f in small[name][:2]])
        ratio = times[0] / times[1]
        target = f"{limit.host_time}×" + ", missed" * (ratio > limit.host_time)
        row(name, ours, peer, limit, (f"{ratio:.2f}× of {times[1] * 1e5:.0f} µs", target))
        if limit.is_compiled:
            compiled = count_compiled(large[name].ours, large[name].input)
            row(f"{name}, compiled", compiled, peer, limit, ("", ""))
    torch.set_flush_denormal(False)
    note("\n".join(f"| {' | '.join(map(str, cells))} |" for cells in table))
