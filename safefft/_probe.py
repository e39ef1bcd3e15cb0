"""The numerical side of `safefft.testing`: run a function at a point, and differentiate it.

Like torch's `gradcheck` in fast mode, this compares derivatives along random directions. Unlike
it, a mismatch is then narrowed down to one element, at a cost that grows with the logarithm of the
input's size rather than with its Jacobian's.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ._core.arguments import FLOATING
from ._trace.values import first_index, map_tensors, non_finite, show, tensors_in

_GROUPS = 16  # elements are checked in this many groups, and a group that fails is split again
_STEPS = (1e-6, 1e-8, 1e-4)  # of the input's mean size; one that agrees is enough
_TOLERANCE = 1e-4
_ROUNDING = 16 * torch.finfo(torch.float64).eps


def is_inexact(tensor: Tensor) -> bool:
    return tensor.dtype in FLOATING


def as_reals(tensor: Tensor) -> Tensor:
    """Flatten, with a complex number as two real ones."""
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).flatten()


def unit_noise(like: Tensor, seed: int = 0) -> Tensor:
    """Numbers of either sign and of size 0.5 to 1, the same in every dtype and on every call."""
    generator = torch.Generator().manual_seed(seed)
    uniform = torch.rand(like.shape, generator=generator, dtype=torch.float32, device="cpu") - 0.5
    return (uniform + 0.5 * torch.ones_like(uniform).copysign(uniform)).to(like)


def _cast(tensor: Tensor, real: torch.dtype) -> Tensor:
    if not is_inexact(tensor):
        return tensor
    return tensor.to(real.to_complex() if tensor.is_complex() else real)


def _random_states(devices: list[torch.device]) -> list[list[int]]:
    return [torch.get_device_module(d).get_rng_state(d).tolist() for d in devices]


class Probe:
    """A function or a module, as a function of a flat list of tensors: inputs, then parameters."""

    def __init__(self, fn: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._fn, self._arguments = fn, arguments
        self.is_random_on_a_gpu = False
        named = {}
        for i, argument in enumerate(arguments):
            for j, tensor in enumerate(filter(is_inexact, tensors_in(argument))):
                named[f"input {i}" if tensor is argument else f"input {i}[{j}]"] = tensor
        self.input_count = len(named)
        self._parameters = []
        for name, parameter in fn.named_parameters() if isinstance(fn, nn.Module) else ():
            if parameter.requires_grad:
                self._parameters.append(name)
                named[f"parameter {name}"] = parameter
        self.names = list(named)
        self.examples = [tensor.detach().clone() for tensor in named.values()]

        if not self.examples:
            raise ValueError(
                "assert_safe: example_inputs must include a floating or complex tensor"
            )
        for name, example in named.items():
            if non_finite(example).any():
                raise ValueError(f"assert_safe: {name} must be finite, but holds a NaN or infinity")
        if not self.outputs(self.examples):
            raise ValueError("assert_safe: fn must return a floating or complex tensor")

    def point(self, real: torch.dtype, tensors: Sequence[Tensor] | None = None) -> list[Tensor]:
        """The examples, or `tensors`, in the precision of `real`."""
        return [_cast(tensor, real) for tensor in tensors or self.examples]

    def outputs(self, point: Sequence[Tensor]) -> list[Tensor]:
        # Copies, since the function may write to its inputs and a module to its buffers.
        supply = (tensor.clone() for tensor in point)
        arguments = [
            map_tensors(lambda t: next(supply) if is_inexact(t) else t.clone(), argument)
            if tensors_in(argument)
            else argument
            for argument in self._arguments
        ]
        fn = self._fn
        if isinstance(fn, nn.Module):
            state = {
                name: tensor.detach().clone()
                for name, tensor in (*fn.named_parameters(), *fn.named_buffers())
            }
            if any(x.dtype != y.dtype for x, y in zip(point, self.examples, strict=True)):
                state = {name: _cast(t, point[0].real.dtype) for name, t in state.items()}
            state.update(zip(self._parameters, supply, strict=True))
            fn, arguments = torch.func.functional_call, [fn, state, tuple(arguments)]

        # Dropout must drop the same elements each time.
        device = point[0].device
        devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
        with torch.random.fork_rng(devices, device_type=kind):
            before = _random_states(devices)
            result = fn(*arguments)
            self.is_random_on_a_gpu |= before != _random_states(devices)
        return list(filter(is_inexact, tensors_in(result)))

    @staticmethod
    def project(tensors: Sequence[Tensor]) -> Tensor:
        """Weigh each element at random. The sum of these terms is the loss that is checked."""
        flat = [as_reals(tensor) for tensor in tensors]
        return torch.cat([x * unit_noise(x, seed=1 + i) for i, x in enumerate(flat)])

    def terms(self, point: Sequence[Tensor]) -> Tensor:
        return self.project(self.outputs(point))

    @staticmethod
    def gradients(
        terms: Tensor, point: Sequence[Tensor], create_graph: bool = False
    ) -> list[Tensor]:
        if not terms.requires_grad:
            return [torch.zeros_like(x) for x in point]
        return list(
            torch.autograd.grad(
                terms.sum(), point, create_graph=create_graph, materialize_grads=True
            )
        )

    def evaluate(self, point: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs and the gradients at `point`."""
        point = [x.detach().requires_grad_() for x in point]
        outputs = self.outputs(point)
        return [y.detach() for y in outputs], self.gradients(self.project(outputs), point)

    @staticmethod
    def shaped(reals: Tensor, like: Tensor) -> Tensor:
        """Undo `as_reals`."""
        if like.is_complex():
            reals = torch.view_as_complex(reals.reshape(-1, 2))
        return reals.reshape(like.shape)


