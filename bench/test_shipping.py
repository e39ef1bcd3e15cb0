"""A model in use: one hop at a time, and exported to onnxruntime."""

import math
import mmap
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import safefft

HOPS = 50  # in a timed step, since one is too short for the clock


def test_one_hop_in_and_out(compare):
    stft, chunks = safefft.nn.STFT(512, 128, center=False), torch.randn(HOPS, 1, 128).unbind()
    window = torch.hann_window(512)
    dual = window / 1.5

    def ours():
        past = tail = torch.zeros(1, 384)
        for chunk in chunks:
            spectrum, past = stft.step(chunk, past)
            audio, tail = stft.inverse_step(spectrum, tail)
        return audio

    def by_hand():
        past = tail = torch.zeros(1, 384)
        for chunk in chunks:
            frame = torch.cat([past, chunk], -1)
            spectrum, past = torch.fft.rfft(frame * window), frame[:, 128:]
            wave = torch.fft.irfft(spectrum) * dual
            wave[:, :384] += tail
            audio, tail = wave[:, :128], wave[:, 128:]
        return audio

    torch.testing.assert_close(ours(), by_hand())
    compare(f"one hop in and out, 512/128, no gradient, ×{HOPS}", ours, by_hand, at_least=1)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_million_hops(note):
    stft, chunk = safefft.nn.STFT(512, 128, center=False), torch.randn(1, 128)
    past, tail, resident = None, None, []
    for steps in 1000, 10**6:
        for _ in range(steps):
            spectrum, past = stft.step(chunk, past)
            audio, tail = stft.inverse_step(spectrum, tail)
        resident.append(resident_bytes())
    note(f"a million hops in and out add {(resident[1] - resident[0]) / 1024:.0f} KiB")
    assert resident[1] - resident[0] < 2**20
    torch.testing.assert_close(audio, chunk)


class Masked(torch.nn.Module):
    def __init__(self, n_fft, hop):
        super().__init__()
        self.stft = safefft.nn.STFT(n_fft, hop)

    def forward(self, audio, mask):
        return self.stft.inverse(self.stft(audio) * mask, audio.shape[-1])


class MaskedInParts(Masked):
    """torch exports a complex tensor times a real one as a whole complex product."""

    def forward(self, audio, mask):
        z = self.stft(audio)
        return self.stft.inverse(torch.complex(z.real * mask, z.imag * mask), audio.shape[-1])


class MaskedByHand(torch.nn.Module):
    """The usual convolutions, with no complex tensor."""

    def __init__(self, n_fft, hop):
        super().__init__()
        self.half, self.hop = n_fft // 2, hop
        window, bins = torch.hann_window(n_fft), torch.arange(self.half + 1)[:, None]
        angles = -2 * math.pi / n_fft * bins.double() * torch.arange(n_fft)
        basis = torch.cat([angles.cos(), angles.sin()]).float() * window
        counts = torch.where(bins % self.half == 0, 1, 2).repeat(2, 1)
        self.analysis = torch.nn.Buffer(basis[:, None])
        self.synthesis = torch.nn.Buffer((basis * counts / n_fft)[:, None])
        self.squares = torch.nn.Buffer(window[None, None] ** 2)

    def forward(self, audio, mask):
        padded = F.pad(audio[:, None], (self.half, self.half), mode="reflect")
        real, imag = F.conv1d(padded, self.analysis, stride=self.hop).chunk(2, 1)
        masked = torch.cat([real * mask, imag * mask], 1)
        summed = F.conv_transpose1d(masked, self.synthesis, stride=self.hop)
        ones = masked.new_ones(1, 1, masked.shape[-1])
        envelope = F.conv_transpose1d(ones, self.squares, stride=self.hop)
        return (summed / envelope)[:, 0, self.half : -self.half]


def exported(model, inputs, is_dynamic):
    sizes = [{x.ndim - 1: torch.export.Dim.DYNAMIC} if is_dynamic else None for x in inputs]
    program = torch.onnx.export(model.eval(), inputs, dynamic_shapes=sizes, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {given.name: x.numpy() for given, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("length", ["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("model", "n_fft", "hop"),
    [(Masked, 20, 5), (MaskedInParts, 20, 5), (Masked, 400, 100), (Masked, 512, 128)],
)
def test_in_onnxruntime(compare, note, model, n_fft, hop, length):
    audio, mask = inputs = torch.randn(1, 160000), torch.rand(1, n_fft // 2 + 1, 160000 // hop + 1)
    steps = [exported(m(n_fft, hop), inputs, length == "dynamic") for m in (model, MaskedByHand)]
    work = f"STFT, mask and inverse in onnxruntime, 10 s, {n_fft}/{hop}, {length} length"
    work += ", masked in parts" * (model is MaskedInParts)
    compare(work, *steps, at_least=0.85)

    window = torch.hann_window(n_fft).double()
    spectrum = torch.stft(audio.double(), n_fft, hop, window=window, return_complex=True)
    exact = torch.istft(spectrum * mask, n_fft, hop, window=window)
    ours, peer = ((torch.tensor(step()) - exact).abs().max() for step in steps)
    note(f"{work}: the largest error is {ours:.1e}, and the peer's {peer:.1e}")
    assert ours < 2e-6


class PowerByHand(MaskedByHand):
    def forward(self, audio):
        real, imag = F.conv1d(audio[:, None], self.analysis, stride=self.hop).chunk(2, 1)
        return real * real + imag * imag


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("length", ["fixed", "dynamic"])
def test_a_spectrogram_in_onnxruntime(compare, length):
    models = safefft.nn.Spectrogram(320, hop_length=80, center=False), PowerByHand(320, 80)
    inputs = (torch.randn(1, 160000),)
    ours, peer = (exported(model, inputs, length == "dynamic") for model in models)
    torch.testing.assert_close(ours(), peer(), rtol=1e-4, atol=1e-2)
    work = f"Spectrogram in onnxruntime, 10 s, 320/80, uncentred, {length} length"
    compare(work, ours, peer, at_least=0.85)
