"""Check that a function or a module has right and finite gradients. Needs no test framework.

>>> import torch, safefft, safefft.testing
>>> safefft.testing.assert_safe(safefft.angle, torch.tensor([3 + 4j, -1 + 2j]))
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._probe import Probe, Result, as_reals, disagreement, gradients_of, is_inexact, project
from ._trace.values import first_index, in_double, non_finite, peak, show

__all__ = ["assert_safe", "hard_inputs"]

_HARD = ("zeros", "half silence", "subnormals", "tiny", "huge", "decaying")
_FORWARD_MODE_TOLERANCE = 1e-7  # of the size of the terms that are summed
_FLOAT32_TOLERANCE = 1e-3  # of a tensor's largest element


def hard_inputs(like: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yield `(name, tensor)` for each input on which gradients tend to fail.

    Each has the shape, dtype and device of `like`, and its signs or phases, so a positive example
    gives no negative input. In float32:

    - `"zeros"`
    - `"half silence"`: `like`, with the second half of its last dimension zeroed
    - `"subnormals"`: about 1e-41
    - `"tiny"`: about 1e-23, whose square is 0
    - `"huge"`: about 1e29, whose square is infinite
    - `"decaying"`: from 1 through every exponent down to 0, along the last dimension

    >>> dict(hard_inputs(torch.tensor([1.0, 2.0, 3.0, 4.0])))["half silence"]
    tensor([1., 2., 0., 0.])
    """
    if not isinstance(like, Tensor) or not is_inexact(like):
        given = like.dtype if isinstance(like, Tensor) else type(like).__name__
        raise TypeError(f"hard_inputs: like must be a floating or complex tensor, not {given}")
    if non_finite(like).any():
        raise ValueError("hard_inputs: like must be finite, but it holds a NaN or an infinity")
    return ((name, _hard_input(name, like, like.dtype)) for name in _HARD)


