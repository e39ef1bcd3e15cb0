"""Vectors in plain torch, scaled by powers of two so that their squares stay in range."""

import math

import torch
from torch import Tensor

from .._pointwise.pair import Pair

Dims = tuple[int, ...]


def exponent_of(x: Tensor) -> Tensor:
    """log2|x|, rounded towards zero; 0 where that is not finite."""
    # The integer also cuts the graph, where `detach` would fail on batched gradients.
    return x.abs().log2().nan_to_num(0.0, 0.0, 0.0).to(torch.int32).to(x.dtype)


def two_to(exponent: Tensor) -> tuple[Tensor, Tensor]:
    """2^exponent as two factors, which reach from the subnormals to infinity; one would not."""
    limit = -2 * math.log2(torch.finfo(exponent.dtype).tiny)
    exponent = exponent.clamp(-limit, limit)
    half = (exponent / 2).round()
    return half.exp2(), (exponent - half).exp2()


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """x·2^exponent, real or complex."""
    a, b = two_to(exponent)
    return (Pair.of(x) * a * b).tensor() if x.is_complex() else x * a * b


def over(x: Tensor, divisor: Tensor) -> Tensor:
    """As in torch, −1 − 0i goes to the upper side of the logarithm's cut."""
    if not x.is_complex():
        return x / divisor
    return (Pair.of(x) / divisor).map(lambda part: part + 0.0).tensor()


def inner(a: Tensor, b: Tensor, dims: Dims) -> Tensor:
    return (Pair.of(a).dot(Pair.of(b)) if a.is_complex() else a * b).sum(dims, keepdim=True)


def extreme(sizes: Tensor, ord: float, dims: Dims) -> Tensor:
    """The size that dominates each vector's norm."""
    return sizes.amax(dims, keepdim=True) if ord > 0 else sizes.amin(dims, keepdim=True)


def rescaled(x: Tensor, ord: float, dims: Dims) -> tuple[Tensor, Tensor]:
    """x/2^k and k, such that the element that dominates each vector's norm is near 1."""
    sizes = Pair.of(x).larger_part() if x.is_complex() else x.abs()
    exponent = exponent_of(extreme(sizes, ord, dims))
    return ldexp(x, -exponent), exponent
