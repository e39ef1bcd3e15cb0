"""Every private name of torch that safefft uses. Any release of torch may drop one.

The ops then take the public, slower way. `trace()` and `patch()` reach into torch by their nature,
so they look their names up on first use, and say which one is missing.
"""

import contextlib
import functools
import operator
import pkgutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import stock


def _find(path: str, fallback: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return fallback


# What may be going on around a call. Without the name, assume that it is.

is_transforming: Callable[[], bool] = _find(
    "torch._C:_are_functorch_transforms_active", lambda: True
)
dispatch_modes: Callable[[], int] = _find("torch._C:_len_torch_dispatch_stack", lambda: 1)
is_wrapper = _find("torch._C._functorch:is_functorch_wrapped_tensor", lambda _: False)


BUFFERS = "_buffers"  # a module's dict of them, which is quicker than its `__getattr__`


def in_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


_is_tracing = _find("torch._C:_is_tracing", lambda: True)
_is_included = _find("torch._C:_dispatch_tls_is_dispatch_key_included", lambda _: True)
_PRE_DISPATCH = _find("torch._C:DispatchKey.PreDispatch")  # the modes of `torch.export`


def is_eager() -> bool:
    """Whether no compiler, dispatch mode, transform, tracer or forward mode is at work."""
    return not (
        is_dynamo_compiling()
        or dispatch_modes()
        or is_transforming()
        or _is_tracing()
        or _PRE_DISPATCH is None
        or _is_included(_PRE_DISPATCH)
        or getattr(forward_ad, "_current_level", 0) >= 0
    )


_compile_context = _find("torch._guards:CompileContext.try_get", lambda: None)


def is_fusing() -> bool:
    """Whether this thread is tracing for `torch.compile`, and not for a program to be saved."""
    return _compile_context() is not None and not torch.compiler.is_exporting()


def split_complex_class() -> type | None:
    """The subclass by which the compiler, if asked to, splits complex tensors into real ones."""
    is_asked = getattr(sys.modules.get("torch._functorch.config"), "enable_complex_wrapper", False)
    return _find("torch._subclasses.complex_tensor:ComplexTensor") if is_asked else None


def allow_caching(function: Callable[..., Any], key: str) -> None:
    """Let the compiler keep graphs that call `function` on disk, for as long as `key` holds."""
    marked = _find("torch._inductor.config:unsafe_marked_cacheable_functions", {})
    marked[f"{function.__module__}.{function.__name__}"] = key


def on_examples(function: Callable[..., Any], x: Tensor, *sizes: int) -> None:
    """While `torch.export` traces, call `function` on the values that x and the sizes have for the
    example inputs. If those cannot be had, it is not called."""
    try:
        proxies = pkgutil.resolve_name("torch.fx.experimental.proxy_tensor")
        tracer = proxies.get_proxy_mode().tracer
        fakes = x.fake_mode.fake_tensor_converter.meta_converter  # type: ignore[attr-defined]
        known = {
            slot.proxy.node: real
            for real, key in fakes.describer.lookup_tensor.items()
            if (fake := fakes.tensor_memo.get(key)) is not None
            and (slot := proxies.get_proxy_slot(fake, tracer, None))
        }
        node = proxies.get_proxy_slot(x, tracer).proxy.node
        hints = [n if isinstance(n, int) else int(n.node.hint) for n in sizes]
    except (ImportError, AttributeError, RuntimeError, TypeError):
        return
    with ThreadPoolExecutor(1) as thread:  # which no tracer or mode follows
        replayed = thread.submit(_replayed, node, known, tracer.root)
        if replayed.exception() is None and not x.is_meta:
            thread.submit(function, replayed.result(), *hints).result()


def _replayed(last: Any, known: dict[Any, Tensor], root: torch.nn.Module) -> Tensor:
    """A node's value, from the nodes that lead to it or that share memory with one of those."""

    def memory(node: Any) -> Any:
        value = node.meta.get("val")
        return value.untyped_storage() if isinstance(value, Tensor) else node

    needed, nodes = {memory(last)}, []
    for node in reversed(last.graph.nodes):
        if memory(node) in needed:
            nodes.append(node)
            needed.update(map(memory, node.all_input_nodes))
    values: dict[Any, Any] = {}
    for node in reversed(nodes):
        if node.op == "call_function":
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **kwargs)
        else:  # copied, since the graph may edit it
            real = known[node] if node.op == "placeholder" else getattr(root, node.target)
            values[node] = real.detach().clone()
    return values[last]


