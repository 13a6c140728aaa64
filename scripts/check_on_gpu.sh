#!/usr/bin/env bash
# Runs every check of the CUDA back end within ten minutes, from the bundle of `make cuda-bundle`.
# It goes on after a failure, and writes logs.tar.gz to the folder that it is given.
# The machine needs CUDA 13, cuDNN 9, and a python3 with torch, transformers, timm, onnx,
# onnxruntime and pytest.
set -uo pipefail
mkdir -p "${1:-.}"
archive=$(realpath "${1:-.}")/logs.tar.gz
logs=$(mktemp --directory)
cd "$(dirname "$0")" || exit

# The wheels that come with PyTorch may hold the only cuDNN, and PyTorch needs its own cuBLAS.
wheels=$(python3 -c 'import site; print(site.getsitepackages()[0])')/nvidia
export LD_LIBRARY_PATH=$PWD/lib:$wheels/cu13/lib:$wheels/cudnn/lib:${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/cuda/lib64
export PYTHONPATH=$PWD/python PATH=$PWD/bin:$PATH:/usr/local/cuda/bin PYTHONUNBUFFERED=1

# check NAME DEADLINE COMMAND... ends the command DEADLINE seconds after the script's start.
check() {
  timeout --kill-after=5 $(($2 > SECONDS ? $2 - SECONDS : 1)) "${@:3}" >"$logs/$1.log" 2>&1 ||
    echo "exit status $?" >"$logs/$1.failed"
}

# each_test KIND LANES PATTERN TOOL... gives each test a process, since a fault spoils its context.
each_test() {
  local name
  for name in $(cuda_test --gtest_list_tests | awk '/^[^ ]/ { suite = $1 } /^ / { print suite $1 }' |
    grep --extended-regexp "$3"); do
    while (($(jobs -rp | wc -l) >= $2)); do wait -n; done
    check "$1-$name" $tests_end "${@:4}" cuda_test --gtest_filter="$name" &
  done
  wait
}

tests_end=210
check start 30 cuda_test --gtest_filter='Programs.AFailedGate*'
TAUT_CHECK=1 TAUT_SWEEP_DRAWS=20 each_test kernel 4 . env &
sanitizer=(env TAUT_SWEEP_DRAWS=3 compute-sanitizer --error-exitcode=1)
each_test memcheck 4 . "${sanitizer[@]}" &
# Only these kernels share memory between threads.
each_test racecheck 2 'Attention|NarrowMap|Norms|Reductions|Softmax|Entropy|BadIndex' \
  "${sanitizer[@]}" --tool=racecheck &
pytest=(env OMP_NUM_THREADS=2 python3 -m pytest -q -p no:cacheprovider)
check training $tests_end "${pytest[@]}" tests/cuda/test_training.py &
for name in mlp resnet18 gpt-tied encoder gpt-long classify chat-lora; do
  check loss-$name $tests_end "${pytest[@]}" \
    "tests/cuda/test_benchmark_models.py::test_the_loss_follows_the_cpus[$name]" &
done
wait
tar --create --gzip --file "$archive" --directory "$logs" .

# The benchmark has the machine to itself. Its rounds take about 100 s.
check benchmark 580 python3 benchmarks/gpu.py --only-exported --patience $((450 - SECONDS))
tar --create --gzip --file "$archive" --directory "$logs" .

shopt -s nullglob
all=("$logs"/*.log) failed=("$logs"/*.failed)
for mark in "${failed[@]}"; do
  echo "FAILED $(basename "$mark" .failed): $(<"$mark")"
done
grep --after-context=40 'step, ms' "$logs/benchmark.log"
echo "${#failed[@]} of ${#all[@]} checks failed; see $archive"
((${#failed[@]} == 0))
