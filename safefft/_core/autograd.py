"""What every differentiable op shares: reverse and forward mode, vmap, compile and export.

Simpler patterns are silently wrong. A bare `autograd.Function` around a raw kernel misreads
conjugate views and cannot be traced; `torch.library.custom_op` gives zero tangents under
`torch.func.jvp`. So kernels are registered with the dispatcher, and a Function sits on top.
Only plain eager tensors, for which the dispatcher has nothing to do, go around it, by a plan.
"""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import onnx, plans, shortcuts, torch_internals
from .arguments import check_storage, has_memory
from .derivatives import Gradients, pull_back, push_forward
from .torch_internals import in_forward_mode, is_eager, is_plain_call

Args = tuple[Any, ...]

_LIBRARY = torch.library.Library("safefft", "FRAGMENT")


def is_ordinary(x: Tensor) -> bool:
    """Whether no mode, transform or tracer is at work on `x`."""
    return is_eager() and has_memory(x)


def is_differentiating() -> bool:
    """Whether what runs now may itself be differentiated, in either mode."""
    return is_grad_enabled() or in_forward_mode()


def may_need_derivative(x: Tensor) -> bool:
    # A compiled graph enters forward mode without telling `forward_ad`.
    return x.requires_grad or in_forward_mode() or not is_ordinary(x)


def check_storages(args: Args) -> None:
    for x in args:
        if isinstance(x, Tensor) and has_memory(x):
            check_storage(x)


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
    # Set where `backward` just applies an op to (*grads, *kept), if all inputs need a gradient.
    backward_op: "Operator | None" = None

    def __init__(self, name: str, schema: str) -> None:
        """By its `schema` the op is one node in traced graphs."""
        self.name = name
        self.named[name] = self
        self.tensors, self.results = (part.count("Tensor") for part in schema.split("->"))
        self._function, thin = _functions_for(self)
        torch_internals.call_backward_directly(thin)
        # Skips `Function.apply`, which on each call prepares for torch.func.
        self.record = super(torch.autograd.Function, thin).apply  # type: ignore[misc]
        self._op = define(name, schema, self.dispatched, self.fake)
        # Exported graphs call the op itself, and need every rule. `register_autograd` would give
        # them reverse mode alone, and a silent zero in forward mode.
        for key in ("Autograd", "FuncTorchDynamicLayerFrontMode"):
            _LIBRARY.impl(name, self._enter, key)

    def apply(self, *args: Any) -> Any:
        if is_dynamo_compiling():
            from .compile import apply_in_graph  # imports Dynamo, which takes seconds

            return apply_in_graph(self.name, *args)
        if is_plain_call() and (step := plans.find(self.step, args)):
            result = step(*args)
            shortcuts.log(step.__call__, args, result)
            return result
        if onnx.is_exporting():
            with onnx.Portable():
                return self.portable(*args)
        check_storages(args)
        return self._function.apply(*args)

    def step(self, *args: Any) -> "Step":
        return Step(self, self.plan(*args))

    def plan(self, *args: Any) -> plans.Plan:
        """A `compute` for all arguments that differ from these only in their tensors' data."""
        return self.compute

    def compute(self, *args: Any) -> Any:
        """The result: new tensors, never views. A subclass states either this or `plan`."""
        if step := plans.find(self.step, tuple([tuple(x) if type(x) is list else x for x in args])):
            return step.run(*args)
        check_storages(args)
        return self.plan(*args)(*args)

    def fake(self, *args: Any) -> Any:
        """Tensors with the shapes, strides and dtypes of the result."""
        raise NotImplementedError

    def dispatched(self, *args: Any) -> Any:
        """The result with exactly the strides of `fake`, on which a compiled graph relies."""
        return self.compute(*args)

    def portable(self, *args: Any) -> Any:
        """The result in plain torch: by calls that ONNX has, with no loop over a dynamic size."""
        return self.compute(*args)

    def keep(self, args: Args, result: Any) -> tuple[Args, Args]:
        """What `backward` and `jvp` get as `kept`: tensors or None, and then other values."""
        return args[: self.tensors], args[self.tensors :]

    def backward(self, grads: Gradients, kept: Args, needed: Sequence[bool]) -> Gradients:
        """Gradients of the leading arguments. At least one of `grads` is a tensor.

        This rule and the next differentiate `portable`, unless a subclass knows better.
        """
        return pull_back(self.portable, grads, kept, needed)

    def jvp(self, tangents: Gradients, kept: Args) -> Any:
        """The result's tangent. At least one of `tangents` is a tensor."""
        return push_forward(self.portable, tangents, kept, self.fake(*kept))

    def vmap(self, size: int, dims: Sequence[Any], args: Args) -> Any:
        """The result, batched along dimension 0, of arguments batched along `dims`."""
        raise NotImplementedError

    def _enter(self, *args: Any) -> Any:
        is_wanted = is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args)
        is_plain = is_plain_call() and not is_wanted
        args = tuple([tuple(x) if type(x) is list else x for x in args])
        step = plans.find(self.step, args) if is_plain else None
        return self.apply(*args) if step is None else self.dispatched(*args)

    def _run(self, *args: Any) -> Any:
        if is_eager() and (step := plans.find(self.step, args)):
            return step.run(*args)
        if torch_internals.is_jit_tracing() and any(isinstance(x, tuple) for x in args):
            raise RuntimeError(
                f"torch.jit.trace cannot record safefft's {self.name}; use torch.export"
            )
        return torch_internals.below_autograd(self._op, *args)


