"""Write a failed call out as a script, on as little of its input as still fails."""

import base64
import io
import math
import os
import shlex
import sys
import tempfile
import textwrap
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._patch import patcher
from .calls import Call
from .faults import Evidence, Fault, NonFiniteError, broadcasts_to
from .values import is_finite, same_random_numbers

_UNASKED_ELEMENTS = 16  # with no `replay_dir`, no more are written
_LITERAL_ELEMENTS = 64  # larger tensors are packed
_LARGEST_BYTES = 32 << 20
_NAMESPACES = ("safefft", "safefft.fft", "safefft.linalg", "safefft.nn.functional")

_USE_PATCH = "If you cannot edit that package, run it under `with safefft.patch():`."
_WITHHELD = (
    "not written, as it would hold your data or weights. To get one, pass replay_dir= to trace(), "
    "or --replay-dir to the command."
)


class _Source(str):
    """Code that stands for itself inside the repr of a list or a tuple."""

    def __repr__(self) -> str:
        return self


def report(fault: Fault, directory: str | os.PathLike[str] | None) -> NonFiniteError:
    """The error for a fault, with the smallest script that was seen to fail again."""
    is_mendable = fault.site and fault.site.package_line and _is_mended_by_patch(fault.evidence)
    error = fault.error(f"{fault.advice} {_USE_PATCH}" if is_mendable else fault.advice)
    for evidence in _reductions(fault.evidence) if fault.evidence else ():
        if sum(tensor.nbytes for tensor in evidence.tensors) > _LARGEST_BYTES:
            continue
        is_withheld = directory is None and _count_held(evidence) > _UNASKED_ELEMENTS
        script = _script(evidence, by_name=is_withheld)
        if script is None or not _fails(evidence, script):
            continue
        error.replay = None if is_withheld else _save(fault, script, directory)
        if error.replay or is_withheld:
            replay = f"python {shlex.quote(error.replay)}" if error.replay else _WITHHELD
            error.args = (f"{error}\nReplay: {replay}",)
        break
    return error


def _save(fault: Fault, script: str, directory: str | os.PathLike[str] | None) -> str | None:
    """Only its owner can read it."""
    try:
        if directory is not None:
            os.makedirs(directory, mode=0o700, exist_ok=True)
        handle, path = tempfile.mkstemp(".py", "safefft_replay_", directory)
        with open(handle, "w", encoding="utf-8") as file:
            # A repr, so that no line break or coding line in a name can become code.
            file.write(f"{fault.headline!r}\n\n# at {str(fault.site)!r}\n{script}")
            file.write('print(*results, sep="\\n")\n')
            file.write('assert all(r.isfinite().all() for r in results), "not finite"\n')
    except OSError as error:  # the fault itself matters more than its replay
        warnings.warn(f"trace: could not save a replay: {error}", RuntimeWarning, stacklevel=1)
        return None
    return path


def _count_held(evidence: Evidence) -> int:
    """How many numbers its script would hold. Lists and arrays among the arguments are data too."""

    def count(value: Any) -> int:
        if isinstance(value, Tensor):
            return _without_repeats(value).numel()
        if isinstance(value, (list, tuple)):
            return sum(map(count, value))
        if isinstance(value, dict):
            return count(list(value.values()))
        return 0 if value is None else math.prod(getattr(value, "shape", ()))

    return count([evidence.call.arguments_with(evidence.tensors), evidence.incoming])


