"""What users stored with each release still opens, and gives what it gave then."""

import functools
import inspect
import io
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import safefft
from safefft import nn

from ..conftest import kernels
from . import contents, programs

RELEASES = {path.stem: zipfile.Path(path) for path in sorted(Path(__file__).parent.glob("*.zip"))}


class Change(NamedTuple):
    reason: str
    files: str = "state"  # the kinds that it touches
    keeps_values: bool = True  # so that only gradients differ
    as_then: Callable | None = None  # builds a layer in which the state gives all that it gave


STUCK = Change("the gradient tapers only in a frame that is stuck", "pickle state pt2")
FLOOR = "a new layer's floor follows each clip's peak"
PEAK = "a new layer has a peak for each clip"
TARGETS = Change("the mean is over the clips that have a target", "pickle state", False)

# Every case in which a stored file does not give what it gave.
CHANGES = {
    "1 Spectrogram, edited": Change(
        "that release saved no window in a state",
        keeps_values=False,
        as_then=lambda: load(RELEASES["1"] / "Spectrogram, edited.pickle", weights_only=False),
    ),
    "2 Angle, tiny": Change(
        "the default eps fell", "pickle state", as_then=lambda: nn.Angle(eps=1e-12)
    ),
    "2 Spectrogram, half": Change(
        "a new layer gives float32, unless it is cast",
        keeps_values=False,
        as_then=lambda: nn.Spectrogram(16).half(),
    ),
    "2 AmplitudeToDB, uneven": Change(
        PEAK, keeps_values=False, as_then=lambda: nn.AmplitudeToDB(top_db=20, shared_peak=True)
    ),
    "2 MFCC, uneven": Change(
        PEAK,
        keeps_values=False,
        as_then=lambda: nn.MFCC(8000, 3, melkwargs=contents.MELKWARGS, shared_peak=True),
    ),
    "2 STFTLoss, scattered": STUCK,
    "2 MultiScaleMelLoss, scattered": STUCK,
    "2 CompressedSpectralLoss, uneven": Change(
        FLOOR, as_then=lambda: nn.CompressedSpectralLoss(0.3, 16, 4, floor=1e-4)
    ),
    "2 PhaseLoss, uneven": Change(FLOOR, as_then=lambda: nn.PhaseLoss(16, 4, 11, floor=1e-4)),
    "3 SISDRLoss, silent target": TARGETS,
    "3 SNRLoss, silent target": TARGETS,
}


def name_of(file):
    return file.name.rpartition(".")[0]


def label(file):
    return f"{Path(file.root.filename).stem} {file.name}"


def each(suffix):
    files = [file for root in RELEASES.values() for file in root.iterdir() if suffix in file.name]
    assert files
    return pytest.mark.parametrize("file", files, ids=label)


def load(file, **options):
    return torch.load(io.BytesIO(file.read_bytes()), **options)


def change_of(file):
    name, _, kind = label(file).rpartition(".")
    return CHANGES[name] if name in CHANGES and kind in CHANGES[name].files else None


def assert_same(got, expected):
    for a, b in zip(got, expected, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=2e-5 * b.abs().max().item())


def assert_as_near_to_exact(got, expected, name, given):
    """A-weighting leaves bins near 0, at which an FFT's round-off moves a gradient by 2e-4."""
    given = {key: x.double() if x.is_floating_point() else x for key, x in given.items()}
    with kernels("the reference"):
        exact = contents.outcome(contents.Called(name, contents.LOSSES[name][0]()), given)
    for new, old, right in zip(got, expected, exact, strict=True):
        errors = [(x - right).abs().max() / right.abs().max() for x in (new, old)]
        assert errors[0] - 2e-5 <= errors[1] <= 3e-4


def assert_as_then(file, module, change):
    given, outcomes = load(file.parent / "outcomes.pt")
    got, expected = contents.outcome(module, given), outcomes[name_of(file)]
    if change is None and name_of(file) == "STFTLoss":
        return assert_as_near_to_exact(got, expected, name_of(file), given)
    if change is None:
        return assert_same(got, expected)
    with pytest.raises(AssertionError):  # or else it has no place in the table
        assert_same(got, expected)
    assert all(t.isfinite().all() for t in got)
    values = len(module(given)) if change.keeps_values else 0
    return assert_same(got[:values], expected[:values])


@each(".pickle")
def test_a_layer_pickled_whole(file, backend):
    layer = load(file, weights_only=False)
    assert repr(layer).startswith(type(layer).__name__)
    layer.load_state_dict(layer.state_dict())
    assert_as_then(file, contents.Called(name_of(file), layer), change_of(file))


@each(".state")
def test_a_state_dict(file):
    def loaded(layer):
        layer.load_state_dict(load(file))
        return contents.Called(name_of(file), layer)

    build, change = (contents.LAYERS | contents.LOSSES)[name_of(file)][0], change_of(file)
    assert_as_then(file, loaded(build()), change)
    if change and change.as_then:
        assert_as_then(file, loaded(change.as_then()), None)


@functools.cache
def program_in(data):
    """Opening one takes most of its test's time, so both backends share it."""
    return torch.export.load(io.BytesIO(data)).module()


@each(".pt2")
@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch opens no program of a later torch")
def test_an_exported_program(file, backend):
    assert_as_then(file, program_in(file.read_bytes()), change_of(file))


@each("schemas")
def test_every_op_keeps_its_schema(file):
    """A program that was exported with its backward names more ops than those above."""
    for then in map(torch._C.parse_schema, file.read_text().splitlines()):
        now = getattr(torch.ops.safefft, then.name.removeprefix("safefft::")).default._schema
        assert now.is_backward_compatible_with(then), now


@pytest.mark.parametrize(("name", "tables"), [("power_spectrogram", []), ("band_powers", [None])])
def test_the_spectrogram_ops_of_a_traced_program(name, tables, backend):
    """`make_fx` wrote these, though `torch.export` did not."""
    x, window, filters = torch.randn(2, 60), torch.hann_window(16), torch.rand(9, 3)
    args, grad = (window, filters, *tables, [16, 4, 16, 8, 60, 60, 1], 2, 0), torch.randn(2, 3, 16)

    def mel(x):
        spectrum = torch.stft(x, 16, 4, window=window.double(), return_complex=True)
        return filters.double().T @ spectrum.abs().square()

    forward, backward = (getattr(torch.ops.safefft, name + end) for end in ("", "_backward"))
    got = forward(x, *args).double(), backward(grad, x, *args).double()
    assert_same(got, torch.autograd.functional.vjp(mel, x.double(), grad.double()))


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
    modules = safefft, safefft.special, *modules
    public = [getattr(module, name) for module in modules for name in module.__all__]
    functions = map(inspect.unwrap, filter(inspect.isfunction, public))
    missing = {function.__name__ for function in functions if function.__code__ not in called}
    assert missing <= {"backend", "patch", "trace", "why_no_grad"}  # which are no ops
