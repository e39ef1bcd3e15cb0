PYTHON ?= python3
VENV ?= .venv
# An open range would fetch the newest CUDA build of torch: several gigabytes.
TORCH ?= torch==2.13.0

RUN := $(VENV)/bin/python
BUILT := $(VENV)/built
SOURCES := setup.py $(wildcard csrc/cpu/* csrc/formulas/*)

.PHONY: demo quick test bench gpu wheels check-release docs clean

demo: $(VENV)/has-examples $(BUILT)
	$(RUN) examples/mri.py $(PHOTOS)

quick: $(VENV)/has-dev $(BUILT)
	$(RUN) -m pytest -q -n auto --maxprocesses 8 --dist loadfile @tests/quick.txt

test: $(VENV)/has-dev $(BUILT)
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	$(RUN) -m pytest -q -n auto --maxprocesses 8 --dist loadfile

# glibc is told to keep freed memory: page faults would move the times by 40%.
bench: $(VENV)/has-bench $(BUILT)
	MALLOC_TRIM_THRESHOLD_=4000000000 MALLOC_MMAP_THRESHOLD_=1000000000 \
	$(RUN) -m pytest -q bench --benchmark-quiet

# Uses the caller's own Python, which must have CUDA torch and pytest, and fetches nothing.
# STEPS="kernels benchmarks" chooses steps, and ONLY="stft and not istft" tests by their names.
gpu:
	PYTHON=$(PYTHON) STEPS="$(STEPS)" ONLY="$(ONLY)" tools/check_gpu.sh

wheels: $(VENV)/has-release
	$(RUN) -m tools.wheels

check-release: wheels $(BUILT)
	$(RUN) -m pytest -v -rP -n auto --maxprocesses 8 --maxschedchunk 1 --release -m release

# The pages and the figures that scripts write.
docs: $(VENV)/has-dev $(BUILT)
	$(RUN) -m tools.reference
	$(RUN) -m tools.accuracy
	$(RUN) -m tools.plot_guard
	$(RUN) examples/mri.py --output docs/demo.png

clean:
	rm -rf build dist out *.egg-info safefft/_native/*.so $(BUILT)

$(RUN):
	@echo "== Making an environment in $(VENV)"
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(RUN)
	@echo "== Installing $(TORCH), which can take some minutes"
	$(RUN) -m pip install "$(TORCH)" "setuptools>=77"
	@echo "== Installing the $* packages, and compiling the kernels: a minute or two more"
	$(RUN) -m pip install --no-build-isolation -e ".[$*]"
	touch $@ $(BUILT)

$(BUILT): $(SOURCES)
	@echo "== Compiling the kernels, which takes about a minute"
	$(RUN) setup.py -q build_ext --inplace
	touch $@
