"""Every layer and loss under torch's default compiler, with dynamic sizes."""

import pytest
import torch

from ..nn.catalog import CASES, assert_near, with_gradients
from ..nn.test_transforms import Call, doubles
from .tools import SETTINGS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_under_inductor(name, monkeypatch):
    """Unlike `aot_eager`, it relies on the strides that each op declares."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", SETTINGS["TORCHINDUCTOR_CACHE_DIR"])
    torch.compiler.reset()
    call, (x, y) = Call(name), (s.clone() for s in doubles(3, 170))
    compiled = torch.compile(call, fullgraph=True, dynamic=True, options={"fx_graph_cache": False})
    assert_near(with_gradients(compiled, x, y), with_gradients(call, x, y), 1e-9)
