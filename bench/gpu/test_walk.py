"""Every public name on a GPU, at 2^24 elements, against its peer."""

import pytest

from tests.cuda.works import HUGE, TINY, WORKS, both

from .peers import DEVICE, HAS_GPU


@pytest.mark.parametrize("row", WORKS)
def test_the_walk(race, row):
    with DEVICE:
        works = both(row, HUGE if HAS_GPU else TINY)
    ours, peer = (each.step() for each in works)
    race(f"walk: {row}", [], backward=False, ours=ours, peer=peer, at_least={"peer": 0.9})
