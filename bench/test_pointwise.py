"""Pointwise ops, forward and backward, against the same formulas in stock torch."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

import safefft

from .steps import copy_step, func_step, penalty_step, training_step


class Work(NamedTuple):
    ours: Callable
    stock: Callable
    inputs: str = "c"  # a letter for each: complex, or real and positive

    def data(self, count, dtype=torch.complex64, device="cpu"):
        z = [torch.randn(count, dtype=dtype, device=device) for _ in self.inputs]
        return [v if kind == "c" else v.abs() for v, kind in zip(z, self.inputs, strict=True)]


ROUND_TRIP, ABS_POW = "to_polar, polar", "abs_pow(z, 0.3)"
WORK = {
    "angle": Work(safefft.angle, torch.angle),
    "abs": Work(safefft.abs, torch.abs),
    ROUND_TRIP: Work(
        lambda z: safefft.polar(*safefft.to_polar(z)), lambda z: torch.polar(z.abs(), z.angle())
    ),
    "sgn": Work(safefft.sgn, torch.sgn),
    ABS_POW: Work(lambda z: safefft.abs_pow(z, 0.3), lambda z: z.abs() ** 0.3),
    "compress(z, 0.3)": Work(
        lambda z: safefft.compress(z, 0.3), lambda z: z.abs() ** 0.3 * z.sgn()
    ),
    "log_abs": Work(safefft.log_abs, lambda z: z.abs().clamp_min(1e-18).log()),
    "with_magnitude": Work(safefft.with_magnitude, lambda z, m: torch.polar(m, z.angle()), "cr"),
    "to_polar": Work(safefft.to_polar, lambda z: (z.abs(), z.angle())),
    "polar": Work(safefft.polar, torch.polar, "rr"),
    "modulate": Work(safefft.modulate, lambda z, g, t: z * torch.polar(g, t), "crr"),
}
COMPLEX = {
    "complex sqrt": Work(safefft.sqrt, torch.sqrt),
    "complex exp": Work(safefft.exp, torch.exp),
    "complex log": Work(safefft.log, torch.log),
    "complex div": Work(safefft.div, torch.div, "cc"),
    "complex pow(z, 0.3)": Work(lambda z: safefft.pow(z, 0.3), lambda z: z**0.3),
}
REAL = {
    "atan2": Work(safefft.atan2, torch.atan2, "rr"),
    "hypot": Work(safefft.hypot, torch.hypot, "rr"),
    "sqrt": Work(safefft.sqrt, torch.sqrt, "r"),
    "log": Work(safefft.log, torch.log, "r"),
    "div": Work(safefft.div, torch.div, "rr"),
    "pow(x, 0.3)": Work(lambda x: safefft.pow(x, 0.3), lambda x: x**0.3, "r"),
    "rsqrt": Work(safefft.rsqrt, torch.rsqrt, "r"),
}
OTHERS = {
    "sinc": Work(safefft.sinc, torch.sinc, "r"),
    "pow(x, y)": Work(safefft.pow, torch.pow, "rr"),
}
ALL = WORK | COMPLEX | REAL | OTHERS

# For each power of two elements, the speed-ups to reach.
TARGETS = {
    20: {"abs": 7, "angle": 9, ROUND_TRIP: 9, ABS_POW: 4.5, "complex exp": 5}
    | dict.fromkeys(REAL, 0.9)
    | {"sinc": 1.5, "pow(x, y)": 1},
    10: dict.fromkeys(WORK | COMPLEX, 1.1),
    4: {"angle": 1.2, "polar": 1.1, ABS_POW: 1, "abs": 0.9, "hypot": 0.75, "sqrt": 0.75},
}
PLAIN_TARGETS = {"abs": 0.7, "angle": 0.8, ROUND_TRIP: 0.7, ABS_POW: 0.55, "sqrt": 0.5, "log": 0.5}


def run(compare, title, work, inputs, target):
    ours, stock = training_step(work.ours, *inputs), training_step(work.stock, *inputs)
    compare(title, ours, stock, copy_step(work.ours, *inputs), at_least=target)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("power", TARGETS)
def test_single_precision(compare, name, power):
    run(
        compare, f"{name}, 2^{power}", ALL[name], ALL[name].data(2**power), TARGETS[power].get(name)
    )


@pytest.mark.parametrize("name", WORK)
def test_complex128(compare, name):
    inputs = WORK[name].data(2**20, torch.complex128)
    run(compare, f"{name}, 2^20, double", WORK[name], inputs, None)


@pytest.mark.usefixtures("plain")
@pytest.mark.parametrize("name", [*PLAIN_TARGETS, "div"])
def test_plain_path(compare, name):
    inputs = ALL[name].data(2**18)
    run(compare, f"{name}, 2^18, plain path", ALL[name], inputs, PLAIN_TARGETS.get(name))


@pytest.mark.parametrize("name", ["abs", "angle", ABS_POW])
@pytest.mark.parametrize(
    ("label", "step", "target"),
    [("torch.func.grad", func_step, 2), ("double backward", penalty_step, 1)],
)
def test_differentiated(compare, name, label, step, target):
    (z,) = WORK[name].data(2**18)
    steps = step(WORK[name].ours, z), step(WORK[name].stock, z)
    compare(f"{name}, 2^18, {label}", *steps, at_least=target)


WHOLE = {
    "map_magnitude with tanh": (
        Work(lambda z: safefft.map_magnitude(z, torch.tanh), lambda z: z.sgn() * z.abs().tanh()),
        2.5,
    ),
    "acos": (Work(safefft.acos, lambda x: x.clamp(-1 + 1e-7, 1 - 1e-7).acos(), "u"), 1.2),
    "asin": (Work(safefft.asin, lambda x: x.clamp(-1 + 1e-7, 1 - 1e-7).asin(), "u"), 1.2),
    "complex exprel": (Work(safefft.special.exprel, lambda z: z.expm1() / z), 2),
    "polar(1.0, x)": (Work(lambda x: safefft.polar(1.0, x), lambda x: (1j * x).exp(), "r"), None),
}


@pytest.mark.parametrize("name", WHOLE)
def test_against_what_people_write(compare, name):
    work, target = WHOLE[name]
    inputs = [torch.randn(2**20).sin()] if work.inputs == "u" else work.data(2**20)
    run(compare, f"{name}, 2^20", work, inputs, target)


@pytest.mark.parametrize(("label", "scale"), [("quiet", 1e-6), ("0", 0)])
def test_map_magnitude_near_zero(compare, label, scale):
    work, target = WHOLE["map_magnitude with tanh"]
    (z,) = work.data(2**20)
    z[::5] *= scale
    run(compare, f"map_magnitude with tanh, 2^20, a fifth {label}", work, [z], target)


def test_map_magnitude_with_a_parameter(compare):
    work = Work(
        lambda z, t: safefft.map_magnitude(z, lambda r: (r - t).relu()),
        lambda z, t: z.sgn() * (z.abs() - t).relu(),
    )
    inputs = [*work.data(2**20), torch.tensor(0.3)]
    run(compare, "map_magnitude with a learned threshold, 2^20", work, inputs, None)


@pytest.mark.parametrize("name", ["abs", "angle", "to_polar, polar", "compress(z, 0.3)"])
@pytest.mark.parametrize(("label", "scale"), [("subnormal", 1e-41), ("zero", 0)])
def test_hard_data(compare, name, label, scale):
    """The floor is the same op on ordinary data."""
    (z,) = WORK[name].data(2**20)
    hard, ordinary = (training_step(WORK[name].ours, x) for x in (z * scale, z))
    compare(f"{name}, {label} against ordinary", hard, floor=ordinary, within=3.5)


@pytest.mark.parametrize("name", ["abs", "angle", "to_polar, polar"])
def test_two_threads(compare, name):
    """The peer is the same op on one thread."""

    def on(threads, step):
        return lambda: (torch.set_num_threads(threads), step())

    inputs = WORK[name].data(2**22)
    step, copy = training_step(WORK[name].ours, *inputs), copy_step(WORK[name].ours, *inputs)
    title = f"{name}, 2^22, 2 threads against 1"
    compare(title, on(2, step), on(1, step), on(2, copy), at_least=1.5, within=1)


def test_polar_block(compare):
    """The floor is the same step with its FFTs alone."""
    x = torch.randn(8, 3, 224, 224)
    work = WORK["to_polar, polar"]

    def block(library, middle):
        return training_step(lambda x: library.fft.ifft2(middle(library.fft.fft2(x))), x)

    steps = block(safefft, work.ours), block(torch, work.stock), block(torch, lambda z: z)
    compare("fft2, to_polar, polar, ifft2, 8×3×224×224", *steps, at_least=3, within=1.4)
