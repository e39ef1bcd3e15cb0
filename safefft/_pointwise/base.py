"""Turns a value and its pullback into an op: dtypes, layouts, native kernels, forward mode."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from .. import _native
from .._arguments import broadcast_shape, precision, working_dtype
from .._autograd import (
    Args,
    Gradients,
    Operator,
    broadcast_batches,
    define,
    is_differentiating,
    is_ordinary,
)
from .._shards import is_sharded, on_shards
from .pair import Pair, parts_of

Kind = Literal["real", "complex", "same"]

# The kernels' logarithm has the precision of the dtype, and a power multiplies its error.
LARGEST_NATIVE_POWER = 4.0


class Pointwise(Operator):
    """An elementwise op, stated by two static methods in plain torch.

    `value(*inputs)` gives the results, and `pullback(*grads, *inputs)` the inputs' gradients.
    Both get tensors of one working precision, return tensors or Pairs, and may ask for `eps` (a
    tensor) and `p` (a float) by name. csrc/formulas may hold twins of them, called
    `<name>_forward` and `<name>_backward`.
    """

    gives: ClassVar[tuple[Kind, ...]]  # for each result; "same" is complex if an input is
    native: ClassVar[tuple[str, ...]] = ("forward", "backward")
    value: Callable[..., Any]
    pullback: Callable[..., Any]

    def __init__(self, name: str) -> None:
        self.forward_formula = Formula(name, "forward", self.value, self.native)
        self.backward_formula = Formula(name, "backward", self.pullback, self.native)
        self.arity = self.forward_formula.arity
        super().__init__(name, _schema(self.arity, len(self.gives)))
        self._backward_op: Callable[..., Any] = define(
            f"{name}_backward",
            _schema(self.backward_formula.arity, self.arity),
            self._compute_backward,
            lambda *args: self.backward_formula.fake(args, self._gradient_dtypes(args)),
            lambda _, dims, *args: (self._backward_op(*broadcast_batches(dims, args)), 0),
        )

    def __call__(self, *inputs: Tensor, eps: float | Tensor = 0.0, p: float = 0.0) -> Any:
        args = (*inputs, eps, 0.0, p) if isinstance(eps, Tensor) else (*inputs, None, eps, p)
        if is_sharded(*inputs, eps):
            return on_shards(self.apply, args, _free_dimensions(args))
        return self.apply(*args)

    def compute(self, *args: Any) -> Any:
        return self.forward_formula.run(args, self._result_dtypes(args))

    def fake(self, *args: Any) -> Any:
        return self.forward_formula.fake(args, self._result_dtypes(args))

    def portable(self, *args: Any) -> Any:
        return _one_or_several(self.forward_formula.evaluate(args, self._result_dtypes(args)))

    def backward(self, grads: Gradients, kept: Args, needed: Sequence[bool]) -> Gradients:
        if len(grads) > 1:
            given = next(grad for grad in grads if grad is not None)
            grads = [given.new_zeros(()) if grad is None else grad for grad in grads]
        args = (*grads, *kept)
        if is_differentiating():
            return self.backward_formula.evaluate(args, self._gradient_dtypes(args))
        return _several((self._compute_backward if is_ordinary(args) else self._backward_op)(*args))

    def _compute_backward(self, *args: Any) -> Any:
        return self.backward_formula.run(args, self._gradient_dtypes(args))

    def jvp(self, tangents: Gradients, kept: Args) -> Any:
        # The transpose of the pullback, entry by entry: Jₖⱼ·tⱼ is part j of the pullback of a
        # gradient that holds tⱼ in part k. It is as safe at any size of tangent.
        dtypes = self._result_dtypes(kept)
        inputs = kept[: self.arity]
        zero = inputs[0].new_zeros((), dtype=working_dtype(dtypes[0], complex=False))
        exact = [working_dtype(zero.dtype, complex=x.is_complex()) for x in inputs]

        def entry(result: int, part: int) -> Tensor:
            terms = []
            for i, tangent in enumerate(tangents[: self.arity]):
                for j, t in enumerate(() if tangent is None else parts_of(tangent.to(exact[i]))):
                    grads = [_cast(zero, working_dtype(d, complex=d.is_complex)) for d in dtypes]
                    grads[result] = _from_part(t, part) if dtypes[result].is_complex else t
                    pulled = self.backward_formula.evaluate((*grads, *kept), exact)
                    terms.append(parts_of(pulled[i])[j])
            return functools.reduce(operator.add, terms)

        shape = broadcast_shape([x.shape for x in kept if isinstance(x, Tensor)])
        return _one_or_several(
            [
                _cast(Pair(entry(k, 0), entry(k, 1)) if d.is_complex else entry(k, 0), d, shape)
                for k, d in enumerate(dtypes)
            ]
        )

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Any:
        return self.apply(*broadcast_batches(dims, args))

    def _result_dtypes(self, args: Args) -> list[torch.dtype]:
        inputs = args[: self.arity]
        real = precision(*inputs)
        return [
            working_dtype(real, complex=True)
            if kind == "complex" or (kind == "same" and any(x.is_complex() for x in inputs))
            else real
            for kind in self.gives
        ]

    def _gradient_dtypes(self, args: Args) -> list[torch.dtype]:
        return [x.dtype for x in args[len(self.gives) : len(self.gives) + self.arity]]


class Formula:
    """One direction of an op, on the arguments (*tensors, local_eps, eps, p)."""

    def __init__(
        self, op: str, direction: str, function: Callable[..., Any], native: Sequence[str]
    ) -> None:
        parameters = inspect.signature(function).parameters
        self.function = function
        self.kernel = f"{op}_{direction}" if direction in native else None
        self.takes_eps, self.takes_p = "eps" in parameters, "p" in parameters
        self.gradients = sum(name.startswith("grad") for name in parameters)
        self.arity = len(parameters) - self.takes_eps - self.takes_p

    def run(self, args: Args, dtypes: Sequence[torch.dtype]) -> Any:
        """The results, on the native kernel if there is one."""
        results = self._allocate(args, dtypes)
        if results[0].numel() and not self._run_natively(args, results):
            for result, value in zip(results, self.evaluate(args, dtypes), strict=True):
                result.copy_(value)
        return _one_or_several(results)

    def fake(self, args: Args, dtypes: Sequence[torch.dtype]) -> Any:
        return _one_or_several(self._allocate(args, dtypes))

    def _allocate(self, args: Args, dtypes: Sequence[torch.dtype]) -> list[Tensor]:
        """Empty results, laid out as torch's would be."""
        like = args[self.gradients]
        shape, device = like.shape, like.device
        tensors = [
            x for x in args[self.gradients :] + args[: self.gradients] if isinstance(x, Tensor)
        ]
        if any(x.device != device for x in tensors):
            raise ValueError(f"inputs are on several devices: {[x.device for x in tensors]}")
        if all(x.shape == shape for x in tensors) and 0 not in like.stride():
            return [torch.empty_like(like, dtype=dtype) for dtype in dtypes]
        tensors = list(torch.broadcast_tensors(*tensors))
        shape, order = tensors[0].shape, _memory_order(tensors)
        return [torch.empty_permuted(shape, order, dtype=dtype, device=device) for dtype in dtypes]

    def _run_natively(self, args: Args, results: list[Tensor]) -> bool:
        if self.kernel is None or abs(args[-1]) > LARGEST_NATIVE_POWER:
            return False
        if results[0].is_cpu and (kernels := _native.cpu_kernels()):
            self._launch(kernels, args, results)
            return True
        return _native.attempt(
            results[0].device,
            (self.kernel, *[getattr(x, "dtype", None) for x in args]),
            lambda kernels: self._launch(kernels, args, results),
            lambda kernels: self._trial(kernels, args, results),
        )

    def _trial(
        self, kernels: _native.Kernels, args: Args, results: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """What the kernel and plain torch make of tame inputs with these dtypes."""
        samples = [x if x is None else _native.sample(x, seed) for seed, x in enumerate(args[:-2])]
        args = (*samples, 0.25, 0.75)
        dtypes = [result.dtype for result in results]
        got = self._allocate(args, dtypes)
        self._launch(kernels, args, got)
        return got, self.evaluate(args, dtypes)

    def _launch(self, kernels: _native.Kernels, args: Args, results: list[Tensor]) -> None:
        assert self.kernel is not None
        operands, (local_eps, eps, p) = list(args[:-3]), args[-3:]
        double = precision(*operands) == torch.float64
        if self.takes_eps:
            operands.append(eps if local_eps is None else local_eps)
        if self.takes_p:
            operands.append(p)
        kernels.pointwise(self.kernel, operands + results, len(results), double)

    def evaluate(self, args: Args, dtypes: Sequence[torch.dtype]) -> list[Tensor]:
        """The results in plain torch, which can be differentiated."""
        *tensors, local_eps, eps, p = args
        real = working_dtype(precision(*tensors), complex=False)
        options: dict[str, Any] = {"p": p} if self.takes_p else {}
        if self.takes_eps:
            if local_eps is None:
                local_eps = torch.full((), eps, dtype=real, device=tensors[0].device)
            options["eps"] = local_eps
        tensors = [x.to(working_dtype(real, complex=x.is_complex())) for x in tensors]
        values = _several(self.function(*tensors, **options))
        return [_cast(value, dtype) for value, dtype in zip(values, dtypes, strict=True)]


def _schema(tensors: int, results: int) -> str:
    inputs = "".join(f"Tensor x{i}, " for i in range(tensors))
    outputs = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    return f"({inputs}Tensor? local_eps, float eps, float p) -> {outputs}"


def _memory_order(tensors: Sequence[Tensor]) -> list[int]:
    """torch's order for a result's dimensions, outermost first, given its broadcast operands.

    The first operand that has a stride in both of two dimensions decides between them.
    """
    shape, strides = tensors[0].shape, [x.stride() for x in tensors]

    def is_outside(a: int, b: int) -> bool | None:
        for own in strides:
            if own[a] != 0 and own[b] != 0 and (own[a] != own[b] or shape[a] > shape[b]):
                return bool(own[a] >= own[b])
        return None

    order = list(range(len(shape)))[::-1]
    for i in range(1, len(order)):
        for j in range(i - 1, -1, -1):
            outside = is_outside(order[j], order[i])
            if outside:
                order[i], order[j], i = order[j], order[i], j
            elif outside is not None:
                break
    return order[::-1]


def _free_dimensions(args: Args) -> list[dict[int, int]]:
    shapes = [x.shape if isinstance(x, Tensor) else () for x in args]
    full = broadcast_shape(shapes)
    assert full is not None
    return [
        {d: to for d, to in enumerate(range(len(full) - len(s), len(full))) if s[d] == full[to]}
        for s in shapes
    ]


def _cast(value: Tensor | Pair, dtype: torch.dtype, shape: Sequence[int] | None = None) -> Tensor:
    """A formula's result as a tensor. A real input's gradient is the real part."""
    if isinstance(value, Pair):
        value = value.tensor() if dtype.is_complex else value.re
    elif value.is_complex() and not dtype.is_complex:
        value = value.real
    return value.to(dtype) if shape is None else value.to(dtype).expand(shape)


def _from_part(x: Tensor, part: int) -> Tensor:
    zero = torch.zeros_like(x)
    return torch.complex(zero, x) if part else torch.complex(x, zero)


def _several(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _one_or_several(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
