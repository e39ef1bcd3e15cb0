"""What every public function does with its arguments: check them, promote them, honour `out=`."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .context import check_storage, is_eager, is_plain
from .errors import ArgumentError, ArgumentTypeError, DimensionError

# Each supported dtype, with the dtype of its real part.
REAL = {
    torch.float16: torch.float16,
    torch.bfloat16: torch.bfloat16,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
    torch.complex32: torch.float16,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}

FLOATING = frozenset(REAL)
HALF = frozenset(dtype for dtype, real in REAL.items() if real.itemsize == 2)


def working_dtype(dtype: torch.dtype, *, complex: bool) -> torch.dtype:
    """The real or complex dtype in which `dtype` is computed: never half precision."""
    if REAL[dtype] == torch.float64:
        return torch.complex128 if complex else torch.float64
    return torch.complex64 if complex else torch.float32


def widened(x: Tensor) -> Tensor:
    """`x` in its working dtype."""
    return converted(x, working_dtype(x.dtype, complex=x.is_complex())) if x.dtype in HALF else x


def precision(*inputs: Tensor) -> torch.dtype:
    """The real dtype to which the inputs promote."""
    dtype = REAL[inputs[0].dtype]
    for x in inputs[1:]:
        if REAL[x.dtype] is not dtype:
            dtype = torch.promote_types(dtype, REAL[x.dtype])
    return dtype


def is_autocast_to_float32(x: Tensor) -> bool:
    """Autocast on a GPU gives `log`, `pow` and norms float32 results; on the CPU it does not."""
    return x.is_cuda and torch.is_autocast_enabled("cuda")


def autocast_to_float32(x: Tensor) -> Tensor:
    return widened(x) if is_autocast_to_float32(x) else x


def tensor(op: str, name: str, value: object, *, real: bool = False) -> Tensor:
    """`value` as a dense tensor of a supported dtype. Integers become floats, as in torch."""
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(f"{op}: {name} must be a tensor, got {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        kind = "a nested tensor" if value.is_nested else value.layout
        raise ArgumentTypeError(f"{op}: {name} must be a dense tensor, got {kind}")
    if real and value.is_complex():
        raise ArgumentTypeError(f"{op}: {name} must be real, got {value.dtype}")
    if value.dtype in REAL:
        check_storage(value)
        return value
    if value.is_floating_point() or value.is_quantized:
        raise ArgumentTypeError(
            f"{op}: {name} has the unsupported dtype {value.dtype}; convert it to float32"
        )
    return converted(value, torch.get_default_dtype())


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`, which in torch reads a freed storage unchecked."""
    if x.dtype == dtype:
        return x
    check_storage(x)
    return x.to(dtype)


def contiguous(x: Tensor) -> Tensor:
    """`x.contiguous()`, likewise."""
    if x.is_contiguous():
        return x
    check_storage(x)
    return x.contiguous()


def from_real_pairs(op: str, input: Tensor) -> Tensor:
    """The complex tensor that `input` holds as a last dimension of 2."""
    pairs = widened(tensor(op, "input", input, real=True))
    if pairs.ndim == 0 or pairs.shape[-1] != 2:
        raise ArgumentError(
            f"{op}: a real input must hold real and imaginary parts in a last dimension of 2, "
            f"got shape {tuple(pairs.shape)}"
        )
    may_view = is_eager() and is_plain(pairs) and pairs.stride(-1) == 1
    if may_view and not any(step % 2 for step in (pairs.storage_offset(), *pairs.stride()[:-1])):
        return torch.view_as_complex(pairs)
    return torch.complex(pairs[..., 0], pairs[..., 1])


def is_integral(value: object) -> bool:
    return isinstance(value, Tensor) and not (value.is_floating_point() or value.is_complex())


def number(op: str, name: str, value: Any) -> float:
    """`value` as a float. NumPy scalars pass; tensors do not, as they would lose their gradient."""
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, Tensor | complex) or not hasattr(value, "__float__"):
        raise ArgumentTypeError(f"{op}: {name} must be a real number, got {type(value).__name__}")
    return float(value)


def integer(op: str, name: str, value: Any) -> int:
    """`value` as an int, or unchanged if it is a size that is being traced."""
    if isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool):
        return value  # type: ignore[return-value]
    try:
        return int(operator.index(value))
    except TypeError:
        raise ArgumentTypeError(
            f"{op}: {name} must be an integer, got {type(value).__name__}"
        ) from None


def integers(op: str, name: str, value: Any) -> tuple[int, ...]:
    """One integer or several, which may be in an array."""
    if isinstance(value, (int, torch.SymInt)):
        return (integer(op, name, value),)
    is_several = isinstance(value, (tuple, Sequence)) or getattr(value, "ndim", 0) == 1
    return tuple([integer(op, name, item) for item in (value if is_several else (value,))])


def dimensions(op: str, dim: int | Sequence[int], ndim: int) -> tuple[int, ...]:
    """One dimension or several, counted from the front."""
    dims = []
    for d in integers(op, "dim", dim):
        if not -ndim <= d < ndim:
            raise DimensionError(
                f"{op}: Dimension out of range: dim={d}, but input has {ndim} dimensions"
            )
        dims.append(d % ndim)
    if len(set(dims)) != len(dims):
        raise ArgumentError(f"{op}: dims must be unique, got dim={dim}")
    return tuple(dims)


def on_device(op: str, name: str, value: Tensor, device: torch.device) -> Tensor:
    """`value`, which must be on `device`. As in torch, a scalar on the CPU may join any tensor."""
    if value.device == device:
        return value
    if value.ndim == 0 and value.is_cpu:
        return value.to(device, non_blocking=True)
    raise ArgumentError(f"{op}: {name} is on {value.device}, but the other inputs are on {device}")


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...] | None:
    """Like `torch.broadcast_shapes`, which imports sympy, but None where that raises."""
    result = [1] * max(len(shape) for shape in shapes)
    for shape in shapes:
        for d in range(-len(shape), 0):
            if result[d] == 1:
                result[d] = shape[d]
            elif shape[d] != 1 and shape[d] != result[d]:
                return None
    return tuple(result)


def into_out(op: str, result: Tensor, out: Tensor | None) -> Tensor:
    """`result`, or `out` resized and filled with it."""
    if out is None:
        return result
    if not isinstance(out, Tensor):
        raise ArgumentTypeError(f"{op}: out must be a tensor, got {type(out).__name__}")
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise ArgumentError(
            f"{op}: out= does not support automatic differentiation, but an argument requires grad"
        )
    if not torch.can_cast(result.dtype, out.dtype):
        raise ArgumentTypeError(f"{op}: a {result.dtype} result can't be cast to out's {out.dtype}")
    if out.device != result.device:
        raise ArgumentError(f"{op}: out is on {out.device}, but the result is on {result.device}")
    if out.shape != result.shape:
        out.resize_(result.shape)
    return out.copy_(result)


def like_input(result: Tensor, input: Tensor) -> Tensor:
    """A real result in the dtype of a real input, so that half-precision models work."""
    keeps = input.is_floating_point() and not result.is_complex()
    return result.to(input.dtype) if keeps else result
