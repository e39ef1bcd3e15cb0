"""The examples, run on small files of the kind that a user would give them."""

import argparse
import math
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import skimage
import soundfile
import torch
from PIL import ExifTags, Image, ImageOps

from .catalog import assert_near

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with torch.device("cpu"):
            runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert skimage.io.imread(tmp_path / f"{name}.png").std() > 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def voices(tmp_path):
    time = torch.arange(12000, device="cpu") / 16000
    files = [tmp_path / f"{pitch}.wav" for pitch in (200, 260, 230)]
    for path in files:
        voice = (torch.pi * 2 * int(path.stem) * time).sin() * (20 * time).sin() / 2
        soundfile.write(path, voice.numpy(), 16000)
    return files


def assert_improved(output):
    noisy, enhanced = map(float, re.findall(r"-?\d+\.\d\d$", output, re.MULTILINE))
    assert enhanced > noisy + 3


def test_speech_enhancement_improves_a_held_out_clip(run, voices):
    assert_improved(run("speech_enhancement", *voices, "--steps", 15))


def test_speech_enhancement_under_torchrun(voices, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    example = [EXAMPLES / "speech_enhancement.py", *voices, "--steps=15"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *example]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(EXAMPLES.parent)}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=240)
    assert_improved(output)


def test_the_speech_example_compares_like_with_like():
    example = runpy.run_path(str(EXAMPLES / "speech_enhancement.py"))
    (x, y), lengths = torch.randn(2, 2, 3000), torch.tensor([3000, 3000])
    assert_near(
        example["SafeLoss"]()(x, y, lengths), example["StockLoss"](0.0)(x, y, lengths), 1e-5
    )


def test_phase_retrieval_recovers_a_photograph(run, tmp_path):
    skimage.io.imsave(tmp_path / "cat.png", skimage.data.chelsea())
    output = run("phase_retrieval", tmp_path / "cat.png", "--size", 24, "--steps", 600)
    assert float(re.search(r"PSNR (\S+) dB", output)[1]) > 40


def test_the_demo_tells_the_three_apart(run, tmp_path):
    skimage.io.imsave(tmp_path / "cat.png", skimage.data.chelsea())
    output = run("mri", tmp_path / "cat.png", "--steps", 25, "--output", "mri.png")
    stock, padded, ours = (
        [float(score) for score in re.findall(r"NaN|-?[\d.]+(?= dB)", line)]
        for line in output.strip().splitlines()[1:4]
    )
    assert all(map(math.isnan, stock))
    assert ours == pytest.approx([padded[0]] * 3, abs=0.5)
    assert padded[2] < ours[2] - 5
    assert "the epsilon does as well" in output


@pytest.fixture(scope="module")
def files():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "files.py")))


def turned(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save(path, exif=exif, quality=98)


def deep(image):
    return Image.fromarray(numpy.asarray(image).astype("uint16") * 257)


WAYS_TO_SAVE = {
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=98),
    "turned.jpg": turned,
    "16 bits.png": lambda image, path: deep(image).save(path),
    "16 bits, turned.png": lambda image, path: turned(deep(image), path),
    "float.tiff": lambda image, path: image.convert("F").save(path),
    "moving.gif": lambda image, path: image.save(
        path, append_images=[image.rotate(9)], save_all=True
    ),
    "ink.png": lambda image, path: Image.merge(
        "LA", [image.point([0] * 256), ImageOps.invert(image)]
    ).save(path),
}


@pytest.mark.parametrize("name", WAYS_TO_SAVE)
def test_a_photograph_however_it_was_saved(name, files, tmp_path):
    image = Image.fromarray(skimage.data.camera()[100:164, 200:296])
    WAYS_TO_SAVE[name](image, tmp_path / name)
    expected = torch.tensor(numpy.asarray(image)[:, 16:80]).float()
    assert_near(
        files.square(files.photograph(tmp_path / name), 64), expected / expected.max(), 0.03
    )


def test_a_bad_file_is_named_with_its_cause(files, tmp_path):
    Image.fromarray(skimage.data.camera()).save(tmp_path / "cut.jpg")
    os.truncate(tmp_path / "cut.jpg", 3000)
    Image.new("L", (9, 9)).save(tmp_path / "black.png")
    soundfile.write(tmp_path / "empty.wav", [], 16000)
    soundfile.write(tmp_path / "zeros.wav", [0.0] * 9, 16000)
    (tmp_path / "memo.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(99))
    (tmp_path / "nothing").mkdir()
    for read, name, cause in (
        (files.photograph, "cut.jpg", "truncated"),
        (files.photograph, "black.png", "is blank"),
        (files.photograph, "empty.wav", "cannot identify"),
        (files.clips, "empty.wav", "is empty"),
        (files.clips, "zeros.wav", "is silent"),
        (files.clips, "memo.m4a", "convert it to WAV"),
        (files.clips, "nothing", "holds no audio"),
        (files.picture_to_write, "result.doc", "name of a picture"),
        (files.picture_to_write, "cut.jpg/result.png", "File exists"),
    ):
        with pytest.raises(argparse.ArgumentTypeError, match=cause) as caught:
            read(tmp_path / name)
        assert name in str(caught.value)


def test_a_folder_of_clips_and_a_picture_in_a_new_folder(files, voices, tmp_path):
    (tmp_path / "notes.txt").touch()
    (tmp_path / "._200.wav").touch()
    assert [clip.name for clip in files.clips(tmp_path)] == sorted(path.name for path in voices)
    assert files.picture_to_write(tmp_path / "a/b/c.png").parent.is_dir()
