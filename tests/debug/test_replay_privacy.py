"""Unasked, a replay holds only a few numbers; and only its owner can read it."""

import os
import runpy
import stat
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from .lines import fault_of


def large(*shape):
    return (1e30 * (1 + torch.rand(shape))).requires_grad_()


def in_a_layer():
    F.linear(large(3, 200), large(200, 200)).sum().backward()


def in_one_row():
    (1e8 * large(5, 40)).cumsum(1).sum().backward()


def in_the_gradient():
    """The op's own input is one number."""
    torch.ones(1, requires_grad=True).repeat(200).backward(1e8 * large(200).detach())


def in_a_list():
    large(1).new_tensor([1e39, *torch.rand(200).tolist()]).mul(large(1)).sum().backward()


@pytest.mark.parametrize("step", [in_a_layer, in_one_row, in_the_gradient, in_a_list])
def test_data_is_written_only_when_asked_for(step, tmp_path):
    error = fault_of(step)
    assert error.replay is None
    assert not list(tmp_path.rglob("safefft*"))
    assert "pass replay_dir=" in str(error)
    with pytest.raises(AssertionError, match="not finite"):
        runpy.run_path(fault_of(step, replay_dir=tmp_path).replay)


@pytest.mark.parametrize("value", [0, 3e-25])
def test_a_pointwise_fault_needs_only_a_few_elements(value):
    z = torch.randn(100, 100, dtype=torch.complex64)
    z[::2] = value
    z.requires_grad_()
    error = fault_of(lambda: (z.angle() + z.abs().sqrt()).square().sum().backward())
    assert Path(error.replay).stat().st_size < 1000
    with pytest.raises(AssertionError, match="not finite"):
        runpy.run_path(error.replay)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such permissions")
def test_other_users_cannot_read_a_replay(tmp_path):
    before = os.umask(0)
    try:
        asked = Path(fault_of(in_a_layer, replay_dir=tmp_path / "new").replay)
        unasked = Path(fault_of(lambda: large(1).square().backward()).replay)
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (asked.parent, asked, unasked)]
    assert modes == [0o700, 0o600, 0o600]
