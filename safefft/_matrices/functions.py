"""The public functions of matrices."""

import math

import torch
from torch import Tensor

from .._core.arguments import REAL, converted, integer, tensor, widened
from .._core.context import may_be_differentiated
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.public import public
from .bases import is_square
from .chords import along, along_singular_values, between_pairs
from .curvature import curvature
from .operators import compose, eigh, largest, refuse, scale_change, svd
from .slopes import Elementwise, Points, batch_first_again, pairs_of, points_of


def _matrices(op: str, A: Tensor, *, square: bool) -> Tensor:
    a = tensor(op, "A", A)
    if a.ndim < 2 or (square and not is_square(a)):
        kind = "a square matrix" if square else "a matrix"
        raise ArgumentError(f"{op}: A must be {kind} or a batch of them, got {tuple(a.shape)}")
    return a


def _checked(op: str, f: Elementwise) -> Elementwise:
    if not callable(f):
        raise ArgumentTypeError(f"{op}: f must be callable, got {type(f).__name__}")

    def call(x: Tensor) -> Tensor:
        y = tensor(op, "the result of f", f(x.clone()), real=True)  # f may work in place
        if y.shape != x.shape:
            raise ArgumentError(
                f"{op}: f must be elementwise, but it changed the shape {tuple(x.shape)} "
                f"to {tuple(y.shape)}"
            )
        return converted(y, x.dtype)

    return call


def _mapped(op: str, f: Elementwise, values: Tensor) -> Tensor:
    """f(values), or an error if half of the results follow a change in the other half."""
    mapped, n = f(values), values.shape[-1]
    rows = torch.arange(math.prod(values.shape[:-1]), device=values.device)
    is_even = ((rows[:, None] + torch.arange(n, device=values.device)) % 2 == 0).view(values.shape)
    others = values + (values == 0)
    evens = f(torch.where(is_even, values, others * 2))
    odds = f(torch.where(is_even, others / 2, values))
    shift = (torch.where(is_even, evens, odds) - mapped).detach()
    is_coupled = shift.abs() > 64 * torch.finfo(values.dtype).eps * mapped.detach().abs()
    message = (
        f"{op}: f must be elementwise, but its result for one value depends on the others. Take "
        "what they share, such as their sum, from A, and use it in f as a parameter"
    )
    return mapped + refuse.apply(shift, is_coupled, 0, message)


def _no_third_derivative(op: str, x: Tensor) -> Tensor:
    """Zeros, to add to a series that ends at the second order in all that x depends on."""
    return refuse.apply(x, None, 3, f"{op}: derivatives above the second are not supported")


def _second_order(a: Tensor, u: Tensor, v: Tensor | None, points: Points | None) -> Tensor:
    """The series' last term, which is 0."""
    table = None if points is None else torch.stack(points, -1).detach()
    return curvature.apply(a - a.detach(), None, u, v, table, True)


@public
def map_eigenvalues(A: Tensor, f: Elementwise) -> Tensor:
    """U·f(Λ)·Uᴴ, where A = UΛUᴴ is Hermitian. First and second derivatives are right at repeated
    and nearly repeated eigenvalues too. Higher ones are an error.

    Args:
        A: Real or complex, (..., n, n). Its Hermitian part (A + Aᴴ)/2 is used. A matrix that is not
            finite gives NaN.
        f: Elementwise torch code on real tensors, which is called several times. Its parameters
            get their gradients; one for each matrix has the shape (..., 1). One that mixes the
            values, as `w / w.sum()` does, is an error.

    >>> A = torch.eye(2, requires_grad=True)
    >>> safefft.linalg.map_eigenvalues(A, torch.rsqrt).sum().backward()
    >>> A.grad
    tensor([[-0.5000, -0.5000],
            [-0.5000, -0.5000]])
    """
    op = "linalg.map_eigenvalues"
    a, f = _matrices(op, A, square=True), _checked(op, f)
    x = widened(a)
    moving, u, change = eigh.apply(x, True)
    w, u = moving.detach(), u.detach()
    mapped = _mapped(op, f, w)
    if not may_be_differentiated(x):
        return converted(compose.apply(mapped, change, None, None, u, None, None), a.dtype)
    if (points := points_of(f, w, mapped, w)) is None:
        change = along(f, change, *between_pairs(f, w, mapped, largest(w)))
    else:
        slopes = pairs_of(points, w.shape[-1], largest(w)).slope
        change = scale_change.apply(change, batch_first_again(slopes), True)
    diagonal = mapped + _no_third_derivative(op, moving + mapped)
    result = compose.apply(diagonal, change, None, None, u, None, None)
    return converted(result + _second_order(x, u, None, points), a.dtype)