class Pull(NamedTuple):
    """A backward's plan, and the forms of the gradients and saved tensors that it is for."""

    run: plans.Plan
    forms: list[plans.Form]
    needed: tuple[bool, ...]


class Step:
    """An op's plan for plain tensors of some forms; and its backward's, once that has run."""

    def __init__(self, op: Operator, run: plans.Plan) -> None:
        self.op, self.run = op, run
        self.pull: Pull | None = None

    def __call__(self, *args: Any) -> Any:
        if is_grad_enabled():
            for x in args:
                if getattr(x, "requires_grad", False):
                    return self.op.record(*args, self)
        return self.run(*args)

    def learn(self, tensors: Args, constants: Args, needed: tuple[bool, ...]) -> None:
        op, count = self.op.backward_op, sum(needed)
        if op is None or needed[:count] != (True,) * op.results or not plans.may_be_kept(tensors):
            return
        if step := plans.find(op.step, (*tensors, *constants)):
            run, rest = step.run, (None,) * (len(needed) - count)

            def pull(*tensors: Tensor) -> Args:
                results = run(*tensors, *constants)
                return (results, *rest) if count == 1 else results + rest

            self.pull = Pull(pull, [plans.form_of(x) for x in tensors], needed)


def _functions_for(op: Operator) -> tuple[Any, Any]:
    """An `autograd.Function` with every rule, and a thin one whose last argument is a `Step`."""

    def thin_forward(ctx: Any, *args: Any) -> Any:
        ctx.step = step = args[-1]
        args = args[:-1]
        result = step.run(*args)
        tensors, ctx.constants = op.keep(args, result)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return result

    def thin_backward(ctx: Any, *grads: Tensor | None) -> Args:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        if not (is_dynamo_compiling() or is_grad_enabled()) and is_plain_call():
            pull, tensors = ctx.step.pull, grads + saved
            if pull and pull.needed == needed and plans.have_forms(tensors, pull.forms):
                return pull.run(*tensors)
            if all(grad is not None for grad in grads):
                ctx.step.learn(tensors, ctx.constants, needed)
        return gradients(grads, (*saved, *ctx.constants), needed)

    def setup_context(ctx: Any, inputs: Args, output: Any) -> None:
        tensors, ctx.constants = op.keep(inputs, output)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    def backward(ctx: Any, *grads: Tensor | None) -> Args:
        return gradients(grads, (*ctx.saved_tensors, *ctx.constants), ctx.needs_input_grad)

    def gradients(grads: Gradients, kept: Args, needed: Sequence[bool]) -> Args:
        is_given = any(grad is not None for grad in grads)
        results = op.backward(grads, kept, needed) if is_given else ()
        # An unwanted gradient may be NaN, which anomaly mode would report.
        return tuple([y if want else None for y, want in zip_longest(results, needed)])

    def jvp(ctx: Any, *tangents: Any) -> Any:
        # torch turns forward mode off in here, which hides this rule from an outer jvp. Turn it
        # back on, and strip the inputs of their tangents at this level.
        with torch_internals.with_forward_mode():
            primals = [
                x if x is None else forward_ad.unpack_dual(x, level=0).primal
                for x in ctx.saved_tensors
            ]
            given = [t if isinstance(t, Tensor) else None for t in tangents]
            return op.jvp(given, (*primals, *ctx.constants))

    def vmap(info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, int]:
        return op.vmap(info.batch_size, dims, args), 0

    def function(**rules: Callable[..., Any]) -> Any:
        methods = {name: staticmethod(rule) for name, rule in rules.items()}
        return type("Safe" + op.name.title().replace("_", ""), (torch.autograd.Function,), methods)

    return (
        function(
            forward=op._run, setup_context=setup_context, backward=backward, jvp=jvp, vmap=vmap
        ),
        function(forward=thin_forward, backward=thin_backward),
    )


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
