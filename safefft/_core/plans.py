"""Plans: what a call does that depends only on shapes, strides, dtypes and options, done once.

They are for plain tensors: those that are just their memory, with all of that there. That rules
out subclasses, conjugate and negative views, and the wrappers of transforms.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .arguments import PLAIN_TYPES, check_storage, span

_T = TypeVar("_T")

Plan = Callable[..., Any]  # takes a call's arguments, and gives its result
Form = tuple[Any, ...] | None  # a tensor's type, dtype, shape, strides, device and span

_MOST_PLANS = 2048
_IMMUTABLE = frozenset([type(None), bool, int, float, complex, str, torch.dtype])

# Each plan, with the position and the span of each tensor among its arguments.
_plans: dict[tuple[Any, ...], tuple[Any, list[tuple[int, int]]]] = {}
forget = _plans.clear


def find(make: Callable[..., _T], args: tuple[Any, ...]) -> _T | None:
    """`make(*args)`, or what that gave for like arguments; None unless all tensors are plain,
    and all options immutable."""
    key: list[Any] = [make]
    try:
        for x in args:
            kind = type(x)
            if kind in PLAIN_TYPES:
                if x.is_conj() or x.is_neg() or not x.data_ptr():
                    return None
                key += x.dtype, x.shape, x.stride(), x.device
            elif kind in _IMMUTABLE:
                key += x, kind
            elif isinstance(x, tuple) and _IMMUTABLE.issuperset(kinds := tuple(map(type, x))):
                key += x, kinds  # 9 and 9.0 are equal, but only one is a size
            else:
                return None
        found = _plans.get(tuple(key))
    except RuntimeError:  # a tensor with no memory
        return None
    if found is None:
        return _make(make, args, tuple(key))
    plan, spans = found
    for index, count in spans:
        x = args[index]
        if (x.storage_offset() + count) * x.itemsize > x.untyped_storage().nbytes():
            check_storage(x)  # raises
    return plan


def _make(make: Callable[..., _T], args: tuple[Any, ...], key: tuple[Any, ...]) -> _T:
    tensors = {index: x for index, x in enumerate(args) if isinstance(x, Tensor)}
    for x in tensors.values():
        check_storage(x)
    plan = make(*args)
    if may_be_kept(args):
        if len(_plans) >= _MOST_PLANS:
            forget()
        _plans[key] = plan, [(index, span(x)) for index, x in tensors.items()]
    return plan


def may_be_kept(args: Sequence[Any]) -> bool:
    """While a CUDA graph is captured, a new kernel cannot have its trial, and is passed over."""
    on_gpu = any(isinstance(x, Tensor) and x.is_cuda for x in args)
    return not (on_gpu and torch.cuda.is_current_stream_capturing())


def form_of(x: Tensor | None) -> Form:
    """Of a plain tensor."""
    return None if x is None else (type(x), x.dtype, x.shape, x.stride(), x.device, span(x))


def have_forms(tensors: Sequence[Any], forms: Sequence[Form]) -> bool:
    """Whether the tensors are plain and have these forms: quicker than `find`, given a guess."""
    try:
        for x, form in zip(tensors, forms, strict=False):
            if form is None:
                if x is not None:
                    return False
                continue
            kind, dtype, shape, strides, device, count = form
            if type(x) is not kind or x.dtype is not dtype or x.is_conj() or x.is_neg():
                return False
            if x.shape != shape or x.stride() != strides or x.device != device or not x.data_ptr():
                return False
            if (x.storage_offset() + count) * dtype.itemsize > x.untyped_storage().nbytes():
                return False
    except RuntimeError:
        return False
    return True
