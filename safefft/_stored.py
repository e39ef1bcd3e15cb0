"""All that exists only to open what users stored with earlier releases: pickled layers, and
exported programs. tests/stored has the files."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import nn
from ._core import stock
from ._core.registry import LIBRARY
from ._fft.edges import weigh_edges
from ._pointwise.logarithm import log_to_base
from ._spectral.filter_tables import filter_tables
from ._spectral.framing import Framing, centred
from ._spectral.losses.terms import Loss, Spectra, convergence
from ._spectral.operators import analysis, synthesis
from ._spectral.portable import analyse, synthesise
from ._spectral.powers import band_powers, band_powers_backward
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
    nn.SISDRLoss: {"sdr_max": None},
    nn.SNRLoss: {"sdr_max": None},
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


for name, op in ("stft_analysis", analysis), ("stft_synthesis", synthesis):
    _retired(
        f"{name}(Tensor x, Tensor window, Tensor? gains, SymInt[] framing, float edge, float scale)"
        " -> Tensor",
        lambda x, window, gains, *options, op=op: op(x, window, *options, gains),
    )


def _powers(x: Tensor, window: Tensor, filters: Any, *rest: Any) -> Tensor:
    """On a CPU it was contiguous."""
    framing, p, eps = rest[-3:]
    found: Tensor = band_powers.apply(x, window, filters, None, None, (*framing,), p, eps, ())
    return found.contiguous() if x.is_cpu else found


def _powers_backward(grad: Tensor, x: Tensor, window: Tensor, filters: Any, *rest: Any) -> Any:
    tables = None if filters is None or x.is_cpu else filter_tables(filters)
    return band_powers_backward(grad, x, window, filters, tables, None, *rest[-3:], ())


for name, tables in ("power_spectrogram", ""), ("band_powers", " Tensor? tables,"):
    schema = (
        f"Tensor x, Tensor window, Tensor? filters,{tables} SymInt[] framing, float p, float eps"
    )
    _retired(f"{name}({schema}) -> Tensor", _powers)
    _retired(f"{name}_backward(Tensor grad, {schema}) -> Tensor", _powers_backward)


def _loss_terms(x: Tensor, y: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    """Each row's sums at each resolution; and the slopes by x of the first one or two."""
    floor, target_floor, unit, batch_unit, weight, *rest = args
    windows, banks, sizes, name, options, wanted = rest
    loss, ones = Loss.named[name], torch.ones_like(floor)
    unit = ones if unit is None else unit
    target_floor = floor if target_floor is None else target_floor
    levels = [t[:, None, None] for t in (floor, target_floor, unit, unit)]
    share = (ones if batch_unit is None else unit / batch_unit)[:, None]

    def sums(x: Tensor) -> Tensor:
        found, window_at, bank_at = [], 0, 0
        for i in range(0, len(sizes), 10):
            framing, (width, bands, divisor) = Framing(*sizes[i : i + 7]), sizes[i + 7 : i + 10]
            window = centred(windows[window_at : (window_at := window_at + width)], framing.size)
            bank = banks[bank_at : (bank_at := bank_at + framing.bins * bands)] if bands else None
            bank = bank if bank is None else bank.view(-1, bands)
            valid = ones.new_ones(()) if weight is None else weight[..., None]
            spectra = analysis(x, window, framing), analysis(y, window, framing)
            fields: Any = *spectra, valid, *levels, bank
            own = loss.sums(Spectra(*fields), options, divisor)
            found.append(torch.cat([own[:, :1], own[:, 1:3] * share * share, own[:, 3:]], 1))
        return torch.stack(found, 1)

    result = sums(x)
    if not wanted:
        return result, x.new_empty(*result.shape[:2], 0, x.shape[1])
    with torch.no_grad():  # only a program that was exported with its backward reads these
        slopes = torch.func.jacrev(lambda x: sums(x)[..., :2].sum(0), chunk_size=1)(x.detach())
    return result, slopes.permute(2, 0, 1, 3)


_retired(
    "loss_terms(Tensor x, Tensor y, Tensor floor, Tensor? target_floor, Tensor? unit,"
    " Tensor? batch_unit, Tensor? weight, Tensor windows, Tensor? filters, SymInt[] sizes,"
    " str loss, float[] options, bool wants_gradient) -> (Tensor, Tensor)",
    _loss_terms,
)


def _spectral_terms(*args: Any) -> tuple[Tensor, Tensor]:
    x, y, floor, weight, window, filters, geometry, name, options, side, *units = args
    # Options that came later are 0.
    options = (*options, *[0.0] * (len(Loss.named[name].Options._fields) - len(options)))
    bands, filters = (0, None) if filters is None else (filters.shape[1], filters.reshape(-1))
    tensors = x, y, floor, None, units[0] if units else None, None, weight, window, filters
    sums, slopes = _loss_terms(
        *tensors, (*geometry, len(window), bands, 1), name, options, side == 1
    )
    return sums[:, 0], slopes[:, 0]


_retired(
    "spectral_terms(Tensor x, Tensor y, Tensor floor, Tensor weight, Tensor window,"
    " Tensor? filters, SymInt[] framing, str measure, float[] options, int side,"
    " Tensor? unit=None) -> (Tensor, Tensor)",
    _spectral_terms,
)


def _pointwise(
    name: str, inputs: int, results: int, function: Callable[..., Any], *numbers: str
) -> None:
    tensors = "".join(f"Tensor x{i}, " for i in range(inputs))
    rest = "".join(f", float {number}" for number in numbers or "p")
    returns = ", ".join(["Tensor"] * results)
    _retired(f"{name}({tensors}Tensor? local_eps, float eps{rest}) -> ({returns})", function)


def _clip_unit(a: Tensor, b: Tensor, _: None, eps: float, loudest: float) -> Tensor:
    peak = torch.maximum(a.nan_to_num(0, 0), b.nan_to_num(0, 0))
    return stock.log2((peak / loudest).clamp(min=1)).floor().exp2()


def _own_floor(own: Tensor, other: Tensor, _: None, eps: float, share: float) -> Tensor:
    return (torch.where(own == 0, other, own).nan_to_num(0, 0) * share).clamp(min=eps)


def _stft_loss(distance: Tensor, gap: Tensor, energy: Tensor, heard: Tensor, *rest: Any) -> Tensor:
    """The last two numbers are the weights of the distance and of the convergence."""
    return rest[-2] * distance + convergence(gap, energy, heard, rest[-1])


def _resolution_loss(*args: Any) -> Tensor:
    return _stft_loss(*args[:4], args[-1], args[-2])


def _backward_of(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def backward(grad: Tensor, *args: Any) -> Any:
        return torch.func.vjp(lambda *x: function(*x, *args[4:]), *args[:4])[1](grad)

    return backward


_pointwise("scaled_log", 1, 1, log_to_base.apply)
_pointwise("scaled_log_backward", 2, 1, log_to_base.backward_op.apply)
_pointwise("clip_unit", 2, 1, _clip_unit, "loudest")
_pointwise("own_floor", 2, 1, _own_floor, "share")
_pointwise("resolution_loss", 4, 1, _resolution_loss)
_pointwise("resolution_loss_backward", 5, 4, _backward_of(_resolution_loss))
_pointwise("stft_loss", 4, 1, _stft_loss, "w_distance", "w_sc")
_pointwise("stft_loss_backward", 5, 4, _backward_of(_stft_loss), "w_distance", "w_sc")
