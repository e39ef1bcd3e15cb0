"""Look at the numbers in a tensor without disturbing the program that owns it."""

import cmath
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

from .._core import torch_internals
from .._core.arguments import FLOATING

Number = int | float | complex
Index = tuple[int, ...]

_BRANCHES = (tuple, list, dict)
_ATOMS = frozenset({int, float, bool, str, type(None)})  # quicker to rule out than Tensor


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    if not isinstance(tree, _BRANCHES):
        return []
    found = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, _BRANCHES):
            found += tensors_in(item)
        elif type(item) not in _ATOMS and isinstance(item, Tensor):
            found.append(item)
    return found


def map_tensors(fn: Callable[[Tensor], Any], tree: Any) -> Any:
    """Rebuild `tree` with `fn` applied to each tensor, in the order of `tensors_in`."""
    if isinstance(tree, Tensor):
        return fn(tree)
    if not isinstance(tree, _BRANCHES):
        return tree
    if isinstance(tree, dict):
        return {key: map_tensors(fn, item) for key, item in tree.items()}
    items = [item if type(item) in _ATOMS else map_tensors(fn, item) for item in tree]
    return items if isinstance(tree, list) else tuple(items)


def is_dense(tensor: Tensor) -> bool:
    """Whether `tensor` is an ordinary array with memory of its own behind it."""
    return (
        type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        and tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_nested)
        and not (
            torch_internals.is_transform_wrapper(tensor)
            or torch_internals.is_legacy_batched(tensor)
        )
    )


def grad_fn_of(tensor: Tensor) -> Node | None:
    """`tensor.grad_fn`, which torch refuses for some views whose base has been written to."""
    try:
        return tensor.grad_fn
    except RuntimeError:
        return None


def storage_of(tensor: Tensor) -> torch.UntypedStorage:
    """What a tensor shares with its views and detached aliases; if it has none, a new one."""
    return tensor.untyped_storage() if is_dense(tensor) else torch.UntypedStorage()


def _reals(tensor: Tensor) -> Tensor:
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def peak(tensor: Tensor) -> float:
    """The largest real or imaginary part in size; NaN if any is NaN; 0 if none can be read."""
    if tensor.dtype not in FLOATING or not is_dense(tensor) or not tensor.numel():
        return 0.0
    low, high = _reals(tensor).aminmax()
    return max(-low.item(), high.item())


def is_finite(tensor: Tensor) -> bool:
    if tensor.dtype not in FLOATING or not is_dense(tensor):
        return True
    # A sum is the quickest pass over a tensor, and only its own overflow needs a second look.
    return math.isfinite(_reals(tensor).sum().item()) or math.isfinite(peak(tensor))


def has_nan(tensor: Tensor) -> bool:
    return math.isnan(peak(tensor))


def in_double(tensor: Tensor) -> Tensor:
    """A copy on the CPU in double precision, where sizes of single precision cannot overflow."""
    return tensor.detach().cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)


def non_finite(tensor: Tensor) -> Tensor:
    finite = _reals(tensor).isfinite()
    return ~(finite.all(-1) if tensor.is_complex() else finite)


def first_index(mask: Tensor) -> Index:
    flat = int(mask.flatten().byte().argmax())
    return tuple(flat // math.prod(mask.shape[d + 1 :]) % n for d, n in enumerate(mask.shape))


def same_random_numbers(device: torch.device) -> AbstractContextManager[None]:
    """A block that leaves the generators of the CPU and of `device` as they were."""
    devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    return torch.random.fork_rng(devices, device_type=kind)


def show(value: Number) -> str:
    if isinstance(value, complex) and value and cmath.isfinite(value):
        return f"{value:.4g} (size {math.hypot(value.real, value.imag):.4g})"
    return f"{value:.4g}"


def show_type(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
