"""A subclass that adds no behaviour gets the same kernels, and so the same bits."""

import pytest
import torch

from ..nn.catalog import CASES, signals
from ..table import evaluate
from .functions import each_function

pytestmark = pytest.mark.usefixtures("backend")


class Tagged(torch.Tensor):
    pass


class TaggedParameter(torch.nn.Parameter):
    pass


each_kind = pytest.mark.parametrize(
    "tag",
    [lambda x: x.as_subclass(Tagged).requires_grad_(), TaggedParameter],
    ids=["tensor", "weight"],
)


def assert_alike(function, x, tag, tolerance):
    expected = evaluate(function, [x])
    value = function(leaf := tag(x.detach()))
    got = value, *torch.autograd.grad(value, leaf, torch.ones_like(value))
    for a, b in zip(got, expected, strict=True):
        assert (a - b).abs().max() <= tolerance * b.abs().max()


@each_kind
@each_function
def test_functions(f, tag):
    sums_differ = f.name in ("istft", "map_magnitude with complex f")  # in their order
    assert_alike(f.ours, f.example(3).float(), tag, 1e-6 if sums_differ else 0)


@each_kind
@pytest.mark.parametrize("name", CASES)
def test_layers_and_losses(name, tag):
    case = CASES[name]
    layer, (x, y) = case.build().eval(), signals()
    assert_alike(lambda x: torch.manual_seed(0) and case.call(layer, x, y), x, tag, 1e-5)
