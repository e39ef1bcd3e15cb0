"""Each `torch.ops.safefft.*`, on the arguments that real calls hand it."""

import collections
import functools

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import safefft
from safefft._core.registry import operators
from safefft._pointwise.formula import Formula

from ..nn.catalog import AUDIO_LOSSES, CASES
from ..table import OPS, evaluate, penalty

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("native")]
NAMES = sorted(
    s.name.removeprefix("safefft::")
    for s in torch._C._jit_get_all_schemas()
    if s.name.startswith("safefft::")
    # Those that only stored programs name are made of the others.
    and not torch._C._dispatch_has_kernel_for_dispatch_key(s.name, "CompositeImplicitAutograd")
)


def permuted(x):
    return x.permute(2, 0, 1)


def exercise():
    for op in OPS:
        inputs = [permuted(x) for x in op.example(3, 4, 5)]
        evaluate(op.call, inputs)
        evaluate(op.call, [inputs[0][:, :1], *inputs[1:]])
        if op.pole:
            evaluate(functools.partial(op.call, eps=torch.rand(4).double()), inputs)
    for op in OPS:
        if op.name in ("sgn", "angle", "div cc"):  # their pullbacks are made of further ops
            z, *others = (permuted(x) for x in op.example(3, 4, 5))
            evaluate(lambda z, op=op, others=others: penalty(op.call, z, *others), [z])
    x, z = (permuted(torch.randn(4, 6, 5, dtype=d)) for d in (torch.double, torch.cdouble))
    for kind in "fft", "ifft", "rfft", "irfft", "hfft", "ihfft":
        for dims in (1,), (1, 0), (0, 2):
            for signal in [x] if kind in ("rfft", "ihfft") else [x, z]:
                arguments = kind, dims, signal.shape[dims[-1]], "ortho", 1.0
                if kind in ("irfft", "hfft"):
                    signal, arguments = z, (kind, dims, 2 * z.shape[dims[-1]] - 1, "ortho", 0.5)
                torch.ops.safefft.fft(signal, *arguments)
    for type in 1, 2, 3, 4:
        safefft.fft.dctn(x, type, (70, 4, 6))
    safefft.fft.fftn(z, dim=(0, 2), centered=True, chop=True)
    safefft.patch(chop=True)(evaluate)(lambda z: z.abs(), [z])
    for function in safefft.log_abs, safefft.nn.functional.normalize:
        evaluate(function, [x.half()])
    for function in safefft.linalg.vector_norm, safefft.nn.functional.normalize:
        for vectors, order, dim in (x, 2, 1), (z, 2, (0, 2)), (z, 3, 0):
            evaluate(lambda v, f=function, o=order, d=dim: f(v, o, d), [vectors])
    evaluate(safefft.nn.functional.mod_relu, [z, x[0, :, 0]])
    evaluate(lambda a: safefft.linalg.map_eigenvalues(a, torch.sin), [x[..., :4]])
    safefft.linalg.map_singular_values(z, torch.sin)
    a, b = torch.randn(2, 90, 3, dtype=torch.double).mT
    for name in "Spectrogram", "MelSpectrogram", "MFCC", *AUDIO_LOSSES:
        case = CASES[name]
        evaluate(lambda a, case=case: case.call(case.build(), a, b), [a])
    safefft.nn.PhaseLoss(16, 4)(a, b, [90, 50, 70])
    evaluate(safefft.nn.STFTLoss(16, 4, 16, reduction="none"), [a, b])
    torch.ops.safefft.filter_tables(torch.rand(9, 4).tril())  # which only a GPU calls
    stft = safefft.nn.STFT(16, 4)
    evaluate(lambda a: stft.inverse(stft(a).contiguous()), [a])


@functools.cache
def recorded():
    calls = collections.defaultdict(list)

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == "safefft":
                calls[func._opname].append(args)
            return func(*args, **(kwargs or {}))

    torch.manual_seed(0)
    with Recorder():
        exercise()
    return {name: tree_map_only(torch.Tensor, torch.Tensor.detach, c) for name, c in calls.items()}


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(name):
    op, (first, *rest) = getattr(torch.ops.safefft, name).default, recorded()[name][0]
    is_differentiable = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.Autograd)
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    if not isinstance(operators.get(name), Formula):  # test_compile.py compiles each of those
        checks.append("test_aot_dispatch_dynamic")
    results = torch.library.opcheck(
        op,
        (first.detach().requires_grad_(is_differentiable and first.dtype != torch.int64), *rest),
        test_utils=checks,
    )
    assert list(results.values()) == ["SUCCESS"] * len(checks)


@pytest.mark.parametrize("name", NAMES)
def test_the_declared_strides_hold_at_symbolic_sizes(name):
    """Inductor asserts them, and `opcheck` does not."""
    op = getattr(torch.ops.safefft, name).default

    def forms(results):
        pairs = [zip(y.shape, y.stride(), strict=True) for y in tree_leaves(results)]
        return [[(int(n), int(step) if n > 1 else None) for n, step in pair] for pair in pairs]

    for args in recorded()[name][:: 1 if name == "fft" else -1][:40]:
        mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=False)
        fakes = tree_map_only(torch.Tensor, mode.from_tensor, args)
        with mode:
            declared = op(*fakes)
        assert forms(declared) == forms(op(*args))
