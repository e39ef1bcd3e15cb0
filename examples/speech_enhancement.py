"""Train a small speech denoiser on zero-padded batches, with magnitude, complex and phase losses.

python examples/speech_enhancement.py                    # LibriVox clips, see SPEECH below
python examples/speech_enhancement.py a.wav b.wav more/  # your own; the last is held out
python examples/speech_enhancement.py --compare          # against stock torch, on three seeds
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/speech_enhancement.py
"""

import argparse
import math
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import trange

import safefft

sys.path.append(str(Path(__file__).parent))
import files

SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")  # apt install pocketsphinx-testdata
N_FFT, HOP, POWER = 512, 128, 0.3
BATCH, LONGEST, SNR_DB = 4, 16000, 5.0
PHASE_WEIGHT = 0.01


class Denoiser(torch.nn.Module):
    """Predicts a gain and a phase shift for each bin from the compressed magnitudes."""

    def __init__(self, bins: int = N_FFT // 2 + 1, width: int = 64) -> None:
        super().__init__()
        self.stft = safefft.nn.STFT(N_FFT, HOP)
        self.network = torch.nn.Sequential(
            torch.nn.Conv1d(bins, width, 3, padding=1),
            torch.nn.GELU(),
            torch.nn.Conv1d(width, width, 3, padding=1),
            torch.nn.GELU(),
            torch.nn.Conv1d(width, 2 * bins, 1),
        )

    def forward(self, noisy: Tensor) -> Tensor:
        spectrum = self.stft(noisy)
        gain, shift = self.network(safefft.abs_pow(spectrum, POWER)).chunk(2, dim=1)
        enhanced = safefft.modulate(spectrum, gain.sigmoid(), shift / 10)
        return self.stft.inverse(enhanced, noisy.shape[-1])


class SafeLoss(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.spectral = safefft.nn.CompressedSpectralLoss(POWER, N_FFT, HOP)
        self.phase = safefft.nn.PhaseLoss(N_FFT, HOP)

    def forward(self, output: Tensor, clean: Tensor, lengths: Tensor) -> Tensor:
        phase = self.phase(output, clean, lengths)
        return self.spectral(output, clean, lengths) + PHASE_WEIGHT * phase


class StockLoss(torch.nn.Module):
    """The same loss as it is usually written, with `eps` added at each pole."""

    def __init__(self, eps: float) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, output: Tensor, clean: Tensor, lengths: Tensor) -> Tensor:
        signals, window = torch.stack([output, clean]).flatten(0, 1), torch.hann_window(N_FFT)
        z = torch.stft(signals, N_FFT, HOP, window=window, return_complex=True).unflatten(
            0, (2, -1)
        )
        size, phase = (z.abs() + self.eps) ** POWER, torch.atan2(z.imag, z.real + self.eps)
        small = torch.polar(size, phase)
        error = 0.7 * (size[0] - size[1]) ** 2 + 0.3 * (small[0] - small[1]).abs() ** 2

        gap = phase[0] - phase[1]
        steps = gap.diff(dim=1, prepend=gap[:, :1]), gap.diff(dim=2, prepend=gap[..., :1])
        arcs = sum((e - math.tau * (e / math.tau).round()).abs() for e in (gap, *steps))
        counted = torch.arange(z.shape[-1]) * HOP <= lengths[:, None]
        return (error + PHASE_WEIGHT * arcs).mean(1)[counted].mean()


def with_noise(clean: Tensor, generator: torch.Generator) -> Tensor:
    noise = torch.randn(clean.shape, generator=generator)
    return clean + noise * clean.std() * 10 ** (-SNR_DB / 20)


def padded_batch(clips: list[Tensor], generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Noisy and clean excerpts of different lengths, padded with zeros; and those lengths."""

    def draw(limit: int) -> int:
        return int(torch.randint(limit, (), generator=generator))

    noisy, clean = torch.zeros(2, BATCH, LONGEST)
    lengths = torch.zeros(BATCH, dtype=torch.long)
    for i in range(BATCH):
        clip = clips[draw(len(clips))]
        length = lengths[i] = min(LONGEST - draw(LONGEST // 2), len(clip))
        excerpt = slice(start := draw(len(clip) - length + 1), start + length)
        noisy[i, :length], clean[i, :length] = with_noise(clip, generator)[excerpt], clip[excerpt]
    return noisy, clean, lengths


def train(
    clips: list[Tensor], loss: torch.nn.Module, steps: int, seed: int, title: str
) -> Denoiser:
    rank = dist.get_rank() if dist.is_initialized() else 0
    torch.manual_seed(seed)
    generator = torch.Generator().manual_seed(1000 * seed + rank)
    model = Denoiser()
    trained = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in (progress := trange(steps, desc=title, disable=rank > 0)):
        noisy, clean, lengths = padded_batch(clips, generator)
        value = loss(trained(noisy), clean, lengths)
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        progress.set_postfix(loss=f"{value.item():.4f}", refresh=False)
    return model


def si_sdr(estimate: Tensor, clean: Tensor) -> float:
    """The scale-invariant signal-to-distortion ratio, in dB."""
    estimate, clean = estimate - estimate.mean(), clean - clean.mean()
    signal = clean * (estimate @ clean) / (clean @ clean)
    return 20 * (signal.norm() / (estimate - signal).norm()).log10().item()


def plot(signals: dict[str, Tensor], rate: int, path: Path) -> None:
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    stft = safefft.nn.STFT(N_FFT, HOP)
    for axes, (title, signal) in zip(
        figure.subplots(1, 3, sharey=True), signals.items(), strict=True
    ):
        decibels = safefft.log_abs(stft(signal)) * 20 / math.log(10)
        extent = (0, len(signal) / rate, 0, rate / 2000)
        axes.imshow(decibels, origin="lower", aspect="auto", extent=extent, vmin=-50, vmax=30)
        axes.set(title=title, xlabel="s")
    figure.supylabel("kHz")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "files", nargs="*", type=files.clips, help="clips or folders of clean speech"
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--compare", action="store_true", help="also train with stock torch's ops")
    parser.add_argument("--picture", type=files.picture_to_write, default="speech_enhancement.png")
    args = parser.parse_args()
    torch.set_num_threads(1)  # on a busy machine, more would spin waiting for each other
    groups = args.files or ([files.clips(SPEECH)] if SPEECH.exists() else [])
    given = [clip for group in groups for clip in group]
    if len(given) < 2:
        parser.error("give at least two audio files, or install pocketsphinx-testdata")
    _, (*clips, clean), rates = zip(*given, strict=True)
    if len(set(rates)) > 1:
        parser.error(f"the files must share a sample rate, got {sorted(set(rates))}")
    if "RANK" in os.environ:
        dist.init_process_group("gloo")

    losses: dict[str, torch.nn.Module] = {"safefft": SafeLoss()}
    if args.compare:
        losses |= {"torch + 1e-8": StockLoss(1e-8), "torch": StockLoss(0.0)}
    noisy = with_noise(clean, torch.Generator().manual_seed(-1))
    outputs = {"noisy input": [noisy]}
    for name, loss in losses.items():
        seeds = range(3 if args.compare else 1)
        models = [train(clips, loss, args.steps, seed, f"{name}, seed {seed}") for seed in seeds]
        outputs[name] = [model(noisy[None])[0].detach() for model in models]

    if os.environ.get("RANK", "0") == "0":
        print(f"SI-SDR on {given[-1].name}, in dB")
        for name, signals in outputs.items():
            print(f"{name:14}", *(f"{si_sdr(signal, clean):6.2f}" for signal in signals))
        plot(
            {"noisy": noisy, "enhanced": outputs["safefft"][0], "clean": clean},
            rates[0],
            args.picture,
        )
        print(f"Saved {args.picture}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