def locate(mismatch: Callable[[Tensor], str | None], weights: Tensor, x: Tensor) -> str | None:
    """Find an element of `x` along which `mismatch` complains, and say which and how."""

    def search(start: int, stop: int) -> tuple[int, str] | None:
        step = -(-(stop - start) // _GROUPS)
        for low in range(start, stop, step or 1):
            high = min(low + step, stop)
            direction = torch.zeros_like(weights)
            direction[low:high] = weights[low:high] if high - low > 1 else 1.0
            complaint = mismatch(direction)
            if complaint and (found := search(low, high) if high - low > 1 else (low, complaint)):
                return found
        return None

    found = search(0, len(weights))
    if found is None:
        return None
    position, complaint = found
    element, part = divmod(position, 2 if x.is_complex() else 1)
    index = first_index(torch.arange(x.numel(), device="cpu").reshape(x.shape) == element)
    along = f" ({('real', 'imaginary')[part]} part)" if x.is_complex() else ""
    return f" at index {index}{along}, where it is {show(x[index].item())}: {complaint}"


def disagreement(
    probe: Probe, terms: Callable[[Sequence[Tensor]], Tensor], what: str
) -> Iterator[str]:
    """Where autograd's derivative of `terms(point).sum()` is not that of finite differences."""
    point = probe.point(torch.float64)
    leaves = [x.detach().requires_grad_() for x in point]
    gradients = [as_reals(gradient) for gradient in probe.gradients(terms(leaves), leaves)]

    def mismatch(i: int, direction: Tensor) -> str | None:
        parts = (gradients[i] * direction)[direction != 0]
        claimed, size = parts.sum().item(), parts.norm().item()
        scale = point[i].abs().mean().item() or 1.0
        estimates = []
        for step in (scale * step for step in _STEPS):
            shift = step * probe.shaped(direction, point[i])
            above, below = (
                terms([*point[:i], point[i] + sign * shift, *point[i + 1 :]]).detach()
                for sign in (1, -1)
            )
            estimates.append((above - below).sum().item() / (2 * step))
            rounding = _ROUNDING * above[above != below].norm().item() / step
            # Gradients that are 0 by cancellation are left with the rounding error of the others.
            rounding += _ROUNDING * largest
            if abs(estimates[-1] - claimed) <= _TOLERANCE * size + rounding < float("inf"):
                return None
        return f"the {what} is {show(claimed)}, but finite differences give {show(estimates[0])}"

    largest = max((g.nan_to_num(0, 0, 0).abs().sum().item() for g in gradients), default=0.0)
    for i, name in enumerate(probe.names):
        if found := locate(functools.partial(mismatch, i), unit_noise(gradients[i]), point[i]):
            yield f"{name}{found}"
