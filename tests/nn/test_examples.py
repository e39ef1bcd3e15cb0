"""The examples, run on small files of the kind that a user would give them."""

import math
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import skimage
import soundfile
import torch

from .catalog import assert_near

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        torch.set_num_threads(2)
        with torch.device("cpu"):
            runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert torch.get_num_threads() == 1
        assert skimage.io.imread(tmp_path / f"{name}.png").std() > 0
        return capsys.readouterr().out

    yield run
    torch.set_num_threads(1)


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


@pytest.mark.release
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
