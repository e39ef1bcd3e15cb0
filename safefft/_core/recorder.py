"""Joins a plan's kernels to autograd's graph as one node, with no registered op."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .autograd import function_for
from .context import check_storages, is_eager, is_plain
from .derivatives import pull_back
from .torch_internals import apply_without_transforms


def recorder(name: str) -> Callable[..., Tensor]:
    """A function of a plan and plain tensors.

    `plan.forward(*inputs)` gives the result and what to keep, which begins with the inputs.
    `plan.backward(grad, *kept)` gives their gradients, or None if it has no kernel. Then, and for
    any further derivative, autograd differentiates `plan.formula(*kept)`.
    """

    def forward(ctx: Any, plan: Any, *inputs: Tensor) -> Tensor:
        ctx.plan, (result, kept) = plan, plan.forward(*inputs)
        ctx.save_for_backward(*kept)
        return result

    def backward(ctx: Any, grad: Tensor) -> Any:
        is_last = is_eager() and is_plain(grad) and not torch.is_grad_enabled()
        kept = ctx.saved_tensors
        if not is_last or (found := ctx.plan.backward(grad, *kept)) is None:
            check_storages((grad, *kept))
            found = pull_back(ctx.plan.formula, [grad], kept, ctx.needs_input_grad[1:])
        return None, *found

    return apply_without_transforms(function_for(name, forward=forward, backward=backward))
