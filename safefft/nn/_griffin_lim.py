"""From a spectrogram back to a waveform, with torchaudio's arguments."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._core.arguments import like_input
from .._core.options import count, positive
from .._spectral.griffin_lim import checked_momentum, griffinlim
from ._spectrogram import Windowed


class GriffinLim(Windowed):
    """torchaudio's `GriffinLim`: from magnitudes `(..., bins, frames)` to a waveform `(...,
    samples)`. The other arguments are those of `Spectrogram`.

    Args:
        n_iter: How many times to refine the phases.
        momentum: From 0 up to 1. More converges sooner.
        length: The number of samples to return.
        rand_init: Whether the first phases are random, rather than 0.

    >>> GriffinLim(n_iter=2, length=2000)(torch.rand(2, 201, 11)).shape
    torch.Size([2, 2000])
    """

    _given = (*Windowed._given, "power", "n_iter", "momentum", "length", "rand_init")

    def __init__(
        self,
        n_fft: int = 400,
        n_iter: int = 32,
        win_length: int | None = None,
        hop_length: int | None = None,
        window_fn: Callable[..., Tensor] = torch.hann_window,
        power: float = 2.0,
        wkwargs: Mapping[str, Any] | None = None,
        momentum: float = 0.99,
        length: int | None = None,
        rand_init: bool = True,
    ) -> None:
        super().__init__(n_fft, win_length, hop_length, window_fn, wkwargs)
        op = "GriffinLim"
        self.n_iter = count(op, "n_iter", n_iter, least=0)
        self.power = positive(op, "power", power)
        self.momentum = checked_momentum(op, momentum)
        self.length = None if length is None else count(op, "length", length)
        self.rand_init = rand_init

    def forward(self, specgram: Tensor) -> Tensor:
        waveform = griffinlim(specgram, self._constant("window", specgram), **self._keywords())
        return like_input(waveform, specgram)
