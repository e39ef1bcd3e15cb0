#!/usr/bin/env bash
# `make gpu`. Time on a GPU is scarce, so the steps that time nothing run side by side, and then
# the benchmarks run alone. Each has a time limit, and runs even if another failed.
#
# STEPS chooses among them. ONLY is a -k expression of pytest, for every step.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
logs=${OUT:-out}
all="kernels tests memcheck racecheck benchmarks"
steps=${STEPS:-$all}
export SAFEFFT_BACKEND=native OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1

for name in $steps; do
  [[ " $all " == *" $name "* ]] || { echo "STEPS has no '$name'; the steps are: $all"; exit 2; }
done
wants() { [[ " $steps " == *" $1 "* ]]; }
failures=$(mktemp)
trap 'rm -f "$failures"' EXIT

# step name seconds command...: its output goes to a log as it comes, and the end to the screen.
step() {
  local name=$1 limit=$2
  shift 2
  timeout --signal INT --kill-after 10 "$limit" "$@" > "$logs/$name.log" 2>&1
  case $? in
    0) ;;
    5) [ -n "${ONLY:-}" ] || echo "$name (found no tests)" ;;
    124 | 137) echo "$name (over $limit s)" ;;
    *) echo "$name" ;;
  esac >> "$failures"
  echo "== $name ended at $SECONDS s"$'\n'"$(tail -n 12 "$logs/$name.log" | cut -c 1-160)"
}

# The same, for a step that needs no optional package.
whole_step() {
  step "$@"
  if grep -Eq '[0-9]+ skipped' "$logs/$1.log"; then echo "$1 (skipped some)" >> "$failures"; fi
}

# Without torch's caching allocator, a stray access lands outside any allocation.
sanitize() {
  local sanitizer=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1)
  if timeout 60 "${sanitizer[@]}" "$python" -c 'import torch; torch.ones(1, device="cuda").item()'
  then
    whole_step "$1" 200 "${sanitizer[@]}" --tool "$1" --kernel-name kne=kernel \
      "${pytest[@]}" tests/cuda/test_on_gpu.py::test_for_the_sanitizer
  else
    echo "== compute-sanitizer is missing, or refuses this device: $1 has not run"
  fi
}

# The kernels are built only if they are missing, or older than a source. That takes a minute.
built=$(ls -t safefft/_native/_cpu.* 2> /dev/null | head -n 1)
if [ -z "$built" ] || [ -n "$(find setup.py csrc/cpu csrc/formulas -newer "$built" -type f)" ]; then
  echo "== build"
  "$python" setup.py -q build_ext --inplace || exit 1
fi
"$python" -c 'import runpy, sys, torch
if not torch.cuda.is_available():
    sys.exit("torch sees no GPU")
runpy.run_module("safefft", run_name="__main__")' || exit 1

mkdir -p "$logs"
# Other plugins only slow the start; and inductor's own pool would outnumber the cores.
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 TORCHINDUCTOR_COMPILE_THREADS=1
pytest=("$python" -m pytest -q --tb=short --show-capture=no -p no:cacheprovider -k "${ONLY:-}")
has_xdist=$("$python" -c 'import xdist; print(1)' 2> /dev/null)
cores=$(getconf _NPROCESSORS_ONLN)
cores=$((cores < 16 ? cores : 16)) # each process holds a gigabyte of the GPU's memory

# The chosen steps share the cores by their amounts of work.
declare -A work=([kernels]=3 [tests]=10 [benchmarks]=3)
total=0
for name in $steps; do total=$((total + ${work[$name]:-0})); done
workers() {
  local count=$(((cores * ${work[$1]} + total - 1) / total))
  [ -z "$has_xdist" ] || echo "-p xdist -n $count --dist worksteal"
}

wants kernels && whole_step kernels 290 "${pytest[@]}" $(workers kernels) tests/cuda/test_on_gpu.py &
wants tests && step tests 290 env SAFEFFT_TEST_DEVICE=cuda "${pytest[@]}" $(workers tests) \
  tests/pointwise tests/transforms tests/nn tests/test_norms.py tests/test_matri*.py \
  tests/everywhere/test_transforms.py tests/debug/test_testing.py \
  --ignore-glob 'tests/nn/test_example*' --ignore tests/nn/test_sweep.py &
for tool in memcheck racecheck; do wants $tool && sanitize $tool & done
# This compiles the kernels of every contender, which they all keep on disk.
wants benchmarks && step warm-up 290 "${pytest[@]}" $(workers benchmarks) bench/gpu --untimed &
wait

if wants benchmarks; then
  whole_step benchmarks 230 "${pytest[@]}" bench/gpu
  echo "== the table is in $logs/benchmarks.log"
fi

failed=$(sort "$failures" | paste -s -d ' ' -)
echo "== done in $SECONDS s, with logs in $logs; failed: ${failed:-nothing}"
[ -z "$failed" ]
