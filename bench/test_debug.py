"""What `trace()` and `patch()` add to training a small CNN, which needs neither.

The floor is the bare training. Entering and leaving the block are part of the time.
"""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

import safefft

pytestmark = pytest.mark.parametrize(("batch", "steps"), [(4, 25), (32, 6)])


def stage(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.MaxPool2d(2),
    )


def training(context, batch, steps):
    model = nn.Sequential(stage(3, 16), stage(16, 32), nn.Flatten(), nn.Linear(32 * 8 * 8, 10))
    # With no learning the gradients never shrink to subnormals, which would slow later rounds.
    optimizer = torch.optim.Adam(model.parameters(), lr=0)
    images, labels = torch.randn(batch, 3, 32, 32), torch.randint(10, (batch,))

    def run():
        with context():
            for _ in range(steps):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()

    return run


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_trace(compare, batch, steps):
    contexts = safefft.trace, torch.autograd.detect_anomaly, nullcontext
    runs = [training(context, batch, steps) for context in contexts]
    compare(f"trace against detect_anomaly, {steps} CNN steps of {batch}", *runs, at_least=1)


def test_patch(compare, batch, steps):
    patched, bare = (training(context, batch, steps) for context in (safefft.patch, nullcontext))
    compare(f"patch, {steps} CNN steps of {batch}", patched, floor=bare, within=1.05)
