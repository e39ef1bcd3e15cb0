"""Errors against mpmath in units of the last place, for the tests and for docs/accuracy.md."""

import cmath
import functools
import math
import random
from typing import NamedTuple

import mpmath as mp
import torch

from .table import evaluate

DEFAULT_EPS = {torch.float32: 1e-18, torch.float64: 1e-150}
GRADIENT_ULPS = 8
PLAIN_ULPS = 16  # for values and gradients alike, where they are `well_inside` the range


class Reference(NamedTuple):
    inputs: list
    grad: torch.Tensor
    exact: list  # for each element: (result, the size its error is measured against), per output


def draw(rng, kind, dtype, spread):
    """A non-zero number. With `spread` its exponent is uniform over the format, subnormals too."""
    info = torch.finfo(dtype)
    low, high = int(math.log2(info.tiny * info.eps)), math.frexp(info.max)[1] - 1

    def real(exponent):
        exponent = min(max(exponent, low), high)
        return rng.choice((-1, 1)) * math.ldexp(rng.uniform(1, 1.999), exponent)

    exponent = rng.randint(low - 20, high + 20) if spread else rng.randint(-3, 3)
    if kind == "u":  # next to 0, or next to ±1
        x = real(rng.randint(low, -2) if spread else rng.randint(-4, -2))
        return x if rng.random() < 0.5 else math.copysign(1 - max(abs(x) ** 0.2, info.eps), x)
    if kind != "c":
        return abs(real(exponent)) if kind == "p" else real(exponent)
    other = (
        rng.randint(low, high) if spread and rng.random() < 0.2 else exponent - rng.randint(0, 2)
    )
    return complex(*rng.sample([real(exponent), real(other)], 2))


def column(values, dtype):
    is_complex = isinstance(values[0], complex)
    return torch.tensor(values, dtype=dtype.to_complex() if is_complex else dtype)


@functools.cache
def reference(op, dtype, eps, count):
    """Seeded inputs and incoming gradients, a third of them ordinary, with their exact results."""
    rng = random.Random(op.name)
    out = "c" if op.stock(*op.example(1)).is_complex() else "r"
    rows = []
    for i in range(count):
        row = [draw(rng, kind, dtype, op.whole_range and i % 3) for kind in op.inputs + out]
        if op.inputs == "rr" and i % 2:  # two inputs of like size, however extreme
            row[1] = row[0] * rng.uniform(0.6, 1) * rng.choice((-1, 1))
        rows.append(row)
    *inputs, grad = (column(values, dtype) for values in zip(*rows, strict=True))
    if eps is None:
        eps = DEFAULT_EPS[dtype] if op.default_eps else 0
    with mp.workprec(160):
        points = zip(*(map(mp.mpmathify, x.tolist()) for x in (grad, *inputs)), strict=True)
        return Reference(inputs, grad, [exact(op, mp.mpf(eps), *point) for point in points])


def exact(op, eps, grad, *xs):
    value, slopes = op.value(*xs), op.slopes(*xs)
    size, edge = mp.norm([xs[i] for i in op.pole]), eps**op.threshold
    if op.pole and size < edge:
        # The derivative at the point of size eps in the same direction, times |z|/eps.
        moved = [x * edge / size if i in op.pole else x for i, x in enumerate(xs)]
        for i in op.pole:
            slope = op.slopes(*moved)[i]
            slopes[i] = (
                tuple(s * size / edge for s in slope)
                if op.inputs[i] == "c"
                else slope * size / edge
            )
        if op.name == "log_abs":
            value = op.value(*moved)
    results = [(value, max(abs(value), op.logarithm))]
    for slope, kind in zip(slopes, op.inputs, strict=True):
        if kind == "c":
            a, b = slope
            results.append((grad * mp.conj(a) + mp.conj(grad) * b, abs(grad) * (abs(a) + abs(b))))
        else:
            results.append((mp.re(mp.conj(grad) * slope), abs(grad) * abs(slope)))
    return results


def ulps(got, expected, size, dtype):
    """The larger error of the two parts. Past the largest number, infinity is the right answer."""
    info = torch.finfo(dtype)
    beyond = mp.ldexp(1, math.frexp(info.max)[1])
    unit = mp.ldexp(info.eps, mp.frexp(max(size, info.tiny))[1] - 1)
    errors = []
    for a, b in ((got.real, mp.re(expected)), (got.imag, mp.im(expected))):
        if math.isnan(a):
            return math.inf
        a, b = (max(-beyond, min(mp.mpf(x), beyond)) for x in (a, b))
        errors.append(float(abs(a - b) / unit))
    return max(errors)


def well_inside(dtype, *sizes):
    info = torch.finfo(dtype)
    return all(size == 0 or 4 * info.tiny <= size <= info.max / 4 for size in sizes)


def worst(op, dtype, eps, count, function=None, plain=False):
    """The worst (error, inputs) of the value, and of the gradients.

    The `plain` path promises digits only where a result, and for a gradient the derivative too, is
    well inside the range. Elsewhere only NaN counts as an error.
    """
    inputs, grad, expected = reference(op, dtype, eps, count)
    function = function or (functools.partial(op.call, eps=eps) if op.pole else op.call)
    outputs = [x.clone().tolist() for x in evaluate(function, inputs, grad)]
    with mp.workprec(160):

        def error(i, k):
            result, size = expected[i][k]
            derivative = size / abs(mp.mpmathify(grad[i].item())) if k else 1
            is_promised = not plain or well_inside(dtype, size, derivative)
            got = outputs[k][i]
            return ulps(got, result, size, dtype) if is_promised or cmath.isnan(got) else 0

        errors = [[error(i, k) for k in range(len(outputs))] for i in range(count)]

    def peak(values):
        i = max(range(count), key=values.__getitem__)
        return values[i], [x[i].item() for x in (*inputs, grad)]

    return peak([e[0] for e in errors]), peak([max(e[1:]) for e in errors])
