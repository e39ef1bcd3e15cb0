"""Turns a value and its pullback into an op with derivatives of every order, in both modes."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from .._core.arguments import broadcast_shape, precision, working_dtype
from .._core.autograd import Args, Gradients, is_differentiating, is_ordinary
from .._core.derivatives import several
from .._core.shards import is_sharded, on_shards
from .formula import Formula, cast, one_or_several
from .pair import Pair, Value, parts_of, tensor_of

ResultType = Literal["real", "complex", "same"]


class Pointwise(Formula):
    """An elementwise op, stated by two static methods in plain torch.

    `value(*inputs)` gives the results, and `pullback(*grads, *inputs)` the inputs' gradients. Each
    becomes a `Formula`. Autograd differentiates the pullback for second derivatives, so that is
    made of ops whose own derivatives stay in range: those of building_blocks.py.
    """

    gives: ClassVar[tuple[ResultType, ...]]  # for each result; "same" is complex if an input is
    # Its twins in csrc/formulas, such as `<name>_backward`. An entry may be for one kind of input:
    # "complex backward" has that same name, and "real backward" is `real_<name>_backward`.
    native: ClassVar[tuple[str, ...]] = ("forward", "backward")
    backward_op: Formula
    value: Callable[..., Any]
    pullback: Callable[..., Any]

    def __init__(self, name: str) -> None:
        outputs = len(self.gives)
        kernel = functools.partial(self.kernel_for, "forward")
        super().__init__(name, self.value, self._result_dtypes, kernel, outputs)
        self.backward_op = Formula(
            f"{name}_backward",
            self.pullback,
            lambda args: [x.dtype for x in args[outputs : outputs + self.arity]],
            functools.partial(self.kernel_for, "backward"),
            self.arity,
        )

    def __call__(self, *inputs: Tensor, eps: float | Tensor = 0.0, p: float = 0.0) -> Any:
        is_number = type(eps) is float or not isinstance(eps, Tensor)
        args = (*inputs, None, eps, p) if is_number else (*inputs, eps, 0.0, p)
        if is_sharded(*inputs) or (not is_number and is_sharded(eps)):
            return on_shards(self.apply, args, _free_dimensions(args))
        return self.apply(*args)

    def inline(self, *inputs: Value, **options: Any) -> Value:
        """The op inside another's pullback: just its formula, unless that is differentiated."""
        parts = [x.re if isinstance(x, Pair) else x for x in inputs]
        if is_differentiating() or not all(map(is_ordinary, parts)):
            return self(*map(tensor_of, inputs), **options)
        if not self.takes_eps:
            options.pop("eps", None)
        return self.value(*inputs, **options)

    def kernel_for(self, direction: str, args: Args) -> str | None:
        kind = "complex" if any(x.is_complex() for x in args[:-3]) else "real"
        if f"{kind} {direction}" in self.native:
            return f"{'real_' if kind == 'real' else ''}{self.name}_{direction}"
        return f"{self.name}_{direction}" if direction in self.native else None

    def backward(self, grads: Gradients, kept: Args, needed: Sequence[bool]) -> Gradients:
        if len(grads) > 1:
            given = next(grad for grad in grads if grad is not None)
            grads = [given.new_zeros(()) if grad is None else grad for grad in grads]
        return several(self.backward_op.apply(*grads, *kept))

    def jvp(self, tangents: Gradients, kept: Args) -> Any:
        # The transpose of the pullback, entry by entry: Jₖⱼ·tⱼ is part j of the pullback of a
        # gradient that holds tⱼ in part k. It is as safe at any size of tangent.
        dtypes = self._result_dtypes(kept)
        zero = kept[0].new_zeros((), dtype=working_dtype(dtypes[0], complex=False))
        inputs = [x.to(working_dtype(zero.dtype, complex=x.is_complex())) for x in kept[:-3]]

        def entry(result: int, part: int) -> Tensor:
            terms = []
            for i, tangent in enumerate(tangents[: self.arity]):
                parts = () if tangent is None else parts_of(tangent.to(inputs[i].dtype))
                for j, t in enumerate(parts):
                    grads = [zero.to(working_dtype(d, complex=d.is_complex)) for d in dtypes]
                    grads[result] = _from_part(t, part) if dtypes[result].is_complex else t
                    pulled = several(self.backward_op.apply(*grads, *inputs, *kept[-3:]))
                    terms.append(parts_of(pulled[i])[j])
            return functools.reduce(operator.add, terms)

        return one_or_several(
            [
                cast(Pair(entry(k, 0), entry(k, 1)) if dtype.is_complex else entry(k, 0), dtype)
                for k, dtype in enumerate(dtypes)
            ]
        )

    def _result_dtypes(self, args: Args) -> list[torch.dtype]:
        inputs = args[: self.arity]
        real = precision(*inputs)
        return [
            working_dtype(real, complex=True)
            if kind == "complex" or (kind == "same" and any(x.is_complex() for x in inputs))
            else real
            for kind in self.gives
        ]


def _free_dimensions(args: Args) -> list[dict[int, int]]:
    shapes = [x.shape if isinstance(x, Tensor) else () for x in args]
    full = broadcast_shape(shapes)
    assert full is not None
    return [
        {d: to for d, to in enumerate(range(len(full) - len(s), len(full))) if s[d] == full[to]}
        for s in shapes
    ]


def _from_part(x: Tensor, part: int) -> Tensor:
    zero = torch.zeros_like(x)
    return torch.complex(zero, x) if part else torch.complex(x, zero)
