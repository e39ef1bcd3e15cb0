"""The examples' files. Each function is an argparse type, so a bad file stops a run at once."""

from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import skimage
import soundfile
import torch
from matplotlib.backend_bases import FigureCanvasBase
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import Base as Tag
from torch import Tensor

SAVE_AGAIN = "save it as PNG, JPEG or a plain TIFF: of 8 bits, or grey of 16 bits or float32"


def photograph(path: str) -> Image.Image:
    """In grey from 0 to 1, upright, and on white where it is transparent."""
    try:
        # Given a name, Pillow maps the file, and then scrambles a TIFF that lies on its side.
        with open(path, "rb") as file, Image.open(file) as image:
            levels = grey(only_picture(image))
    except Image.UnidentifiedImageError:
        raise ArgumentTypeError(f"{path} is no picture that Pillow reads; {SAVE_AGAIN}") from None
    except Exception as error:  # a decoder may raise anything at a damaged file
        raise ArgumentTypeError(f"cannot read {path}: {error}") from None
    if np.ptp(levels) == 0:
        raise ArgumentTypeError(f"{path} is blank")
    return stretched(levels)


def only_picture(image: Image.Image) -> Image.Image:
    """The file's one frame that is no thumbnail, if Pillow decodes it rightly."""
    tags = getattr(image, "tag_v2", {})  # a TIFF's, which follow its current frame
    if image.format not in ("MPO", "PSD"):  # their other frames are previews or layers
        frames = enumerate(ImageSequence.Iterator(image))
        whole = [i for i, _ in frames if not tags.get(Tag.NewSubfileType, 0) & 1]
        if not whole:
            raise ValueError(f"only its thumbnail can be read; {SAVE_AGAIN}")
        image.seek(whole[0])
        if len(whole) > 1 or "\nimages=" in tags.get(Tag.ImageDescription, ""):  # as ImageJ says
            raise ValueError("it is a stack of pictures; save each in a file of its own")
    is_colour_jpeg_2000 = image.format == "JPEG2000" and image.mode not in ("L", "I;16")
    if is_colour_jpeg_2000 or (image.format == "TIFF" and not is_plain_tiff(tags)):
        raise ValueError(f"Pillow misreads this kind of {image.format}; {SAVE_AGAIN}")
    return image


def is_plain_tiff(tags: Any) -> bool:
    bits, kind = tags.get(Tag.BitsPerSample, [1])[0], tags.get(Tag.SampleFormat, [1])[0]
    if bits <= 8:
        return kind == 1  # unsigned
    is_swapped = tags.prefix == b"MM" and tags.get(Tag.Compression, 1) != 1
    is_inverted = tags.get(Tag.PhotometricInterpretation) == 0
    is_planar = tags.get(Tag.PlanarConfiguration) == 2 and tags.get(Tag.SamplesPerPixel, 1) > 1
    return not (is_inverted or is_planar) and (bits < 32 if kind == 1 else not is_swapped)


def grey(image: Image.Image) -> np.ndarray:
    is_deep = ";16" in str(image.tile)  # the decoder's mode, which is gone once it has run
    image = ImageOps.exif_transpose(image)
    if not image.mode.startswith(("I", "F")):
        white = Image.new("RGBA", image.size, "white")
        levels = np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("F"))
        if is_deep and np.ptp(levels) < 64:
            raise ValueError(f"Pillow keeps only its upper 8 bits, which hold little; {SAVE_AGAIN}")
        return levels
    levels = np.asarray(image, float)
    if len(bad := np.argwhere(~np.isfinite(levels))):
        raise ValueError(
            f"it is NaN or infinite in {len(bad)} of its pixels, first at row {bad[0][0]}, "
            f"column {bad[0][1]}; fill them in"
        )
    values = np.unique(levels)
    for end, rest in (values[0], values[1:]), (values[-1], values[:-1]):
        if len(rest) > 16 and np.ptp(rest) < np.ptp(values) / 2:
            raise ValueError(
                f"{end:g} is far from its other values, {rest[0]:g} to {rest[-1]:g}; if it marks "
                "missing data or a hot pixel, fill those pixels in"
            )
    return levels


def stretched(levels: np.ndarray) -> Image.Image:
    """From 0 to 1, so that units and offsets, such as a CT slice's, do not matter."""
    return Image.fromarray(((levels - levels.min()) / np.ptp(levels)).astype(np.float32))


def bundled(name: str) -> Image.Image:
    """A photograph that comes with scikit-image."""
    return stretched(np.asarray(Image.fromarray(getattr(skimage.data, name)()).convert("F")))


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
        names = [*soundfile.available_formats(), "aac", "aif", "m4a", "oga", "opus", "wma"]
        suffixes = {f".{name.lower()}" for name in names}
        found = [
            file for file in sorted(Path(path).glob("[!.]*")) if file.suffix.lower() in suffixes
        ]
        if not found:
            raise ArgumentTypeError(f"{path} holds no audio files")
        return [clip for file in found for clip in clips(file)]
    try:
        samples, rate = soundfile.read(path, always_2d=True)
    except (soundfile.LibsndfileError, TypeError) as error:
        raise ArgumentTypeError(
            f"cannot read {path} ({error}); convert it to WAV or FLAC"
        ) from None
    if len(bad := np.argwhere(~np.isfinite(samples))):
        raise ArgumentTypeError(f"{path} is NaN or infinite at sample {bad[0][0]}")
    if not len(samples) or not np.ptp(samples, axis=0).any():
        raise ArgumentTypeError(f"{path} is {'silent' if len(samples) else 'empty'}")
    # A channel in antiphase with the loudest would cancel it, so it is turned over.
    covariance = np.atleast_2d(np.cov(samples.T))
    signs = np.where(covariance[covariance.diagonal().argmax()] < 0, -1, 1)
    mono = torch.from_numpy(samples @ signs)
    return [Clip(Path(path).name, (mono * 0.1 / mono.std()).float(), rate)]


def picture_to_write(name: str) -> Path:
    path = Path(name)
    if path.is_dir() or path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ArgumentTypeError(f"{name} must be the name of a picture, such as result.png")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentTypeError(f"cannot write {name}: {error}") from None
    return path
