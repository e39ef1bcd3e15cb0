name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  SAFEFFT_BACKEND: native # a failed build of the kernels fails the job

jobs:
  whole:
    name: lint, types and all tests
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  quick:
    name: ${{ matrix.os }}, ${{ matrix.versions.torch }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        versions:
          - { python: "3.10", torch: "torch==2.10.*" } # the oldest
          - { python: "3.13", torch: "torch==2.16.*" } # the newest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.versions.python }}
      - run: python -m pip install "${{ matrix.versions.torch }}" -e ".[dev]"
      - run: python -m safefft
      - run: python -m pytest -q -n auto --dist loadfile "@tests/quick.txt"

  free-threaded:
    name: Python with no GIL
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14t"
      - run: python -m pip install "torch==2.16.*" hypothesis mpmath pytest scipy -e .
      - run: python -c "import safefft, sys; assert not sys._is_gil_enabled()"
      - run: python -m pytest -q tests/everywhere/test_concurrency.py tests/transforms/test_stft.py