def apply_without_transforms(function: Any) -> Callable[..., Any]:
    """A Function's `apply`, less the Python in which it prepares for torch.func on each call."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


# Where the dispatcher looks for an op's derivatives: in autograd, and under torch.func.
AUTOGRAD_KEYS = ("Autograd", "FuncTorchDynamicLayerFrontMode")

# Leaving inference mode turns forward mode on, and entering it skips autograd's dispatch.

with_forward_mode: Callable[[], contextlib.AbstractContextManager[Any]] = (
    functools.partial(_enable, True)
    if (_enable := _find("torch.autograd.forward_ad:_set_fwd_grad_enabled"))
    else functools.partial(torch.inference_mode, False)
)
_BelowAutograd = _find("torch._C:_AutoDispatchBelowAutograd")


def below_autograd(op: Callable[..., Any], *args: Any) -> Any:
    """Call a registered op, past its own autograd rule."""
    if _BelowAutograd is not None:
        with _BelowAutograd():
            return op(*args)
    with torch.inference_mode():
        result = op(*args)
    return result.clone() if isinstance(result, Tensor) else tuple(y.clone() for y in result)


# Hides calls from `__torch_function__`, and so from `trace()`.
unwatched: Callable[[], contextlib.AbstractContextManager[Any]] = _find(
    "torch._C:DisableTorchFunction", contextlib.nullcontext
)


def edits_of(x: Tensor) -> object:
    """What changes when `x` is edited in place, other than through `.data`."""
    return None if x.is_inference() else getattr(x, "_version", object())


def _assert_now(condition: Tensor, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


_assert_async = _find("torch:_assert_async", _assert_now)


def assert_async(condition: Tensor, message: str) -> None:
    """Check without waiting for the device, if it can. Before torch 2.13 an Apple GPU cannot."""
    try:
        _assert_async(condition, message)
    except NotImplementedError:
        _assert_now(condition, message)


def _multiply_each_(tensors: list[Tensor], factor: Tensor) -> None:
    for x in tensors:
        x.mul_(factor)


def _norm_of_each(tensors: list[Tensor], order: float, dtype: torch.dtype) -> list[Tensor]:
    return [stock.vector_norm(x, order, dtype=dtype) for x in tensors]


# One launch for many tensors.
norm_of_each = _find("torch:_foreach_norm", _norm_of_each)
divide_each = _find("torch:_foreach_div", lambda xs, divisor: [stock.div(x, divisor) for x in xs])
multiply_each_ = _find("torch:_foreach_mul_", _multiply_each_)
_unscale_ = _find("torch:_amp_foreach_non_finite_check_and_unscale_")


def multiply_halves_(tensors: list[Tensor], factor: Tensor) -> None:
    """float16 tensors by a float32 factor, which `mul_` on a GPU would first round to float16."""
    if _unscale_ is not None and factor.device.type in ("cpu", "cuda"):
        _unscale_(tensors, torch.empty_like(factor), factor)  # `GradScaler`'s; its flag goes unread
    else:
        for x in tensors:
            x.copy_(x.float() * factor)


current_stream: Callable[[int], int] = _find(
    "torch._C:_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)

# TorchScript is leaving torch. Once these have gone, nothing traces or scripts.
is_jit_tracing: Callable[[], bool] = _find("torch.jit:is_tracing", lambda: False)
find_builtin = _find("torch.jit._builtins:_find_builtin", lambda _: None)
register_builtin = _find("torch.jit._builtins:_register_builtin", lambda *_: None)

# The library that exports `torch_parallel_for`. Without it the kernels run on one thread.
LIBRARY: str | None = "torch_cpu.dll" if sys.platform == "win32" else _find("torch._C:__file__")


# For `trace()` and `patch()` alone.

# Decompositions and the compiler, which must get the ops that they ask for.
COMPILER_MODULES = (
    *("torch._decomp", "torch._refs", "torch._prims", "torch._meta_registrations"),
    *("torch._subclasses", "torch._dynamo", "torch._inductor", "torch.onnx"),
)


def _attribute(name: str) -> Callable[[Tensor], Any]:
    if hasattr(Tensor, name):
        return operator.attrgetter(name)
    return lambda _: _require(f"torch:Tensor.{name}")


base_of, version_of, hooks_of = map(_attribute, ("_base", "_version", "_backward_hooks"))
number_of = operator.methodcaller("_sequence_nr")
INNER_BACKEND = "_torchdynamo_orig_backend"

_TOOLS = {
    "AccumulateGrad": "torch._C:_functions.AccumulateGrad",
    "CheckpointFrame": "torch.utils.checkpoint:_CheckpointFrame",
    "DisableTorchFunction": "torch._C:DisableTorchFunction",
    "FunctionBase": "torch._C:_FunctionBase",
    "SingleLevelFunction": "torch.autograd.function:_SingleLevelFunction",
    "current_function_mode": "torch.overrides:_get_current_function_mode",
    "function_modes": "torch.overrides:_get_current_function_mode_stack",
    "TransformType": "torch._C._functorch:TransformType",
    "graph_task_id": "torch._C:_current_graph_task_id",
    "is_alias_of": "torch._C:_is_alias_of",
    "is_any_autocast_enabled": "torch._C:_is_any_autocast_enabled",
    "is_forward_grad_enabled": "torch._C:_is_fwd_grad_enabled",
    "is_legacy_batched": "torch._C._functorch:is_legacy_batchedtensor",
    "is_torch_function_disabled": "torch._C:_is_torch_function_all_disabled",
    "is_transform_wrapper": "torch._C._functorch:is_functorch_wrapped_tensor",
    "next_node_number": "torch.autograd:_get_sequence_nr",
    "pop_function_mode": "torch._C:_pop_torch_function_stack",
    "push_function_mode": "torch._C:_push_on_torch_function_stack",
    "transform_stack": "torch._C._functorch:get_interpreter_stack",
    "tensor_method_rules": "torch._dynamo.trace_rules:get_tensor_method",
    "torch_object_rules": "torch._dynamo.trace_rules:get_torch_obj_rule_map",
    # Here an answer on the safe side would make `trace()` skip every call.
    "transforms_active": "torch._C:_are_functorch_transforms_active",
    "dispatch_stack_size": "torch._C:_len_torch_dispatch_stack",
}
_REPLACED = {
    "choose_compiler": "torch._dynamo.eval_frame:_callback_from_stance",
    "module_call": "torch.nn:Module._call_impl",
    "recomputation_hook": "torch.utils.checkpoint:_recomputation_hook",
    "run_backward": "torch.autograd:_engine_run_backward",
}


def _require(path: str) -> Any:
    if (found := _find(path)) is None:
        raise RuntimeError(
            f"safefft's trace and patch need {path.replace(':', '.')}, which torch "
            f"{torch.__version__} lacks. Upgrade safefft; its ops and layers work as they are."
        )
    return found


def __getattr__(name: str) -> Any:
    if name not in _TOOLS:
        raise AttributeError(name)
    return globals().setdefault(name, _require(_TOOLS[name]))


def replaceable(name: str) -> tuple[Any, str, Any]:
    """A function that the tools wrap: its owner, its name there, and its present value."""
    path = _REPLACED[name]
    value, (module, attribute) = _require(path), path.split(":")
    owner, _, attribute = attribute.rpartition(".")
    return _require(f"{module}:{owner}"), attribute, value
