"""The causal STFT and its inverse, a few hops at a time. The caller carries a state of n_fft − hop
samples from each step to the next.

A live signal on a CPU takes one kernel for each step. All else, and any gradient, takes the ops.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from .. import _native
from .._core import arguments, plans
from .._core.arguments import contiguous
from .._core.context import is_eager
from .._core.errors import ArgumentError
from .._native.cpu import has_fft
from .._native.interface import Array, KernelCall
from .envelope import inverse_window
from .framing import Framing, centred, frame_sizes
from .istft import check_bins, checked_spectrum, signal_of
from .lengths import over_clips
from .operators import synthesis
from .stft import stft, with_window

_CPU = torch.device("cpu")
_MOST = 2**15  # samples in all frames of the kernel's step; with more, the sweep is quicker

# n_fft, hop_length, normalized, onesided; and the samples of a frame before its synthesis window.
Settings = tuple[int, int, bool, bool | None, int]
Windows = Sequence[Tensor]  # the window, and any synthesis window
Stepped = tuple[Tensor, Tensor]  # the result, and the next state


def step(
    chunk: Tensor, state: Tensor | None, window: Tensor, settings: Settings, chop: bool
) -> Stepped:
    """`STFT.step`."""
    n_fft, hop, normalized, onesided, _ = settings
    chunk = arguments.widened(arguments.tensor("step", "chunk", chunk))
    if not chunk.ndim or chunk.shape[-1] % hop:
        raise ArgumentError(
            f"step: chunk must end in a dimension of whole hops of {hop} samples, got shape "
            f"{tuple(chunk.shape)}; keep the rest for the next step, or pad the last with zeros"
        )
    samples, overlap = chunk.shape[-1], max(n_fft - hop, 0)
    if state is None:
        signal = torch.constant_pad_nd(chunk, (overlap, 0))
    else:
        signal = torch.cat([_checked("step", state, chunk, chunk.shape[:-1], overlap), chunk], -1)
    framed = signal if samples else torch.constant_pad_nd(signal, (0, hop))  # stft needs a frame
    options = {"center": False, "normalized": normalized, "onesided": onesided, "chop": chop}
    spectrum = stft(framed, n_fft, hop, window.numel(), window, **options)  # type: ignore[arg-type]
    return (spectrum if samples else spectrum[..., :0]).contiguous(), signal[..., samples:]


def inverse_step(
    spectrum: Tensor,
    state: Tensor | None,
    windows: Windows,
    settings: Settings,
    return_complex: bool,
) -> Stepped:
    """`STFT.inverse_step`."""
    op, (n_fft, hop, normalized, onesided, lead) = "inverse_step", settings
    spectrum = checked_spectrum(op, "spectrum", spectrum)
    if spectrum.ndim < 2:
        raise ArgumentError(
            f"{op}: spectrum must be (..., bins, frames), got shape {tuple(spectrum.shape)}"
        )
    check_bins(op, spectrum.shape[-2], n_fft, onesided, return_complex)
    dual = _dual(windows, settings)
    spectrum, dual = with_window(op, spectrum, dual, n_fft, n_fft)
    samples, overlap = spectrum.shape[-1] * hop, n_fft - hop
    if state is not None:
        state = arguments.tensor(op, "state", state, real=not return_complex)
        state = _checked(op, state, spectrum, spectrum.shape[:-2], overlap)
    if not samples:  # the op needs a frame
        spectrum = torch.constant_pad_nd(spectrum, (0, 1))
    length = (spectrum.shape[-1] - 1) * hop + n_fft
    framing = Framing(n_fft, hop, spectrum.shape[-1], 0, length, length, 0)
    add = functools.partial(synthesis, geometry=framing, scale=_scale(True, n_fft, normalized))
    signal = over_clips(
        lambda z, dual, _: signal_of(add, z.mT, dual, return_complex), 2, spectrum, dual, None
    )
    if state is not None:
        signal = torch.cat([signal[..., :overlap] + state, signal[..., overlap:]], -1)
    return signal[..., lead : lead + samples], signal[..., samples : samples + overlap]


def _checked(op: str, state: Tensor, like: Tensor, batch: Sequence[int], overlap: int) -> Tensor:
    state = arguments.widened(arguments.tensor(op, "state", state))
    if state.shape != (*batch, overlap):
        raise ArgumentError(
            f"{op}: state must have the shape (..., n_fft − hop_length), here {(*batch, overlap)}, "
            f"got {tuple(state.shape)}; pass what the last {op} returned, or None to start"
        )
    return arguments.on_device(op, "state", state, like.device)


def _scale(is_inverse: bool, n_fft: int, normalized: bool) -> float:
    return n_fft**-0.5 if normalized else 1 / n_fft if is_inverse else 1.0


def _dual(windows: Windows, settings: Settings) -> Tensor:
    """The synthesis window over the envelope. That is periodic, since a stream has no ends."""
    op, (n_fft, hop, *_, lead) = "inverse_step", settings
    _, hop, width = frame_sizes(op, n_fft, hop, windows[0].numel())
    if hop > n_fft:
        raise ArgumentError(f"{op}: hop_length={hop} leaves samples uncovered; n_fft is {n_fft}")
    window, *others = windows
    if others:
        window = torch.stack([window, without_lead(others[0], lead)])
    window, pieces = centred(arguments.widened(window), n_fft), -(-n_fft // hop)
    middle = Framing(n_fft, hop, 2 * pieces + 1, pieces * hop, hop, hop, 0)  # a hop far from both
    scaled, gains = inverse_window(window, windows, width, middle, hop, hop)
    return scaled * gains[pieces - 1].repeat(pieces)[:n_fft]


def without_lead(window: Tensor, lead: int) -> Tensor:
    """With zeros for the samples that a stream has already given out."""
    return torch.constant_pad_nd(window[lead:], (lead, 0)) if lead else window


def _kept_dual(windows: Windows, settings: Settings) -> Tensor:
    key = _dual, windows[0].dtype, len(windows), settings
    if (kept := plans.find(key)) is None or not all(map(torch.equal, kept[1:], windows)):
        copies = [window.detach().clone() for window in windows]
        kept = plans.keep(key, (_dual(copies, settings), *copies))
    return kept[0]


class _Hops(NamedTuple):
    rows: int
    frames: int
    size: int
    hop: int
    width: int
    lead: int
    scale: float


def by_kernel(
    is_inverse: bool, x: Any, state: Any, windows: Windows, settings: Settings
) -> Stepped | None:
    """Either step for a live signal; or None if the kernel cannot take these arguments, as when
    they are wrong."""
    if not (type(x) is Tensor is type(state) and is_eager()) or has_torch_function((x, *windows)):
        return None
    if torch.is_grad_enabled() and any(t.requires_grad for t in (x, state, *windows)):
        return None
    kernels, window = _native.kernels[_CPU], windows[0]
    try:  # the launch checks each tensor's dtype, device and storage
        plan = _plan((is_inverse, x.shape, state.shape, window.numel(), window.dtype, settings))
        if not (plan and x.is_cpu and kernels.has(plan[0])):
            return None
        window = _kept_dual(windows, settings) if is_inverse else window
        x, state = contiguous(x), contiguous(state)
        output, after = torch.empty_like(plan[1]), torch.empty_like(state)
        kernels.launch(plan[0], input=x, state=state, window=window, output=output, next=after)
    except (ValueError, RuntimeError):
        return None
    return output, after


@plans.planned
def _plan(key: tuple[Any, ...]) -> tuple[KernelCall, Tensor] | tuple[()]:
    """The call and a tensor like its output, which is the quickest way to make one; or nothing."""
    is_inverse, shape, state, width, real, (n_fft, hop, normalized, onesided, lead) = key
    if real not in (torch.float32, torch.float64) or onesided not in (None, True) or not shape:
        return ()
    if not (has_fft(n_fft) and 0 < hop < n_fft and 0 < width <= n_fft and 0 <= lead <= n_fft - hop):
        return ()
    batch, frames = state[:-1], shape[-1] if is_inverse else shape[-1] // hop
    audio, carried = Array(real, (*batch, frames * hop)), Array(real, (*batch, n_fft - hop))
    spectrum = Array(real.to_complex(), (*batch, n_fft // 2 + 1, frames))
    input, output = (spectrum, audio) if is_inverse else (audio, spectrum)
    rows, width = math.prod(batch), n_fft if is_inverse else width
    if (shape, state) != (input.shape, carried.shape) or not 0 < rows * frames * n_fft <= _MOST:
        return ()
    numbers = _Hops(rows, frames, n_fft, hop, width, lead, _scale(is_inverse, n_fft, normalized))
    arrays = {"input": input, "state": carried, "window": Array(real, (width,))}
    arrays |= {"output": output, "next": carried}
    call = KernelCall("InverseStep" if is_inverse else "Step", real, [numbers], arrays)
    return call, torch.empty(output.shape, dtype=output.dtype, device=_CPU)
