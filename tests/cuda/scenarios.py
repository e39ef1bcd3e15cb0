"""Calls that between them launch every CUDA kernel, by each of its paths."""

import functools
import math
import re

import torch

import safefft
from safefft._native.cuda import kernels as cuda
from safefft._native.interface import Gpu
from safefft.linalg import vector_norm
from safefft.nn.functional import normalize

from ..nn.catalog import LOSSES
from ..table import OPS, penalty
from .scenario import CPU, Scenario, as_on_a_gpu
from .sweeps import SWEEPS, of_size, off_the_ends

H100 = Gpu(132, 228 * 1024)


def pointwise(op, dtype, view=lambda x: x):
    def inputs():
        values = op.example(4300)  # whole tiles, and a ragged end
        narrow = torch.complex32 if dtype == torch.bfloat16 else dtype.to_complex()
        return [view(x.to(narrow if x.is_complex() else dtype)) for x in values]

    return Scenario(op.call, inputs)


def round_trip(samples, dtype, block=2**19, **options):
    def function(x):
        window = 0.3 + torch.hann_window(37, dtype=dtype)
        spectrum = safefft.stft(x[:, None, ::2], 37, 10, window=window, **options)
        return safefft.istft(spectrum * (1 + 2j), 37, 10, window=window, length=samples)

    return Scenario(function, lambda: [torch.randn(3, 2 * samples, dtype=dtype)], block)


def loss(name, dtype):
    def function(x, y):
        if name == "PhaseLoss, by blocks":
            x, y = off_the_ends(x, 26), off_the_ends(y, 26)
        return LOSSES[name].call(LOSSES[name].build(), x, y)

    return Scenario(function, lambda: list(torch.randn(2, 2, 900, dtype=dtype)))


def vectors(shape, dtype):
    """The first are too long for their squares, and the second are 0."""
    x = torch.randn(shape, dtype=dtype)
    x[0] *= 1e30 if shape[0] == 3 else 1
    x[1] = 0 if shape[0] == 5 else x[1]
    return x


NORMS = [
    *[
        (function, 2, shape, torch.float32)
        for function in (vector_norm, normalize)
        for shape in ((5, 3, 9), (301, 3), (3, 100, 2), (3, 2000), (2, 700, 20), (5, 17000))
    ],
    (vector_norm, 1, (5, 17000), torch.complex64),
    (normalize, 3, (3, 2000), torch.bfloat16),
    (vector_norm, -math.inf, (2, 700, 20), torch.float64),
    (normalize, 1.5, (3, 2000), torch.float32),
    (vector_norm, 0.3, (301, 2), torch.float32),
]
PAIRS_LENGTHS = [[[500, 9], [300, 500], [0, 77]]] * 2

VIEWS = {
    "dense": lambda x: x,
    "misaligned": lambda x: x[1:],
    "strided": lambda x: x.view(10, 43, 10).permute(1, 2, 0)[::2, :, 1:],
    "constant": lambda x: x[7].expand(4300),
}
BY_NAME = {op.name: op for op in OPS}

