"""What every differentiable op shares: reverse and forward mode, vmap, compile and export.

An op runs in one of two ways. Plain eager tensors take the quick way, straight to `compute`.
Everything else goes through the registered op, so that the dispatcher resolves or records it.

Simpler patterns are silently wrong. A bare `autograd.Function` around a raw kernel misreads
conjugate views and cannot be traced; `torch.library.custom_op` gives zero tangents under
`torch.func.jvp`. So a Function with every rule sits on top of the registered op.
"""

import inspect
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import onnx, torch_internals
from .context import check_storages, is_plain
from .derivatives import Gradients, one_or_several, pull_back, push_forward, several
from .registry import LIBRARY, define, operators, with_tuples
from .torch_internals import is_eager

Args = tuple[Any, ...]


class Operator:
    """A differentiable op. A subclass states its rules, and `apply` runs it.

    Its arguments are tensors or None, and then numbers, strings and tuples of numbers.
    """

    def __init__(self, name: str, schema: str) -> None:
        """By its `schema` the op is one node in traced graphs."""
        self.name = name
        operators[name] = self
        self._tensor_count = schema.partition("->")[0].count("Tensor")
        quick, self._function = _functions_for(self)
        self._record = torch_internals.apply_without_transforms(quick)
        self._op = define(name, schema, self.dispatched, self.fake)
        # Exported graphs call the op itself, and need every rule. `register_autograd` would give
        # them reverse mode alone, and a silent zero in forward mode.
        for key in torch_internals.AUTOGRAD_KEYS:
            LIBRARY.impl(name, self._enter, key)

    def apply(self, *args: Any) -> Any:
        if (run := self._quick_way(args)) is not None:
            return run(*args)
        if is_dynamo_compiling():
            from .compile import apply_in_graph  # imports Dynamo, which takes seconds

            return apply_in_graph(self.name, *args)
        if onnx.is_exporting():
            with onnx.Portable():
                return self.portable(*args)
        onnx.refuse_old_exporter(self.name)
        check_storages(args)
        return self._function.apply(*args)

    def compute(self, *args: Any, **_: Any) -> Any:
        """The result: new tensors, never views. A storage may have been freed since forward."""
        raise NotImplementedError

    def fake(self, *args: Any, **_: Any) -> Any:
        """Tensors with the shapes, strides and dtypes of the result."""
        raise NotImplementedError

    def dispatched(self, *args: Any) -> Any:
        """The result with exactly the strides of `fake`, on which a compiled graph relies."""
        return self.compute(*args)

    def portable(self, *args: Any, **_: Any) -> Any:
        """The result in plain torch: by calls that ONNX has, with no loop over a dynamic size."""
        return self.compute(*args)

    def is_cheap(self, *args: Any) -> bool:
        """Whether the compiler does better to fuse `in_plain_torch` than to call the kernel."""
        return False

    def in_plain_torch(self, *args: Any) -> Any:
        """As `portable`, but never differentiated."""
        return self.portable(*args)

    def keep(self, result: Any, *args: Any, **_: Any) -> tuple[Args, Args]:
        """What `backward` and `jvp` get as `kept`: tensors or None, and then other values."""
        return args[: self._tensor_count], args[self._tensor_count :]

    def backward(self, grads: Any, needed: Sequence[bool], *kept: Any, **_: Any) -> Gradients:
        """Gradients of the leading arguments. At least one of `grads` is a tensor.

        This rule and the next differentiate `portable`, unless a subclass knows better.
        """
        return pull_back(self.portable, grads, kept, needed)

    def jvp(self, tangents: Any, *kept: Any, **_: Any) -> Any:
        """The result's tangent. At least one of `tangents` is a tensor."""
        return push_forward(self.portable, tangents, kept, self.fake(*kept))

    def vmap(self, size: int, batch_dims: Sequence[Any], *args: Any, **_: Any) -> Any:
        """The result, batched along dimension 0, of arguments batched along `batch_dims`."""
        raise NotImplementedError

    def wanted_gradients(self, grads: Args, needed: Sequence[bool], kept: Args) -> Args:
        """`backward`, for autograd. An unwanted one may be NaN, which anomaly mode reports."""
        is_given = grads[0] is not None or any(grad is not None for grad in grads)
        results = self.backward(grads, needed, *kept) if is_given else ()
        return tuple([y if want else None for y, want in zip_longest(results, needed)])

    def _quick_way(self, args: Args) -> Callable[..., Any] | None:
        if not is_eager():
            return None
        needs_gradient = False
        for x in args[: self._tensor_count]:
            if x is not None:
                if not is_plain(x):
                    return None
                needs_gradient |= x.requires_grad
        return self._record if needs_gradient and is_grad_enabled() else self.compute

    def _enter(self, *args: Any) -> Any:
        """A call of the registered op, as from a compiled or exported graph."""
        args = with_tuples(args)
        return (self.dispatched if self._quick_way(args) == self.compute else self.apply)(*args)

    def _below_autograd(self, *args: Any) -> Any:
        if torch_internals.is_jit_tracing() and any(isinstance(x, tuple) for x in args):
            raise RuntimeError(
                f"torch.jit.trace cannot record safefft's {self.name}; use torch.export"
            )
        if torch_internals.is_fusing() and self.is_cheap(*args):
            pairs = zip(several(self.fake(*args)), several(self.in_plain_torch(*args)), strict=True)
            return one_or_several([empty.copy_(y) for empty, y in pairs])
        return torch_internals.below_autograd(self._op, *args)


