"""The one table of pointwise ops. A row here gets every accuracy, gradient and backend test.

Oracles are calculus, written for mpmath. `slopes` gives, for each input, the Wirtinger pair
(∂f/∂z, ∂f/∂z̄) if it is complex and ∂f/∂x if it is real.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import pytest
import torch

import safefft


@dataclass(frozen=True)
class Op:
    name: str  # the export, then what is special about the row
    call: Callable  # takes the inputs, and eps= if there is a pole
    stock: Callable  # the same in torch
    inputs: str  # a letter each: complex, real, positive, or within the unit interval
    value: Callable
    slopes: Callable
    pole: tuple = ()  # the inputs that are the point whose size is compared with eps
    threshold: int = 1  # the power of eps under which it tapers
    default_eps: bool = True  # or else 0
    ulps: float = 4
    logarithm: bool = False  # measured against max(|result|, 1)
    whole_range: bool = True  # or else it has torch's accuracy, and only at ordinary sizes
    torchs_value: bool = (
        True  # if not `whole_range`, it is held to torch's error, and else to `ulps`
    )
    kernels: bool = True  # or else it is plain torch on every backend

    def has_kernels(self, dtype):
        """In float64, past a power of 4, the native backend runs the plain formulas too."""
        is_steep = self.name.startswith(("abs_pow 9.7", "pow 12"))
        return self.kernels and not (is_steep and dtype == torch.float64)

    def example(self, *shape, dtype=torch.float64):
        """Inputs of ordinary size, away from poles, kinks and cuts."""

        def one(kind):
            size = 0.5 + torch.rand(shape, dtype=dtype)
            if kind == "c":
                return torch.polar(size, 5.6 * torch.rand(shape, dtype=dtype) - 2.8)
            size = size / 2 if kind == "u" else size
            return size if kind == "p" else size * torch.randn(shape, dtype=dtype).sign()

        return [one(kind) for kind in self.inputs]


def unit(z):
    return z / abs(z)


def radial(z, slope):
    """The slopes of a function of |z|."""
    return slope * mp.conj(unit(z)) / 2, slope * unit(z) / 2


def turning(z, slope):
    """The slopes of a function of angle(z)."""
    return slope / (2j * z), -slope / (2j * mp.conj(z))


def abs_pow(p):
    return Op(
        f"abs_pow {p:.3g}",
        lambda z, **k: safefft.abs_pow(z, p, **k),
        lambda z: z.abs() ** p,
        "c",
        lambda z: abs(z) ** p,
        lambda z: [radial(z, p * abs(z) ** p / abs(z))],
        pole=(0,) if p < 1 else (),
    )


def compress(p, kind="c"):
    def slopes(z):
        gain, q = abs(z) ** p / abs(z), mp.mpf(p)
        return [
            ((q + 1) / 2 * gain, (q - 1) / 2 * gain * unit(z) ** 2) if kind == "c" else q * gain
        ]

    return Op(
        f"compress {p:.3g} {kind}",
        lambda z, **k: safefft.compress(z, p, **k),
        lambda z: z.abs() ** p * z.sgn(),
        kind,
        lambda z: abs(z) ** p * unit(z),
        slopes,
        pole=(0,) if p < 1 else (),
    )


def holomorphic(name, call, stock, inputs, value, slopes, **options):
    def paired(*xs):
        return [(s, 0) if kind == "c" else s for s, kind in zip(slopes(*xs), inputs, strict=True)]

    return Op(f"{name} {inputs}", call, stock, inputs, value, paired, **options)


def power(p, kind):
    return holomorphic(
        f"pow {p}",
        lambda x, **k: safefft.pow(x, p, **k),
        lambda x: x**p,
        kind,
        lambda x: x**p,
        lambda x: [p * x**p / x],
        pole=(0,) if p < 1 else (),
        threshold=2 if p > 0 else 1,
        default_eps=p > 0,
        whole_range=kind != "c",
    )


def softened(z):
    """The slopes of asinh(|z|)·sgn(z)."""
    along, across = 1 / mp.hypot(1, abs(z)), mp.asinh(abs(z)) / abs(z)
    return [((along + across) / 2, (along - across) / 2 * unit(z) ** 2)]


def wrapped(x):
    return mp.atan2(mp.sin(x), mp.cos(x))


def bent(r):
    return torch.view_as_complex(torch.stack([r.asinh(), r / 2], -1))  # which torch 2.10 can shard


# fmt: off
OPS = [
    Op("abs", safefft.abs, torch.abs, "c", abs, lambda z: [radial(z, 1)], ulps=2.5),
    Op("abs r", safefft.abs, torch.abs, "r", abs, lambda x: [mp.sign(x)], ulps=0),
    Op("hypot", safefft.hypot, torch.hypot, "rr", mp.hypot,
       lambda x, y: [x / mp.hypot(x, y), y / mp.hypot(x, y)], ulps=2.5),
    Op("angle", safefft.angle, torch.angle, "c", mp.arg, lambda z: [turning(z, 1)],
       pole=(0,), ulps=2.5),
    Op("angle r", safefft.angle, torch.angle, "r", mp.arg, lambda x: [0], ulps=0.5),
    Op("atan2", safefft.atan2, torch.atan2, "rr", mp.atan2,
       lambda y, x: [x / (x * x + y * y), -y / (x * x + y * y)], pole=(0, 1), ulps=2.5),
    Op("sgn", safefft.sgn, torch.sgn, "c", unit, lambda z: [turning(z, 1j * unit(z))], pole=(0,)),
    Op("sgn r", safefft.sgn, torch.sgn, "r", mp.sign, lambda x: [0], ulps=0),
    Op("polar", safefft.polar, torch.polar, "pr", lambda r, t: r * mp.expj(t),
       lambda r, t: [mp.expj(t), 1j * r * mp.expj(t)]),
    Op("to_polar magnitude", lambda z: safefft.to_polar(z).magnitude, torch.abs, "c", abs,
       lambda z: [radial(z, 1)], ulps=2.5),
    Op("to_polar phase", lambda z, **k: safefft.to_polar(z, **k).phase, torch.angle, "c", mp.arg,
       lambda z: [turning(z, 1)], pole=(0,), ulps=2.5),
    Op("modulate", safefft.modulate, lambda z, g, t: z * g * torch.exp(1j * t), "crr",
       lambda z, g, t: z * g * mp.expj(t),
       lambda z, g, t: [(g * mp.expj(t), 0), z * mp.expj(t), 1j * z * g * mp.expj(t)]),
    Op("modulate ccr", safefft.modulate, lambda z, g, t: z * g * torch.exp(1j * t), "ccr",
       lambda z, g, t: z * g * mp.expj(t),
       lambda z, g, t: [(g * mp.expj(t), 0), (z * mp.expj(t), 0), 1j * z * g * mp.expj(t)]),
    Op("with_magnitude", safefft.with_magnitude, lambda z, m: m * torch.exp(1j * z.angle()), "cr",
       lambda z, m: m * unit(z), lambda z, m: [turning(z, 1j * m * unit(z)), unit(z)], pole=(0,)),
    *[abs_pow(p) for p in (0.3, 1, 2, 1 / 0.3, 9.7)],
    *[compress(p) for p in (0.3, 1 / 0.3)],
    compress(0.3, "r"),
    Op("log_abs", lambda z, eps=None: safefft.log_abs(z, eps), lambda z: z.abs().log(), "c",
       lambda z: mp.log(abs(z)), lambda z: [radial(z, 1 / abs(z))], pole=(0,), logarithm=True),
    Op("wrap_phase", safefft.wrap_phase, lambda x: x - 2 * torch.pi * (x / (2 * torch.pi)).round(),
       "r", wrapped, lambda x: [1]),
    *[holomorphic("sqrt", safefft.sqrt, torch.sqrt, kind, mp.sqrt, lambda x: [0.5 / mp.sqrt(x)],
                  pole=(0,), threshold=2) for kind in "pc"],
    *[holomorphic("log", safefft.log, torch.log, kind, mp.log, lambda x: [1 / x],
                  pole=(0,), default_eps=kind == "c", logarithm=True) for kind in "pc"],
    *[holomorphic(f"log{base}", getattr(safefft, f"log{base}"), getattr(torch, f"log{base}"), kind,
                  lambda x, b=base: mp.log(x, b), lambda x, b=base: [1 / (x * mp.log(b))],
                  pole=(0,), default_eps=kind == "c", logarithm=True)
      for base, kind in ((2, "p"), (10, "p"), (10, "c"))],
    *[holomorphic("reciprocal", safefft.reciprocal, torch.reciprocal, kind, lambda x: 1 / x,
                  lambda x: [-1 / x**2], pole=(0,), default_eps=kind == "c") for kind in "rc"],
    *[holomorphic("rsqrt", safefft.rsqrt, torch.rsqrt, kind, lambda x: 1 / mp.sqrt(x),
                  lambda x: [-0.5 / (x * mp.sqrt(x))], pole=(0,), default_eps=kind == "c")
      for kind in "pc"],
    *[holomorphic("sinc", safefft.sinc, torch.sinc, kind, mp.sincpi,
                  lambda x: [(mp.cospi(x) - mp.sincpi(x)) / x], whole_range=False)
      for kind in "rc"],
    holomorphic("asin", safefft.asin, torch.asin, "u", mp.asin, lambda x: [1 / mp.sqrt(1 - x * x)]),
    holomorphic("acos", safefft.acos, torch.acos, "u", mp.acos,
                lambda x: [-1 / mp.sqrt(1 - x * x)]),
    holomorphic("exp", safefft.exp, torch.exp, "c", mp.exp, lambda z: [mp.exp(z)],
                whole_range=False, torchs_value=False),
    holomorphic("sigmoid", safefft.sigmoid, torch.sigmoid, "c", mp.sigmoid,
                lambda z: [mp.sigmoid(z) * mp.sigmoid(-z)], whole_range=False),
    *[holomorphic("exprel", safefft.special.exprel, lambda z: z.expm1() / z, kind,
                  lambda z: mp.expm1(z) / z, lambda z: [(mp.exp(z) - mp.expm1(z) / z) / z],
                  whole_range=False, torchs_value=False) for kind in "rc"],
    Op("map_magnitude", lambda z: safefft.map_magnitude(z, torch.asinh),
       lambda z: z.sgn() * z.abs().asinh(), "c", lambda z: mp.asinh(abs(z)) * unit(z), softened,
       whole_range=False, torchs_value=False),
    Op("map_magnitude with complex f", lambda z: safefft.map_magnitude(z, bent),
       lambda z: z.sgn() * bent(z.abs()), "c", lambda z: mp.asinh(abs(z)) * unit(z) + 0.5j * z,
       lambda z: [(softened(z)[0][0] + 0.5j, softened(z)[0][1])], whole_range=False,
       torchs_value=False),
    *[holomorphic("div", safefft.div, torch.div, kinds, lambda a, b: a / b,
                  lambda a, b: [1 / b, -a / b**2], pole=(1,), default_eps=kinds != "rr")
      for kinds in ("rr", "cr", "cc")],
    *[power(*row) for row in [(0.3, "p"), (-0.7, "p"), (2.5, "p"), (3, "r"), (-2, "r"), (12, "r"),
                              (0.3, "c"), (-1.5, "c"), (2, "c"), (3, "c"), (2, "r")]],
    *[holomorphic("pow", lambda x, y: safefft.pow(x, y, eps=0), torch.pow, kinds,
                  lambda x, y: x**y, lambda x, y: [y * x**y / x, x**y * mp.log(x)],
                  whole_range=False) for kinds in ("pr", "cc")],
]
# fmt: on

each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
each_guarded_op = pytest.mark.parametrize("op", [op for op in OPS if op.pole], ids=lambda o: o.name)


def evaluate(function, inputs, grad=None):
    """The value and the gradient of each input; by default for an incoming gradient of ones."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    value = function(*leaves)
    grad = torch.ones_like(value) if grad is None else grad
    return value.detach(), *torch.autograd.grad(value, leaves, grad)


def penalty(function, x, *others):
    """The gradient by x, in a form that can be differentiated again."""
    x = x if x.requires_grad else x.detach().requires_grad_()
    value = function(x, *others)
    return torch.autograd.grad(value, x, value.cos(), create_graph=True)[0]
