#!/usr/bin/env bash
# On a machine with an NVIDIA GPU and nvcc: builds, runs the GPU tests, compute-sanitizer and the benchmark.
# Each stage has a time limit, and together they come to under 10 minutes. Logs go to bench/results/.
# Needs an environment with the `dev` extra's packages.
set -uo pipefail
cd "$(dirname "$0")/.."
results=${1:-bench/results}
mkdir -p "$results"

TORCH_CUDA_ARCH_LIST=$(python -c 'import torch; print("%d.%d" % torch.cuda.get_device_capability())') || exit
export TORCH_CUDA_ARCH_LIST

failed=0
stage() {
  local name=$1 limit=$2
  shift 2
  if timeout "$limit" "$@" >"$results/$name.log" 2>&1; then
    echo "$name: passed"
  else
    echo "$name: FAILED with status $? (124 is the time limit); see $results/$name.log"
    tail -n 15 "$results/$name.log"
    failed=1
  fi
}

# torch's allocator would hide a stray access inside its own large blocks.
sanitize() {
  stage "$1" 55 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
    --kernel-name kns=hyp python -m pytest -q tests/core/test_values.py tests/core/test_geometry.py \
    -k "cuda and (random_trees or float32 or soft_labels or test_prototypes or built_in)"
}

stage build 100 pip install --no-deps .
((failed)) && exit 1
python -m hypstructure_ext
suites=(tests/core tests/loops/test_gpu.py tests/loops/test_habits.py --ignore tests/core/test_emulated.py)
stage cuda-tests 110 python -m pytest -q "${suites[@]}" -k cuda
stage triton-tests 150 python -m pytest -q "${suites[@]}" -k triton
sanitize memcheck
sanitize racecheck
stage benchmark 120 python bench/loss.py --device cuda --no-compile --seconds 0.5 --json "$results/gpu.json"
cat "$results/benchmark.log"
exit $failed
