"""Where torch is right, a program gives the same under `patch()` and under `trace()`."""

import pytest
import torch

import safefft

from .programs import draw

pytestmark = pytest.mark.filterwarnings("ignore")


def agree(got, exact, tolerance):
    errors = [
        (a - b).abs().max() / b.abs().max()
        for a, b in zip(got, exact, strict=True)
        if b.any() or a.any()
    ]
    return all(error <= tolerance for error in errors)


def forms(tensors):
    return [
        (x.dtype, x.shape, [step for step, n in zip(x.stride(), x.shape, strict=True) if n > 1])
        for x in tensors
    ]


def check(seed):
    """Whether torch was right on this seed's program; then the others must be."""
    program = draw(seed)
    text = f"seed {seed}:\n" + "\n".join(program.lines)
    try:
        values, grads = program.run(torch.float32)
    except RuntimeError:  # such as an edit of a saved tensor
        return False
    with safefft.trace("warn"):
        traced = program.run(torch.float32)
    torch.testing.assert_close(traced, (values, grads), rtol=0, atol=0, equal_nan=True, msg=text)
    assert forms(traced[0]) == forms(values), text

    with safefft.patch():
        patched_values, patched_grads = program.run(torch.float32)
    assert forms(patched_values) == forms(values), text
    exact = [x for part in program.run(torch.float64) for x in part]
    if program.least < 1e-18 or not agree(values + grads, exact, 1e-5):
        return False
    assert agree(patched_values + patched_grads, exact, 2e-4), text
    return True


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_random_programs(first, backend):
    assert sum(map(check, range(first, first + 100))) > 40


@pytest.mark.parametrize("seed", [774, 1322, 11894, 2759])
def test_programs_that_a_longer_search_found(seed, backend):
    """Signs of zeros on the logarithm's cut, and the strides that follow an expanded input."""
    check(seed)
