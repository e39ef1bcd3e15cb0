"""How a GPU's threads share the FFT of csrc/cuda/fft.cuh: its passes, and its blocks."""

import functools
from typing import NamedTuple

from .._native.interface import WARP

_LARGEST_RADIX = 32  # points, which a thread holds in its registers


class TeamLayout(NamedTuple):
    radices: tuple[int, int, int]
    lanes: int  # threads for one transform
    threads: int  # in a block
    teams: int  # likewise; each has one frame at a time
    resident: int  # blocks on a multiprocessor, for which there must be registers
    pitch: int  # the points that a transform takes up

    def fft_type(self) -> str:
        return cpp_type("Fft", *self.radices, self.lanes)


def cpp_type(template: str, *arguments: object) -> str:
    return f"{template}<{', '.join([str(int(x) if type(x) is bool else x) for x in arguments])}>"


@functools.cache
def team_layout(
    size: int, sides: int = 1, is_heavy: bool = False, holds_a_frame: bool = False
) -> TeamLayout:
    """For a team that transforms one signal on each of its `sides`. A task `is_heavy` if it does
    more than write what it finds. One that `holds_a_frame` leaves the FFT half the registers."""
    first, middle, last = radices = _radices(size // 2, _LARGEST_RADIX >> holds_a_frame)
    # Each thread has one transform in the first pass; or if it could not hold its share of the
    # last, one in that.
    lanes = middle * last
    if -(-first * middle // lanes) * last > max(first, _LARGEST_RADIX >> holds_a_frame):
        lanes = first * middle
    team = sides * lanes
    # The smallest block in which few threads are left over: a single warp needs no barriers.
    sizes = [WARP * (-(-team // WARP) + more) for more in range(4)]
    threads = min(sizes, key=lambda n: max(n % team / n, 0.125))
    # A thread then has 168 registers, or 128. Spills would cost a heavy task 10 to 30%.
    warps = 12 if is_heavy and first > 16 else 16
    # Transforms in one warp lie `lanes` points apart among the banks of shared memory.
    room = max(first * (middle * (last | 1) | 1), size // 2 + 4)
    pitch = -(-room // 16) * 16 + (lanes % 16 + 1) // 2 * 2
    teams, resident = threads // team, max(warps * WARP // threads, 1)
    return TeamLayout(radices, lanes, threads, teams, resident, pitch)


def _radices(points: int, wanted: int) -> tuple[int, int, int]:
    """Up to the `wanted` one if possible; then in as few passes, and as even, as can be."""
    divisors = [n for n in range(1, _LARGEST_RADIX + 1) if points % n == 0]
    found = [
        (first, middle, last)
        for first in divisors
        for last in divisors
        for middle in divisors
        if first * middle * last == points and first >= last >= middle
    ]
    return min(found, key=lambda r: (r[0] > wanted, r[1] > 1, r[0], -r[2]))
