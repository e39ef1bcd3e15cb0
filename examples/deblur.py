"""Train a small CNN through fft2 → blur → magnitude and phase → ifft2, with torch and safefft.

The network learns to sharpen a photograph in advance, so that it looks right after a blurry lens.
The lens leaves most frequencies tiny, and there torch's gradient of `angle` is NaN.

    python examples/deblur.py [photograph ...]
"""

import argparse
import math
import statistics
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import matplotlib.pyplot as plt
import torch
from torch import Tensor, nn
from tqdm import trange

import safefft

sys.path.append(str(Path(__file__).parent))
import files

SIZE, BATCH, BLUR = 128, 4, 3.0  # the blur is a Gaussian's deviation, in pixels
BUNDLED = ["astronaut", "camera", "coffee", "chelsea"]  # the last is held out


class Run(NamedTuple):
    losses: list[float]
    non_finite: int
    seconds_per_step: float
    output: Tensor


def lens(image: Tensor, library: ModuleType) -> Tensor:
    """The only code that differs between the two runs: `library` is torch or safefft."""
    f = torch.fft.fftfreq(SIZE)
    blur = torch.exp(-2 * (math.pi * BLUR) ** 2 * (f[:, None] ** 2 + f**2))
    spectrum = library.fft.fft2(image) * blur
    magnitude, phase = library.abs(spectrum), library.angle(spectrum)
    return library.fft.ifft2(library.polar(magnitude, phase)).real


class Sharpener(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, 8, 4, stride=2, padding=1, padding_mode="circular"),
            nn.GELU(),
            nn.Conv2d(8, 4, 5, padding=4, dilation=2, padding_mode="circular"),
            nn.PixelShuffle(2),
        )

    def forward(self, image: Tensor) -> Tensor:
        return image + 8 * self.body(image - 0.5)


def train(library: ModuleType, photos: list[Tensor], held_out: Tensor, steps: int) -> Run:
    torch.manual_seed(0)
    model = Sharpener()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    losses, times, non_finite = [], [], 0
    for _ in (progress := trange(steps, desc=f"{library.__name__:8}")):
        batch = torch.stack([random_crop(photos) for _ in range(BATCH)])
        start = time.perf_counter()
        loss = (lens(model(batch), library) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        if not all(p.grad.isfinite().all() for p in model.parameters()):
            non_finite += 1
            optimizer.zero_grad()  # skip the step, or the weights would be NaN for good
        optimizer.step()
        schedule.step()
        times.append(time.perf_counter() - start)
        with torch.no_grad():
            output = lens(model(held_out[None]), library)[0]
        losses.append((output - held_out).square().mean().item())
        progress.set_postfix(loss=f"{losses[-1]:.5f}", non_finite=non_finite, refresh=False)
    return Run(losses, non_finite, statistics.median(times), output)


def random_crop(photos: list[Tensor]) -> Tensor:
    photo = photos[torch.randint(len(photos), ())]
    top, left = (torch.randint(side - SIZE + 1, ()) for side in photo.shape[1:])
    return photo[:, top : top + SIZE, left : left + SIZE]


def draw(runs: dict[str, Run], held_out: Tensor, path: Path) -> None:
    figure, (curves, *panels) = plt.subplots(1, 5, figsize=(16, 3.6), layout="constrained")
    pictures = {"held-out photograph": held_out, "through the lens": lens(held_out, safefft)}
    for name, run in runs.items():
        curves.semilogy(run.losses, label=f"{name}: {run.non_finite} non-finite steps")
        pictures[f"sharpened first, {name}"] = run.output
    curves.set(xlabel="step", ylabel="held-out loss")
    curves.legend()
    for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture[0], cmap="gray", vmin=0, vmax=1)
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="*", type=files.photograph, help="the last is held out")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--output", type=files.picture_to_write, default="out/deblur.png")
    args = parser.parse_args()
    torch.set_num_threads(1)  # on a busy machine, more would spin waiting for each other
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    images = args.photos or [files.bundled(name) for name in BUNDLED]
    photos = [files.square(image, 2 * SIZE)[None] for image in images[:-1] or images]
    held_out = files.square(images[-1], SIZE)[None]

    runs = {lib.__name__: train(lib, photos, held_out, args.steps) for lib in (torch, safefft)}
    print(f"\n{'':8} {'non-finite steps':>17} {'final loss':>11} {'ms per step':>12}")
    for name, run in runs.items():
        bad = f"{run.non_finite} of {args.steps}"
        print(f"{name:8} {bad:>17} {run.losses[-1]:11.5f} {run.seconds_per_step * 1e3:12.1f}")
    untouched = (lens(held_out, safefft) - held_out).square().mean()
    draw(runs, held_out, args.output)
    print(f"\nThe lens alone has a loss of {untouched:.5f}. Saved {args.output}.")


if __name__ == "__main__":
    main()
