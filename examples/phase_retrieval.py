"""Recover a photograph from nothing but the magnitudes of its Fourier transform.

    python examples/phase_retrieval.py            # scikit-image's cameraman
    python examples/phase_retrieval.py photo.jpg  # your own

The photograph lies in a dark field of twice its size, as in coherent diffraction imaging.
Fienup's hybrid input-output method finds the basin; gradient descent on the magnitudes finishes.
"""

import argparse
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import trange

import safefft

sys.path.append(str(Path(__file__).parent))
import files


def retrieve(magnitudes: Tensor, size: int, steps: int) -> tuple[Tensor, list[float]]:
    """A non-negative image of size×size with these magnitudes; and the misfit at each step."""
    field = (2 * size, 2 * size)
    misfits = []

    def misfit(image: Tensor) -> Tensor:
        error = safefft.abs(safefft.fft.rfft2(image, field)) - magnitudes
        value = safefft.linalg.vector_norm(error) / safefft.linalg.vector_norm(magnitudes)
        misfits.append(value.item())
        return value

    support = torch.zeros(field, dtype=torch.bool)
    support[:size, :size] = True
    # An image and its half turn have the same magnitudes. A lopsided start settles on one of them.
    x = torch.rand(field) * support.triu()
    for _ in trange(steps, desc="hybrid input-output"):
        spectrum = safefft.with_magnitude(safefft.fft.rfft2(x), magnitudes)
        fitting = safefft.fft.irfft2(spectrum, field)
        x = torch.where(support & (fitting >= 0), fitting, x - 0.9 * fitting)
        misfit(fitting[:size, :size].clamp(min=0))

    image = fitting[:size, :size].clamp(min=0).requires_grad_()
    optimizer = torch.optim.Adam([image], lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps // 5)
    for _ in trange(steps // 5, desc="gradient descent"):
        optimizer.zero_grad()
        misfit(image).backward()
        optimizer.step()
        schedule.step()
    return image.detach(), misfits


def psnr(image: Tensor, truth: Tensor) -> float:
    return -10 * (image - truth).square().mean().log10().item()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=files.photograph, help="a photograph")
    parser.add_argument("--size", type=int, default=128, help="in pixels, after resizing")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--picture", type=files.picture_to_write, default="phase_retrieval.png")
    args = parser.parse_args()
    torch.set_num_threads(1)  # on a busy machine, more would spin waiting for each other
    if min(args.size, args.steps) < 1:
        parser.error("--size and --steps must be positive")

    torch.manual_seed(0)
    truth = files.square(args.file or files.bundled("camera"), args.size)
    field = (2 * args.size, 2 * args.size)
    image, misfits = retrieve(safefft.abs(safefft.fft.rfft2(truth, field)), args.size, args.steps)
    image = max(image, image.flip(0, 1), key=lambda turned: psnr(turned, truth))
    print(f"Misfit of the magnitudes {misfits[-1]:.1e}, PSNR {psnr(image, truth):.1f} dB")

    figure = Figure(figsize=(13, 3.5), layout="constrained")
    *panels, curve = figure.subplots(1, 4)
    measured = safefft.fft.fftshift(safefft.log_abs(safefft.fft.fft2(truth, field), floor=1e-2))
    pictures = {"photograph": truth, "log magnitudes": measured, "retrieved": image}
    for axes, (title, picture) in zip(panels, pictures.items(), strict=True):
        axes.imshow(picture, cmap="gray")
        axes.set(title=title, xticks=[], yticks=[])
    curve.semilogy(misfits)
    curve.set(title="misfit of the magnitudes", xlabel="step")
    figure.savefig(args.picture)
    print(f"Saved {args.picture}")


if __name__ == "__main__":
    main()