SCENARIOS = {
    **{
        f"{op.name} {layout}": pointwise(op, torch.float32, view)
        for op in OPS
        for layout, view in VIEWS.items()
    },
    **{f"{op.name} double": pointwise(op, torch.float64) for op in OPS},
    **{
        f"{name} {dtype}": pointwise(BY_NAME[name], dtype)
        for name in ("abs", "atan2", "with_magnitude")
        for dtype in (torch.float16, torch.bfloat16)
    },
    "log_abs at float16's floor": Scenario(
        safefft.log_abs, lambda: [(torch.randn(4300) * torch.logspace(-9, 1, 4300)).half()]
    ),
    "normalize under float16's taper": Scenario(
        safefft.nn.functional.normalize,
        lambda: [(torch.randn(40, 7) * torch.logspace(-6, 0, 40)[:, None]).half()],
    ),
    **{
        f"second derivative {name} {dtype}": Scenario(
            functools.partial(penalty, function), pointwise(BY_NAME[name], dtype).inputs
        )
        for name, function in {
            "angle": safefft.angle,
            "div rr": lambda a, b: safefft.div(a, b.detach()) * b,
            "div cc": lambda a, b: safefft.div(a, b.detach()) * b,
        }.items()
        for dtype in (torch.float32, torch.float64)
    },
    **{
        f"tapered log {dtype}": Scenario(
            functools.partial(safefft.log, eps=1.0), pointwise(BY_NAME["log p"], dtype).inputs
        )
        for dtype in (torch.float32, torch.float64)
    },
    **{
        f"a learned gain {dtype}": Scenario(
            lambda z, gain: safefft.map_magnitude(z, lambda r: (gain * r).tanh()),
            lambda dtype=dtype: [torch.randn(900, dtype=d) for d in (dtype.to_complex(), dtype)],
        )
        for dtype in (torch.float32, torch.float64)
    },
    **{
        f"mod_relu {dtype}": Scenario(
            safefft.nn.functional.mod_relu,
            lambda dtype=dtype: [
                torch.randn(4, 30, 50, dtype=dtype.to_complex()),
                torch.randn(30, dtype=dtype),
            ],
        )
        for dtype in (torch.float32, torch.float64)
    },
    "eps for each row": Scenario(
        lambda z: safefft.angle(z, eps=torch.arange(3.0)[:, None]),
        lambda: BY_NAME["angle"].example(3, 900, dtype=torch.float32),
    ),
    "huge angles": Scenario(safefft.polar, lambda: [torch.ones(2100), torch.logspace(0, 30, 2100)]),
    **{
        f"stft {mode} {samples} {block}": round_trip(
            samples, torch.float64, block, pad_mode=mode, pad_end=samples < 10
        )
        for mode in ("reflect", "constant", "replicate", "circular")
        for samples in (1, 7, 400)
        for block in (2**19, 2000)
    },
    **{
        f"irfft {dim} {dtype}": Scenario(
            functools.partial(safefft.fft.irfft, n=length, dim=dim),
            lambda dtype=dtype: [torch.randn(3, 4, 5, 6, dtype=dtype)],
        )
        for dim, length in ((1, 6), (3, 11))
        for dtype in (torch.complex64, torch.complex128)
    },
    **{
        f"lines {name} {shape} {options}": Scenario(
            functools.partial(getattr(safefft.fft, name), **options),
            lambda shape=shape: [torch.randn(shape)],
        )
        for name, shape, options in [
            ("rfft", (37, 50), {"n": 64, "chop": True}),
            ("hfft", (3, 40, 5), {"n": 64, "dim": 1}),
            ("rfft2", (3, 320, 64), {"chop": True}),
            ("dctn", (3, 64, 64), {"dim": (1, 2)}),
        ]
    },
    **{
        f"loss by blocks of {block}, {options}": Scenario(
            lambda x, options=options, lengths=lengths: safefft.nn.MultiResolutionSTFTLoss(
                [32, 21], [8, 5], [32, 17], **options
            )(x * (torch.arange(300) < 200), x.detach().flip(0).sin(), lengths),
            lambda: [torch.randn(3, 300, dtype=torch.float64)],
            block,
        )
        for block in (2**19, 2**14, 2000)
        for options, lengths in (({}, None), ({"w_sc": 0, "w_lin_mag": 1}, [300, 111, 250]))
    },
    "loss about the floor, beside a loud clip": Scenario(
        lambda x: safefft.nn.STFTLoss(128, 32, 128, w_lin_mag=1e-140, floor=4)(
            x, x.detach().flip(1)
        ),
        lambda: [
            torch.randn(3, 900, dtype=torch.float64)
            * torch.linspace(0.2, 2, 900)
            * torch.tensor([[1], [1e140], [1e141]], dtype=torch.float64)
        ],
    ),
    **{
        f"{function.__name__} {ord} {shape} {dtype}": Scenario(
            lambda x, function=function, ord=ord: function(x, ord, 1),
            lambda shape=shape, dtype=dtype: [vectors(shape, dtype)],
        )
        for function, ord, shape, dtype in NORMS
    },
    **{
        f"vector_angle {shape} {dtype}": Scenario(
            functools.partial(safefft.vector_angle, dim=1),
            lambda shape=shape, dtype=dtype: [vectors(shape, dtype), vectors(shape, dtype).flip(0)],
        )
        for shape, dtype in (((301, 3), torch.float32), ((5, 700, 20), torch.complex64))
    },
    "ratios, a table": Scenario(
        lambda x, y: safefft.nn.SISDRLoss(reduction="clip", sdr_max=20)(x, y, PAIRS_LENGTHS),
        lambda: [torch.randn(2, 3, 1, 500), torch.randn(2, 1, 2, 500)],
    ),
    "ratios, in pieces": Scenario(
        lambda x: safefft.nn.SISDRLoss()(x, x.detach().sin() + 1, [20000, 0, 7000]),
        lambda: [vectors((3, 20000), torch.float32)[[1, 2, 1]]],
    ),
    **{
        f"decibels {dtype}": Scenario(
            safefft.nn.AmplitudeToDB(top_db=5),
            lambda dtype=dtype: [torch.rand(2, 1, 9, 500, dtype=dtype)],
        )
        for dtype in (torch.float32, torch.float64)
    },
    "decibels over a learned floor": Scenario(
        lambda x, low: safefft.nn.functional.amplitude_to_DB(x, 10, low, 0),
        lambda: [torch.rand(9, 500), torch.tensor(0.3)],
    ),
    "stft float": round_trip(400, torch.float32),
    **{f"sweep {name}": scenario for name, scenario in SWEEPS.items()},
    **{
        f"loss {name} {dtype}": loss(name, dtype)
        for name in LOSSES
        for dtype in (torch.float32, torch.float64)
    },
}

# Each kernel with a loop of its own, and each way through a pointwise one.
QUICK = [
    *[name for name in SCENARIOS if name.startswith(("sweep", "stft", "irfft", "angle"))],
    *[name for name in SCENARIOS if re.match(r"(normalize 2|vector_angle|ratios)", name)],
    "atan2 torch.float16",
    "huge angles",
]


class Untried(cuda.CudaKernels):
    """Kernels that are trusted with no trial, since their results are garbage."""

    def __init__(self, driver=None):
        super().__init__("untried", CPU, None, driver, lambda: 0, H100)
        self.calls = {}  # by C++ type; None for a pointwise kernel

    def _try(self, bodies, *_):
        self.calls |= bodies
        for body in bodies:
            self.tried[body] = self._load(body, b"", (1, 0)) if self._driver else lambda *_: None


def calls_of(scenarios):
    """For the C++ type of each kernel that they launch, a call of it."""
    with as_on_a_gpu(Untried()) as recorder, CPU:
        for scenario in scenarios:
            scenario.run()
    return dict(sorted(recorder.calls.items()))


@functools.cache
def calls():
    return calls_of(SCENARIOS.values())


def sweeps_of_size(size):
    return {body: call for body, call in calls_of(of_size(size)).items() if "Sweeper" in body}


def definitions(calls):
    """C++ with the kernel k0, k1, … of each."""
    return "".join(cuda.definition_of(*each, f"k{i}") for i, each in enumerate(calls.items()))
