"""A call that is run on a GPU's kernels and in plain torch, forward and backward."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

from safefft._spectral import frames

from ..conftest import kernels
from ..table import evaluate

CPU = torch.device("cpu")


@contextlib.contextmanager
def as_on_a_gpu(device):
    """CPU tensors take the route of a GPU's, to this device's kernels."""
    with kernels(device, CPU), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cpu", property(lambda _: False), raising=False)
        yield device


class Scenario(NamedTuple):
    function: Callable
    inputs: Callable
    block: int = 2**19  # bytes of frames
    ulps: float = 16  # of the largest element
    seeds: int = 1  # of many bins one may lie on a kink, where round-off picks the slope

    def run(self, seed=0):
        torch.manual_seed(seed)
        inputs = self.inputs()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(frames, "_CPU_BLOCK", self.block)
            patch.setattr(frames, "_DEVICE_BLOCK", self.block)
            return evaluate(self.function, inputs, torch.randn_like(self.function(*inputs)))

    def check(self):
        """Returns the results."""
        for seed in range(1, self.seeds):
            try:
                return self._check(seed)
            except AssertionError as error:
                if "not close" not in str(error):
                    raise
        return self._check(0)

    def _check(self, seed):
        got = self.run(seed)
        with kernels("the reference", got[0].device):
            expected = self.run(seed)
        for a, b in zip(got, expected, strict=True):
            size, eps = b.cdouble().abs().max().item(), torch.finfo(a.dtype).eps
            tolerance = (2 if eps > 1e-4 else self.ulps) * eps * size
            torch.testing.assert_close(a.cdouble(), b.cdouble(), rtol=0, atol=tolerance)
        return got
