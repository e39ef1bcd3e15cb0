"""The examples' files, as people save them: the clean file's result, or the cause."""

import argparse
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import skimage
import soundfile
import tifffile
from PIL import ExifTags, Image

files = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/files.py")))

GREY = skimage.data.camera()[100:164, 200:296]
COLOUR = skimage.data.astronaut()[100:164, 200:296]
DEEP = GREY.astype("uint16") * 257
DEEP_COLOUR = COLOUR.astype("uint16") * 257
INK = numpy.dstack([0 * GREY, GREY.max() - GREY])
SIDEWAYS = Image.Exif()
SIDEWAYS[ExifTags.Base.Orientation] = 6


def pillow(pixels, mode=None, **options):
    image = Image.fromarray(pixels)
    return lambda path: (image.convert(mode) if mode else image).save(path, **options)


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def pages(*pictures, thumbnail=None):
    def save(path):
        with tifffile.TiffWriter(path) as writer:
            for i, picture in enumerate(pictures):
                writer.write(picture, metadata=None, subfiletype=int(i == thumbnail))

    return save


SECOND = {"append_images": [Image.fromarray(255 - GREY)], "save_all": True}
WAYS_TO_SAVE_GREY = {
    "cmyk.jpg": pillow(GREY, "CMYK", quality=100),
    "turned.jpg": pillow(numpy.rot90(GREY), exif=SIDEWAYS, quality=100),
    "with a preview.jpg": pillow(GREY, format="MPO", quality=100, **SECOND),
    "still.gif": pillow(GREY),
    "16 bits.png": pillow(DEEP),
    "16 bits, turned.png": pillow(numpy.rot90(DEEP), exif=SIDEWAYS),
    "ink.png": pillow(INK),
    "palette.tif": pillow(GREY, "P"),
    "lzw.tif": pillow(GREY, compression="tiff_lzw"),
    "turned.tif": pillow(numpy.rot90(GREY), exif=SIDEWAYS),
    "16 bits, turned.tif": pillow(numpy.rot90(DEEP), exif=SIDEWAYS),
    "float32.tif": pillow(GREY, "F"),
    "ct.tif": tiff(GREY.astype("int16") * 8 - 1024),
    "phase.tif": tiff(GREY.astype("float32") / 64 - 2, byteorder=">"),
    "big-endian.tif": tiff(DEEP, byteorder=">", compression="zlib", tile=(32, 32)),
    "min-is-white.tif": tiff(~GREY, photometric="miniswhite"),
    "thumbnail first.tif": pages(GREY[::4, ::4], DEEP, thumbnail=0),
    "thumbnail last.tif": pages(DEEP, GREY[::4, ::4], thumbnail=1),
    "a tiff.png": tiff(DEEP[None]),
    "16 bits.jp2": pillow(DEEP),
}
WAYS_TO_SAVE_COLOUR = {"24 bits.png": pillow(COLOUR), "48 bits.tif": tiff(DEEP_COLOUR)}


@pytest.mark.parametrize("name", [*WAYS_TO_SAVE_GREY, *WAYS_TO_SAVE_COLOUR])
def test_a_photograph_however_it_was_saved(name, tmp_path):
    (WAYS_TO_SAVE_GREY | WAYS_TO_SAVE_COLOUR)[name](tmp_path / name)
    clean = numpy.asarray(
        Image.fromarray(GREY if name in WAYS_TO_SAVE_GREY else COLOUR).convert("F")
    )
    got, expected = files.photograph(tmp_path / name), (clean - clean.min()) / numpy.ptp(clean)
    numpy.testing.assert_allclose(got, expected, rtol=0, atol=0.01 if ".jpg" in name else 1e-6)


def test_the_square_is_the_middle_with_a_peak_of_1():
    middle = GREY[:, 16:80]
    got = files.square(Image.fromarray(GREY).convert("F"), 64)
    numpy.testing.assert_allclose(got.cpu(), middle / middle.max(), rtol=1e-6)


def with_one(value, pixels):
    pixels = pixels.astype("float32")
    pixels[5, 1] = value
    return pixels


