"""The plain path makes only calls that torch has on an Apple GPU, and none in float64."""

import functools
import re
from pathlib import Path

import pytest
import torch
import torchgen
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import safefft
from safefft._core import torch_internals
from safefft._core.registry import operators

from ..conftest import kernels
from ..cuda.scenario import as_on_a_gpu
from ..nn.catalog import CASES, signals, with_gradients
from ..table import OPS


@functools.cache
def declarations():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = re.sub(r"#.*", "", path.read_text()).split("\n- func: ")[1:]
    return {entry.partition("(")[0]: entry for entry in entries}


def has_mps_kernel(name):
    entry = declarations()[name]
    if delegate := re.search(r"structured_delegate: (\S+)", entry):
        return has_mps_kernel(delegate[1])
    keys = re.findall(r"\w+(?=[,:])", entry.partition("  dispatch:")[2])
    if keys and not any(key.startswith("Composite") for key in keys):
        return "MPS" in keys
    out = f"{name}_out" if "." in name else f"{name}.out"  # to which a composite one may pass on
    return "MPS" in keys or out not in declarations() or has_mps_kernel(out)


class Calls(TorchDispatchMode):
    """Notes the calls that an Apple GPU lacks, inside our own ops too."""

    def __init__(self):
        super().__init__()
        self.count, self.lacking = 0, set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        namespace, _, name = func.name().partition("::")
        if namespace == "safefft" and name != "check_coverage":  # which reads the window on the CPU
            with self:
                if name in operators:
                    return operators[name].dispatched(*args)
                return func.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args)
        result = func(*args, **(kwargs or {}))
        if namespace == "aten":
            self.count += 1
            dtypes = {x.dtype.to_real() for x in tree_leaves(result) if torch.is_tensor(x)}
            if not has_mps_kernel(name) or torch.float64 in dtypes:
                self.lacking.add(name)
        return result


def lacking(function, *inputs):
    with kernels("as on an Apple GPU"), Calls() as calls:
        with_gradients(function, *inputs)
    assert calls.count
    return calls.lacking


def test_the_check_finds_a_missing_call(monkeypatch):
    """Each release of torch has more kernels, so one is taken away."""
    assert not has_mps_kernel("to_mkldnn")
    monkeypatch.setitem(declarations(), "tanh.out", "  dispatch:\n    CPU, CUDA: tanh_out")
    assert lacking(torch.tanh, torch.ones(2)) == {"tanh"}
    assert lacking(lambda x: x.double().sin(), torch.ones(2))


@pytest.mark.parametrize("name", CASES)
def test_layers_and_losses(name):
    case = CASES[name]
    assert not lacking(functools.partial(case.call, case.build()), *signals())


@pytest.mark.parametrize("op", OPS, ids=lambda op: f"{op.name} {op.inputs}")
def test_pointwise_ops(op):
    assert not lacking(op.call, *op.example(5, dtype=torch.float32))


@pytest.mark.parametrize(
    "function",
    [
        *[
            functools.partial(safefft.linalg.vector_norm, ord=order)
            for order in (2, 1, 0.5, torch.inf)
        ],
        safefft.nn.functional.normalize,
        functools.partial(safefft.fft.fft2, centered=True, chop=True),
        safefft.signal.hilbert,
        safefft.signal.unwrap,
        lambda x: safefft.signal.fftconvolve(x, x),
    ],
)
def test_other_functions(function):
    assert not lacking(function, torch.randn(4, 6))


def test_with_no_kernel_for_an_assertion(monkeypatch):
    """As before torch 2.13."""

    def missing(*_):
        raise NotImplementedError("The operator 'aten::_assert_async.msg' is not implemented")

    monkeypatch.setattr(torch_internals, "_assert_async", missing)
    (x, y), z, window = signals(), torch.ones(9, 20) + 0j, torch.ones(16, requires_grad=True)
    with as_on_a_gpu("as on an Apple GPU"):
        assert safefft.nn.SNRLoss()(x, y, torch.tensor([110, 9])).isfinite()
        assert safefft.istft(z, 16, 8, window=window).isfinite().all()
        with pytest.raises(RuntimeError, match="lengths must be between"):
            safefft.nn.SNRLoss()(x, y, torch.tensor([111, 9]))
        window.data[[3, 11]] = 0
        with pytest.raises(RuntimeError, match="leaves samples uncovered"):
            safefft.istft(z, 16, 8, window=window)
