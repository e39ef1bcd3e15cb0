"""The public functions of matrices."""

import math

import torch
from torch import Tensor

from .._core.arguments import REAL, converted, integer, tensor, widened
from .._core.errors import ArgumentError, ArgumentTypeError
from .._core.public import public
from .bases import is_square
from .operators import compose, eigh, largest, svd
from .slopes import Elementwise, along, between_pairs, is_tangent_from_zero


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


@public
def map_eigenvalues(A: Tensor, f: Elementwise) -> Tensor:
    """U·f(Λ)·Uᴴ, where A = UΛUᴴ is Hermitian. The gradient is exact at repeated and nearly repeated
    eigenvalues too. Second derivatives are right at distinct ones.

    Args:
        A: Real or complex, (..., n, n). Its Hermitian part (A + Aᴴ)/2 is used. A matrix that is not
            finite gives NaN.
        f: Elementwise torch code on real tensors, which is called several times. Its parameters
            get their gradients; one for each matrix has the shape (..., 1).

    >>> A = torch.eye(2, requires_grad=True)
    >>> safefft.linalg.map_eigenvalues(A, torch.rsqrt).sum().backward()
    >>> A.grad
    tensor([[-0.5000, -0.5000],
            [-0.5000, -0.5000]])
    """
    op = "linalg.map_eigenvalues"
    a, f = _matrices(op, A, square=True), _checked(op, f)
    w, u, change = eigh.apply(widened(a))
    mapped = f(w)
    change = along(f, change, *between_pairs(f, w, mapped, largest(w)))
    return converted(compose.apply(mapped, change, None, None, u, None, None), a.dtype)


@public
def map_singular_values(A: Tensor, f: Elementwise) -> Tensor:
    """U·f(Σ)·Vᴴ, where A = UΣVᴴ. The gradient is exact at repeated, nearly repeated and zero
    singular values too. Second derivatives are right at distinct, nonzero ones.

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
    s, u, v, hermitian, skew, outside = svd.apply(widened(a.mT if is_wide else a))
    # At 0, autograd gives `relu` and `abs` the slope 0. So there `along` takes it, just above 0.
    is_zero, tiny, norm = s == 0, torch.finfo(s.dtype).tiny, largest(s)
    mapped = f(s.masked_fill(is_zero, 0))
    slope, tangent, at = between_pairs(f, s, mapped, norm)
    hermitian = along(f, hermitian, slope, is_zero.diag_embed() | tangent, at.clamp(min=tiny))

    # The other parts have the slopes (f(a) + f(b))/(a + b) and f(a)/a.
    is_small = is_tangent_from_zero(f, s, mapped, norm)
    row, f_row = s[..., None, :], mapped[..., None, :]
    at = torch.where(is_small, row * 0.5, row).clamp(min=tiny)
    are_small, run = is_small & is_small.mT, row.masked_fill(row == 0, tiny)
    skew = along(f, skew, (f_row + f_row.mT) / (run + run.mT), are_small, at.maximum(at.mT))
    if not is_square(a):
        outside = along(f, outside, f_row / run, is_small, at)
    at_zero = f(torch.zeros_like(s)).detach()
    result = compose.apply(mapped, hermitian, skew, outside, u, v, at_zero)
    return converted(result.mT.contiguous() if is_wide else result, a.dtype)


@public
def principal_eigh(A: Tensor, k: int = 1) -> tuple[Tensor, Tensor]:
    """The k largest eigenvalues of a Hermitian matrix, (..., k), and their vectors, (..., n, k):
    the last k of `torch.linalg.eigh`, in its rising order.

    The gradient is exact whatever ties there are among the other eigenvalues. A gap under
    n·`finfo.eps`·‖A‖ beside a returned one is a pole, which passes no gradient. A vector's sign is
    arbitrary. Its first element is real, which fixes its phase unless that element is about 0.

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
    w, u, _ = eigh.apply(widened(a))
    w, u = w[..., -k:].contiguous(), u[..., -k:].contiguous()
    if u.is_complex():
        # LAPACK makes the first element real. Turning it so again gives the phase its derivative.
        real, imag = u.real[..., :1, :], u.imag[..., :1, :]
        is_lost = real.abs() < torch.finfo(w.dtype).eps ** 0.5
        phase = (imag / real.masked_fill(is_lost, math.inf)).atan()
        u = u * torch.complex(phase.cos(), -phase.sin())
    return converted(w, REAL[a.dtype]), converted(u, a.dtype)
