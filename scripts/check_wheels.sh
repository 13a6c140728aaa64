#!/usr/bin/env bash
# Installs the wheel in dist/, and the last commit from a git URL, each into a clean virtual
# environment outside the checkout, and trains a model with the package and with the command.
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH
cd "$scratch"

"$root/build/release/bin/gpt_model" gpt.onnx
"$root/build/release/bin/gpt_data" train.npz validation.npz <"$root/LICENSE"

install_and_train() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet "$2"
  ls "$1"/lib/python3*/site-packages/taut/{py.typed,_native.pyi}
  "$1/bin/python" "$root/examples/linear_regression.py"
  "$1/bin/taut" train gpt.onnx --data train.npz --loss cross-entropy -o "$1.onnx"
}
install_and_train wheel "$root"/dist/taut-*.whl
install_and_train git "git+file://$root@$(git -C "$root" rev-parse HEAD)"

echo "==> The wheel carries its libraries, has no MPI, and gets on with other packages"
packages=$(echo "$scratch"/wheel/lib/python3*/site-packages)
for library in libcpuinfo libdnnl libhwy libzip libgomp libpcre2 libutf8proc libcsv; do
  ldd "$packages/taut/lib/libtaut.so" | grep "$library.* $packages"
done
refusal=$(! OMPI_COMM_WORLD_SIZE=2 wheel/bin/python -c 'import taut; taut.world()' 2>&1)
grep 'UnsupportedError: this build of Taut has no MPI' <<<"$refusal"
mkdir beside
ln --symbolic "$packages"/taut{,.libs} beside
for order in "taut torch onnx onnxruntime" "onnxruntime onnx torch taut"; do
  PYTHONPATH=beside "$root/build/torch-venv/bin/python" "$root/scripts/use_beside_others.py" $order
done
