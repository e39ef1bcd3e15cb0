"""Every public function, as something that torch's transforms can take: real in, real out."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

import safefft

from ..table import OPS


class Function(NamedTuple):
    name: str
    ours: Callable
    stock: Callable  # the same in torch, which is right on the example
    example: Callable  # of a batch size; the batch is dimension 0


def real(y):
    return torch.stack([y.real, y.imag], -1) if y.is_complex() else y


def pointwise(op):
    def unpack(x):
        return [
            torch.complex(x[..., i, 0], x[..., i, 1]) if kind == "c" else x[..., i, 0]
            for i, kind in enumerate(op.inputs)
        ]

    def example(batch):
        return torch.stack([real(x.cdouble()) for x in op.example(batch)], 1)

    calls = [lambda x, f=f: real(f(*unpack(x))) for f in (op.call, op.stock)]
    return Function(op.name, *calls, example)


def general(name, call, *shape):
    calls = [lambda x, library=library: real(call(library, x)) for library in (safefft, torch)]
    return Function(name, *calls, lambda batch: torch.randn(batch, *shape, dtype=torch.float64))


def transform(name):
    def call(library, x):
        x = x[..., 0] if name.startswith(("rfft", "ihfft")) else torch.complex(x[..., 0], x[..., 1])
        if name == "hfft" and library is torch:  # vmap cannot take the backward of torch's own
            return torch.fft.irfft(torch.complex(x.real, -x.imag), norm="forward")
        return getattr(library.fft, name)(x, dim=(-2, -1) if name[-1] in "2n" else -1)

    return general(name, call, 2, 3, 2)


def window(x):
    return 0.5 + torch.arange(6, dtype=x.dtype, device=x.device).sin() ** 2


def stft(library, x):
    return library.stft(x, 6, 2, window=window(x), return_complex=True)


def istft(library, x):
    return library.istft(torch.complex(x[..., 0], x[..., 1]), 6, 2, window=window(x))


def old_rfft(library, x):
    return safefft.legacy.rfft(x, 1) if library is safefft else torch.fft.rfft(x)


# Rows that differ only in a number go the same way through every transform.
DISTINCT = {
    (op.name.split()[0], op.inputs, op.name.startswith("to_polar m")): op for op in OPS[::-1]
}

FUNCTIONS = [
    *map(pointwise, reversed(DISTINCT.values())),
    *map(transform, ["fft", "ifft2", "rfft", "irfft", "rfftn", "irfft2", "hfft", "ihfftn"]),
    general("stft", stft, 9),
    general("istft", istft, 4, 3, 2),
    general("legacy", old_rfft, 5),
    general("vector_norm", lambda library, x: library.linalg.vector_norm(x, dim=-1), 3),
    general("vector_norm 3", lambda library, x: library.linalg.vector_norm(x, 3, -1), 3),
    general("normalize", lambda library, x: library.nn.functional.normalize(x, dim=-1), 3),
]

each_function = pytest.mark.parametrize("f", FUNCTIONS, ids=lambda f: f.name)


def scalar(function):
    """A loss with curvature, so that second derivatives of linear ops count too."""
    return lambda x: function(x).sin().sum()
