"""Turns a value and its pullback into an op with derivatives of every order, in both modes."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, is_grad_enabled

from .._core import arguments
from .._core.arguments import working_dtype
from .._core.autograd import Args, function_for
from .._core.context import is_differentiating, is_plain
from .._core.derivatives import Gradients, one_or_several, several
from .._core.eps import Eps, checked_eps, default_eps
from .._core.torch_internals import apply_without_transforms, is_eager
from .._native.interface import Twins
from .formula import Formula, cast
from .operands import Operand, operands, rounded
from .pair import Pair, Value, parts_of, tensor_of


class Pointwise(Formula):
    """An elementwise op, stated by two methods in plain torch.

    `value(*inputs)` gives the results, and `pullback(*grads, *inputs)` the inputs' gradients. Each
    becomes a `Formula`. Autograd differentiates the pullback for second derivatives, so that is
    made of ops whose own derivatives stay in range: those of building_blocks.py.
    """

    value: Callable[..., Any]
    pullback: Callable[..., Any]
    # A cheap op also has its first derivative for real inputs, made of real.py. The plain path uses
    # that, and the compiler fuses it and `value` with their neighbours.
    real_pullback: Callable[..., Any] | None = None
    takes: ClassVar[tuple[Operand, ...]] = ("tensor",)
    constants: ClassVar[int] = 0  # leading inputs that the pullback skips; see gains.py
    gives: ClassVar[tuple[Literal["real", "complex", "same"], ...]] = ("same",)  # as its inputs
    # Its twins in csrc/formulas, such as `<name>_backward`. An entry may be for one kind of input:
    # "complex backward" has that same name, and "real backward" is `real_<name>_backward`.
    native: ClassVar[tuple[str, ...]] = ("forward", "backward")
    # For twins that depend on the numbers or on eps; see `Formula`.
    choose_forward: Callable[..., Twins] | None = None
    choose_backward: Callable[..., Twins] | None = None
    value_is_torchs: ClassVar[bool] = False  # one call of torch, wherever it has no twin
    tapers_real_input: ClassVar[bool] = True  # by default
    follows_autocast: ClassVar[bool] = False  # which on a GPU gives torch's op a float32 result
    eps_name: ClassVar[str] = "eps"

    def __init__(self, name: str) -> None:
        def twins(direction: str) -> tuple[str | None, str | None]:
            own = f"{name}_{direction}"
            real = f"real_{own}" if f"real {direction}" in self.native else None
            complex = own if f"complex {direction}" in self.native else None
            return (real or own, own) if direction in self.native else (real, complex)

        by_torch = self.by_torch if self.value_is_torchs else None
        real, complex = twins("forward")
        super().__init__(
            name,
            self.value,
            self.gives,
            real or by_torch,
            complex or by_torch,
            self.choose_forward,
            on_reals=self.value if self.real_pullback else None,
        )
        self.backward_op = Formula(
            f"{name}_backward",
            self.pullback,
            ("gradient",) * (self.arity - self.constants),
            *twins("backward"),
            self.choose_backward,
            on_reals=self.real_pullback,
        )
        self.record = apply_without_transforms(_function_for_kernels(self))
        # The default eps for each choice of dtypes that has nothing to promote, nor to autocast.
        self._usual_eps: dict[tuple[Any, ...], float] = {}
        for full in torch.float32, torch.float64:
            choices = [[full] if "real" in x else [full, full.to_complex()] for x in self.takes]
            for dtypes in itertools.product(*choices):
                tapers = self.tapers_real_input or full.to_complex() in dtypes
                self._usual_eps[dtypes] = default_eps(full) * tapers

    def call(
        self,
        function: str,
        given: dict[str, Any],
        eps: Eps = None,
        out: Tensor | None = None,
        **numbers: float,
    ) -> Any:
        """The op for a public `function`, on the user's arguments, by their names there."""
        dtypes: tuple[Any, ...] = ()
        for x in given.values():
            dtypes += (getattr(x, "dtype", None),)
        usual = self._usual_eps.get(dtypes)
        is_fit = eps is None or (type(eps) is float and 0 <= eps <= 1)
        if usual is not None and is_fit and out is None and is_eager():
            # The kernel's entry makes the other checks sooner than Python can, or declines.
            limit = usual if eps is None else eps
            args = (*given.values(), None, limit, *(numbers.values() if numbers else (0.0,)))
            if (results := self.launch(args, self.record)) is not None:
                return results

        tensors, precision = operands(function, given, self.takes)
        if eps is not None:
            eps = checked_eps(function, eps, *tensors, name=self.eps_name)
        elif self.tapers_real_input or any(x.is_complex() for x in tensors):
            eps = self.default_eps(precision, *tensors, **numbers)
        if self.follows_autocast and arguments.is_autocast_to_float32(tensors[0]):
            tensors = [arguments.widened(x) for x in tensors]
            precision = working_dtype(precision, complex=False)
        results = self(*tensors, eps=0.0 if eps is None else eps, **numbers)
        if isinstance(results, tuple):
            return results
        return arguments.into_out(function, rounded(results, precision), out)

    def by_torch(self, *args: Any) -> Tensor:
        inputs = args[: self.arity]
        return self.value(*inputs, *args[self.arity + 2 :]) if self.numbers else self.value(*inputs)

    def default_eps(self, precision: torch.dtype, *inputs: Any, **numbers: Any) -> float | Tensor:
        """That of a derivative like 1/|z|. An op with another says so here, for float16."""
        return default_eps(precision)

    def inline(self, *inputs: Value, **options: Any) -> Value:
        """The op inside another's pullback: just its formula, unless that is differentiated."""
        parts = [x.re if isinstance(x, Pair) else x for x in inputs]
        if is_differentiating() or not (is_eager() and all(map(is_plain, parts))):
            return self(*map(tensor_of, inputs), **options)
        if not self.takes_eps:
            options.pop("eps", None)
        return self.value(*inputs, **options)

    def saved(self, result: Any, *inputs: Tensor) -> Args:
        """What the pullback gets in the places of the inputs."""
        return inputs

    def keep(self, result: Any, *args: Any) -> tuple[Args, Args]:
        local_eps, *numbers = args[self.arity :]
        return (*self.saved(result, *args[: self.arity]), local_eps), tuple(numbers)

    def backward(self, grads: Gradients, needed: Sequence[bool], *kept: Any) -> Gradients:
        if len(grads) > 1:
            given = next(grad for grad in grads if grad is not None)
            grads = [given.new_zeros(()) if grad is None else grad for grad in grads]
        results = self.backward_op.apply(*grads, *kept)
        return results if self.arity > 1 else (results,)

    def jvp(self, tangents: Gradients, *kept: Any) -> Any:
        # The transpose of the pullback, entry by entry: Jₖⱼ·tⱼ is part j of the pullback of a
        # gradient that holds tⱼ in part k. It is as safe at any size of tangent.
        given, options = kept[: self.arity], kept[self.arity :]
        dtypes = self.result_dtypes(given)
        zero = given[0].new_zeros((), dtype=working_dtype(dtypes[0], complex=False))
        inputs = [x.to(working_dtype(zero.dtype, complex=x.is_complex())) for x in given]

        def entry(result: int, part: int) -> Tensor:
            terms = []
            for i, tangent in enumerate(tangents[: self.arity]):
                parts = () if tangent is None else parts_of(tangent.to(inputs[i].dtype))
                for j, t in enumerate(parts):
                    grads = [zero.to(working_dtype(d, complex=d.is_complex)) for d in dtypes]
                    grads[result] = _from_part(t, part) if dtypes[result].is_complex else t
                    pulled = several(self.backward_op.apply(*grads, *inputs, *options))
                    terms.append(parts_of(pulled[i])[j])
            return functools.reduce(operator.add, terms)

        return one_or_several(
            [
                cast(Pair(entry(k, 0), entry(k, 1)) if dtype.is_complex else entry(k, 0), dtype)
                for k, dtype in enumerate(dtypes)
            ]
        )


def _function_for_kernels(op: Pointwise) -> Any:
    """Joins a kernel's results to autograd's graph, in a sixth less time than `Operator` would."""
    is_unary = op.arity == 1

    def forward(ctx: Any, done: tuple[Any, Args], *inputs: Tensor) -> Any:
        result, ctx.options = done
        result = op.by_torch(*inputs, *ctx.options) if result is None else result
        ctx.save_for_backward(*op.saved(result, *inputs))
        ctx.set_materialize_grads(False)
        return result

    def backward(ctx: Any, *grads: Tensor | None) -> Args:
        kept = ctx.saved_tensors + ctx.options
        is_whole = grads[0] is not None and (is_unary or False not in ctx.needs_input_grad[1:])
        if is_whole and not is_grad_enabled() and is_eager():
            results = op.backward_op.launch(grads + kept, op.record)
            if results is not None:
                return (None, results) if is_unary else (None, *results)
        return None, *op.wanted_gradients(grads, ctx.needs_input_grad[1:], kept)

    return function_for(op.name, forward=forward, backward=backward)


def _from_part(x: Tensor, part: int) -> Tensor:
    zero = torch.zeros_like(x)
    return torch.complex(zero, x) if part else torch.complex(x, zero)