def cut(save):
    def save_half(path):
        save(path)
        os.truncate(path, path.stat().st_size // 2)

    return save_half


def audio(samples, **options):
    return lambda path: soundfile.write(path, samples, 16000, **options)


BAD_PHOTOGRAPHS = {
    "cut.jpg": (cut(pillow(GREY)), "truncated"),
    "cut.tif": (cut(tiff(DEEP)), "truncated"),
    "black.png": (pillow(0 * GREY), "is blank"),
    "clear.png": (pillow(numpy.dstack([GREY, 0 * GREY])), "is blank"),
    "sound.wav": (audio([]), "no picture that Pillow reads"),
    "missing.png": (lambda path: None, "No such file"),
    "nan.tif": (tiff(with_one(numpy.nan, GREY)), "NaN .* 1 of its pixels, .* row 5, column 1"),
    "inf.tif": (tiff(with_one(numpy.inf, GREY)), "infinite in 1 of its pixels"),
    "huge.tif": (tiff(None, shape=(20000, 20000), dtype="int8"), "exceeds limit"),
    "no data.tif": (tiff(with_one(-9999, GREY)), "-9999 is far from its other values"),
    "float64.tif": (tiff(GREY * 1.0), "or grey of 16 bits or float32"),
    "colour.jp2": (pillow(COLOUR), "misreads this kind of JPEG2000"),
    "int8.tif": (tiff(GREY.astype("int8")), "misreads"),
    "uint32.tif": (tiff(GREY.astype("uint32") << 24), "misreads"),
    "inverted.tif": (tiff(~DEEP, photometric="miniswhite"), "misreads"),
    "swapped.tif": (tiff(GREY.astype("float32"), byteorder=">", compression="zlib"), "misreads"),
    "planar.tif": (tiff(DEEP_COLOUR.T, photometric="rgb", planarconfig="separate"), "misreads"),
    "10 of 16 bits.tif": (tiff(DEEP_COLOUR >> 6), "only its upper 8 bits"),
    "thumbnail.tif": (pages(GREY, thumbnail=0), "only its thumbnail"),
    "imagej.tif": (tiff(numpy.stack([DEEP] * 5), imagej=True, truncate=True), "a stack"),
    "two sizes.tif": (pages(GREY, COLOUR[:9]), "a stack"),
    "moving.gif": (pillow(GREY, **SECOND), "a stack"),
}
BAD_CLIPS = {
    "empty.wav": (audio([]), "is empty"),
    "zeros.wav": (audio([0.0] * 9), "is silent"),
    "offset.wav": (audio([[0.1, 0.3]] * 9), "is silent"),
    "nan.wav": (audio(with_one(numpy.nan, GREY[:, :2]), subtype="FLOAT"), "NaN .* at sample 5"),
    "memo.m4a": (lambda path: path.write_bytes(b"\0\0\0 ftypM4A " + bytes(99)), "convert it to"),
    "nothing": (Path.mkdir, "holds no audio"),
}
BAD_OUTPUTS = {
    "result.doc": (lambda path: None, "name of a picture"),
    "file/result.png": (lambda path: path.parent.touch(), "File exists"),
}


@pytest.mark.parametrize(
    ("read", "name", "save", "cause"),
    [
        pytest.param(read, name, *case, id=name)
        for read, cases in (
            (files.photograph, BAD_PHOTOGRAPHS),
            (files.clips, BAD_CLIPS),
            (files.picture_to_write, BAD_OUTPUTS),
        )
        for name, case in cases.items()
    ],
)
def test_a_bad_file_is_named_with_its_cause(read, name, save, cause, tmp_path):
    save(tmp_path / name)
    with pytest.raises(argparse.ArgumentTypeError, match=cause) as caught:
        read(tmp_path / name)
    assert name in str(caught.value)


VOICE = numpy.sin(numpy.arange(4000) / 9) * numpy.sin(numpy.arange(4000) / 700) / 2


@pytest.mark.parametrize("gains", [[1], [1, 1], [1, -1], [0, 1], [-0.9, 1], [1, -0.5, -0.5]])
def test_no_channel_cancels_another(gains, tmp_path):
    soundfile.write(tmp_path / "a.wav", numpy.outer(VOICE, gains), 16000)
    (clip,) = files.clips(tmp_path / "a.wav")
    mono = clip.samples.numpy() * numpy.sign(clip.samples[100].item() * VOICE[100])
    numpy.testing.assert_allclose(mono, VOICE * 0.1 / VOICE.std(ddof=1), rtol=0, atol=1e-4)


def test_a_folder_of_clips_and_a_picture_in_a_new_folder(tmp_path):
    for name in "a.WAV", "b.flac":
        soundfile.write(tmp_path / name, VOICE, 16000)
    soundfile.write(tmp_path / "c.opus", VOICE, 16000, format="OGG", subtype="OPUS")
    (tmp_path / "notes.txt").touch()
    (tmp_path / "._a.wav").touch()
    assert [clip.name for clip in files.clips(tmp_path)] == ["a.WAV", "b.flac", "c.opus"]
    assert files.picture_to_write(tmp_path / "a/b/c.png").parent.is_dir()
