"""`clip_grad_norm_` on a GPU's route."""

import pytest
import torch

import safefft

from .route import count
from .scenario import CPU


@pytest.mark.parametrize(
    ("dtype", "passes"),
    [(torch.float32, 1), (torch.float16, 1), (torch.bfloat16, 2), (torch.complex64, 1)],
    ids=str,
)
def test_no_copy_and_few_launches(dtype, passes):
    with CPU:
        weights = [torch.zeros(1000, dtype=dtype, requires_grad=True) for _ in range(30)]
        for weight in weights:
            weight.grad = torch.randn_like(weight)
    ours, theirs = (
        count(lambda m=m: m.nn.utils.clip_grad_norm_(weights, 1.0)) for m in (safefft, torch)
    )
    assert "wait" not in ours.names
    assert len(ours.names) <= len(theirs.names) + 3, ours.names
    # The norm and each pass in place count the gradients once. A copy would count them twice.
    assert ours.megabytes * 1e6 < (1.1 + passes) * sum(weight.grad.nbytes for weight in weights)
