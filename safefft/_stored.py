"""All that exists only to open what users stored with earlier releases: pickled layers, and
exported programs. tests/stored has the files."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import nn
from ._core.autograd import LIBRARY, Operator
from ._fft.edges import weigh_edges
from ._pointwise.logarithm import log_to_base
from ._spectral.filter_tables import filter_tables
from ._spectral.framing import Framing
from ._spectral.losses.call import Call, Loss, Sizes
from ._spectral.losses.engine import TERMS
from ._spectral.losses.multi_resolution import stft_loss
from ._spectral.operators import analysis, synthesis
from ._spectral.portable import analyse, synthesise
from ._spectral.spectrogram import band_powers, band_powers_backward
from .nn._constants import LayerWithConstants
from .nn._fft import _Transform

# A pickle has no value for an attribute that is newer than it, and so finds these on its class.
_OLD_BEHAVIOUR: dict[type, dict[str, Any]] = {
    LayerWithConstants: {"_cast": torch.float16},  # features then had the dtype of the input
    _Transform: {"chop": False},
    nn.STFT: {"chop": False},
    nn.Spectrogram: {"chop": False, "padding": None},
    nn.PolarBlock: {"chop": False},
    nn.SpectralConv: {"complex_data": False},
    nn.AmplitudeToDB: {"shared_peak": True},
    nn.MultiResolutionSTFTLoss: {
        "w_phs": 0.0,
        "perceptual_weighting": False,
        "scale_invariance": False,
        "taper": True,
        "w_complex": 0.0,
    },
    nn.MultiScaleMelLoss: {"reduction": "mean"},
    nn.CompressedSpectralLoss: {"reduction": "mean"},
    nn.PhaseLoss: {"reduction": "mean"},
}
for layer, attributes in _OLD_BEHAVIOUR.items():
    for attribute, value in attributes.items():
        setattr(layer, attribute, value)


def _retired(schema: str, function: Callable[..., Any]) -> None:
    """An op that programs still name. It has the derivatives of what `function` calls."""
    LIBRARY.impl(LIBRARY.define(schema), function, "CompositeImplicitAutograd")


def _framed(op: Any) -> Callable[..., Tensor]:
    def run(
        x: Tensor,
        windows: Tensor,
        geometry: Any,
        edge: float,
        scale: float = 1.0,
        gains: Tensor | None = None,
    ) -> Tensor:
        if windows.shape[0] == 1:
            return op(x, windows[0], geometry, edge, scale, gains)
        # Format 1's istft has 2·H + 1 windows: one for each of the first and last H frames, and one
        # for all those between.
        framing, ends = Framing(*geometry), windows.shape[0] // 2
        index = torch.arange(framing.frames, device=x.device)
        later = ends + (index + ends + 1 - framing.frames).clamp(min=0)
        each = windows[torch.where(index < ends, index, later)]
        ones = torch.ones(framing.bins, dtype=each.dtype.to_complex(), device=x.device)
        factors = weigh_edges(ones, framing.size, edge)
        if op is synthesis:
            return synthesise(x * factors, each * scale, None, framing, by_dft=True)
        return analyse(x, each * scale, framing, by_dft=True) * factors

    return run


for name, op in ("analysis", analysis), ("synthesis", synthesis):
    _retired(
        f"{name}(Tensor x, Tensor windows, SymInt[] framing, float edge, float scale=1.0,"
        " Tensor? gains=None) -> Tensor",
        _framed(op),
    )


def _power_spectrogram(x: Tensor, window: Tensor, filters: Any, framing: Any, *rest: float) -> Any:
    return band_powers.apply(x, window, filters, None, tuple(framing), *rest)


def _power_spectrogram_backward(grad: Tensor, x: Tensor, window: Tensor, *rest: Any) -> Any:
    filters, *options = rest
    tables = None if filters is None or x.is_cpu else filter_tables(filters)
    return band_powers_backward(grad, x, window, filters, tables, *options)


_POWERS = "Tensor x, Tensor window, Tensor? filters, SymInt[] framing, float p, float eps"
_retired(f"power_spectrogram({_POWERS}) -> Tensor", _power_spectrogram)
_retired(
    f"power_spectrogram_backward(Tensor grad, {_POWERS}) -> Tensor", _power_spectrogram_backward
)


def _spectral_terms(*args: Any) -> tuple[Tensor, Tensor]:
    x, y, floor, weight, window, filters, geometry, name, options, side, *units = args
    # Options that came later are 0.
    options = (*options, *[0.0] * (len(Loss.named[name].Options._fields) - len(options)))
    bands, filters = (0, None) if filters is None else (filters.shape[1], filters.reshape(-1))
    tensors = x, y, floor, None, units[0] if units else None, None, weight, window, filters
    sizes = Sizes.flat([Sizes(Framing(*geometry), window.shape[0], bands, 1)])
    sums, slopes = TERMS.apply(*Call(*tensors, sizes, name, options, side == 1))
    return sums[:, 0], slopes[:, 0]


_retired(
    "spectral_terms(Tensor x, Tensor y, Tensor floor, Tensor weight, Tensor window,"
    " Tensor? filters, SymInt[] framing, str measure, float[] options, int side,"
    " Tensor? unit=None) -> (Tensor, Tensor)",
    _spectral_terms,
)


def _pointwise(name: str, inputs: int, results: str, function: Callable[..., Any]) -> None:
    tensors = "".join(f"Tensor x{i}, " for i in range(inputs))
    _retired(f"{name}({tensors}Tensor? local_eps, float eps, float p) -> {results}", function)


def _with_weights(op: Operator) -> Callable[..., Any]:
    """They stood under the names `eps` and `p`."""

    def run(*args: Any) -> Any:
        *tensors, _, w_sc, w_distance = args
        return op.apply(*tensors, None, 0.0, w_distance, w_sc)

    return run


_FOUR = "(Tensor, Tensor, Tensor, Tensor)"
_pointwise("scaled_log", 1, "Tensor", log_to_base.apply)
_pointwise("scaled_log_backward", 2, "Tensor", log_to_base.backward_op.apply)
_pointwise("resolution_loss", 4, "Tensor", _with_weights(stft_loss))
_pointwise("resolution_loss_backward", 5, _FOUR, _with_weights(stft_loss.backward_op))
