#!/usr/bin/env bash
# Runs every check of the CUDA back end within ten minutes, from the bundle of `make cuda-bundle`.
# It goes on after a failure, and writes a log for each check to the folder that it is given.
# The machine needs CUDA 13, cuDNN 9, and a python3 with torch, transformers, timm, onnx,
# onnxruntime and pytest.
set -uo pipefail
logs=$(realpath "${1:-logs}")
mkdir -p "$logs"
cd "$(dirname "$0")" || exit
rm -f "$logs"/*.failed

# The wheels that come with PyTorch may hold the only copy of cuDNN.
wheels=$(python3 -c 'import site; print(site.getsitepackages()[0])')/nvidia
export LD_LIBRARY_PATH=$PWD/lib:${LD_LIBRARY_PATH:-}:/usr/local/cuda/lib64:$wheels/cu13/lib:$wheels/cudnn/lib
export PYTHONPATH=$PWD/python PATH=$PWD/bin:$PATH:/usr/local/cuda/bin PYTHONUNBUFFERED=1

# check NAME SECONDS COMMAND...
check() {
  timeout --kill-after=5 "$2" "${@:3}" >"$logs/$1.log" 2>&1 ||
    echo "exit status $?" >"$logs/$1.failed"
}

shards=4
for ((shard = 0; shard < shards; ++shard)); do
  export GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard TAUT_SWEEP_DRAWS=20
  TAUT_CHECK=1 check kernels-$shard 200 cuda_test &
  TAUT_SWEEP_DRAWS=3 check memcheck-$shard 200 compute-sanitizer --error-exitcode=1 cuda_test &
done
unset GTEST_TOTAL_SHARDS GTEST_SHARD_INDEX
# Only these kernels share memory between threads.
TAUT_SWEEP_DRAWS=3 check racecheck 200 compute-sanitizer --error-exitcode=1 --tool=racecheck \
  cuda_test --gtest_filter='AttentionKernel.*:Kernels.Norms:Kernels.Softmax:Programs.The*' &
check training 200 python3 -m pytest -q tests/cuda/test_training.py &
for name in mlp resnet18 gpt-tied encoder gpt-long classify chat-lora; do
  check loss-$name 200 python3 -m pytest -q \
    "tests/cuda/test_benchmark_models.py::test_the_loss_follows_the_cpus[$name]" &
done
wait

# The benchmark has the machine to itself. Its rounds take about 100 s.
left=$((585 - SECONDS))
check benchmark $left python3 benchmarks/gpu.py --patience $((left - 130))

status=0
for log in "$logs"/*.log; do
  name=$(basename "$log" .log)
  if [[ -e $logs/$name.failed ]]; then
    status=1
    echo "FAILED $name: $(<"$logs/$name.failed")"
    grep --extended-regexp '^(\[  FAILED|FAILED|ERROR|error:|=+ ERROR SUMMARY)' "$log" | sort -u | cut -c-200
  else
    echo "passed $name"
  fi
done
grep --after-context=30 'step, ms' "$logs/benchmark.log"
exit $status
