"""Pointwise ops, forward and backward, against the same formulas in stock torch."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

import safefft

from .steps import copy_step, training_step


class Work(NamedTuple):
    ours: Callable
    stock: Callable
    inputs: str = "c"  # a letter for each: complex, or real and positive
    target: float | None = 5

    def data(self, count, dtype=torch.complex64, device="cpu"):
        z = [torch.randn(count, dtype=dtype, device=device) for _ in self.inputs]
        return [v if kind == "c" else v.abs() for v, kind in zip(z, self.inputs, strict=True)]


WORK = {
    "angle": Work(safefft.angle, torch.angle, target=8),
    "abs": Work(safefft.abs, torch.abs),
    "to_polar, polar": Work(
        lambda z: safefft.polar(*safefft.to_polar(z)),
        lambda z: torch.polar(z.abs(), z.angle()),
        target=9,
    ),
    "sgn": Work(safefft.sgn, torch.sgn),
    "abs_pow(z, 0.3)": Work(lambda z: safefft.abs_pow(z, 0.3), lambda z: z.abs() ** 0.3),
    "compress(z, 0.3)": Work(
        lambda z: safefft.compress(z, 0.3), lambda z: z.abs() ** 0.3 * z.sgn()
    ),
    "log_abs": Work(safefft.log_abs, lambda z: z.abs().clamp_min(1e-12).log()),
    "atan2": Work(safefft.atan2, torch.atan2, "rr"),
    "with_magnitude": Work(safefft.with_magnitude, lambda z, m: torch.polar(m, z.angle()), "cr"),
    "to_polar": Work(safefft.to_polar, lambda z: (z.abs(), z.angle()), "c", None),
    "polar": Work(safefft.polar, torch.polar, "rr", None),
    "hypot": Work(safefft.hypot, torch.hypot, "rr", None),
    "modulate": Work(safefft.modulate, lambda z, g, t: z * torch.polar(g, t), "crr", None),
}


def run(compare, title, work, inputs, target):
    ours, stock = training_step(work.ours, *inputs), training_step(work.stock, *inputs)
    compare(title, ours, stock, copy_step(work.ours, *inputs), at_least=target)


@pytest.mark.parametrize("name", WORK)
def test_complex64(compare, name):
    run(compare, f"{name}, 2^20", WORK[name], WORK[name].data(2**20), WORK[name].target)


@pytest.mark.parametrize("name", WORK)
def test_complex128(compare, name):
    inputs = WORK[name].data(2**20, torch.complex128)
    run(compare, f"{name}, 2^20, double", WORK[name], inputs, WORK[name].target and 2)


@pytest.mark.parametrize("name", WORK)
@pytest.mark.parametrize(("power", "target"), [(14, 1.5), (10, 0.6)])
def test_small(compare, name, power, target):
    run(compare, f"{name}, 2^{power}", WORK[name], WORK[name].data(2**power), target)


@pytest.mark.parametrize("name", ["abs", "angle", "to_polar, polar", "compress(z, 0.3)"])
@pytest.mark.parametrize(("label", "scale"), [("subnormal", 1e-41), ("zero", 0)])
def test_hard_data(compare, name, label, scale):
    """The floor is the same op on ordinary data."""
    (z,) = WORK[name].data(2**20)
    hard, ordinary = (training_step(WORK[name].ours, x) for x in (z * scale, z))
    compare(f"{name}, {label} against ordinary", hard, floor=ordinary, within=2)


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
