"""A checked call of a kernel whose one parameter is a struct: some numbers, then addresses."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.arguments import check_storage

# Takes tensors, or None, laid out like those of the `Work` that it was prepared for.
Prepared = Callable[..., None]


class Work(NamedTuple):
    name: str
    dtype: torch.dtype
    items: int  # how many GPU threads it has a use for
    numbers: bytes
    tensors: Sequence[Tensor | None]

    def sent_to(self, send: Callable[[bytes], object]) -> Prepared:
        for x in self.tensors:
            if x is not None:
                check_storage(x)
        numbers, pack = self.numbers, struct.Struct(f"{len(self.tensors)}P").pack

        def launch(*tensors: Tensor | None) -> None:
            send(numbers + pack(*[0 if x is None else x.data_ptr() for x in tensors]))

        return launch
