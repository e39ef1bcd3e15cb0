"""Keeps compiled kernels on disk, for later processes and for other ranks."""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

from .nvrtc import OPTIONS, Nvrtc, source_folder


@functools.cache
def _headers() -> bytes:
    paths = [*source_folder().glob("formulas/*.h"), *source_folder().glob("cuda/*.cuh")]
    return b"".join(path.read_bytes() for path in sorted(paths))


def cached(nvrtc: Nvrtc, source: str, target: str) -> bytes:
    """`nvrtc.compile(source, target).binary`. A cache that cannot be used is passed over."""
    key = hashlib.sha256(repr((source, target, OPTIONS, nvrtc.version)).encode() + _headers())
    homes = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    if (home := next(filter(os.path.isabs, homes), None)) is None:  # never the current folder
        return nvrtc.compile(source, target).binary
    path = Path(home, "safefft", key.hexdigest())
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[32:]).digest() == entry[:32]:
            return entry[32:]

    binary = nvrtc.compile(source, target).binary
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # so an entry appears whole
            Path(folder, "entry").write_bytes(hashlib.sha256(binary).digest() + binary)
            Path(folder, "entry").replace(path)
    return binary
