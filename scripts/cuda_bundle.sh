#!/usr/bin/env bash
# Packs dist/taut-cuda.tar.xz, which tests the CUDA back end on a machine with no network.
# The argument is a Python of the version that the machine has. `make cuda-bundle` runs this.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$(realpath --no-symlinks "$(command -v "$1")")
build=build/cuda-bundle
bundle=$build/taut-cuda

cmake --preset cuda -B $build --log-level=WARNING --fresh -DTAUT_WITH_MPI=OFF \
  -DPython_EXECUTABLE="$python" -Dnanobind_DIR="$(build/venv/bin/python -m nanobind --cmake_dir)"
cmake --build $build --parallel "${JOBS:-1}" --target taut_cli _native nvidia_plug_in cuda_test

rm -rf $bundle
mkdir -p $bundle/{bin,lib,tests} dist
cp $build/bin/taut $build/tests/cuda_test $bundle/bin
cp --no-dereference $build/lib/libtaut*.so* $bundle/lib
git ls-files benchmarks python/taut scripts/*.py tests/cuda/*.py tests/python pyproject.toml |
  xargs cp --parents --target-directory=$bundle
cp $build/python/taut/_native*.so $bundle/python/taut
cp scripts/check_on_gpu.sh $bundle
# The C and C++ runtimes and NVIDIA's libraries are the machine's own.
ldd $bundle/bin/* | awk '$2 == "=>" && $1 !~ /^lib(taut|c|m|stdc\+\+|gcc_s)\.so/ { print $3 }' |
  sort --unique | xargs cp --target-directory=$bundle/lib
strip $bundle/bin/*
tar --create --xz --file dist/taut-cuda.tar.xz --directory $build taut-cuda
du --human-readable dist/taut-cuda.tar.xz
