"""The numerical side of `safefft.testing`: run a function at a point, and differentiate it.

Like torch's `gradcheck` in fast mode, this compares derivatives along random directions. Unlike
it, a mismatch is then narrowed down to one element, at a cost that grows with the logarithm of the
input's size rather than with its Jacobian's.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._core.arguments import FLOATING
from ._trace.values import (
    first_index,
    map_tensors,
    non_finite,
    same_random_numbers,
    show,
    tensors_in,
)

_GROUPS = 16  # elements are checked in this many groups, and a group that fails is split again
_STEPS = (1e-6, 1e-8, 1e-4)  # of the input's mean size; one that agrees is enough
_TOLERANCE = 1e-4
_ROUNDING = 16 * torch.finfo(torch.float64).eps


def is_inexact(tensor: Tensor) -> bool:
    return tensor.dtype in FLOATING


def as_reals(tensor: Tensor) -> Tensor:
    """Flatten, with a complex number as two real ones."""
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).flatten()


def _unit_noise(like: Tensor, seed: int = 0) -> Tensor:
    """Numbers of either sign and of size 0.5 to 1, the same in every dtype and on every call."""
    generator = torch.Generator().manual_seed(seed)
    uniform = torch.rand(like.shape, generator=generator, dtype=torch.float32, device="cpu") - 0.5
    return (uniform + 0.5 * torch.ones_like(uniform).copysign(uniform)).to(like)


def project(tensors: Sequence[Tensor]) -> Tensor:
    """Weigh each element at random. The sum of these terms is the loss that is checked."""
    flat = [as_reals(tensor) for tensor in tensors]
    return torch.cat([x * _unit_noise(x, seed=1 + i) for i, x in enumerate(flat)])


def gradients_of(terms: Tensor, point: Sequence[Tensor], **options: Any) -> Sequence[Tensor]:
    if not terms.requires_grad:
        return [torch.zeros_like(x) for x in point]
    return torch.autograd.grad(terms.sum(), point, materialize_grads=True, **options)


def _cast(tensor: Tensor, real: torch.dtype) -> Tensor:
    if not is_inexact(tensor):
        return tensor
    return tensor.to(real.to_complex() if tensor.is_complex() else real)


def _gpu_random_state(device: torch.device) -> Any:
    return device.type != "cpu" and torch.get_device_module(device).get_rng_state(device).tolist()


class Result(NamedTuple):
    label: str
    value: Tensor
    inputs: dict[str, Tensor]  # those that can be quoted at the same index
    is_gradient: bool

    def describe(self, index: tuple[int, ...], remark: str = "") -> str:
        text = f"{self.label} is {show(self.value[index].item())} at index {index}{remark}"
        inputs = [f"{name} is {show(x[index].item())}" for name, x in self.inputs.items()]
        return f"{text}, where {' and '.join(inputs)}" if inputs else text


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
        with same_random_numbers(device := point[0].device):
            before = _gpu_random_state(device)
            result = fn(*arguments)
            self.is_random_on_a_gpu |= before != _gpu_random_state(device)
        return list(filter(is_inexact, tensors_in(result)))

    def terms(self, point: Sequence[Tensor]) -> Tensor:
        return project(self.outputs(point))

    def results(self, point: Sequence[Tensor]) -> list[Result]:
        """The outputs at `point`, and then the gradients."""
        point = [x.detach().requires_grad_() for x in point]
        outputs, found = self.outputs(point), []
        inputs = list(zip(self.names[: self.input_count], point, strict=False))
        for i, y in enumerate(outputs):
            aligned = {name: x for name, x in inputs if x.shape == y.shape}
            found.append(Result(f"output {i}", y.detach(), aligned, False))
        gradients = gradients_of(project(outputs), point)
        for name, x, gradient in zip(self.names, point, gradients, strict=True):
            found.append(Result(f"the gradient of {name}", gradient, {name: x}, True))
        return found

    def locate(self, mismatch: Callable[[int, Tensor], str | None]) -> Iterator[str]:
        """For each tensor i, an element along which `mismatch(i, direction)` complains."""
        for i, x in enumerate(self.point(torch.float64)):
            weights = _unit_noise(as_reals(x))
            if found := _search(functools.partial(mismatch, i), x, weights, 0, len(weights)):
                yield f"{self.names[i]} {found}"


def _search(
    mismatch: Callable[[Tensor], str | None], x: Tensor, weights: Tensor, start: int, stop: int
) -> str | None:
    """Among these real parts of `x`."""
    step = math.ceil((stop - start) / _GROUPS)
    for low in range(start, stop, step or 1):
        high, direction = min(low + step, stop), x.new_zeros(x.shape)
        as_reals(direction)[low:high] = weights[low:high] if high - low > 1 else 1.0
        complaint = mismatch(direction)
        if complaint and high - low == 1:
            index = first_index(direction != 0)
            part = f" ({('real', 'imaginary')[low % 2]} part)" if x.is_complex() else ""
            return f"at index {index}{part}, where it is {show(x[index].item())}: {complaint}"
        if complaint and (found := _search(mismatch, x, weights, low, high)):
            return found
    return None


def disagreement(
    probe: Probe, terms: Callable[[Sequence[Tensor]], Tensor], what: str
) -> Iterator[str]:
    """Where autograd's derivative of `terms(point).sum()` is not that of finite differences."""
    point = probe.point(torch.float64)
    leaves = [x.detach().requires_grad_() for x in point]
    gradients = [as_reals(gradient) for gradient in gradients_of(terms(leaves), leaves)]
    largest = max(gradient.nan_to_num(0, 0, 0).abs().sum().item() for gradient in gradients)

    def mismatch(i: int, direction: Tensor) -> str | None:
        parts = (gradients[i] * as_reals(direction))[as_reals(direction) != 0]
        claimed, size = parts.sum().item(), parts.norm().item()
        scale = point[i].abs().mean().item() or 1.0
        estimates = []
        for step in (scale * step for step in _STEPS):
            above, below = (
                terms([*point[:i], point[i] + shift * direction, *point[i + 1 :]]).detach()
                for shift in (step, -step)
            )
            estimates.append((above - below).sum().item() / (2 * step))
            rounding = _ROUNDING * above[above != below].norm().item() / step
            # Gradients that are 0 by cancellation are left with the rounding error of the others.
            rounding += _ROUNDING * largest
            if abs(estimates[-1] - claimed) <= _TOLERANCE * size + rounding < math.inf:
                return None
        return f"the {what} is {show(claimed)}, but finite differences give {show(estimates[0])}"

    return probe.locate(mismatch)
