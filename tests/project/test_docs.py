"""The manual is true: its samples run, its links lead somewhere, and it lists every name."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import safefft

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore")
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "samples.py"
    script.write_text("\n".join(samples(page)))
    runpy.run_path(str(script))  # a sample fails by raising


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_docstring_samples():
    names = [module.name for module in pkgutil.walk_packages(safefft.__path__, "safefft.")]
    results = [
        doctest.testmod(
            importlib.import_module(name), extraglobs={"torch": torch, "safefft": safefft}
        )
        for name in names
        if not name.endswith("._cpu")
    ]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def public_names():
    modules = runpy.run_path(str(ROOT / "tools" / "reference.py"))["MODULES"]
    for module in (importlib.import_module("safefft" + suffix) for suffix in modules):
        for name in module.__all__:
            if not (inspect.ismodule(item := getattr(module, name)) or inspect.isbuiltin(item)):
                yield pytest.param(item, id=f"{module.__name__}.{name}")


@pytest.mark.parametrize("item", list(public_names()))
def test_a_public_docstring_has_its_arguments_and_an_example(item):
    text, _, example = " ".join(item.__doc__.split()).partition(">>>")
    assert example, "it needs a `>>>` example"
    if "arguments are those of `" not in text and item is not safefft.NonFiniteError:
        names = inspect.signature(item).parameters.keys() - {
            "out",
            "device",
            "dtype",
            "args",
            "kwargs",
        }
        assert not [name for name in names if not re.search(rf"\b{name}\b", text)]


def test_the_reference_is_current():
    """It lists every public name with its signature, so it also shows any change to a promise."""
    page = runpy.run_path(str(ROOT / "tools" / "reference.py"))["page"]()
    assert page == (ROOT / "docs" / "reference.md").read_text(), "run `python -m tools.reference`"


@pytest.mark.release
def test_deblurring_trains_on_a_users_photograph(tmp_path):
    image = pytest.importorskip("PIL.Image").effect_mandelbrot((90, 70), (-2, -1, 1, 1), 50)
    image.save(tmp_path / "photo.jpg")
    arguments = [tmp_path / "photo.jpg", "--steps", "3", "--output", tmp_path / "result.png"]
    command = [sys.executable, "-m", "examples.deblur", *arguments]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    assert re.search(r"torch +3 of 3.*\nsafefft +0 of 3", output)
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")
