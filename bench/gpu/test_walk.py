"""Every public name on a GPU against its peer: at 2^24 elements, and where the host decides."""

import pytest

from tests.cuda.works import HUGE, QUICK, TINY, WORKS, both

from .peers import DEVICE, HAS_GPU


def steps(row, size):
    with DEVICE:
        ours, peer = both(row, size if HAS_GPU else TINY)
    return {"ours": ours.step(), "peer": peer.step()}


@pytest.mark.parametrize("row", WORKS)
def test_the_walk(race, row):
    race(f"walk: {row}", [], backward=False, **steps(row, HUGE), at_least={"peer": 0.9})


@pytest.mark.parametrize("row", [row for row in WORKS if "norm" in row or row[3:4].isupper()])
def test_the_hosts_time(race, row):
    targets = {"peer": 1 / 1.3 if "norm" in row else 1}
    race(f"host: {row}", [], backward=False, **steps(row, QUICK), wall_at_least=targets)
