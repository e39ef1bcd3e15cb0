import tempfile

import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_with_replays_in_tmp_path(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
