"""Warns where most of an op's input lies under its eps, so that its gradients are tapered.

Only the op knows its rule. So where the input is small, it is run again with and without its taper.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .._core import stock
from .._core.arguments import REAL, widened
from .._core.context import is_plain
from .._core.eps import default_eps
from .calls import Call
from .values import tensors_in

_LARGEST_IN_FLOAT16 = 2.0**-7  # where the default eps depends on the op: that of `reciprocal`


def taper_warning(call: Call) -> str | None:
    """What to tell the user if most non-zero elements of an input have a tapered gradient."""
    keyword = "floor" if call.op.name == "log_abs" else "eps"
    is_simple = call.op.pointwise or call.op.name in ("norm", "vector_norm", "spectrogram")
    if not (is_simple and (call.op.takes_eps or keyword == "floor") and _is_readable(call)):
        return None
    eps = call.argument(1, "floor") if keyword == "floor" else call.kwargs.get("eps")
    for i, given in enumerate(call.inputs):
        if not given.requires_grad or given.tensor is eps:
            continue
        x, limit = given.tensor.flatten(), _limit(eps, given.tensor.dtype)
        sample = _sizes(call, x[:: len(x) // 128 | 1])
        if 2 * int((sample >= limit).sum()) > len(sample):
            continue  # which spares ordinary data a full pass
        sizes = _sizes(call, given.tensor)
        non_zero, under = int(sizes.count_nonzero()), (sizes > 0) & (sizes < limit)
        if 2 * under.count_nonzero() > non_zero:
            under &= _is_tapered(call, i, keyword)
        if 2 * (count := int(under.count_nonzero())) > non_zero:
            typical = sizes[under].median().item()
            smaller = 10.0 ** (math.floor(math.log10(typical)) - 3)
            op = "safefft.nn.Spectrogram" if call.op.name == "spectrogram" else call.op
            return (
                f"{op}: {count / non_zero:.0%} of the non-zero inputs lie under its {keyword} "
                f"(their median size is {typical:.3g}), so their gradients are tapered. If data "
                f"this small is meant, pass {keyword}={smaller:.0e} (to safefft.patch, for patched "
                "code), or scale the data up."
            )
    return None


def _is_readable(call: Call) -> bool:
    tensors = [given.tensor.resolve_conj().resolve_neg() for given in call.inputs]
    is_captured = any(x.is_cuda for x in tensors) and torch.cuda.is_current_stream_capturing()
    return not is_captured and all(map(is_plain, tensors))


def _sizes(call: Call, x: Tensor) -> Tensor:
    """What to compare with eps. A root tapers under eps²."""
    p = call.argument(1, "exponent") if call.op.name == "pow" else None
    is_root = call.op.name == "sqrt" or isinstance(p, Tensor) or (isinstance(p, float) and p > 0)
    sizes = stock.abs(widened(x))
    return stock.sqrt(sizes) if is_root else sizes


def _limit(eps: Any, dtype: torch.dtype) -> float:
    """A size over which nothing tapers."""
    if eps is not None:
        return float(eps.max() if isinstance(eps, Tensor) else eps)
    return _LARGEST_IN_FLOAT16 if REAL[dtype] == torch.float16 else default_eps(dtype)


def _is_tapered(call: Call, i: int, keyword: str) -> Tensor:
    """Where the gradient of input `i` is not what it would be with a limit of 0."""
    tensors = [given.tensor.detach() for given in call.inputs]
    leaf = tensors[i].requires_grad_()
    args, kwargs = call.arguments_with(tensors)

    def gradient(result: Any) -> Tensor:
        outputs = [y for y in tensors_in(result) if y.requires_grad]
        seeds = [torch.full_like(y, 0.6 + 0.8j if y.is_complex() else 1) for y in outputs]
        return widened(torch.autograd.grad(outputs, leaf, seeds, materialize_grads=True)[0])

    # Or a checkpoint around the call would count these as its own.
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x)
    with hooks, torch.autograd.set_detect_anomaly(False):
        tapered = gradient(call.func(*args, **kwargs))
        args = args[:1] if keyword == "floor" else args
        exact = gradient(call.func(*args, **kwargs | {keyword: 0.0}))
    return ~torch.isclose(tapered, exact, rtol=0.01, atol=0, equal_nan=True)
