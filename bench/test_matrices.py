"""The functions of matrices, against the same through torch's decompositions."""

import pytest
import torch

from safefft import linalg

from .steps import training_step


def shrink(values):
    return (values - 0.5).relu()


def through_eigh(a):
    w, u = torch.linalg.eigh(a)
    return u * w.rsqrt()[..., None, :] @ u.mH


def through_svd(a):
    u, s, vh = torch.linalg.svd(a, full_matrices=False)
    return u * shrink(s)[..., None, :] @ vh


def principal_part(w, u):
    """torch refuses a gradient that depends on the vector's phase."""
    return u[..., -1:] * w[..., None, -1:] * u[..., -1:].mH


WORK = {
    "map_eigenvalues": (lambda a: linalg.map_eigenvalues(a, torch.rsqrt), through_eigh),
    "map_singular_values": (lambda a: linalg.map_singular_values(a, shrink), through_svd),
    "principal_eigh": (
        lambda a: principal_part(*linalg.principal_eigh(a)),
        lambda a: principal_part(*torch.linalg.eigh(a)),
    ),
}


@pytest.mark.parametrize("name", WORK)
def test_matrices(compare, name):
    a = torch.randn(4096, 8, 8, dtype=torch.complex64)
    a = a if name == "map_singular_values" else a @ a.mH + torch.eye(8)
    ours, peer = (training_step(function, a) for function in WORK[name])
    compare(f"{name}, 4096×8×8 complex", ours, peer, at_least=0.85)


def test_larger_real_matrices(compare):
    a = torch.randn(3000, 16, 16)
    ours, peer = (training_step(f, a @ a.mT + torch.eye(16)) for f in WORK["map_eigenvalues"])
    compare("map_eigenvalues, 3000×16×16", ours, peer, at_least=0.8)
