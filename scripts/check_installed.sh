#!/usr/bin/env bash
# Installs build/release outside the checkout, and builds and runs the examples against that: with
# CMake, and the C one with pkg-config too. Then it does the same with the .deb in dist/.
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$root/examples" .

cmake --install "$root/build/release" --prefix "$scratch/prefix" >/dev/null
cmake -S examples -B build -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build build
build/bin/custom_op
build/bin/mlp_model model.onnx
build/bin/c_train model.onnx tuned.onnx
build/bin/gpt_model gpt.onnx
build/bin/gpt_data train.npz validation.npz <"$root/LICENSE"

dpkg --extract "$root"/dist/taut_*.deb deb
dpkg --field "$root"/dist/taut_*.deb Depends | grep libdnnl
for prefix in "$scratch/prefix" "$scratch/deb/usr"; do
  export PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name taut.pc)")
  cc -std=c99 -pedantic -Wall -Werror examples/c/train.c $(pkg-config --cflags --libs taut) \
    -Wl,-rpath,"$(pkg-config --variable=libdir taut)" -o train
  ./train model.onnx tuned.onnx | tail -1
  ldd "$prefix/bin/taut" | grep "libtaut.* $prefix"
  "$prefix/bin/taut" train gpt.onnx --data train.npz --loss cross-entropy -o trained.onnx
done
