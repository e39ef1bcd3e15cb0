"""The record of one call to an op, and the tags that lead from autograd's nodes back to it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import Node

from .._core import torch_internals
from .._patch import patcher
from .._patch.policy import takes_eps
from .sites import Site
from .values import grad_fn_of, is_dense, map_tensors

clock = itertools.count(1)  # orders events across threads

_TAG = "safefft.call"
_IN_PLACE_OPERATORS = {"iadd", "isub", "imul", "idiv", "itruediv", "ifloordiv", "imod", "ipow"}
_POINTWISE_WITHOUT_TAG = {
    *("rdiv", "rpow", "complex", "polar", "to", "half", "float", "bfloat16"),
    *("abs_pow", "compress", "log_abs", "exprel"),
    *("wrap_phase", "to_polar", "modulate", "with_magnitude"),
}
# Calls that compute no numbers, or whose numbers are watched elsewhere.
_INERT = {
    *("size", "dim", "numel", "stride", "len", "is_contiguous", "is_complex", "is_floating_point"),
    *("empty", "empty_like", "empty_strided", "new_empty", "resize", "set", "repr", "format"),
    *("backward", "grad", "retain_grad", "register_hook", "requires_grad", "untyped_storage"),
    *("_set_grad_enabled", "has_compatible_shallow_copy_type", "hash", "deepcopy", "reduce_ex"),
}
# torch's other names for an op. Those in `torch.special` are looked up without that prefix.
# fmt: off
_ALIASES = {
    "arccos": "acos", "arccosh": "acosh", "arcsin": "asin", "arcsinh": "asinh", "arctan": "atan",
    "arctanh": "atanh", "clip": "clamp", "concat": "cat", "concatenate": "cat", "fix": "trunc",
    "ger": "outer", "multiply": "mul", "negative": "neg", "subtract": "sub", "trapz": "trapezoid",
    "greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le", "not_equal": "ne",
    "moveaxis": "movedim", "row_stack": "vstack", "swapaxes": "transpose", "swapdims": "transpose",
    "expit": "sigmoid", "gammainc": "igamma", "gammaincc": "igammac", "gammaln": "lgamma",
    "multigammaln": "mvlgamma", "psi": "digamma",
    "det": "linalg_det", "inverse": "linalg_inv", "matrix_exp": "linalg_matrix_exp",
    "matrix_power": "linalg_matrix_power", "orgqr": "linalg_householder_product",
    "pinverse": "linalg_pinv", "slogdet": "linalg_slogdet", "svd": "linalg_svd",
    "linalg_diagonal": "diagonal", "linalg_matmul": "matmul",
    "absolute": "abs", "arctan2": "atan2", "linalg_norm": "norm",
    "linalg_vector_norm": "vector_norm",
    "divide": "div", "true_divide": "div", "truediv": "div", "rtruediv": "rdiv",
}
# fmt: on
_WATCHED_PROPERTIES = {"data", "real", "imag", "T", "mT", "H", "mH"}


class Op(NamedTuple):
    """What can be told about a function from its name."""

    name: str  # the same for every spelling: `div` for `/`, `/=`, `divide` and `Tensor.div_`
    ours: bool = False
    in_place: bool = False
    pointwise: bool = False
    inert: bool = False
    custom: bool = False  # a `torch.autograd.Function`
    takes_eps: bool = False  # safefft's, under which gradients taper

    def __str__(self) -> str:
        return f"safefft.{self.name}" if self.ours else self.name


@functools.lru_cache(maxsize=4096)
def op_of(func: Callable[..., Any]) -> Op:
    spelling = getattr(func, "__name__", type(func).__name__).partition(".")[0]
    if spelling in ("__get__", "__set__"):
        name = getattr(getattr(func, "__self__", None), "__name__", "")
        return Op(name, inert=spelling == "__set__" or name not in _WATCHED_PROPERTIES)
    if spelling.startswith("__"):
        name = spelling.strip("_")
        in_place = name in _IN_PLACE_OPERATORS or name == "setitem"
        name = name[1:] if name in _IN_PLACE_OPERATORS else name
    else:
        name, in_place = spelling.removesuffix("_"), spelling.endswith("_")
    name = name.removeprefix("fft_").removeprefix("special_")
    name = _ALIASES.get(name, name)
    ours = (getattr(func, "__module__", None) or "").partition(".")[0] == "safefft"
    has_eps = ours and takes_eps(func)
    return Op(name, ours, in_place, _is_pointwise(name), name in _INERT, takes_eps=has_eps)


def _is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None) or getattr(torch.ops.aten, f"special_{name}", None)
    overloads = packet.overloads() if hasattr(packet, "overloads") else ()  # type: ignore[union-attr]
    return name in _POINTWISE_WITHOUT_TAG or any(
        torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads
    )


class Input(NamedTuple):
    """A tensor argument. It is detached, or a later write to it would tie the graph in a cycle."""

    tensor: Tensor
    version: int | None
    requires_grad: bool
    maker: str | None  # the op that it came from

    @classmethod
    def of(cls, tensor: Tensor, copy: bool = False) -> Input:
        if not is_dense(tensor):
            return cls(torch.empty(0), -1, False, None)
        maker = call_of(grad_fn_of(tensor))
        kept = tensor.detach().clone() if copy else tensor.detach()
        version = None if kept.is_inference() else torch_internals.version_of(kept)
        return cls(kept, version, tensor.requires_grad, maker.op.name if maker else None)

    @property
    def intact(self) -> bool:
        """Whether it still holds what the op saw. Sharded training frees weights between uses."""
        if self.tensor.numel() and not self.tensor.untyped_storage().nbytes():
            return False
        return self.version is None or self.version == torch_internals.version_of(self.tensor)


class Spectrum(NamedTuple):
    """The result of a Fourier transform."""

    result: Input
    dims: tuple[int, ...]
    is_pairs: bool  # of real and imaginary parts, in a last dimension
    power: float | None  # if it holds magnitudes to this power
    advice: str | None  # how to ask for `chop`, if it was not


class Call:
    """One call to an op, with its arguments as they were."""

    def __init__(
        self,
        op: Op,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        site: Site,
        *,
        scales_loss: bool = False,
        copy: Tensor | None = None,
    ) -> None:
        self.op, self.func, self.site, self.scales_loss = op, func, site, scales_loss
        self.time, self.patched = next(clock), patcher.is_on()
        self.inputs: list[Input] = []
        self.written: list[Tensor] = []
        self.returns_several = False
        self.spectrum: Spectrum | None = None

        def record(tensor: Tensor) -> Tensor:
            self.inputs.append(Input.of(tensor, copy=tensor is copy))
            return self.inputs[-1].tensor

        self.args: tuple[Any, ...] = map_tensors(record, args)
        self.kwargs: dict[str, Any] = map_tensors(record, kwargs) if kwargs else {}
        self.autocast: tuple[str, torch.dtype] | None = None
        if self.inputs and torch_internals.is_any_autocast_enabled():
            device = self.inputs[0].tensor.device.type
            if torch.is_autocast_enabled(device):
                self.autocast = device, torch.get_autocast_dtype(device)

    @property
    def where_to_pass_eps(self) -> str:
        return "to safefft.patch" if self.patched else f"to {self.op}"

    def argument(self, position: int, *names: str) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), None)

    def arguments_with(self, tensors: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with `tensors` in the places of the inputs."""
        supply = iter(tensors)
        return map_tensors(lambda _: next(supply), (self.args, self.kwargs))

    def release(self) -> None:
        """Let go of the tensors, as autograd does with its own once backward has used them."""
        self.inputs, self.written, self.args, self.kwargs = [], [], (), {}
        self.spectrum = None

    def tag(self, outputs: Iterable[Tensor], first_node: int) -> None:
        """Tag the nodes that this call made: those numbered from `first_node` on."""
        nodes = [grad_fn_of(output) for output in outputs]
        while nodes:
            node = nodes.pop()
            if node is None or is_leaf(node) or torch_internals.number_of(node) < first_node:
                continue
            metadata: Any = node.metadata
            if _TAG not in metadata:
                metadata[_TAG] = self
                nodes.extend(parent for parent, _ in node.next_functions)


def call_of(node: Node | None) -> Call | None:
    metadata: Any = {} if node is None else node.metadata
    return metadata.get(_TAG)


def in_backward() -> bool:
    """Whether the code now running is a backward formula or a hook, rather than a recomputation."""
    return torch_internals.graph_task_id() != -1 and not torch.is_grad_enabled()


def is_leaf(node: Node) -> bool:
    return isinstance(node, torch_internals.AccumulateGrad)


def graph_of(roots: Iterable[Node | None], up_to: Container[str] = ()) -> Iterator[Node]:
    """Every node that a gradient could reach from `roots`, without passing an op in `up_to`."""
    seen, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            if not (up_to and (call := call_of(node)) and call.op.name in up_to):
                pending.extend(parent for parent, _ in node.next_functions)