def _hard_input(name: str, like: Tensor, dtype: torch.dtype) -> Tensor:
    example, info = in_double(like), torch.finfo(dtype)
    pattern = example / example.abs().max() if example.any() else torch.ones_like(example)
    length = like.shape[-1] if like.dim() else 1
    position = torch.arange(length, dtype=torch.float64, device="cpu").reshape(like.shape[-1:])
    smallest = info.smallest_normal * info.eps

    if name == "zeros":
        hard = torch.zeros_like(example)
    elif name == "half silence":
        hard = torch.where(position < length // 2, example, 0)
    elif name == "decaying":
        hard = pattern * torch.exp2((math.log2(smallest) - 1) * position / max(length - 1, 1))
    else:
        sizes = {
            "subnormals": info.smallest_normal * math.sqrt(info.eps),
            "tiny": info.smallest_normal**0.6,
            "huge": info.max**0.75,
        }
        hard = pattern * sizes[name]
    return hard.to(dtype).to(like.device)


def assert_safe(fn: Callable[..., Any], *example_inputs: Any, skip: Iterable[str] = ()) -> None:
    """Raise an `AssertionError` that lists each way in which `fn`'s gradients are unsafe.

    The examples should be points where `fn` is smooth. There it checks, in double precision and
    along random directions, so that large examples are fine:

    - `"gradcheck"`: the gradient against finite differences, to 1e-4
    - `"forward mode"`: forward-mode derivatives against the gradient, to 1e-7
    - `"gradgradcheck"`: second derivatives against finite differences, to 1e-4
    - `"float32"`: values and gradients in single precision against double, to 1e-3 of the largest;
      but not if `fn` draws random numbers on a GPU, where dropout differs between the two

    Then at each of `hard_inputs`, in the examples' own dtypes, for all inputs at once and for each
    alone. There a NaN fails, and so does an infinity unless the true result is one or is too large
    for the dtype.

    Args:
        fn: A function or a module that returns tensors. A module's parameters are checked too.
            It is left as it was, and so are the examples and the random number generator.
        example_inputs: Its arguments. Those that are not floating or complex tensors, or lists or
            dicts of them, are passed as they are.
        skip: Names of hard inputs outside `fn`'s domain, or of checks that do not apply to it.

    >>> assert_safe(safefft.angle, torch.tensor([3 + 4j, 0.5j]))
    """
    if not callable(fn):
        raise TypeError(f"assert_safe: fn must be callable, not {type(fn).__name__}")
    skipped = _names_to_skip(skip)
    with torch.inference_mode(False), torch.enable_grad():
        probe = Probe(fn, example_inputs)
        failures = [
            f"- {name}: {failure}"
            for name in (*_CHECKS, *_HARD)
            if name not in skipped
            for failure in _failures(name, probe)
        ]
    if failures:
        name = getattr(fn, "__name__", type(fn).__name__)
        raise AssertionError("\n".join([f"{name} is not safe:", *failures]))


def _names_to_skip(skip: Iterable[str]) -> set[str]:
    names = {str(name).replace("_", " ") for name in ([skip] if isinstance(skip, str) else skip)}
    if unknown := names - {*_CHECKS, *_HARD}:
        known = ", ".join(map(repr, (*_CHECKS, *_HARD)))
        raise ValueError(f"assert_safe: skip has no {min(unknown)!r}; the names are {known}")
    return names


def _failures(name: str, probe: Probe) -> list[str]:
    try:
        return list(_CHECKS[name](probe) if name in _CHECKS else _check_hard(name, probe))
    except Exception as error:  # one check that cannot run must not hide the others
        message = str(error).partition("\n")[0]
        if "double" in message.lower():
            message += " (fn is run in float64 and float32: give its constants the input's dtype)"
        return [f"raised {type(error).__name__}: {message}"]


def _gradgradcheck(probe: Probe) -> Iterator[str]:
    def gradient_terms(point: Sequence[Tensor]) -> Tensor:
        point = [x if x.requires_grad else x.detach().requires_grad_() for x in point]
        return project(gradients_of(probe.terms(point), point, create_graph=True))

    return disagreement(probe, gradient_terms, "second derivative")


def _overall_size(results: list[Result]) -> float:
    """The measure for a gradient that is all rounding error, as that of a bias before a norm is."""
    return max(peak(as_reals(r.value).nan_to_num(0, 0, 0)) for r in results if r.is_gradient)


def _forward_mode(probe: Probe) -> Iterator[str]:
    point = probe.point(torch.float64)
    gradients = [result for result in probe.results(point) if result.is_gradient]
    overall = _overall_size(gradients)

    def mismatch(i: int, direction: Tensor) -> str | None:
        with forward_ad.dual_level():
            duals = [*point[:i], forward_ad.make_dual(point[i], direction), *point[i + 1 :]]
            tangent = forward_ad.unpack_dual(probe.terms(duals)).tangent
        terms = as_reals(direction).new_zeros(()) if tangent is None else tangent.detach()
        forward = terms.sum().item()
        reverse = (as_reals(gradients[i].value) * as_reals(direction)).sum().item()
        size = terms.abs().sum().item() + _FORWARD_MODE_TOLERANCE * overall
        if abs(forward - reverse) <= _FORWARD_MODE_TOLERANCE * size:
            return None
        return f"forward mode gives {show(forward)}, but reverse mode {show(reverse)}"

    return probe.locate(mismatch)


def _float32(probe: Probe) -> Iterator[str]:
    if probe.is_random_on_a_gpu:
        return
    single = probe.point(torch.float32)
    results, truths = probe.results(single), probe.results(probe.point(torch.float64, single))
    floor = _FLOAT32_TOLERANCE * _overall_size(truths)
    for result, truth in zip(results, truths, strict=True):
        if not result.value.numel():
            continue
        true = in_double(truth.value)
        error = (in_double(result.value) - true).abs()
        size = max(true.abs().max().item(), floor if result.is_gradient else 0.0)
        if not (error <= _FLOAT32_TOLERANCE * size).all():
            index = first_index(error.isnan() | (error == error.max()))
            yield result.describe(index, f", but {show(true[index].item())} in float64")


_CHECKS: dict[str, Callable[[Probe], Iterator[str]]] = {
    "gradcheck": lambda probe: disagreement(probe, probe.terms, "gradient"),
    "forward mode": _forward_mode,
    "gradgradcheck": _gradgradcheck,
    "float32": _float32,
}


def _check_hard(name: str, probe: Probe) -> Iterator[str]:
    """With all inputs hard at once, and then each alone."""
    everything = range(probe.input_count)
    yield from _wrongly_non_finite(name, probe, everything)
    for i in everything if probe.input_count > 1 else ():
        for failure in _wrongly_non_finite(name, probe, [i]):
            yield f"in {probe.names[i]} alone, {failure}"


def _wrongly_non_finite(name: str, probe: Probe, chosen: Sequence[int]) -> Iterator[str]:
    def hardened(point: list[Tensor]) -> list[Tensor]:
        return [
            _hard_input(name, probe.examples[i], x.dtype) if i in chosen else x
            for i, x in enumerate(point)
        ]

    point = hardened(probe.examples)
    results = probe.results(point)
    if not any(non_finite(result.value).any() for result in results):
        return

    # float64 has nothing wider to be judged by. Its float32 counterpart, which lies as far into
    # that dtype's range, is judged in its place.
    is_double = any(probe.examples[i].real.dtype == torch.float64 for i in chosen)
    judged = hardened(probe.point(torch.float32)) if is_double else point
    truths = probe.results(probe.point(torch.float64, judged))
    for result, truth in zip(results, truths, strict=True):
        value = result.value
        got, true = as_reals(in_double(value)), as_reals(in_double(truth.value))
        overflows = true.abs() > torch.finfo(torch.float32 if is_double else value.dtype).max
        if result.is_gradient:  # a derivative that is infinite even in float64 does not exist
            overflows &= true.isfinite()
        wrong = got.isnan() | (got.isinf() & ~(overflows & (got.sign() == true.sign())))
        wrong = wrong.reshape(*value.shape, 2 if value.is_complex() else 1).any(-1)
        if wrong.any():
            count = f"{int(wrong.sum())} of {wrong.numel()} elements"
            yield f"{result.describe(first_index(wrong))} ({count})"
