"""Norms and normalisation, forward and backward, against torch's."""

import math

import pytest
import torch

import safefft
from tests.cuda import peers

from .steps import training_step

BOTH = safefft, torch


@pytest.mark.parametrize(
    ("ord", "target"), [(1, 0.9), (2, None), (3, 1), (0.5, None), (math.inf, None)]
)
def test_vector_norm(compare, ord, target):
    x = torch.randn(256, 4096)
    steps = [training_step(lambda x, m=m: m.linalg.vector_norm(x, ord, 1), x) for m in BOTH]
    compare(f"vector_norm of order {ord}, 256×4096", *steps, at_least=target)


@pytest.mark.parametrize(
    ("p", "shape", "target"),
    [(1, (256, 4096), 0.9), (2, (4096, 256), 1), (2, (2**18, 4), 1), (2, (16, 64, 1024), 1)],
)
def test_normalize(compare, p, shape, target):
    x = torch.randn(shape)
    steps = [training_step(lambda x, m=m: m.nn.functional.normalize(x, p), x) for m in BOTH]
    compare(f"normalize(p={p}), {'×'.join(map(str, shape))}", *steps, at_least=target)


def test_root_sum_of_squares(compare):
    z = torch.randn(16, 2**16, dtype=torch.complex64)
    ours = training_step(lambda z: safefft.linalg.vector_norm(z, dim=0), z)
    by_hand = training_step(lambda z: z.abs().square().sum(0).sqrt(), z)
    title = "vector_norm of 16 complex rows, 2^20, against the root by hand"
    compare(title, ours, by_hand, at_least=2)


def test_vector_angle(compare):
    a, b = torch.randn(2, 2**17, 3)
    steps = [training_step(m.vector_angle, a, b) for m in (safefft, peers)]
    compare("vector_angle, 2^17 rows of 3", *steps, at_least=0.8)


def test_one_long_vector(compare):
    """The peer is the same step on one thread."""
    step = training_step(lambda x: safefft.linalg.vector_norm(x, 1), torch.randn(2**22))
    steps = [lambda n=n: (torch.set_num_threads(n), step()) for n in (2, 1)]
    compare("vector_norm of one vector, 2^22, 2 threads against 1", *steps, at_least=1.5)


def test_memory(note):
    def allocated(library):
        step = training_step(lambda x: library.linalg.vector_norm(x, 1), torch.randn(256, 4096))
        with torch.profiler.profile(profile_memory=True) as profile:
            step()
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) / 1e6

    note(
        "An L1 norm of 256×4096 allocates {:.1f} MB; torch's {:.1f}.".format(*map(allocated, BOTH))
    )
