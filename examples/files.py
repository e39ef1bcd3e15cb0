"""The examples' files. Each function is an argparse type, so a bad file stops a run at once."""

from argparse import ArgumentTypeError
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage
import soundfile
import tifffile
import torch
from matplotlib.backend_bases import FigureCanvasBase
from PIL import ExifTags, Image, ImageOps
from tifffile import EXTRASAMPLE, PHOTOMETRIC
from torch import Tensor

LUMA = [0.299, 0.587, 0.114]
UPRIGHT = ExifTags.Base.Orientation


def photograph(path: str) -> Image.Image:
    """In grey from 0 to 1, upright, and on white where it is transparent."""
    try:
        with open(path, "rb") as file:
            is_tiff = file.read(2) in (b"II", b"MM")
        levels, orientation = read_tiff(path) if is_tiff else read_picture(path)
    except Exception as error:  # a decoder may raise anything at a damaged file
        raise ArgumentTypeError(f"cannot read {path}: {error}") from None
    if len(bad := np.argwhere(~np.isfinite(levels))):
        raise ArgumentTypeError(
            f"{path} is NaN or infinite in {len(bad)} of its pixels, first at row {bad[0][0]}, "
            f"column {bad[0][1]}; fill them in"
        )
    if np.ptp(levels) == 0:
        raise ArgumentTypeError(f"{path} is blank")
    image = stretched(levels)
    image.getexif()[UPRIGHT] = orientation
    return ImageOps.exif_transpose(image)


def read_picture(path: str) -> tuple[np.ndarray, int]:
    """The grey levels as they are stored, and the EXIF orientation."""
    # Given a name, Pillow maps the file, and then scrambles a TIFF that lies on its side.
    with open(path, "rb") as file, Image.open(file) as image:
        if image.format not in ("MPO", "PSD", "TIFF"):  # their other frames are previews or layers
            refuse_stack(getattr(image, "n_frames", 1))
        if image.format == "PNG" and image.tile[0][3].endswith(("B;16B", "A;16B")):
            from imagecodecs import png_decode  # Pillow would keep only the upper 8 bits

            pixels = png_decode(Path(path).read_bytes())
            levels = grey(pixels, has_alpha=pixels.shape[2] != 3)
        elif image.mode.startswith(("I", "F")):
            levels = np.asarray(image, float)
        else:
            white = Image.new("RGBA", image.size, "white")
            levels = np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("F"))
        return levels, image.getexif().get(UPRIGHT, 1)


def read_tiff(path: str) -> tuple[np.ndarray, int]:
    """The same. Pillow knows more colour spaces, but misreads many kinds of deep pixels."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        refuse_stack(
            sum(s.size // s.keyframe.size for s in tiff.series if not s.keyframe.is_reduced)
        )
        alpha = [kind for kind in page.extrasamples if kind != EXTRASAMPLE.UNSPECIFIED]
        is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        if is_grey:
            refuse_stack(page.imagedepth * (page.samplesperpixel - len(alpha)))
        if page.dtype in (bool, np.uint8) or not (is_grey or page.photometric == PHOTOMETRIC.RGB):
            return read_picture(path)
        if page.imagelength * page.imagewidth > 2 * Image.MAX_IMAGE_PIXELS:  # Pillow's limit
            raise ValueError(
                f"it is too large, {page.imagewidth}×{page.imagelength}; scale it down"
            )
        if page.dtype.kind == "c":
            raise ValueError("its pixels are complex; save their magnitudes")
        pixels = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1).astype(float)
        pixels = pixels.reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels[..., 0] = np.nanmax(pixels) - pixels[..., 0]
        if alpha == [EXTRASAMPLE.ASSOCALPHA]:  # the colours are stored times alpha
            pixels[..., :-1] *= pixels[..., -1].max() / np.where(pixels > 0, pixels, 1)[..., -1:]
        return grey(pixels, has_alpha=bool(alpha)), page.tags.valueof(UPRIGHT, 1)


def refuse_stack(count: int) -> None:
    if count > 1:
        raise ValueError(f"it is a stack of {count} pictures; save each in a file of its own")


def grey(pixels: np.ndarray, has_alpha: bool) -> np.ndarray:
    """From (height, width, channels). Alpha comes last, and its peak is opaque and white."""
    levels = pixels[..., :3] @ LUMA if pixels.shape[2] >= 3 else pixels[..., 0].astype(float)
    if not has_alpha:
        return levels
    alpha = pixels[..., -1]
    return levels + (max(alpha.max(), levels.max()) - levels) * (1 - alpha / (alpha.max() or 1))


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
