"""What a device's kernels offer: pointwise formulas, and kernels that take one struct."""

import functools
import importlib
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from .._core.context import check_storage
from .unbuilt import why_unbuilt

CHOICE = os.environ.get("SAFEFFT_BACKEND", "")
if CHOICE not in ("", "native", "torch"):
    raise ValueError(f"SAFEFFT_BACKEND must be 'native' or 'torch', got {CHOICE!r}")

# In the order of `DType` in csrc/cpu/kernels.h, each with its C++ type.
DTYPES = {
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.complex32: "Complex<Half>",
    torch.complex64: "Complex<float>",
    torch.complex128: "Complex<double>",
}

THREADS, WARP = 256, 32  # of a GPU's block, which is `kThreads` in csrc/formulas/walk.h; and warp
_MOST_BLOCKS = 2**31 - 1


class Unavailable(RuntimeError):
    """Why a device cannot have its native kernels, or one of them."""


@functools.cache
def extension() -> Any:
    """The compiled module. It checks the tensors of every kernel, a GPU's too."""
    try:
        module = importlib.import_module("._cpu", __package__)
    except ModuleNotFoundError:
        raise Unavailable(why_unbuilt()) from None
    except ImportError as error:
        raise Unavailable(f"the kernels do not load: {error}") from None
    module.introduce(Tensor, torch.nn.Parameter, torch.is_grad_enabled, tuple(DTYPES))
    return module


class Twins(NamedTuple):
    """A pointwise op's *twins*: its kernels in csrc/formulas, for real and for complex inputs.
    csrc/cpu/pointwise_call.h reads these fields in order."""

    # A kernel's name; or a call of torch that is as good, for inputs of one full precision.
    real: str | Callable[..., Tensor] | None  # for inputs that are all real
    complex: str | Callable[..., Tensor] | None
    gives: tuple[str, ...]  # for each result: "real", "complex", "same" or "gradient"
    inputs: int
    needs_double: bool  # and so has no kernel for float64
    in_torch: Callable[..., Any]  # the whole op, for a trial


class Array(NamedTuple):
    """A pointer in a kernel's struct, and the tensor that it must be given."""

    dtype: torch.dtype
    shape: tuple[int, ...]  # a contiguous tensor need only have as many elements
    is_strided: bool = False  # a C++ `Strided`, which has the strides after the address
    is_used: bool = True  # or else null
    offset: int = -1  # unless negative, it is no tensor of its own, but lies here in `scratch`
    alignment: int = 0  # in bytes, if the kernel loads several numbers at once


# A number that is given in the kernel's own precision: `alignas(8) T` in C++. A GPU reads it as a
# constant, where a double would have to be rounded into a register.
Real = Annotated[float, "T"]


class Gpu(NamedTuple):
    """What decides how a sweep shares out its frames."""

    multiprocessors: int
    shared_bytes: int  # of each
    longest_run: int = 128  # in frames: a thread sums its terms over a run in float32


Run = Callable[..., None]  # of a `KernelCall` and its tensors by name
# From a `Run` and an empty tensor, what a kernel makes of a small input, and what it should.
Trial = Callable[[Run, Tensor], tuple[Sequence[Tensor], Sequence[Tensor]]]


