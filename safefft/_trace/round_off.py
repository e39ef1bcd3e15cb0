"""Notice when a pole turns a transform's round-off into a gradient of noise.

Nothing is followed through the steps between the two, which may be any. The transform must have
many empty bins, and get some of its gradient at their round-off; and a pole after it must pass most
of its own gradient to elements of that size.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from .. import fft
from .._core.arguments import widened
from .._fft.round_off import is_round_off
from .calls import Call, Input, Spectrum, call_of, graph_of
from .sites import Site
from .values import is_dense, peak

_FOURIER = {name for name in fft.__all__ if name.rstrip("2n").endswith("fft")}
TRANSFORMS = frozenset({*_FOURIER, "stft", "padded_stft", "spectrogram"})
_POLES = {
    *("sqrt", "rsqrt", "hypot", "norm", "vector_norm", "log", "log2", "log10", "log_abs"),
    *("angle", "atan2", "sgn", "to_polar", "with_magnitude", "normalize", "reciprocal", "rdiv"),
}
_POWERS = {"pow", "float_power", "abs_pow", "compress"}
_PRECISIONS = (torch.float32, torch.float64, torch.complex64, torch.complex128)

_EMPTY_SHARE = 0.1  # of a transform's bins. Fewer may be dips that are there by chance
_NOTICEABLE = 1e-4  # of the squared norm of the spectrum's gradient
_MOST = 0.5
_JUST_OVER = 32  # times chop's limit

_CHOP_OURS = "Pass chop=True to {name}, which sets those bins to 0."
_CHOP_TORCH = (
    "Set those bins to 0: run under safefft.patch(chop=True) or `python -m safefft run --chop`, "
    "or write {name}(..., chop=True)."
)
_AFTER_CHOP = (
    "What follows must then take an exact 0, as safefft.sqrt, safefft.log_abs and safefft.sgn do."
)
_IN_THE_SIGNAL = (
    "It is the signal's own, and too large for chop: make the signal in float64, and cast it last."
)


def spectrum_of(call: Call, result: object, module: nn.Module | None) -> Spectrum | None:
    """What a transform made, if it is differentiated and its caller could ask for `chop`."""
    if not (isinstance(result, Tensor) and is_dense(result) and result.requires_grad):
        return None
    if result.dtype not in _PRECISIONS or not result.numel():
        return None
    if call.kwargs.get("filters") is not None:  # bands, in which no bin can be seen
        return None
    name, is_legacy = call.op.name, getattr(call.func, "__module__", None) == "safefft.legacy"
    dims: tuple[int, ...] = (-2,)
    power, is_pairs = None, False
    if name == "spectrogram":
        space, power = "safefft.nn.functional", call.argument(6, "power")
    elif name == "padded_stft":
        space = "safefft.nn.functional"
    elif name == "stft":
        space, is_pairs = "safefft.legacy" if is_legacy else "safefft", not result.is_complex()
    elif is_legacy:
        space, is_pairs = "safefft.legacy", name != "irfft"
        dims = tuple(range(-call.argument(1, "signal_ndim"), 0))
    else:
        space, dims = "safefft.fft", _transformed_dims(call, result.dim())

    text = _CHOP_OURS if call.op.ours and not call.patched else _CHOP_TORCH
    advice = text.format(name=f"{space}.{name}")
    if ours := [kind for kind in type(module).__mro__ if kind.__module__.startswith("safefft.")]:
        if not hasattr(module, "chop"):
            return None
        advice = _CHOP_OURS.format(name=f"safefft.nn.{ours[0].__name__}")
    return Spectrum(
        Input.of(result), dims, is_pairs, power, None if call.kwargs.get("chop") else advice
    )


def _transformed_dims(call: Call, ndim: int) -> tuple[int, ...]:
    dim, sizes = call.argument(2, "dim", "axis"), call.argument(1, "s")
    if dim is not None:
        return tuple(map(int, dim)) if isinstance(dim, Iterable) else (int(dim),)
    if not call.op.name.endswith("n"):
        return (-2, -1) if call.op.name.endswith("2") else (-1,)
    count = ndim if sizes is None else len(sizes) if isinstance(sizes, Sequence) else 1
    return tuple(range(-count, 0))


class _Pole(NamedTuple):
    call: Call
    node: Node
    input: Tensor
    gradient: Tensor  # of that input
    has_epsilon: bool  # it is then steep at empty bins, whatever they hold


class Pauses:
    """How many passes each line is spared, so that a long run pays little for being watched."""

    def __init__(self) -> None:
        self._length: dict[Site, float] = {}
        self._left: dict[Site, float] = {}

    def is_due(self, site: Site) -> bool:
        self._left[site] = self._left.get(site, 0) - 1
        return self._left[site] < 0

    def after_test(self, site: Site, *, is_full: bool) -> None:
        last = self._length.get(site, 1 / 16 if is_full else 0)
        length = min(4 * last, 64) if is_full else min(last + 1 / 32, 2)
        self._length[site] = self._left[site] = length

    def after_warning(self, site: Site) -> None:
        self._left[site] = math.inf


class RoundOff:
    """Watches the poles and the transforms of one backward pass."""

    def __init__(self, transforms: set[Call], pauses: Pauses) -> None:
        self._waiting, self._pauses = transforms, pauses
        self._poles: list[_Pole] = []
        self.warnings: list[tuple[Call, str]] = []

    def after(
        self,
        call: Call,
        node: Node,
        incoming: Sequence[Tensor | None],
        outgoing: Sequence[Tensor | None],
    ) -> None:
        if call in self._waiting:
            self._waiting.remove(call)
            if call.spectrum and incoming[0] is not None and is_dense(incoming[0]):
                self._examine(call, call.spectrum, incoming[0])
            if not self._waiting:
                self._poles.clear()
        elif self._waiting and (given := _input_at_pole(call)):
            for (parent, _), gradient in zip(node.next_functions, outgoing, strict=False):
                maker = call_of(parent)
                if maker is None or maker is call or gradient is None:
                    continue
                if gradient.shape == given.tensor.shape and is_dense(gradient):
                    has_epsilon = maker.op.name in ("add", "radd") and len(maker.inputs) == 1
                    self._poles.append(_Pole(call, node, given.tensor, gradient, has_epsilon))

    def _examine(self, call: Call, spectrum: Spectrum, gradient: Tensor) -> None:
        z, site = spectrum.result.tensor, call.site
        is_its_own_pole = spectrum.power is not None and spectrum.power < 2
        is_known = spectrum.result.intact and spectrum.dims and z.shape == gradient.shape
        if not ((self._poles or is_its_own_pole) and is_known and self._pauses.is_due(site)):
            return
        z = _as_rows(z, spectrum)
        z = z if spectrum.power is None else z ** (1 / spectrum.power)
        rows = _suspect_rows(z)
        self._pauses.after_test(site, is_full=rows is not None)
        if rows is None or not (noise := _round_off_in(z, rows, not spectrum.advice)).any():
            return

        gradient = _as_rows(gradient.detach(), spectrum)
        if spectrum.power is not None:
            gradient = gradient * torch.where(z > 0, z ** (spectrum.power - 1), 0)
        share = _share(gradient, noise)
        pole = self._pole_after(call, z[noise], share)
        if pole is None and not (is_its_own_pole and share > _MOST):
            return
        self._pauses.after_warning(site)
        whose = f"{pole.op} at {pole.site}" if pole else "its magnitude"
        message = (
            f"{int(noise.sum())} of the {z.numel()} bins of {call.op} hold only round-off, and "
            f"they carry most of the gradient of {whose}, which is therefore noise."
        )
        advice = f"{spectrum.advice} {_AFTER_CHOP}" if spectrum.advice else _IN_THE_SIGNAL
        self.warnings.append((call, f"{message} {advice}"))

    def _pole_after(self, transform: Call, noise: Tensor, share: float) -> Call | None:
        """The one nearest to the loss whose gradient goes mostly to elements of round-off."""
        size, resolution = 2 * peak(noise), 128 * torch.finfo(noise.dtype).eps
        for pole in self._poles:
            if share > (_MOST if pole.has_epsilon else _NOTICEABLE) and _feeds(transform, pole):
                x = pole.input.abs()
                # It may hold squares, or be scaled, or be a slice without the peak.
                is_small = (x > 0) & (x <= max(size, size * size, resolution * peak(x)))
                if _share(pole.gradient, is_small) > _MOST:
                    return pole.call
        return None


def _input_at_pole(call: Call) -> Input | None:
    """The input at whose 0 the call's gradient is unbounded, or has no direction."""
    name = call.op.name
    if name in _POWERS:
        exponent = call.argument(1, "exponent", "p")
        is_pole = not isinstance(exponent, int | float) or exponent < 1 + (name == "abs_pow")
    elif name == "abs":
        is_pole = any(given.tensor.is_complex() for given in call.inputs)
    else:
        is_pole = isinstance(call.argument(1, "other"), Tensor) if name == "div" else name in _POLES
    if not is_pole or not call.inputs:
        return None
    given = call.inputs[-1 if name == "div" else 0]
    return given if given.requires_grad and given.intact else None


