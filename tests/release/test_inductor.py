"""Every layer and loss under torch's default compiler, with dynamic sizes."""

import pytest
import torch

from ..nn.catalog import CASES
from ..nn.test_transforms import check_under_inductor
from .tools import SETTINGS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_under_inductor(name, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", SETTINGS["TORCHINDUCTOR_CACHE_DIR"])
    torch.compiler.reset()
    check_under_inductor(name)
