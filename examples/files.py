"""The examples' files. Each function is an argparse type, so a bad file stops a run at once."""

from argparse import ArgumentTypeError
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage
import soundfile
import torch
from matplotlib.backend_bases import FigureCanvasBase
from PIL import Image, ImageOps
from torch import Tensor


def photograph(path: str) -> Image.Image:
    """In floating-point grey, upright, and on white where it is transparent."""
    try:
        image = ImageOps.exif_transpose(Image.open(path))
    except (OSError, Image.DecompressionBombError) as error:
        raise ArgumentTypeError(f"cannot read {path}: {error}") from None
    if not image.mode.startswith(("I", "F")):  # those have more than 8 bits, which this would clip
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("F")
    if not np.ptp(image) > 0:
        raise ArgumentTypeError(f"{path} is blank")
    return image


def bundled(name: str) -> Image.Image:
    """A photograph that comes with scikit-image."""
    return Image.fromarray(getattr(skimage.data, name)()).convert("F")


def square(image: Image.Image, side: int) -> Tensor:
    """The middle square of a photograph, as (side, side) with a peak of 1."""
    levels = torch.tensor(np.asarray(ImageOps.fit(image, (side, side)))).clamp(min=0)
    return levels / levels.max() if levels.any() else levels


class Clip(NamedTuple):
    name: str
    samples: Tensor  # mono, at a level of −20 dB
    rate: int


def clips(path: str | Path) -> list[Clip]:
    """An audio file, or those in a folder."""
    if not Path(path).exists():
        raise ArgumentTypeError(f"no such file: {path}")
    if Path(path).is_dir():
        suffixes = {f".{name.lower()}" for name in [*soundfile.available_formats(), "aif", "m4a"]}
        found = [
            file for file in sorted(Path(path).glob("[!.]*")) if file.suffix.lower() in suffixes
        ]
        if not found:
            raise ArgumentTypeError(f"{path} holds no audio files")
        return [clip for file in found for clip in clips(file)]
    try:
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    except (soundfile.LibsndfileError, TypeError) as error:
        raise ArgumentTypeError(
            f"cannot read {path} ({error}); convert it to WAV or FLAC"
        ) from None
    mono = torch.from_numpy(samples).mean(1)
    if len(mono) < 2 or not mono.std() > 0:
        raise ArgumentTypeError(f"{path} is {'silent' if len(mono) else 'empty'}")
    return [Clip(Path(path).name, mono * 0.1 / mono.std(), rate)]


def picture_to_write(name: str) -> Path:
    path = Path(name)
    if path.is_dir() or path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ArgumentTypeError(f"{name} must be the name of a picture, such as result.png")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentTypeError(f"cannot write {name}: {error}") from None
    return path
