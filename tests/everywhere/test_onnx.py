"""Models export with `torch.onnx.export`, and onnxruntime reproduces them at other sizes."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import safefft

from ..table import OPS

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")


def assert_exports(model, example, *others, dynamic=(), opset=17):
    shapes = (dict.fromkeys(dynamic, Dim.DYNAMIC),)
    program = torch.onnx.export(
        model.eval(), (example,), dynamic_shapes=shapes, opset_version=opset, verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for x in (example, *others):
        got = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        expected = model(x)
        expected = expected if isinstance(expected, list) else [expected]
        torch.testing.assert_close([torch.tensor(y) for y in got], expected, rtol=1e-4, atol=1e-4)
    onnx.checker.check_model(program.model_proto)
    return program.model_proto


def operators(model):
    return {node.op_type for node in model.graph.node}


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Enhancer(nn.Module):
    def __init__(self, n_fft, hop, center):
        super().__init__()
        self.stft = safefft.nn.STFT(n_fft, hop, center=center)
        self.istft = safefft.nn.ISTFT(n_fft, hop, center=center)
        self.network = nn.Conv1d(n_fft // 2 + 1, 2 * (n_fft // 2 + 1), 3, padding=1)

    def forward(self, x):
        magnitude, phase = safefft.to_polar(self.stft(x))
        mask, turn = self.network(magnitude * (2 + phase.cos()) / 8).unflatten(1, (2, -1)).unbind(1)
        return self.istft(safefft.polar(magnitude * mask.sigmoid(), phase + turn), x.shape[-1])


@pytest.mark.parametrize(("n_fft", "hop", "center"), [(512, 128, True), (400, 160, False)])
def test_a_speech_model(n_fft, hop, center):
    others = [torch.randn(shape) for shape in ((1, 4001), (5, 1280), (2, 100))]
    others[1][:, 500:] = 0
    enhancer = Enhancer(n_fft, hop, center)
    model = assert_exports(enhancer, torch.randn(2, 3000), *others, dynamic=(0, 1))
    assert "DFT" not in operators(model)


def test_long_frames_take_the_dft():
    stft = safefft.nn.STFT(2048, 512)
    model = Lambda(lambda x: stft.inverse(stft(x), x.shape[-1]))
    exported = assert_exports(model, torch.randn(2, 3000), torch.randn(2, 5001), dynamic=(1,))
    assert "Conv" not in operators(exported)


def test_every_framing_is_a_convolution():
    def function(x):
        stft, istft, hann = safefft.stft, safefft.istft, torch.hann_window
        modes = "constant", "reflect", "replicate", "circular"
        spectra = [stft(x, 15, 4, window=hann(15), pad_mode=mode) for mode in modes]
        spectra += [
            stft(x[None], 8, 11, window=hann(8), center=False),
            stft(x[0], 12, 3, 7, hann(7), False, normalized=True, align_to_window=True),
        ]
        signals = [
            istft(spectra[0], 15, 4, window=hann(15), length=90),
            istft(spectra[1][..., :2], 15, 4, window=hann(15)),
        ]
        return [real(y) for y in spectra + signals]

    assert "DFT" not in operators(assert_exports(Lambda(function), torch.randn(2, 61)))


class LiveEnhancer(Enhancer):
    def forward(self, chunk, past, tail):
        spectrum, past = self.stft.step(chunk, past)
        audio, tail = self.istft.inverse_step(spectrum * safefft.abs(spectrum).sigmoid(), tail)
        return audio, past, tail


@pytest.mark.parametrize("hops", [[1] * 12, [2, 1, 5, 1, 3]], ids=["fixed", "dynamic"])
def test_a_stream_carries_its_state(hops):
    model, x = LiveEnhancer(64, 16, center=False).eval(), torch.randn(1, 12 * 16)
    chunks, states = x.split([16 * n for n in hops], 1), [torch.zeros(1, 48) for _ in range(2)]
    sizes = [{1: 16 * Dim("hops")} if len(set(hops)) > 1 else None, None, None]
    program = torch.onnx.export(model, (chunks[0], *states), dynamic_shapes=sizes, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (past, tail), pieces = (state.numpy() for state in states), []
    for chunk in chunks:
        audio, past, tail = session.run(None, {"chunk": chunk.numpy(), "past": past, "tail": tail})
        pieces.append(torch.tensor(audio))
    spectrum = model.stft(x)
    whole = model.istft(spectrum * spectrum.abs().sigmoid())
    torch.testing.assert_close(torch.cat(pieces, 1)[:, 48:], whole[:, :-48])
    assert "DFT" not in operators(program.model_proto)


@pytest.mark.parametrize(
    "function",
    [safefft.sqrt, safefft.nn.STFT(8), safefft.nn.Spectrogram(8), safefft.nn.functional.normalize],
)
def test_the_old_exporter_is_told_of_the_new(function, tmp_path):
    with pytest.raises(RuntimeError, match="pass dynamo=True"):
        torch.onnx.export(Lambda(function), (torch.ones(2, 32),), tmp_path / "a", dynamo=False)


@pytest.mark.parametrize("layer", [lambda: safefft.nn.FourierUnit(3, 4), safefft.nn.PolarBlock])
def test_an_image_model(layer):
    others = [torch.randn(shape) for shape in ((1, 3, 32, 32), (3, 3, 21, 45))]
    assert_exports(layer(), torch.randn(2, 3, 16, 24), *others, dynamic=(0, 2, 3))


@pytest.mark.parametrize("opset", [17, 18, 20])
def test_a_round_trip_at_each_opset(opset):
    model = assert_exports(Enhancer(16, 4, True), torch.randn(2, 64), opset=opset)
    assert model.opset_import[0].version in (opset, max(opset, 18))  # some exporters stay at 18


def test_other_layers():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.mel = safefft.nn.MelSpectrogram(n_fft=64, n_mels=8, power=0.3)
            self.conv = safefft.nn.SpectralConv(3, 2, (4, 4))

        def forward(self, x):
            return [self.mel(x.flatten(1)), self.conv(x)]

    assert_exports(Layers(), torch.randn(2, 3, 16, 16), torch.randn(5, 3, 16, 16), dynamic=(0,))


@pytest.mark.parametrize("power", [1, 2, 0.3])
def test_a_spectrogram_has_no_float64(power):
    model = assert_exports(safefft.nn.Spectrogram(64, power=power), torch.randn(2, 300))
    types = {value.type.tensor_type.elem_type for value in model.graph.value_info}
    types |= {a.i for node in model.graph.node for a in node.attribute if a.name == "to"}
    assert onnx.TensorProto.FLOAT in types
    assert onnx.TensorProto.DOUBLE not in types
    assert "DFT" not in operators(model)


def real(y):
    return torch.view_as_real(y) if y.is_complex() else y


def test_pointwise_ops_and_norms():
    complex_only_in_torch = ("sqrt c", "log c", "div cc", "pow ", "log10", "rsqrt", "rec", "sinc")
    complex_only_in_torch += "sigmoid", "exprel"

    def function(x):
        inputs = {"c": torch.complex(x[0], x[1]), "r": x[2], "p": x[3].abs(), "u": x[2].sin()}
        ops = [
            op for op in OPS if not (op.name.startswith(complex_only_in_torch) and "c" in op.inputs)
        ]
        results = [real(op.call(*[inputs[kind] for kind in op.inputs])) for op in ops]
        norms = [safefft.linalg.vector_norm(x, dim=1), safefft.nn.functional.normalize(x)]
        norms.append(safefft.vector_angle(x[2], x[0]))
        return results + norms

    axes = torch.tensor([[-1, -1, 0, 0.0], [0, -0.0, 0, -2], [1, 2, 3, 4], [1, 2, 3, 4]])
    assert_exports(Lambda(function), torch.randn(4, 4), axes)


def test_features_and_signals():
    fft, signal, layers = safefft.fft, safefft.signal, safefft.nn
    cepstra, stft = (
        layers.MFCC(8000, 3, melkwargs={"n_fft": 16, "n_mels": 4}),
        layers.STFT(8, 2, padding="same"),
    )

    def function(x):
        return [
            *[fft.dctn(x, type, norm=norm) for type in (1, 2, 3, 4) for norm in (None, "ortho")],
            *(real(fft.fft2(x, centered=True)), real(signal.hilbert(x)), signal.unwrap(5 * x)),
            *(signal.fftconvolve(x, x[:, :4], "same"), cepstra(x), stft.inverse(stft(x))),
        ]

    assert_exports(Lambda(function), torch.randn(3, 21))


def test_transforms():
    def function(x):
        names = [kind + suffix for kind in ("fft", "rfft", "hfft") for suffix in ("", "2")]
        z = torch.complex(x, x.flip(0))
        results = []
        for name in names + ["i" + name for name in names]:
            size = (6, 7) if name.endswith("2") else 12
            takes_real = name.startswith(("rfft", "ihfft"))
            results.append(
                real(getattr(safefft.fft, name)(x if takes_real else z, size, norm="ortho"))
            )
        return results

    assert_exports(Lambda(function), torch.randn(2, 5, 8))
