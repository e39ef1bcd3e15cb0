"""Train a small MRI reconstruction network three ways, on data of three scales.

Photographs stand in for anatomy. Each is seen by four coils, and a third of k-space is measured.
The loss is on the coils' root-sum-of-squares, whose three versions are all that differs.

    python examples/mri.py [photograph ...]
"""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import tqdm

import safefft

sys.path.append(str(Path(__file__).parent))
import files

SIZE, COILS = 96, 4
SCALES = (1.0, 1e-3, 1e-5)  # raw scanner data is often as small as the last
BUNDLED = ["astronaut", "coffee", "chelsea", "camera"]  # the last is held out

Combine = Callable[[Tensor], Tensor]
CONTENDERS: dict[str, Combine] = {
    "torch": lambda coils: coils.abs().square().sum(0).sqrt(),
    "torch + 1e-8": lambda coils: (coils.abs().square().sum(0) + 1e-8).sqrt(),
    "safefft": lambda coils: safefft.sqrt(safefft.abs(coils).square().sum(0)),
}


def scanner() -> tuple[Tensor, Tensor]:
    """The coils' sensitivities, which are 0 outside the body; and the measured columns."""
    axis = torch.linspace(-1, 1, SIZE)
    place = torch.complex(*torch.meshgrid(axis, axis, indexing="ij"))
    coils = safefft.polar(1.5, torch.arange(COILS) * math.tau / COILS)[:, None, None]
    maps = safefft.nn.functional.normalize(1 / (place - coils), dim=0) * (place.abs() < 0.98)
    columns = torch.arange(SIZE) - SIZE // 2
    return maps, (columns % 4 == 0) | (columns.abs() < 6)


MAPS, MEASURED = scanner()
BODY = MAPS[0] != 0


def measure(image: Tensor) -> Tensor:
    return safefft.fft.fft2(MAPS * image, norm="ortho", centered=True) * MEASURED


def coil_images(kspace: Tensor) -> Tensor:
    return safefft.fft.ifft2(kspace, norm="ortho", centered=True) * BODY


class Network(nn.Module):
    """It has no biases, so it treats data of every scale alike."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(2, 16, 5, padding=2, bias=False),
            nn.ReLU(),
            nn.Conv2d(16, 2, 5, padding=2, bias=False),
        )
        self.steps = nn.Parameter(torch.full((4,), 1.5))

    def forward(self, kspace: Tensor) -> Tensor:
        image = torch.zeros(SIZE, SIZE, dtype=kspace.dtype)
        for step in self.steps:  # towards the measurements, then through the network
            image = image + step * (MAPS.conj() * coil_images(kspace - measure(image))).sum(0)
            image = image + 0.3 * torch.complex(*self.body(torch.stack([image.real, image.imag])))
        return MAPS * image


def train(combine: Combine, scale: float, photos: list[Tensor], steps: int, bar: tqdm) -> Network:
    torch.manual_seed(0)
    model = Network()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        top, left = torch.randint(SIZE // 2, (2,))
        image = photos[step % len(photos)][top : top + SIZE, left : left + SIZE] * BODY * scale
        loss = (combine(model(measure(image))) - image).abs().mean() / scale
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.update()
    return model


def psnr(image: Tensor, truth: Tensor) -> float:
    return -10 * (image - truth)[BODY].square().mean().log10().item()


def label(score: float) -> str:
    return "NaN" if math.isnan(score) else f"{score:.1f} dB"


def draw(images: dict[tuple[str, float], Tensor], truth: Tensor, path: Path) -> None:
    figure = Figure(figsize=(6.6, 6.9), layout="constrained")
    panels = figure.subplots(len(SCALES), len(CONTENDERS))
    for row, scale in zip(panels, SCALES, strict=True):
        for panel, name in zip(row, CONTENDERS, strict=True):
            panel.imshow(images[name, scale], cmap="gray", vmin=0, vmax=1)
            panel.set(
                title=f"{name}: {label(psnr(images[name, scale], truth))}",
                xticks=[],
                yticks=[],
                facecolor="mistyrose",
            )
        row[0].set_ylabel(f"data of scale {scale:g}")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="*", type=files.photograph, help="the last is held out")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--output", type=files.picture_to_write, default="out/mri.png")
    args = parser.parse_args()
    torch.set_num_threads(1)  # on a busy machine, more would spin waiting for each other
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    given = args.photos or [files.bundled(name) for name in BUNDLED]
    photos = [files.square(image, SIZE * 3 // 2) for image in given[:-1] or given]
    truth = files.square(given[-1], SIZE) * BODY

    # Every network is scored by the exact root-sum-of-squares, so the epsilon harms only training.
    images, exact = {}, CONTENDERS["torch"]
    with tqdm(total=len(SCALES) * len(CONTENDERS) * args.steps, desc="training") as bar:
        for scale in SCALES:
            for name, combine in CONTENDERS.items():
                model = train(combine, scale, photos, args.steps, bar)
                images[name, scale] = exact(model(measure(truth * scale))).detach() / scale
    scores = {run: psnr(image, truth) for run, image in images.items()}

    print(f"\n{'PSNR at scale':14}", *(f"{scale:>9g}" for scale in SCALES))
    for name in CONTENDERS:
        print(f"{name:14}", *(f"{label(scores[name, scale]):>9}" for scale in SCALES))
    print(f"\nWith no network it is {label(psnr(exact(coil_images(measure(truth))), truth))}.")
    if level := [
        f"{s:g}" for s in SCALES if scores["torch + 1e-8", s] > scores["safefft", s] - 0.5
    ]:
        print(f"At scale {' and '.join(level)}, the epsilon does as well as safefft.")
    print(
        "The root's slope is infinite outside the body, where the image is 0. The epsilon mends\n"
        "that, but adds 1e-4 to each dark pixel. If you rescale your data, tune the epsilon, or\n"
        "can write the step as torch.linalg.vector_norm, torch will do too."
    )
    draw(images, truth, args.output)
    print(f"Saved {args.output}.")


if __name__ == "__main__":
    main()