def _functions_for(op: Operator) -> tuple[Any, Any]:
    """An `autograd.Function` for the quick way, and one with every rule."""

    def quick_forward(ctx: Any, *args: Any) -> Any:
        result = op.compute(*args)
        tensors, ctx.constants = op.keep(result, *args)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return result

    def setup_context(ctx: Any, inputs: Args, output: Any) -> None:
        tensors, ctx.constants = op.keep(output, *inputs)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    def backward(ctx: Any, *grads: Tensor | None) -> Args:
        return op.wanted_gradients(grads, ctx.needs_input_grad, ctx.saved_tensors + ctx.constants)

    def jvp(ctx: Any, *tangents: Any) -> Any:
        # torch turns forward mode off in here, which hides this rule from an outer jvp. Turn it
        # back on, and strip the inputs of their tangents at this level.
        with torch_internals.with_forward_mode():
            primals = [
                x if x is None else forward_ad.unpack_dual(x, level=0).primal
                for x in ctx.saved_tensors
            ]
            given = [t if isinstance(t, Tensor) else None for t in tangents]
            return op.jvp(given, *primals, *ctx.constants)

    def vmap(info: Any, batch_dims: Sequence[Any], *args: Any) -> tuple[Any, int]:
        return op.vmap(info.batch_size, batch_dims, *args), 0

    def forward(*args: Any) -> Any:
        return op._below_autograd(*args)

    # torch.func asks for this on every call, and working it out takes 30 µs.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    rules = {"setup_context": setup_context, "backward": backward, "jvp": jvp, "vmap": vmap}
    quick = function_for(op.name, forward=quick_forward, backward=backward)
    return quick, function_for(op.name, forward=forward, **rules)


def function_for(name: str, **rules: Any) -> Any:
    """An `autograd.Function` with these rules: `SafeAbsPow` for the name "abs_pow"."""
    methods = {key: staticmethod(rule) for key, rule in rules.items()}
    return type("Safe" + name.title().replace("_", ""), (torch.autograd.Function,), methods)


def is_exporting() -> bool:
    """By `torch.export`, with Dynamo or without."""
    if is_dynamo_compiling():
        from .compile import is_exporting_with_dynamo

        return bool(is_exporting_with_dynamo())
    return torch.compiler.is_exporting()


def laid_out_like(empty: Tensor, result: Tensor) -> Tensor:
    """`result` with the strides of `empty`, into which it is copied if need be."""
    return result if result.stride() == empty.stride() else empty.copy_(result)


def batch_first(x: Tensor, dim: int | None, size: int) -> Tensor:
    """`x` with vmap's dimension in front, repeated if it has none."""
    return x.expand(size, *x.shape) if dim is None else x.movedim(dim, 0)


def broadcast_batches(batch_dims: Sequence[Any], args: Args) -> list[Any]:
    """The arguments of a pointwise op, with vmap's dimension in front of all that broadcast."""
    pairs = list(zip(args, batch_dims, strict=False))
    rank = max(x.ndim - (dim is not None) for x, dim in pairs if isinstance(x, Tensor))
    return [
        x.movedim(dim, 0)[(slice(None), *[None] * (rank + 1 - x.ndim))]
        if isinstance(dim, int)
        else x
        for x, dim in pairs
    ]
