"""What decides a GPU's speed at training sizes, counted with no GPU: launches, and host time."""

import time

import torch

from tests.cuda.route import launches, on_the_route, works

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
    lines = ["| work | launches: ours / peer | at most | host time over the peer's | at most |"]
    lines.append("|---" * 5 + "|")
    large, small = works(), works(small=True)
    torch.set_flush_denormal(True)  # the results of kernels that do nothing are garbage
    with on_the_route() as device:
        for name, work in large.items():
            ours, peer = (len(launches(training_step(f, work.input), device)) for f in work[:2])
            times = host_times([training_step(f, small[name].input) for f in small[name][:2]])
            cells = name, f"{ours} / {peer}", work.launches, f"{times[0] / times[1]:.2f}×"
            lines.append("| {} | {} | {} | {} | {}× |".format(*cells, work.host_time))
    torch.set_flush_denormal(False)
    note("\n".join(lines))
