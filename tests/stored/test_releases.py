"""What users stored with each release still opens, and gives what it gave then."""

import inspect
import io
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import safefft

from . import contents, programs

RELEASES = {path.stem: zipfile.Path(path) for path in sorted(Path(__file__).parent.glob("*.zip"))}


def each(suffix, but=()):
    files = {f"{v} {file.name}": file for v, root in RELEASES.items() for file in root.iterdir()}
    files = {name: file for name, file in files.items() if suffix in name and name not in but}
    assert files
    return pytest.mark.parametrize("file", files.values(), ids=files)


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
    assert_as_then(file, lambda name, given: contents.outcome(contents.Called(name, layer), given))


@each(".state", but=["1 Spectrogram, edited.state"])  # in which that release saved no window
def test_a_state_dict(file):
    def outcome(name, given):
        layer = (contents.LAYERS | contents.LOSSES)[name][0]()
        layer.load_state_dict(load(file))
        return contents.outcome(contents.Called(name, layer), given)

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


def test_every_layer_is_stored():
    built = {type(build()).__name__ for build, _ in (contents.LAYERS | contents.LOSSES).values()}
    assert built == {name for name in safefft.nn.__all__ if name[0].isupper()}


def test_every_function_is_stored():
    called, given = set(), contents.inputs()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        for function in programs.ALL:
            programs.Program(function)(given)
    finally:
        sys.setprofile(None)
    modules = safefft.fft, safefft.legacy, safefft.linalg, safefft.signal, safefft.nn.functional
    public = [getattr(module, name) for module in (safefft, *modules) for name in module.__all__]
    functions = map(inspect.unwrap, filter(inspect.isfunction, public))
    missing = {function.__name__ for function in functions if function.__code__ not in called}
    assert missing <= {"backend", "patch", "trace", "why_no_grad"}  # which are no ops
