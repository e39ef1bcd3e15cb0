"""The rules of ARCHITECTURE.md."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import safefft

ROOT = Path(__file__).parents[2]
SOURCES = sorted((ROOT / "safefft").rglob("*.py"))

# From the bottom up. A file may import from its own layer and from those before it.
LAYERS = [
    ["_core"],
    ["_native"],
    ["_pointwise"],
    ["_norms", "_matrices", "_fft"],
    ["linalg", "fft", "special"],
    ["_spectral"],
    ["legacy", "signal"],
    ["nn"],
    ["_stored", "_patch"],
    ["_trace"],
    ["_probe", "testing"],
    ["__init__"],
    ["__main__"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    """The top-level parts of the package that a file imports."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            targets = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            base += node.module.split(".") if node.module else []
            targets = [[*base, alias.name] for alias in node.names]
        else:
            continue
        for first, *rest in targets:
            if first == "safefft":
                yield rest[0] if rest and rest[0] in LEVEL else "__init__"


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_file_imports_only_from_below(path):
    own = path.relative_to(ROOT / "safefft").parts[0].removesuffix(".py")
    above = [part for part in imported_parts(path) if LEVEL[part] > LEVEL[own]]
    assert not above, "import each name from the module that defines it; see ARCHITECTURE.md"


def test_python_handles_no_address():
    """The extension reads them. `is_plain` only asks whether there is one."""
    assert [path.name for path in SOURCES if ".data_ptr" in path.read_text()] == ["context.py"]


FIRST_CALL = """
import sys, torch, safefft
z, files = torch.ones(3, dtype=torch.complex64, requires_grad=True), set()
sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
safefft.angle(z)
sys.setprofile(None)
print(*[name for name in files if name.startswith(safefft.__path__[0])], sep="\\n")
"""


@pytest.mark.skipif(safefft.backend() != "native", reason="there are no native kernels here")
def test_a_first_call_visits_few_files():
    files = subprocess.check_output([sys.executable, "-c", FIRST_CALL], text=True, cwd=ROOT)
    assert "phase.py" in files
    assert len(files.splitlines()) <= 6, files


def test_formulas_include_no_system_header():
    for path in (*ROOT.glob("csrc/formulas/*"), *ROOT.glob("csrc/cuda/*")):
        assert "#include <" not in path.read_text(), path