def _feeds(transform: Call, pole: _Pole) -> bool:
    """Whether the transform's result reaches the pole through no other transform."""
    return transform in map(call_of, graph_of([pole.node], up_to=TRANSFORMS))


def _as_rows(x: Tensor, spectrum: Spectrum) -> Tensor:
    """(transforms, bins)"""
    x = torch.complex(*x.unbind(-1)) if spectrum.is_pairs else x
    last = tuple(range(-len(spectrum.dims), 0))
    return x.movedim(spectrum.dims, last).reshape(-1, math.prod(x.shape[d] for d in spectrum.dims))


def _suspect_rows(z: Tensor) -> Tensor | None:
    """The rows that are worth the full test, by a sample of their bins; None if there are none."""
    bins = z.shape[1]
    parts = torch.view_as_real(z.resolve_conj()) if z.is_complex() else z[..., None]
    norms = torch.linalg.vector_norm(parts.flatten(1), dim=1, keepdim=True)
    # Twice the limit of round-off at least, since no bin is over the norm.
    bound = norms.mul_(torch.finfo(z.dtype).eps * (4 + 128 / math.sqrt(bins)))
    sample = parts[:, :: math.isqrt(bins) // 2 | 1]
    is_small = torch.maximum(sample[..., 0].abs(), sample[..., -1].abs()) < bound
    rows = is_small.sum(1) > _EMPTY_SHARE / 2 * sample.shape[1]
    return rows if rows.any() else None


def _round_off_in(z: Tensor, rows: Tensor, is_chopped: bool) -> Tensor:
    """Which bins are round-off and not 0, in those of `rows` that have many empty bins."""
    suspects, noise = z[rows], torch.zeros_like(z, dtype=torch.bool)
    is_empty = is_round_off(suspects, (1,))
    has_many = is_empty.sum(1, keepdim=True) > max(1, _EMPTY_SHARE * z.shape[1])
    if is_chopped:  # what is left is noise too if it is jagged, unlike a spectrum's own tail
        sizes = suspects.abs()
        is_empty = is_round_off(suspects, (1,), _JUST_OVER) & (sizes > 0)
        spikes = (is_empty & (sizes > sizes.roll(1, 1)) & (sizes > sizes.roll(-1, 1))).sum(1, True)
        has_many &= (spikes >= 4) & (4 * spikes > is_empty.sum(1, keepdim=True))
    noise[rows] = is_empty & has_many & (suspects != 0)
    return noise


def _share(gradient: Tensor, where: Tensor) -> float:
    """Of its squared norm; NaN if it is all 0, or not finite."""
    sizes = widened(gradient.detach()).abs()
    squares = (sizes / sizes.max()).square()
    return ((squares * where).sum() / squares.sum()).item()