def _without_repeats(tensor: Tensor) -> Tensor:
    """What `tensor` was expanded from."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def fails_at_any_scale(fault: Fault) -> bool:
    """Whether even a zero incoming gradient fails: then it is a pole, and not an overflow."""
    evidence = fault.evidence
    if evidence is None or evidence.incoming is None:
        return False
    return bool(_fails(evidence._replace(incoming=torch.zeros_like(evidence.incoming))))


def _is_mended_by_patch(evidence: Evidence | None) -> bool:
    """Whether the call ran with no patch, and is seen to pass under one."""
    if evidence is None or evidence.call.patched or evidence.call.op.ours or not _fails(evidence):
        return False
    with patcher.in_this_thread():
        return _fails(evidence) is False


def _reductions(evidence: Evidence) -> Iterator[Evidence]:
    """A few failed elements, then the first failed sample, then everything."""
    bad = evidence.bad

    def reduced(cut: Any) -> Evidence:
        incoming = None if evidence.incoming is None else cut(evidence.incoming)
        return evidence._replace(tensors=[cut(t) for t in evidence.tensors], incoming=incoming)

    def failed(t: Tensor) -> Tensor:
        return t.expand(bad.shape)[bad.to(t.device)]

    operands = [*evidence.tensors, *([] if evidence.incoming is None else [evidence.incoming])]
    if evidence.call.op.pointwise and all(broadcasts_to(t, bad.shape) for t in operands):
        yield reduced(lambda t: failed(t)[:4] if t.dim() else t)
        # torch's vector loops round differently from the scalar ones that short tensors get.
        yield reduced(lambda t: failed(t)[:1].expand(64) if t.dim() else t)
    if bad.dim() > 1:
        row = int(bad.flatten(1).any(1).byte().argmax())
        batched = (evidence.tensors[0], evidence.incoming)
        yield reduced(
            lambda t: t[row : row + 1] if t.dim() and any(t is other for other in batched) else t
        )
    yield evidence


def _fails(evidence: Evidence, script: str | None = None) -> bool | None:
    """Whether its script gives a NaN or an infinity; None if there is none that runs."""
    if (script := script or _script(evidence, by_name=True)) is None:
        return None
    namespace: dict[str, Any] = {"tensors": evidence.tensors, "gradient": evidence.incoming}
    # The op may draw random numbers, and the program's own must not move.
    with same_random_numbers(evidence.tensors[0].device), torch.enable_grad():
        try:
            exec(compile(script, "<replay>", "exec"), namespace)
        except Exception:  # a reduction that the op refuses, or an argument with no literal
            return None
    return not all(is_finite(result) for result in namespace["results"])


def _script(evidence: Evidence, by_name: bool = False) -> str | None:
    """Code that leaves the suspect tensors in `results`. `by_name` spares writing out the data."""
    call, backward = evidence.call, evidence.incoming is not None
    if (function := _public_name(call)) is None:
        return None

    lines, names, leaves = [], [], []
    for i, (tensor, given) in enumerate(zip(evidence.tensors, call.inputs, strict=True)):
        is_leaf = backward and given.requires_grad
        data = f"tensors[{i}].clone()" if by_name else _literal(tensor)
        lines.append(f"x{i} = {data}" + ".requires_grad_()" * is_leaf)
        names.append(_Source(f"x{i}" + ".clone()" * (is_leaf and bool(call.written))))
        leaves += [f"x{i}"] * is_leaf
    args, kwargs = call.arguments_with(names)
    listed = [*map(_argument, args), *(f"{key}={_argument(x)}" for key, x in kwargs.items())]
    statement = f"output = {function}({', '.join(listed)})"
    if call.autocast:
        statement = f"with torch.autocast{call.autocast}:\n    {statement}"
    lines.append(statement)

    if evidence.incoming is None:
        several = "[y for y in output if torch.is_tensor(y)]"
        lines.append(f"results = {several if call.returns_several else '[output]'}")
    else:
        if not by_name:
            lines.append(f"gradient = {_literal(evidence.incoming)}")
        if call.returns_several:
            lines.append("output = next(y for y in output if y.numel() == gradient.numel())")
        arguments = f"output, [{', '.join(leaves)}], gradient.reshape_as(output)"
        lines.append(f"results = torch.autograd.grad({arguments})")

    body = "\n".join(lines)
    imports = ["from math import inf, nan", "import torch"]
    if "b85decode" in body:
        imports.insert(0, "import base64, io, zlib")
    if call.op.ours:
        imports.append(f"import {function.rpartition('.')[0]}")
    return "\n".join([*imports, "", body, ""])


def _public_name(call: Call) -> str | None:
    if not call.op.ours:
        return torch.overrides.resolve_name(call.func)
    for namespace in _NAMESPACES:
        if getattr(sys.modules.get(namespace), call.op.name, None) is call.func:
            return f"{namespace}.{call.op.name}"
    return None


def _argument(value: Any) -> str:
    if isinstance(value, complex):  # its repr loses signed zeros, and "nanj" is no literal
        return f"complex({value.real!r}, {value.imag!r})"
    if isinstance(value, float):
        return repr(float(value))
    if isinstance(value, list):
        return f"[{', '.join(map(_argument, value))}]"
    return repr(str(value) if isinstance(value, torch.device) else value)


def _literal(tensor: Tensor) -> str:
    if (core := _without_repeats(tensor)).shape != tensor.shape:
        return f"{_literal(core)}.expand({list(tensor.shape)}).clone()"
    device = "" if tensor.is_cpu else f".to({str(tensor.device)!r})"
    if 0 < math.prod(tensor.shape) <= _LITERAL_ELEMENTS:
        return f"torch.tensor({_argument(tensor.tolist())}, dtype={tensor.dtype}){device}"
    buffer = io.BytesIO()
    torch.save(tensor.cpu().clone(), buffer)
    packed = base64.b85encode(zlib.compress(buffer.getvalue(), 1)).decode()
    rows = "\n".join(f'"{packed[i : i + 92]}"' for i in range(0, len(packed), 92))
    data = f"base64.b85decode(\n{textwrap.indent(rows, '    ')}\n)"
    return f"torch.load(io.BytesIO(zlib.decompress({data})), weights_only=True){device}"
