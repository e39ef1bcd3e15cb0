#!/usr/bin/env bash
# `make gpu`: builds, tests on CUDA, runs compute-sanitizer and prints the benchmarks.
# Every step runs even if an earlier one failed, since time on a GPU is scarce.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export SAFEFFT_BACKEND=native OMP_NUM_THREADS=1
failed=()

step() {
  local name=$1
  shift
  echo "== $name, at ${SECONDS} s"
  "$@" || failed+=("$name")
}

sanitize() {
  # Without torch's caching allocator, a stray access lands outside any allocation.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
    "$python" -m pytest -q -p no:cacheprovider tests/cuda/test_on_gpu.py \
    -k "against_plain and (dense or strided or float or stft or loss)"
}

"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU")' || exit 1
"$python" setup.py -q build_ext --inplace || exit 1
"$python" -m safefft

mkdir -p out
sanitize >out/sanitizer.log 2>&1 &
sanitizer=$!
workers=()
"$python" -c 'import xdist' 2>/dev/null && workers=(-n auto --maxprocesses 14)
step tests env SAFEFFT_TEST_DEVICE=cuda "$python" -m pytest -q --tb=short "${workers[@]}" \
  tests/pointwise tests/transforms tests/nn tests/test_norms.py tests/everywhere/test_transforms.py \
  tests/cuda/test_on_gpu.py --ignore tests/nn/test_examples.py --ignore tests/nn/test_sweep.py
step compute-sanitizer wait "$sanitizer"
tail -n 20 out/sanitizer.log
step benchmarks "$python" -m pytest -q bench/test_cuda.py --benchmark-quiet

echo "== done in ${SECONDS} s; failed: ${failed[*]:-nothing}"
[ ${#failed[@]} -eq 0 ]
