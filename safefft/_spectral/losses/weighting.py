"""A-weighting, which makes a loss weigh frequencies as the ear does."""

import math

import torch
from torch import Tensor

from ..._core import stock
from ..._core.matmul import matmul

# The poles of IEC 61672's curve in Hz, and its gain at 1 kHz in dB.
_POLES, _GAIN = (20.598997, 20.598997, 107.65265, 737.86223, 12194.217, 12194.217), 1.9997
_TAPS, _GRID = 101, 512

# Gauss–Legendre quadrature of four points, on [0, 1].
_NODES = (0.0694318442029737, 0.3300094782075719, 0.6699905217924281, 0.9305681557970263)
_WEIGHTS = (0.3478548451374538, 0.6521451548625461, 0.6521451548625461, 0.3478548451374538)


def a_weighting(sample_rate: float) -> Tensor:
    """auraloss's filter: 101 symmetric taps, fitted by least squares to the curve's bilinear
    transform. The fit is over every second step of a grid, with the curve linear in each."""
    with torch.device("cpu"):
        grid = torch.arange(_GRID, dtype=torch.float64) * (math.pi / _GRID)
        nodes, weights = torch.tensor([_NODES, _WEIGHTS], dtype=torch.float64)
        orders = torch.arange(_TAPS // 2 + 1)
    hertz = sample_rate / math.pi * torch.tan(grid / 2)
    curve = 10 ** (_GAIN / 20) * _POLES[-1] ** 2 * stock.pow(hertz, 4)
    for pole in _POLES:
        curve = curve / stock.sqrt(hertz * hertz + pole**2)
    angles, wanted = (torch.lerp(v[::2, None], v[1::2, None], nodes) for v in (grid, curve))
    cosines = torch.cos(angles.reshape(-1, 1) * orders)
    weighed = cosines.T * weights.repeat(_GRID // 2)
    series = torch.linalg.solve(weighed @ cosines, weighed @ wanted.flatten())
    return torch.cat([series[1:].flip(0) / 2, series[:1], series[1:] / 2])


def correlated(x: Tensor, taps: Tensor) -> Tensor:
    """`conv1d` with "same" padding along the last dimension, as one product with a banded matrix.
    That is several times quicker; and unlike an FFT, it keeps silence exactly silent."""
    samples, order = x.shape[-1], taps.shape[0] - 1
    step = max(order, 1)  # outputs in a block
    blocks = (samples + step - 1) // step
    padded = torch.constant_pad_nd(x, (order // 2, (blocks + 1) * step - samples - order // 2))
    index = torch.arange(2 * step, device=x.device)
    band = torch.constant_pad_nd(taps, (step, 2 * step))[index[:, None] - index[:step] + step]
    pieces = torch.unflatten(padded, -1, (blocks + 1, step))
    own, next = matmul(pieces, torch.cat(band.split(step), 1)).split(step, -1)
    return (own[..., :-1, :] + next[..., 1:, :]).flatten(-2)[..., :samples]
