"""Every layer and loss under torch's default compiler, with dynamic sizes."""

import pytest
import torch

from ..nn.catalog import CASES
from ..nn.test_transforms import check_under_inductor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_under_inductor(name):
    torch.compiler.reset()
    check_under_inductor(name)
