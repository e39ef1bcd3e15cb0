"""Where torch is right, a program gives the same on our names, under `patch()` and `trace()`."""

import pytest
import torch

import safefft

from .programs import PRODUCTS, STEPS, draw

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
    return on_our_names(program, torch.float32, exact, 2e-4, text)


def on_our_names(program, dtype, exact, tolerance, text, wrap=lambda function: function):
    try:
        values, grads = program.run(dtype, wrap(program.function(ours=True)))
    except RuntimeError as error:  # a few of our ops keep an input that torch's lets you edit
        if "modified by an inplace" not in str(error):
            raise
        return False
    assert agree(values + grads, exact, tolerance), text
    return True


def check_in_half(seed, dtype, autocast, wrap=lambda function: function):
    """As `check`, with real inputs in `dtype`, and maybe under `autocast` to that dtype."""
    is_narrow = torch.float16 in (dtype, autocast)
    program = draw(seed, (-6, 4) if is_narrow else (-16, 16), STEPS + PRODUCTS)
    inputs = {k: x if x.is_complex() else x.to(dtype) for k, x in program.inputs.items()}
    program, text = program._replace(inputs=inputs), f"seed {seed}:\n" + "\n".join(program.lines)
    unit = torch.finfo(autocast or dtype).eps
    try:
        exact = [x for part in program.run(torch.float64) for x in part]
        with torch.autocast("cpu", autocast, enabled=bool(autocast)):
            values, grads = program.run(dtype)
    except RuntimeError:  # torch has few half-precision calls
        return False
    has_float16 = any(x.dtype == torch.float16 for x in values)
    if program.least < (2**-14 if has_float16 else 1e-18) or not agree(
        values + grads, exact, 2 * unit
    ):
        return False
    with torch.autocast("cpu", autocast, enabled=bool(autocast)):
        return on_our_names(program, dtype, exact, 20 * unit, text, wrap)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_programs(first, backend):
    first += 300 * (backend == "torch")
    assert sum(map(check, range(first, first + 100))) > 40


@pytest.mark.parametrize("seed", [774, 1322, 11894, 2759])
def test_programs_that_a_longer_search_found(seed, backend):
    """Signs of zeros on the logarithm's cut, and the strides that follow an expanded input."""
    check(seed)


@pytest.mark.parametrize(
    ("dtype", "autocast"),
    [(torch.float16, None), (torch.float32, torch.float16), (torch.float32, torch.bfloat16)],
    ids=["float16", "autocast to float16", "autocast to bfloat16"],
)
def test_random_programs_in_half_precision(dtype, autocast, backend):
    assert sum(check_in_half(seed, dtype, autocast) for seed in range(150)) > 30


@pytest.mark.parametrize(
    "backend", ["native", pytest.param("torch", marks=pytest.mark.release)], indirect=True
)
def test_random_programs_compiled_under_autocast(backend):
    autocast = torch.float16 if backend == "native" else torch.bfloat16

    def compiled(function):
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, backend="aot_eager")

    def has_filters(seed):
        lines = draw(seed, steps=STEPS + PRODUCTS).lines
        return "mel" in lines[-1] and all(" = " in line[:6] for line in lines)  # and no edits

    seeds = filter(has_filters, range(400))
    assert sum(check_in_half(seed, torch.float32, autocast, compiled) for seed in seeds) > 5