@public
def map_singular_values(A: Tensor, f: Elementwise) -> Tensor:
    """U·f(Σ)·Vᴴ, where A = UΣVᴴ. First and second derivatives are right at repeated, nearly
    repeated and zero singular values too. Higher ones are an error.

    Args:
        A: Real or complex, (..., m, n). A matrix that is not finite gives NaN.
        f: As for `map_eigenvalues`, with f(0) = 0. Its slope at 0 is taken from the right.

    >>> A = torch.eye(2, requires_grad=True)
    >>> safefft.linalg.map_singular_values(A, lambda s: (s - 0.5).relu())[0, 1].backward()
    >>> A.grad
    tensor([[0.0000, 0.7500],
            [0.2500, 0.0000]])
    """
    op = "linalg.map_singular_values"
    a, f = _matrices(op, A, square=False), _checked(op, f)
    is_wide = a.shape[-2] < a.shape[-1]
    x = widened(a.mT if is_wide else a)
    moving, u, v, *parts = svd.apply(x, True)
    s, u, v = moving.detach(), u.detach(), v.detach()
    mapped, at_zero = _mapped(op, f, s), f(torch.zeros_like(s)).detach()
    if may_be_differentiated(x) and (n := s.shape[-1]):
        # At 0, autograd gives `relu` and `abs` the slope 0. So derivatives are taken just above it.
        points = points_of(f, s, mapped, s.clamp(min=torch.finfo(s.dtype).tiny))
        if points is None:
            parts = along_singular_values(f, parts, s, mapped, largest(s), is_square(x))
        else:  # the parts have the slopes from each value to the others, their negatives and 0
            slopes = batch_first_again(pairs_of(points.mirrored(1), n, largest(s)).slope)
            each = slopes[..., :n], slopes[..., n : 2 * n], slopes[..., 2 * n :].mT
            parts = [scale_change.apply(*pair, True) for pair in zip(parts, each, strict=True)]
        diagonal = mapped + _no_third_derivative(op, moving + mapped)
        result = compose.apply(diagonal, *parts, u, v, at_zero)
        result = result + _second_order(x, u, v, points)
    else:
        result = compose.apply(mapped, *parts, u, v, at_zero)
    return converted(result.mT.contiguous() if is_wide else result, a.dtype)


@public
def principal_eigh(A: Tensor, k: int = 1) -> tuple[Tensor, Tensor]:
    """The k largest eigenvalues of a Hermitian matrix, (..., k), and their vectors, (..., n, k):
    the last k of `torch.linalg.eigh`, in its rising order.

    First and second derivatives are right whatever ties there are among the other eigenvalues,
    where higher ones are an error. A gap under n·`finfo.eps`·‖A‖ beside a returned one is a pole:
    it passes no gradient, and makes a second derivative an error. A vector's sign is arbitrary.
    Its first element is real, which fixes its phase unless that element is about 0.

    Args:
        A: As for `map_eigenvalues`.
        k: From 1 to n.

    >>> values, vectors = safefft.linalg.principal_eigh(torch.tensor([0.0, 0, 3]).diag())
    >>> values, vectors.mT
    (tensor([3.]), tensor([[0., 0., 1.]]))
    """
    op = "linalg.principal_eigh"
    a, k = _matrices(op, A, square=True), integer(op, "k", k)
    if not 1 <= k <= a.shape[-1]:
        raise ArgumentError(f"{op}: k must be from 1 to the size of A, {a.shape[-1]}, got {k}")
    w, u, _ = eigh.apply(widened(a), False, k)
    w, u = w[..., -k:].contiguous(), u[..., -k:].contiguous()
    if u.is_complex():
        # LAPACK makes the first element real. Turning it so again gives the phase its derivative.
        real, imag = u.real[..., :1, :], u.imag[..., :1, :]
        is_lost = real.abs() < torch.finfo(w.dtype).eps ** 0.5
        phase = (imag / real.masked_fill(is_lost, math.inf)).atan()
        u = u * torch.complex(phase.cos(), -phase.sin())
    return converted(w, REAL[a.dtype]), converted(u, a.dtype)
