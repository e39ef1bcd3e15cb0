"""Under torch.compile, cheap real ops are arithmetic, and all others one node; and both cache."""

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters

import safefft

from ..table import evaluate
from .test_compile import Module

pytestmark = pytest.mark.filterwarnings("ignore")

CHEAP = {
    "sqrt": safefft.sqrt,
    "rsqrt": safefft.rsqrt,
    "log": safefft.log,
    "log10": safefft.log10,
    "abs": safefft.abs,
    "cube": lambda x: safefft.pow(x, 3),
    "div": lambda x: safefft.div(x, x.cos()),
    "reciprocal": safefft.reciprocal,
    "hypot": lambda x: safefft.hypot(x, x.sin()),
    "vector_norm": lambda x: safefft.linalg.vector_norm(x, dim=1),
    "normalize": safefft.nn.functional.normalize,
}
COSTLY = {
    "abs": lambda x: safefft.abs(torch.complex(x, x.sin())),
    "pow": lambda x: safefft.pow(x, 0.3),
    "vector_norm": lambda x: safefft.linalg.vector_norm(x, 3, 1),
}


def our_nodes(graph):
    return [str(node.target) for node in graph.nodes if str(node.target).startswith("safefft.")]


def compiled_nodes(function):
    """Ours, in the forward and the backward graph. The results must be eager mode's."""
    torch.compiler.reset()
    nodes, x = [], torch.rand(3, 4) * torch.tensor([[1], [0], [1e-38]])

    def record(module, _):
        nodes.extend(our_nodes(module.graph))
        return module.forward

    compiled = torch.compile(function, fullgraph=True, backend=aot_autograd(fw_compiler=record))
    torch.testing.assert_close(
        evaluate(compiled, [x]), evaluate(function, [x]), rtol=2e-6, atol=1e-44
    )
    return nodes


@pytest.mark.parametrize("function", CHEAP.values(), ids=CHEAP)
def test_a_cheap_op_is_arithmetic_to_the_compiler_and_one_node_to_export(function):
    assert compiled_nodes(function) == []
    program = torch.export.export(Module(function), (torch.rand(3, 4),))
    assert len(our_nodes(program.run_decompositions({}).graph)) == 1


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_op_stays_one_node(name):
    expected = [f"safefft.{name}.default", f"safefft.{name}_backward.default"]
    assert compiled_nodes(COSTLY[name]) == expected


def test_an_exponent_that_changes_between_calls():
    torch.compiler.reset()
    compiled = torch.compile(lambda x, p: safefft.pow(x, p), fullgraph=True, backend="aot_eager")
    x = torch.rand(5, dtype=torch.float64)
    for p in 3.0, -2.0, 0.3, 2:
        torch.testing.assert_close(
            evaluate(lambda x, p=p: compiled(x, p), [x]), (x**p, p * x ** (p - 1))
        )


def test_a_graph_is_found_in_torchs_cache(tmp_path, monkeypatch):
    def function(z):
        return safefft.angle(z)

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    counters.clear()
    for _ in range(2):
        torch.compiler.reset()
        _, gradient = evaluate(torch.compile(function), [torch.tensor([0, 2j])])
        assert gradient.tolist() == [0, -0.5]
    found = counters["aot_autograd"]
    assert (found["autograd_cache_hit"], found["autograd_cache_bypass"]) == (1, 0)
