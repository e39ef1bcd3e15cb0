"""An elementwise function of tensors, run on its native kernel or in plain torch."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._core.arguments import broadcast_shape, precision, working_dtype
from .._core.autograd import Args, Operator, broadcast_batches
from .._core.context import check_storages
from .._core.derivatives import one_or_several, several
from .._core.shards import is_sharded, on_shards
from .._native.interface import Twins
from .pair import Pair

# The kernels' logarithm has the precision of the dtype, and a power multiplies its error. So past
# the first limit float32 is computed in double, and float64 in plain torch.
LARGEST_NATIVE_POWER, _LARGEST_POWER_IN_DOUBLE = 4.0, 2.0**20


class Formula(Operator):
    """An op on (*inputs, local_eps, eps, *numbers), where a tensor `local_eps` overrides `eps`.

    Its `function` gets the inputs in one working precision, and returns tensors or Pairs. It may go
    on to take `eps`, as a tensor, and numbers, which are annotated `float`. One named p is a power.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        gives: tuple[str, ...],
        real: Any = None,
        complex: Any = None,
        choose: Callable[..., Twins] | None = None,
        on_reals: Callable[..., Any] | None = None,
    ) -> None:
        """`gives`, `real` and `complex` are as in `Twins`. If the kernel depends on more than the
        dtypes, `choose` takes (twins, is_tapered, the last number) to the one for a call.

        `on_reals` is `function` for real inputs, in arithmetic that is cheap enough to fuse. Its
        eps may be a number.
        """
        parameters = inspect.signature(function).parameters
        self.function, self.takes_eps = function, "eps" in parameters
        self.on_reals: Any = on_reals
        self.numbers = [name for name, x in parameters.items() if x.annotation is float]
        self.arity = len(parameters) - self.takes_eps - len(self.numbers)
        self.twins = Twins(real, complex, gives, self.arity, False, self.portable)
        choose = functools.partial(_by_power, choose) if self.numbers == ["p"] else choose
        self.choose = choose and functools.lru_cache(functools.partial(choose, self.twins))
        # Gradients are laid out like their inputs, which come after the incoming gradients.
        self._like = self.arity - len(gives) if gives[0] == "gradient" else 0

        inputs = "".join(f"Tensor x{i}, " for i in range(self.arity))
        numbers = "".join(f", float {name}" for name in self.numbers or ["p"])
        results = "Tensor" if len(gives) == 1 else f"({', '.join(['Tensor'] * len(gives))})"
        super().__init__(name, f"({inputs}Tensor? local_eps, float eps{numbers}) -> {results}")

    def __call__(self, *inputs: Tensor, eps: float | Tensor = 0.0, **numbers: float) -> Any:
        """The op on checked tensors."""
        limits = (eps, 0.0) if isinstance(eps, Tensor) else (None, eps)
        args = (*inputs, *limits, *([numbers[name] for name in self.numbers] or [0.0]))
        if is_sharded(*inputs, eps):
            return on_shards(self.apply, args, _free_dimensions(args))
        return self.apply(*args)

    def launch(self, args: Args, record: Any = None) -> Any:
        """As `Kernels.pointwise`."""
        twins = self.twins
        if self.choose:
            is_tapered = args[self.arity] is not None or args[self.arity + 1] != 0
            twins = self.choose(is_tapered, args[-1])
        return _native.kernels[args[0].device].pointwise(twins, args, record)

    def compute(self, *args: Any) -> Any:
        if (results := self.launch(args)) is not None:
            return results
        check_storages(args)
        if self.is_cheap(*args) and _are_alike(inputs := args[: self.arity], args[self.arity]):
            eps, *numbers = args[self.arity + 1 :]
            return self.on_reals(*inputs, *[eps][: self.takes_eps], *numbers[: len(self.numbers)])
        pairs = zip(several(self.in_plain_torch(*args)), several(self.fake(*args)), strict=True)
        return one_or_several(
            [y if _can_skip_copy(y, empty, args) else empty.copy_(y) for y, empty in pairs]
        )

    def is_cheap(self, *args: Any) -> bool:
        if self.on_reals is None or any(x.is_complex() for x in args[: self.arity]):
            return False
        return self.numbers != ["p"] or args[-1] % 1 == 0 or args[-1] == -0.5

    def in_plain_torch(self, *args: Any) -> Any:
        return self._evaluate(self.on_reals, args) if self.is_cheap(*args) else self.portable(*args)

    def portable(self, *args: Any) -> Any:
        return self._evaluate(self.function, args, eps_as_tensor=True)

    def _evaluate(self, function: Any, args: Args, eps_as_tensor: bool = False) -> Any:
        inputs, (local_eps, eps, *numbers) = args[: self.arity], args[self.arity :]
        real = working_dtype(precision(*inputs), complex=False)
        given: list[Any] = [cast(x, working_dtype(real, complex=x.is_complex())) for x in inputs]
        if self.takes_eps:
            if local_eps is None and eps_as_tensor:
                eps = torch.full((), eps, dtype=real, device=inputs[0].device)
            given.append(eps if local_eps is None else local_eps)
        given += map(float, numbers[: len(self.numbers)])  # torch 2.10 may pass symbols
        values = several(function(*given))
        return one_or_several(list(map(cast, values, self.result_dtypes(inputs))))

    def fake(self, *args: Any) -> Any:
        """Empty results, laid out as torch's would be. csrc/cpu/layout.h does the same."""
        like, dtypes = args[self._like], self.result_dtypes(args[: self.arity])
        shape, device = like.shape, like.device
        tensors = [x for x in args[self._like :] + args[: self._like] if isinstance(x, Tensor)]
        if any(x.device != device for x in tensors):
            raise ValueError(f"inputs are on several devices: {[x.device for x in tensors]}")
        if all(x.shape == shape for x in tensors) and 0 not in like.stride():
            return one_or_several([torch.empty_like(like, dtype=dtype) for dtype in dtypes])
        tensors = list(torch.broadcast_tensors(*tensors))
        shape, order = tensors[0].shape, _memory_order(tensors)
        return one_or_several(
            [torch.empty_permuted(shape, order, dtype=dtype, device=device) for dtype in dtypes]
        )

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any) -> Any:
        return self.apply(*broadcast_batches(batch_dims, args))

    def result_dtypes(self, inputs: Sequence[Tensor]) -> list[torch.dtype]:
        if self._like:
            return [x.dtype for x in inputs[self._like :]]
        real, is_complex = precision(*inputs), any(x.is_complex() for x in inputs)
        return [
            working_dtype(real, complex=True)
            if kind == "complex" or (kind == "same" and is_complex)
            else real
            for kind in self.twins.gives
        ]


def _by_power(choose: Any, twins: Twins, is_tapered: bool, p: float) -> Twins:
    twins = twins if choose is None else choose(twins, is_tapered, p)
    if abs(p) > _LARGEST_POWER_IN_DOUBLE:
        return twins._replace(real=None, complex=None)
    return twins._replace(needs_double=True) if abs(p) > LARGEST_NATIVE_POWER else twins


def cast(value: Tensor | Pair, dtype: torch.dtype) -> Tensor:
    """As a tensor of that dtype. A real input's gradient is the real part."""
    if isinstance(value, Pair):
        value = value.tensor() if dtype.is_complex else value.re
    elif value.is_complex() and not dtype.is_complex:
        value = value.real
    return value if value.dtype == dtype else value.to(dtype)


def _free_dimensions(args: Args) -> list[dict[int, int]]:
    shapes = [x.shape if isinstance(x, Tensor) else () for x in args]
    full = broadcast_shape(shapes)
    assert full is not None
    return [
        {d: to for d, to in enumerate(range(len(full) - len(s), len(full))) if s[d] == full[to]}
        for s in shapes
    ]


def _are_alike(inputs: Args, local_eps: Tensor | None) -> bool:
    """Whether torch's own arithmetic on them gives results of the right dtype and layout."""
    dtype, shape = inputs[0].dtype, inputs[0].shape
    for x in inputs:
        if x.dtype is not dtype or x.shape != shape or not x.is_contiguous():
            return False
    return local_eps is None and dtype in (torch.float32, torch.float64)


def _can_skip_copy(y: Tensor, empty: Tensor, args: Args) -> bool:
    """Whether a formula's value can be the op's result as it is. A real part is only a view."""
    is_whole = y.untyped_storage().nbytes() == y.nbytes and not (y.is_conj() or y.is_neg())
    is_alike = y.shape == empty.shape and y.stride() == empty.stride()
    return is_whole and is_alike and not any(y is x for x in args)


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
