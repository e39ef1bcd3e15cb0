"""A change of a matrix, in the bases U and V of its decomposition and back, as real tensors.

With E = Uᴴ·dA·V, a change has up to three parts. A function of A scales each entry of each part by
a real slope.

    hermitian   (E + Eᴴ)/2
    skew        (E − Eᴴ)/2
    outside     (1 − UUᴴ)·dA·V, which has no rows if A is square

V is None for a Hermitian A, which has only the first part.
"""

import torch
from torch import Tensor

from .._core.matmul import matmul

Parts = tuple[Tensor, ...]


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b if a.is_complex() else matmul(a, b)  # autocast leaves complex tensors alone


def adjoint(x: Tensor) -> Tensor:
    """xᴴ, as no conjugate view: under a dispatch mode, an op's own calls would misread one."""
    return x.mH if x.is_conj() else x.conj_physical().mT


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    real = x.real * 0.5
    if not x.is_complex():
        return real, real.mT
    return real.add(x.imag, alpha=0.5), real.sub(x.imag, alpha=0.5).mT


def packed(x: Tensor, sign: int) -> Tensor:
    """(x + sign·xᴴ)/2 as the sum of its real and imaginary parts, which `unpacked` tells apart:
    one is symmetric, and the other antisymmetric."""
    first, second = _halves(x)
    return first.add(second, alpha=sign)


def _joined(first: Tensor, second: Tensor, like: Tensor) -> Tensor:
    real = (first + second.mT).mul_(0.5)
    return torch.complex(real, first - real) if like.is_complex() else real


def unpacked(x: Tensor, sign: int, like: Tensor) -> Tensor:
    return _joined(x, x if sign > 0 else -x, like)


def stacked(x: Tensor) -> Tensor:
    """The real rows, and then the imaginary ones."""
    return torch.cat([x.real, x.imag], -2) if x.is_complex() else x


def unstacked(x: Tensor, like: Tensor) -> Tensor:
    rows = like.shape[-2]
    return torch.complex(x[..., :rows, :], x[..., rows:, :]) if like.is_complex() else x


def is_square(x: Tensor) -> bool:
    return x.shape[-2] == x.shape[-1]


def into_bases(change: Tensor, u: Tensor, v: Tensor | None) -> Parts:
    right = product(change, u if v is None else v)
    inner = product(u.mH, right)
    if v is None:
        return (packed(inner, 1),)
    first, second = _halves(inner)
    parts = first + second, first - second
    if is_square(u):
        return *parts, torch.zeros_like(first[..., :0, :])
    return *parts, stacked(right - product(u, inner))


def out_of_bases(parts: Parts, u: Tensor, v: Tensor | None) -> Tensor:
    """The inverse of `into_bases`, and its adjoint."""
    if v is None:
        return product(product(u, unpacked(parts[0], 1, u)), u.mH)
    inner = _joined(parts[0] + parts[1], parts[0] - parts[1], u)
    if is_square(u):
        return product(product(u, inner), v.mH)
    outside = unstacked(parts[2], u)
    return product(product(u, inner - product(u.mH, outside)) + outside, v.mH)
