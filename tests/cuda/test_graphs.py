"""What a CUDA graph reads must outlive it, and what it makes must not. test_on_gpu.py replays."""

import functools

import pytest
import torch

import safefft
from safefft._core import plans

from .public import CALLS, EACH_NAME, NOT_IN_A_STEP, public_names, step_of
from .watch import like_cuda

pytestmark = pytest.mark.usefixtures("on_a_cpu")


@pytest.fixture
def watch(backend, monkeypatch):
    plans.forget()
    monkeypatch.setattr(plans, "_captured", {})
    with like_cuda(backend) as watch:
        yield watch


def capture(step, watcher):
    with pytest.MonkeyPatch.context() as patch, watcher.eagerly():
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        step()
    return watcher


def test_every_row_is_for_a_public_name():
    assert CALLS.keys() | NOT_IN_A_STEP == public_names()


@pytest.mark.parametrize("name", EACH_NAME)
def test_a_graph_shares_no_tensor_with_the_cache(name, watch):
    step = step_of(name, 100)
    step()
    read = capture(step, watch()).read
    plans.forget()
    assert all(storage() is not None for storage in read), "a replay would read freed memory"

    plans._captured.clear()
    assert not capture(step, watch()).made, "a tensor outlives its capture, before any replay"

    plans.forget()
    with watch() as compiled:  # under a mode each op is the registered one, as in a compiled graph
        step()
    assert not compiled.made, "a tensor outlives the compiled graph that made it"


def test_the_watcher_finds_a_plan_with_a_tensor(watch):
    table, x = plans.planned(torch.ones), torch.ones(3)
    assert capture(lambda: table(3) * x, watch()).made
    read = capture(lambda: table(3) * x, watch()).read
    plans.forget()
    assert [storage() is None for storage in read] == [True, False]


def test_a_replay_does_not_make_tables_that_a_warm_up_made(watch):
    x, sizes = torch.randn(4, 2, 50), []
    step = functools.partial(safefft.nn.SpectralConv(2, 2, [4]), x)
    for _ in range(2):
        sizes.append(len({storage() for storage in capture(step, watch()).read}))
        step()
    assert sizes[1] == sizes[0] + 2  # the waves of the transform, and of its inverse
