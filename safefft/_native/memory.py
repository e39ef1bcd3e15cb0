"""The addresses that kernels get."""

from torch import Tensor

from .._core.arguments import check_storage


def address(x: Tensor) -> int:
    check_storage(x)
    return x.data_ptr()
