"""An elementwise function of tensors, run on its native kernel or in plain torch."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._core import plans
from .._core.arguments import precision, working_dtype
from .._core.autograd import Args, Operator, broadcast_batches
from .._core.derivatives import several
from .._native.kernels import Kernels, Launch
from .pair import Pair

# The kernels' logarithm has the precision of the dtype, and a power multiplies its error. So past
# the first limit float32 is computed in double, and float64 in plain torch.
LARGEST_NATIVE_POWER, _LARGEST_POWER_IN_DOUBLE = 4.0, 2.0**20


class Formula(Operator):
    """An op on (*tensors, local_eps, eps, p), where a tensor `local_eps` overrides `eps`.

    Its `function` gets tensors of one working precision, returns tensors or Pairs, and may ask for
    `eps` (a tensor) and `p` (a float) by name.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        dtypes: Callable[[Args], Sequence[torch.dtype]],
        kernel: Callable[[Args], str | None],
        results: int,
    ) -> None:
        """`dtypes` and `kernel` choose by the arguments."""
        parameters = inspect.signature(function).parameters
        self.function, self.dtypes, self.kernel = function, dtypes, kernel
        self.takes_eps, self.takes_p = "eps" in parameters, "p" in parameters
        self.gradients = sum(name.startswith("grad") for name in parameters)
        self.arity = len(parameters) - self.takes_eps - self.takes_p
        super().__init__(name, _schema(self.arity, results))

    def plan(self, *args: Any) -> plans.Plan:
        results = several(self.fake(*args))
        allocators = [
            functools.partial(y.new_empty(0).new_empty_strided, y.shape, y.stride())
            for y in results
        ]
        launch = self._launch(args, results) if results[0].numel() else None
        inputs, allocate = self._count_inputs(args), allocators[0]
        layout, evaluate = (results[0].shape, results[0].stride()), self._evaluator(args)

        def run_one(*args: Any) -> Tensor:
            result = allocate()
            launch(args[:inputs], (result,))  # type: ignore[misc]
            return result

        def run_several(*args: Any) -> tuple[Tensor, ...]:
            results = tuple([allocate() for allocate in allocators])
            launch(args[:inputs], results)  # type: ignore[misc]
            return results

        def run_in_torch(*args: Any) -> Any:
            values = zip(evaluate(args), allocators, strict=True)
            return one_or_several(
                [y if _is_own(y, layout, args) else allocate().copy_(y) for y, allocate in values]
            )

        return run_in_torch if launch is None else run_one if len(results) == 1 else run_several

    def portable(self, *args: Any) -> Any:
        return one_or_several(self._evaluator(args)(args))

    def fake(self, *args: Any) -> Any:
        """Empty results, laid out as torch's would be."""
        like, dtypes = args[self.gradients], self.dtypes(args)
        shape, device = like.shape, like.device
        tensors = [
            x for x in args[self.gradients :] + args[: self.gradients] if isinstance(x, Tensor)
        ]
        if any(x.device != device for x in tensors):
            raise ValueError(f"inputs are on several devices: {[x.device for x in tensors]}")
        if all(x.shape == shape for x in tensors) and 0 not in like.stride():
            return one_or_several([torch.empty_like(like, dtype=dtype) for dtype in dtypes])
        tensors = list(torch.broadcast_tensors(*tensors))
        shape, order = tensors[0].shape, _memory_order(tensors)
        return one_or_several(
            [torch.empty_permuted(shape, order, dtype=dtype, device=device) for dtype in dtypes]
        )

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Any:
        return self.apply(*broadcast_batches(dims, args))

    def _launch(self, args: Args, results: Args) -> Launch | None:
        kernel, power = self.kernel(args), abs(args[-1])
        is_float64 = precision(*args[:-3]) == torch.float64
        if not kernel or power > (LARGEST_NATIVE_POWER if is_float64 else _LARGEST_POWER_IN_DOUBLE):
            return None
        double = is_float64 or power > LARGEST_NATIVE_POWER
        return _native.attempt(
            results[0].device,
            (kernel, double, *[getattr(x, "dtype", None) for x in args]),
            lambda kernels: self._prepare(kernels, kernel, double, args, results),
            lambda kernels: self.trial(kernels, kernel, double, args),
        )

    def trial(self, kernels: Kernels, kernel: str, double: bool, args: Args) -> tuple[Args, Args]:
        """What a kernel and plain torch make of tame inputs with these dtypes."""
        samples = [x if x is None else _native.sample(x, seed) for seed, x in enumerate(args[:-2])]
        eps, p = args[-2:]  # a kernel may be for some of these only
        args = (*samples, 0.25 if eps else 0.0, p if 0 < abs(p) <= 3 else 0.75)
        got = several(self.fake(*args))
        self._prepare(kernels, kernel, double, args, got)(args[: self._count_inputs(args)], got)
        with torch.no_grad():
            return got, several(self.portable(*args))

    def _evaluator(self, args: Args) -> Callable[[Args], list[Tensor]]:
        """The function in plain torch, for arguments with these dtypes."""
        real, dtypes = working_dtype(precision(*args[:-3]), complex=False), self.dtypes(args)
        working = [working_dtype(real, complex=x.is_complex()) for x in args[:-3]]

        def evaluate(args: Args) -> list[Tensor]:
            local_eps, eps, p = args[-3:]
            options = {"p": p} if self.takes_p else {}
            if self.takes_eps:
                if local_eps is None:
                    local_eps = torch.full((), eps, dtype=real, device=args[0].device)
                options["eps"] = local_eps
            values = several(self.function(*map(cast, args, working), **options))
            return list(map(cast, values, dtypes))

        return evaluate

    def _count_inputs(self, args: Args) -> int:
        return self.arity + (self.takes_eps and args[-3] is not None)

    def _prepare(
        self, kernels: Kernels, kernel: str, double: bool, args: Args, results: Args
    ) -> Launch:
        local_eps, eps, p = args[-3:]
        operands = list(args[: self.arity])
        if self.takes_eps:
            operands.append(float(eps) if local_eps is None else local_eps)
        if self.takes_p:
            operands.append(float(p))
        return kernels.pointwise(kernel, [*operands, *results], len(results), double)


def cast(value: Tensor | Pair, dtype: torch.dtype) -> Tensor:
    """As a tensor of that dtype. A real input's gradient is the real part."""
    if isinstance(value, Pair):
        value = value.tensor() if dtype.is_complex else value.re
    elif value.is_complex() and not dtype.is_complex:
        value = value.real
    return value if value.dtype == dtype else value.to(dtype)


def one_or_several(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _is_own(y: Tensor, layout: tuple[Any, ...], args: Args) -> bool:
    """Whether a formula's value can be the op's result as it is. A real part is only a view."""
    is_whole = y.untyped_storage().nbytes() == y.nbytes and not (y.is_conj() or y.is_neg())
    return is_whole and (y.shape, y.stride()) == layout and not any(y is x for x in args)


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