class KernelCall:
    """The struct that a kernel takes: some numbers, and then the addresses of its arrays."""

    def __init__(
        self,
        name: str,
        dtype: torch.dtype,
        numbers: Sequence[Any],
        arrays: dict[str, Array],
        *,
        cpp_type: str = "",
        threads: int = 0,
        block: tuple[int, int] = (THREADS, 0),
        trial: Trial | None = None,
        tolerance: float = 16,
    ) -> None:
        """`numbers` are NamedTuples of ints, bools and floats, in the order of the struct's fields.
        For an array of such structs there is a dict, from its name to its items.

        A GPU's kernel says how many `threads` it has a use for, and the threads and shared bytes of
        a `block`. Its `trial` must hold to within `tolerance` ULP of the largest result. Its C++
        type is by default `name<dtype>`.
        """
        if dtype not in (torch.float32, torch.float64):
            raise TypeError(f"the kernel {name} cannot take {dtype}")
        self.name, self.dtype, self.numbers, self.arrays = name, dtype, numbers, arrays
        self.cpp_type = cpp_type or f"{name}<{DTYPES[dtype]}>"
        self.blocks = min(-(-threads // block[0]), _MOST_BLOCKS)  # a kernel with more work strides
        self.block, self.trial, self.tolerance = block, trial, tolerance
        groups = [group for _, group in self._groups()]
        self._packed = b"".join([_packer(each.__class__, dtype)(*each) for each in groups])

    def _groups(self) -> Iterator[tuple[str, Any]]:
        """The numbers, each with what comes before its fields' names in C++."""
        for group in self.numbers:
            if isinstance(group, dict):
                ((name, items),) = group.items()
                yield from [(f"{name}[{i}].", item) for i, item in enumerate(items)]
            else:
                yield "", group

    def pack(self, device: torch.device | None, tensors: dict[str, Tensor | None]) -> bytes:
        """Raise unless the tensors are as declared, and on `device`; None is the CPU."""
        packed = extension().pack(device, self._packed, self.arrays, tensors)
        if isinstance(packed, bytes):
            return packed
        if (x := tensors.get(packed if self.arrays[packed].offset < 0 else "scratch")) is not None:
            check_storage(x)
        given = x if x is None else f"{x.dtype} {tuple(x.shape)} on {x.device}"
        raise ValueError(f"{self.name} needs {packed}={self.arrays[packed]}, got {given}")

    def layout_checks(self, struct: str) -> str:
        """C++ that compiles only if `struct` has these very fields, at these offsets."""
        types = {float: "double", Real: DTYPES[self.dtype]}
        fields = [
            (at + name, 8, f"kIsSame<decltype(S().{at}{name}), {types.get(kind, 'Index')}>")
            for at, group in self._groups()
            for name, kind in type(group).__annotations__.items()
        ]
        for name, (dtype, shape, is_strided, *_) in self.arrays.items():
            pointer = f"S().{name}.data" if is_strided else f"S().{name}"
            size = 8 + 8 * len(shape) * is_strided
            fields.append((name, size, f"sizeof(*{pointer}) == {dtype.itemsize}"))
        lines, offset = [f"using S = {struct};"], 0
        for name, size, is_of_type in fields:
            lines.append(
                f'static_assert(SAFEFFT_OFFSET(S, {name}) == {offset} && {is_of_type}, "{name}");'
            )
            offset += size
        return "\n".join([*lines, f'static_assert(sizeof(S) == {offset}, "size");\n'])


@functools.cache
def _packer(group: Any, dtype: torch.dtype) -> Callable[..., bytes]:
    codes = {float: "d", Real: "f4x" if dtype == torch.float32 else "d"}
    return struct.Struct("".join([codes.get(x, "q") for x in group.__annotations__.values()])).pack


class Kernels:
    """A device that has none. Whatever is declined here, the caller does in plain torch."""

    are_native = False
    gpu: Gpu | None = None

    def __init__(self, description: str) -> None:
        self.description = description

    def pointwise(self, twins: Twins, args: tuple[Any, ...], record: Any) -> Any:
        """The results of an op on (*inputs, local_eps, eps, *numbers); or None, if it has no kernel
        for these tensors.

        A call that needs a gradient gives `record((results, options), *inputs)`, where the results
        are None if a function of torch must still make them. If `record` is None, the call is past
        autograd and any subclass's own rules.
        """

    def has(self, *calls: KernelCall) -> bool:
        """Kernels that work together are asked for together, and have the first one's trial."""
        return False

    def launch(self, call: KernelCall, **tensors: Tensor | None) -> None:
        """Run a kernel that this device `has`."""
        raise NotImplementedError
