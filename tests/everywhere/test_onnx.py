"""Models export with `torch.onnx.export`, and onnxruntime reproduces them at other sizes."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

import safefft

from ..conftest import slow_rows_at_release
from ..project.test_docs import public_names
from ..project.test_recipes import read_recipes
from ..table import OPS
from .onnx_rows import GROUPS

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")


class Model(nn.Module):
    """`function(x, *layers)`, with a list of real tensors for its result."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        results = self.function(x, *self.layers)
        results = results if isinstance(results, list) else [results]
        return [torch.view_as_real(y) if y.is_complex() else y for y in results]


def export(model, example, dynamic=(), opset=17):
    shapes = (dict.fromkeys(dynamic, Dim.DYNAMIC),)
    return torch.onnx.export(
        model.eval(), (example,), dynamic_shapes=shapes, opset_version=opset, verbose=False
    ).model_proto


def runner(exported):
    onnx.checker.check_model(exported)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    return lambda x: [torch.tensor(y) for y in session.run(None, {"x": x.numpy()})]


def is_near(got, expected):
    """Within 1e-4 of the peak, and the same where that is not finite."""
    peak = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    is_alike = (got.shape, got.dtype) == (expected.shape, expected.dtype)
    return is_alike and torch.allclose(got, expected, 0, 1e-4 * peak, equal_nan=True)


def assert_exports(model, *inputs, names=None, **options):
    """The first input is the example."""
    exported = export(model, inputs[0], **options)
    run, wrong = runner(exported), []
    for i, x in enumerate(inputs):
        pairs = enumerate(zip(run(x), model(x), strict=True))
        wrong += [(names[j] if names else j, f"input {i}") for j, ys in pairs if not is_near(*ys)]
    assert not wrong
    return exported


def operators(exported):
    return {node.op_type for node in exported.graph.node}


SLOW = ["dynamic sizes", "long", "dynamic lengths", "losses", "float64"]


@pytest.mark.parametrize("name", slow_rows_at_release(GROUPS, SLOW))
def test_every_public_name(name):
    group = GROUPS[name]
    layers = [row.target for row in group.rows if isinstance(row.target, nn.Module)]

    def function(x, *_):
        given = group.unpack(x)
        return [row.call(row.target, *[given[n] for n in row.tensors]) for row in group.rows]

    names = [f"{i}: {row.name}" for i, row in enumerate(group.rows)]
    assert_exports(Model(function, *layers), *group.inputs(), names=names, dynamic=group.dynamic)


def test_the_docs_name_all_that_has_no_row():
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    whole, of_complex = set(), set()
    for bullet in page.partition("### What does not export")[2].split("\n- "):
        if not bullet.startswith("With"):  # some options
            names = of_complex if bullet.startswith("Of complex") else whole
            names.update(re.findall("`(.+?)`", bullet))

    def plain(name):  # the same for a layer and its function
        return "testing" if ".testing" in name else name.split(".")[-1].replace("_", "").lower()

    rows = [row for group in GROUPS.values() for row in group.rows]
    covered = {type(r.target) if isinstance(r.target, nn.Module) else r.target for r in rows}
    covered.add(safefft.NonFiniteError)
    lacking = {plain(name.id) for name in public_names() if name.values[0] not in covered}
    assert lacking == set(map(plain, whole))

    takes_complex = {op.name.split()[0] for op in OPS if "c" in op.inputs} | {"log2"}
    assert takes_complex - {row.name for row in rows if "z" in row.tensors} == of_complex


class Enhancer(nn.Module):
    def __init__(self, n_fft, hop, center):
        super().__init__()
        self.stft = safefft.nn.STFT(n_fft, hop, center=center)
        self.istft = safefft.nn.ISTFT(n_fft, hop, center=center)
        self.network = nn.Conv1d(n_fft // 2 + 1, 2 * (n_fft // 2 + 1), 3, padding=1)

    def forward(self, x):
        magnitude, phase = safefft.to_polar(self.stft(x))
        mask, turn = self.network(magnitude * (2 + phase.cos()) / 8).unflatten(1, (2, -1)).unbind(1)
        return [self.istft(safefft.polar(magnitude * mask.sigmoid(), phase + turn), x.shape[-1])]


@pytest.mark.parametrize(
    ("n_fft", "hop", "center", "opset"),
    [(512, 128, True, 17), pytest.param(400, 160, False, 20, marks=pytest.mark.release)],
)
def test_a_speech_model(n_fft, hop, center, opset):
    inputs = [torch.randn(shape) for shape in ((2, 3000), (1, 4001), (5, 1280), (2, 100))]
    inputs[2][:, 500:] = 0
    exported = assert_exports(Enhancer(n_fft, hop, center), *inputs, dynamic=(0, 1), opset=opset)
    assert "DFT" not in operators(exported)
    assert exported.opset_import[0].version in (opset, max(opset, 18))  # some exporters stay at 18


def round_trip(x, stft):
    return stft.inverse(stft(x), x.shape[-1])


@pytest.mark.parametrize(
    ("function", "layer"),
    [
        (round_trip, safefft.nn.STFT(960, 480)),
        (lambda x, layer: layer(x), safefft.nn.STFT(4096)),
        (lambda x: [safefft.fft.dct(x[:, :500]), safefft.fft.irfft(x[:, :8000])], None),
    ],
    ids=["round trip", "long frames", "whole transforms"],
)
def test_tables_are_made_as_the_model_loads(function, layer, tmp_path):
    exported = export(Model(function, *filter(None, [layer])), torch.randn(1, 48000))
    assert exported.ByteSize() < 100_000
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "loaded"), 4
    onnxruntime.InferenceSession(exported.SerializeToString(), options)
    assert not operators(onnx.load(tmp_path / "loaded")) & {
        "ConstantOfShape",
        "CumSum",
        "Mod",
        "Cos",
    }


