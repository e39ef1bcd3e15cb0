"""How a GPU's threads lie on vectors, as in csrc/cuda/tiles.cuh."""

import math
from typing import NamedTuple

from .._native.interface import THREADS, WARP

_SECTOR = 32  # the bytes that a GPU reads at once
_PLENTY = 2**17  # threads, to fill a GPU
_MOST_NUMBERS = 15  # in a sum


class Layout(NamedTuple):
    outer: int
    length: int
    inner: int
    columns: int = 1
    team: int = 1
    pieces: int = 1
    stage: int = 0
    summands: int = 0

    def threads(self) -> int:
        return self.outer * -(-self.inner // self.columns) * self.columns * self.team * self.pieces

    def partial_sums(self, sums: int) -> int:
        return sums * _MOST_NUMBERS * self.outer * self.summands * self.inner

    def launches(self, itemsize: int, sums: int, writes: bool) -> list["Layout"]:
        """One; or if there are too few vectors to fill the GPU, one more for each of a task's
        `sums`. A task that `writes` visits the elements again after those."""
        outer, length, inner = self[:3]
        columns = min(_next_power_of_two(inner), WARP)
        each = 16 if outer * length * inner >= 16 * _PLENTY else 8  # elements to a thread
        fewest = min(_SECTOR // (itemsize * columns), _next_power_of_two(length))
        team = min(max(_next_power_of_two(length // each), fewest), THREADS // columns)
        threads = (whole := Layout(outer, length, inner, columns, team)).threads()
        # A squad reads more elements than partial sums.
        pieces = min(length // (16 * team), math.isqrt(length // 12), 4 * _PLENTY // threads)
        if pieces < 4 or threads >= _PLENTY:
            return [whole]
        counts = [pieces] * sums + [pieces if writes else 1]
        return [Layout(*whole[:5], n, stage, pieces * (sums > 0)) for stage, n in enumerate(counts)]


def _next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()
