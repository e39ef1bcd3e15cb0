"""What every differentiable op shares: reverse and forward mode, vmap, compile and export.

Simpler patterns are silently wrong. A bare `autograd.Function` around a raw kernel misreads
conjugate views and cannot be traced; `torch.library.custom_op` gives zero tangents under
`torch.func.jvp`. So kernels are registered with the dispatcher, and a Function sits on top.
Only plain eager tensors, for which the dispatcher has nothing to do, go around it.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._functorch.utils import unwrap_dead_wrappers
from torch.autograd import forward_ad

from . import _onnx
from ._arguments import check_storage, has_memory

Args = tuple[Any, ...]
Gradients = Sequence[Tensor | None]

_LIBRARY = torch.library.Library("safefft", "FRAGMENT")
_transforming = torch._C._are_functorch_transforms_active


def _key_bits(*names: str) -> int:
    keys = [torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names]
    return functools.reduce(operator.or_, keys).raw_repr()


# Any other dispatch key means a view bit, a subclass, a mode, a transform or a tracer.
_UNUSUAL_KEYS = ~_key_bits(
    *("CPU", "AutogradCPU", "AutocastCPU", "CUDA", "AutogradCUDA", "AutocastCUDA"),
    *("ADInplaceOrView", "BackendSelect"),
)


def is_ordinary(args: Args) -> bool:
    """Whether the dispatcher would just pass these arguments on, so that a call may skip it."""
    keys = torch._C._dispatch_tls_local_include_set().raw_repr()
    for x in args:
        if isinstance(x, Tensor):
            keys |= torch._C._dispatch_keys(x).raw_repr()
    return not keys & _UNUSUAL_KEYS


def is_differentiating() -> bool:
    """Whether what runs now may itself be differentiated, in either mode."""
    return torch.is_grad_enabled() or forward_ad._current_level >= 0


def may_need_derivative(x: Tensor) -> bool:
    # A compiled graph enters forward mode without telling `forward_ad`.
    return x.requires_grad or forward_ad._current_level >= 0 or not is_ordinary((x,))


def define(
    name: str,
    schema: str,
    compute: Callable[..., Any],
    fake: Callable[..., Any],
    vmap: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register `safefft::name`. The dispatcher hands `compute` plain, resolved tensors."""
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, compute, "CompositeExplicitAutograd")
    op = getattr(torch.ops.safefft, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    if vmap is not None:
        torch.library.register_vmap(op, vmap, lib=_LIBRARY)
    return op


class Operator:
    """A differentiable op. A subclass states its rules, and `apply` runs it.

    Arguments are positional: tensors, None, numbers, strings and tuples of integers.
    """

    named: ClassVar[dict[str, "Operator"]] = {}

    def __init__(self, name: str, schema: str | None = None) -> None:
        """With a `schema` the op stays one node, with its own backward, in traced graphs."""
        self.name = name
        self.named[name] = self
        self._function = _function_for(self)
        # Skips `Function.apply`, which binds a signature on each call to serve torch.func.
        self._record = super(torch.autograd.Function, self._function).apply  # type: ignore[misc]
        self._op: Callable[..., Any] = self.compute
        if schema is not None:
            self._op = define(name, schema, self.dispatched, self.fake)
            # Exported graphs call the op itself, and need every rule. `register_autograd` would
            # give them reverse mode alone, and a silent zero in forward mode.
            for key in ("Autograd", "FuncTorchDynamicLayerFrontMode"):
                _LIBRARY.impl(name, self._enter, key)

    def compute(self, *args: Any) -> Any:
        """The result: new tensors, never views."""
        raise NotImplementedError

    def fake(self, *args: Any) -> Any:
        """Tensors with the shapes, strides and dtypes of the result."""
        raise NotImplementedError

    def dispatched(self, *args: Any) -> Any:
        """The result with exactly the strides of `fake`, on which a compiled graph relies."""
        return self.compute(*args)

    def portable(self, *args: Any) -> Any:
        """The result by calls that ONNX has, with no loop over a dynamic size."""
        return self.compute(*args)

    def keep(self, args: Args, result: Any) -> Args:
        """What `backward` and `jvp` need."""
        return args

    def backward(self, grads: Gradients, kept: Args, needed: Sequence[bool]) -> Gradients:
        """Gradients of the leading arguments. At least one of `grads` is a tensor."""
        raise NotImplementedError

    def jvp(self, tangents: Gradients, kept: Args) -> Any:
        """The result's tangent. At least one of `tangents` is a tensor."""
        raise NotImplementedError

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Any:
        """The result, batched along dimension 0, of arguments batched along `dims`."""
        raise NotImplementedError

    def apply(self, *args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from ._compile import apply_in_graph  # imports Dynamo, which takes seconds

            return apply_in_graph(self.name, *args)
        if _onnx.is_exporting():
            with _onnx.Portable():
                return self.portable(*args)
        if _transforming():
            return self._function.apply(*args)
        wanted = torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
        if wanted or forward_ad._current_level >= 0 or not is_ordinary(args):
            return self._record(*unwrap_dead_wrappers(args))
        return self.compute(*args)

    def _enter(self, *args: Any) -> Any:
        wanted = torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
        is_plain = not (wanted or forward_ad._current_level >= 0) and is_ordinary(args)
        return self.dispatched(*args) if is_plain else self.apply(*args)

    def _run(self, *args: Any) -> Any:
        if is_ordinary(args):
            return self.compute(*args)
        if torch.jit.is_tracing() and any(isinstance(x, tuple) for x in args):
            raise RuntimeError(
                f"torch.jit.trace cannot record safefft's {self.name}; use torch.export"
            )
        with torch._C._AutoDispatchBelowAutograd():
            return self._op(*args)


def _function_for(op: Operator) -> Any:
    def kept(ctx: Any) -> list[Any]:
        pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
        return [constant if saved is None else saved for saved, constant in pairs]

    def setup_context(ctx: Any, inputs: Args, output: Any) -> None:
        values = op.keep(inputs, output)
        tensors = [v if isinstance(v, Tensor) else None for v in values]
        ctx.constants = [None if isinstance(v, Tensor) else v for v in values]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    def backward(ctx: Any, *grads: Tensor | None) -> Args:
        needed = ctx.needs_input_grad
        if grads[0] is None and all(grad is None for grad in grads):
            return (None,) * len(needed)
        saved = tuple(kept(ctx))
        for x in (*grads, *saved):
            if isinstance(x, Tensor) and has_memory(x):
                check_storage(x)
        results = op.backward(grads, saved, needed)
        # An unwanted gradient may be NaN, which anomaly mode would report.
        return tuple(
            [results[i] if want and i < len(results) else None for i, want in enumerate(needed)]
        )

    def jvp(ctx: Any, *tangents: Any) -> Any:
        # torch turns forward mode off in here, which hides this rule from an outer jvp. Turn it
        # back on, and strip the inputs of their tangents at this level.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [
                forward_ad.unpack_dual(v, level=0).primal if isinstance(v, Tensor) else v
                for v in kept(ctx)
            ]
            return op.jvp([t if isinstance(t, Tensor) else None for t in tangents], tuple(primals))

    def vmap(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, int]:
        return op.vmap(info.batch_size, dims, args), 0

    rules: list[Callable[..., Any]] = [setup_context, backward, jvp, vmap]
    methods = {rule.__name__: staticmethod(rule) for rule in rules}
    methods["forward"] = staticmethod(op._run)
    title = "Safe" + op.name.title().replace("_", "")
    return type(title, (torch.autograd.Function,), methods)


def laid_out_like(empty: Tensor, result: Tensor) -> Tensor:
    """`result` with the strides of `empty`, into which it is copied if need be."""
    return result if result.stride() == empty.stride() else empty.copy_(result)


def batch_first(x: Tensor, dim: int | None, size: int) -> Tensor:
    """`x` with vmap's dimension in front, repeated if it has none."""
    return x.expand(size, *x.shape) if dim is None else x.movedim(dim, 0)


def broadcast_batches(dims: Sequence[Any], args: Args) -> list[Any]:
    """The arguments of a pointwise op, with vmap's dimension in front of all that broadcast."""
    pairs = list(zip(args, dims, strict=False))
    rank = max(x.ndim - (dim is not None) for x, dim in pairs if isinstance(x, Tensor))
    return [
        x.movedim(dim, 0)[(slice(None), *[None] * (rank + 1 - x.ndim))]
        if isinstance(dim, int)
        else x
        for x, dim in pairs
    ]
