"""Build the sdist, and from it a wheel for each platform, into dist/. It needs micromamba."""

import os
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
DIST = ROOT / "dist"
# Downloads, environments and compilers' caches stay here between runs.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "safefft-release"
ZIG_CACHE = {f"ZIG_{kind}_CACHE_DIR": str(CACHE / "zig") for kind in ("GLOBAL", "LOCAL")}
# Each wheel's platform tag, with conda-forge's name for that platform.
PLATFORMS = {
    "manylinux_2_28_x86_64": "linux-64",
    "manylinux_2_28_aarch64": "linux-aarch64",
    "macosx_11_0_arm64": "osx-arm64",
    "win_amd64": "win-64",
}


def conda_environment(name: str, *arguments: str) -> Path:
    prefix = CACHE / name
    if not any(prefix.glob("conda-meta/*.json")):
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, *arguments], check=True)
    return prefix


def python_headers(platform: str) -> Path:
    """Those of the oldest Python that a wheel serves."""
    options = "--no-deps", "--platform", PLATFORMS[platform], "python=3.10"
    return next(
        conda_environment(f"headers-{PLATFORMS[platform]}", *options).rglob("Python.h")
    ).parent


def build_wheel(sdist: Path, platform: str, headers: Path) -> None:
    folder = CACHE / f"source-{platform}"  # Zig's cache knows a source by its path
    shutil.rmtree(folder, ignore_errors=True)
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, filter="data")
    variables = {
        "SAFEFFT_PLATFORM": platform,
        "SAFEFFT_PYTHON_INCLUDE": str(headers),
        "SAFEFFT_BACKEND": "native",
        **ZIG_CACHE,
    }
    build(next(folder.iterdir()), "--wheel", variables)


def build(source: Path, kind: str, variables: dict[str, str]) -> None:
    command = [sys.executable, "-m", "build", "--quiet", "--no-isolation", kind, "--outdir", DIST]
    subprocess.run([*command, source], env=os.environ | variables, cwd=CACHE, check=True)


def main() -> None:
    if not shutil.which("micromamba"):
        raise SystemExit("this needs micromamba, to fetch each platform's Python headers")
    shutil.rmtree(DIST, ignore_errors=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    build(ROOT, "--sdist", {})
    (sdist,) = DIST.iterdir()
    headers = [python_headers(platform) for platform in PLATFORMS]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build_wheel, [sdist] * len(PLATFORMS), PLATFORMS, headers))
    audit = [sys.executable, "-m", "abi3audit", "--strict", "--summary"]
    subprocess.run([*audit, *DIST.glob("*.whl")], check=True)


if __name__ == "__main__":
    main()
