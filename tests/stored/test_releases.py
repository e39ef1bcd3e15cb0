"""What users stored with each release still opens, and gives what it gave then."""

import io
import zipfile
from pathlib import Path

import pytest
import torch

from . import contents

RELEASES = {path.stem: zipfile.Path(path) for path in sorted(Path(__file__).parent.glob("*.zip"))}


def each(suffix):
    files = [(v, f) for v, root in RELEASES.items() for f in root.iterdir() if suffix in f.name]
    assert files
    return pytest.mark.parametrize(
        "file", [file for _, file in files], ids=[f"{v} {file.name}" for v, file in files]
    )


def load(file, **options):
    return torch.load(io.BytesIO(file.read_bytes()), **options)


def assert_as_then(file, outcome):
    given, outcomes = load(file.parent / "outcomes.pt")
    name = file.name.rpartition(".")[0]
    for got, expected in zip(outcome(name, given), outcomes[name], strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=2e-5 * expected.abs().max().item())


@each(".pickle")
def test_a_layer_pickled_whole(file, backend):
    layer = load(file, weights_only=False)
    assert repr(layer).startswith(type(layer).__name__)
    layer.load_state_dict(layer.state_dict())
    assert_as_then(file, lambda name, given: contents.layer_outcome(name, layer, given))


@each(".state")
def test_a_state_dict(file):
    def outcome(name, given):
        layer = (contents.LAYERS | contents.LOSSES)[name][0]()
        layer.load_state_dict(load(file))
        return contents.layer_outcome(name, layer, given)

    assert_as_then(file, outcome)


@each(".pt2")
@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch opens no program of a later torch")
def test_an_exported_program(file, backend):
    program = torch.export.load(io.BytesIO(file.read_bytes())).module()
    assert_as_then(file, lambda _, given: contents.outcome(program, given))


@each("schemas")
def test_every_op_keeps_its_schema(file):
    """A program that was exported with its backward names more ops than those above."""
    for then in map(torch._C.parse_schema, file.read_text().splitlines()):
        now = getattr(torch.ops.safefft, then.name.removeprefix("safefft::")).default._schema
        assert now.is_backward_compatible_with(then), now
