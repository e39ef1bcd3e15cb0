"""Every public function, as something that torch's transforms can take: real in, real out."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy
import pytest
import scipy.fft
import scipy.signal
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


def centred(library, x):
    z = torch.complex(x[..., 0], x[..., 1])
    if library is safefft:
        return safefft.fft.fft2(z, centered=True)
    return torch.fft.fftshift(torch.fft.fft2(torch.fft.ifftshift(z, (1, 2))), (1, 2))


def by_matrix(name, ours, owner, *shape):
    """A linear function of the last dimension, beside the matrix of its owner's."""
    matrix = torch.tensor(owner(numpy.eye(shape[-1])))
    return general(
        name,
        lambda m, x: ours(x) if m is safefft else x.to(matrix.dtype) @ matrix.to(x.device),
        *shape,
    )


def convolution(library, x):
    if library is safefft:
        return safefft.signal.fftconvolve(x, x[..., :2].sin())
    pad = torch.nn.functional.pad
    return pad(x, (0, 1)) * x[..., :1].sin() + pad(x, (1, 0)) * x[..., 1:2].sin()


def vector_angle(library, x):
    if library is safefft:
        return safefft.vector_angle(*x.unbind(1))
    a, b = (v / v.square().sum(-1, keepdim=True).sqrt() for v in x.unbind(1))
    return (a * b).sum(-1).acos()


def unwrapped(library, x):
    ramp = 0.2 * x.tanh() + 2 * torch.arange(6, device=x.device)
    return safefft.signal.unwrap(safefft.wrap_phase(ramp)) if library is safefft else ramp


def of_matrices(name, call, rows, columns, is_complex):
    def unpack(library, x):
        return call(library, torch.complex(x[..., 0], x[..., 1]) if is_complex else x)

    shape = (rows, columns, 2) if is_complex else (rows, columns)
    return general(f"{name} {'c' if is_complex else 'r'}", unpack, *shape)


def adjoint(a):
    """vmap cannot take every derivative of a conjugate view."""
    return torch.complex(a.real, -a.imag).mT if a.is_complex() else a.mT


def mapped_eigenvalues(library, a):
    if library is safefft:
        return safefft.linalg.map_eigenvalues(a, torch.sin)
    w, u = torch.linalg.eigh((a + adjoint(a)) / 2)
    return u * w.sin()[..., None, :] @ adjoint(u)


def mapped_singular_values(library, a):
    if library is safefft:
        return safefft.linalg.map_singular_values(a, torch.sin)
    w, u = torch.linalg.eigh(a @ adjoint(a))  # vmap cannot take the backward of a complex svd
    return u * (w.sqrt() / torch.pi).sinc()[..., None, :] @ adjoint(u) @ a


def principal_part(library, a):
    if library is safefft:
        w, u = safefft.linalg.principal_eigh(a, 2)
    else:
        w, u = (x[..., -2:] for x in torch.linalg.eigh((a + adjoint(a)) / 2))
    return u * w[..., None, :] @ adjoint(u)


# Rows that differ only in a number go the same way through every transform.
DISTINCT = {
    (op.name.split()[0], op.inputs, op.name.startswith(("to_polar m", "map_magnitude w"))): op
    for op in OPS[::-1]
}

FUNCTIONS = [
    *map(pointwise, reversed(DISTINCT.values())),
    *map(transform, ["fft", "ifft2", "rfft", "irfft", "rfftn", "irfft2", "hfft", "ihfftn"]),
    general("stft", stft, 9),
    general("istft", istft, 4, 3, 2),
    general("centred", centred, 2, 3, 2),
    *[
        by_matrix(
            f"{name} {type}",
            partial(getattr(safefft.fft, name), type=type),
            partial(getattr(scipy.fft, name), type=type),
            5,
        )
        for name, type in (("dct", 2), ("idct", 1))
    ],
    by_matrix("dctn", partial(safefft.fft.dctn, type=4, dim=-1), partial(scipy.fft.dct, type=4), 4),
    by_matrix("idctn", partial(safefft.fft.idctn, dim=-1), scipy.fft.idct, 4),
    by_matrix("hilbert", safefft.signal.hilbert, scipy.signal.hilbert, 6),
    general("fftconvolve", convolution, 5),
    general("unwrap", unwrapped, 6),
    general("legacy", old_rfft, 5),
    general("vector_norm", lambda library, x: library.linalg.vector_norm(x, dim=-1), 3),
    general("vector_norm 3", lambda library, x: library.linalg.vector_norm(x, 3, -1), 3),
    general("vector_angle", vector_angle, 2, 3),
    general("normalize", lambda library, x: library.nn.functional.normalize(x, dim=-1), 3),
    of_matrices("map_eigenvalues", mapped_eigenvalues, 3, 3, False),
    of_matrices("map_singular_values", mapped_singular_values, 2, 3, True),
    of_matrices("principal_eigh", principal_part, 3, 3, True),
]

each_function = pytest.mark.parametrize("f", FUNCTIONS, ids=lambda f: f.name)


def scalar(function):
    """A loss with curvature, so that second derivatives of linear ops count too."""
    return lambda x: function(x).sin().sum()
