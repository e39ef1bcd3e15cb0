#!/usr/bin/env bash
# `make gpu`. Time on a GPU is scarce, so after the build the steps come in order of worth, each has
# a time limit, and each runs even if an earlier one failed. The limits add up to seven minutes.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
logs=${OUT:-out}
export SAFEFFT_BACKEND=native OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1
failed=()

# step name seconds command...: its output goes to a log as it comes, and the end to the screen.
# At the limit it is interrupted, on which pytest reports what it has found so far.
step() {
  local name=$1 limit=$2
  shift 2
  echo "== $name, at $SECONDS s"
  timeout --signal INT --kill-after 5 "$limit" "$@" > "$logs/$name.log" 2>&1
  case $? in
    0) ;;
    124 | 137) failed+=("$name (over $limit s)") ;;
    *) failed+=("$name") ;;
  esac
  tail -n 12 "$logs/$name.log" | cut -c 1-160
}

# The same, for a step that needs no optional package.
whole_step() {
  step "$@"
  if grep -Eq '[0-9]+ skipped' "$logs/$1.log"; then failed+=("$1 (skipped some)"); fi
}

"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU")' || exit 1
echo "== build, which every step needs: a minute or two"
"$python" setup.py -q build_ext --inplace && "$python" -m safefft || exit 1

mkdir -p "$logs"
pytest=("$python" -m pytest --tb=short --show-capture=no -p no:cacheprovider)
workers=()
"$python" -c 'import xdist' 2>/dev/null && workers=(-n auto --maxprocesses 14)

whole_step kernels 90 "${pytest[@]}" -v "${workers[@]}" tests/cuda/test_on_gpu.py
whole_step benchmarks 130 "${pytest[@]}" -qs bench/test_cuda.py --benchmark-quiet
step tests 100 env SAFEFFT_TEST_DEVICE=cuda "${pytest[@]}" -v "${workers[@]}" \
  tests/pointwise tests/transforms tests/nn tests/test_norms.py tests/everywhere/test_transforms.py \
  --ignore-glob 'tests/nn/test_example*' --ignore tests/nn/test_sweep.py

# Without torch's caching allocator, a stray access lands outside any allocation.
sanitizer=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1)
if timeout 15 "${sanitizer[@]}" "$python" -c 'import torch; torch.ones(1, device="cuda").item()'; then
  for tool in memcheck racecheck; do
    whole_step "$tool" 40 "${sanitizer[@]}" --tool "$tool" --kernel-name kne=kernel \
      "${pytest[@]}" -q tests/cuda/test_on_gpu.py -k for_the_sanitizer
  done
else
  echo "== compute-sanitizer is missing, or refuses this device: not run"
fi

echo "== done in $SECONDS s, with logs in $logs; failed: ${failed[*]:-nothing}"
[ ${#failed[@]} -eq 0 ]
