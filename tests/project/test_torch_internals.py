"""torch's private names stay in one file, and losing one costs only speed."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INTERNALS = ROOT / "safefft/_core/torch_internals.py"
SOURCES = [path for path in (ROOT / "safefft").rglob("*.py") if path != INTERNALS]


def test_no_other_file_has_a_private_name_of_torch():
    trees = {path: ast.parse(path.read_text()) for path in SOURCES}
    nodes = [(path, node) for path, tree in trees.items() for node in ast.walk(tree)]
    ours = {"_replace", "_fields", "_getframe", "_worker"}  # the standard library's
    for _, node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            ours.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            ours.add(getattr(node, "attr", None) or getattr(node, "id", None))

    found = []
    for path, node in nodes:
        names = [node.attr] if isinstance(node, ast.Attribute) else []
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("torch"):
            names = [*node.module.split("."), *(alias.name for alias in node.names)]
        found += [(path.name, n) for n in names if re.fullmatch(r"_[^_].*", n) and n not in ours]
    assert not found


# torch itself uses these names, so each is hidden from safefft alone.
PROGRAM = """
import os, re, runpy, sys, types
import torch, torch._dynamo
from torch.autograd import forward_ad

# Importing torch takes most of the time, so each case is a fork of this process.
for hidden in sys.argv[2:]:
    if not os.fork():
        break
    assert not os.wait()[1], hidden
else:
    sys.exit()

source = open(sys.argv[1]).read()
module = sys.modules["safefft._core.torch_internals"] = types.ModuleType("torch_internals")
stock = runpy.run_path(sys.argv[1].replace("torch_internals", "stock"))  # without the package
module.stock, source = types.SimpleNamespace(**stock), source.replace("from . import stock", "")
source, count = re.subn(hidden, lambda match: match[0] + "_gone", source)
assert count
exec(source, vars(module))
import safefft

def model(library, x):
    z = library.stft(x, 8, window=torch.ones(8, dtype=x.dtype), return_complex=True)
    return (library.angle(z.conj()).sin() * library.linalg.vector_norm(z, dim=0)).sum()

def results(library):
    x = torch.arange(20.0).double().square().sin().requires_grad_()
    f = lambda x: model(library, x) * library.sqrt(x.exp()).sum()
    second = torch.func.jacfwd(torch.func.jacfwd(f))(x), torch.autograd.functional.hessian(f, x)
    with forward_ad.dual_level():
        pushed = forward_ad.unpack_dual(f(forward_ad.make_dual(x.detach(), x.detach()))).tangent
    return torch.autograd.grad(f(x), x), torch.vmap(f)(x.expand(2, 20)), pushed, second

torch.testing.assert_close(results(safefft), results(torch))
try:
    with safefft.trace():
        safefft.angle(torch.ones(2, requires_grad=True) * 1j).sum().backward()
except RuntimeError as error:
    assert "which torch" in str(error) and "_gone" in str(error), error
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.release
def test_results_are_right_without_them():
    names = [
        "_are_functorch_transforms_active|_len_torch_dispatch_stack|__file__",
        '_current_level|(?<=")_version',
        "_dispatch_tls_is_dispatch_key_included|_AutoDispatchBelowAutograd",
        "_set_fwd_grad_enabled|:DisableTorchFunction",
        r'(?<=:)[\w.]+(?=")|_current_level',
    ]
    command = [sys.executable, "-c", PROGRAM, INTERNALS, *names]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr
