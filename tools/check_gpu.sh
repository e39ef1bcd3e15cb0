#!/usr/bin/env bash
# `make gpu`. Time on a GPU is scarce, so the steps come in order of worth, each has a time limit,
# and each runs even if an earlier one failed. The limits add up to under eight minutes.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
logs=${OUT:-out}
export SAFEFFT_BACKEND=native OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1
failed=()

# step name seconds command...: its output goes to the screen and to a log as it comes.
step() {
  local name=$1 limit=$2
  shift 2
  echo "== $name, at $SECONDS s"
  timeout --kill-after 3 "$limit" "$@" 2>&1 | tee "$logs/$name.log"
  case $? in
    0) ;;
    124 | 137) failed+=("$name (over $limit s)") ;;
    *) failed+=("$name") ;;
  esac
}

"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU")' || exit 1
mkdir -p "$logs"
pytest=("$python" -m pytest -q --tb=short -p no:cacheprovider)
workers=()
"$python" -c 'import xdist' 2>/dev/null && workers=(-n auto --maxprocesses 14)

step build 90 "$python" setup.py -q build_ext --inplace
step backends 10 "$python" -m safefft
step kernels 70 "${pytest[@]}" "${workers[@]}" tests/cuda/test_on_gpu.py
step benchmarks 110 "${pytest[@]}" -s bench/test_cuda.py --benchmark-quiet
step tests 100 env SAFEFFT_TEST_DEVICE=cuda "${pytest[@]}" "${workers[@]}" \
  tests/pointwise tests/transforms tests/nn tests/test_norms.py tests/everywhere/test_transforms.py \
  --ignore tests/nn/test_examples.py --ignore tests/nn/test_sweep.py

# Without torch's caching allocator, a stray access lands outside any allocation.
sanitizer=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1)
if timeout 15 "${sanitizer[@]}" "$python" -c 'import torch; torch.ones(1, device="cuda").item()'; then
  step sanitizer 50 "${sanitizer[@]}" "${pytest[@]}" tests/cuda/test_on_gpu.py \
    -k "against_plain and (strided or stft or loss or norm)"
else
  echo "== compute-sanitizer is missing, or refuses this device: not run"
fi

echo "== done in $SECONDS s; failed: ${failed[*]:-nothing}"
[ ${#failed[@]} -eq 0 ]
