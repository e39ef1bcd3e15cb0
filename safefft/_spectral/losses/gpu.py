"""The STFT loss's twin on a GPU: one launch for its terms and slopes, between torch's FFTs."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _native
from ..._core.autograd import Args
from ..._core.plans import planned
from ..._fft.edges import weigh_edges
from ..._native.cuda.kernels import sample
from ..._native.interface import Array, KernelCall, Run
from ..frames import WARP, Block, Window, add_waves, blocks, is_one_block, spectra
from ..framing import Framing
from .call import Call, Spectra
from .formulas import magnitudes


def has_gpu_twin(call: Call) -> bool:
    is_fit = call.name == magnitudes.name and call.filters is None and call.batch_unit is not None
    if call.x.is_cpu or not (is_fit and call.x.numel()):
        return False
    return _native.kernels[call.x.device].has(_plan_of(call))


def run_on_gpu(call: Call) -> tuple[Tensor, Tensor]:
    """The results of the engine's op."""
    framing, (terms, count) = Framing(*call.geometry), call.counts()
    gradients = call.x.new_empty(count, *call.x.shape)
    if is_one_block(call.x, framing):
        sums = _run_block(call, slice(0, framing.frames), gradients.flatten(0, 1))
        return sums, gradients.transpose(0, 1)
    sums = call.x.new_zeros(call.x.shape[0], terms)
    for block in blocks(call.x, framing):
        waves = gradients[:, block.rows].contiguous()
        sums[block.rows] += _run_block(_cut(call, block), block.frames, waves.flatten(0, 1))
        gradients[:, block.rows] = waves
    return sums, gradients.transpose(0, 1)


def _cut(call: Call, block: Block) -> Call:
    by_row = {n: getattr(call, n)[block.rows] for n in ("x", "y", "floor", "unit", "batch_unit")}
    return call._replace(weight=call.weight[block], **by_row)


def _run_block(call: Call, frames: slice, waves: Tensor) -> Tensor:
    """A block's sums. Their gradients are added to `waves`."""
    framing = Framing(*call.geometry)
    pair = spectra((call.x, call.y), Window(call.window), framing, frames)
    constants = {"floors": call.floor, "units": call.unit, "batch_units": call.batch_unit}
    run, plan = _native.kernels[pair.device].launch, _plan_of(call)
    sums, slopes = _launch(run, plan, pair, weights=call.weight, **constants)
    if waves.shape[0]:  # with DC and Nyquist doubled, half the window makes this the adjoint
        add_waves(waves, slopes, Window(call.window, 0.5), framing, frames, frames.start == 0)
    return sums


def _launch(
    run: Run, plan: KernelCall, pair: Tensor, **constants: Tensor | None
) -> tuple[Tensor, Tensor]:
    terms = pair.new_empty(plan.arrays["terms"].shape, dtype=plan.dtype)
    slopes = pair.new_empty(plan.arrays["slopes"].shape)
    run(plan, pair=pair, terms=terms, slopes=slopes, **constants)
    return terms.sum((2, 3)), slopes


class _Sizes(NamedTuple):
    rows: int
    frames: int
    length: int
    term_count: int
    slope_count: int


def _plan_of(call: Call) -> KernelCall:
    rows, frames = call.weight.shape
    sizes = _Sizes(rows, frames, Framing(*call.geometry).size, *call.counts())
    return _plan(call.x.dtype, tuple(call.options), sizes)


@planned
def _plan(dtype: torch.dtype, options: Args, sizes: _Sizes) -> KernelCall:
    rows, frames, length, terms, slopes = sizes
    bins, by_row = length // 2 + 1, Array(dtype, (rows,), is_strided=True)
    arrays = {
        "pair": Array(dtype.to_complex(), (2 * rows, frames, bins)),
        "weights": Array(dtype, (rows, frames), is_strided=True),
        **dict.fromkeys(("floors", "units", "batch_units"), by_row),
        "terms": Array(dtype, (rows, terms, frames, WARP)),
        "slopes": Array(dtype.to_complex(), (slopes * rows, frames, bins)),
    }
    numbers, threads = (magnitudes.Options(*options), sizes), rows * frames * WARP
    return KernelCall("Magnitudes", dtype, numbers, arrays, threads=threads, trial=_trial)


def _trial(run: Run, like: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The twin's first three terms and its slopes, against the formula's."""
    options = magnitudes.options(w_log=1, w_lin=0.5, p=1, convergence=True, untapered=False)

    def compare() -> tuple[list[Tensor], list[Tensor]]:
        data = sample(like, 0)
        pair = torch.complex(data[:60], data[60:120] - 1.5).view(4, 3, 5)
        weights, floors, units, batch_units = (
            data[:6].view(2, 3),
            data[:2] * 0.6,
            data[2:4],
            data[6:8],
        )
        constants = {"floors": floors, "units": units, "batch_units": batch_units}
        plan = _plan(like.dtype, options, _Sizes(2, 3, 8, term_count=4, slope_count=2))
        terms, slopes = _launch(run, plan, pair, weights=weights, **constants)

        x = pair[:2].clone().requires_grad_()
        floor, unit, batch_unit = (t[:, None, None] for t in constants.values())
        given = Spectra(x, pair[2:], floor, floor, unit, batch_unit, None)
        sums = magnitudes.sums(given, options, weights)
        grads = [torch.autograd.grad(sums[:, k].sum(), x, retain_graph=True)[0] for k in range(2)]
        expected = [sums.detach()[:, :3], weigh_edges(torch.cat(grads), 8, 2.0)]
        return [terms[:, :3].cpu(), slopes.cpu()], [y.cpu() for y in expected]

    # On a new thread, where the caller's hooks and modes do not meet this use of autograd.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(compare).result()
