"""Helpers for asserting which line of a test was blamed."""

import inspect
from pathlib import Path

import pytest

import safefft


def line(marker):
    """`file:line` of the one line in the caller's file that ends with `# <marker>`."""
    path = inspect.currentframe().f_back.f_code.co_filename
    rows = Path(path).read_text(encoding="utf-8").splitlines()
    (number,) = (i for i, row in enumerate(rows, 1) if row.endswith(f"# <{marker}>"))
    return f"{path}:{number}"


def blamed(error):
    return f"{error.filename}:{error.lineno}"


def fault_of(step, **options):
    with pytest.raises(safefft.NonFiniteError) as caught, safefft.trace(**options):
        step()
    return caught.value


def message_of(step):
    with pytest.raises(RuntimeError) as caught, safefft.trace():
        step()
    assert type(caught.value) is RuntimeError
    return str(caught.value)