def test_chop_leaves_the_bins_of_eager_mode():
    def function(x, stft):
        rfft = safefft.fft.rfft
        return [rfft(x[:100], chop=True), rfft(x[:4096], chop=True), stft(x)]

    model = Model(function, safefft.nn.STFT(400, 200, chop=True))
    inputs = torch.ones(4800), (torch.arange(4800).double() * torch.pi / 2).cos().float()
    run = runner(export(model, inputs[0]))
    assert [int(run(x)[0].any(-1).sum()) for x in inputs] == [1, 1]
    for x in inputs:
        torch.testing.assert_close([y != 0 for y in run(x)], [y != 0 for y in model(x)])


def test_a_random_start_of_griffin_lim():
    spectrogram = safefft.nn.Spectrogram(16, power=1)
    size = spectrogram((torch.arange(4000.0) * 0.7).sin())
    model = Model(lambda x, layer: layer(x), safefft.nn.GriffinLim(16, 0, power=1))
    run = runner(export(model, size))
    first, second, eager = (results[0] for results in (run(size), run(size), model(size)))
    assert not torch.equal(first, second)
    assert 0.8 < first.norm() / eager.norm() < 1.25


def with_a_window_made_in_place(x, hop=50):
    window = torch.zeros(64)
    window[8:56] = torch.hann_window(48)
    return safefft.istft(safefft.stft(x, 64, hop, window=window), 64, hop, window=window)


def there_and_back():
    layers = safefft.nn.Spectrogram, safefft.nn.InverseSpectrogram
    forward, back = layers[0](400, hop_length=300, power=None), layers[1](400, hop_length=300)
    return Model(lambda x, forward, back: back(forward(x), x.shape[-1]), forward, back)


@pytest.mark.parametrize(
    "model",
    [
        Model(round_trip, safefft.nn.STFT(64, 64)),
        Model(with_a_window_made_in_place),
        there_and_back(),
    ],
    ids=["a buffer", "made in the graph", "past the last frame"],
)
def test_uncovered_samples_are_eagers_error(model):
    x = torch.randn(16190)
    with pytest.raises(ValueError, match="uncovered") as eager:
        model(x)
    with pytest.raises(torch.onnx.OnnxExporterError, match=re.escape(str(eager.value))):
        export(model, x, dynamic=(0,))


def test_a_dynamic_length_that_is_uncovered_fails_the_run():
    model = there_and_back()
    run = runner(export(model, torch.randn(16000), dynamic=(0,)))
    for samples in 16000, 16100, 500, 150:
        assert run(torch.randn(samples))[0].shape == (samples,)
    for x in map(torch.randn, (16101, 16190, 501, 201)):
        with pytest.raises(ValueError, match="uncovered"):
            model(x)
        with pytest.raises(Exception, match="out of data bounds"):
            run(x)


class LiveEnhancer(Enhancer):
    def forward(self, chunk, past, tail):
        spectrum, past = self.stft.step(chunk, past)
        audio, tail = self.istft.inverse_step(spectrum * safefft.abs(spectrum).sigmoid(), tail)
        return audio, past, tail


@pytest.mark.parametrize(
    ("hops", "late"), [([1] * 12, 48), ([2, 1, 5, 1, 3], 16)], ids=["fixed", "dynamic, low delay"]
)
def test_a_stream_carries_its_state(hops, late):
    model, x = LiveEnhancer(64, 16, center=False).eval(), torch.randn(1, 12 * 16)
    model.stft = model.istft = model.stft if late == 48 else read_recipes().low_delay_stft(64, 16)
    chunks, states = x.split([16 * n for n in hops], 1), [torch.zeros(1, 48) for _ in range(2)]
    sizes = [{1: 16 * Dim("hops")} if len(set(hops)) > 1 else None, None, None]
    program = torch.onnx.export(model, (chunks[0], *states), dynamic_shapes=sizes, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (past, tail), pieces = (state.numpy() for state in states), []
    for chunk in chunks:
        audio, past, tail = session.run(None, {"chunk": chunk.numpy(), "past": past, "tail": tail})
        pieces.append(torch.tensor(audio))
    spectrum = model.stft(x)
    whole = model.istft.inverse(spectrum * spectrum.abs().sigmoid())
    torch.testing.assert_close(torch.cat(pieces, 1)[:, late:], whole[:, :-late])
    assert "DFT" not in operators(program.model_proto)


@pytest.mark.parametrize(
    "function",
    [safefft.sqrt, safefft.nn.STFT(8), safefft.nn.Spectrogram(8), safefft.nn.functional.normalize],
)
def test_the_old_exporter_is_told_of_the_new(function, tmp_path):
    with pytest.raises(RuntimeError, match="pass dynamo=True"):
        torch.onnx.export(
            Model(lambda x: function(x)), (torch.ones(2, 32),), tmp_path / "a", dynamo=False
        )


def test_a_spectrogram_has_no_float64():
    layers = [safefft.nn.Spectrogram(64, power=power) for power in (1, 2, 0.3)]
    model = Model(lambda x, *layers: [layer(x) for layer in layers], *layers)
    exported = assert_exports(model, torch.randn(2, 300))
    types = {value.type.tensor_type.elem_type for value in exported.graph.value_info}
    types |= {a.i for node in exported.graph.node for a in node.attribute if a.name == "to"}
    assert onnx.TensorProto.FLOAT in types
    assert onnx.TensorProto.DOUBLE not in types
    assert "DFT" not in operators(exported)
